"""The mathematics of the adaptive mixer: sub-agents are compared in pairs, where they disagree.

A row on which two sub-agents proposed the same action says nothing about which is better, so
side (j, k) of a duel keeps only the rewards of actions that j proposed and k did not. Each side
is kept over several memories at once, and is judged on the longest that no shorter one
contradicts (Lepski's method). That is long enough for rare clicks, and short after a change.

Moments are `[L, K, K, 4]`: for each memory and side, the faded sums of w, w^2, w r and w r^2.
Rewards only ever enter as a difference over a standard deviation, so their scale is immaterial.
"""

from typing import NamedTuple

import numpy as np

from mixture_agents.mixture.arrays import Array, Namespace

MEMORIES = 64.0 * 4 ** np.arange(7)  # In decisions.
_CONTRADICTION = 4.0  # Standard errors.
_LEAST_EXPLORATION, _MOST_EXPLORATION = 0.01, 0.5


class Summary(NamedTuple):
    mean: Array
    variance: Array
    rows: Array


def moments(xp: Namespace, reward: Array, credit: Array, proposed: Array) -> Array:
    """`[K, K, 4]` for `[N]` rewards. `credit[n, j]` weighs row n for j; 0 unless j proposed it."""
    own, others = xp.transpose(credit), 1 - proposed
    terms = [own, own * own, own * reward, own * (reward * reward)]
    return xp.stack([term @ others for term in terms], -1)


def fading(xp: Namespace, before: Array, added: Array) -> Array:
    """`[L]` factors for `added` decisions after `before`."""
    return xp.minimum(xp.exp(-added / MEMORIES), fading_by_age(xp, before, added))


def fading_by_age(xp: Namespace, before: Array, added: Array) -> Array:
    """No memory outlasts about half the run, since sub-agents improve and early rows mislead."""
    return xp.square(divide(xp, before, before + added))


def summarize(xp: Namespace, sums: Array) -> Summary:
    """The weighted mean and variance, and the effective number of rows."""
    weight, mean = sums[..., 0], divide(xp, sums[..., 2], sums[..., 0])
    variance = xp.maximum(divide(xp, sums[..., 3], weight) - mean * mean, 0)
    return Summary(mean, variance, divide(xp, weight * weight, sums[..., 1]))


def settled(xp: Namespace, sums: Array, variance: Array) -> Summary:
    """`[K, K]`: each side's estimate from its longest memory that no shorter one contradicts."""
    each, memory = summarize(xp, sums), np.arange(len(MEMORIES))
    # Axis 0 is the memory that is tested, and axis 1 the one that it is compared with.
    gap = xp.square(each.mean[:, None] - each.mean[None]) * each.rows[None]
    allowed = _CONTRADICTION**2 * xp.maximum(variance, each.variance)[None]
    shorter = (memory[None] < memory[:, None])[:, :, None, None]
    doubts = xp.cumsum(xp.astype(xp.any((gap > allowed) & shorter, 1), xp.int32), 0)
    longest = xp.sum(xp.astype(doubts == 0, xp.int32), 0) - 1
    kept = xp.astype(longest == memory[:, None, None], xp.float64)
    return Summary(*(xp.sum(kept * value, 0) for value in each))


def win_probabilities(xp: Namespace, sums: Array) -> Array:
    """`[K]`, summing to 1: in proportion to each one's probability of winning its hardest duel."""
    variance = summarize(xp, sums[-1] + xp.transpose(sums[-1], [1, 0, 2])).variance
    side = settled(xp, sums, variance)
    rival = Summary(*map(xp.transpose, side))
    rows = divide(xp, side.rows * rival.rows, side.rows + rival.rows)
    variance = xp.maximum(variance, xp.maximum(side.variance, rival.variance))
    score = (side.mean - rival.mean) * xp.sqrt(divide(xp, rows, variance))
    hardest = xp.min(score + 1e9 * np.eye(sums.shape[1]), 1)
    winning = xp.erfc(-hardest / 2**0.5) + 1e-30
    return winning / xp.sum(winning, 0)


def with_exploration(xp: Namespace, best: Array, need: np.ndarray, decisions: Array) -> Array:
    """Gives sub-agent k at least `need[k] / sqrt(decisions)` of an equal share, within a range."""
    share = xp.maximum(need / xp.sqrt(xp.maximum(decisions, 1)), _LEAST_EXPLORATION)
    floor = xp.minimum(share, _MOST_EXPLORATION) / len(need)
    return floor + (1 - xp.sum(floor, 0)) * best


def divide(xp: Namespace, numerator: Array, denominator: Array) -> Array:
    """0 where the denominator has faded to nothing."""
    return xp.where(denominator > 1e-200, numerator / xp.maximum(denominator, 1e-200), 0.0)
