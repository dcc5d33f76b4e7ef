"""What the ledger knows logged rows by. Stored ledgers depend on these hashes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import farmhash
import numpy as np

from mixture_agents.bandits.acting.ids import OUR_ID
from mixture_agents.data.columns import VECTOR, Column
from mixture_agents.data.table_format import find_arms


class Keys(NamedTuple):
    """For N rows of a log.

    Attributes:
      places: Their positions in it.
      hashes: Of all that each row says.
      plain: Of all that but its reward.
      rewarded: Whether each has a reward.
      groups: The first part of an id of ours, or else empty.
      numbers: Its second part.
      foreign: For any other id, its hash with the context and the arm, or else 0. So ids that
        start again each day do not pass for repeats.
    """

    places: np.ndarray
    hashes: np.ndarray
    plain: np.ndarray
    rewarded: np.ndarray
    groups: np.ndarray
    numbers: np.ndarray
    foreign: np.ndarray

    @classmethod
    def of(
        cls,
        places: np.ndarray,
        decision: Sequence[np.ndarray],
        reward: np.ndarray,
        propensity: np.ndarray,
        ids: np.ndarray | None,
    ) -> "Keys":
        """`decision` holds the context's columns as `comparable` gives them, and then the arm."""
        hashes, rewarded = _hashes([*decision, reward, propensity]), ~np.isnan(reward)
        plain = _hashes(decision)
        if ids is None:
            return cls(
                places, hashes, plain, rewarded, np.zeros(len(places), "S1"), 0 * places, 0 * hashes
            )
        ours = list(map(OUR_ID.fullmatch, ids))
        groups = np.array([own[1] if own else "" for own in ours], "S17")
        numbers = np.array([int(own[2]) if own else 0 for own in ours], np.int64)
        is_foreign = (groups == b"") & (ids != "")
        salt = _fingerprints(ids) if is_foreign.any() else 0 * hashes
        salt *= is_foreign
        return cls(
            places,
            hashes ^ salt,
            plain ^ salt,
            rewarded,
            groups,
            numbers,
            (plain ^ salt) * is_foreign,
        )

    def take(self, rows: Any) -> "Keys":
        return Keys(*(values[rows] for values in self))

    def identities(self) -> np.ndarray:
        """Equal for rows with one id, and 0 for a row that has none."""
        found = self.foreign.copy()
        for group, rows in self.by_group():
            found[rows] = self.numbers[rows].astype(np.uint64) + np.uint64(
                farmhash.Fingerprint64(group)
            )
        return found

    def by_group(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each group of our ids, with its rows in order."""
        rows = np.flatnonzero(self.groups != b"")
        rows = rows[np.argsort(self.groups[rows], kind="stable")]
        groups, starts = np.unique(self.groups[rows], return_index=True)
        return zip(groups.astype(str).tolist(), np.split(rows, starts[1:]), strict=False)


def comparable(columns: Mapping[str, Column], names: Sequence[str], rows: int) -> list[np.ndarray]:
    """Those columns as numbers that do not depend on the log's format."""
    values = []
    for name in names:
        column = columns.get(name) or Column.of_texts(name, [""] * rows)
        if column.kind == VECTOR:
            values.append(np.array(list(map(_vector_number, column.distinct)), float))
        elif column.codes is None:
            values.append(column.distinct)
        else:
            values.append(_text_numbers(column.distinct)[column.codes])
    return values


def arm_numbers(
    actions: np.ndarray, numbered: Sequence[str], match_case: bool | None
) -> np.ndarray:
    """A hash of each name, or its index if it is among those `numbered`."""
    column = Column.of_texts("", actions.tolist())
    numbers = _text_numbers(column.distinct)
    if numbered:
        index = find_arms(column.distinct, numbered, match_case)
        numbers = np.where(index < 0, numbers, index)
    return numbers[column.codes]


def foreign_key(
    decision_id: str, cells: Sequence[float | str], action: str, numbered: Sequence[str]
) -> np.ndarray:
    """`Keys.foreign` for one row, whose action is spelt as the run has it."""
    numbers: dict[type, Any] = {str: _text_number, list: _vector_number}
    row = [numbers.get(type(cell), float)(cell) for cell in cells]
    row.append(numbered.index(action) if action in numbered else _text_number(action))
    hashed = farmhash.Fingerprint64((np.array(row, np.float32) + np.float32(0)).tobytes())
    return np.array([hashed ^ farmhash.Fingerprint64(decision_id)], np.uint64)


def _text_number(text: str) -> int:
    """One that float32 holds. Only ASCII letters lose their case."""
    return farmhash.Fingerprint64(text.encode().lower()) % 2**24


def _vector_number(vector: Any) -> int:
    return farmhash.Fingerprint64((np.float32(vector) + np.float32(0)).tobytes()) % 2**24


def _text_numbers(texts: np.ndarray) -> np.ndarray:
    return np.fromiter(map(_text_number, texts), np.int64, len(texts))


def _hashes(values: Sequence[np.ndarray]) -> np.ndarray:
    """A uint64 for each row. Adding 0 turns -0 into 0."""
    rows = np.ascontiguousarray((np.array(values, np.float32) + np.float32(0)).T)
    return _fingerprints(rows.view(f"V{4 * len(values)}")[:, 0].tolist())


def _fingerprints(texts: Any) -> np.ndarray:
    return np.fromiter(map(farmhash.Fingerprint64, texts), np.uint64, len(texts))
