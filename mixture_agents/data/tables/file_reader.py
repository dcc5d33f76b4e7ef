"""Reads some rows of a file that `table_file` has loaded."""

import re

import numpy as np

from mixture_agents.data import cell_text
from mixture_agents.data.columns import Column
from mixture_agents.data.formats.cells import Cells
from mixture_agents.data.table_format import fold, if_missing, if_text, option
from mixture_agents.data.tables import units
from mixture_agents.data.tables.reader import Reader
from multi_component.caching import cached_property

_NUMBER = r"[-+]?(inf(inity)?|[\d.]+e[-+]?\d+|\d+)"
_LOOKALIKE = rf"(?ai){_NUMBER}|[-+−(]?[$€£]? ?[-+]?[\d.,'’ \xa0\u202f]*\d ?[%$€£)-]?"  # noqa: RUF001


class FileReader(Reader):
    """Reads a loaded file's rows at `places`, which must be sorted. The default is all."""

    def __init__(self, cells: Cells, places: np.ndarray | None = None) -> None:
        self._cells, self._places = cells, np.arange(cells.rows) if places is None else places
        super().__init__(cells.source, cells.names, len(self._places), cells.form)
        self.paths, self.categories = cells.paths, cells.categories
        self.load_warnings, self.parsed = cells.warnings, cells.parsed

    def check_options(self) -> None:
        """Refuses an option that names no column, which would otherwise pass unnoticed."""
        ignored = [name for name in self.form.ignore if fold(name) not in self._cells.left_out]
        for name in (*ignored, *self.form.categories):
            self.position(name)

    def cells(self, index: int) -> np.ndarray:
        return self.text(index).values

    def cell(self, index: int, offset: int) -> tuple[int, str]:
        return self._places[offset] + 1, self.cells(index)[offset]

    def count_gaps(self, index: int) -> int:
        return sum(part.gaps[index] for part in self._cells.parts)

    def has_lists(self, index: int) -> bool:
        return index in self._cells.listed

    def has_values(self, index: int) -> bool:
        return any(part.has_values[index] for part in self._cells.parts)

    def looks_numeric(self, index: int) -> bool:
        if units.are_too_varied(text := self.text(index)) and units.example(text):
            return True
        text, look = cell_text.without_gaps(text), re.compile(_LOOKALIKE).fullmatch
        is_alike = np.array([bool(look(cell)) for cell in text.distinct], bool)[text.codes]
        is_alike |= np.isfinite(self._numbers(index))
        _, firsts = np.unique(np.asarray(text.codes), return_index=True)
        # Among the rows, or among the different cells: one word for "no value" may fill most rows.
        return any(2 * is_alike[at].sum() > text.filled[at].sum() for at in (slice(None), firsts))

    def number_fault(self, name: str, text: str, may_be_text: bool = True) -> str:
        is_number = re.fullmatch(_NUMBER, text.lower())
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

    def remedy(self, advice: str) -> str:
        return f". Give {advice}"

    def _numbers(self, index: int) -> np.ndarray:
        return self._all_numbers[index]

    def _text(self, index: int) -> Column:
        return self._cells.text(index, self._places)

    @cached_property
    def _all_numbers(self) -> np.ndarray:
        return self._cells.numbers(self._places)
