"""Behaviour cloning that leaves a policy able to explore."""

import math
from typing import Any

import tensorflow as tf

from multi_component.policies.distributions import (
    Categoricals,
    Distribution,
    Hybrid,
    where_squashed,
)

_LARGEST_CODE = 0.99  # tanh reaches its bounds only at infinity, where no noise would get through.
_LEANING = 2.0  # Nats for each standard deviation of a state's preferences.
_HELD_STD, _SMALL_ERROR = 0.1, 0.03
_ERROR_UNIT = 0.3  # In a code of [-1, 1].


def cloning_loss(
    policy: Distribution,
    code: tf.Tensor,
    exploration: float = 0.0,
    preferences: tf.Tensor | None = None,
    is_rule: bool = False,
) -> tf.Tensor:
    """For each row, a loss that is least when the mode is the action that has this `code`.

    Maximum likelihood would make the clone of a rule deterministic, and then it could not improve.
    So `exploration` is the share by which labels are smoothed, and a Gaussian's standard deviation.
    The smoothed share is spread evenly over the legal choices, or leans towards those with high
    `preferences`, whose scale does not matter. With no exploration, only a Gaussian's mean counts.
    A log's actions are fitted by least squares, and a rule's by distance, which keeps its jumps.
    """
    if isinstance(policy, Hybrid):
        size = policy.continuous.mean.shape[-1]
        parts: Any = zip(policy, (code[..., :-size], code[..., -size:]), strict=True)
        return tf.add_n(
            [cloning_loss(part, own, exploration, preferences, is_rule) for part, own in parts]
        )
    if isinstance(policy, Categoricals):
        logs = policy.log_probabilities
        legal = tf.broadcast_to(tf.cast(policy.legal, tf.float32), tf.shape(logs))
        others = _shares(legal)
        if preferences is not None:
            centred = legal * (preferences - tf.reduce_sum(others * preferences, -1, keepdims=True))
            std = tf.sqrt(tf.reduce_sum(others * tf.square(centred), -1, keepdims=True))
            others = _shares(legal * tf.nn.softmax(_LEANING * tf.math.divide_no_nan(centred, std)))
        target = (1 - exploration) * tf.reshape(code, tf.shape(logs)) + exploration * others
        return -tf.reduce_sum(target * legal * logs, [-2, -1])
    inside = tf.clip_by_value(code, -_LARGEST_CODE, _LARGEST_CODE)
    errors = where_squashed(policy.squashed, tf.tanh(policy.mean) - inside, policy.mean - code)
    squared = tf.reduce_sum(tf.square(errors), -1)
    if not exploration:
        return 0.5 * squared / _HELD_STD**2
    distance = tf.sqrt(squared + _SMALL_ERROR**2) / _ERROR_UNIT
    loss = distance if is_rule else 0.5 * squared / _ERROR_UNIT**2
    return loss + 0.5 * tf.reduce_sum(tf.square(policy.log_std - math.log(exploration)), -1)


def _shares(weights: tf.Tensor) -> tf.Tensor:
    return tf.math.divide_no_nan(weights, tf.reduce_sum(weights, -1, keepdims=True))
