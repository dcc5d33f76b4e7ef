"""Distributions over actions, in plain TensorFlow so that they compile and export.

All work on the raw sample, before it is shaped into an action: a choice's index, or the
pre-tanh sample. A squashed action that rounds to its bound cannot be inverted, so learners keep
the sample. A policy's info holds it under the key "draw".
"""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from multi_component import seeding

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categoricals(NamedTuple):
    """Independent categorical distributions. Samples are `[..., branches]` indices.

    Attributes:
      log_probabilities: `[..., branches, choices]`; hugely negative where a choice is not legal.
      legal: Booleans that broadcast to that shape.
    """

    log_probabilities: tf.Tensor
    legal: tf.Tensor

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        # A uniform 0 would give noise of minus infinity, which could lose to an illegal choice.
        uniform = tf.random.stateless_uniform(tf.shape(self.log_probabilities), seed, 1e-20, 1.0)
        return tf.argmax(self.log_probabilities - tf.math.log(-tf.math.log(uniform)), -1, tf.int32)

    def mode(self) -> tf.Tensor:
        return tf.argmax(self.log_probabilities, -1, tf.int32)

    def log_prob(self, sample: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(sample, self.log_probabilities.shape[-1])
        return tf.reduce_sum(chosen * self.log_probabilities, [-2, -1])

    def expectation(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the mean of the action's code, and the entropy. Both are exact."""
        probabilities = tf.exp(self.log_probabilities)
        entropy = -tf.reduce_sum(probabilities * self.log_probabilities, [-2, -1])
        return tf.concat(tf.unstack(probabilities, axis=-2), -1), entropy

    def log_barrier(self) -> tf.Tensor:
        """Returns minus the mean log probability of the legal choices (Agarwal et al. 2021).

        Unlike the entropy's, its gradient does not vanish as a choice's probability does.
        """
        legal = tf.broadcast_to(self.legal, tf.shape(self.log_probabilities))
        total = tf.reduce_sum(tf.where(legal, self.log_probabilities, 0.0), -1)
        choices = tf.reduce_sum(tf.cast(legal, tf.float32), -1)
        return -tf.reduce_sum(total / tf.maximum(choices, 1.0), -1)

    def default_target_entropy(self) -> tf.Tensor:
        """Returns 0.3 of the highest entropy that the legal choices allow, so it is attainable."""
        choices = tf.reduce_sum(tf.cast(self.legal, tf.float32), -1)
        return 0.3 * tf.reduce_sum(tf.math.log(tf.maximum(choices, 1.0)), -1)


class Gaussian(NamedTuple):
    """A diagonal Gaussian over `[..., dimensions]` samples u. The action's code is tanh(u) or u.

    Attributes:
      mean: The Gaussian's mean, before tanh.
      log_std: The log of its standard deviation, before tanh.
      squashed: Whether tanh applies: to all dimensions, or to each.
      log_volume: The log of the factor by which the action's box is larger than [-1, 1]^n.
      limits: The least and the greatest code, if any is clipped.
    """

    mean: tf.Tensor
    log_std: tf.Tensor
    squashed: Any
    log_volume: float
    limits: tuple[np.ndarray, np.ndarray] | None = None

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        return self.mean + tf.exp(self.log_std) * self._noise(seed)

    def mode(self) -> tf.Tensor:
        return self.mean

    def log_prob(self, sample: tf.Tensor) -> tf.Tensor:
        """Returns the log density of the action that `sample` becomes, in the action's units."""
        noise = (sample - self.mean) * tf.exp(-self.log_std)
        return self._code_log_prob(sample, noise) - self.log_volume

    def expectation(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns one differentiable sample of the action's code, and of the code's entropy."""
        noise = self._noise(seed)
        sample = self.mean + tf.exp(self.log_std) * noise
        code = where_squashed(self.squashed, tf.tanh(sample), sample)
        code = tf.clip_by_value(code, *self.limits) if self.limits else code
        return code, -self._code_log_prob(sample, noise)

    def log_barrier(self) -> tf.Tensor:
        """Returns 0, since the entropy already keeps the deviation from vanishing."""
        return tf.constant(0.0)

    def default_target_entropy(self) -> tf.Tensor:
        """Returns minus one for each dimension (Haarnoja et al. 2018)."""
        return tf.constant(-float(self.mean.shape[-1]))

    def _noise(self, seed: tf.Tensor) -> tf.Tensor:
        # Left to choose, XLA takes a generator that is three times as slow.
        return tf.random.stateless_normal(tf.shape(self.mean), seed, alg="philox")

    def _code_log_prob(self, sample: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        log_density = -0.5 * tf.square(noise) - self.log_std - _HALF_LOG_TWO_PI
        # log(1 - tanh(u)^2), in a form that stays finite where tanh(u) rounds to 1.
        log_slope = 2 * (math.log(2) - sample - tf.nn.softplus(-2 * sample))
        return tf.reduce_sum(
            where_squashed(self.squashed, log_density - log_slope, log_density), -1
        )


class Hybrid(NamedTuple):
    """Independent discrete and continuous parts. Samples are pairs, and codes are joined."""

    discrete: Categoricals
    continuous: Gaussian

    def sample(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return self.discrete.sample(seeding.derive(seed, 0)), self.continuous.sample(seed)

    def mode(self) -> tuple[tf.Tensor, tf.Tensor]:
        return self.discrete.mode(), self.continuous.mode()

    def log_prob(self, sample: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        return self.discrete.log_prob(sample[0]) + self.continuous.log_prob(sample[1])

    def expectation(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        first, second = self.discrete.expectation(seed), self.continuous.expectation(seed)
        return tf.concat([first[0], second[0]], -1), first[1] + second[1]

    def log_barrier(self) -> tf.Tensor:
        return self.discrete.log_barrier()

    def default_target_entropy(self) -> tf.Tensor:
        return self.discrete.default_target_entropy() + self.continuous.default_target_entropy()


Distribution = Categoricals | Gaussian | Hybrid


def where_squashed(squashed: Any, with_tanh: tf.Tensor, without: tf.Tensor) -> tf.Tensor:
    if np.all(squashed) or not np.any(squashed):
        return with_tanh if np.all(squashed) else without
    return tf.where(squashed, with_tanh, without)
