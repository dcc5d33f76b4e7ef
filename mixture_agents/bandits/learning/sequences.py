"""Confidence sequences for a difference in reward per decision: they hold however often read.

They are asymptotic ones, on Robbins' normal mixture (Waudby-Smith, Arbour, Sinha, Kennedy and
Ramdas, arXiv:2103.06476). A mean per decision is a ratio of sums over units, so its variance is by
the delta method, over buckets that each hold whole units.

A side's sums are `[..., BUCKETS, 5]`: of `terms`, over the rows of each bucket.
"""

from typing import NamedTuple

import numpy as np

BUCKETS, ALPHA = 256, 0.05
COUNT, WEIGHT, EARNED, WEIGHT_SQUARED, SQUARES = range(5)
_SIZES_ALPHA = 0.001
_PRIOR_UNITS = 100  # 1 / rho^2. A sequence is tightest at 8 times as many, and widens slowly.


class Difference(NamedTuple):
    """The new side's mean less the old one's. Until both have varied rewards, margins are infinite.

    Attributes:
      margin: The sequence reaches this far on either side of `value`.
      baseline: The old side's mean.
      of_baseline: The share of the variance that is the old side's.
    """

    value: np.ndarray
    margin: np.ndarray
    baseline: np.ndarray
    of_baseline: np.ndarray


def terms(count: np.ndarray, weight: np.ndarray, reward: np.ndarray) -> np.ndarray:
    """`[5, N]`, for rows that each stand for `count` decisions of that weight and reward."""
    whole = count * weight
    return np.array([count, whole, whole * reward, whole * weight, whole * reward**2])


def critical_value(units: np.ndarray, alpha: float = ALPHA) -> np.ndarray:
    """The standard errors that a mean's error ever exceeds with probability `alpha` at most."""
    grown = units / _PRIOR_UNITS
    return np.sqrt((1 + 1 / grown) * np.log((1 + grown) / alpha**2))


@np.errstate(divide="ignore", invalid="ignore")
def between_groups(new: np.ndarray, old: np.ndarray) -> Difference:
    """The difference between two groups that units were assigned to at random.

    A small group has often missed the rare large rewards, and then seems both poor and certain.
    So, as in a score test, each is taken to vary at least as much as the other does.
    """
    one, two, pooled = _Side.of(new), _Side.of(old), _row_variance(new + old)
    least = [np.maximum(side.spread / side.weight_squared, pooled) for side in (two, one)]
    units = 1 / (1 / one.effective + 1 / two.effective) / _decisions_per_unit(new + old)
    return _difference(one, two, least, [0.0, 0.0], critical_value(units))


@np.errstate(divide="ignore", invalid="ignore")
def between_policies(new: np.ndarray, old: np.ndarray, alpha: float = ALPHA) -> Difference:
    """The difference between two policies, from importance weights on the same rows.

    `new` must count all of those rows. Weight that a side lacks is that of rows too rare to have
    been seen, and counts as one such.
    """
    one, two, pooled = _Side.of(new), _Side.of(old), _row_variance(new + old)
    rows = new[..., COUNT].sum(-1)
    unseen = [pooled * np.maximum(1 - side.weight / rows, 0) ** 2 for side in (one, two)]
    units = np.minimum(np.minimum(one.effective, two.effective), rows / _decisions_per_unit(new))
    return _difference(one, two, [pooled, pooled], unseen, critical_value(units, alpha))


@np.errstate(divide="ignore", invalid="ignore")
def are_sizes_wrong(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """A sample ratio mismatch, where a row's weight is the probability of the other group.

    The two sums of weights are then equal but for chance, and a row adds `w (1 - w)` to the
    variance of their difference.
    """
    both, size = (new + old).sum(-2), _decisions_per_unit(new + old)
    variance = both[..., WEIGHT] - both[..., WEIGHT_SQUARED]
    gap = np.abs((new - old)[..., WEIGHT].sum(-1))
    return gap > critical_value(variance / size, _SIZES_ALPHA) * np.sqrt(variance * size)


class _Side(NamedTuple):
    weight: np.ndarray
    weight_squared: np.ndarray
    mean: np.ndarray
    residuals: np.ndarray  # Of each bucket.

    @classmethod
    def of(cls, sums: np.ndarray) -> "_Side":
        total = sums.sum(-2)
        mean = total[..., EARNED] / total[..., WEIGHT]
        residuals = sums[..., EARNED] - mean[..., None] * sums[..., WEIGHT]
        return cls(total[..., WEIGHT], total[..., WEIGHT_SQUARED], mean, residuals)

    @property
    def spread(self) -> np.ndarray:
        return np.sum(self.residuals**2, -1)

    @property
    def effective(self) -> np.ndarray:
        return self.weight**2 / self.weight_squared


def _difference(
    new: _Side, old: _Side, least: list[np.ndarray], unseen: list, critical: np.ndarray
) -> Difference:
    """For each side, `least` bounds a decision's variance, and `unseen` adds to the mean's."""
    errors = [side.residuals / side.weight[..., None] for side in (new, old)]
    added = [
        np.maximum(bound * side.weight_squared - side.spread, 0) / side.weight**2 + more
        for side, bound, more in zip((new, old), least, unseen, strict=True)
    ]
    own = [np.sum(error**2, -1) + more for error, more in zip(errors, added, strict=True)]
    variance = np.sum((errors[0] - errors[1]) ** 2, -1) + sum(added)
    margin = np.where(sum(own) > 0, critical * np.sqrt(variance), np.inf)
    return Difference(new.mean - old.mean, margin, old.mean, own[1] / sum(own))


def _row_variance(sums: np.ndarray) -> np.ndarray:
    total = sums.sum(-2)
    mean = total[..., EARNED] / total[..., WEIGHT]
    return np.maximum(total[..., SQUARES] / total[..., WEIGHT] - mean**2, 0)


def _decisions_per_unit(sums: np.ndarray) -> np.ndarray:
    """Estimates how many decisions the unit of a random decision has.

    Units fall into buckets at random, so the variance of the buckets' counts shows it.
    """
    count = sums[..., COUNT]
    return np.maximum(count.var(-1) * BUCKETS / count.mean(-1) / (BUCKETS - 1), 1)
