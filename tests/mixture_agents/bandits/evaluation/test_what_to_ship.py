"""The verdict on ranked logs, and against the best single arm, through `Bandit.evaluate`."""

import functools

import numpy as np
import pandas
import pytest

from mixture_agents import Bandit, PooledLinearBanditAgent

QUALITY, TOP_K, REQUESTS = np.linspace(0.9, 0.3, 12), 5, 600


@functools.cache
def ranker():
    arms = np.arange(len(QUALITY)).repeat(50)
    bandit = Bandit(range(12), seed=0, exploration_floor=0.5, sub_agents=[PooledLinearBanditAgent])
    bandit.learn({"action": arms, "reward": QUALITY[arms], "propensity": 1 / len(QUALITY)})
    return bandit


@functools.cache
def ranked_log():
    """A third of the visitors click, and the others never do."""
    log = ranker().decide(pandas.DataFrame({"visit": range(REQUESTS)}), top_k=TOP_K)
    rng = np.random.default_rng(0)
    rates = (rng.random(REQUESTS) < 1 / 3)[log["visit"]] * QUALITY[log["action"]]
    return log.assign(reward=1 * (rng.random(len(log)) < rates)).reset_index(drop=True)


def widths(log):
    """Of the lift's interval, and then of each of the policy's estimates."""
    scores = ranker().evaluate(log)
    intervals = [scores["verdict"]["lift"], *scores["estimates"]["mixture"].values()]
    return np.array([each["high"] - each["low"] for each in intervals])


def shuffled(log):
    return log.sample(frac=1, random_state=0)


@pytest.mark.parametrize("kept", [1, 0.6])
def test_an_interval_is_that_of_the_requests_sums(kept):
    log = ranked_log().sample(frac=kept, random_state=0)
    found = ranker().evaluate(log.drop(columns="visit"))["estimates"]["logging"]["ips"]
    sums = (log["reward"] - log["reward"].mean()).groupby(log["visit"]).sum()
    margin = 1.96 * np.sqrt((sums**2).sum()) / len(log)
    assert margin > 1.3 * 1.96 * log["reward"].sem()
    assert (found["high"] - found["low"]) / 2 == pytest.approx(margin, rel=0.04)


def test_the_lift_and_every_estimate_are_wider_than_for_independent_rows():
    alone = ranked_log().drop(columns="decision_id").assign(request_id=range(TOP_K * REQUESTS))
    assert (widths(ranked_log()) > 1.25 * widths(alone)).all()


FORMS = {
    "shuffled": lambda log: shuffled(log).drop(columns="visit"),
    "by position": lambda log: log.sort_values("position").drop(columns="visit"),
    "joined twice": lambda log: shuffled(pandas.concat([log, log])).drop(columns="visit"),
    "from 0": lambda log: shuffled(log).assign(position=log["position"] - 1, visit=None),
    "in order, with no ids": lambda log: log.drop(columns=["decision_id", "visit"]),
    "by context": lambda log: shuffled(log).drop(columns="decision_id"),
    "by a shared id": lambda log: shuffled(log.assign(decision_id=log["visit"], visit=None)),
    "by name": lambda log: (
        shuffled(log).drop(columns="decision_id").rename(columns={"visit": "requestId"})
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_requests_are_recognised(form):
    assert widths(FORMS[form](ranked_log())) == pytest.approx(widths(ranked_log()))


def test_requests_are_recognised_across_the_chunks_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr("mixture_agents.data.tables.file_source._CHUNK_ROWS", 700)
    shuffled(ranked_log()).drop(columns="visit").to_csv(tmp_path / "log.csv", index=False)
    assert widths(tmp_path / "log.csv") == pytest.approx(widths(ranked_log()))


def test_requests_that_cannot_be_found_get_the_widest_interval_and_a_warning():
    log = shuffled(ranked_log()).drop(columns=["decision_id", "visit"])
    ratios = widths(log) / widths(ranked_log())
    assert (ratios.min() > 1, ratios.max() < TOP_K**0.5) == (True, True)
    assert any("request_id" in line for line in ranker().evaluate(log)["warnings"])


def test_rankings_that_have_lost_their_positions_ship_nothing():
    found = ranker().evaluate(ranked_log().drop(columns="position"))["verdict"]
    assert (found["worth_shipping"], "`position`" in found["reason"]) == (None, True)


def test_a_ranking_that_is_the_same_for_everyone_is_named():
    log = ranked_log().assign(reward=QUALITY[ranked_log()["action"]] - QUALITY.mean())
    found = ranker().evaluate(log)["verdict"]
    assert found["over_best_arm"]["arms"][:2] == ["0", "1"]
    assert len(found["over_best_arm"]["arms"]) == TOP_K


def ab_test(rates, seed, rows=8000):
    """`rates` are by segment and arm."""
    rng, rates = np.random.default_rng(seed), np.array(rates)
    segment, arm = (rng.integers(size, size=rows) for size in rates.shape)
    reward = 1 * (rng.random(rows) < rates[segment, arm])
    names = np.array(list("abcdefghijklmnopqrst"), object)
    outcome = {"action": names[arm], "reward": reward, "propensity": 1 / rates.shape[1]}
    return {"segment": names[segment], **outcome}


@functools.cache
def personaliser(*choices, arms=2):
    """It plays the given arm in each segment."""
    bandit = Bandit(
        list("abcdefghijklmnopqrst"[:arms]), seed=0, sub_agents=[PooledLinearBanditAgent]
    )
    bandit.learn(ab_test(np.eye(arms)[list(choices)], 0, 2000))
    return bandit


def test_the_winner_of_a_test_whose_context_is_noise_is_what_to_ship():
    found = personaliser(*[1] * 19, 0).evaluate(ab_test([[0.2, 0.3]] * 20, 1))["verdict"]
    assert (found["decision"], found["relative_lift"]["low"] > 0.1) == ("ship", True)
    assert found["over_best_arm"]["lift"]["low"] < -0.005 < found["over_best_arm"]["lift"]["high"]
    assert found["worth_shipping"] == "best_arm"
    assert found["headline"].startswith("Ship the single arm 'b' for everyone")


def test_the_policy_is_what_to_ship_where_personalising_pays():
    found = personaliser(1, 0).evaluate(ab_test([[0.1, 0.4], [0.3, 0.2]], 1))["verdict"]
    assert found["over_best_arm"]["lift"]["low"] < 0.05 < found["over_best_arm"]["lift"]["high"]
    assert (found["over_best_arm"]["decision"], found["worth_shipping"]) == ("ship", "policy")
    assert found["headline"].endswith("and than the best single arm")


def test_the_best_arm_is_what_to_ship_though_the_policy_is_not():
    found = personaliser(1, 0).evaluate(ab_test([[0.3, 0.1], [0.3, 0.2]], 1))["verdict"]
    assert (found["decision"], found["worth_shipping"]) == ("keep", "best_arm")


def test_the_best_of_equal_arms_is_not_flattered_by_its_own_rows():
    bandit, rates = personaliser(1, 0, arms=20), np.full((2, 20), 0.2)
    found = [bandit.evaluate(ab_test(rates, seed, 4000)) for seed in range(20)]
    verdicts = [scores["verdict"] for scores in found]
    assert np.mean([each["estimates"]["best_arm"]["snips"]["value"] for each in found]) > 0.24
    assert abs(np.mean([v["best_arm_over_baseline"]["lift"]["value"] for v in verdicts])) < 0.02
    assert sum(each["worth_shipping"] is not None for each in verdicts) <= 2


def test_a_policy_that_is_one_arm_never_passes_for_personalising():
    bandit, rates = personaliser(1, 1, arms=20), np.full((2, 20), 0.2) + 0.09 * np.eye(20)[1]
    found = [bandit.evaluate(ab_test(rates, seed, 4000)) for seed in range(20)]
    assert sum(each["verdict"]["over_best_arm"]["decision"] == "ship" for each in found) == 0
