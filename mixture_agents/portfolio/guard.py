"""Turns a stock agent's divergence, on which it would raise, into a loss of NaN."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import TFPolicy


def guarded(train: Callable[..., LossInfo], policy: TFPolicy, *data: Any) -> LossInfo:
    """Calls `train(*data)`. The loss is NaN also if the step spoilt the policy's weights."""
    # A graph cannot catch what `check_numerics` raises, and stock agents cannot turn it off.
    with mock.patch.object(tf.debugging, "check_numerics", lambda tensor, *_, **__: tensor):
        loss, extra = train(*data)
    if loss is None:
        return LossInfo(None, extra)
    floats = (own for own in policy.trainable_variables if own.dtype.is_floating)
    is_finite = tf.reduce_all([True, *(tf.reduce_all(tf.math.is_finite(own)) for own in floats)])
    return LossInfo(tf.where(is_finite, tf.cast(loss, tf.float32), float("nan")), extra)
