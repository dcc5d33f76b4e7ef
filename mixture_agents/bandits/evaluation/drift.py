"""Finds what has changed in the course of a log: the reward, an arm's reward, or a column."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixture_agents.bandits.learning.history import ARMS, REWARD, History
from mixture_agents.data.columns import NUMBER

_SIGNIFICANT = 4.5  # Standard errors, for the best of many splits of many series.
# Each side of a split must have at least this much.
_LEAST_ROWS, _LEAST_SHARE, _LEAST_EVENTS = 30, 0.02, 8
_LEAST_EFFECT, _LEAST_FACTOR = 0.2, 0.2  # In stds, or else as a share of a sparse series' mean.


class Change(NamedTuple):
    """A series' mean before and after the start of the period `index`."""

    score: float
    index: int  # type: ignore[assignment]
    before: float
    after: float


def largest_change(sums: np.ndarray) -> Change | None:
    """For `[T, 3]` counts, sums and sums of squares; None if no change is both sure and large."""
    (rows, total, squares), early = sums.sum(axis=0), sums.cumsum(axis=0)[:-1]
    if len(sums) < 2 or not rows:
        return None
    mean = total / rows
    std = np.sqrt(max(squares / rows - mean**2, 1e-12 * mean**2)) or 1.0
    is_sparse = 0 < 2 * mean < std
    least = max(
        _LEAST_ROWS, _LEAST_SHARE * rows, _LEAST_EVENTS * (std / mean) ** 2 if is_sparse else 0
    )
    (splits,) = np.nonzero(np.minimum(early[:, 0], rows - early[:, 0]) >= least)
    if not len(splits):
        return None
    count, part = early[splits, 0], early[splits, 1]
    before, after = part / count, (total - part) / (rows - count)
    scores = np.abs(after - before) / std * np.sqrt(count * (rows - count) / rows)
    best, size = scores.argmax(), _LEAST_FACTOR * mean if is_sparse else _LEAST_EFFECT * std
    if scores[best] < _SIGNIFICANT or abs(after[best] - before[best]) < size:
        return None
    return Change(float(scores[best]), int(splits[best]) + 1, before[best], after[best])


def changes(history: History) -> list[tuple[str, bool, Change]]:
    """What has changed, whether it is a share of the rows, and how; the surest first."""
    found = ((what, is_share, largest_change(sums)) for what, is_share, sums in _series(history))
    return sorted(((w, s, c) for w, s, c in found if c), key=lambda each: -each[2].score)


def _series(history: History) -> Iterator[tuple[str, bool, np.ndarray]]:
    overall = history.series(REWARD)
    yield "The reward per decision", False, overall
    for arm in history.keys(ARMS):
        yield f"The reward of {arm}", False, history.series(ARMS, arm)
    for table, kind, name in history.columns():
        if kind == NUMBER:
            yield f"The mean of {name}", False, history.series(table)
            continue
        for value in history.keys(table):
            count = history.series(table, value, size=1)[:, 0]
            what = f"Rows whose {name} is {value or 'empty'}"
            yield what, True, np.column_stack([overall[:, 0], count, count])
