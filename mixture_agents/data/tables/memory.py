"""Reads the columns of a table in memory, as those of a file are read."""

import contextlib
import datetime
import decimal
import functools
import math
import numbers
import sys
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from mixture_agents.data import cell_text
from mixture_agents.data.columns import Column
from mixture_agents.data.table_format import TableFormat, fold, split_list, without_point
from mixture_agents.data.tables import list_columns
from mixture_agents.data.tables.frames import Frame, is_sequence
from mixture_agents.data.tables.reader import Reader
from multi_component.errors import UserError

_NUMBERS = (numbers.Real, decimal.Decimal, datetime.timedelta)
_DURATIONS = (datetime.timedelta, np.timedelta64)
_BOOLEANS = (bool, np.bool_)
_PLAIN_NUMBERS = {float, int, np.float64, type(None)}
_PLAIN = _PLAIN_NUMBERS | {str, np.str_, bool}


class MemoryReader(Reader):
    """None, NaN and their kin are missing values. Text that spells a number counts as one.

    A duration is its number of seconds.
    """

    def __init__(self, frame: Frame, source: str, form: TableFormat) -> None:
        super().__init__(source, frame.names, frame.rows, form)
        self._read, self.categories = functools.cache(frame.read), frame.categories

    def cells(self, index: int) -> np.ndarray:
        return self._read(index)

    def cell(self, index: int, offset: int) -> tuple[int, str]:
        return offset + 1, " ".join(str(self.cells(index)[offset]).split())

    def lists(self, index: int) -> tuple[list[list[str] | None], np.ndarray]:
        seen: dict[tuple[str, ...] | None, int] = {}
        codes = [seen.setdefault(_names(cell), len(seen)) for cell in self.cells(index)]
        return [None if names is None else list(names) for names in seen], np.array(codes, int)

    def has_lists(self, index: int) -> bool:
        if (values := self.cells(index)).dtype != object:
            return False
        cells = values.tolist()
        return not _PLAIN.issuperset(map(type, cells)) and any(map(_is_list, cells))

    def _entries(self, index: int) -> tuple[list[Any], np.ndarray]:
        if not self.has_lists(index):
            return super()._entries(index)
        texts = (c if _is_nest(c) else spelt(c).strip() for c in self.cells(index).tolist())
        texts = ("" if type(c) is str and fold(c) in self._missing else c for c in texts)
        cells = [list_columns.parsed(c) if type(c) is str else c for c in texts]
        return cells, np.arange(self.rows)

    def count_gaps(self, index: int) -> int:
        cells = values.tolist() if (values := self.cells(index)).dtype.kind in "OUT" else ()
        return sum(1 for cell in cells if isinstance(cell, str) and cell_text.is_gap(cell.strip()))

    def is_numeric(self, index: int) -> bool:
        first = self.cells(index)[:100]
        if math.inf in map(self._number, first[:1]) or {*map(type, first.tolist())} & {*_BOOLEANS}:
            return False  # That spares most text a pass over every cell.
        return super().is_numeric(index)

    def looks_numeric(self, index: int) -> bool:
        """Numbers that the caller gave as numbers, most of the cells, with something else."""
        if set(map(type, cells := self.cells(index).tolist())) <= {str, np.str_}:
            return False
        given = [cell for cell in cells if not is_missing(cell)]
        real = sum(isinstance(v, _NUMBERS) and not isinstance(v, _BOOLEANS) for v in given)
        return bool(given) and 2 * real >= len(given)

    def is_given_as_text(self, index: int) -> bool:
        return any(isinstance(cell, str) for cell in self.cells(index)[:100])

    def _text(self, index: int) -> Column:
        values = self.cells(index)
        if (kind := values.dtype.kind) in "Mm":
            values = values.astype("datetime64[s]") if kind == "M" else _seconds(values)
        cells = values.tolist()
        if kind == "O" and not set(map(type, cells)) <= {str, np.str_, type(None)}:
            self._refuse_lists(index)
            cells = list(map(spelt, cells))
        raw = Column.of_texts("", cells)
        texts = [(cell if type(cell) is str else spelt(cell)).strip() for cell in raw.distinct]
        return cell_text.respelt(raw, cell_text.encodable(texts))

    def _refuse_lists(self, index: int) -> None:
        nested = list(map(_is_nest, self.cells(index)))
        self.refuse(index, np.array(nested), "{} is not one number, text or date".format)

    def _numbers(self, index: int) -> np.ndarray:
        if (kind := (values := self.cells(index)).dtype.kind) in "iufb":
            return np.asarray(values, np.float64)
        if kind in "Mm":
            return _seconds(values) if kind == "m" else np.where(np.isnat(values), np.nan, np.inf)
        if set(map(type, cells := values.tolist())) <= _PLAIN_NUMBERS:
            with contextlib.suppress(OverflowError):
                return np.array(cells, np.float64)
        return np.fromiter(map(self._number, cells), np.float64, len(cells))

    def _number(self, cell: Any) -> float:
        if isinstance(cell, str):
            return cell_text.number(cell.strip(), self._missing)
        if is_missing(cell):
            return math.nan
        try:
            cell = _seconds(cell) if isinstance(cell, _DURATIONS) else cell
            return math.inf if is_sequence(cell) else float(cell)
        except (TypeError, ValueError, OverflowError):
            return math.inf


def arm_name(value: Any) -> str:
    """The text that stands for an arm, in a run and in its files."""
    if is_sequence(value) or isinstance(value, Mapping) or not (name := spelt(value).strip()):
        raise UserError(f"An arm's name must be text or a number; got {value!r:.80}.")
    return name


def _is_list(cell: Any) -> bool:
    return is_sequence(cell) or isinstance(cell, Set)


def _is_nest(cell: Any) -> bool:
    return _is_list(cell) or isinstance(cell, Mapping)


def _names(cell: Any) -> tuple[str, ...] | None:
    if _is_list(cell):
        return tuple(map(arm_name, cell))
    return tuple(split_list(text)) if (text := spelt(cell).strip()) else None


def _seconds(durations: Any) -> Any:
    if isinstance(durations, datetime.timedelta):
        return durations / datetime.timedelta(seconds=1)
    if np.datetime_data(durations.dtype)[0] in "YM":  # NumPy divides these only once they are cast.
        durations = durations.astype("timedelta64[s]")
    return durations / np.timedelta64(1, "s")


def spelt(cell: Any) -> str:
    """A cell as text; empty if it is missing."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if is_missing(cell):
        return ""
    if isinstance(cell, _DURATIONS):
        cell = float(_seconds(cell))
    return str(cell).lower() if isinstance(cell, _BOOLEANS) else without_point(str(cell))


def is_missing(cell: Any) -> bool:
    if cell is None or isinstance(cell, float | np.floating | np.datetime64 | np.timedelta64):
        return cell is None or bool(cell != cell)
    pandas = sys.modules.get("pandas")  # Another thread may be partway through importing it.
    return pandas is not None and (
        cell is getattr(pandas, "NA", None) or cell is getattr(pandas, "NaT", None)
    )
