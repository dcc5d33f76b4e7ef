"""Reads which of a log's decisions were the holdout's, and how large that was at the time.

The share is at the end of `policy_version`, so a reward that comes after it has changed is still
weighed by the share that its decision was made under.
"""

import dataclasses
import re
from collections.abc import Collection

import numpy as np

from mixture_agents.data.table_format import VERSION, fold, without_point
from mixture_agents.data.tables.reader import Reader

HOLDOUT, DEFAULT_ACTION = "holdout", "default_action"
_SHARE = re.compile(r"v\d+-[0-9a-f]{8}-h(0|1|0\.\d+|\d(\.\d+)?e-\d+)")
_FLAGS = {"true": 1.0, "1": 1.0, "false": 0.0, "0": 0.0, "": np.nan}


def in_version(share: float | None) -> str:
    return "" if share is None else f"-h{share:g}"


@dataclasses.dataclass(frozen=True)
class HoldoutColumns:
    """Where a log has `holdout` and `default_action`, and the share if a row does not say."""

    at: int | None = None
    default_at: int | None = None
    share: float = np.nan

    @classmethod
    def find(
        cls, reader: Reader, features: Collection[str], share: float | None
    ) -> "HoldoutColumns":
        """Finds the two columns. They are features unless the run or the log has a holdout."""
        if share is None and np.isnan(_shares(reader)).all():
            return cls()
        own = set(map(fold, features))
        at, default_at = (
            None if n in own else reader.optional(n) for n in (HOLDOUT, DEFAULT_ACTION)
        )
        return cls(at, default_at, np.nan if share is None else share)

    def read(self, reader: Reader) -> tuple[np.ndarray, np.ndarray] | tuple[None, None]:
        """Whether each row was in the holdout; and its share, NaN for a row of neither group."""
        if self.at is None:
            return None, None
        text = reader.text(self.at)
        flags = np.array([_FLAGS.get(without_point(t.lower()), -1) for t in text.distinct])
        flags, shares = flags[text.codes], _shares(reader)
        reader.refuse(self.at, flags < 0, "{!r} is neither true nor false".format)
        return flags == 1, np.where(np.isnan(shares), self.share, shares) + 0 * flags


def _shares(reader: Reader) -> np.ndarray:
    if (index := reader.optional(VERSION)) is None:
        return np.full(reader.rows, np.nan)
    text = reader.text(index)
    found = map(_SHARE.fullmatch, text.distinct)
    return np.array([float(each[1]) if each else np.nan for each in found])[text.codes]
