"""Top-k decisions, their propensities, and learning that allows for position."""

import functools

import numpy as np
import pandas
import pytest

from mixture_agents import Bandit, PooledLinearBanditAgent
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.learning.positions import Positions
from mixture_agents.mixture import arrays, routing

QUALITY, EXAMINATION = np.array([0.9, 0.7, 0.5, 0.1]), np.array([1, 0.5, 0.2])


def biased_log(requests=3000):
    """The best arm is mostly shown last, where it earns less than the third best does first."""
    rng, usual = np.random.default_rng(0), np.array([2, 1, 0])
    shuffled = rng.permuted(np.tile(np.arange(4), (requests, 1)), axis=1)[:, :3]
    arms = np.where(rng.random((requests, 1)) < 0.8, usual, shuffled)
    return {
        "action": arms.ravel(),
        "position": np.tile([1, 2, 3], requests),
        "propensity": (0.8 * (arms == usual) + 0.2 / 4).ravel(),
        "reward": (rng.random(arms.shape) < QUALITY[arms] * EXAMINATION).ravel(),
    }


@functools.cache
def taught(with_positions=True):
    bandit = Bandit(range(4), seed=0, exploration_floor=0.4, sub_agents=[PooledLinearBanditAgent])
    bandit.learn({k: v for k, v in biased_log().items() if with_positions or k != "position"})
    return bandit


def test_propensities_are_the_frequencies_of_each_arm_in_each_place():
    rows, legal = 40_000, [True, True, False, True, True]
    rankings = np.tile([[[0, 1, 3], [1, 0, 3], [4, 1, 0]]], [rows, 1, 1])
    weights, mask = np.array([0.5, 0.3, 0.2]), np.tile([legal], [rows, 1])
    draws = np.random.default_rng(0).random((2 + len(legal), rows))
    action, propensity, *_ = routing.decide_ranking(arrays, rankings, weights, mask, 0.2, draws)
    assert (np.diff(np.sort(action), axis=1) > 0).all()
    assert 2 not in action
    assert propensity[action[:, 1] == 1, 1] == pytest.approx(0.8 * 0.7 + 0.2 / 4)
    for place, arm in np.ndindex(3, 5):
        shown = action[:, place] == arm
        assert propensity[shown, place] == pytest.approx(shown.mean(), abs=0.01)


def test_a_bandits_propensities_weigh_every_arm_in_every_place_alike():
    shown = taught().decide(pandas.DataFrame({"visit": range(8000)}), top_k=3)
    assert (shown.groupby("visit")["action"].nunique() == 3).all()
    assert shown["decision_id"].is_unique
    weights = (1 / shown["propensity"]).groupby([shown["position"], shown["action"]]).sum() / 8000
    assert weights.tolist() == pytest.approx([1] * 12, abs=0.12)


def test_an_arm_is_not_blamed_for_its_place():
    assert [row["action"] for row in taught().decide(greedy=True, top_k=3)] == [0, 1, 2]
    assert list(taught().scores().values()) == pytest.approx(QUALITY, abs=0.1)
    assert taught(with_positions=False).decide(greedy=True)["action"] == 2


def test_a_ranked_log_is_judged_place_by_place():
    log = biased_log(2000)
    estimate = taught().evaluate(log)["estimates"]["mixture"]["snips"]
    assert log["reward"].mean() < estimate["low"] < QUALITY[:3] @ EXAMINATION / 3 < estimate["high"]


def test_positions_from_zero_and_from_one_are_aligned():
    log = biased_log(500)
    from_zero = log | {"position": log["position"] - 1}
    assert taught().evaluate(from_zero)["verdict"] == taught().evaluate(log)["verdict"]
    bandit = Bandit(range(4), seed=0, sub_agents=[PooledLinearBanditAgent])
    bandit.learn(from_zero)
    bandit.learn([row | {"reward": 1} for row in bandit.decide(top_k=3)])
    assert learner_of(bandit).positions.seen == [0, 1, 2]


def test_a_row_with_few_arms_gets_few_places():
    shown = taught().decide({"available_actions": [[3], [1, 0]]}, greedy=True, top_k=3)
    assert (shown["action"], shown["position"]) == ([3, 0, 1], [1, 1, 2])


@pytest.mark.parametrize("top_k", [0, 101, 2.5, True, "3"])
def test_top_k_is_a_small_whole_number(top_k):
    with pytest.raises(ValueError, match="top_k must be a whole number from 1 to 100"):
        taught().decide(top_k=top_k)


def test_examination_is_told_apart_from_the_arms_quality():
    log = biased_log(20_000)
    columns = (log[name] for name in ("position", "action", "reward", "propensity"))
    found = Positions().with_rows(*(values * 1 for values in columns))
    assert found.of(np.array([1, 2, 3, 9])) == pytest.approx([*EXAMINATION, 0.2], abs=0.03)
