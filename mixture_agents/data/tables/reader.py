"""Gives each column of some rows a type, number, date or category, and reads it as that."""

import abc
import dataclasses
import re
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from mixture_agents.data.columns import (
    CATEGORY,
    DATE,
    LEAST_ROWS,
    NUMBER,
    Column,
    ColumnType,
    Table,
    text_part,
)
from mixture_agents.data.table_format import (
    BOOKKEEPING,
    GAP,
    MAX_COLUMNS,
    TableFormat,
    composed,
    if_missing,
    if_text,
    is_index,
    no_such_column,
    option,
)
from mixture_agents.data.tables import dates, identifiers
from multi_component.errors import UserError

_EXACT_IN_FLOAT64 = 2.0**53
_MOST_SHOWN = 10
_EPOCH_NANOSECONDS = (1e18, 2.2e18)


class Reader(abc.ABC):
    """Some rows of a file or of a table in memory. Columns are known by their position.

    Attributes:
      source: What error messages call the rows' origin.
      names: The header.
      form: The user's options.
      rows: How many there are.
      load_warnings: Of rows that the source may have, and that are not among these.
      parsed: The columns that have been read as numbers or dates, in any rows of the source.
    """

    source: object
    names: Sequence[str]
    form: TableFormat
    rows: int
    load_warnings: Sequence[str] = ()
    parsed: set[int]

    @abc.abstractmethod
    def find(self, name: str) -> list[int]:
        """The columns that go by `name`; those spelt exactly so, if there are any."""

    @abc.abstractmethod
    def numbers(self, indices: Sequence[int]) -> list[np.ndarray]:
        """float64 values: NaN for an empty cell or a `GAP`, and infinity for any other text."""

    @abc.abstractmethod
    def text(self, index: int, name: str = "") -> Column:
        """The cells as trimmed text."""

    @abc.abstractmethod
    def cells(self, index: int) -> np.ndarray:
        """The cells as the source has them, with None for an empty one."""

    @abc.abstractmethod
    def lists(self, index: int) -> tuple[list[list[str] | None], np.ndarray]:
        """The different lists of names, with None for an empty cell, and each row's index."""

    @abc.abstractmethod
    def cell(self, index: int, offset: int) -> tuple[int, str]:
        """The number of that row in its source, counting from 1, and the cell as text."""

    @abc.abstractmethod
    def is_numeric(self, index: int) -> bool:
        """Whether there are numbers, and every other cell is empty or a `GAP`."""

    @abc.abstractmethod
    def count_gaps(self, indices: Sequence[int]) -> list[int]:
        """How many of each column's cells spell a `GAP`, in all the rows of the source."""

    @abc.abstractmethod
    def number_fault(self, name: str, text: str, may_be_text: bool = True) -> str:
        """Why a cell is no usable number."""

    def declared_kind(self, index: int) -> str | None:
        """The kind that the source itself gives the column, if any."""
        return None

    def looks_numeric(self, index: int, text: Column) -> bool:
        """Whether a column that is not all numbers is meant to be, and so has a fault."""
        return False

    def is_given_as_text(self, index: int) -> bool:
        """Whether the source tells text from numbers, and has text in that column."""
        return False

    def remedy(self, advice: str) -> str:
        """The end of an error message that advises a `TableFormat` option."""
        return f". Give {advice}"

    def position(self, name: str) -> int:
        found = self.find(name)
        if not found:
            raise no_such_column(self.source, name, self.names)
        if found[1:]:
            raise UserError(f"{self.source} has {len(found)} columns named {name!r}.")
        return found[0]

    def optional(self, name: str) -> int | None:
        """The column's position, if there is one of that name."""
        return self.position(name) if self.find(name) else None

    def refuse(self, index: int, flagged: np.ndarray, fault: Callable[[str], str]) -> None:
        """Raises for the first flagged row, if any. `fault` says what is wrong with its cell."""
        if flagged.any():
            row, text = self.cell(index, int(flagged.argmax()))
            if (name := self.names[index]) not in BOOKKEEPING:
                text = identifiers.masked(name, text)
            where = f"{self.source}, column {name!r}, row {row}"
            raise UserError(f"{where}: {fault(text[:80])}.")

    def check_options(self) -> None:
        """Refuses an option that names no column, which would otherwise pass unnoticed."""
        for name in (*self.form.ignore, *self.form.categories):
            self.position(name)

    def others(self, taken: Collection[int | None]) -> dict[str, ColumnType]:
        """Every other column, but for ignored ones and unnamed ones such as a saved index."""
        left_out = {*taken, *(index for name in self.form.ignore for index in self.find(name))}
        forced = {index for name in self.form.categories for index in self.find(name)}
        return {
            self._known_as(name): ColumnType(
                CATEGORY if index in forced else self.declared_kind(index)
            )
            for index, name in enumerate(self.names)
            if index not in left_out and not is_index(name)
        }

    @property
    def row_warnings(self) -> list[str]:
        """Of rows that were passed over, and of cells that were taken for missing values."""
        counts = zip(parsed := sorted(self.parsed), self.count_gaps(parsed), strict=True)
        gaps = [f"{count:,} in {self.names[index]!r}" for index, count in counts if count]
        listed = ", ".join(gaps[:_MOST_SHOWN]) + ", and more" * bool(gaps[_MOST_SHOWN:])
        said = f"{self.source}: cells such as NA, NaN and NULL are read as missing: {listed}."
        return [*self.load_warnings, *[said] * bool(gaps)]

    def warnings(self) -> list[str]:
        """Of what the source holds that no run will read. Each is a whole sentence."""
        ignored = {index for name in self.form.ignore for index in self.find(name)}
        unnamed = [i for i, name in enumerate(self.names) if is_index(name) and i not in ignored]
        return self.row_warnings + [
            f"{self.source}: column {index + 1} is not used, since "
            + (f"{name!r} is pandas' name for an index" if name else "it has no name")
            + ". If it is a feature, give it a name of its own."
            for index, name in ((index, self.names[index]) for index in self.filled(unnamed))
        ]

    def filled(self, indices: Sequence[int]) -> list[int]:
        """Those of the columns that have any value."""
        return [index for index in indices if self.text(index).filled.any()]

    def numeric(self, indices: Sequence[int]) -> list[int]:
        """Those of the columns for which `is_numeric` holds."""
        return list(filter(self.is_numeric, indices))

    def table(self, types: Mapping[str, ColumnType]) -> Table:
        """Reads those columns. One that is not required, and not there, is left out."""
        at = {
            name: self.position(name) for name, t in types.items() if t.required or self.find(name)
        }
        found = set(self.numeric([index for name, index in at.items() if not types[name].kind]))
        numbers = self._number_columns(
            {name: i for name, i in at.items() if i in found or types[name].kind == NUMBER},
            [name for name in at if types[name].may_be_text],
        )
        for name in (name for name in at if at[name] in found):
            if _are_long_ids(numbers[name].distinct):
                numbers[name] = self.text(at[name], name)
                self.parsed.discard(at[name])
            elif self.rows < LEAST_ROWS and self.is_given_as_text(at[name]):
                numbers[name] = dataclasses.replace(numbers[name], may_be_text=True)
        columns = [numbers.get(name) or self._column(at[name], name, types[name]) for name in at]
        return Table(columns + [numbers[name] for name in numbers if name not in at], self.rows)

    def with_new_columns(
        self, known: Mapping[str, ColumnType], taken: Collection[int | None]
    ) -> tuple[Table, dict[str, str]]:
        """The known columns and every other that can be read; and why the rest cannot."""
        columns, unused = self.table(known).columns, {}
        taken = {*taken, *(self.optional(column.name) for column in columns)}
        room = MAX_COLUMNS - len(known)
        for name, wanted in self.others(taken).items():
            try:
                [column] = self.table({name: wanted}).columns
            except UserError as error:
                unused[name] = str(error).removeprefix(f"{self.source}, column {name!r}, ")
                continue
            if room <= 0:
                unused[name] = (
                    f"The run has {MAX_COLUMNS:,} columns, which is the limit: start a new run."
                )
            elif _without_gaps(column).filled.any():  # Gaps alone do not tell its type.
                columns.append(column)
                room -= 1
            elif self.rows >= LEAST_ROWS:
                unused[name] = f"it is empty in the {self.rows:,} rows looked at."
        return Table(columns, self.rows), unused

    def check_still_text(self, types: Mapping[str, ColumnType]) -> None:
        """Numbers in the place of a run's categories would all pass as unseen ones."""
        forced = {index for name in self.form.categories for index in self.find(name)}
        for name, wanted in types.items():
            index = self.optional(name) if wanted.is_wordy else None
            if index is None or index in forced or self.is_given_as_text(index):
                continue
            if self.is_numeric(index):
                fault = "is a number, but the run knows text there"
                fault += self.remedy(option(f"categories={[name]}") + " if it is")
                self.refuse(index, self.text(index).filled, lambda t, f=fault: f"{t!r} {f}")  # type: ignore[misc]

    def _known_as(self, name: str) -> str:
        return name if composed(name) in self.names else composed(name)

    def _column(self, index: int, name: str, wanted: ColumnType) -> Column:
        if wanted.kind == CATEGORY:
            return self.text(index, name)
        if wanted.kind == DATE:
            return self._dates(index, _without_gaps(self._date_text(index, name)), wanted)
        text = self.text(index, name)
        present = _without_gaps(text)
        if 2 * _count_dates(present) > present.filled.sum():
            return self._dates(index, present, wanted)
        if self.looks_numeric(index, text):
            return self._number_columns({name: index})[name]
        return text

    def _date_text(self, index: int, name: str) -> Column:
        return self.text(index, name)

    def _number_columns(
        self, at: Mapping[str, int], may_be_text: Collection[str] = ()
    ) -> dict[str, Column]:
        columns = {}
        for (name, index), values in zip(at.items(), self.numbers(list(at.values())), strict=True):
            if name in may_be_text and np.isinf(values).any():
                texts = np.where(np.isinf(values), self.text(index).values, "")
                columns[text_part(name)] = Column.of_texts(text_part(name), texts.tolist())
                values = np.where(np.isinf(values), np.nan, values)
            self.refuse(index, np.isinf(values), lambda t, n=name: self.number_fault(n, t))  # type: ignore[misc]
            columns[name] = Column(name, NUMBER, values)
        return columns

    def _dates(self, index: int, text: Column, wanted: ColumnType) -> Column:
        """Takes the order of day and month that reads the most, unless `wanted` fixes it."""
        assert text.codes is not None
        self.parsed.add(index)
        name, counts = text.name, np.bincount(text.codes, minlength=len(text.distinct))
        given = self.form.date_order or (wanted.order if wanted.is_order_fixed else None)
        orders = [given] if given else dates.ORDERS
        readings = {order: dates.to_iso(text.distinct, order, wanted.utc) for order in orders}
        read = {order: counts[iso != ""].sum() for order, iso in readings.items()}
        order = max(readings, key=lambda each: (read[each], each == wanted.order))
        self.refuse(
            index,
            ((readings[order] == "") & (text.distinct != ""))[text.codes],
            lambda t: f"{t!r} is not a date" + self.remedy(f"{if_missing(t)}, or {if_text(name)}"),
        )
        if read.get("dmy") == read.get("mdy") and wanted.order is None:
            remedy = self.remedy(option("date_order='dmy'") + f" or 'mdy', or {if_text(name)}")
            self.refuse(
                index,
                (readings["dmy"] != readings["mdy"])[text.codes],
                lambda cell: f"{cell!r} may have the day or the month first{remedy}",
            )
        return dataclasses.replace(text, kind=DATE, distinct=readings[order], order=order)


def _without_gaps(column: Column) -> Column:
    if column.kind != CATEGORY:
        return column
    is_gap = re.compile(GAP).fullmatch
    distinct = np.array(["" if is_gap(cell) else cell for cell in column.distinct], object)
    return dataclasses.replace(column, distinct=distinct)


def _are_long_ids(values: np.ndarray) -> bool:
    """Whether these numbers have more digits than a float64 holds, and are not timestamps."""
    values = np.abs(values[~np.isnan(values)])
    if not len(values) or np.median(values) < _EXACT_IN_FLOAT64:
        return False
    low, high = _EPOCH_NANOSECONDS
    is_varied = len(set(values)) > max(len(values), LEAST_ROWS) / 2
    return not (low < values.min() and values.max() < high and is_varied)


def _count_dates(text: Column) -> int:
    """How many cells are dates. A spread is tried first, to spare a long text column the parse."""
    filled = text.values[text.filled]
    spread = [cell for cell in filled[:: max(1, len(filled) // 200)] if dates.may_be_date(cell)]
    if not spread or not _are_dates(np.array(spread, object)).any():
        return 0
    return int(_are_dates(text.distinct)[text.codes].sum())


def _are_dates(cells: np.ndarray) -> np.ndarray:
    return np.any([dates.to_iso(cells, order) != "" for order in dates.ORDERS], axis=0)
