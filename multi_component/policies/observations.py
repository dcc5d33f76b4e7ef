"""Turns an observation of any structure into what a network reads.

A dict's entry `legal_actions` (or `action_mask`) is a mask. It is split off first, so it is never
normalised and never a feature.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.specs import tensor_spec

from multi_component.errors import UserError
from multi_component.policies import choices
from multi_component.policies.normalizer import RunningMoments

MASK_KEYS = ("legal_actions", "action_mask")
_SMALLEST_IMAGE_SIDE = 8


class Inputs(NamedTuple):
    """What a network reads of observations, or the shapes of one.

    Attributes:
      vector: `[..., features]`, in float32.
      images: Each `[..., height, width, channels]`, in float32.
      whole: For a trunk, the scaled observation in its own structure and shapes; or its specs.
      memory: For a critic, `[..., units]` that the actor remembered; or their number.
    """

    vector: Any
    images: tuple[Any, ...] = ()
    whole: Any = ()
    memory: Any = ()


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

    Args:
      observation_spec: That of one observation.
      normalize: Whether measurements are standardised.
      stacked_frames: Whether an array of rank 4 may be an image.
      keeps_whole: Whether `Inputs.whole` is filled in.
    """

    def __init__(
        self, observation_spec: Any, normalize: bool, stacked_frames: bool, keeps_whole: bool
    ) -> None:
        super().__init__()
        observed = split_mask(observation_spec)[0]
        specs = tf.nest.flatten(observed)
        if not specs or not all(_is_numeric(spec) for spec in specs):
            raise UserError("Observations must be numbers, with fixed shapes.")
        self._specs, self._stacked_frames = tuple(specs), stacked_frames
        self._structure = (lambda: observed) if keeps_whole else None
        measured = sum(_width(spec) for spec in specs if self._is_measurement(spec))
        self._moments = RunningMoments([measured]) if normalize and measured else None

    @property
    def shapes(self) -> Inputs:
        whole = self._structure() if self._structure else ()
        return Inputs(
            sum(_width(spec) for spec in self._specs if not self._is_image(spec)),
            tuple(_image_shape(spec) for spec in self._specs if self._is_image(spec)),
            tf.nest.map_structure(lambda s: s if _categories(s) else tf.TensorSpec(s.shape), whole),
        )

    def __call__(self, observation: Any) -> Inputs:
        leaves, measured = self._leaves(observation), self._measurements(observation)
        parts = [as_vector(v, s) for v, s in leaves if _categories(s) and not self._is_image(s)]
        if measured is not None:
            parts.append(
                measured := self._moments.normalize(measured) if self._moments else measured
            )
        images = tuple(_as_image(value, spec) for value, spec in leaves if self._is_image(spec))
        vector = tf.concat(parts, -1) if parts else images[0][..., 0, 0, :0]
        return Inputs(vector, images, self._whole(leaves, measured))

    def update(self, observation: Any, weights: tf.Tensor) -> None:
        """Adds `[B, T]` observations to the running statistics."""
        if self._moments:
            self._moments.update(self._measurements(observation), weights)

    def freeze(self) -> None:
        """Keeps the statistics as they are, whatever `update` is given."""
        if self._moments:
            self._moments.freeze()

    def freeze_if_unfitted(self, condition: tf.Tensor) -> None:
        if self._moments:
            self._moments.freeze(condition & self._moments.is_empty)

    def _leaves(self, observation: Any) -> list[tuple[tf.Tensor, tf.TensorSpec]]:
        values = map(tf.convert_to_tensor, tf.nest.flatten(split_mask(observation)[0]))
        return list(zip(values, self._specs, strict=True))

    def _measurements(self, observation: Any) -> tf.Tensor | None:
        parts = [as_vector(v, s) for v, s in self._leaves(observation) if self._is_measurement(s)]
        return tf.concat(parts, -1) if parts else None

    def _whole(self, leaves: list[tuple[tf.Tensor, tf.TensorSpec]], measured: Any) -> Any:
        """Categories stay integers, for an embedding."""
        if not self._structure:
            return ()
        scaled, start = [], 0
        for value, spec in leaves:
            if self._is_measurement(spec):
                own, start = measured[..., start : start + _width(spec)], start + _width(spec)
                scaled.append(tf.ensure_shape(tf.reshape(own, tf.shape(value)), value.shape))
            else:
                scaled.append(value if _categories(spec) else _as_float(value, spec))
        return tf.nest.pack_sequence_as(self._structure(), scaled)

    def _is_measurement(self, spec: tf.TensorSpec) -> bool:
        return not self._is_image(spec) and not _categories(spec)

    def _is_image(self, spec: tf.TensorSpec) -> bool:
        rank = spec.shape.rank
        has_pixels = {2: spec.dtype == tf.uint8, 3: True, 4: self._stacked_frames}.get(rank, False)
        return has_pixels and min(_image_shape(spec)[:2]) >= _SMALLEST_IMAGE_SIDE


def _is_numeric(spec: tf.TensorSpec) -> bool:
    kind = spec.dtype
    return (kind.is_floating or kind.is_integer or kind.is_bool) and spec.shape.is_fully_defined()


def _categories(spec: Any) -> int:
    return choices.category_count(tensor_spec.to_array_spec(spec)) if spec.dtype.is_integer else 0


def _width(spec: tf.TensorSpec) -> int:
    return spec.shape.num_elements() * max(_categories(spec), 1)


def _image_axes(spec: tf.TensorSpec) -> list[int]:
    """The height's, the width's, and those of the channels and of a stack of frames."""
    shape, rank = spec.shape, spec.shape.rank
    channels_first = rank > 2 and shape[-3] < min(_SMALLEST_IMAGE_SIDE, shape[-1])
    height = rank - 2 if channels_first or rank == 2 else rank - 3
    return [height, height + 1, *(a for a in range(rank) if a not in (height, height + 1))]


def _image_shape(spec: tf.TensorSpec) -> tuple[int, ...]:
    height, width, *channels = (spec.shape[axis] for axis in _image_axes(spec))
    return height, width, math.prod(channels)


def _as_image(value: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    outer = value.shape.rank - spec.shape.rank
    order = [*range(outer), *(outer + axis for axis in _image_axes(spec))]
    shape = tf.concat([tf.shape(value)[:outer], _image_shape(spec)], 0)
    return tf.reshape(tf.transpose(_as_float(value, spec), order), shape)


def _as_float(value: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    value = tf.cast(value, tf.float32)
    if spec.dtype != tf.uint8:
        return value
    return value / max(float(np.max(getattr(spec, "maximum", 255))), 1.0)
