"""Checks a request's context against the run, and gives its names the run's spelling."""

from collections.abc import Iterable

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.formats.records import TEXT, flatten, has_entries
from mixture_agents.data.logs.holdouts import HOLDOUT
from mixture_agents.data.table_format import (
    AVAILABLE,
    CANDIDATES,
    DECIDED,
    POSITION,
    REWARD,
    STAMP,
    STAND_INS,
    fold,
    is_index,
    lists_arms,
    split_list,
    usual_name,
)
from mixture_agents.data.tables import memory
from mixture_agents.serving.store import Record
from multi_component.errors import UserError

_OWN = "context_"  # Before a name that the trainer would take for a ranking's, or for an index's.


class ContextChecker:
    """Checks alone what would pass unnoticed among other requests' rows."""

    def __init__(self, run: Learner) -> None:
        features = run.features
        self._run, types = run, features.encoding.types
        self._columns = {name: own for name, own in types.items() if name != STAMP}
        paths = {fold(path.removesuffix(TEXT)): name for name, path in features.paths.items()}
        self._spellings = paths | {fold(name): name for name in self._columns}
        named = {*filter(None, [*vars(run.settings.log_columns).values(), features.weight])}
        self._reserved = {*DECIDED, REWARD, STAMP, *map(fold, named - {*STAND_INS})}
        self._reserved |= {HOLDOUT} if run.rules.holdout is not None else set()
        self._required = [name for name, wanted in self._columns.items() if wanted.required]

    def __call__(self, given: Record) -> Record:
        context, seen = {}, dict[str, str]()
        for key, cell in self._by_place(given).items():
            name = self._name(key)
            other = seen.setdefault(name if name in self._columns else fold(name), key)
            if other != key:
                raise UserError(f"The context's {other!r} and {key!r} are one column: rename one.")
            context[name] = cell
        for name in (name for name in self._required if name not in context):
            raise UserError(f"The context has no column {name!r}; give null if it is unknown.")
        if context.get(CANDIDATES) is not None and CANDIDATES not in self._columns:
            if not isinstance(context[CANDIDATES], list):
                raise UserError(f'{CANDIDATES} must be a list, as in ["hat", {{"id": "cap"}}].')
        elif AVAILABLE in context and AVAILABLE not in self._columns:
            self._check_arms(names_in(context[AVAILABLE]))
        return context

    def _by_place(self, given: Record) -> Record:
        """With a column for each place of a list, if the run has learnt it so."""
        lists = {k: v for k, v in given.items() if type(v) is list and not lists_arms(k)}
        spread = flatten(lists, by_place=lambda path: has_entries(self._columns, path))
        return {k: v for k, v in given.items() if k not in lists} | spread if lists else given

    def _name(self, key: str) -> str:
        if key in self._columns:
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

    def _check_arms(self, names: list[str]) -> None:
        for name in unknown_arms(names, self._run) if names else ():
            raise UserError(
                f"{AVAILABLE} has {name!r:.80}, which is not an arm of the run. A request cannot "
                "add one: use PUT /v1/arms."
            )


def names_in(available: object) -> list[str]:
    """The arms' names in a cell of available actions."""
    if isinstance(available, list):
        return list(map(memory.arm_name, available))
    return split_list(memory.spelt(available))


def unknown_arms(names: Iterable[str], run: Learner) -> list[str]:
    """Those that name no arm of the run, live or retired."""
    names = list(dict.fromkeys(names))
    found = run.arms.indices(names, run.settings.form)
    return [name for name, arm in zip(names, found, strict=True) if arm < 0]
