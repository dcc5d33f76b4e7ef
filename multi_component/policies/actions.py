"""Connects an action spec to a network's outputs.

An action's *code* is the float vector that critics read: one-hot for each branch of a discrete
action, and scaled into [-1, 1] for a bounded continuous one.
"""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from multi_component.errors import UserError
from multi_component.policies.distributions import Categoricals, Gaussian

# Finite, so that 0 * log p is 0, and a row with no legal action (an episode's last) is uniform.
_ILLEGAL_LOGIT = -1e9
_LOG_STD_RANGE = (-10.0, 2.0)
_LARGEST_BOUND = 1e30


class DiscreteActions(tf.Module):
    """One choice, or several such as [3, 3, 3, 2]. A mask has a flag for each choice, in order."""

    def __init__(self, spec: Any, mask_spec: Any) -> None:
        super().__init__()
        self._spec = spec
        self._lowest, highest = _bounds(spec)
        sizes = (highest.astype(np.int64) - self._lowest + 1).tolist()
        self._sizes = tuple(sizes)
        self.outputs = sum(sizes)
        self.code_size = len(sizes) * max(sizes)
        self.sample_spec = tf.TensorSpec([len(sizes)], tf.int32)
        shapes = [leaf.shape for leaf in tf.nest.flatten(mask_spec) if leaf is not None]
        if shapes and (any(s.rank != 1 for s in shapes) or sum(s[0] for s in shapes) != sum(sizes)):
            raise UserError(f"The legal-action mask needs {sum(sizes)} flags, one for each choice.")

    def distribution(self, outputs: tf.Tensor, mask: Any) -> Categoricals:
        legal = tf.ones([self.outputs], tf.bool)
        if mask is not None:
            legal = tf.concat([tf.cast(leaf, tf.bool) for leaf in tf.nest.flatten(mask)], -1)
            outputs = tf.where(legal, outputs, _ILLEGAL_LOGIT)
        logits = self._by_branch(outputs, 2 * _ILLEGAL_LOGIT)
        return Categoricals(tf.nn.log_softmax(logits), self._by_branch(legal, False))

    def action(self, sample: tf.Tensor) -> tf.Tensor:
        return _shaped(tf.cast(sample, self._spec.dtype) + self._lowest, self._spec)

    def code(self, action: tf.Tensor) -> tf.Tensor:
        sample = tf.cast(_flat(action, self._spec) - self._lowest, tf.int32)
        return tf.concat(tf.unstack(tf.one_hot(sample, max(self._sizes)), axis=-2), -1)

    def as_tfp(self, distribution: Categoricals) -> Any:
        if self._lowest.any() or self._spec.shape.rank > 1:
            raise NotImplementedError("distribution() needs a scalar or vector that starts at 0.")
        logits = distribution.log_probabilities
        if not self._spec.shape.rank:
            return tfp.distributions.Categorical(logits[..., 0, :], dtype=self._spec.dtype)
        choices = tfp.distributions.Categorical(logits, dtype=self._spec.dtype)
        return tfp.distributions.Independent(choices, 1)

    def _by_branch(self, flat: tf.Tensor, filler: Any) -> tf.Tensor:
        outer = [[0, 0]] * (flat.shape.rank - 1)
        branches = [
            tf.pad(part, [*outer, [0, max(self._sizes) - part.shape[-1]]], constant_values=filler)
            for part in tf.split(flat, list(self._sizes), -1)
        ]
        return tf.stack(branches, -2)


class ContinuousActions(tf.Module):
    """A box, into which tanh squashes samples. If any bound is infinite, they are clipped."""

    def __init__(self, spec: Any, state_dependent_deviation: bool) -> None:
        super().__init__()
        self._spec = spec
        low, high = (bound.astype(np.float64) for bound in _bounds(spec))
        self._squashed = bool(np.all(np.abs([low, high]) < _LARGEST_BOUND))
        if not self._squashed:
            low, high = -np.ones_like(low), np.ones_like(high)
        self._centre = np.float32((high + low) / 2)
        self._radius = np.maximum((high - low) / 2, 1e-12).astype(np.float32)
        self.code_size = size = len(low)
        self.outputs = 2 * size if state_dependent_deviation else size
        self.sample_spec = tf.TensorSpec([size], tf.float32)
        # Checkpoints are keyed by this attribute's name.
        self._log_deviation = None if state_dependent_deviation else tf.Variable(tf.zeros([size]))

    def distribution(self, outputs: tf.Tensor, mask: Any) -> Gaussian:
        is_shared = self._log_deviation is not None
        mean, log_std = (outputs, self._log_deviation) if is_shared else tf.split(outputs, 2, -1)
        log_std = tf.clip_by_value(log_std, *_LOG_STD_RANGE)
        return Gaussian(mean, log_std, self._squashed, float(np.log(self._radius).sum()))

    def action(self, sample: tf.Tensor) -> tf.Tensor:
        code = tf.tanh(sample) if self._squashed else sample
        return _shaped(tf.cast(code * self._radius + self._centre, self._spec.dtype), self._spec)

    def code(self, action: tf.Tensor) -> tf.Tensor:
        return (tf.cast(_flat(action, self._spec), tf.float32) - self._centre) / self._radius

    def as_tfp(self, distribution: Gaussian) -> Any:
        bijectors = tfp.bijectors
        steps = [bijectors.Reshape(self._spec.shape, [self.code_size])]
        if self._squashed:
            steps += [
                bijectors.Shift(self._centre),
                bijectors.Scale(self._radius),
                bijectors.Tanh(),
            ]
        normal = tfp.distributions.Normal(distribution.mean, tf.exp(distribution.log_std))
        return bijectors.Chain(steps)(tfp.distributions.Independent(normal, 1))


def actions_for(
    spec: Any, mask_spec: Any, state_dependent_deviation: bool
) -> DiscreteActions | ContinuousActions:
    """Returns the kind of action that `spec` describes."""
    if isinstance(spec, tf.TensorSpec) and spec.dtype.is_integer and hasattr(spec, "minimum"):
        return DiscreteActions(spec, mask_spec)
    if not isinstance(spec, tf.TensorSpec) or not spec.dtype.is_floating:
        raise UserError("An action must be one array, of floats or of bounded integers.")
    if mask_spec is not None:
        raise UserError("A legal-action mask needs discrete actions.")
    return ContinuousActions(spec, state_dependent_deviation)


def _bounds(spec: Any) -> list[np.ndarray]:
    bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    return [np.broadcast_to(bound, spec.shape.as_list()).flatten() for bound in bounds]


def _flat(action: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    outer = tf.shape(action)[: action.shape.rank - spec.shape.rank]
    return tf.reshape(action, tf.concat([outer, [spec.shape.num_elements()]], 0))


def _shaped(flat: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    inner = tf.constant(spec.shape.as_list(), tf.int32)
    return tf.reshape(flat, tf.concat([tf.shape(flat)[:-1], inner], 0))
