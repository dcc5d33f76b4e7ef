"""Cuts rows into the main segments of a column, and finds each one's best arm."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mixture_agents.data.columns import CATEGORY, NUMBER, Column

_MOST_SEGMENTS, _LEAST_SHARE = 6, 0.03


class Segment(NamedTuple):
    """A segment's name and share of the rows, its best arm, and the rewards that are predicted."""

    name: str
    share: float
    arm: str
    best_reward: float
    mean_reward: float


def best_arms(column: Column, arms: np.ndarray, rewards: np.ndarray) -> Iterator[Segment]:
    """For `[N, A]` names and rewards, with NaN for an arm that is not legal."""
    for name, rows in _segments(column):
        if rows.mean() >= _LEAST_SHARE:
            yield for_all(arms[rows], rewards[rows])._replace(name=name, share=float(rows.mean()))


def for_all(arms: np.ndarray, rewards: np.ndarray) -> Segment:
    offered = ~np.isnan(rewards)
    own, predicted = Column.of_texts("", arms[offered].tolist()), rewards[offered]
    means = np.bincount(np.asarray(own.codes), predicted) / np.bincount(np.asarray(own.codes))
    return Segment("all rows", 1.0, own.distinct[means.argmax()], means.max(), predicted.mean())


def _segments(column: Column) -> Iterator[tuple[str, np.ndarray]]:
    """The commonest values, or thirds of a column of many numbers."""
    if column.length:
        return
    values, counts = np.unique(column.values[column.filled], return_counts=True)
    if column.kind == CATEGORY or (column.kind == NUMBER and len(values) <= _MOST_SEGMENTS):
        for value in values[np.argsort(-counts, kind="stable")[:_MOST_SEGMENTS]]:
            yield (
                f"{column.name} is {value:{'g' * (column.kind == NUMBER)}}",
                column.values == value,
            )
    elif column.kind == NUMBER:
        low, high = np.nanquantile(column.values, [1 / 3, 2 / 3], method="nearest")
        yield f"{column.name} up to {low:g}", column.values <= low
        yield (
            f"{column.name} over {low:g}, to {high:g}",
            (column.values > low) & (column.values <= high),
        )
        yield f"{column.name} over {high:g}", column.values > high
