"""MBPO's buffer of imagined transitions."""

import tensorflow as tf

from multi_component.agents.model_based.batches import Subset, TransitionBatch
from multi_component.errors import UserError

_MAX_BYTES = 2**32


class ImaginedBuffer(tf.Module):
    """Holds the transitions of the latest `generations` batches of rollouts, whatever their size.

    Args:
      state_size: The length of a state.
      action_size: The length of an action.
      generations: The batches of rollouts that are kept. `begin` starts one, and drops the oldest.
      max_transitions: The most transitions that one generation adds.
    """

    def __init__(
        self, state_size: int, action_size: int, generations: int, max_transitions: int
    ) -> None:
        super().__init__()
        self._sizes = (state_size, action_size, 1, 1, state_size)
        self._capacity = generations * max_transitions
        if (size := 4 * sum(self._sizes) * self._capacity) > _MAX_BYTES:
            raise UserError(
                f"Imagined transitions would take {size / 2**30:,.1f} GiB, and the limit is 4: "
                "lower ComponentMbpoAgent.rollouts, rollout_length or retain_steps."
            )
        # A ring, with one spare row to which whatever is not a transition is written.
        self._rows = tf.Variable(tf.zeros([self._capacity + 1, sum(self._sizes)]), trainable=False)
        self._end = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._beginnings = tf.Variable(tf.zeros([generations], tf.int64), trainable=False)

    @property
    def size(self) -> tf.Tensor:
        return self._end - self._beginnings[0]

    def begin(self) -> None:
        self._beginnings.assign(tf.concat([self._beginnings[1:], [self._end]], 0))

    def add(self, transitions: TransitionBatch, is_transition: tf.Tensor) -> None:
        chosen = Subset.where(is_transition)
        parts = zip(transitions.take(chosen.rows), self._sizes, strict=True)
        rows = tf.concat([tf.reshape(part, [-1, size]) for part, size in parts], 1)
        order, count = (
            tf.range(is_transition.shape[0], dtype=tf.int64),
            tf.cast(chosen.size, tf.int64),
        )
        places = tf.where(order < count, (self._end + order) % self._capacity, self._capacity)
        self._rows.scatter_nd_update(places[:, None], rows)
        self._end.assign_add(count)

    def sample(self, count: int, seed: tf.Tensor) -> TransitionBatch:
        """Samples uniformly from what is held. While `size` is 0, the result means nothing."""
        ages = tf.random.stateless_uniform([count], seed, 0, tf.maximum(self.size, 1), tf.int64)
        rows = self._rows.sparse_read((self._end - 1 - ages) % self._capacity)
        state, action, reward, discount, next_state = tf.split(rows, list(self._sizes), 1)
        return TransitionBatch(state, action, reward[:, 0], discount[:, 0], next_state)
