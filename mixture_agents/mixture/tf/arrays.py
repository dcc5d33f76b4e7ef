"""The array namespace `xp` for TensorFlow. Its twin in the folder above describes it."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

float32, float64, int32 = tf.float32, tf.float64, tf.int32
exp, log, sqrt, sign, square = tf.exp, tf.math.log, tf.sqrt, tf.sign, tf.square
minimum, maximum = tf.minimum, tf.maximum
concat, stack, broadcast_to, asarray = tf.concat, tf.stack, tf.broadcast_to, tf.convert_to_tensor
sum, max, min, any = tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_any
cumsum, arange, erfc = tf.cumsum, tf.range, tf.math.erfc
astype, reshape, transpose = tf.cast, tf.reshape, tf.transpose
matmul = tf.matmul


def where(condition: Any, chosen: Any, other: Any) -> tf.Tensor:
    """A plain number takes the type of the other side."""
    dtype = next((side.dtype for side in (chosen, other) if tf.is_tensor(side)), None)
    return tf.where(condition, *(tf.convert_to_tensor(side, dtype) for side in (chosen, other)))


def argmax(values: Any, axis: int) -> tf.Tensor:
    return tf.argmax(values, axis, tf.int32)


def take(values: Any, index: Any, axis: int) -> tf.Tensor:
    return tf.gather(values, index, axis=axis)


def searchsorted(known: Any, wanted: Any) -> tf.Tensor:
    return tf.reshape(tf.searchsorted(known, tf.reshape(wanted, [-1])), tf.shape(wanted))


def size(values: Any, axis: int) -> Any:
    return tf.shape(values)[axis] if values.shape[axis] is None else values.shape[axis]


def take_each(values: Any, index: Any) -> tf.Tensor:
    return tf.gather(values, index, batch_dims=1)


def after_ones(parts: Sequence[Any]) -> tf.Tensor:
    return tf.pad(tf.concat(parts, 1), [[0, 0], [1, 0]], constant_values=1)


def largest(values: Any, count: Any) -> tf.Tensor:
    return tf.math.top_k(values, tf.minimum(count, tf.shape(values)[-1])).indices


def segment_sum(values: Any, segment: Any, count: int) -> tf.Tensor:
    return tf.transpose(tf.math.unsorted_segment_sum(tf.transpose(values), segment, count))


def segment_max(values: Any, segment: Any, count: int) -> tf.Tensor:
    joined = tf.math.unsorted_segment_max(tf.transpose(values), segment, count)
    return tf.transpose(tf.nn.relu(joined))
