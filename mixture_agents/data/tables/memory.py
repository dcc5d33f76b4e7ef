"""Reads the columns of a table in memory, as those of a file are read."""

import datetime
import decimal
import functools
import math
import numbers
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any

import numpy as np

from mixture_agents.data.columns import CATEGORY, Column
from mixture_agents.data.table_format import GAP, TableFormat, fold, split_list, without_point
from mixture_agents.data.tables.frames import Frame, is_sequence
from mixture_agents.data.tables.reader import Reader
from mixture_agents.data.tables.source import Result, names_in_lists
from multi_component.errors import UserError

_LARGEST = 3.4e38  # Of float32.
_NUMBERS = (numbers.Real, decimal.Decimal, datetime.timedelta)
_DURATIONS = (datetime.timedelta, np.timedelta64)
_BOOLEANS = (bool, np.bool_)


class MemoryReader(Reader):
    """None, NaN and their kin are missing values. Text that spells a number counts as one.

    A duration is its number of seconds.
    """

    def __init__(self, frame: Frame, source: str, form: TableFormat) -> None:
        self.source, self.names, self.form, self.rows = source, frame.names, form, frame.rows
        self._values, self._categories = functools.cache(frame.read), frame.categories
        self.parsed = set()
        self._missing = {"", *map(fold, form.missing)}
        self._positions: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            self._positions.setdefault(fold(name), []).append(index)

    def find(self, name: str) -> list[int]:
        alike = self._positions.get(fold(name), [])
        return [index for index in alike if self.names[index] == name] or list(alike)

    def declared_kind(self, index: int) -> str | None:
        return CATEGORY if index in self._categories else None

    def numbers(self, indices: Sequence[int]) -> list[np.ndarray]:
        self.parsed.update(indices)
        columns = list(map(self._values, indices))
        if self.rows == 1 and columns and all(values.dtype == object for values in columns):
            return list(self._numbers(np.concatenate(columns))[:, None])  # A request: in one pass.
        return list(map(self._numbers, columns))

    def text(self, index: int, name: str = "") -> Column:
        values = self._values(index)
        if values.dtype.kind == "M":
            values = values.astype("datetime64[s]")
        cells = (_seconds(values) if values.dtype.kind == "m" else values).tolist()
        if values.dtype == object and not set(map(type, cells)) <= {str, np.str_, type(None)}:
            nested = np.array([is_sequence(cell) or isinstance(cell, Mapping) for cell in cells])
            self.refuse(index, nested, lambda text: f"{text} is not one number, text or date")
            cells = list(map(spelt, cells))
        raw = Column.of_texts(name, cells)
        # Half an emoji, which JSON allows, becomes a question mark.
        texts = [spelt(cell).strip().encode(errors="replace").decode() for cell in raw.distinct]
        tidy = Column.of_texts(name, ["" if fold(t) in self._missing else t for t in texts])
        return tidy.take(raw.codes)

    def cells(self, index: int) -> np.ndarray:
        return self._values(index)

    def lists(self, index: int) -> tuple[list[list[str] | None], np.ndarray]:
        seen: dict[tuple[str, ...] | None, int] = {}
        codes = [seen.setdefault(_names(cell), len(seen)) for cell in self._values(index)]
        return [None if names is None else list(names) for names in seen], np.array(codes, int)

    def cell(self, index: int, offset: int) -> tuple[int, str]:
        return offset + 1, " ".join(str(self._values(index)[offset]).split())

    def is_numeric(self, index: int) -> bool:
        values = self._values(index)
        if values.dtype.kind in "bM" or any(isinstance(v, _BOOLEANS) for v in values[:100]):
            return False
        if np.isinf(self._numbers(values[:1])).any():  # Spares most text a pass over every cell.
            return False
        parsed = self._numbers(values)
        return not np.isnan(parsed).all() and not np.isinf(parsed).any()

    def looks_numeric(self, index: int, text: Column) -> bool:
        """Numbers that the caller gave as numbers, most of the cells, with something else."""
        if set(map(type, cells := self._values(index).tolist())) <= {str, np.str_}:
            return False
        given = [cell for cell in cells if not is_missing(cell)]
        real = sum(isinstance(v, _NUMBERS) and not isinstance(v, _BOOLEANS) for v in given)
        return bool(given) and 2 * real >= len(given)

    def count_gaps(self, indices: Sequence[int]) -> list[int]:
        return [
            sum(isinstance(cell, str) and bool(re.fullmatch(GAP, cell.strip())) for cell in cells)
            for cells in (v if v.dtype.kind in "OUT" else () for v in map(self._values, indices))
        ]

    def is_given_as_text(self, index: int) -> bool:
        return any(isinstance(cell, str) for cell in self._values(index)[:100])

    def number_fault(self, name: str, text: str, may_be_text: bool = True) -> str:
        return f"{text!r} is not a finite number"

    def remedy(self, advice: str) -> str:
        return ""

    def _numbers(self, values: np.ndarray) -> np.ndarray:
        if values.dtype.kind in "iufb":
            parsed = values.astype(np.float64)
        elif values.dtype.kind == "m":
            parsed = _seconds(values)
        elif values.dtype.kind == "M":
            parsed = np.where(np.isnat(values), np.nan, np.inf)
        elif set(map(type, cells := values.tolist())) <= {float, np.float64, type(None)}:
            parsed = np.array(cells, np.float64)
        else:
            parsed = np.array([self._number(cell) for cell in cells], np.float64)
        parsed[np.abs(parsed) > _LARGEST] = np.inf
        return parsed

    def _number(self, cell: Any) -> float:
        if isinstance(cell, str):
            if fold(cell) in self._missing:
                return math.nan
            if "_" in cell or not any(map(str.isdigit, cell)):  # `float` takes 1_0, nan and inf.
                return math.nan if re.fullmatch(GAP, cell.strip()) else math.inf
        elif is_missing(cell):
            return math.nan
        elif isinstance(cell, _DURATIONS):
            return float(_seconds(cell))
        elif is_sequence(cell):
            return math.inf
        try:
            return float(cell)
        except (TypeError, ValueError, OverflowError):
            return math.inf


class MemorySource:
    """A `Source` of one chunk, which is also its sample."""

    offers = None
    is_file = False

    def __init__(self, frame: Frame, name: str, form: TableFormat) -> None:
        self.new_paths: dict[str, str] = {}
        self.sample, self.rows = MemoryReader(frame, name, form), frame.rows

    def map(self, function: Callable[[Reader, int], Result], width: int) -> Iterator[Result]:
        yield function(self.sample, 0)

    def distinct(self, index: int, in_lists: bool, most: int) -> list[str]:
        if in_lists:
            return names_in_lists(self, index, most)
        return [text for text in self.sample.text(index).distinct if text][:most]

    def close(self) -> None:
        """It holds nothing open."""


def arm_name(value: Any) -> str:
    """The text that stands for an arm, in a run and in its files."""
    if is_sequence(value) or isinstance(value, Mapping) or not (name := spelt(value).strip()):
        raise UserError(f"An arm's name must be text or a number; got {value!r:.80}.")
    return name


def _names(cell: Any) -> tuple[str, ...] | None:
    if is_sequence(cell) or isinstance(cell, Set):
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
    pandas = sys.modules.get("pandas")
    return pandas is not None and (cell is pandas.NA or cell is pandas.NaT)
