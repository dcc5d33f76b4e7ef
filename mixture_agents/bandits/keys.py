"""What the ledger knows logged rows by, and the ids that our own decisions get."""

import hashlib
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from mixture_agents.data.columns import Column
from multi_component.tracing import traced

_OUR_ID = r"[dk][0-9a-f]{16}-\d{1,5}"
_GROUP_LENGTH, _GROUP_SIZE = 17, 100_000


class DecisionIds:
    """Issues ids. Each starts with a letter, so that a spreadsheet keeps it as it is.

    Args:
      entropy: Equal entropy gives equal ids. By default they are unlike any others.
    """

    def __init__(self, entropy: bytes | None = None) -> None:
        self._entropy, self._issued = entropy or secrets.token_bytes(16), 0

    def take(self, count: int, is_ranked: bool = False) -> list[str]:
        """The letter tells a log's reader whether its column `position` is ours or the caller's."""
        ids: list[str] = []
        while len(ids) < count:
            group, start = divmod(self._issued, _GROUP_SIZE)
            stop = min(_GROUP_SIZE, start + count - len(ids))
            name = hashlib.sha256(self._entropy + b"%d" % group).hexdigest()[: _GROUP_LENGTH - 1]
            ids += [f"{'dk'[is_ranked]}{name}-{number}" for number in range(start, stop)]
            self._issued += stop - start
        return ids


def is_ranked(decision_id: str) -> bool:
    """Whether it is ours, and that of a place in a ranking."""
    return decision_id.startswith("k") and re.fullmatch(_OUR_ID, decision_id) is not None


class Keys(NamedTuple):
    """For N rows of a log.

    Attributes:
      places: Their positions in it.
      hashes: Of all that each row says.
      rewarded: Whether each has a reward.
      groups: The first part of an id of ours, or else empty.
      numbers: Its second part.
      foreign: For any other id, its hash with the context and the arm, or else 0. So ids that
        start again each day do not pass for repeats.
    """

    places: np.ndarray
    hashes: np.ndarray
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
        if ids is None:
            return cls(
                places, hashes, rewarded, np.zeros(len(places), "S1"), 0 * places, 0 * hashes
            )
        groups, numbers, salt = (part.numpy() for part in _parse(tf.constant(ids, tf.string)))
        groups, salt = groups.astype("S"), salt.view(np.uint64)[:, 0]
        is_foreign = (groups == b"") & (ids != "")
        foreign = (_hashes(decision) ^ salt) * is_foreign if is_foreign.any() else 0 * hashes
        return cls(places, hashes ^ (salt * is_foreign), rewarded, groups, numbers, foreign)

    def take(self, rows: Any) -> "Keys":
        return Keys(*(values[rows] for values in self))

    def fingerprints(self, is_file: bool) -> np.ndarray:
        """Equal for a row that is given again, and 0 for one that has no id and no file."""
        is_ours, is_foreign = self.groups != b"", self.foreign != 0
        number = np.where(is_ours, self.numbers, self.places * ~is_foreign).astype(np.uint64)
        return (self.hashes + number) * (is_ours | is_foreign | is_file)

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
        if column.codes is None:
            values.append(column.distinct)
        else:
            texts = tf.strings.lower(tf.constant(column.distinct, tf.string))
            values.append(tf.strings.to_hash_bucket_fast(texts, 2**24).numpy()[column.codes])
    return values


def _hashes(values: Sequence[np.ndarray]) -> np.ndarray:
    """A uint64 for each row. Adding 0 turns -0 into 0."""
    rows = np.stack(values, axis=1, dtype=np.float32, casting="unsafe") + np.float32(0)
    return tf.fingerprint(rows).numpy().view(np.uint64)[:, 0]


def _split_ids(texts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    ours = tf.strings.regex_full_match(texts, _OUR_ID)
    groups = tf.strings.substr(tf.where(ours, texts, ""), 0, _GROUP_LENGTH)
    numbers = tf.strings.regex_replace(tf.where(ours, texts, "0"), ".*-", "")
    return groups, tf.strings.to_number(numbers, tf.int64), tf.fingerprint(texts)


_parse = traced(_split_ids, tf.TensorSpec([None], tf.string))
