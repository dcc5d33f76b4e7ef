"""Remembers which logged rows a run has learnt from.

A row with a `decision_id` is known by it, in any log and order. A file's other rows are known by
their places, in one bit each, and the file by the sums of its learnt rows' hashes over spans that
double in length. So a file is still recognised when it has been renamed, converted, cut short,
added to or given rewards that it lacked; and, if it is otherwise the same, sorted.
"""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixture_agents.bandits.learning.bitset import Bitset
from mixture_agents.bandits.learning.keys import Keys
from mixture_agents.bandits.models.reward_model import Copyable

_SPAN_ENDS = 64 * 2 ** np.arange(40)


@dataclasses.dataclass
class _File:
    """The learnt places of one file, the place after the last, and the sums of their hashes."""

    places: Bitset = dataclasses.field(default_factory=Bitset)
    end: int = 0
    sums: np.ndarray = dataclasses.field(default_factory=lambda: _sums())

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "_File":
        sums = np.frombuffer(bytes.fromhex(stored["sums"]), "<u8")
        return cls(Bitset(stored["marks"]), stored["end"], sums.astype(np.uint64))

    def to_json(self) -> dict[str, Any]:
        sums = self.sums.astype("<u8").tobytes().hex()
        return {"marks": str(self.places), "end": self.end, "sums": sums}

    def checkable(self, rows: int) -> np.ndarray:
        """The spans whose learnt places all lie within a file's first `rows`."""
        return np.minimum(_SPAN_ENDS, self.end) <= rows


class Ledger(Copyable):
    """The rows learnt so far. Our own ids take a bit each, and any other id eight bytes.

    Attributes:
      numbered: The arms that its hashes know by their index, as those of formats 1 to 3 did.
    """

    def __init__(self, stored: Mapping[str, Any] | None = None) -> None:
        stored = stored or {"files": [], "ids": {}}
        self._files, self._current, self._keeps_places = list(stored["files"]), _File(), False
        self._ids = {group: Bitset(text) for group, text in stored["ids"].items()}
        # The other ids in order: the most, and then those since, which are cheap to add to.
        self._foreign = np.asarray(stored.get("foreign", []), np.uint64), np.zeros(0, np.uint64)
        self.numbered = tuple(stored.get("numbered", ()))

    def get_state(self) -> dict[str, Any]:
        return {
            "files": self.files(),
            "ids": {group: str(numbers) for group, numbers in self._ids.items()},
            "foreign": _merged(*self._foreign),
            "numbered": self.numbered,
        }

    def files(self) -> list[dict[str, Any]]:
        current = self._current.to_json()
        return self._files + ([current] if self._current.end and current not in self._files else [])

    def has_own(self, group: str, numbers: np.ndarray) -> np.ndarray:
        return self._ids.get(group, Bitset()).has(numbers)

    def has_one(self, group: str, number: int) -> bool:
        return group in self._ids and self._ids[group].has_one(number)

    def has_foreign(self, ids: np.ndarray) -> np.ndarray:
        found = np.zeros(len(ids), bool)
        for known in filter(len, self._foreign):
            found |= known.take(known.searchsorted(ids), mode="clip") == ids
        return found

    def begin(self, survey: "Survey") -> None:
        """Rows that are added from now on are of the surveyed log."""
        if survey.is_file:
            self._files, self._current = self.files(), survey.file
        self._keeps_places = survey.is_file

    def add(self, keys: Keys) -> None:
        """It changes nothing that a copy of the ledger has."""
        for group, rows in keys.by_group():
            self._ids = self._ids | {group: copy.copy(self._ids.get(group, Bitset()))}
            self._ids[group].add(keys.numbers[rows])
        if keys.foreign.any():
            most, since = (
                self._foreign[0],
                _merged(self._foreign[1], keys.foreign[keys.foreign != 0]),
            )
            self._foreign = (
                (_merged(most, since), since[:0]) if 16 * len(since) > len(most) else (most, since)
            )
        if self._keeps_places:
            file, places = self._current, copy.copy(self._current.places)
            keys = keys.take(~places.has(keys.places))
            places.add(keys.places)
            end = max(file.end, int(keys.places.max(initial=-1)) + 1)
            self._current = _File(places, end, file.sums + _sums(keys))


class Survey:
    """Which rows of one log a ledger has. Call `add` with every chunk, and then `finish`.

    Attributes:
      is_file: A table in memory is not recognised by its rows, since equal ones may well recur.
      file: The known file that this one goes on from, or a new one.
    """

    def __init__(self, ledger: Ledger, is_file: bool) -> None:
        self._ledger, self.is_file, self.file = ledger, is_file, _File()
        self._candidates = (
            [(_File.from_json(f), _sums()) for f in ledger.files()] if is_file else []
        )
        self._totals = {int(file.sums.sum()) for file, _ in self._candidates}
        self._total, self._rows, self._is_reordered = _sums(), 0, False
        self._ours, self._learnt, self._repeated = Bitset(), Bitset(), Bitset()
        self._met: dict[str, Bitset] = {}
        self._foreign: list[tuple[np.ndarray, np.ndarray]] = []

    def add(self, keys: Keys) -> None:
        self._rows += len(keys.places)
        surviving = []
        while self._candidates:  # Popped, so that the bits of files that differ are let go.
            file, sums = self._candidates.pop()
            sums += _sums(keys.take(file.places.has(keys.places)))
            if (sums == file.sums)[file.checkable(self._rows)].all():
                surviving.append((file, sums))
        self._candidates = surviving
        keys = keys.take(keys.rewarded)
        self._total += _sums(keys)
        self._ours.add(keys.places[keys.groups != b""])
        self._foreign.append((keys.places[keys.foreign != 0], keys.foreign[keys.foreign != 0]))
        for group, rows in keys.by_group():
            numbers, met = keys.numbers[rows], self._met.setdefault(group, Bitset())
            self._repeated.add(keys.places[rows[_repeats(numbers) | met.has(numbers)]])
            self._learnt.add(keys.places[rows[self._ledger.has_own(group, numbers)]])
            met.add(numbers)

    def finish(self) -> None:
        """The log goes on from the known file that it has most of."""
        known = [file for file, sums in self._candidates if sums[file.checkable(self._rows)].any()]
        self.file = max(known, key=lambda file: len(file.places), default=_File())
        self._is_reordered = int(self._total.sum()) in self._totals
        places, ids = map(np.concatenate, zip(*self._foreign, strict=True))
        self._repeated.add(places[_repeats(ids)])
        self._learnt.add(places[self._ledger.has_foreign(ids)])
        self._foreign = []

    def learnt(self, places: np.ndarray) -> np.ndarray:
        """Which of the log's rewarded rows have been learnt from."""
        by_place = self._is_reordered | self.file.places.has(places)
        return self._learnt.has(places) | (by_place & ~self._ours.has(places))

    def repeated(self, places: np.ndarray) -> np.ndarray:
        """Which have the id of an earlier row of the log."""
        return self._repeated.has(places)


def _merged(*parts: np.ndarray) -> np.ndarray:
    return np.sort(np.concatenate(parts), kind="stable")  # It merges what is already in order.


def _repeats(values: np.ndarray) -> np.ndarray:
    again = np.ones(len(values), bool)
    again[np.unique(values, return_index=True)[1]] = False
    return again


def _sums(keys: Keys | None = None) -> np.ndarray:
    """The hashes' sum, modulo 2^64, in each span."""
    sums = np.zeros(len(_SPAN_ENDS), np.uint64)
    if keys is not None:
        np.add.at(sums, np.searchsorted(_SPAN_ENDS, keys.places, "right"), keys.hashes)
    return sums
