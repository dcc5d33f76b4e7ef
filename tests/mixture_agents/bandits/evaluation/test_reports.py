"""What `mixture-eval --log` and the pages say, for a shop where phones like free shipping."""

import html
import json
import os
import re
import subprocess
import sys

import numpy as np
import pandas
import pytest

from mixture_agents import Bandit, PooledLinearBanditAgent
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.evaluation import drift, pages, text
from mixture_agents.bandits.evaluation.evaluation import Evaluation, Trial
from mixture_agents.bandits.learning import opening
from mixture_agents.data.table_format import LogColumns

ARMS = ["<b>gift</b>", "shipping", "none"]


def uniform_log(rows, seed):
    """From the 15th on, most visitors are in Bern."""
    rng, day = np.random.default_rng(seed), np.arange(rows) * 28 // rows
    device, action = rng.choice(["phone", "desktop"], rows), rng.choice(ARMS, rows)
    is_liked = action == np.where(device == "phone", "shipping", ARMS[0])
    return pandas.DataFrame(
        {
            "date": [f"2026-03-{1 + each:02d}" for each in day],
            "device": device,
            "city": np.where(rng.random(rows) < np.where(day < 14, 0.2, 0.8), "Bern", "Oslo"),
            "action": action,
            "propensity": 1 / 3,
            "reward": 1
            * (rng.random(rows) < np.where(is_liked, 0.3, 0.05) + (action == ARMS[1]) / 20),
        }
    )


def words(page):
    return html.unescape(re.sub(r"(<[^>]*>|\s)+", " ", re.sub(r"(?s)<svg.*?</svg>", "", page)))


@pytest.fixture(scope="module")
def bandit():
    bandit = Bandit(ARMS, seed=0, sub_agents=[PooledLinearBanditAgent])
    bandit.learn(uniform_log(4000, 0))
    return bandit


@pytest.fixture(scope="module")
def run(bandit, tmp_path_factory):
    bandit.save(root := tmp_path_factory.mktemp("shop") / "run", export=False)
    uniform_log(4000, 1).to_csv(root.parent / "log.csv", index=False)
    return root


def test_a_better_policy_ships_and_is_set_beside_the_baselines(bandit):
    scores = bandit.evaluate(uniform_log(4000, 1))
    assert (scores["verdict"]["decision"], scores["warnings"]) == ("ship", [])
    assert scores["verdict"]["lift"]["low"] < 0.325 - 0.15 < scores["verdict"]["lift"]["high"]
    for name, truth in {"mixture": 0.325, "best_arm": 0.225, "uniform": 0.15}.items():
        assert scores["estimates"][name]["snips"]["value"] == pytest.approx(truth, abs=0.03)
    assert scores["best_arm"] == "shipping"
    lines = text.for_a_terminal(scores).splitlines()
    assert lines[lines.index("") + 1].startswith("Ship:")
    assert (max(map(len, lines)) <= 100, len(lines) < 20) == (True, True)


def test_a_log_that_was_learnt_supports_no_verdict(bandit):
    log = uniform_log(600, 2).assign(decision_id=range(600))
    learner = Bandit(ARMS, seed=0, sub_agents=[PooledLinearBanditAgent])
    learner.learn(log)
    found = learner.evaluate(log)["verdict"]
    assert (found["decision"], found["reason"][:9]) == ("undecided", "Every row")


def test_estimates_on_one_click_stay_in_range_and_are_doubted(bandit):
    log = uniform_log(3000, 3).assign(reward=0)
    log.loc[0, ["device", "action", "reward", "propensity"]] = "phone", "shipping", 1, 1e-4
    scores = bandit.evaluate(log)
    values = [v for own in scores["estimates"].values() for e in own.values() for v in e.values()]
    assert (min(values), max(values) <= 1) == (0, True)
    assert (scores["verdict"]["decision"], scores["rewarded_rows"]["mixture"]) == ("undecided", 1)
    assert any("Few effective rewarded rows" in line for line in scores["warnings"])


def test_a_runs_report_names_arms_columns_segments_and_drift(run):
    page = (run / "report.html").read_text()
    said = words(page)
    assert "<b>gift" not in page
    assert re.search(r"Column Gain lost if shuffled device \d", said)
    assert re.search(r"device is phone [\d.]+% shipping ", said)
    assert re.search(r"Rows whose city is Bern 2026-03-15 \d\d\.\d% \d\d\.\d%", said)
    assert re.search(r"The most trusted sub-agent is \w+ \(100%\), since 2026-03-01", said)


def test_a_verdicts_page_goes_by_row_if_there_are_no_dates_and_shows_no_unit():
    log = uniform_log(2000, 1).drop(columns="date")
    log["user"] = np.where(log["city"] == "Bern", "anna", "ole")
    (bandit := Bandit(ARMS, seed=0, unit="user")).learn(log[:100])
    learner = learner_of(bandit)
    with opening.opened(learner, log) as source:
        rows = opening.as_log(learner, source, LogColumns(), None)
        evaluation = Evaluation(Trial(learner, rows, 0))
        said = words(pages.of_verdict(evaluation, evaluation.scores()))
    assert re.search(r"Rows whose city is \w+ row [\d,]+ ", said)
    assert "anna" not in said


def test_drift_is_found_where_it_is_and_not_in_noise():
    rng = np.random.default_rng(0)

    def change(rates):
        clicks = rng.binomial(1000, rates)
        return drift.largest_change(np.column_stack([0 * clicks + 1000, clicks, clicks]))

    assert not any(change([0.02] * 40) for _ in range(200))
    assert change([0.02] * 30 + [0.05] * 10).index == 30


@pytest.mark.slow
def test_the_command_writes_a_page_for_a_terminal_and_fails_unless_it_ships(run):
    flags = "--log=log.csv", "--baseline=run", "--report=verdict.html", "--fail_unless_ship"
    command = [sys.executable, "-m", "mixture_agents.bin.evaluate", "--root_dir=run", *flags]
    ours, terminal = os.openpty()
    with open(ours) as screen, open(terminal, "w") as output:
        assert subprocess.run(command, cwd=run.parent, stdout=output).returncode == 3
        shown = os.read(screen.fileno(), 10_000).decode()
    assert "Keep what you have: the policy earns no more than the baseline." in shown
    with pytest.raises(json.JSONDecodeError):
        json.loads(shown)
    said = words((run.parent / "verdict.html").read_text())
    assert all(part in said for part in ("Keep what you have", "95% interval", "device is phone"))
