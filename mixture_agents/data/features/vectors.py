"""The features of a column of vectors, such as embeddings: their standardised components.

A vector that is longer than there is room for is first folded, as in a count sketch (Charikar et
al. 2002), which keeps lengths and angles on average.
"""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np

from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features import ramps
from mixture_agents.data.features.encoding import Feature
from mixture_agents.mixture import arrays
from mixture_agents.mixture.arrays import Array, Namespace

_REACH = 5.0  # In stds.
_MOST_VARIANCE = 16.0  # The variance of all components together. A column of numbers has 1.
_LEAST_ROWS, _STEPS = 4, 64


def fit(name: str, values: np.ndarray, room: int) -> list[Feature]:
    """For `[N, W]` values. A component that has not varied yet gets the others' spread."""
    present = np.nan_to_num(values[~np.isnan(values).all(axis=1)])
    if len(present) < _LEAST_ROWS:
        return []
    parts = folded(arrays, present, min(values.shape[1], room))
    centre, std = parts.mean(axis=0, dtype=float), parts.std(axis=0, dtype=float)
    if not (varies := np.ptp(parts, axis=0) > 0).any():
        return []
    reach = _REACH * np.where(varies, std, np.median(std[varies]))
    top = round(_REACH * min(1, _MOST_VARIANCE / len(std)) ** 0.5, 6)
    ends = (
        ramps.blurred(own, _STEPS).tolist()
        for own in np.stack([-reach, reach], 1) + centre[:, None]
    )
    return [Feature(name, kinds.COMPONENT, at, own, [-top, top]) for at, own in enumerate(ends)]


class Components:
    """Called with `[B, W]` float32 vectors. A missing one is all NaN, and its features are 0."""

    def __init__(self, features: Sequence[Feature]) -> None:
        low, high = np.array([feature.knots for feature in features]).T
        self._top, self._centre = features[0].levels[1], np.array((low + high) / 2, "f")
        self._factor = np.float32(2 * self._top / (high - low))

    def __call__(self, xp: Namespace, values: Array) -> Array:
        is_known = values == values
        parts = folded(xp, xp.where(is_known, values, np.float32(0)), len(self._centre))
        parts = xp.minimum(xp.maximum((parts - self._centre) * self._factor, -self._top), self._top)
        return parts * xp.astype(xp.any(is_known, 1), xp.float32)[:, None]


def folded(xp: Namespace, values: Array, size: int) -> Array:
    """`[B, size]`: entry i, with a random sign, is added to component `i % size`."""
    if (length := values.shape[1]) == size:
        return values
    values = xp.concat([values * _signs(length), 0 * values[:, : -length % size]], 1)
    return xp.sum(xp.reshape(values, [-1, -(-length // size), size]), 1)


@functools.cache
def _signs(length: int) -> np.ndarray:
    """Stored runs depend on these, so they come from a standard and not from a generator."""
    return np.frombuffer(hashlib.shake_128().digest(length), np.uint8) % 2 * np.float32(2) - 1
