"""Distributions over actions, in plain TensorFlow so that they compile and export.

Both kinds work on a *draw*: what was sampled, before it is shaped into an action. A squashed
action that rounds to its bound no longer tells its draw, so learners keep the draw.
"""

import math
from typing import NamedTuple

import tensorflow as tf

_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class Categoricals(NamedTuple):
    """Independent choices. Draws are `[..., branches]` indices.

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

    def log_prob(self, draw: tf.Tensor) -> tf.Tensor:
        chosen = tf.one_hot(draw, self.log_probabilities.shape[-1])
        return tf.reduce_sum(chosen * self.log_probabilities, [-2, -1])

    def expectation(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean of the action's code, and the entropy. Both are exact and differentiable."""
        probabilities = tf.exp(self.log_probabilities)
        entropy = -tf.reduce_sum(probabilities * self.log_probabilities, [-2, -1])
        return tf.concat(tf.unstack(probabilities, axis=-2), -1), entropy

    def default_target_entropy(self) -> tf.Tensor:
        """A share of the most that the legal choices allow, so that it can always be met."""
        choices = tf.reduce_sum(tf.cast(self.legal, tf.float32), -1)
        return 0.3 * tf.reduce_sum(tf.math.log(tf.maximum(choices, 1.0)), -1)


class Gaussian(NamedTuple):
    """A diagonal Gaussian over `[..., dimensions]` draws u. The action's code is tanh(u) or u.

    Attributes:
      mean: Of the draw.
      log_deviation: Of the draw.
      squashed: Whether tanh applies.
      log_volume: The log of the factor by which the action's box is larger than [-1, 1]^n.
    """

    mean: tf.Tensor
    log_deviation: tf.Tensor
    squashed: bool
    log_volume: float

    def sample(self, seed: tf.Tensor) -> tf.Tensor:
        return self.mean + tf.exp(self.log_deviation) * self._noise(seed)

    def mode(self) -> tf.Tensor:
        return self.mean

    def log_prob(self, draw: tf.Tensor) -> tf.Tensor:
        """The log density of the action that `draw` becomes, in the environment's units."""
        noise = (draw - self.mean) * tf.exp(-self.log_deviation)
        return self._code_log_prob(draw, noise) - self.log_volume

    def expectation(self, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """One differentiable sample of the action's code, and of the code's entropy."""
        noise = self._noise(seed)
        draw = self.mean + tf.exp(self.log_deviation) * noise
        return tf.tanh(draw) if self.squashed else draw, -self._code_log_prob(draw, noise)

    def default_target_entropy(self) -> tf.Tensor:
        """Minus one for each dimension (Haarnoja et al. 2018)."""
        return tf.constant(-float(self.mean.shape[-1]))

    def _noise(self, seed: tf.Tensor) -> tf.Tensor:
        # Left to choose, XLA takes a generator that is three times as slow.
        return tf.random.stateless_normal(tf.shape(self.mean), seed, alg="philox")

    def _code_log_prob(self, draw: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        log_density = -0.5 * tf.square(noise) - self.log_deviation - _HALF_LOG_TWO_PI
        if self.squashed:
            # log(1 - tanh(u)^2), in a form that stays finite where tanh(u) rounds to 1.
            log_density -= 2 * (math.log(2) - draw - tf.nn.softplus(-2 * draw))
        return tf.reduce_sum(log_density, -1)
