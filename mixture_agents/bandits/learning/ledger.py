"""Remembers which logged rows a run has learnt from.

A row with a `decision_id` is known by it, in any log and order. A file's other rows are known by
their places, in one bit each, and the file by the sums of its learnt rows' hashes over spans that
double in length. So a file is still recognised when it has been renamed, converted, cut short,
added to, given rewards that it lacked or had a few corrected; and, if it is otherwise the same,
sorted.
"""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mixture_agents.bandits.learning.bitset import Bitset
from mixture_agents.bandits.learning.keys import Keys
from mixture_agents.bandits.learning.past import PastRewards
from mixture_agents.bandits.models.reward_model import Copyable

_SPAN_ENDS = 64 * 2 ** np.arange(40)
_SHARE_OF_CHANCE = 0.1
_UNKNOWN = 2**52  # The step of a row that formats 1 to 3 learnt.


@dataclasses.dataclass
class _File:
    """The learnt places of one file, the place after the last, and the sums of their hashes.

    Attributes:
      plain: The sums without the rewards. None for a file of formats 1 to 3.
      name: Its series among the `PastRewards`.
    """

    places: Bitset = dataclasses.field(default_factory=Bitset)
    end: int = 0
    sums: Any = dataclasses.field(default_factory=lambda: _sums())
    plain: np.ndarray | None = dataclasses.field(default_factory=lambda: _sums())
    name: str = ""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "_File":
        sums, plain = (
            np.frombuffer(bytes.fromhex(stored[key]), "<u8").astype(np.uint64)
            if key in stored
            else None
            for key in ("sums", "plain")
        )
        return cls(Bitset(stored["marks"]), stored["end"], sums, plain, stored.get("name", ""))

    def to_json(self) -> dict[str, Any]:
        both = {"sums": self.sums, "plain": self.plain}
        sums = {k: own.astype("<u8").tobytes().hex() for k, own in both.items() if own is not None}
        return {"marks": str(self.places), "end": self.end, "name": self.name, **sums}

    def checkable(self, rows: int) -> np.ndarray:
        """The spans whose learnt places all lie within a file's first `rows`."""
        return np.minimum(_SPAN_ENDS, self.end) <= rows


class Ledger(Copyable):
    """The rows learnt so far. Our own ids take a bit each, and any other id 16 bytes.

    Attributes:
      numbered: The arms that its hashes know by their index, as those of formats 1 to 3 did.
    """

    def __init__(self, stored: Mapping[str, Any] | None = None) -> None:
        stored = stored or {"files": [], "ids": {}}
        self._files, self._current, self._keeps_places = list(stored["files"]), _File(), False
        self._ids = {group: Bitset(text) for group, text in stored["ids"].items()}
        # Callers' own ids, sorted, above their steps: a large array, and a small recent one.
        ids = np.asarray(stored.get("foreign", []), np.uint64)
        steps = np.asarray(stored.get("steps", np.full(len(ids), _UNKNOWN)), np.uint64)
        self._foreign: tuple[np.ndarray, ...] = np.stack([ids, steps]), np.zeros((2, 0), np.uint64)
        self._past = PastRewards(stored.get("past"))
        self.numbered = tuple(stored.get("numbered", ()))

    def get_state(self) -> dict[str, Any]:
        ids, steps = _merged(*self._foreign)
        return {
            "files": self.files(),
            "ids": {group: str(numbers) for group, numbers in self._ids.items()},
            "foreign": ids,
            "steps": steps,
            "past": self._past.get_state(),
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
        return self._steps_of(ids) >= 0

    def earlier(self, keys: Keys, file: _File) -> np.ndarray:
        """`[2, N]`: the reward that each row was learnt with, and the step; NaN if not known."""
        found = np.full((2, len(keys.places)), np.nan)
        for series, rows, numbers in self._series(keys, file):
            found[:, rows] = self._past.find(series, numbers)
        return found

    def begin(self, scan: "DuplicateScan", step: int) -> None:
        """Starts on the scanned log: the rows that are added from now on belong to it."""
        if scan.is_file:
            file = dataclasses.replace(scan.file, name=scan.file.name or f"file {step}")
            self._files = [
                own for own in self.files() if own.get("name") != file.name or scan.is_shorter
            ]
            self._current = file
        self._keeps_places = scan.is_file

    def add(self, keys: Keys, reward: np.ndarray, step: np.ndarray) -> None:
        """Records those rows as learnt. Copies of the ledger are not affected."""
        for group, rows in keys.by_group():
            self._ids = self._ids | {group: copy.copy(self._ids.get(group, Bitset()))}
            self._ids[group].add(keys.numbers[rows])
        if keys.foreign.any():
            new = np.stack([keys.foreign, step.astype(np.uint64)])[:, keys.foreign != 0]
            most, since = self._foreign[0], _merged(self._foreign[1], new)
            is_long = 16 * since.shape[1] > most.shape[1]
            self._foreign = (_merged(most, since), since[:, :0]) if is_long else (most, since)
        self.note(keys, reward, step)
        if self._keeps_places:
            file, places = self._current, copy.copy(self._current.places)
            keys = keys.take(~places.has(keys.places))
            places.add(keys.places)
            end = max(file.end, int(keys.places.max(initial=-1)) + 1)
            sums, plain = np.array([file.sums, 0 * file.sums]) + _both_sums(keys)
            self._current = _File(
                places, end, sums, None if file.plain is None else file.plain + plain, file.name
            )

    def note(self, keys: Keys, reward: np.ndarray, step: np.ndarray) -> None:
        """Records the reward with which each of these known rows is now learnt."""
        for series, rows, numbers in self._series(
            keys, self._current if self._keeps_places else _File()
        ):
            self._past.put(series, numbers, reward[rows], step[rows])

    def _series(self, keys: Keys, file: _File) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each series among the `PastRewards`, with its rows and their numbers in it."""
        for group, rows in keys.by_group():
            yield group, rows, keys.numbers[rows]
        if len(rows := np.flatnonzero(keys.foreign)):
            yield "steps", rows, self._steps_of(keys.foreign[rows])
        if file.name and len(rows := np.flatnonzero((keys.foreign == 0) & (keys.groups == b""))):
            yield file.name, rows, keys.places[rows]

    def _steps_of(self, ids: np.ndarray) -> np.ndarray:
        """The step at which each of these callers' ids was learnt, or -1 if it was not."""
        found: np.ndarray = np.full(len(ids), -1)
        for known, steps in (part for part in self._foreign if part.size):
            at = known.searchsorted(ids).clip(max=len(known) - 1)
            found = np.where(known[at] == ids, steps[at].astype(np.int64), found)
        return found


class DuplicateScan:
    """Which rows of one log a ledger has. Call `add` with every chunk, and then `finish`.

    Attributes:
      is_file: A table in memory is not recognised by its rows, since equal ones may well recur.
      file: The known file that this one goes on from, or a new one.
    """

    def __init__(self, ledger: Ledger, is_file: bool) -> None:
        self._ledger, self.is_file, self.file = ledger, is_file, _File()
        self._candidates = [_Match(_File.from_json(f)) for f in ledger.files()] if is_file else []
        self._totals = {int(match.file.sums.sum()) for match in self._candidates}
        self._total, self._rows, self._is_reordered = _sums(), 0, False
        self._ours, self._learnt, self._repeated = Bitset(), Bitset(), Bitset()
        self._ids: list[tuple[np.ndarray, np.ndarray]] = []

    @property
    def is_shorter(self) -> bool:
        return self._rows < self.file.end

    def add(self, keys: Keys, reward: np.ndarray) -> None:
        self._rows += len(keys.places)
        # Popped, so that the bits of files that differ are let go.
        each = (self._candidates.pop() for _ in range(len(self._candidates)))
        self._candidates = [m for m in each if m.add(keys, reward, self._ledger, self._rows)]
        keys = keys.take(keys.rewarded)
        self._total += _sums(keys.places, keys.hashes)
        self._ours.add(keys.places[keys.groups != b""])
        has_id = (identities := keys.identities()) != 0
        self._ids.append((keys.places[has_id], identities[has_id]))
        self._learnt.add(keys.places[self._ledger.has_foreign(keys.foreign)])
        for group, rows in keys.by_group():
            self._learnt.add(keys.places[rows[self._ledger.has_own(group, keys.numbers[rows])]])

    def finish(self) -> None:
        """Ends the scan. Of the known files that the log continues, it picks the longest."""
        known = filter(None, (match.continued(self._rows) for match in self._candidates))
        self.file = max(known, key=lambda file: len(file.places), default=_File())
        self._is_reordered = int(self._total.sum()) in self._totals
        places, ids = (np.concatenate(each)[::-1] for each in zip(*self._ids, strict=True))
        self._repeated.add(np.delete(places, np.unique(ids, return_index=True)[1]))
        self._ids = []

    def learnt(self, places: np.ndarray) -> np.ndarray:
        """Which of the log's rewarded rows have been learnt from."""
        by_place = self._is_reordered | self.file.places.has(places)
        return self._learnt.has(places) | (by_place & ~self._ours.has(places))

    def repeated(self, places: np.ndarray) -> np.ndarray:
        """Which rows are superseded by a later row of the log with the same id."""
        return self._repeated.has(places)


class _Match:
    """Whether a log is a known file, perhaps with some rewards corrected.

    Another day's log may have the same contexts and arms, row for row. So its rewards must differ
    from the known ones far less than by chance, or only where those were 0.
    """

    def __init__(self, file: _File) -> None:
        self.file, self._sums = file, np.zeros((2, len(_SPAN_ENDS)), np.uint64)
        self._counts = np.zeros(4)  # Compared, changed, changed from another than 0, and by chance.

    def add(self, keys: Keys, reward: np.ndarray, ledger: Ledger, rows: int) -> bool:
        """Returns whether the log may still be that file."""
        file, is_learnt = self.file, self.file.places.has(keys.places)
        self._sums += _both_sums(keys := keys.take(is_learnt))
        known = file.sums if file.plain is None else file.plain
        if (self._sums[int(file.plain is not None)] != known)[file.checkable(rows)].any():
            return False
        earlier, reward = ledger.earlier(keys, file)[0], reward[is_learnt]
        earlier, reward = (each[~np.isnan(earlier + reward)] for each in (earlier, reward))
        changed, shuffled = differ(reward, earlier), np.random.default_rng(0).permutation(earlier)
        self._counts += (
            len(reward),
            changed.sum(),
            changed @ (1.0 * (earlier != 0)),
            differ(reward, shuffled).sum(),
        )
        return True

    def continued(self, rows: int) -> _File | None:
        spans, (compared, changed, replaced, by_chance) = self.file.checkable(rows), self._counts
        is_same = (self._sums[0] == self.file.sums)[spans].all()
        is_alike = compared and (not replaced or changed <= _SHARE_OF_CHANCE * by_chance)
        if not (self._sums[0, spans].any() and (is_same or is_alike)):
            return None
        return dataclasses.replace(self.file, sums=np.where(spans, self._sums[0], self.file.sums))


def differ(reward: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Which rewards have changed. A fraction that was only rounded to float32 has not."""
    is_rounded = (earlier % 1 != 0) & (np.abs(reward - earlier) <= 1e-7 * np.abs(earlier))
    return (np.abs(reward - earlier) > 0) & ~is_rounded


def _merged(*parts: np.ndarray) -> np.ndarray:
    whole = np.concatenate(parts, axis=1)
    return whole[:, np.argsort(whole[0], kind="stable")]  # It merges what is already in order.


def _both_sums(keys: Keys) -> np.ndarray:
    return np.array([_sums(keys.places, keys.hashes), _sums(keys.places, keys.plain)])


def _sums(places: Any = (), hashes: Any = ()) -> np.ndarray:
    """The hashes' sum, modulo 2^64, in each span."""
    sums = np.zeros(len(_SPAN_ENDS), np.uint64)
    np.add.at(sums, np.searchsorted(_SPAN_ENDS, places, "right"), np.asarray(hashes, np.uint64))
    return sums
