import html
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from multi_component.errors import UserError
from multi_component.harness import comparison, report
from multi_component.harness.discovery import find_runs
from multi_component.harness.experiment import Curves, HeatMap
from tests import browser
from tests.multi_component.harness.test_commands import train

HOSTILE = '<img src=x onerror="document.title=1">$a_1$&amp;'
LOOK = """<script>addEventListener("load", () => fetch("/", {method: "POST", body: JSON.stringify({
  title: document.title, images: document.images.length,
  labels: [...document.querySelectorAll("svg text, th, td")].map(e => e.textContent),
  widths: [...document.querySelectorAll("svg")].map(e => e.getBoundingClientRect().width)})}))
</script>"""


@pytest.fixture
def runs(tmp_path):
    for seed in (1, 2):
        train(tmp_path / "small" / f"seed_{seed}", 40, f"RunSettings.seed = {seed}")
    train(tmp_path / HOSTILE, 40, batch=8, name=HOSTILE)
    return [str(tmp_path / "small"), str(tmp_path / HOSTILE), str(tmp_path / "small" / "seed_1")]


def table(page):
    rows = re.findall(r"<tr><th>(.*?)</th><td>(.*?)</td><td>(.*?)</td>", page)
    return {name: [html.unescape(cell) for cell in cells] for name, *cells in rows}


def in_browser(page, folder):
    (folder / "page.html").write_text(page + LOOK, encoding="utf-8")
    return browser.posted_by(folder / "page.html")


def test_a_band_spans_the_steps_that_all_runs_have():
    curves = [np.array([[0, 10, 20], [0, 1, 2]]), np.array([[5, 15], [3, 5]])]
    expected = [[5, 10, 15], [1.75, 2.5, 3.25], [0.5, 1, 1.5], [3, 4, 5]]
    assert np.array(comparison.band(curves)).tolist() == expected


def test_the_command_groups_seeds_and_lists_only_what_differs(runs, tmp_path):
    with (tmp_path / "small" / "seed_2" / "metrics.jsonl").open("a") as going_on:
        going_on.write('{"environment_st')
    output = tmp_path / "pages" / "all.html"
    command = Path(sys.executable).parent / "mixture-report"
    subprocess.run([command, f"--output={output}", *runs], check=True)
    rows = table(output.read_text(encoding="utf-8"))
    assert (rows[""], rows["runs"]) == (["small", HOSTILE], ["2", "1"])
    assert {key: value for key, value in rows.items() if key.startswith("Count")} == {
        "CountingExperiment.batch": ["4", "8"],
        "CountingExperiment.name": ["'a'", repr(HOSTILE)],
    }
    assert rows[html.escape(f"updates/{HOSTILE}")] == ["", "40"]


@pytest.mark.parametrize("undo", [Path.unlink, lambda path: path.write_text("")])
def test_a_run_with_no_metrics_is_left_out_and_named_results_are_listed(undo, runs, tmp_path):
    undo(tmp_path / "small" / "seed_2" / "metrics.jsonl")
    rows = table(comparison.render(find_runs(runs)))
    assert (rows["runs"], rows["updates/a"]) == (["1", "1"], ["40", ""])


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no run"):
        find_runs([str(tmp_path)])


@pytest.mark.slow
@browser.needs_browser
def test_a_browser_shows_labels_as_text(runs, tmp_path):
    rows = [{"environment_steps": step, f"share/{HOSTILE}": 1} for step in (1, 2)]
    figures = [Curves(HOSTILE, "share"), HeatMap(HOSTILE, [HOSTILE], ["b"], [[0.25]])]
    pages = {
        "Runs compared": comparison.render(find_runs(runs)),
        HOSTILE: report.render(HOSTILE, {"best": HOSTILE}, rows, figures, HOSTILE),
    }
    for title, page in pages.items():
        seen = in_browser(page, tmp_path)
        assert (seen["title"], seen["images"]) == (title, 0)
        assert seen["labels"].count(HOSTILE) >= 3
        assert min(seen["widths"]) > 300
