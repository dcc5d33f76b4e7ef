"""Keeps what callers send from making a run grow: only names that recur are learnt from."""

import collections
from collections.abc import Collection

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.logs.holdouts import DEFAULT_ACTION, HOLDOUT
from mixture_agents.data.table_format import (
    ACTION,
    AVAILABLE,
    BOOKKEEPING,
    CANDIDATES,
    ID,
    MAX_COLUMNS,
    MAX_TEXT,
    STAMP,
    fold,
)
from mixture_agents.data.tables import memory
from mixture_agents.serving import contexts, strings
from mixture_agents.serving.store import Record

MAX_LEARNT_FEATURES = 256  # Of candidates. A context's columns are hashed when they are many.
_LEAST_ROWS, _MOST_COUNTED = 8, 10_000


class Names:
    """Admits a new name once it has come in a few rows, while there is room."""

    def __init__(self, reserved: Collection[str], most: int = MAX_COLUMNS) -> None:
        self._most = most
        self._reserved, self._counts = set(reserved), collections.Counter[str]()
        self._admitted: dict[str, str] = {}
        self.left_out = 0

    def admit(self, rows: list[Record], known: Collection[str], is_first: bool) -> list[Record]:
        """The rows with only admitted names, in one spelling. At first, all that they share are."""
        self._admitted |= {fold(name): name for name in known}
        counts = collections.Counter(name for row in rows for name in row)
        if len(self._counts) > _MOST_COUNTED:
            self._counts.clear()
        spellings = {name: name for name in counts.keys() & {*self._reserved, *known}}
        for name, count in counts.most_common():
            if name in spellings:
                continue
            if fold(name) not in self._admitted:
                self._counts[name] += count
                recurs = self._counts[name] >= _LEAST_ROWS or (is_first and count == len(rows))
                if not recurs or len(self._admitted) >= max(self._most, len(known)):
                    self.left_out += count
                    continue
            spellings[name] = self._admitted.setdefault(fold(name), name)
        return [{spellings[k]: v for k, v in row.items() if k in spellings} for row in rows]


class Admission:
    """Callers cannot add arms either, but by listing candidates, which cost nothing to keep."""

    def __init__(self) -> None:
        self._columns = Names([*BOOKKEEPING, STAMP])
        self._features = Names([ID], MAX_LEARNT_FEATURES)

    def __call__(
        self, rows: list[Record], run: Learner, counts: collections.Counter[str]
    ) -> list[Record]:
        """The rows to learn from. What they leave out or change is added to `counts`."""
        before, is_first = self._left_out(), not run.features.is_fitted
        own = _among_own_arms(rows, run)
        rows, counts["values_taken_as_text"] = strings.moved(own, run)
        groups = [HOLDOUT, DEFAULT_ACTION] * (run.rules.holdout is not None)
        rows = self._columns.admit(rows, [*run.features.encoding.columns, *groups], is_first)
        texts = (cell for row in rows for cell in row.values() if type(cell) is str)
        counts["texts_cut"] += sum(len(text) > MAX_TEXT for text in texts)
        if listed := strings.listed_in(rows):
            admitted = self._features.admit(listed, run.snapshot.arm_types, is_first)
            rows = strings.with_listed(rows, admitted)
        counts["values_not_learnt"] += self._left_out() - before
        return rows

    def _left_out(self) -> int:
        return self._columns.left_out + self._features.left_out


def _among_own_arms(rows: list[Record], run: Learner) -> list[Record]:
    """The run may have been replaced since they were decided, by one with other arms."""
    offers = {
        index: [memory.spelt(row.get(ACTION)), *contexts.names_in(row.get(AVAILABLE))]
        for index, row in enumerate(rows)
        if not isinstance(row.get(CANDIDATES), list)
    }
    names = (name for own in offers.values() for name in own)
    unknown, kept = set(contexts.unknown_arms(names, run)), []
    for index, row in enumerate(rows):
        played, *available = offers.get(index, [None])
        if played not in unknown:
            known = [name for name in available if name not in unknown]
            kept.append(row | {AVAILABLE: known} if available else row)
    return kept
