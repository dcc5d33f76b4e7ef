"""Gives each column of some rows a type, such as number or category, and reads it as that."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mixture_agents.data import cell_text
from mixture_agents.data.columns import (
    CATEGORY,
    DATE,
    LEAST_ROWS,
    NUMBER,
    VECTOR,
    Column,
    ColumnType,
    Table,
    text_part,
)
from mixture_agents.data.table_format import (
    BOOKKEEPING,
    LARGEST,
    MAX_COLUMNS,
    Header,
    TableFormat,
    composed,
    fold,
    if_missing,
    if_text,
    is_index,
    option,
    split_list,
)
from mixture_agents.data.tables import dates, identifiers, list_columns
from multi_component.errors import UserError

_EXACT_IN_FLOAT64 = 2.0**53
_MOST_SHOWN = 10
_EPOCH_NANOSECONDS = (1e18, 2.2e18)


class Reader(Header, abc.ABC):
    """Some `rows` of a file or of a table in memory. Columns are known by their position.

    Attributes:
      categories: The columns that the source itself declares to be categories.
      load_warnings: Of rows that the source may have, and that are not among these.
      parsed: The columns that have been read as numbers or dates, in any rows of the source.
    """

    categories: Collection[int]
    load_warnings: Sequence[str] = ()

    def __init__(self, source: object, names: Sequence[str], rows: int, form: TableFormat) -> None:
        self.source, self.names, self.rows, self.form = source, names, rows, form
        self.parsed, self._texts = set[int](), dict[int, Column]()
        self._missing = set(map(fold, form.missing))

    @abc.abstractmethod
    def _numbers(self, index: int) -> np.ndarray:
        """As in `numbers`, of any size."""

    @abc.abstractmethod
    def _text(self, index: int) -> Column:
        """The cells as trimmed text."""

    @abc.abstractmethod
    def cells(self, index: int) -> np.ndarray:
        """The cells as the source has them."""

    @abc.abstractmethod
    def cell(self, index: int, offset: int) -> tuple[int, str]:
        """The number of that row in its source, counting from 1, and the cell as text."""

    @abc.abstractmethod
    def count_gaps(self, index: int) -> int:
        """How many cells spell a missing value, as `NA` does, in all the rows of the source."""

    @abc.abstractmethod
    def looks_numeric(self, index: int) -> bool:
        """Whether a column that is not all numbers is meant to be, and so has a fault."""

    @abc.abstractmethod
    def has_lists(self, index: int) -> bool:
        """Whether the source tells lists from text, and has any in that column."""

    def is_given_as_text(self, index: int) -> bool:
        """Whether the source tells text from numbers, and has text in that column."""
        return False

    def number_fault(self, name: str, text: str, may_be_text: bool = True) -> str:
        return f"{text!r} is not a finite number"

    def remedy(self, advice: str) -> str:
        """The end of an error message that advises a `TableFormat` option."""
        return ""

    def has_values(self, index: int) -> bool:
        return bool(self.text(index).filled.any())

    def numbers(self, indices: Sequence[int]) -> list[np.ndarray]:
        """float64 values: NaN for no value, and infinity for any other that is no float32."""
        self.parsed.update(indices)
        columns = map(self._numbers, indices)
        return [np.where(np.abs(own) > LARGEST, np.inf, own) for own in columns]

    def numbers_or_booleans(self, index: int) -> np.ndarray:
        """`numbers`, where a file's true and false are 1 and 0, as they are in memory."""
        [values] = self.numbers([index])
        if np.isinf(values).any():
            words = self.text(index)
            lowered = np.array([word.lower() for word in words.distinct], object)
            for word, value in (("false", 0), ("true", 1)):
                values = np.where((lowered == word)[words.codes], value, values)
        return values

    def text(self, index: int, name: str = "") -> Column:
        """The cells as trimmed text, with "" for no value."""
        if not (text := self._texts.get(index)):
            text = self._text(index)
            if self._missing:
                texts = ["" if fold(t) in self._missing else t for t in text.distinct]
                text = cell_text.respelt(text, texts)
            self._texts[index] = text
        return Column(name, CATEGORY, text.distinct, text.codes)

    def lists(self, index: int) -> tuple[list[list[str] | None], np.ndarray]:
        """The different lists of names, with None for an empty cell, and each row's index."""
        text = self.text(index)
        return [split_list(t) if t else None for t in text.distinct], np.asarray(text.codes)

    def is_numeric(self, index: int) -> bool:
        """Whether there are numbers, and every other cell has no value."""
        sizes = np.abs(self._numbers(index))
        return not (sizes > LARGEST).any() and not np.isnan(sizes).all()

    def refuse(self, index: int, flagged: np.ndarray, fault: Callable[[str], str]) -> None:
        """Raises for the first flagged row, if any. `fault` says what is wrong with its cell."""
        if flagged.any():
            row, text = self.cell(index, int(flagged.argmax()))
            if (name := self.names[index]) not in BOOKKEEPING:
                text = identifiers.masked(name, text)
            raise UserError(f"{self.source}, column {name!r}, row {row}: {fault(text[:80])}.")

    def others(self, taken: Collection[int | None]) -> dict[str, ColumnType]:
        """Every other column, but for ignored ones and unnamed ones such as a saved index."""
        left_out = {*taken, *self._all_named(self.form.ignore)}
        texts = {*self.categories, *self._all_named(self.form.categories)}
        return {
            self._known_as(name): ColumnType(CATEGORY if index in texts else None)
            for index, name in enumerate(self.names)
            if index not in left_out and not is_index(name)
        }

    @property
    def row_warnings(self) -> list[str]:
        """Warnings about skipped rows, and about cells that were read as missing."""
        counts = ((self.names[index], self.count_gaps(index)) for index in sorted(self.parsed))
        gaps = [f"{count:,} in {name!r}" for name, count in counts if count]
        listed = ", ".join(gaps[:_MOST_SHOWN]) + ", and more" * bool(gaps[_MOST_SHOWN:])
        said = f"{self.source}: cells such as NA, NaN and NULL are read as missing: {listed}."
        return [*self.load_warnings, *[said] * bool(gaps)]

    def warnings(self) -> list[str]:
        """Warnings, as whole sentences, about what the source holds and no run will read."""
        ignored = self._all_named(self.form.ignore)
        return self.row_warnings + [
            f"{self.source}: column {index + 1} is not used, since "
            + (f"{name!r} is pandas' name for an index" if name else "it has no name")
            + ". If it is a feature, give it a name of its own."
            for index, name in enumerate(self.names)
            if is_index(name) and index not in ignored and self.has_values(index)
        ]

    def table(self, types: Mapping[str, ColumnType]) -> Table:
        """Reads those columns. One that is not required, and not there, is left out."""
        at = {
            name: self.position(name) for name, t in types.items() if t.required or self.find(name)
        }
        columns = {name: self._column(index, name, types[name]) for name, index in at.items()}
        for name in (name for name in at if types[name].may_be_text and types[name].kind == NUMBER):
            if (is_text := np.isinf(self.numbers([at[name]])[0])).any():
                texts = np.where(is_text, self.text(at[name]).values, "").tolist()
                columns[text_part(name)] = Column.of_texts(text_part(name), texts)
        return Table(list(columns.values()), self.rows)

    def with_new_columns(
        self, known: Mapping[str, ColumnType], taken: Collection[int | None]
    ) -> tuple[Table, dict[str, str]]:
        """The known columns and every other that can be read; and why the rest cannot."""
        columns, unused = self.table(known).columns, {}
        taken = {*taken, *(self.optional(column.name) for column in columns)}
        most = MAX_COLUMNS - len(known) + len(columns)
        for name, wanted in self.others(taken).items():
            try:
                column = self._column(self.position(name), name, wanted)
            except UserError as error:
                unused[name] = str(error).removeprefix(f"{self.source}, column {name!r}, ")
                continue
            present = cell_text.without_gaps(column) if column.kind == CATEGORY else column
            if len(columns) >= most:
                limit = f"{MAX_COLUMNS:,} columns, which is the limit"
                unused[name] = f"The run has {limit}: start a new run."
            elif present.filled.any():  # Gaps alone do not tell its type.
                columns.append(column)
            elif self.rows >= LEAST_ROWS:
                unused[name] = f"it is empty in the {self.rows:,} rows looked at."
        return Table(columns, self.rows), unused

    def check_still_text(self, types: Mapping[str, ColumnType]) -> None:
        """Refuses numbers in a column of categories, where they would all be unknown values."""
        exempt = {None, *self._all_named(self.form.categories)}
        for name in (n for n, t in types.items() if t.is_wordy and self.optional(n) not in exempt):
            if not self.is_given_as_text(index := self.position(name)) and self.is_numeric(index):
                fault = "is a number, but the run knows text there"
                fault += self.remedy(option(f"categories={[name]}") + " if it is")
                self.refuse(index, self.text(index).filled, lambda t, f=fault: f"{t!r} {f}")  # type: ignore[misc]

    def _all_named(self, names: Sequence[str]) -> set[int]:
        return {index for name in names for index in self.find(name)}

    def _known_as(self, name: str) -> str:
        return name if name.isascii() or composed(name) in self.names else composed(name)

    def _column(self, index: int, name: str, wanted: ColumnType) -> Column:
        if self._is_listed(index, wanted):
            return self._lists(index, name, wanted)
        if (kind := wanted.kind or self._kind_of(index)) != NUMBER:
            return self._dates(index, name, wanted) if kind == DATE else self.text(index, name)
        values = self.numbers_or_booleans(index)
        if wanted.may_be_text:
            values[np.isinf(values)] = np.nan
        self.refuse(index, np.isinf(values), functools.partial(self.number_fault, name))
        is_unsure = not wanted.kind and self.rows < LEAST_ROWS and self.is_given_as_text(index)
        return Column(name, NUMBER, values, may_be_text=is_unsure)

    def _is_listed(self, index: int, wanted: ColumnType) -> bool:
        if wanted.kind in (NUMBER, DATE, VECTOR):
            return wanted.kind == VECTOR
        if wanted.is_list or self.has_lists(index):
            return True
        is_open = wanted.is_list is None and not self.is_numeric(index)
        return is_open and list_columns.are_printed(self.text(index))

    def _entries(self, index: int) -> tuple[list[Any], np.ndarray]:
        """The different cells as lists, or else as texts, and each row's index."""
        text = self.text(index)
        return list(map(list_columns.parsed, text.distinct)), np.asarray(text.codes)

    def _lists(self, index: int, name: str, wanted: ColumnType) -> Column:
        cells, codes = self._entries(index)

        def refuse(flagged: np.ndarray, fault: str) -> None:
            remedy = self.remedy(option(f"categories={[name]}") + " if they are tags")
            self.refuse(index, flagged[codes], lambda text: f"{text[:40]!r} {fault}{remedy}")

        return list_columns.read(name, cells, wanted, refuse).take(codes)

    def _kind_of(self, index: int) -> str:
        if self.is_numeric(index):
            return CATEGORY if _are_long_ids(self._numbers(index)) else NUMBER
        if dates.are_most(self.text(index)):
            return DATE
        return NUMBER if self.looks_numeric(index) else CATEGORY

    def _dates(self, index: int, name: str, wanted: ColumnType) -> Column:
        """Takes the order of day and month that reads the most, unless `wanted` fixes it."""
        self.parsed.add(index)
        text = dates.shortened(self.text(index, name))
        counts = np.bincount(np.asarray(text.codes), minlength=len(text.distinct))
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


def _are_long_ids(values: np.ndarray) -> bool:
    """Whether these numbers have more digits than a float64 holds, and are not timestamps."""
    values = np.abs(values[~np.isnan(values)])
    if values.max() < _EXACT_IN_FLOAT64 or np.median(values) < _EXACT_IN_FLOAT64:
        return False
    low, high = _EPOCH_NANOSECONDS
    is_varied = len(set(values)) > max(len(values), LEAST_ROWS) / 2
    return not (low < values.min() and values.max() < high and is_varied)
