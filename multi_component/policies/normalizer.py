"""The running mean and variance of a stream of rows."""

from typing import Any

import tensorflow as tf

_CLIP_STDS = 10.0
_FROZEN_COUNT = 1e30  # Beside so many rows, no more have any effect.


class RunningMoments(tf.Module):
    """Starts with mean 0 and variance 1, and changes only in `update`."""

    def __init__(self, shape: list[int], smallest_variance: float = 1e-8) -> None:
        super().__init__()
        self._smallest_variance = smallest_variance
        # In float32, a late batch's share would round away.
        self._count = tf.Variable(0.0, dtype=tf.float64, trainable=False)
        self._mean = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self._variance = tf.Variable(tf.ones(shape, tf.float64), trainable=False)

    @property
    def mean(self) -> tf.Tensor:
        return tf.cast(self._mean, tf.float32)

    @property
    def std(self) -> tf.Tensor:
        return tf.sqrt(tf.cast(self._variance, tf.float32) + self._smallest_variance)

    @property
    def is_empty(self) -> tf.Tensor:
        return tf.equal(self._count, 0)

    def update(self, values: tf.Tensor, weights: tf.Tensor) -> None:
        """Pools `[B, T, ...]` values, weighted by `[B, T]`, with those seen before."""
        shape = self._mean.shape.as_list()
        values = tf.reshape(tf.cast(values, tf.float64), [-1, *shape])
        weights = tf.reshape(tf.cast(weights, tf.float64), [-1] + [1] * len(shape))
        values = tf.where(weights > 0, values, self._mean)  # 0 times NaN would be NaN.
        count = tf.reduce_sum(weights)
        shares = tf.math.divide_no_nan(weights, count)
        mean = tf.reduce_sum(shares * values, 0)
        variance = tf.reduce_sum(shares * tf.square(values - mean), 0)

        new = tf.math.divide_no_nan(count, self._count + count)
        shift = mean - self._mean
        self._variance.assign((1 - new) * (self._variance + new * shift**2) + new * variance)
        self._mean.assign_add(new * shift)
        self._count.assign_add(count)

    def freeze(self, condition: Any = True) -> None:
        """Keeps the moments for good. A feature that has not varied yet is left unscaled."""
        is_constant = tf.logical_and(condition, self._variance < self._smallest_variance)
        self._variance.assign(tf.where(is_constant, tf.ones_like(self._variance), self._variance))
        self._count.assign(tf.where(condition, tf.cast(_FROZEN_COUNT, tf.float64), self._count))

    def normalize(self, values: tf.Tensor) -> tf.Tensor:
        """Returns standard scores, clipped so that a feature that never varied cannot dominate."""
        scores = (values - self.mean) / self.std
        return tf.clip_by_value(scores, -_CLIP_STDS, _CLIP_STDS)
