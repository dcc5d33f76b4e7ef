"""Gymnasium's spaces as TF-Agents specs."""

from typing import Any

import numpy as np
from gymnasium import spaces
from tf_agents.specs import BoundedArraySpec

from multi_component.errors import UserError


def spec_of(space: spaces.Space) -> Any:
    """The spec, nested as the space is. Floats become float32, which is what networks use."""
    if isinstance(space, spaces.Dict):
        return {key: spec_of(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(spec_of(part) for part in space)
    if isinstance(space, spaces.Discrete):
        return BoundedArraySpec((), np.int64, space.start, space.start + space.n - 1)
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


def _inward(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """float64 bounds as the nearest float32 ones within them, so that an export keeps to them."""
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


def _bounded(space: Any, dtype: Any, low: Any, high: Any) -> BoundedArraySpec:
    def bound(values: Any) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = np.asarray(values).astype(dtype)
        return values.flat[0] if values.min() == values.max() else values

    return BoundedArraySpec(space.shape, dtype, bound(low), bound(high))
