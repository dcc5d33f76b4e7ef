"""Reads a Minari data set that is on this machine."""

import importlib.util
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from multi_component import installs
from multi_component.demonstrations import fitting, steps
from multi_component.demonstrations.fitting import Spaces
from multi_component.errors import UserError, cause
from multi_component.harness import storage
from multi_component.harness.sources import METADATA
from multi_component.policies import masks
from multi_component.policies.observations import MASK_KEYS


def read(folder: Path, spaces: Spaces, log: Callable[[str], None]) -> steps.Steps:
    """`folder` is the data set's `data`."""
    if not importlib.util.find_spec("minari"):
        raise UserError(f"{folder.parent} is a Minari data set: {installs.extra('minari')}")
    import minari

    if not {"observation_space", "action_space"} <= storage.read_json(folder / METADATA).keys():
        # Minari would then run whatever code the data set names as its environment.
        raise UserError(f"{folder / METADATA} does not state its spaces: save the data set again.")
    try:
        stored = list(minari.MinariDataset(os.fspath(folder)))
    except (ValueError, KeyError, OSError, ImportError, AssertionError) as error:
        raise UserError(f"Minari cannot read {folder.parent}: {cause(error)}") from error
    if not stored:
        raise UserError(f"{folder.parent} has no episodes.")
    whole = steps.joined(
        [_episode(own, spaces, f"{folder.parent}, episode {own.id}") for own in stored]
    )
    episodes = whole.episode

    def place(row: int) -> str:
        step = row - np.searchsorted(episodes, episodes[row])
        return f"{folder.parent}, episode {stored[episodes[row]].id}, step {step}"

    return fitting.fitted(whole, spaces, place, log)


def _episode(stored: Any, spaces: Spaces, place: str) -> steps.Steps:
    count, observations = len(stored.rewards), stored.observations
    ends = np.flatnonzero(np.logical_or(stored.terminations, stored.truncations))
    if not count or (ends < count - 1).any():
        fault = (
            f", step {ends[0]}: the episode goes on after it has ended" if count else " is empty"
        )
        raise UserError(f"{place}{fault}.")
    if spaces.is_wrapped:
        given = (stored.infos or {}).get("action_mask")
        each = [None] * (count + 1) if given is None else _by_step(given)
        flags = np.stack([masks.flags(spaces.action, own) for own in each])
        observations = {"observation": observations, MASK_KEYS[0]: flags}
    _check_shapes("observations", observations, spaces.observation, count + 1, place)
    _check_shapes("actions", stored.actions, spaces.action, count, place)
    return steps.episode(observations, stored.actions, stored.rewards, stored.terminations[-1])


def _by_step(nest: Any) -> list[Any]:
    return [steps.rows(nest, row) for row in range(len(tf.nest.flatten(nest)[0]))]


def _check_shapes(name: str, values: Any, specs: Any, count: int, place: str) -> None:
    def shapes(nest: Any, shape_of: Callable[[Any], tuple[int, ...]]) -> Any:
        if isinstance(nest, Mapping):
            return {key: shapes(nest[key], shape_of) for key in sorted(nest)}
        return [shapes(n, shape_of) for n in nest] if isinstance(nest, tuple) else shape_of(nest)

    found, wanted = shapes(values, np.shape), shapes(specs, lambda spec: (count, *spec.shape))
    if found != wanted:
        raise UserError(f"{place}: its {name} have the shape {found}, and this task's {wanted}.")
