"""The exploration floor that a bandit sets itself."""

import numpy as np
import pytest

from mixture_agents import Bandit
from mixture_agents.bandits.bandit import learner_of

ARMS = ["a", "b", "c", "d"]


def floors(bandit, best, rounds):
    found, generator = [], np.random.default_rng(rounds)
    for _ in range(rounds):
        log = bandit.decide({"x": generator.random(100)})
        chance = np.where(np.array(log["action"]) == best, 0.8, 0.2)
        bandit.learn(log | {"reward": generator.random(100) < chance})
        found.append(learner_of(bandit).snapshot.floor)
    return found


def test_it_falls_to_what_a_verdict_needs_and_rises_after_a_change():
    bandit = Bandit(ARMS, seed=0)
    assert learner_of(bandit).snapshot.floor == 0.1
    before = floors(bandit, "a", 30)
    assert before == sorted(before, reverse=True)
    assert before[-1] == 0.0005 * len(ARMS)
    assert max(floors(bandit, "d", 5)) >= 0.04


def test_a_number_is_obeyed():
    assert set(floors(Bandit(ARMS, seed=0, exploration_floor=0.3), "a", 5)) == {0.3}


def test_the_propensities_are_the_chances_that_arms_had():
    """Then the inverse propensities of each arm's rows sum to the number of all rows."""
    bandit = Bandit(ARMS, seed=0)
    floors(bandit, "a", 2)
    log = bandit.decide({"x": np.full(300_000, 0.5)})
    for arm in ARMS:
        weights = (np.array(log["action"]) == arm) / np.array(log["propensity"])
        assert weights.mean() == pytest.approx(1, abs=0.1)
