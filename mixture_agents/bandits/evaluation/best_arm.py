"""Chooses the best single arm of a log: the rival that a personalised policy has to beat."""

from typing import NamedTuple

import numpy as np

_PRIOR_SPREAD = 0.5  # The prior's spread of the arms' rewards, as a share of their mean.


class Played(NamedTuple):
    """N logged rows. `arm` is an index into a list of names, or -1 for one that cannot be had."""

    arm: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray


def by_reward(rows: Played, count: np.ndarray) -> np.ndarray:
    """The played arms, the best first: by SNIPS, shrunk so that one lucky row does not win.

    `count` is how many decisions each row stands for, and may be 0.
    """
    (kept,) = np.nonzero((rows.arm >= 0) & (count > 0))
    if not len(kept):
        return kept
    arms, arm = np.unique(rows.arm[kept], return_inverse=True)
    reward, weight, count = rows.reward[kept], 1 / rows.propensity[kept], count[kept]
    mean = np.average(reward, weights=count)
    total, squares, gain = (
        np.bincount(arm, count * v) for v in (weight, weight**2, weight * (reward - mean))
    )
    effective, variance = total**2 / squares, np.average((reward - mean) ** 2, weights=count)
    prior = min(variance / ((_PRIOR_SPREAD * mean) ** 2 or np.inf), np.median(effective))
    return arms[np.argsort(-gain / total * effective / (effective + prior), kind="stable")]
