"""The arms as a caller of `Bandit` gives them, and as that caller gets them back."""

import contextlib
import dataclasses
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.data.columns import Table
from mixture_agents.data.logs import items
from mixture_agents.data.table_format import MAX_ITEMS, TableFormat, composed
from mixture_agents.data.tables import frames, memory
from multi_component.errors import UserError

_TYPES = {"int": int, "float": float}


def read(given: Any, form: TableFormat, most: int, log: Callable[[str], None], known: Arms) -> Arms:
    """Makes the arms from a list of names, a table of items, its file, or None.

    With more than `most`, they are a catalogue. Those `known` that are not given are retired.
    """
    if given is None:
        return known.as_catalogue().playing(())
    if isinstance(given, str | os.PathLike):
        listed = items.read_file(Path(given).expanduser(), None, form, known.text_features)
        listed.warn(log)
        ids, arms = listed.ids, known.listing(listed, form, most)
    elif _is_list_of_names(given):
        ids = list(given)
        arms = _named(list(map(memory.arm_name, ids)), most, known, form)
    else:
        frame = frames.as_frame(given)
        listed = items.read(memory.MemoryReader(frame, "The table of items", form), [])
        listed.warn(log)
        ids = list(frame.read(frame.names.index(listed.column)))
        arms = _named(listed.ids, most, known, form) if len(ids) <= most else known
        arms = arms.listing(listed, form, most)
    if len(arms.playable) < 2:
        raise UserError(
            f"A bandit needs at least two arms to choose from; got {len(arms.playable)}. Give None "
            "if every request lists its own candidates."
        )
    return dataclasses.replace(arms, number_type=number_type(ids))


def values(names: Sequence[str] | np.ndarray, kind: str | None) -> np.ndarray:
    """What the caller knows each arm as: a number, if the arms were given so, or else its name."""
    if kind:
        with contextlib.suppress(ValueError, OverflowError):  # A log has added an arm in words.
            return np.array(list(map(_TYPES[kind], names)))
    return np.asarray(names, object)


def number_type(ids: list[Any]) -> str | None:
    kinds = set(map(type, ids))
    if not all(issubclass(kind, numbers.Real) and kind is not bool for kind in kinds):
        return None
    return "int" if all(issubclass(kind, numbers.Integral) for kind in kinds) else "float"


def _is_list_of_names(given: Any) -> bool:
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        return False
    if not frames.is_sequence(given) and not hasattr(given, "isdisjoint"):
        raise UserError(f"arms must be a list of names or a table of items; got {given!r:.80}.")
    if len(given) > MAX_ITEMS:
        raise UserError(f"Got {len(given):,} arms, and the limit is {MAX_ITEMS:,}.")
    return not any(isinstance(entry, Mapping) for entry in given)


def _named(names: list[str], most: int, known: Arms, form: TableFormat) -> Arms:
    seen: set[str] = set()
    for name in map(composed, names):
        if name in seen:
            raise UserError(f"The arm {name!r} is listed twice.")
        seen.add(name)
    if known.names or known.catalogue is not None:
        arms = known.including(names, form, "The list of arms", most)
        return arms.playing(arms.ids[arms.indices(names, form)])
    return Arms(names, slots=names) if len(names) <= most else Arms(names, catalogue=Table([], 0))
