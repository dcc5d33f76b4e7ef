"""Arms come and go while a bandit runs."""

import numpy as np
import pytest

import mixture_agents
from mixture_agents import Bandit


def played(bandit):
    return set(bandit.decide({"x": np.zeros(2000)})["action"])


def test_a_retired_arm_keeps_what_it_learnt_and_takes_late_rewards(tmp_path):
    bandit = Bandit(["a", "b"], seed=0, exploration_floor=0.1)
    log = bandit.decide({"x": np.zeros(400)})
    bandit.learn(log | {"reward": 0})
    bandit.set_arms(["b", "c"])
    bandit.learn(log | {"reward": np.array(log["action"]) == "a"})
    bandit.save(tmp_path, export=False)
    bandit = mixture_agents.load(tmp_path)
    assert played(bandit) == {"b", "c"}
    bandit.set_arms(["A", "b", "c"])
    assert bandit.arms == ["a", "b", "c"]
    assert bandit.scores({"x": 0})["a"] == pytest.approx(1, abs=0.1)


def test_numbers_stay_numbers():
    bandit = Bandit([10, 20], seed=0)
    bandit.set_arms([20, 30])
    assert played(bandit) == {20, 30}


@pytest.mark.parametrize("count", [12, 300])
def test_items_get_new_features_and_new_ones_are_judged_by_theirs(count):
    ids, colours = [f"i{n}" for n in range(count)], ["red", "blue"] * (count // 2)
    bandit = Bandit({"id": ids, "colour": colours}, seed=0)
    at = np.random.default_rng(0).integers(count, size=2000)
    log = {"action": np.take(ids, at), "reward": at % 2, "propensity": 1 / count}
    bandit.learn(log)
    bandit.set_arms({"id": ["new", "other"], "colour": ["blue", "red"]})
    assert bandit.scores()["new"] > bandit.scores()["other"] + 0.3
    bandit.set_arms({"id": ["new", "other"], "colour": ["red", "blue"]})
    bandit.set_arms(["new", "other", "i0"])
    assert bandit.scores()["other"] > bandit.scores()["new"] + 0.3
    assert sorted(bandit.arms) == ["i0", "new", "other"]


@pytest.mark.parametrize(("arms", "cause"), [(["a"], "two arms"), (["a", "c", "c"], "twice")])
def test_a_refusal_changes_nothing(arms, cause):
    bandit = Bandit(["a", "b"])
    with pytest.raises(ValueError, match=cause):
        bandit.set_arms(arms)
    assert bandit.arms == ["a", "b"]
