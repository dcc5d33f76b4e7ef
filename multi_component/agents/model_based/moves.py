"""Experience as a flat list of moves, none of which crosses from one episode to the next."""

from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.trajectories import StepType, Trajectory

from multi_component.agents.model_based.vectors import Vectors
from multi_component.agents.transitions import read_transitions


class Moves(NamedTuple):
    """`[N, size]` vectors and `[N]` numbers. A discount of 0 is a termination."""

    state: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    discount: tf.Tensor
    next_state: tf.Tensor

    def take(self, rows: tf.Tensor) -> "Moves":
        return Moves(*(tf.gather(part, rows) for part in self))


def read_moves(
    experience: Trajectory, weights: Any, states: Vectors, actions: Vectors
) -> tuple[Moves, tf.Tensor]:
    """Every pair of rows in `[B, T]` experience, and its weight: 0 if the pair is not a move."""
    read = read_transitions(experience, weights, recurrent=False)
    moves = Moves(
        states.flatten(read.before.observation),
        actions.flatten(read.action),
        tf.reshape(read.reward, [-1]),
        tf.reshape(read.discount, [-1]),
        states.flatten(read.after.observation),
    )
    return moves, tf.reshape(read.weights, [-1])


def as_experience(moves: Moves, states: Vectors, actions: Vectors) -> Trajectory:
    """`[N, 2]` experience, in which each move is a stretch of its own."""
    action, reward, discount = (tf.stack([part, part], 1) for part in moves[1:4])
    observation = states.unflatten(tf.stack([moves.state, moves.next_state], 1))
    kinds = tf.fill(tf.shape(reward), StepType.MID)
    return Trajectory(kinds, observation, actions.unflatten(action), (), kinds, reward, discount)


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
        places = tf.random.stateless_uniform(shape, seed, 0, tf.maximum(self.size, 1), tf.int32)
        return tf.gather(self.rows, places)

    def spread(self, count: int) -> tf.Tensor:
        """`count` rows at even spacing. If there are fewer, each comes about equally often."""
        places = tf.range(count, dtype=tf.int64) * tf.cast(self.size, tf.int64) // count
        return tf.gather(self.rows, places)
