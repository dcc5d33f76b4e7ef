"""Gives each column of a file a type, number, date or category, and reads it as that."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from mixture_agents.data import dates
from mixture_agents.data.table_file import Cells
from mixture_agents.data.table_format import TableFormat, no_such_column, option
from multi_component.errors import UserError

NUMBER, DATE, CATEGORY = "number", "date", "category"
_LOOKS_LIKE_A_NUMBER = r"[-+−(]?[$€£]? ?[-+]?[\d.,'’ \x{a0}\x{202f}]*\d ?[%$€£)-]?"  # noqa: RUF001
_INDEX = re.compile(r"__index_level_\d+__|Unnamed: \d+")
_SECONDS = r"(\d:\d\d):\d\d(?:[.,]\d+)?"


@dataclasses.dataclass(frozen=True)
class Column:
    """Numbers are float32, with NaN for a missing cell. Text is `distinct[codes]`, with "".

    Dates are text in ISO spelling, and `order` says how the file spelt them.
    """

    name: str
    kind: str
    distinct: np.ndarray
    codes: np.ndarray | None = None
    order: str = "dmy"

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.distinct[rows if self.codes is None else self.codes[rows]]


@dataclasses.dataclass(frozen=True)
class Reader:
    """Reads columns from `source`: SQL for some of the cells' rows, with their `rowid`."""

    path: Path
    cells: Cells
    form: TableFormat
    source: str = "cells"

    def position(self, name: str) -> int:
        found = self.cells.find(name)
        if not found:
            raise no_such_column(self.path, name, self.cells.names)
        if found[1:]:
            raise UserError(f"{self.path} has {len(found)} columns named {name!r}.")
        return found[0]

    def features(self, taken: set[int]) -> dict[str, Mapping]:
        """Every other column, but for ignored ones and unnamed ones such as a saved index."""
        ignored = () if self.cells.paths else self.form.ignore  # Records are loaded without them.
        left_out = {*taken, *map(self.position, ignored)}
        forced = {*map(self.position, self.form.categories), *self.cells.categories}
        return {
            name: {"kind": CATEGORY} if index in forced else {}
            for index, name in enumerate(self.cells.names)
            if index not in left_out and name and not _INDEX.fullmatch(name)
        }

    def columns(self, expected: Mapping[str, Mapping]) -> list[Column]:
        """Each `{name: {"kind", ...}}` as that kind or, with no kind, as what it looks like."""
        names = [name for name, wanted in expected.items() if wanted.get("kind") == NUMBER]
        known = dict(zip(names, self._numbers(names), strict=True))
        return [known.get(name) or self._column(name, expected[name]) for name in expected]

    def numbers(self, indices: Sequence[int]) -> list[np.ndarray]:
        """float64 values: NaN for an empty cell, and infinity for one that float32 cannot hold."""
        parsed = ", ".join(f"{self._number(i)} AS n{i}, c{i} IS NULL AS e{i}" for i in set(indices))
        values = ", ".join(
            f"CASE WHEN e{i} THEN 'nan'::DOUBLE WHEN abs(n{i}) < 3.4e38 THEN n{i} "
            "ELSE 'inf'::DOUBLE END"
            for i in indices
        )
        query = f"SELECT {values} FROM (SELECT {parsed} FROM {self.source})"
        return list(self.cells.database.sql(query).fetchnumpy().values()) if indices else []

    def text(self, index: int, name: str, cell: str | None = None) -> Column:
        cell = f"coalesce({cell or f'c{index}'}, '')"
        distinct = self.cells.database.sql(
            f"SELECT DISTINCT {cell} v FROM {self.source} ORDER BY v"
        )
        codes = self._fetch(f"(dense_rank() OVER (ORDER BY {cell}) - 1)::INTEGER")
        return Column(name, CATEGORY, np.asarray(distinct.fetchnumpy()["v"], object), codes)

    def census(self, index: int) -> tuple[int, int, int]:
        """How many cells are filled, how many are numbers, and how many at least look so."""
        number = self._number(index)
        return self.cells.database.execute(
            f"SELECT count(c{index}), count({number}), count_if({number} IS NOT NULL OR "
            f"regexp_full_match(c{index}, $1)) FROM {self.source}",
            [_LOOKS_LIKE_A_NUMBER],
        ).fetchall()[0]

    def refuse(
        self, index: int, name: str, flagged: np.ndarray, fault: Callable[[str], str]
    ) -> None:
        """Raises for the first flagged row, if any. `fault` says what is wrong with its cell."""
        for offset in np.flatnonzero(flagged)[:1]:
            query = f"SELECT rowid, c{index} FROM {self.source} ORDER BY 1 LIMIT 1 OFFSET {offset}"
            row, text = self.cells.database.execute(query).fetchall()[0]
            where = f"{self.path}, column {name!r}, row {row + 1}"
            raise UserError(f"{where}: {fault((text or '')[:80])}.")

    def _column(self, name: str, wanted: Mapping) -> Column:
        index, kind = self.position(name), wanted.get("kind")
        if kind == CATEGORY:
            return self.text(index, name)
        if kind == DATE:  # Seconds are not used, and without them far fewer cells differ.
            text = self.text(index, name, rf"regexp_replace(c{index}, '{_SECONDS}', '\1')")
            return self._dates(index, text, wanted)
        filled, numbers, lookalikes = self.census(index)
        if filled and numbers == filled:
            return self._numbers([name])[0]
        text = self.text(index, name)
        if 2 * _count_dates(text) > filled:
            return self._dates(index, text, wanted)
        if lookalikes and 2 * lookalikes <= filled:  # One word for "no value" may fill most cells.
            distinct = f"(SELECT DISTINCT c{index} FROM {self.source})"
            filled, _, lookalikes = dataclasses.replace(self, source=distinct).census(index)
        return self._numbers([name])[0] if lookalikes and 2 * lookalikes > filled else text

    def _number(self, index: int) -> str:
        """SQL for the cell as a number, or NULL. Thousands must come in whole groups."""
        cell, point = f"c{index}", self.form.decimal_separator
        if index not in self.cells.typed:
            if mark := self.form.thousands_separator[:1]:
                group = rf"[-+]?\d{{1,3}}(\x{{{ord(mark):x}}}\d{{3}})+([{point}]\d*)?"
                bare = f"replace({cell}, chr({ord(mark)}), '')"
                cell = f"if(regexp_full_match({cell}, '{group}'), {bare}, {cell})"
            if point == ",":
                cell = f"translate({cell}, ',.', '.?')"
        return f"try_cast(if(contains({cell}, '_'), NULL, {cell}) AS DOUBLE)"

    def _numbers(self, names: Sequence[str]) -> list[Column]:
        indices, columns = [self.position(name) for name in names], []
        for index, name, values in zip(indices, names, self.numbers(indices), strict=True):
            self.refuse(index, name, np.isinf(values), functools.partial(number_fault, name))
            columns.append(Column(name, NUMBER, values.astype(np.float32)))
        return columns

    def _dates(self, index: int, text: Column, wanted: Mapping) -> Column:
        """Takes the order of day and month that reads the most, unless `wanted` has it settled."""
        assert text.codes is not None
        counts, cells = np.bincount(text.codes), tf.constant(text.distinct, tf.string)
        given = self.form.date_order or wanted.get("settled")
        orders = [given] if given else ["dmy", "mdy"]
        readings = {order: dates.parse(cells, order).iso().numpy() for order in orders}
        read = {order: counts[iso != b""].sum() for order, iso in readings.items()}
        order = max(orders, key=lambda each: (read[each], each == wanted.get("order")))
        self.refuse(
            index,
            text.name,
            ((readings[order] == b"") & (text.distinct != ""))[text.codes],
            lambda cell: f"{cell!r} is not a date. Give {_either(text.name, cell)}",
        )
        if read.get("dmy") == read.get("mdy") and "order" not in wanted:
            remedy = option("date_order='dmy'") + f" or 'mdy', or {_if_text(text.name)}"
            self.refuse(
                index,
                text.name,
                (readings["dmy"] != readings["mdy"])[text.codes],
                lambda cell: f"{cell!r} may have the day or the month first. Give {remedy}",
            )
        return Column(text.name, DATE, readings[order], text.codes, order)

    def _fetch(self, expression: str) -> np.ndarray:
        query = f"SELECT {expression} AS v FROM {self.source} ORDER BY rowid"
        return np.asarray(self.cells.database.sql(query).fetchnumpy()["v"])


def number_fault(name: str, text: str, may_be_text: bool = True) -> str:
    """Why a cell is no usable number, and the option that would settle it."""
    is_number = re.fullmatch(r"[-+]?(nan|inf(inity)?|[\d.]+e\+?\d+|\d+)", text.lower())
    fault = f"{text!r} is not finite in float32" if is_number else f"{text!r} is not a number"
    otherwise = f", or give {_if_text(name)}" if may_be_text else ""
    if not re.fullmatch(r"[-+]?[\d.,]*\d", text, re.ASCII) or is_number:
        if re.search(r"\d", text) and not re.search(r"[^\W\d]|#", text):  # As in $5, (5) or 5%.
            return f"{fault}. Save the column as plain numbers, such as -1234.5{otherwise}"
        return f"{fault}. Give {_either(name, text) if may_be_text else _if_missing(text)}"
    if "," in text:
        marks = option("decimal_separator=','") + " or " + option("thousands_separator=','")
        return f"{fault}. Give {marks} to say what the comma means{otherwise}"
    mark = option("thousands_separator='.'")
    return f"{fault}. Give {mark} if the point groups thousands{otherwise}"


def _count_dates(text: Column) -> int:
    """How many cells are dates. A spread is tried first, to spare a long text column the parse."""
    assert text.codes is not None
    filled = text.distinct[text.codes[(text.distinct != "")[text.codes]]]
    if not _are_dates(filled[:: max(1, len(filled) // 200)]).any():
        return 0
    return int(_are_dates(text.distinct)[text.codes].sum())


def _are_dates(cells: np.ndarray) -> np.ndarray:
    day_first, month_first = (dates.parse(tf.constant(cells, tf.string), o) for o in ("dmy", "mdy"))
    return (day_first.valid | month_first.valid).numpy()


def _if_missing(text: str) -> str:
    return f"{option(f'missing={[text]}')} if that means no value"


def _if_text(name: str) -> str:
    return f"{option(f'categories={[name]}')} if the column is text"


def _either(name: str, text: str) -> str:
    return f"{_if_missing(text)}, or {_if_text(name)}"
