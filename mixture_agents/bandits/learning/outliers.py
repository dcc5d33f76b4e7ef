"""Tells a reward that is a fault, such as a million among clicks, from an honest heavy tail.

A tail fills the orders of magnitude between the small rewards and the large. A fault stands alone,
beyond a gap. Rewards are counted by level: level n holds magnitudes from 10^(n/2) up to the next.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

ZERO = -128  # The level of a reward of 0.
_ALWAYS_OUTLYING = 30  # 1e15: sums of its squares would overflow float32.
_LEAST_BELOW = 3
_ASSUMED_ROWS = 100
_GAP, FEW = 6, 3  # Past a gap of about 1,000 times, more than a few rows are a real jackpot.
_WIDE_GAP, _WIDE_GAP_SHARE = 10, 0.05


def levels(rewards: np.ndarray) -> np.ndarray:
    """An int8 for each reward. NaN counts as 0."""
    magnitudes = np.abs(np.nan_to_num(rewards))
    exponents = np.floor(2 * np.log10(np.maximum(magnitudes, 1e-60)))
    return np.where(magnitudes > 0, exponents, ZERO).astype(np.int8)


@dataclasses.dataclass(frozen=True)
class RewardCounts:
    """What a run knows of its rewards.

    Attributes:
      levels: The decisions at each level. The keys are text, as JSON has them.
      set_aside: The fingerprints of the latest outliers' rows, so that each is counted once.
      origin: What a position's factor multiplies rewards from: 0, unless all are far from that.
    """

    levels: Mapping[str, int] = dataclasses.field(default_factory=dict)
    set_aside: Sequence[int] = ()
    origin: float = 0.0

    @classmethod
    def of_labels(cls, rewards: Sequence[float] = (0.0, 1.0)) -> "RewardCounts":
        """For a run that has learnt such rewards without counting them."""
        return cls({str(level): _ASSUMED_ROWS for level in levels(np.array(rewards))})

    def counting(self, new_levels: np.ndarray, weights: Any = None) -> "RewardCounts":
        counts, (found, index) = (
            collections.Counter(self.levels),
            np.unique(new_levels, False, True),
        )
        for level, count in zip(found, np.bincount(index, weights), strict=True):
            counts[str(level)] += math.ceil(count)
        return dataclasses.replace(self, levels=dict(counts))

    @functools.cached_property
    def lowest_outlier(self) -> int:
        """Rewards of this level and above are outliers. One does not bridge another's gap."""
        most_far = max(FEW, _WIDE_GAP_SHARE * sum(self.levels.values()))
        seen = sorted(int(level) for level in self.levels if int(level) != ZERO)
        for top, level in itertools.pairwise(seen):
            below = self.between(ZERO + 1, level)
            near, far = self.between(level, top + _WIDE_GAP), self.between(top + _WIDE_GAP)
            is_few = near <= FEW and far <= most_far
            if (
                level - top >= _GAP
                and is_few
                and below >= max(_LEAST_BELOW if near else 1, near + far)
            ):
                return min(level, _ALWAYS_OUTLYING)
        return _ALWAYS_OUTLYING

    @property
    def usual_levels(self) -> set[int]:
        """Those that have too many rows ever to turn out to be outliers."""
        return {
            int(n) for n, rows in self.levels.items() if rows > FEW and int(n) < self.lowest_outlier
        }

    def between(self, low: int, high: float = math.inf) -> int:
        """The rows from level `low` up to, but without, level `high`."""
        return sum(count for level, count in self.levels.items() if low <= int(level) < high)


def least_of(level: int) -> float:
    return 10 ** (level / 2)
