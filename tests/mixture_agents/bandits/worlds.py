"""Logs that several tests learn from, and bandits that have learnt them."""

import copy
import functools

import numpy as np

from mixture_agents import Bandit

ARMS = ["a", "b", "c"]


def visitors(rows, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(-1, 1, (2, rows)).tolist()
    skies = rng.choice(["sun", "rain", "snow"], rows).tolist()
    return [{"x": x[n], "y": y[n], "sky": skies[n]} for n in range(rows)]


def best(row):
    """No line tells `a` from `b`, and `c` never pays."""
    return "a" if row["x"] * row["y"] > 0 else "b"


def rewarded(row):
    return row | {"reward": float(row["action"] == best(row))}


def uniform_log(rows, seed=0, arms=ARMS):
    played = np.random.default_rng([seed, 1]).choice(arms, rows).tolist()
    pairs = zip(visitors(rows, seed), played, strict=True)
    return [rewarded(row | {"action": arm, "propensity": 1 / len(arms)}) for row, arm in pairs]


def accuracy(bandit, **more):
    decided = bandit.decide([row | more for row in visitors(500, seed=99)], greedy=True)
    return np.mean([row["action"] == best(row) for row in decided])


def taught(seed=0):
    """A default bandit of the caller's own, with so many rows that single ones wait for a batch."""
    return copy.deepcopy(_taught(seed))


@functools.cache
def _taught(seed):
    bandit = Bandit(ARMS, seed=seed, exploration_floor=0.2)
    bandit.learn(uniform_log(1900))
    return bandit


def without_ids(decided):
    return [row | {"decision_id": None} for row in decided]
