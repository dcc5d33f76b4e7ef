"""Reads a legal-action mask, in any of Gymnasium's forms or sb3-contrib's, as flat flags.

There is a flag for each choice of each branch of the action's discrete parts, in `tf.nest` order,
which sorts a dict's keys. A flat mask that is given follows the spec's own order of keys, as
`gymnasium.spaces.flatten` does.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from multi_component.errors import UserError


def flag_count(action_spec: Any) -> int:
    return sum(int(_choices(leaf).sum()) for leaf in tf.nest.flatten(action_spec))


def flags(action_spec: Any, mask: Any) -> np.ndarray:
    """Flat flags already, or a mask as `Space.sample` takes it. None allows everything."""
    count = flag_count(action_spec)
    if mask is None:
        return np.ones(count, np.int32)
    if isinstance(action_spec, Mapping) and isinstance(mask, Mapping):
        if mask.keys() <= action_spec.keys():
            return np.hstack([flags(action_spec[k], mask.get(k)) for k in sorted(action_spec)])
    elif isinstance(action_spec, tuple) and _has_parts(mask) and len(mask) == len(action_spec):
        return np.hstack(list(map(flags, action_spec, mask)))
    elif not isinstance(mask, Mapping):
        values = _numbers(mask)
        if len(values) == count and np.isin(values, (0, 1)).all():
            is_nested = isinstance(action_spec, Mapping | tuple)
            return (values[nest_order(action_spec)] if is_nested else values).astype(np.int32)
        fits_bits = _is_binary(action_spec) and 2 * len(values) == count
        if fits_bits and np.isin(values, (0, 1, 2)).all():  # 0 and 1 force that value; 2 is free.
            return np.stack([values != 1, values != 0], 1).ravel().astype(np.int32)
    raise UserError(
        f"The legal-action mask needs {count} flags, a 0 or 1 for each choice; got {mask!r:.80}."
    )


def nest_order(action_spec: Any) -> np.ndarray:
    """For each flag in `tf.nest` order, its place in a flat mask that is given."""
    if not isinstance(action_spec, Mapping | tuple):
        return np.arange(flag_count(action_spec))
    parts = action_spec if isinstance(action_spec, Mapping) else dict(enumerate(action_spec))
    start, places = 0, {}
    for key, part in parts.items():
        places[key] = start + nest_order(part)
        start += len(places[key])
    return np.hstack([np.arange(0), *(places[key] for key in sorted(places))])


def key_order(action_spec: Any) -> Any:
    """The order of the spec's keys as JSON, for `in_key_order`. A stored spec has lost it."""
    if isinstance(action_spec, Mapping):
        return {key: key_order(part) for key, part in action_spec.items()}
    return list(map(key_order, action_spec)) if isinstance(action_spec, tuple) else None


def in_key_order(action_spec: Any, order: Any = None) -> Any:
    """The spec with its keys as `key_order` gave them. With None they are sorted."""
    if isinstance(action_spec, Mapping):
        order = order or dict.fromkeys(sorted(action_spec))
        return {key: in_key_order(action_spec[key], own) for key, own in order.items()}
    if isinstance(action_spec, tuple):
        return tuple(map(in_key_order, action_spec, order or [None] * len(action_spec)))
    return action_spec


def _choices(spec: Any) -> np.ndarray:
    """The number in each branch. A continuous action has no branches."""
    if not tf.as_dtype(spec.dtype).is_integer or not hasattr(spec, "minimum"):
        return np.zeros(0, np.int64)
    return np.broadcast_to(np.int64(spec.maximum) - spec.minimum + 1, tuple(spec.shape))


def _is_binary(spec: Any) -> bool:
    return not tf.nest.is_nested(spec) and len(spec.shape) > 0 and (_choices(spec) == 2).all()


def _has_parts(mask: Any) -> bool:
    return isinstance(mask, tuple | list) and not any(map(np.isscalar, mask))


def _numbers(mask: Any) -> np.ndarray:
    return np.hstack([[], *map(_numbers, mask)]) if _has_parts(mask) else np.ravel(mask)
