"""Epochs of shuffled minibatches over the rows that have weight, with shapes that XLA accepts."""

import dataclasses
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from multi_component import seeding
from multi_component.errors import check_count

# i -> (prime * i + offset) mod n visits each of n positions once. XLA's sort, which a full shuffle
# needs, takes about as long as the epoch itself.
_PRIMES = [n for n in range(2**24 + 1, 2**25, 10_006) if pow(2, n - 1, n) == pow(3, n - 1, n) == 1]


@dataclasses.dataclass(frozen=True)
class Minibatches:
    """An epoch is the nearest whole number of minibatches, so none is a noisy remnant.

    Attributes:
      epochs: The passes over the rows.
      size: The rows in a minibatch.
      sequence_length: The consecutive rows that stay together.
    """

    epochs: int
    size: int
    sequence_length: int = 1

    def __post_init__(self) -> None:
        check_count("epochs", self.epochs)
        check_count("sequence_length", self.sequence_length)
        check_count("minibatch_size", self.size, minimum=self.sequence_length)

    def run(
        self,
        step: Callable[[Any, tf.Tensor, tf.Tensor], Any],
        data: Any,
        weights: tf.Tensor,
        seed: tf.Tensor,
        zeros: Any = 0.0,
    ) -> Any:
        """Calls `step(data, weights, seed)` on each minibatch, and returns the mean result.

        Args:
          step: A function that gets `[size / sequence_length, sequence_length, ...]` of the data.
          data: A nest of `[B, T, ...]`.
          weights: `[B, T]`. If all are 0, `step` is not called.
          seed: A stateless seed.
          zeros: A nest like that which `step` returns.
        """
        flat = tf.nest.map_structure(lambda v: tf.reshape(v, [-1, *v.shape[2:]]), data)
        rows, row_weights, count = self._sequences(weights)
        size = self.size // self.sequence_length
        per_epoch = tf.maximum((count + size // 2) // size, tf.sign(count))
        shuffles = tf.random.stateless_uniform([self.epochs, 2], seed, 0, 2**31, tf.int64)
        strides = tf.gather(tf.constant(_PRIMES, tf.int64), shuffles[:, 0] % len(_PRIMES))

        def once(index: tf.Tensor, total: Any) -> tuple[tf.Tensor, Any]:
            epoch = index // per_epoch
            positions = (index % per_epoch) * size + tf.range(size, dtype=tf.int64)
            indices = (
                tf.gather(strides, epoch) * positions + tf.gather(shuffles[:, 1], epoch)
            ) % count
            chosen = tf.gather(rows, indices)
            loss = step(
                tf.nest.map_structure(lambda value: tf.gather(value, chosen), flat),
                tf.where((positions < count)[:, None], tf.gather(row_weights, indices), 0.0),
                seeding.derive(seed, tf.cast(index, tf.int32)),
            )
            return index + 1, tf.nest.map_structure(tf.add, total, loss)

        updates, total = tf.while_loop(
            lambda index, _: index < self.epochs * per_epoch,
            once,
            (tf.zeros([], tf.int64), zeros),
            parallel_iterations=1,
        )
        updates = tf.cast(updates, tf.float32)
        return tf.nest.map_structure(lambda own: tf.math.divide_no_nan(own, updates), total)

    def _sequences(self, weights: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns `[N, sequence_length]` row numbers and weights, and how many have weight."""
        # Those that have weight come first.
        padding = [[0, 0], [0, -tf.shape(weights)[1] % self.sequence_length]]
        rows = tf.reshape(tf.range(tf.size(weights)), tf.shape(weights))
        rows, weights = (
            tf.reshape(tf.pad(value, padding), [-1, self.sequence_length])
            for value in (rows, weights)
        )
        has_weight = tf.cast(tf.reduce_any(weights > 0, 1), tf.int32)
        positions = tf.cumsum(has_weight, exclusive=True)
        order = tf.scatter_nd(
            positions[:, None], has_weight * tf.range(tf.size(has_weight)), tf.shape(has_weight)
        )
        count = tf.cast(tf.reduce_sum(has_weight), tf.int64)
        return tf.gather(rows, order), tf.gather(weights, order), count
