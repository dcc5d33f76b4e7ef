"""The arms as a caller of `Bandit` gives them, and as that caller gets them back."""

import contextlib
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.data import frames, items, memory
from mixture_agents.data.table_format import MAX_ARMS, TableFormat, composed
from multi_component.errors import UserError

_TYPES = {"int": int, "float": float}


def starting_metadata(given: Any, form: TableFormat, log: Callable[[str], None]) -> BanditMetadata:
    """That of a bandit with these arms: a list of names, or a table of items or its file."""
    if isinstance(given, str | os.PathLike):
        listed = items.read_file(Path(given).expanduser(), None, form, ())
        listed.warn(log)
        ids, arms = listed.ids, Arms().with_items(listed, form)
    elif _is_list_of_names(given):
        ids = list(given)
        arms = _named(list(map(memory.arm_name, ids)))
    else:
        frame = frames.as_frame(given)
        listed = items.read(memory.MemoryReader(frame, "The table of items", form), [])
        listed.warn(log)
        ids = list(frame.read(frame.names.index(listed.column)))
        arms = _named(listed.ids).with_items(listed, form)
    if len(arms.names) < 2:
        raise UserError(f"A bandit needs at least two arms to choose from; got {len(arms.names)}.")
    return BanditMetadata(arms, arm_type=_number_type(ids))


def values(metadata: BanditMetadata) -> np.ndarray:
    """What the caller knows each arm as: a number, if the arms were given so, or else its name."""
    names = metadata.arms.names
    if metadata.arm_type:
        with contextlib.suppress(ValueError, OverflowError):  # A log has added an arm in words.
            return np.array(list(map(_TYPES[metadata.arm_type], names)))
    return np.array(names, object)


def _is_list_of_names(given: Any) -> bool:
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        return False
    if not frames.is_sequence(given) and not hasattr(given, "isdisjoint"):
        raise UserError(f"arms must be a list of names or a table of items; got {given!r:.80}.")
    return not any(isinstance(entry, Mapping) for entry in given)


def _named(names: list[str]) -> Arms:
    if len(names) > MAX_ARMS:
        raise UserError(f"Got {len(names):,} arms, and the limit is {MAX_ARMS:,}.")
    alike = list(map(composed, names))
    for name in (name for index, name in enumerate(alike) if name in alike[:index]):
        raise UserError(f"The arm {name!r} is listed twice.")
    return Arms(names)


def _number_type(ids: list[Any]) -> str | None:
    if not all(isinstance(i, numbers.Real) and not isinstance(i, bool) for i in ids):
        return None
    return "int" if all(isinstance(i, numbers.Integral) for i in ids) else "float"
