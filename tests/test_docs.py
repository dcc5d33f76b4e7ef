"""Runs each page's Python samples, checks the output in its `text` blocks, and follows links."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import stand_ins

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def program(page):
    return "\n".join(blocks(page, "python"))


def without_numbers(text):
    return re.sub(r"[+-]?\d[\d,.]*", "0", text)


def has_samples_of_its_own(page):
    """Those that are still word for word a release's are run as that."""
    released = {path.read_text("utf-8").strip() for path in ROOT.glob("tests/released/*/*.txt")}
    return program(page).strip() not in {"", *released}


@pytest.mark.slow
@pytest.mark.parametrize("page", filter(has_samples_of_its_own, PAGES), ids=name_of)
def test_the_samples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    script = tmp_path / "sample.py"  # AutoGraph reads a function's source.
    script.write_text(program(page), encoding="utf-8")
    files = [name for name in stand_ins.BY_FILE if name in program(page)]
    for name in files:
        stand_ins.BY_FILE[name]().to_csv(name, index=False)
    exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__"})
    printed, shown = capsys.readouterr().out, blocks(page, "text")
    if files:  # The page's numbers are those of the real data.
        printed, shown = without_numbers(printed), map(without_numbers, shown)
    assert [block for block in shown if block not in printed] == [], printed


@pytest.mark.slow
def test_the_agent_of_the_components_page_learns_under_the_command(tmp_path):
    pytest.importorskip("tf_agents")
    page = ROOT / "docs/control/components.md"
    [module] = (block for block in blocks(page, "python") if "class ActorCritic" in block)
    (tmp_path / "actor_critic.py").write_text(module, encoding="utf-8")
    (tmp_path / "actor_critic.gin").write_text(*blocks(page, "gin"), encoding="utf-8")
    command, *flags = blocks(page, "sh")[0].split()
    subprocess.run([Path(sys.executable).with_name(command), *flags], cwd=tmp_path, check=True)
    summary = json.loads((tmp_path / "runs/own/summary.json").read_text("utf-8"))
    steps = summary["environment_steps"]
    assert summary["updates"] == pytest.approx({"critic": steps // 8, "actor": steps // 64}, abs=1)
    assert summary["eval_return"] > 120


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
