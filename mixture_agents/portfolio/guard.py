"""Turns a stock agent's divergence, on which it would raise, into a loss of NaN."""

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import TFPolicy

from multi_component import loss_info

_NUMERIC_ERRORS = ("NaN values", "Inf values")  # What `tf.debugging.check_numerics` says.


def guarded(train: Callable[..., LossInfo], policy: TFPolicy, *data: Any) -> LossInfo:
    """Calls `train(*data)`. In a graph, the call goes through Python, which alone can catch."""

    def step(*tensors: tf.Tensor) -> LossInfo:
        loss, extra = train(*_filled(data, tensors))
        if loss is not None:
            loss = tf.reduce_mean(tf.cast(loss, tf.float32))
            loss = tf.where(_is_finite(policy.trainable_variables), loss, float("nan"))
        return LossInfo(loss, {loss_info.SKIPPED: tf.constant(0.0)} | loss_info.scalars(extra))

    if tf.executing_eagerly():
        return _nan_if_refused(step, _leaves(data), ())
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in _leaves(data)]
    with tf.init_scope():
        traced = tf.function(step, autograph=False).get_concrete_function(*specs)
    like = traced.structured_outputs
    results = tf.py_function(
        lambda *tensors: _leaves(_nan_if_refused(traced, tensors, like.extra)),
        _leaves(data),
        [tf.float32] * len(_leaves(like)),
    )
    return _filled(like, (tf.reshape(result, []) for result in results))


def _nan_if_refused(step: Any, tensors: Iterable[tf.Tensor], names: Iterable[str]) -> LossInfo:
    try:
        return step(*tensors)
    except tf.errors.InvalidArgumentError as error:
        if not any(words in error.message for words in _NUMERIC_ERRORS):
            raise
        return LossInfo(tf.constant(float("nan")), dict.fromkeys(names, tf.constant(0.0)))


def _is_finite(variables: Iterable[tf.Variable]) -> tf.Tensor:
    floats = (variable for variable in variables if variable.dtype.is_floating)
    return tf.reduce_all([True, *(tf.reduce_all(tf.math.is_finite(own)) for own in floats)])


def _leaves(nest: Any) -> list[tf.Tensor]:
    return [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(nest) if leaf is not None]


def _filled(nest: Any, values: Iterable[tf.Tensor]) -> Any:
    """The inverse of `_leaves`."""
    rest = iter(values)
    return tf.nest.map_structure(lambda leaf: leaf if leaf is None else next(rest), nest)
