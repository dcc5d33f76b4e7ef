"""Runs the Python samples of each page, in order, and follows the links between pages."""

import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def samples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def has_samples_of_its_own(page):
    """Those that are still word for word a release's are run as that."""
    released = {path.read_text("utf-8").strip() for path in ROOT.glob("tests/released/*/*.txt")}
    return "\n".join(samples(page)).strip() not in {"", *released}


@pytest.mark.slow
@pytest.mark.parametrize("page", filter(has_samples_of_its_own, PAGES), ids=name_of)
def test_the_samples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    script = tmp_path / "sample.py"  # AutoGraph reads a function's source.
    script.write_text("\n".join(samples(page)), encoding="utf-8")
    exec(compile(script.read_bytes(), script, "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
