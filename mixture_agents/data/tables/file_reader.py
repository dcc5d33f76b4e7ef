"""Reads the columns of a file that `table_file` has loaded, in SQL."""

import functools
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mixture_agents.data.columns import CATEGORY, Column
from mixture_agents.data.formats.table_file import Cells
from mixture_agents.data.table_format import (
    GAP,
    TableFormat,
    fold,
    if_missing,
    if_text,
    option,
    split_list,
)
from mixture_agents.data.tables import units
from mixture_agents.data.tables.reader import Reader

_LOOKS_LIKE_A_NUMBER = r"[-+−(]?[$€£]? ?[-+]?[\d.,'’ \x{a0}\x{202f}]*\d ?[%$€£)-]?"  # noqa: RUF001
_SECONDS = r"(\d:\d\d):\d\d(?:[.,]\d+)?"


class FileReader(Reader):
    """Reads from `query`: SQL for some of the cells' rows, with their `rowid`."""

    def __init__(self, path: Path, cells: Cells, form: TableFormat, query: str = "cells") -> None:
        self.source, self.names, self.form = path, cells.names, form
        self._cells, self._query, self.load_warnings = cells, query, cells.warnings
        self.parsed = cells.parsed

    @functools.cached_property
    def rows(self) -> int:  # type: ignore[override]
        return self._cells.database.execute(f"SELECT count(*) FROM {self._query}").fetchall()[0][0]

    def find(self, name: str) -> list[int]:
        return self._cells.find(name)

    def declared_kind(self, index: int) -> str | None:
        return CATEGORY if index in self._cells.categories else None

    def check_options(self) -> None:
        ignored = [name for name in self.form.ignore if fold(name) not in self._cells.left_out]
        for name in (*ignored, *self.form.categories):
            self.position(name)

    def filled(self, indices: Sequence[int]) -> list[int]:
        if not indices:
            return []
        query = f"SELECT {', '.join(f'count(c{index})' for index in indices)} FROM cells"
        return list(itertools.compress(indices, self._cells.database.execute(query).fetchall()[0]))

    def numbers(self, indices: Sequence[int]) -> list[np.ndarray]:
        self.parsed.update(indices)
        parsed = ", ".join(
            f"{self._number(i)} AS n{i}, {_is_missing(i)} AS e{i}" for i in set(indices)
        )
        values = ", ".join(
            f"CASE WHEN e{i} THEN 'nan'::DOUBLE WHEN abs(n{i}) < 3.4e38 THEN n{i} "
            "ELSE 'inf'::DOUBLE END"
            for i in indices
        )
        query = f"SELECT {values} FROM (SELECT {parsed} FROM {self._query})"
        return list(self._cells.database.sql(query).fetchnumpy().values()) if indices else []

    def text(self, index: int, name: str = "") -> Column:
        return self._text(f"c{index}", name)

    def cells(self, index: int) -> np.ndarray:
        rows = self._cells.database.execute(f"SELECT c{index} FROM {self._query}").fetchall()
        return np.array([cell for (cell,) in rows], object)

    def lists(self, index: int) -> tuple[list[list[str] | None], np.ndarray]:
        text = self.text(index)
        assert text.codes is not None
        return [split_list(cell) if cell else None for cell in text.distinct], text.codes

    def cell(self, index: int, offset: int) -> tuple[int, str]:
        query = f"SELECT rowid, c{index} FROM {self._query} ORDER BY 1 LIMIT 1 OFFSET {offset}"
        row, text = self._cells.database.execute(query).fetchall()[0]
        return row + 1, text or ""

    def is_numeric(self, index: int) -> bool:
        return bool(self.numeric([index]))

    def numeric(self, indices: Sequence[int]) -> list[int]:
        if not indices:
            return []
        tests = (
            f"bool_and(if({_is_missing(i)}, NULL, {self._number(i)} IS NOT NULL))" for i in indices
        )
        query = f"SELECT {', '.join(tests)} FROM {self._query}"
        return list(itertools.compress(indices, self._cells.database.execute(query).fetchall()[0]))

    def count_gaps(self, indices: Sequence[int]) -> list[int]:
        if not indices:
            return []
        counts = (f"count(if({_is_missing(i)}, c{i}, NULL))" for i in indices)
        return list(
            self._cells.database.execute(f"SELECT {', '.join(counts)} FROM cells").fetchall()[0]
        )

    def looks_numeric(self, index: int, text: Column) -> bool:
        if units.are_too_varied(text) and units.example(text):
            return True
        filled, lookalikes = self._census(index, self._query)
        if lookalikes and 2 * lookalikes <= filled:  # One word for "no value" may fill most cells.
            distinct = f"(SELECT DISTINCT c{index} FROM {self._query})"
            filled, lookalikes = self._census(index, distinct)
        return 2 * lookalikes > filled

    def number_fault(self, name: str, text: str, may_be_text: bool = True) -> str:
        is_number = re.fullmatch(r"[-+]?(inf(inity)?|[\d.]+e\+?\d+|\d+)", text.lower())
        fault = f"{text!r} is not finite in float32" if is_number else f"{text!r} is not a number"
        otherwise = f", or give {if_text(name)}" if may_be_text else ""
        if not re.fullmatch(r"[-+]?[\d.,]*\d", text, re.ASCII) or is_number:
            is_marked = re.search(r"\d", text) and not re.search(r"[^\W\d]|#", text)  # As in (5).
            if is_marked or units.unit_of(text):
                return f"{fault}. Save the column as plain numbers, such as -1234.5{otherwise}"
            return f"{fault}. Give {if_missing(text)}" + f", or {if_text(name)}" * may_be_text
        if "," in text:
            marks = option("decimal_separator=','") + " or " + option("thousands_separator=','")
            return f"{fault}. Give {marks} to say what the comma means{otherwise}"
        mark = option("thousands_separator='.'")
        return f"{fault}. Give {mark} if the point groups thousands{otherwise}"

    def _date_text(self, index: int, name: str) -> Column:
        """Seconds are not used, and without them far fewer cells differ."""
        return self._text(rf"regexp_replace(c{index}, '{_SECONDS}', '\1')", name)

    def _text(self, cell: str, name: str) -> Column:
        cell, sql = f"coalesce({cell}, '')", self._cells.database.sql
        distinct = sql(f"SELECT DISTINCT {cell} v FROM {self._query} ORDER BY v").fetchnumpy()
        rank = f"(dense_rank() OVER (ORDER BY {cell}) - 1)::INTEGER"
        codes = sql(f"SELECT {rank} AS v FROM {self._query} ORDER BY rowid").fetchnumpy()
        return Column(name, CATEGORY, np.asarray(distinct["v"], object), np.asarray(codes["v"]))

    def _census(self, index: int, query: str) -> tuple[int, int]:
        """How many cells are filled, and how many are numbers or look so."""
        filled, lookalikes = self._cells.database.execute(
            f"SELECT count(c{index}), count_if({self._number(index)} IS NOT NULL OR "
            f"regexp_full_match(c{index}, $1)) FROM {query} WHERE NOT {_is_missing(index)}",
            [_LOOKS_LIKE_A_NUMBER],
        ).fetchall()[0]
        return filled, lookalikes or 0

    def _number(self, index: int) -> str:
        """SQL for the cell as a number, or NULL. Thousands must come in whole groups."""
        cell, point = f"c{index}", self.form.decimal_separator
        if index not in self._cells.typed:
            if mark := self.form.thousands_separator[:1]:
                group = rf"[-+]?\d{{1,3}}(\x{{{ord(mark):x}}}\d{{3}})+([{point}]\d*)?"
                bare = f"replace({cell}, chr({ord(mark)}), '')"
                cell = f"if(regexp_full_match({cell}, '{group}'), {bare}, {cell})"
            if point == ",":
                cell = f"translate({cell}, ',.', '.?')"
        return f"try_cast(if(contains({cell}, '_'), NULL, {cell}) AS DOUBLE)"


def _is_missing(index: int) -> str:
    """SQL for whether the cell is empty or a `GAP`. One that starts with a digit is passed over."""
    is_gap = f"coalesce(regexp_full_match(c{index}, '{GAP}'), true)"
    return f"if(c{index} BETWEEN '0' AND ':', false, {is_gap})"
