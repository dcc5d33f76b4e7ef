"""Typed columns, and a table of them."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mixture_agents.data.table_format import LIST_SEPARATOR, without_point

NUMBER, DATE, CATEGORY, VECTOR = "number", "date", "category", "vector"
LEAST_ROWS = 32  # Fewer say little of a column.


@dataclasses.dataclass(frozen=True)
class Column:
    """One column of a table.

    Attributes:
      name: As the run knows it.
      kind: `NUMBER`, `DATE`, `CATEGORY` or `VECTOR`.
      distinct: For numbers, a float64 for each row, with NaN for a missing one. For vectors,
        `[N, W]` float32, where a missing one is all NaN. Otherwise the different texts, with ""
        for a missing one. Dates are in ISO spelling.
      codes: For text, each row's index into `distinct`.
      order: For dates, whether the source put the day or the month first.
      may_be_text: For numbers, whether they came as text, and too few to tell them from codes.
        For vectors, whether they may yet turn out to be lists of ids, of any length.
      is_list: For a category, whether its cells came as lists. Each is then their `joined_tags`.
    """

    name: str
    kind: str
    distinct: np.ndarray
    codes: np.ndarray | None = None
    order: str = "dmy"
    may_be_text: bool = False
    is_list: bool = False

    @classmethod
    def of_texts(cls, name: str, texts: Sequence[str], kind: str = CATEGORY) -> "Column":
        seen: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        codes = np.fromiter(map(seen.__getitem__, texts), np.int32, len(texts))
        return cls(name, kind, np.fromiter(seen, object, len(seen)), codes)

    @property
    def values(self) -> np.ndarray:
        """The value of every row."""
        return self.distinct if self.codes is None else self.distinct[self.codes]

    @property
    def filled(self) -> np.ndarray:
        """Which rows have a value."""
        if self.kind == VECTOR:
            return ~np.isnan(self.distinct).all(axis=1)
        return ~np.isnan(self.distinct) if self.codes is None else (self.distinct != "")[self.codes]

    @property
    def is_constant(self) -> bool:
        values = self.values
        return bool(len(values) and self.filled.all() and (values == values[0]).all())

    @property
    def length(self) -> int:
        """The length of the column's vectors, or 0 if it has none."""
        return self.distinct.shape[1] if self.kind == VECTOR else 0

    def as_tags(self) -> "Column":
        """Turns a column of vectors into one of tags. Any other column is returned as it is."""
        if self.kind != VECTOR:
            return self
        tags = Column.of_texts(self.name, list(map(joined_tags, self.distinct)))
        return dataclasses.replace(tags, is_list=True)

    def with_values(self, values: np.ndarray) -> "Column":
        if self.codes is None:
            return dataclasses.replace(self, distinct=values)
        texts = Column.of_texts(self.name, values.tolist())
        return dataclasses.replace(self, distinct=texts.distinct, codes=texts.codes)

    def gaps(self, rows: int) -> "Column":
        """A column of the same type, with `rows` missing values."""
        if self.codes is None:
            shape = rows, *self.distinct.shape[1:]
            return dataclasses.replace(self, distinct=np.full(shape, np.nan, self.distinct.dtype))
        return dataclasses.replace(self, distinct=np.array([""], object), codes=np.zeros(rows, int))

    def take(self, rows: Any) -> "Column":
        distinct, codes = self.distinct, self.codes
        distinct, codes = (distinct[rows], None) if codes is None else (distinct, codes[rows])
        # `dataclasses.replace` takes three times as long, and a wide table is cut often.
        return Column(
            self.name, self.kind, distinct, codes, self.order, self.may_be_text, self.is_list
        )


@dataclasses.dataclass(frozen=True)
class ColumnType:
    """How to read a column.

    Attributes:
      kind: None takes the kind that the values look like.
      order: For dates, the order of day and month to prefer.
      is_order_fixed: Whether no other order may be tried.
      required: Whether a table that lacks the column is refused.
      is_wordy: Whether the column has held texts, none of which looked like a number.
      utc: For dates, whether a time with a zone is moved to UTC, or keeps its clock.
      may_be_text: For numbers, whether other text is taken too, as the column `text_part(name)`.
        For vectors, whether a list of another length makes them all tags.
      length: For vectors, that of every one.
      is_list: For a category, whether a text such as `["a", "b"]` is tags. None goes by the cells.
    """

    kind: str | None = None
    order: str | None = None
    is_order_fixed: bool = False
    required: bool = True
    is_wordy: bool = False
    utc: bool = True
    may_be_text: bool = False
    length: int = 0
    is_list: bool | None = None


@dataclasses.dataclass(frozen=True)
class Table:
    """Contexts: any number of columns, none at all included, of `rows` rows each."""

    columns: list[Column]
    rows: int

    def take(self, rows: np.ndarray) -> "Table":
        return Table([column.take(rows) for column in self.columns], len(rows))

    def followed_by(self, other: "Table") -> "Table":
        """Appends the other table's rows. A column that one table lacks is missing in its rows."""
        first, last = self.by_name(), other.by_name()
        columns = []
        for name in first | last:
            if name in first and name in last and first[name].length != last[name].length:
                first[name], last[name] = first[name].as_tags(), last[name].as_tags()
            like = first.get(name) or last[name]
            if name in last and last[name].is_list and like.kind == CATEGORY:
                like = last[name]
            parts = (
                own[name] if name in own and own[name].kind == like.kind else like.gaps(table.rows)
                for own, table in ((first, self), (last, other))
            )
            columns.append(like.with_values(np.concatenate([part.values for part in parts])))
        return Table(columns, self.rows + other.rows)

    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}


def joined_tags(entries: Iterable[Any]) -> str:
    """The one text for a set of tags, whatever their order."""
    tags = {each.strip() if isinstance(each, str) else _as_tag(each) for each in entries}
    return LIST_SEPARATOR.join(sorted(tags - {""}))


def _as_tag(entry: Any) -> str:
    text = entry.decode(errors="replace") if isinstance(entry, bytes) else str(entry).lower()
    return "" if entry is None or text in ("nan", "<na>") else without_point(text)


def text_part(name: str) -> str:
    """The category that holds the cells of a column of numbers that are no numbers."""
    return f"{name} (text)"
