"""The arms as a caller of `Bandit` gives them, and as that caller gets them back."""

import contextlib
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.bandits import catalogue, catalogue_model
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.requests import Requests
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data import frames, items, memory
from mixture_agents.data.table_format import MAX_ARMS, MAX_ITEMS, composed
from multi_component.errors import UserError

_TYPES = {"int": int, "float": float}


def starting_metadata(
    given: Any, settings: BanditSettings, log: Callable[[str], None]
) -> BanditMetadata:
    """That of a bandit with these arms: names, a table of items or its file, or None."""
    form, most = settings.form, catalogue_model.most_arms(settings, has_learnt=False)
    if given is None:
        return BanditMetadata(Catalogue())
    if isinstance(given, str | os.PathLike):
        listed = items.read_file(Path(given).expanduser(), None, form, ())
        listed.warn(log)
        ids, arms = listed.ids, catalogue.with_items(Arms(), listed, form, most)
    elif _is_list_of_names(given):
        ids, arms = list(given), _named(list(map(memory.arm_name, given)), most)
    else:
        frame = frames.as_frame(given)
        listed = items.read(memory.MemoryReader(frame, "The table of items", form), [])
        listed.warn(log)
        ids = list(frame.read(frame.names.index(listed.column)))
        first = _named(listed.ids, most) if len(ids) <= most else Catalogue()
        arms = first.with_items(listed, form)
    if len(arms.names) < 2:
        raise UserError(
            f"A bandit needs at least two arms to choose from; got {len(arms.names)}. Give None "
            "if every request lists its own candidates."
        )
    return BanditMetadata(arms, arm_type=_number_type(ids))


def values(names: Sequence[str] | np.ndarray, arm_type: str | None) -> np.ndarray:
    """What the caller knows each arm as: a number, if the arms were given so, or else its name."""
    if arm_type:
        with contextlib.suppress(ValueError, OverflowError):  # A log has added an arm in words.
            return np.array(list(map(_TYPES[arm_type], names)))
    return np.array(names, object)


def of_entries(requests: Requests, entries: np.ndarray, arm_type: str | None) -> np.ndarray:
    """Likewise for entries of the requests. A listed candidate comes back as it was given."""
    if len(requests.ids) <= MAX_ARMS and not len(requests.given_ids):
        return values(requests.ids, arm_type)[entries]
    is_given, found = entries < len(requests.given_ids), np.empty(len(entries), object)
    found[~is_given] = values(requests.ids[entries[~is_given]], arm_type)
    given = requests.given_ids[entries[is_given]]
    found[is_given] = [each.item() if isinstance(each, np.generic) else each for each in given]
    return np.array(found.tolist()) if _number_type(found.tolist()) else found


def _is_list_of_names(given: Any) -> bool:
    if isinstance(given, Mapping) or hasattr(given, "columns"):
        return False
    if not frames.is_sequence(given) and not hasattr(given, "isdisjoint"):
        raise UserError(f"arms must be a list of names or a table of items; got {given!r:.80}.")
    if len(given) > MAX_ITEMS:
        raise UserError(f"Got {len(given):,} arms, and the limit is {MAX_ITEMS:,}.")
    return not any(isinstance(entry, Mapping) for entry in given)


def _named(names: list[str], most: int) -> Arms | Catalogue:
    seen: set[str] = set()
    for name in map(composed, names):
        if name in seen:
            raise UserError(f"The arm {name!r} is listed twice.")
        seen.add(name)
    return Arms(names) if len(names) <= most else Catalogue(names)


def _number_type(ids: list[Any]) -> str | None:
    kinds = set(map(type, ids))
    if not all(issubclass(kind, numbers.Real) and kind is not bool for kind in kinds):
        return None
    return "int" if all(issubclass(kind, numbers.Integral) for kind in kinds) else "float"
