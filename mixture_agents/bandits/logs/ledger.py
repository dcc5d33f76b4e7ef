"""Remembers which logged rows a run has learnt from, in about one bit for each.

A decision of `mixture-predict` is known by its id, in any file and order. Any other row is known
by its place in its file, and a file by the sums of its learnt rows' hashes over stretches that
double in length. So a file is still recognised when it has been renamed, converted, cut short,
added to or given rewards that it lacked; and, if it is otherwise the same, sorted.
"""

import base64
import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

_OUR_ID = r"d[0-9a-f]{16}-\d{1,5}"
_GROUP_LENGTH = 17
_STRETCH_ENDS = 64 * 2 ** np.arange(40)


def decision_ids(entropy: bytes, count: int) -> list[str]:
    """Ids for up to 100,000 decisions. They start with a letter, so a spreadsheet keeps them."""
    group = hashlib.sha256(entropy).hexdigest()[: _GROUP_LENGTH - 1]
    return [f"d{group}-{number}" for number in range(count)]


class Keys(NamedTuple):
    """For N rows: places in the file, hashes, and the parts of our ids (empty and 0 if none)."""

    places: np.ndarray
    hashes: np.ndarray
    rewarded: np.ndarray
    groups: np.ndarray
    numbers: np.ndarray

    @classmethod
    def of(
        cls, places: np.ndarray, hashes: np.ndarray, rewarded: np.ndarray, ids: np.ndarray | None
    ) -> "Keys":
        if ids is None:
            return cls(places, hashes, rewarded, np.zeros(len(places), "S1"), 0 * places)
        texts = tf.constant(ids, tf.string)
        ours = tf.strings.regex_full_match(texts, _OUR_ID)
        groups = tf.where(ours, tf.strings.substr(texts, 0, _GROUP_LENGTH), "")
        numbers = tf.strings.regex_replace(tf.where(ours, texts, "0"), ".*-", "")
        # Another system's id still tells its row from an equal one.
        salt = tf.fingerprint(tf.where(ours, "", texts)).numpy().view(np.uint64)[:, 0]
        hashes = np.where(ours | (texts == ""), hashes, hashes ^ salt)
        parts = groups.numpy().astype("S"), tf.strings.to_number(numbers, tf.int64).numpy()
        return cls(places, hashes, rewarded, *parts)

    def take(self, rows: Any) -> "Keys":
        return Keys(*(values[rows] for values in self))

    def by_group(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each group of our ids, with its rows in order."""
        rows = np.flatnonzero(self.groups != b"")
        rows = rows[np.argsort(self.groups[rows], kind="stable")]
        groups, starts = np.unique(self.groups[rows], return_index=True)
        return zip(groups.astype(str).tolist(), np.split(rows, starts[1:]), strict=False)


class Marks:
    """A set of whole numbers, as bits. `str` of it is the text that it is made from."""

    def __init__(self, text: str = "") -> None:
        self._text: str | None = text

    @functools.cached_property
    def _bits(self) -> np.ndarray:
        packed = zlib.decompress(base64.b64decode(self._text)) if self._text else b"\0"
        return np.frombuffer(packed, np.uint8).copy()

    def has(self, numbers: np.ndarray) -> np.ndarray:
        held = self._bits.take(numbers >> 3, mode="clip") >> (numbers & 7) & 1
        return (held == 1) & (numbers >> 3 < len(self._bits))

    def add(self, numbers: np.ndarray) -> None:
        self._bits = np.pad(
            self._bits, (0, max(0, numbers.max(initial=0) // 8 + 1 - len(self._bits)))
        )
        np.bitwise_or.at(self._bits, numbers >> 3, (1 << (numbers & 7)).astype(np.uint8))
        self._text = None

    def __len__(self) -> int:
        return int(np.unpackbits(self._bits).sum())

    def __str__(self) -> str:
        if self._text is None:
            self._text = base64.b64encode(zlib.compress(self._bits.tobytes())).decode()
        return self._text


@dataclasses.dataclass
class _File:
    """The learnt places of one file, the place after the last, and the sums of their hashes."""

    marks: Marks = dataclasses.field(default_factory=Marks)
    end: int = 0
    sums: np.ndarray = dataclasses.field(default_factory=lambda: _sums())

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "_File":
        sums = np.frombuffer(bytes.fromhex(stored["sums"]), "<u8")
        return cls(Marks(stored["marks"]), stored["end"], sums.astype(np.uint64))

    @property
    def stored(self) -> dict[str, Any]:
        sums = self.sums.astype("<u8").tobytes().hex()
        return {"marks": str(self.marks), "end": self.end, "sums": sums}

    def checkable(self, rows: int) -> np.ndarray:
        """The stretches whose learnt places all lie within a file's first `rows`."""
        return np.minimum(_STRETCH_ENDS, self.end) <= rows


class Ledger:
    """Give `survey` every chunk of a file, then `recognise` it, then `add` its rows as learnt."""

    def __init__(self, stored: Mapping[str, Any] | None) -> None:
        stored = stored or {"files": [], "ids": {}}
        self._files = list(stored["files"])
        self._ids = {group: Marks(text) for group, text in stored["ids"].items()}
        self._candidates = [(_File.of(file), _sums()) for file in self._files]
        self._totals = {int(file.sums.sum()) for file, _ in self._candidates}
        self._total, self._rows, self._current = _sums(), 0, _File()
        self._ours, self._learnt, self._repeated = Marks(), Marks(), Marks()
        self._met: dict[str, Marks] = {}
        self._is_reordered = False

    @property
    def stored(self) -> dict[str, Any]:
        """JSON, for a checkpoint."""
        current = self._current.stored
        files = [current] if self._current.end and current not in self._files else []
        ids = {group: str(marks) for group, marks in self._ids.items()}
        return {"files": self._files + files, "ids": ids}

    def survey(self, keys: Keys) -> None:
        self._rows += len(keys.places)
        self._total += _sums(keys.take(keys.rewarded))
        surviving = []
        while self._candidates:  # Popped, so that the bits of files that differ are let go.
            file, sums = self._candidates.pop()
            sums += _sums(keys.take(file.marks.has(keys.places)))
            if (sums == file.sums)[file.checkable(self._rows)].all():
                surviving.append((file, sums))
        self._candidates = surviving
        keys = keys.take(keys.rewarded)
        self._ours.add(keys.places[keys.groups != b""])
        for group, rows in keys.by_group():
            numbers, met = keys.numbers[rows], self._met.setdefault(group, Marks())
            again = np.ones(len(rows), bool)
            again[np.unique(numbers, return_index=True)[1]] = False
            self._repeated.add(keys.places[rows[again | met.has(numbers)]])
            self._learnt.add(keys.places[rows[self._ids.get(group, Marks()).has(numbers)]])
            met.add(numbers)

    def recognise(self) -> None:
        """Ends the survey: the file goes on from the known one that it has most of."""
        known = [file for file, sums in self._candidates if sums[file.checkable(self._rows)].any()]
        self._current = max(known, key=lambda file: len(file.marks), default=_File())
        self._is_reordered = int(self._total.sum()) in self._totals

    def learnt(self, places: np.ndarray) -> np.ndarray:
        """Which of the file's rewarded rows have been learnt from."""
        by_place = self._is_reordered | self._current.marks.has(places)
        return np.where(self._ours.has(places), self._learnt.has(places), by_place)

    def repeated(self, places: np.ndarray) -> np.ndarray:
        """Which have the id of an earlier row of the file."""
        return self._repeated.has(places)

    def add(self, keys: Keys) -> None:
        for group, rows in keys.by_group():
            self._ids.setdefault(group, Marks()).add(keys.numbers[rows])
        file = self._current
        keys = keys.take(~file.marks.has(keys.places))
        file.marks.add(keys.places)
        file.sums += _sums(keys)
        file.end = max(file.end, int(keys.places.max(initial=-1)) + 1)


def _sums(keys: Keys | None = None) -> np.ndarray:
    """The hashes' sum, modulo 2^64, in each stretch."""
    sums = np.zeros(len(_STRETCH_ENDS), np.uint64)
    if keys is not None:
        np.add.at(sums, np.searchsorted(_STRETCH_ENDS, keys.places, "right"), keys.hashes)
    return sums
