"""Learns from episodes' returns which member of a portfolio is the best now."""

import statistics

import numpy as np
import tensorflow as tf

# Episode n of N weighs (n / N) ** 6, so that about the last seventh of a run counts, however long.
_RECENCY = 6.0
_PRIOR_EPISODES = 0.5  # Caps the standard error of a member whose returns are all old.
_QUANTILES = np.array([statistics.NormalDist().inv_cdf((i + 0.5) / 32) for i in range(32)])


def probability_of_best(means: tf.Tensor, errors: tf.Tensor, is_active: tf.Tensor) -> tf.Tensor:
    """For `[K]` independent Gaussians, the probability that each active one is the largest."""
    values = means[:, None] + errors[:, None] * _QUANTILES
    below = 0.5 * tf.math.erfc((means - values[..., None]) / (errors * 2**0.5))  # [K, Q, K]
    is_rival = is_active & ~tf.eye(means.shape[0], dtype=tf.bool)
    wins = tf.reduce_mean(tf.reduce_prod(tf.where(is_rival[:, None], below, 1), -1), -1)
    wins = tf.where(is_active, wins, 0)
    return wins / tf.reduce_sum(wins)


class ReturnMixer(tf.Module):
    """Thompson sampling on recent returns, since a member's old ones say little once it has learnt.

    Attributes:
      shares: The `[K]` probabilities with which an episode draws each member.
      is_active: `[K]` booleans, false for the retired.
      means: The `[K]` recent mean returns.
      episodes: The `[K]` episodes that each has been credited with.
    """

    def __init__(self, size: int, exploration: float) -> None:
        super().__init__()
        self._exploration = exploration
        self.shares = tf.Variable(tf.fill([size], 1 / size), trainable=False)
        self.is_active = tf.Variable(tf.ones([size], tf.bool), trainable=False)
        self.means, self.episodes, self._weights, self._squared_errors = (
            tf.Variable(tf.zeros([size], tf.float64), trainable=False) for _ in range(4)
        )

    def update(self, members: tf.Tensor, returns: tf.Tensor, is_credited: tf.Tensor) -> None:
        """Takes `[N]` rows, of which those that are credited each end an episode."""
        own = tf.one_hot(tf.where(is_credited, members, -1), self.shares.shape[0], dtype=tf.float64)
        returns = tf.cast(tf.where(is_credited, returns, 0), tf.float64)[:, None]
        counts, before = tf.reduce_sum(own, 0), tf.reduce_sum(self.episodes) + 2 * _RECENCY
        decay = (before / (before + tf.reduce_sum(counts))) ** _RECENCY
        weights = decay * self._weights + counts
        errors = own * (returns - self.means)
        means = self.means + tf.math.divide_no_nan(tf.reduce_sum(errors, 0), weights)
        squares = tf.reduce_sum(errors * (returns - means), 0)  # West's weighted update, 1979.
        self._squared_errors.assign(decay * self._squared_errors + squares)
        self._weights.assign(weights)
        self.means.assign(means)
        self.episodes.assign_add(counts)
        self._share_out()

    def retire(self, failed: tf.Tensor) -> tf.Tensor:
        """Retires the `[K]` that have failed, unless none would be left. Returns whether it did."""
        left = self.is_active & ~failed
        is_possible = tf.reduce_any(left)
        self.is_active.assign(tf.where(is_possible, left, self.is_active))
        shares = tf.where(self.is_active, tf.maximum(self.shares, 1e-30), 0.0)
        self.shares.assign(shares / tf.reduce_sum(shares))
        return is_possible

    def _share_out(self) -> None:
        active = tf.cast(self.is_active, tf.float64)
        is_known = self.is_active & (self.episodes > 0)
        known, weights = tf.cast(is_known, tf.float64), self._weights * active
        centre = tf.math.divide_no_nan(tf.reduce_sum(known * self.means), tf.reduce_sum(known))
        spread = tf.reduce_sum(known * tf.square(self.means - centre))
        # The spread between members counts as one episode, so first returns decide little.
        squares = tf.reduce_sum(active * self._squared_errors) + spread / tf.reduce_sum(active)
        std = tf.sqrt(squares / (tf.reduce_sum(weights) + 1)) + 1e-9 * tf.abs(centre) + 1e-30
        highest = tf.reduce_max(tf.where(is_known, self.means, centre))
        means = tf.where(is_known, self.means, highest)
        best = probability_of_best(means, std / tf.sqrt(weights + _PRIOR_EPISODES), self.is_active)
        shares = (1 - self._exploration) * best + self._exploration * active / tf.reduce_sum(active)
        self.shares.assign(tf.cast(shares, tf.float32))
