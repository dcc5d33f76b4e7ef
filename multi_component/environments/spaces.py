"""Gymnasium's spaces as TF-Agents specs, and values in the spaces' own types."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from multi_component.errors import UserError
from multi_component.policies.choices import part_name


@dataclasses.dataclass(frozen=True)
class Bounds:
    """What a `BoundedArraySpec` holds."""

    shape: tuple[int, ...]
    dtype: Any
    minimum: Any
    maximum: Any


def spec_of(space: spaces.Space) -> Any:
    """The spec, nested as the space is."""
    import tensorflow as tf  # Only here: games use the rest of this module without it.
    from tf_agents.specs import BoundedArraySpec

    return tf.nest.map_structure(lambda own: BoundedArraySpec(**vars(own)), bounds_of(space))


def bounds_of(space: spaces.Space) -> Any:
    """`Bounds`, nested as the space is. Floats become float32, which is what networks use."""
    if isinstance(space, spaces.Dict):
        return {key: bounds_of(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(bounds_of(part) for part in space)
    if isinstance(space, spaces.Discrete):
        return Bounds((), np.int64, space.start, space.start + space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return _bounded(space, np.int64, space.start, space.start + space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return _bounded(space, np.int32, 0, 1)
    if isinstance(space, spaces.Box):
        if space.dtype == np.bool_:
            return _bounded(space, np.int32, 0, 1)
        dtype = np.float32 if np.issubdtype(space.dtype, np.floating) else space.dtype
        return _bounded(space, dtype, *_inward(space.low, space.high))
    raise UserError(f"The space {space} has no fixed numeric shape, so no network can read it.")


def fitted(space: spaces.Space, action: Any) -> Any:
    """A batch of actions in the space's own types. An older export's may lie just outside it."""
    if isinstance(space, spaces.Dict):
        return {key: fitted(part, action[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(fitted, space, action))
    action = np.asarray(action, space.dtype)
    is_rounded = isinstance(space, spaces.Box) and space.dtype == np.float64
    return action.clip(space.low, space.high) if is_rounded else action


def conformed(space: Any, value: Any, path: tuple[Any, ...] = ()) -> Any:
    """One observation in its space's shapes and types. What would lose something is refused."""
    if isinstance(space, spaces.Dict):
        if isinstance(value, Mapping) and space.spaces.keys() <= value.keys():
            parts = space.spaces.items()
            return {key: conformed(part, value[key], (*path, key)) for key, part in parts}
        found = f"the keys {list(value)}" if isinstance(value, Mapping) else repr(value)
    elif isinstance(space, spaces.Tuple):
        is_sequence = isinstance(value, tuple | list) or (
            isinstance(value, np.ndarray) and value.ndim
        )
        if is_sequence and len(value) == len(space):
            return tuple(conformed(part, value[n], (*path, n)) for n, part in enumerate(space))
        found = repr(value)
    else:
        try:
            array = np.asarray(value)
        except ValueError:  # Its rows differ in length.
            array = np.asarray(None)
        if array.shape == space.shape and array.dtype == space.dtype:
            return array
        if array.dtype.kind not in "biuf":
            found = repr(value)
        elif array.shape != space.shape:
            found = f"an array of shape {array.shape}, where its space has {space.shape}"
        else:
            with np.errstate(invalid="ignore", over="ignore"):
                cast = array.astype(space.dtype)
            if cast.dtype.kind == "f" or (cast == array).all():
                return cast
            found = f"the {array.dtype} value {array[cast != array][0]!s}"
    found, expected = (" ".join(text.split())[:200] for text in (found, str(space)))
    raise UserError(f"{part_name(path)} does not fit its space, {expected}: got {found}.")


def _inward(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rounds float64 bounds inwards to float32, so that an export stays within them."""
    if low.dtype != np.float64:
        return low, high
    with np.errstate(over="ignore"):
        near_low, near_high = low.astype(np.float32), high.astype(np.float32)
    return (
        np.where(
            np.isfinite(near_low) & (near_low < low), np.nextafter(near_low, near_high), near_low
        ),
        np.where(
            np.isfinite(near_high) & (near_high > high),
            np.nextafter(near_high, near_low),
            near_high,
        ),
    )


def _bounded(space: Any, dtype: Any, low: Any, high: Any) -> Bounds:
    def bound(values: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = np.asarray(values).astype(dtype)
        return values.flat[0] if values.min() == values.max() else values

    return Bounds(space.shape, dtype, bound(low), bound(high))
