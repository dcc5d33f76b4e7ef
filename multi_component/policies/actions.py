"""Connects an action spec to a network's outputs.

An action's *code* is the float vector that critics read: one-hot for each branch of a discrete
action, and scaled into [-1, 1] for a bounded continuous one. It starts with a place for each
choice of `branches`, which are the number of discrete branches and the most choices in one.
"""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.specs import BoundedTensorSpec

from multi_component.errors import UserError
from multi_component.policies.distributions import (
    Categoricals,
    Distribution,
    Gaussian,
    Hybrid,
    where_squashed,
)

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
        self.branches = len(sizes), max(sizes)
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
    """A box. tanh squashes samples into finite bounds, and they are clipped to a lone bound.

    Unless it goes `by_dimension`, one infinite bound has every dimension clipped.
    """

    branches = 0, 0

    def __init__(self, spec: Any, state_dependent_deviation: bool, by_dimension: bool) -> None:
        super().__init__()
        self._spec = spec
        low, high = (bound.astype(np.float64) for bound in _bounds(spec))
        is_finite = np.all(np.abs([low, high]) < _LARGEST_BOUND, axis=0)
        self._squashed = squashed = is_finite & (by_dimension or is_finite.all())
        nearest = np.clip(0, low, high) * by_dimension
        start, end = np.where(squashed, low, nearest - 1), np.where(squashed, high, nearest + 1)
        self._centre = np.float32((end + start) / 2)
        self._radius = np.maximum((end - start) / 2, 1e-12).astype(np.float32)
        self._limits = None
        if by_dimension and not squashed.all():
            self._limits = np.float32(np.where(squashed, [[-1], [1]], [low, high] - nearest))
        self.code_size = size = len(low)
        self.outputs = 2 * size if state_dependent_deviation else size
        self.sample_spec = tf.TensorSpec([size], tf.float32)
        # Checkpoints are keyed by this attribute's name.
        self._log_deviation = None if state_dependent_deviation else tf.Variable(tf.zeros([size]))

    def distribution(self, outputs: tf.Tensor, mask: Any) -> Gaussian:
        is_shared = self._log_deviation is not None
        mean, log_std = (outputs, self._log_deviation) if is_shared else tf.split(outputs, 2, -1)
        log_std = tf.clip_by_value(log_std, *_LOG_STD_RANGE)
        limits: Any = self._limits
        limits = None if limits is None else (limits[0], limits[1])
        return Gaussian(mean, log_std, self._squashed, float(np.log(self._radius).sum()), limits)

    def action(self, sample: tf.Tensor) -> tf.Tensor:
        code = where_squashed(self._squashed, tf.tanh(sample), sample)
        return _shaped(tf.cast(code * self._radius + self._centre, self._spec.dtype), self._spec)

    def code(self, action: tf.Tensor) -> tf.Tensor:
        return (tf.cast(_flat(action, self._spec), tf.float32) - self._centre) / self._radius

    def as_tfp(self, distribution: Gaussian) -> Any:
        bijectors = tfp.bijectors
        each = [bijectors.Tanh() if own else bijectors.Identity() for own in self._squashed]
        steps = [
            bijectors.Reshape(self._spec.shape, [self.code_size]),
            bijectors.Shift(self._centre),
            bijectors.Scale(self._radius),
            each[0] if len(set(self._squashed)) == 1 else bijectors.Blockwise(each),
        ]
        normal = tfp.distributions.Normal(distribution.mean, tf.exp(distribution.log_std))
        return bijectors.Chain(steps)(tfp.distributions.Independent(normal, 1))


class NestedActions(tf.Module):
    """A dict or a tuple of arrays, as one discrete vector, one continuous vector, or both."""

    def __init__(self, spec: Any, mask_spec: Any, *options: bool) -> None:
        super().__init__()
        leaves = tf.nest.flatten(spec)
        groups = [
            [n for n, leaf in enumerate(leaves) if leaf.dtype.is_integer == is_discrete]
            for is_discrete in (True, False)
        ]
        groups = [group for group in groups if group]
        self._layout = lambda: (spec, leaves, groups)  # Kept from the wrappers of `tf.Module`.
        self._parts: list[Any] = [
            actions_for(_joined([leaves[n] for n in group]), None if k else mask_spec, *options)
            for k, group in enumerate(groups)
        ]
        self.outputs = sum(part.outputs for part in self._parts)
        self.code_size = sum(part.code_size for part in self._parts)
        self.branches = self._parts[0].branches

    @property
    def sample_spec(self) -> Any:
        specs = tuple(part.sample_spec for part in self._parts)
        return specs if specs[1:] else specs[0]

    def distribution(self, outputs: tf.Tensor, mask: Any) -> Distribution:
        own = tf.split(outputs, [part.outputs for part in self._parts], -1)
        each = [part.distribution(o, mask) for part, o in zip(self._parts, own, strict=True)]
        return Hybrid(*each) if each[1:] else each[0]

    def action(self, sample: Any) -> Any:
        (spec, leaves, groups), found = self._layout(), {}
        for part, group, own in zip(self._parts, groups, tf.nest.flatten(sample), strict=True):
            pieces = tf.split(part.action(own), [leaves[n].shape.num_elements() for n in group], -1)
            for n, piece in zip(group, pieces, strict=True):
                found[n] = _shaped(tf.cast(piece, leaves[n].dtype), leaves[n])
        return tf.nest.pack_sequence_as(spec, [found[n] for n in sorted(found)])

    def code(self, action: Any) -> tf.Tensor:
        _, leaves, groups = self._layout()
        flat = [
            tf.cast(_flat(value, leaf), _joined([leaf]).dtype)
            for value, leaf in zip(tf.nest.flatten(action), leaves, strict=True)
        ]
        vectors = (tf.concat([flat[n] for n in group], -1) for group in groups)
        return tf.concat([part.code(v) for part, v in zip(self._parts, vectors, strict=True)], -1)

    def as_tfp(self, distribution: Distribution) -> Any:
        raise NotImplementedError("distribution() needs an action that is one array.")


def actions_for(
    spec: Any, mask_spec: Any, *options: bool
) -> DiscreteActions | ContinuousActions | NestedActions:
    """Returns the kind of action that `spec` describes. `options` are a continuous action's."""
    leaves = tf.nest.flatten(spec)
    if not leaves or not all(map(_is_supported, leaves)):
        raise UserError("An action must be arrays of floats or of bounded integers.")
    if tf.nest.is_nested(spec):
        return NestedActions(spec, mask_spec, *options)
    if spec.dtype.is_integer:
        return DiscreteActions(spec, mask_spec)
    if mask_spec is not None:
        raise UserError("A legal-action mask needs discrete actions.")
    return ContinuousActions(spec, *options)


def _is_supported(spec: Any) -> bool:
    is_array = isinstance(spec, tf.TensorSpec)
    return is_array and (
        spec.dtype.is_floating or (spec.dtype.is_integer and hasattr(spec, "minimum"))
    )


def _joined(specs: list[Any]) -> BoundedTensorSpec:
    low, high = map(np.concatenate, zip(*map(_bounds, specs), strict=True))
    dtype = np.int64 if specs[0].dtype.is_integer else np.float32
    return BoundedTensorSpec(low.shape, dtype, low.astype(dtype), high.astype(dtype))


def _bounds(spec: Any) -> list[np.ndarray]:
    bounds = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    return [np.broadcast_to(bound, spec.shape.as_list()).flatten() for bound in bounds]


def _flat(action: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    outer = tf.shape(action)[: action.shape.rank - spec.shape.rank]
    return tf.reshape(action, tf.concat([outer, [spec.shape.num_elements()]], 0))


def _shaped(flat: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    inner = tf.constant(spec.shape.as_list(), tf.int32)
    return tf.reshape(flat, tf.concat([tf.shape(flat)[:-1], inner], 0))
