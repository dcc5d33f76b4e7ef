"""Rewards that differ by little, far from 0, are learnt and judged as those near 0 are."""

import numpy as np
import pytest

import mixture_agents
from mixture_agents import Bandit, PooledLinearBanditAgent

SKIES, ARMS = ["wet", "dry"], ["coat", "shirt"]


def log(offset, step=1, rows=1200, seed=0):
    rng = np.random.default_rng(seed)
    sky, arm = rng.integers(2, size=(2, rows))
    reward = offset + step * (rng.random(rows) < np.where(sky == arm, 0.8, 0.2))
    names = {"sky": np.array(SKIES)[sky], "action": np.array(ARMS)[arm]}
    return names | {"reward": reward, "propensity": np.full(rows, 0.5)}


def gains(bandit, offset, step=1):
    return [(score - offset) / step for score in bandit.scores({"sky": "wet"}).values()]


def linear():
    return Bandit(ARMS, seed=0, sub_agents=[PooledLinearBanditAgent])


@pytest.mark.parametrize(("offset", "step"), [(-1e8, 1), (1e12, 1), (1, 1e-9)])
def test_any_offset_is_learnt(offset, step):
    bandit = linear()
    bandit.learn(log(offset, step))
    assert gains(bandit, offset, step) == pytest.approx([0.8, 0.2], abs=0.06)


def test_from_one_row_on():
    bandit, rows = linear(), log(1e8)
    for part in np.split(np.arange(1200), [1, 2, 10, 300]):
        bandit.learn({name: values[part] for name, values in rows.items()})
    assert gains(bandit, 1e8) == pytest.approx([0.8, 0.2], abs=0.06)


def test_in_a_ranking():
    bandit, rows = linear(), log(0, rows=4000)
    position = np.arange(4000) % 2 + 1
    seen = (position == 1) | (np.arange(4000) % 4 == 1)
    bandit.learn(rows | {"position": position, "reward": 1e8 + rows["reward"] * seen})
    assert gains(bandit, 1e8) == pytest.approx([0.8, 0.2], abs=0.06)


def test_the_verdict_is_that_of_rewards_near_zero():
    near, far = linear(), linear()
    near.learn(log(0))
    far.learn(log(1e8))
    expected, found = near.evaluate(log(0, seed=1)), far.evaluate(log(1e8, seed=1))
    assert found["verdict"]["lift"] == pytest.approx(expected["verdict"]["lift"], abs=1e-3)
    for estimator in ("snips", "dr"):
        own = {k: v - 1e8 for k, v in found["estimates"]["mixture"][estimator].items()}
        assert own == pytest.approx(expected["estimates"]["mixture"][estimator], abs=2e-3)


def test_the_default_bandit_goes_on_after_it_is_saved(tmp_path):
    bandit = Bandit(ARMS, seed=0)
    bandit.learn(log(1e8))
    bandit.save(tmp_path, export=False)
    loaded = mixture_agents.load(tmp_path)
    loaded.learn(log(1e8, seed=1))
    assert loaded.decide({"sky": SKIES}, greedy=True)["action"] == ARMS
    assert gains(loaded, 1e8) == pytest.approx([0.8, 0.2], abs=0.06)
