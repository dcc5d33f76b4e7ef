"""Experience as a flat batch of transitions, none of which crosses an episode boundary."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from multi_component.agents.model_based.vectors import Vectors
from multi_component.agents.transitions import read_transitions


class TransitionBatch(NamedTuple):
    """`[N, size]` vectors and `[N]` numbers. A discount of 0 is a termination."""

    state: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    next_state: tf.Tensor

    def take(self, rows: tf.Tensor) -> "TransitionBatch":
        return TransitionBatch(*(tf.gather(part, rows) for part in self))


def flatten_transitions(
    experience: Trajectory, weights: Any, states: Vectors, actions: Vectors
) -> tuple[TransitionBatch, tf.Tensor]:
    """Returns every pair of rows in `[B, T]` experience, and its weight: 0 if it is invalid."""
    read = read_transitions(experience, weights, recurrent=False)
    transitions = TransitionBatch(
        states.flatten(read.before.observation),
        actions.flatten(read.action),
        tf.reshape(read.reward, [-1]),
        tf.reshape(read.discount, [-1]),
        states.flatten(read.after.observation),
    )
    return transitions, tf.reshape(read.weights, [-1])


def as_experience(transitions: TransitionBatch, states: Vectors, actions: Vectors) -> Trajectory:
    """Returns `[N, 2]` experience, with one transition in each sequence."""
    action, reward, discount = (tf.stack([part, part], 1) for part in transitions[1:4])
    observation = states.unflatten(tf.stack([transitions.state, transitions.next_state], 1))
    step_types = tf.fill(tf.shape(reward), StepType.MID)
    return Trajectory(
        step_types, observation, actions.unflatten(action), (), step_types, reward, discount
    )


class Subset(NamedTuple):
    """Some of `N` rows, in shapes that XLA can compile: the first `size` of `[N]` row numbers."""

    rows: tf.Tensor
    size: tf.Tensor

    @classmethod
    def where(cls, chosen: tf.Tensor) -> "Subset":
        flags = tf.cast(chosen, tf.int32)
        # Not by a cumulative sum, which takes quadratic time in TensorFlow 2.15's XLA.
        return cls(tf.math.top_k(flags, tf.size(flags)).indices, tf.reduce_sum(flags))

    def sample(self, shape: list[int], seed: tf.Tensor) -> tf.Tensor:
        positions = tf.random.stateless_uniform(shape, seed, 0, tf.maximum(self.size, 1), tf.int32)
        return tf.gather(self.rows, positions)

    def spread(self, count: int) -> tf.Tensor:
        """`count` rows at even spacing. If there are fewer, each comes about equally often."""
        positions = tf.range(count, dtype=tf.int64) * tf.cast(self.size, tf.int64) // count
        return tf.gather(self.rows, positions)
