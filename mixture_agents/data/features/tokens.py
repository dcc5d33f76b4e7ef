"""The hashing trick (Weinberger et al. 2009), for what is too rare or too much for the vector.

A token is a value, a word, a tag or a column of a wide table, with an amount. Its key is a bucket,
plus `BUCKETS` times its group. The tokens of a group share a prior.
"""

import dataclasses
import functools
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import farmhash
import numpy as np

from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features import spellings
from mixture_agents.data.features.encoding import EncodedColumn
from mixture_agents.mixture.arrays import Array, Namespace

BUCKETS, GROUPS = 2**20, 16
_PARTS = {kinds.WORD: spellings.words, kinds.TAG: spellings.tags}


@dataclasses.dataclass(frozen=True)
class Tokens:
    """Row n has `count[n]` of the `keys` and the `amounts`, from `start[n]` on."""

    keys: np.ndarray
    amounts: np.ndarray
    start: np.ndarray
    count: np.ndarray

    @classmethod
    def of(cls, parts: Sequence[Sequence[np.ndarray]], rows: int) -> "Tokens":
        """Each part has its tokens' rows, keys and amounts."""
        row, keys, amounts = map(np.concatenate, zip(*parts, strict=True))
        order, count = np.argsort(row, kind="stable"), np.bincount(row, minlength=rows)
        keys, amounts = np.append(keys[order], 0), np.append(amounts[order], 0)
        return cls(keys.astype(np.int32), amounts.astype("f"), count.cumsum() - count, count)

    def __getitem__(self, rows: Any) -> "Tokens":
        return Tokens(self.keys, self.amounts, self.start[rows], self.count[rows])

    def padded(self) -> tuple[np.ndarray, np.ndarray]:
        """`[N, T]` keys and amounts. Rows are filled up with amounts of 0."""
        places = np.arange(self.count.max(initial=0))
        at = np.where(places < self.count[:, None], self.start[:, None] + places, -1)
        return self.keys[at], self.amounts[at]


@functools.lru_cache(65_536)
def salt(name: str, kind: str) -> int:
    return farmhash.Fingerprint64(f"{kind}:{name}") % BUCKETS


def of_text(name: str, column: EncodedColumn, tidied: str) -> list[tuple[int, float]]:
    """The keys and the amounts of one cell, for each way in which its column is hashed."""
    found: list[tuple[int, float]] = []
    for kind, group in column.hashed.items() if tidied else ():
        parts = [tidied] if kind == kinds.VALUE else dict.fromkeys(_PARTS[kind](tidied))
        pairs = map(_with_amount, parts) if kind == kinds.TAG else ((part, 1.0) for part in parts)
        first, shift = group * BUCKETS, salt(name, kind)
        found += [(first + (farmhash.Fingerprint64(t) + shift) % BUCKETS, x) for t, x in pairs]
    return found


def of_id(name: str, column: EncodedColumn, number: float) -> list[tuple[int, float]]:
    """`of_text`, for a column of ids that are numbers."""
    hashed = farmhash.Fingerprint64(struct.pack("<d", number + 0.0)) + salt(name, kinds.EQUALS)
    return [(column.hashed[kinds.EQUALS] * BUCKETS + hashed % BUCKETS, 1.0)] * (number == number)


class WideColumns:
    """The columns of numbers that each give one token, whose amount follows the number."""

    def __init__(self, columns: Mapping[str, EncodedColumn]) -> None:
        own = {name: column for name, column in columns.items() if kinds.RAMP in column.hashed}
        self.names = list(own)
        self.keys = np.array(
            [c.hashed[kinds.RAMP] * BUCKETS + salt(n, kinds.RAMP) for n, c in own.items()], np.int32
        )
        self._centre = np.array([column.centre for column in own.values()], np.float32)
        self._scale = np.array([column.scale for column in own.values()], np.float32)

    def amounts(self, xp: Namespace, values: Array) -> Array:
        """For `[B, W]` float32 values. As in `_with_amount`; and 0 for a missing one."""
        values = xp.where(values == values, (values - self._centre) / self._scale, np.float32(0))
        return xp.sign(values) * xp.log(1 + xp.minimum(abs(values), 1e30)) / math.log(2)


def _with_amount(tag: str) -> tuple[str, float]:
    """Amounts come in any unit, so they are logarithms, which keep -1, 0 and 1."""
    if ":=" not in tag or not (found := spellings.WITH_AMOUNT.fullmatch(tag)):
        return tag, 1.0
    amount = float(found[2])
    return found[1], math.copysign(math.log2(1 + abs(amount)), amount)
