"""Running means that a compiled loop adds to and a checkpoint keeps."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf


class Averages(tf.Module):
    """A sum and a count for each name, in float64 so that long runs lose nothing."""

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__()
        self._totals = {n: tf.Variable(tf.zeros(2, tf.float64), trainable=False) for n in names}

    def add(self, name: str, total: Any, count: Any) -> None:
        self._totals[name].assign_add([tf.cast(total, tf.float64), tf.cast(count, tf.float64)])

    def count(self, name: str) -> float:
        return float(self._totals[name].numpy()[1])

    def peek(self) -> dict[str, float]:
        """The mean of each name that has a count."""
        totals = {name: variable.numpy() for name, variable in self._totals.items()}
        return {name: float(total / count) for name, (total, count) in totals.items() if count}

    def take(self) -> dict[str, float]:
        """The means, which then start again."""
        means = self.peek()
        for variable in self._totals.values():
            variable.assign(np.zeros(2), read_value=False)
        return means
