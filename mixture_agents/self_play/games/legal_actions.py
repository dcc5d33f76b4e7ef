"""Reads the legal actions that a caller gives, as a mask or as ids."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from multi_component.errors import UserError


def mask_of(observation: Any) -> Any:
    """The mask in an observation, or None."""
    is_dict = isinstance(observation, Mapping)
    return observation.get("legal_actions", observation.get("action_mask")) if is_dict else None


def as_mask(given: Any, count: int, first_id: int, prefer_ids: bool) -> np.ndarray:
    """Returns a flag for each of `count` actions, whose ids count from `first_id`.

    Args:
      given: The flags, or the ids of the legal actions.
      count: The number of actions.
      first_id: The lowest id.
      prefer_ids: Whether a Python list that could be either, such as `[0, 1]`, holds ids.
    """
    values = _as_vector(given)
    indices = values - first_id
    could_be_mask = len(values) == count and np.isin(values, (0, 1)).all()
    could_be_ids = np.isin(indices, np.arange(count)).all() and np.asarray(given).dtype != bool
    is_listed = isinstance(given, list | tuple) and (np.diff(values) > 0).all()
    if could_be_mask and not (could_be_ids and prefer_ids and is_listed):
        return values
    if not could_be_ids or len(set(values)) < len(values):
        raise UserError(
            f"legal_actions must be {count} flags, or distinct ids from {first_id} to "
            f"{first_id + count - 1}; got {given!r:.80}."
        )
    return np.isin(np.arange(count), indices)


def _as_vector(given: Any) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError:  # It is ragged.
        values = np.zeros(0)
    if values.ndim != 1 or not values.size or values.dtype.kind not in "biuf":
        raise UserError(f"legal_actions must list at least one flag or id; got {given!r:.80}.")
    return values.astype(np.float64)
