"""The array namespace `xp` for NumPy. `tf/arrays.py` has the same names for TensorFlow.

A formula takes one of the two modules as its first argument, so it is written once and runs in a
`Bandit`, in a TF-Agents agent and in the export. Operators and slices work alike in both. These
are the cheapest spellings that NumPy has, since one decision is some fifty calls on tiny arrays.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Array = Any  # Of NumPy or of TensorFlow.
Namespace = Any  # This module, or its twin.

float32, float64, int32 = np.float32, np.float64, np.int32
exp, log, sqrt, sign, square = np.exp, np.log, np.sqrt, np.sign, np.square
minimum, maximum, where = np.minimum, np.maximum, np.where
concat, stack, broadcast_to, asarray = np.concatenate, np.stack, np.broadcast_to, np.asarray
sum, max, min, any = np.add.reduce, np.maximum.reduce, np.minimum.reduce, np.logical_or.reduce
cumsum, arange, searchsorted = np.add.accumulate, np.arange, np.searchsorted
argmax, astype, reshape = np.ndarray.argmax, np.ndarray.astype, np.ndarray.reshape
take, transpose = np.ndarray.take, np.ndarray.transpose
erfc = np.vectorize(math.erfc, [float])
matmul = np.matmul


def size(values: np.ndarray, axis: int) -> int:
    return values.shape[axis]


def take_each(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Row b of the result is `values[b, index[b]]`."""
    if len(index) == 1:
        return values[0].take(index, 0)
    return values[np.arange(len(index)).reshape(-1, *[1] * (index.ndim - 1)), index]


def after_ones(parts: Sequence[np.ndarray]) -> np.ndarray:
    """A column of ones and then the `[B, ...]` parts, side by side, in float32."""
    ones = np.empty((len(parts[0]), 1), np.float32)
    ones.fill(1)
    return np.concatenate([ones, *parts], 1)


def largest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest values along the last axis; of equals, the first."""
    return np.argsort(-values, kind="stable")[..., :count]


def segment_sum(values: np.ndarray, segment: np.ndarray, count: int) -> np.ndarray:
    """`[B, count]` from `[B, P]`, for `[P]` sorted segments. An empty segment gives 0."""
    return _by_segment(np.add, values, segment, count)


def segment_max(values: np.ndarray, segment: np.ndarray, count: int) -> np.ndarray:
    """As `segment_sum`, for values that are not negative."""
    return _by_segment(np.maximum, values, segment, count)


def _by_segment(join: np.ufunc, values: np.ndarray, segment: np.ndarray, count: int) -> np.ndarray:
    edges = segment.searchsorted(np.arange(count + 1, dtype=segment.dtype))
    joined, filled = np.zeros((len(values), count), values.dtype), edges[:-1] < edges[1:]
    joined[:, filled] = join.reduceat(values, edges[:-1][filled], 1)
    return joined
