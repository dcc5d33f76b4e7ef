"""Turns an observation of any structure into what a network reads.

A dict's entry `legal_actions` (or `action_mask`) is a mask. It is split off first, so it is never
normalised and never a feature.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from multi_component.errors import UserError
from multi_component.policies.normalizer import RunningMoments

MASK_KEYS = ("legal_actions", "action_mask")
_MAX_ONE_HOT_FEATURES = 4096
_SMALLEST_IMAGE_SIDE = 8


class Inputs(NamedTuple):
    """`[..., features]` and a tuple of `[..., height, width, channels]`, all float32."""

    vector: Any
    images: tuple[Any, ...] = ()


def split_mask(observation: Any) -> tuple[Any, Any]:
    """The observation (or its spec) without its mask, and the mask or None."""
    for key in MASK_KEYS if isinstance(observation, Mapping) else ():
        if key in observation:
            return {k: v for k, v in observation.items() if k != key}, observation[key]
    return observation, None


def as_vector(value: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    """One leaf as `[..., features]`: categories one-hot, pixels in [0, 1], numbers as they are."""
    outer = tf.shape(value)[: value.shape.rank - spec.shape.rank]
    if categories := _categories(spec):
        value = tf.one_hot(tf.cast(value, tf.int32) - np.int32(spec.minimum), categories)
    return tf.reshape(_as_float(value, spec), tf.concat([outer, [_width(spec)]], 0))


class ObservationReader(tf.Module):
    """Reads observations with any outer shape. Only `update` moves the normaliser.

    Attributes:
      shapes: The `Inputs` of one observation, as shapes.
    """

    def __init__(self, observation_spec: Any, normalize: bool) -> None:
        super().__init__()
        specs = tf.nest.flatten(split_mask(observation_spec)[0])
        if not specs or not all(_is_numeric(spec) for spec in specs):
            raise UserError("Observations must be numbers, with fixed shapes.")
        self._specs = tuple(specs)
        measured = sum(_width(spec) for spec in specs if _is_measurement(spec))
        self._moments = RunningMoments([measured]) if normalize and measured else None
        self.shapes = Inputs(
            sum(_width(spec) for spec in specs if not _is_image(spec)),
            tuple(_image_shape(spec) for spec in specs if _is_image(spec)),
        )

    def __call__(self, observation: Any) -> Inputs:
        leaves = self._leaves(observation)
        parts = [as_vector(v, s) for v, s in leaves if not _is_image(s) and not _is_measurement(s)]
        if (measured := self._measurements(observation)) is not None:
            parts.append(self._moments.normalize(measured) if self._moments else measured)
        images = tuple(_as_image(value, spec) for value, spec in leaves if _is_image(spec))
        return Inputs(tf.concat(parts, -1) if parts else images[0][..., 0, 0, :0], images)

    def update(self, observation: Any, weights: tf.Tensor) -> None:
        """Adds `[B, T]` observations to the running statistics."""
        if self._moments:
            self._moments.update(self._measurements(observation), weights)

    def _leaves(self, observation: Any) -> list[tuple[tf.Tensor, tf.TensorSpec]]:
        values = map(tf.convert_to_tensor, tf.nest.flatten(split_mask(observation)[0]))
        return list(zip(values, self._specs, strict=True))

    def _measurements(self, observation: Any) -> tf.Tensor | None:
        parts = [as_vector(v, s) for v, s in self._leaves(observation) if _is_measurement(s)]
        return tf.concat(parts, -1) if parts else None


def _is_numeric(spec: tf.TensorSpec) -> bool:
    kind = spec.dtype
    return (kind.is_floating or kind.is_integer or kind.is_bool) and spec.shape.is_fully_defined()


def _categories(spec: Any) -> int:
    """The number of values of a small bounded integer; 0 for anything else."""
    if not spec.dtype.is_integer or spec.dtype == tf.uint8 or not hasattr(spec, "minimum"):
        return 0
    count = int(np.max(spec.maximum)) - int(np.min(spec.minimum)) + 1
    small = count * spec.shape.num_elements() <= _MAX_ONE_HOT_FEATURES
    return count if small and (count > 2 or not spec.shape.rank) else 0


def _width(spec: tf.TensorSpec) -> int:
    return spec.shape.num_elements() * max(_categories(spec), 1)


def _is_measurement(spec: tf.TensorSpec) -> bool:
    return not _is_image(spec) and not _categories(spec)


def _is_image(spec: tf.TensorSpec) -> bool:
    has_pixels = spec.shape.rank == 3 or (spec.shape.rank == 2 and spec.dtype == tf.uint8)
    return has_pixels and min(_image_shape(spec)[:2]) >= _SMALLEST_IMAGE_SIDE


def _channels_first(spec: tf.TensorSpec) -> bool:
    """As in a stack of frames, `[4, 84, 84]`."""
    return spec.shape.rank == 3 and spec.shape[0] < min(_SMALLEST_IMAGE_SIDE, spec.shape[2])


def _image_shape(spec: tf.TensorSpec) -> tuple[int, ...]:
    shape = [*spec.shape, 1][:3]
    return (*shape[1:], shape[0]) if _channels_first(spec) else tuple(shape)


def _as_image(value: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    value = _as_float(value if spec.shape.rank == 3 else value[..., None], spec)
    rank = value.shape.rank
    order = [*range(rank - 3), rank - 2, rank - 1, rank - 3]
    return tf.transpose(value, order) if _channels_first(spec) else value


def _as_float(value: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    value = tf.cast(value, tf.float32)
    if spec.dtype != tf.uint8:
        return value
    return value / max(float(np.max(getattr(spec, "maximum", 255))), 1.0)
