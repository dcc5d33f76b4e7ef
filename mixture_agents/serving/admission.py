"""Keeps what callers send from making a run grow: only names that recur are learnt from."""

import collections
from collections.abc import Collection

from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.data import candidates, memory
from mixture_agents.data.table_format import (
    AVAILABLE,
    BOOKKEEPING,
    CANDIDATES,
    ID,
    TableFormat,
    fold,
    split_list,
)
from mixture_agents.serving.store import Record

MAX_LEARNT_COLUMNS = 256
_LEAST_ROWS, _MOST_COUNTED = 8, 10_000


class Names:
    """Admits a new name once it has come in a few rows, while there is room."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._reserved, self._counts = set(reserved), collections.Counter[str]()
        self._admitted: dict[str, str] = {}
        self.left_out = 0

    def admit(self, rows: list[Record], known: Collection[str], is_first: bool) -> list[Record]:
        """The rows with only admitted names, in one spelling. At first, all that they share are."""
        self._admitted |= {fold(name): name for name in known}
        counts = collections.Counter(name for row in rows for name in row)
        if len(self._counts) > _MOST_COUNTED:
            self._counts.clear()
        spellings = {name: name for name in counts.keys() & self._reserved}
        for name, count in counts.most_common():
            if name in spellings:
                continue
            if fold(name) not in self._admitted:
                self._counts[name] += count
                recurs = self._counts[name] >= _LEAST_ROWS or (is_first and count == len(rows))
                if not recurs or len(self._admitted) >= max(MAX_LEARNT_COLUMNS, len(known)):
                    self.left_out += count
                    continue
            spellings[name] = self._admitted.setdefault(fold(name), name)
        return [{spellings[k]: v for k, v in row.items() if k in spellings} for row in rows]


class Admission:
    """Callers cannot add arms either, but by listing candidates, which cost nothing to keep."""

    def __init__(self, form: TableFormat) -> None:
        self._form, self._columns, self._features = form, Names(BOOKKEEPING), Names([ID])

    @property
    def left_out(self) -> int:
        """The number of values so far whose names were not admitted."""
        return self._columns.left_out + self._features.left_out

    def __call__(self, rows: list[Record], run: BanditMetadata) -> list[Record]:
        rows = self._columns.admit(rows, run.columns, run.encoding is None)
        lists = [row[CANDIDATES] for row in rows if isinstance(row.get(CANDIDATES), list)]
        if listed := [_flat(each) for own in lists for each in own if isinstance(each, dict)]:
            known = run.arm_types(run.arms)
            admitted = iter(self._features.admit(listed, known, run.encoding is None))
            for own in lists:
                own[:] = [next(admitted) if isinstance(each, dict) else each for each in own]
        limited = [row for row in rows if row.get(AVAILABLE) and not row.get(CANDIDATES)]
        for row in limited:
            given = row[AVAILABLE]
            row[AVAILABLE] = (
                list(map(memory.spelt, given))
                if isinstance(given, list)
                else split_list(str(given))
            )
        names = list({name for row in limited for name in row[AVAILABLE]})
        is_known = (
            dict(zip(names, run.arms.indices(names, self._form) >= 0, strict=True)) if names else {}
        )
        for row in limited:
            row[AVAILABLE] = list(filter(is_known.get, row[AVAILABLE]))
        return rows


def _flat(candidate: Record) -> Record:
    """Names within a nest have to be admitted too."""
    is_nested = any(isinstance(value, dict | list) for value in candidate.values())
    return candidates.flattened(candidate) if is_nested else candidate
