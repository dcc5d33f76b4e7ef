"""Combines the actions and the distributions of K sub-policies, which may be any nest."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow_probability import distributions as tfd
from tf_agents.specs import BoundedTensorSpec


def is_arm(action_spec: Any) -> bool:
    """Whether an action is one integer that counts from 0."""
    return (
        isinstance(action_spec, BoundedTensorSpec)
        and action_spec.dtype.is_integer
        and action_spec.shape.rank == 0
        and action_spec.minimum == 0
    )


def probabilities(distribution: tfd.Categorical) -> tf.Tensor:
    """The distribution's `[K]` probabilities now, in float32 and summing to 1."""
    weights = tf.cast(distribution.probs_parameter(), tf.float32)
    return weights / tf.reduce_sum(weights)


def select(choice: tf.Tensor, options: Sequence[Any]) -> Any:
    """Row b of the result is row b of the nest `options[choice[b]]`."""

    def pick(*leaves: tf.Tensor) -> tf.Tensor:
        picked = leaves[0]
        for index, leaf in enumerate(leaves[1:], 1):
            rank = max(len(leaf.shape), len(picked.shape), 1)
            picked = tf.where(tf.reshape(choice == index, [-1] + [1] * (rank - 1)), leaf, picked)
        return picked

    return tf.nest.map_structure(pick, *options)


def same(one: Any, other: Any) -> tf.Tensor:
    """Which rows of two nests are equal throughout."""
    pairs = zip(tf.nest.flatten(one), tf.nest.flatten(other), strict=True)
    equal = [tf.reduce_all(a == b, axis=list(range(1, len(a.shape)))) for a, b in pairs]
    return functools.reduce(tf.logical_and, equal)


def arm_probabilities(
    parts: Sequence[tfd.Distribution], weights: tf.Tensor, action_spec: BoundedTensorSpec
) -> tf.Tensor:
    """`[B, arms]`: the sum over k of `weights[k] * parts[k].prob(arm)`."""
    arms = tf.range(int(action_spec.maximum) + 1, dtype=action_spec.dtype)[:, None]
    # Stock Exp3 wraps its rows up as one event.
    parts = [part.distribution if isinstance(part, tfd.Independent) else part for part in parts]
    tables = tf.stack([tf.cast(part.prob(arms), tf.float32) for part in parts])
    return tf.einsum("k,kab->ba", weights, tables)


def mix(parts: Sequence[Any], weights: tf.Tensor, rows: Any) -> tfd.Distribution:
    """The mixture of distributions over any one action tensor."""
    if not all(isinstance(part, tfd.Distribution) for part in parts):
        raise NotImplementedError("A mixture over nested actions has no distribution per entry.")
    try:
        whole_rows = [
            tfd.Independent(part, len(part.batch_shape) - 1) if part.batch_shape[1:].rank else part
            for part in parts
        ]
        return tfd.Mixture(tfd.Categorical(probs=tf.tile(weights[None], [rows, 1])), whole_rows)
    except ValueError as error:  # PolicySaver passes over NotImplementedError, and nothing else.
        raise NotImplementedError(f"These distributions do not mix: {error}") from error
