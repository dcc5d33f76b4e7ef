"""Checks a request's context against the run, and gives its names the run's spelling."""

from collections.abc import Iterable

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.formats.records import TEXT
from mixture_agents.data.table_format import (
    AVAILABLE,
    CANDIDATES,
    DECIDED,
    POSITION,
    REWARD,
    STAND_INS,
    TableFormat,
    fold,
    is_index,
    split_list,
    usual_name,
)
from mixture_agents.data.tables import memory
from mixture_agents.serving.store import Record
from multi_component.errors import UserError

_OWN = "context_"  # Before a name that the trainer would take for a ranking's, or for an index's.


class ContextChecker:
    """Checks alone what would pass unnoticed among other requests' rows."""

    def __init__(self, run: BanditMetadata, settings: BanditSettings) -> None:
        self._run, self._form = run, settings.form
        paths = {fold(path.removesuffix(TEXT)): name for name, path in run.paths.items()}
        self._spellings = paths | {fold(name): name for name in run.columns}
        named = {*filter(None, [*vars(settings.log_columns).values(), run.weight])} - {*STAND_INS}
        self._reserved = {*DECIDED, REWARD, *map(fold, named)}
        types = run.encoding.types if run.encoding else {}
        self._required = [name for name, wanted in types.items() if wanted.required]

    def __call__(self, given: Record) -> Record:
        context, seen = {}, dict[str, str]()
        for key, cell in given.items():
            name = self._name(key)
            other = seen.setdefault(name if name in self._run.columns else fold(name), key)
            if other != key:
                raise UserError(f"The context's {other!r} and {key!r} are one column: rename one.")
            context[name] = cell
        for name in (name for name in self._required if name not in context):
            raise UserError(f"The context has no column {name!r}; give null if it is unknown.")
        if context.get(CANDIDATES) is not None and CANDIDATES not in self._run.columns:
            self._check_candidates(context[CANDIDATES])
        elif AVAILABLE not in self._run.columns:
            self._check_arms(names_in(context.get(AVAILABLE)))
        return context

    def _name(self, key: str) -> str:
        if key in self._run.columns:
            return key
        if known := self._spellings.get(fold(key)):
            return known
        if (usual := fold(usual_name(key))) in self._reserved:
            raise UserError(
                f"The context has the key {key!r}, which a decision's log needs for itself: rename "
                "it, or leave it out."
            )
        if usual == POSITION or is_index(key):
            return self._spellings.get(_OWN + usual, _OWN + usual)
        return usual if usual in (AVAILABLE, CANDIDATES) else key

    def _check_candidates(self, listed: object) -> None:
        if not isinstance(listed, list):
            raise UserError(f'{CANDIDATES} must be a list, as in ["hat", {{"id": "cap"}}].')
        if isinstance(self._run.arms, Arms):
            raise UserError(
                f"The run has a model for each arm, which {CANDIDATES} would delete. To limit a "
                f"request's arms, give {AVAILABLE}; to list arms with features, start a new run "
                "with --candidates."
            )

    def _check_arms(self, names: list[str]) -> None:
        for name in unknown_arms(names, self._run, self._form) if names else ():
            raise UserError(
                f"{AVAILABLE} has {name!r:.80}, which is not an arm of the run. A request cannot "
                "add one: use mixture-train --resume --items."
            )


def names_in(available: object) -> list[str]:
    """The arms' names in a cell of available actions."""
    if isinstance(available, list):
        return list(map(memory.arm_name, available))
    return split_list(memory.spelt(available))


def unknown_arms(names: Iterable[str], run: BanditMetadata, form: TableFormat) -> list[str]:
    """Those that name no arm of the run, live or retired."""
    names = list(dict.fromkeys(names))
    return [name for name, arm in zip(names, run.arms.indices(names, form), strict=True) if arm < 0]
