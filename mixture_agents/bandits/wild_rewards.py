"""Tells a reward that is a fault, such as a million among clicks, from an honest heavy tail.

A tail fills the orders of magnitude between the small rewards and the large. A fault stands alone,
beyond a gap. Rewards are counted by level: level n holds magnitudes from 10^(n/2) up to the next.
"""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

ZERO = -128  # The level of a reward of 0.
_ALWAYS_WILD = 30  # 1e15: sums of its squares would overflow float32.
_LEAST_BELOW = 3
_ASSUMED_ROWS = 100
_GAP, FEW = 6, 3  # Past a gap of about 1,000 times, more than a few rows are a real jackpot.
_WIDE_GAP, _WIDE_GAP_SHARE = 10, 0.05


def levels(rewards: np.ndarray) -> np.ndarray:
    """An int8 for each reward. NaN counts as 0."""
    magnitudes = np.abs(np.nan_to_num(rewards))
    exponents = np.floor(2 * np.log10(np.maximum(magnitudes, 1e-60)))
    return np.where(magnitudes > 0, exponents, ZERO).astype(np.int8)


def counted(
    earlier: Mapping[str, int], new_levels: np.ndarray, weights: Any = None
) -> dict[str, int]:
    """The decisions at each level, with these added. The keys are text, as JSON has them."""
    counts, (found, index) = collections.Counter(earlier), np.unique(new_levels, False, True)
    for level, count in zip(found, np.bincount(index, weights), strict=True):
        counts[str(level)] += math.ceil(count)
    return dict(counts)


def assumed(reward_range: Sequence[float] | None) -> dict[str, int]:
    """Counts for a run that has learnt rewards without counting them: from a table, or format 1."""
    return {str(level): _ASSUMED_ROWS for level in levels(np.array(reward_range or [0.0, 1.0]))}


def lowest_wild_level(counts: Mapping[str, int]) -> int:
    """Rewards of this level and above are wild. One wild reward does not bridge another's gap."""
    most_far = max(FEW, _WIDE_GAP_SHARE * sum(counts.values()))
    seen = sorted(int(level) for level in counts if int(level) != ZERO)
    for top, level in itertools.pairwise(seen):
        below = between(counts, ZERO + 1, level)
        near, far = between(counts, level, top + _WIDE_GAP), between(counts, top + _WIDE_GAP)
        is_few = near <= FEW and far <= most_far
        if level - top >= _GAP and is_few and below >= max(_LEAST_BELOW if near else 1, near + far):
            return min(level, _ALWAYS_WILD)
    return _ALWAYS_WILD


def between(counts: Mapping[str, int], low: int, high: float = math.inf) -> int:
    """The rows from level `low` up to, but without, level `high`."""
    return sum(count for level, count in counts.items() if low <= int(level) < high)


def least_of(level: int) -> float:
    return 10 ** (level / 2)
