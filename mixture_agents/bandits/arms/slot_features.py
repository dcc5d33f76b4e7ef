"""Turns the items' columns into `[A, F]` numbers, centred and with a mean squared length of 1.

Runs of formats 1 to 3 recompute `encode` when they are opened, so its result must never change.
"""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mixture_agents.data.formats.records import FlatRecord

_QUANTILES = np.linspace(0, 1, 33)
_MOST_CATEGORIES = 256
_LEAST_ORDERED, _MOST_WAVES = 4, 8


def encode(names: Sequence[str], items: Mapping[str, FlatRecord]) -> np.ndarray:
    """The arms' features: numbers' ranks, then missing flags, then categories' indicators."""
    columns = {}
    for key in sorted({key for item in items.values() for key in item}):
        # A number that an arm's features leave out is 0.
        cells = [items[arm].get(key, 0.0) if arm in items else None for arm in names]
        if any(cells):
            columns[key] = cells
    if not columns:
        return np.zeros((len(names), 0), np.float32)
    texts = [cells for cells in columns.values() if any(isinstance(c, str | list) for c in cells)]
    numbers = [np.array(cells, np.float32) for cells in columns.values() if cells not in texts]
    gaps = [2.0 * np.isnan(values) for values in numbers if np.isnan(values).any()]
    parts = [*map(_ranks, numbers), *gaps, *_indicators(texts)] or [np.zeros(len(names))]
    features = np.stack(parts, axis=1)
    scale = math.sqrt(features.var(axis=0).sum()) or 1.0
    return ((features - features.mean(axis=0)) / scale).astype(np.float32)


def of_order(names: Sequence[str]) -> np.ndarray:
    """If the arms are numbers, a smooth basis over them, so that neighbours learn from each other.

    It is a cosine basis, which approximates a Gaussian process over the numbers and their ranks.
    """
    try:
        numbers = np.array(names, float)
    except ValueError:
        numbers = np.zeros(0)
    if len(numbers) < _LEAST_ORDERED or not 0 < np.ptp(numbers) < np.inf:
        return np.zeros((len(names), 0), np.float32)
    place = (
        numbers.argsort().argsort() / (len(names) - 1) + (numbers - numbers.min()) / np.ptp(numbers)
    ) / 2
    waves = np.arange(1, min(len(names), _MOST_WAVES + 1))
    basis = np.cos(np.pi * waves * (0.1 + 0.8 * place[:, None])) / (1 + (waves / 3) ** 2)
    basis -= basis.mean(axis=0)
    return (basis / math.sqrt(basis.var(axis=0).sum())).astype(np.float32)


def _ranks(values: np.ndarray) -> np.ndarray:
    """The values' ranks, scaled to unit variance. A missing value gets 0."""
    present = np.sort(values[~np.isnan(values)])
    knots = np.unique(np.quantile(present, _QUANTILES, method="nearest"))
    below, through = (np.searchsorted(present, knots, side) for side in ("left", "right"))
    ranks = np.interp(values, knots, (below + through) / (2 * len(present)))
    return np.where(np.isnan(values), 0.0, (ranks - 0.5) * 12**0.5)


def _indicators(columns: list[list[Any]]) -> list[np.ndarray]:
    """An indicator for each of the commonest values that at least two arms have."""
    tidied = [list(map(_values, cells)) for cells in columns]
    shared = [
        (-count, position, value)
        for position, cells in enumerate(tidied)
        for value, count in collections.Counter(v for cell in cells for v in cell).items()
        if count > 1
    ]
    kept = sorted(sorted(shared)[:_MOST_CATEGORIES], key=lambda entry: entry[1])
    return [2**0.5 * np.array([value in cell for cell in tidied[at]]) for _, at, value in kept]


def _values(cell: Any) -> set[str]:
    return {
        str(each or "").strip().lower() for each in (cell if isinstance(cell, list) else [cell])
    }
