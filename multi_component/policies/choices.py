"""Checks the parts of an observation that name one of a few choices, such as a `Discrete`.

A network has learnt nothing about a value outside them, and each runtime reads it in its own way.
Specs here have NumPy's types. Games import this module, so it must not import TensorFlow.
"""

import functools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from multi_component.errors import UserError

_MAX_ONE_HOT_FEATURES = 4096


class Choices:
    """The bounds of those parts. A measurement, whole or not, may exceed its bounds."""

    def __init__(self, observation_spec: Any) -> None:
        self._parts = [(path, spec) for path, spec in _leaves(observation_spec) if is_choice(spec)]

    def __bool__(self) -> bool:
        return bool(self._parts)

    def check(self, observation: Any, rows: Any = ...) -> None:
        """Refuses a nest of arrays if one of its `rows` has a value that is no choice."""
        for path, spec in self._parts:
            values = np.asarray(functools.reduce(operator.getitem, path, observation))[rows]
            is_outside = (values < spec.minimum) | (values > spec.maximum)
            if is_outside.any():
                value, low, high = (
                    np.broadcast_to(each, values.shape)[is_outside][0]
                    for each in (values, spec.minimum, spec.maximum)
                )
                raise UserError(
                    f"{part_name(path)} must be from {low} to {high}, as its space says; "
                    f"got {value}."
                )


def category_count(spec: Any) -> int:
    """The number of values of a small bounded integer, which is read one-hot; otherwise 0."""
    if np.dtype(spec.dtype).kind not in "iu" or spec.dtype == np.uint8:
        return 0
    if not hasattr(spec, "minimum"):
        return 0
    count = int(np.max(spec.maximum)) - int(np.min(spec.minimum)) + 1
    small = count * math.prod(spec.shape) <= _MAX_ONE_HOT_FEATURES
    return count if small and (count > 2 or not spec.shape) else 0


def part_name(path: Sequence[Any]) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _leaves(spec: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if not isinstance(spec, Mapping | Sequence):
        yield path, spec
        return
    for key, part in spec.items() if isinstance(spec, Mapping) else enumerate(spec):
        yield from _leaves(part, (*path, key))


def is_choice(spec: Any) -> bool:
    """What is read one-hot, and also a large `Discrete` and the flags of a `MultiBinary`."""
    if spec.dtype in (np.int32, np.int64) and hasattr(spec, "minimum"):
        are_flags = np.all(spec.minimum == 0) and np.all(spec.maximum == 1)
        if are_flags or not spec.shape:
            return True
    return bool(category_count(spec))
