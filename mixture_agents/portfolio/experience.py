"""Cuts a portfolio's `[B, T]` experience into what its mixer and its members learn from."""

from typing import Any

import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from multi_component.feeds import row_weights


def episode_ends(experience: Trajectory, weights: tf.Tensor, overlaps: bool) -> tf.Tensor:
    """Which rows end an episode. With `overlaps`, the newest wait for the next window."""
    ends = experience.is_last() & ~experience.is_boundary() & (weights > 0)
    return ends & (tf.pad(weights[:, 1:], [[0, 0], [0, 1]]) > 0) if overlaps else ends


def packed(experience: Trajectory, weights: tf.Tensor) -> tuple[Trajectory, tf.Tensor]:
    """Only the rows that have weight, for an agent that the others would affect.

    Each environment's rows move to the right, so that an unfinished episode still comes last and
    is bootstrapped. What is left of the shorter ones is padded with boundaries of weight 0.
    """
    is_own = weights > 0
    counts = tf.reduce_sum(tf.cast(is_own, tf.int32), 1)
    length, width = tf.shape(weights)[1], tf.reduce_max(counts)
    order = tf.argsort(tf.cast(is_own, tf.int32), 1, stable=True)
    places, first = tf.range(length - width, length), length - tf.maximum(counts, 1)[:, None]
    times = tf.gather(order, tf.maximum(places, first), batch_dims=1)
    rows, weights = tf.nest.map_structure(
        lambda value: tf.gather(value, times, batch_dims=1)[counts > 0], (experience, weights)
    )
    is_padding = (places < first)[counts > 0]
    rows = rows._replace(
        step_type=tf.where(is_padding, StepType.LAST, rows.step_type),
        next_step_type=tf.where(is_padding, StepType.FIRST, rows.next_step_type),
    )
    return rows, tf.where(is_padding, 0.0, weights)


def windows(experience: Trajectory, weights: Any, length: int) -> tuple[Trajectory, Any]:
    """Every run of `length` consecutive rows, for an agent that takes no other length."""
    times = tf.range(tf.shape(experience.step_type)[1] - length + 1)[:, None] + tf.range(length)

    def cut(value: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.gather(value, times, axis=1), [-1, length, *value.shape[2:]])

    if weights is not None:
        weights = tf.reduce_min(cut(row_weights(experience, weights)), 1)
    return tf.nest.map_structure(cut, experience), weights
