"""Finds a table's header, and a CSV's separator, among its first lines and past any titles."""

import collections
import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from mixture_agents.data.table_format import FORMULA, MAX_LINE_BYTES, fold, no_such_column
from multi_component.errors import UserError

WITHIN_LINES = 50
_SEPARATORS = ",;\t|"


@dataclasses.dataclass(frozen=True)
class SplitLine:
    """The cells of `lines[start:stop]`, tidied as names are. A sheet's row is one line."""

    start: int
    stop: int
    separator: str
    names: list[str]

    @classmethod
    def of(cls, start: int, stop: int, separator: str, cells: Iterable[str]) -> "SplitLine":
        return cls(start, stop, separator, list(map(as_name, cells)))

    @property
    def fullness(self) -> int:
        """The number of filled cells, less the first, since an index column has no name."""
        return sum(map(bool, self.names[1:]))


def as_name(cell: str) -> str:
    name = " ".join(filter(None, map(str.strip, cell.split("\n"))))
    return re.sub(f"^'({FORMULA})", r"\1", name) if name[:1] == "'" else name


def csv_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def in_text(path: Path, lines: list[str], anchors: Sequence[str]) -> tuple[SplitLine, list[str]]:
    """As `among`, for a CSV's first lines."""
    splits = [
        list(itertools.takewhile(lambda row: row.start < WITHIN_LINES, _split(lines, separator)))
        for separator in _SEPARATORS
    ]
    later = (row for separator in _SEPARATORS for row in _split(lines, separator))
    if not anchors:  # A cell with a list such as a|b|c must not decide.
        splits = [max(splits, key=_regularity)]
    return among(path, list(itertools.chain(*splits)), later, anchors)


def among(
    path: Path, first: list[SplitLine], later: Iterable[SplitLine], anchors: Sequence[str]
) -> tuple[SplitLine, list[str]]:
    """The first of the fullest rows that name an anchor, and a warning of any row above it.

    `later` rows only serve to say that the header comes too late.
    """
    wanted = set(map(fold, anchors))

    def is_header(row: SplitLine) -> bool:
        return not wanted.isdisjoint(map(fold, row.names)) if wanted else any(row.names)

    def fullest(rows: list[SplitLine]) -> SplitLine:
        return max(rows, key=lambda row: (row.fullness, -row.start))

    if headers := list(filter(is_header, first)):
        return fullest(headers), _rows_above(path, fullest(headers), first)
    filled = [row for row in first if any(row.names)]
    least = fullest(filled).fullness if filled else 0
    for row in (row for row in later if row.fullness >= least and is_header(row)):
        raise UserError(
            f"{path}, line {row.start + 1}: the header must be within the first {WITHIN_LINES} "
            "lines. Delete those above it."
        )
    if not filled:
        raise UserError(f"{path} is empty, at least in its first {WITHIN_LINES} lines.")
    raise no_such_column(path, anchors[0], fullest(filled).names)


def _split(lines: list[str], separator: str) -> Iterator[SplitLine]:
    """A title may have any quotes, so only a well-formed row goes on over several lines."""
    start = 0
    while start < len(lines):
        rows = csv_rows(map(lines.__getitem__, range(start, len(lines))), separator, strict=True)
        try:
            cells, stop = next(rows), start + rows.line_num  # type: ignore[attr-defined]
        except csv.Error:
            cells, stop = next(csv_rows(lines[start : start + 1], separator)), start + 1
        yield SplitLine.of(start, stop, separator, cells)
        start = stop


def _regularity(rows: list[SplitLine]) -> tuple[int, int]:
    """How many rows a separator cuts into the same number of cells, and that number."""
    widths = collections.Counter(len(row.names) for row in rows if any(row.names))
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 1))


def _rows_above(path: Path, header: SplitLine, rows: list[SplitLine]) -> list[str]:
    above = [
        row.start + 1
        for row in rows
        if row.start < header.start
        and row.separator == header.separator
        and 2 * row.fullness > header.fullness
    ]
    return [
        f"{path}: the header is taken to be line {header.start + 1}, so line {line} and any "
        "others above it are not read."
        for line in above[:1]
    ]
