"""Lets a `tf.function` return values by enum members, which it cannot sort as a dict's keys."""

from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf


class Keyed:
    """Reads as a dict does. It is no `Mapping`, since `tf.nest` would then sort its keys."""

    def __init__(self, values: dict[Any, Any]) -> None:
        self._values = values
        self.keys, self.values, self.items = values.keys, values.values, values.items
        self.get = values.get

    def __getitem__(self, key: Any) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __tf_flatten__(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        return tuple(self._values), tuple(self._values.values())

    @classmethod
    def __tf_unflatten__(cls, keys: tuple[Any, ...], values: tuple[Any, ...]) -> "Keyed":
        return cls(dict(zip(keys, values, strict=True)))


def as_graph_result(values: Mapping[Any, Any]) -> Any:
    """The dict itself, unless it is in a graph and its keys have no order."""
    try:
        sorted(() if tf.executing_eagerly() else values)
    except TypeError:
        return Keyed(dict(values))
    return values
