"""Tells a reward that is a fault, such as a million among clicks, from an honest heavy tail.

A tail fills the orders of magnitude between the small rewards and the large. A fault stands alone,
beyond a gap. Rewards are counted by level: level n holds magnitudes from 10^(n/2) up to the next.
"""

import collections
from collections.abc import Mapping

import numpy as np

ZERO = -128  # The level of a reward of 0.
_ALWAYS_WILD = 30  # 1e15: sums of its squares would overflow float32.
_LEAST_BELOW = 3
_GAP, _FEW = 6, 3  # Past a gap of about 1,000 times, more than a few rows are a real jackpot.
_WIDE_GAP, _WIDE_GAP_SHARE = 10, 0.05


def levels(rewards: np.ndarray) -> np.ndarray:
    """An int8 for each reward. NaN counts as 0."""
    magnitudes = np.abs(np.nan_to_num(rewards))
    exponents = np.floor(2 * np.log10(np.maximum(magnitudes, 1e-60)))
    return np.where(magnitudes > 0, exponents, ZERO).astype(np.int8)


def counted(earlier: Mapping[str, int], new_levels: np.ndarray) -> dict[str, int]:
    """The rows at each level, with these added. The keys are text, as JSON has them."""
    counts = collections.Counter(earlier)
    for level, count in zip(*np.unique(new_levels, return_counts=True), strict=True):
        counts[str(level)] += int(count)
    return dict(counts)


def lowest_wild_level(counts: Mapping[str, int]) -> int:
    """Rewards of this level and above are wild."""
    rows = sum(counts.values())
    seen = sorted((int(level), count) for level, count in counts.items() if int(level) != ZERO)
    for index in range(1, len(seen)):
        gap = seen[index][0] - seen[index - 1][0]
        below, above = (sum(count for _, count in part) for part in (seen[:index], seen[index:]))
        allowed = max(_FEW, _WIDE_GAP_SHARE * rows) if gap >= _WIDE_GAP else _FEW
        if gap >= _GAP and above <= allowed and below >= max(_LEAST_BELOW, above):
            return min(seen[index][0], _ALWAYS_WILD)
    return _ALWAYS_WILD
