"""Logs in which each row stands for many decisions."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest

import mixture_agents
from mixture_agents import Bandit, PooledLinearBanditAgent

CASE = Path(__file__).parent / "cases" / "counted_rows.csv"
RATES = {"Oslo": [0.10, 0.02, 0.04], "Faro": [0.02, 0.08, 0.04], "Bern": [0.01, 0.02, 0.06]}
ARMS, SHARES = ["a", "b", "c"], [0.7, 0.2, 0.1]


def counts(visitors=10_000):
    """In order, as a database groups them."""
    rows = [
        (city, arm, reward, share, round(visitors * share * abs(1 - reward - rate)))
        for city, rates in RATES.items()
        for arm, share, rate in zip(ARMS, SHARES, rates, strict=True)
        for reward in (0, 1)
    ]
    return pandas.DataFrame(rows, columns=["city", "action", "reward", "propensity", "shown"])


def one_by_one(log):
    return log.loc[log.index.repeat(log["shown"])].drop(columns="shown")


def linear(arms=ARMS):
    return Bandit(arms, seed=0, sub_agents=[PooledLinearBanditAgent])


def assert_knows_the_rates(bandit):
    for city, rates in RATES.items():
        assert list(bandit.scores({"city": city}).values()) == pytest.approx(rates, abs=0.008)
    assert bandit.decide({"city": list(RATES)}, greedy=True)["action"] == ARMS


@pytest.fixture(scope="module")
def bandit():
    bandit = Bandit(ARMS, seed=0)
    assert bandit.learn(counts(), weight="shown")["rows_learnt"] == 18
    return bandit


def test_the_default_bandit_learns_the_rates_of_a_table_of_counts(bandit):
    assert_knows_the_rates(bandit)
    assert "18 rows learnt" in repr(bandit)


def test_counts_are_kept_while_rows_come_a_few_at_a_time(caplog):
    bandit, log = linear(), counts(10**8)
    for start in range(0, len(log), 6):
        bandit.learn(log[start : start + 6], weight="shown")
    bandit.learn(log, weight="shown")
    assert_knows_the_rates(bandit)
    assert not caplog.text


@pytest.mark.parametrize("propensity", [None, "shares"])
def test_estimates_and_their_intervals_are_those_of_the_rows_one_by_one(bandit, propensity):
    log = counts(3000).drop(columns=["propensity"] * bool(propensity))
    found = bandit.evaluate(log, weight="shown", propensity=propensity)
    expected = bandit.evaluate(one_by_one(log), propensity=propensity)
    for name in ("mixture", "logging", "uniform", "best_arm"):
        for estimator, own in expected["estimates"][name].items():
            assert found["estimates"][name][estimator] == pytest.approx(own, rel=1e-5)
        for key in ("effective_sample_size", "rewarded_rows", "mean_weight"):
            assert found[key][name] == pytest.approx(expected[key][name])
    assert found["verdict"]["lift"] == pytest.approx(expected["verdict"]["lift"], rel=1e-5)
    assert (found["rows"], found["decisions"], found["verdict"]["rows"]) == (18, 9000, 9000)
    assert (found["verdict"]["worth_shipping"], found["warnings"]) == (
        "policy",
        expected["warnings"],
    )


def test_ranked_counts_keep_an_arms_worth_apart_from_its_places():
    rows = [
        (arm, place, reward, 0.5, shown * abs(1 - reward - worth / place))
        for arm, worth, usual in [("a", 0.3, 2), ("b", 0.2, 1)]
        for place, shown in [(usual, 9000), (3 - usual, 1000)]
        for reward in (0, 1)
    ]
    bandit = linear(["a", "b"])
    columns = ["action", "position", "reward", "propensity", "shown"]
    bandit.learn(pandas.DataFrame(rows, columns=columns), weight="shown")
    assert bandit.scores() == pytest.approx({"a": 0.3, "b": 0.2}, abs=0.01)


def test_a_row_that_stands_for_none_is_skipped():
    bandit, log = linear(["red", "blue"]), pandas.read_csv(CASE)
    log.loc[len(log)] = "red", 1, 0.5, 0
    found = bandit.learn(log, weight="weight")
    assert (found["rows_learnt"], found["rows_without_reward"]) == (60, 1)
    assert bandit.scores() == pytest.approx({"red": 0.01, "blue": 0.1}, abs=0.003)


def test_a_file_is_known_again_only_if_its_counts_are_the_same(tmp_path):
    bandit = linear()
    for visitors, learnt in [(1000, 18), (1000, 0), (2000, 18)]:
        counts(visitors).to_csv(tmp_path / "day.csv", index=False)
        assert bandit.learn(tmp_path / "day.csv", weight="shown")["rows_learnt"] == learnt


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf, "many"])
def test_a_bad_weight_is_refused_with_its_row(bandit, bad):
    log = counts().astype({"shown": object})
    log.loc[2, "shown"] = bad
    with pytest.raises(ValueError, match="column 'shown', row 3"):
        bandit.learn(log, weight="shown")


@pytest.mark.parametrize(
    ("weight", "message"),
    [("show", "no column 'show'"), ("reward", "too"), ("city", "has learnt"), (3, "the name")],
)
def test_the_wrong_column_is_refused(bandit, weight, message):
    with pytest.raises(ValueError, match=message):
        bandit.learn(counts(), weight=weight)


def test_without_the_argument_a_warning_offers_it(caplog):
    bandit = linear(["red", "blue"])
    bandit.learn(pandas.read_csv(CASE))
    assert "give weight='weight'" in caplog.text
    assert any("--weight=weight" in line for line in bandit.evaluate(CASE)["warnings"])


@pytest.mark.slow
def test_the_commands_take_the_flag_and_the_run_goes_on_with_plain_logs(tmp_path):
    run, plain = tmp_path / "run", tmp_path / "plain.csv"
    summary = mixture_agents.train(run, log=CASE, weight="weight")
    assert summary["mean_reward"] == pytest.approx(0.055389, abs=1e-6)
    scores = mixture_agents.load(run).scores()
    assert scores == pytest.approx({"red": 0.01, "blue": 0.1}, abs=0.004)
    rows = ["red,1,0.5,1", "red,0,0.5,99", "blue,1,0.5,20", "blue,0,0.5,80"]
    (tmp_path / "later.csv").write_text("\n".join(["action,reward,propensity,n", *rows, ""]))
    flags = f"--root_dir={run}", f"--log={tmp_path / 'later.csv'}", "--weight=n"
    command = [sys.executable, "-m", "mixture_agents.bin.evaluate", *flags]
    printed = subprocess.run([*command, f"--report={tmp_path / 'v.html'}"], capture_output=True)
    assert json.loads(printed.stdout)["estimates"]["mixture"]["ips"]["value"] == pytest.approx(0.2)
    plain.write_text("action,reward,propensity\nred,0,0.5\n")
    assert mixture_agents.train(run, resume=True, log=plain)["environment_steps"] == 61
