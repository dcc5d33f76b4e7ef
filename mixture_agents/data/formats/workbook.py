"""Loads one sheet of a workbook, as the CSV that holds the same values would be."""

import datetime
import itertools
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import python_calamine as calamine

from mixture_agents.data.formats import binary, csv_file, header
from mixture_agents.data.formats.cells import Cells
from mixture_agents.data.formats.header import SplitLine
from mixture_agents.data.table_format import fold, option
from multi_component.errors import UserError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SHEET_XML = re.compile(r"xl/worksheets/[^/]+\.xml")
_ERROR_CELL = re.compile(rb'(<(?:\w+:)?c [^>]*)\bt="e"')
_THROUGH_LAST_ROW = re.compile(rb".*</(\w+:)?row>", re.DOTALL)
_BLOCK_BYTES = 1 << 20
_DAMAGE = (calamine.CalamineError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)


def load(cells: Cells, copy: Path) -> None:
    sheet, warnings = _open_sheet(cells, copy)
    point = cells.form.decimal_separator
    rows = ([_spelt(cell, point) for cell in row] for row in sheet.iter_rows())
    top = list(itertools.islice(rows, 20 * header.WITHIN_LINES))
    lines = (SplitLine.of(number, number + 1, ",", row) for number, row in enumerate(top))
    first = list(itertools.islice(lines, header.WITHIN_LINES))
    head, above = header.among(cells.source, first, lines, cells.anchors)
    cells.warnings = warnings + above
    body = _unmerged(itertools.chain(top[head.stop :], rows), sheet, head.stop)
    quoted = ('","'.join(cell.replace('"', '""') for cell in row) for row in body)
    list(csv_file.load_body(cells, head, (f'"{row}"\n' for row in quoted)))


def _open_sheet(cells: Cells, copy: Path) -> tuple[calamine.CalamineSheet, list[str]]:
    path = cells.source
    try:
        readable = _prepared(path, copy, cells.first_rows is not None)
        with readable.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            return _choose(path, book, cells.form.sheet, cells.anchors)
    except calamine.PasswordError as error:
        raise UserError(f"{path} is locked by a password: save a copy without one.") from error
    except _DAMAGE as error:
        if path.suffix.lower() not in SUFFIXES:
            raise binary.refusal(path, str(binary.kind(path))) from error
        raise UserError(
            f"{path} is cut off, locked or not a workbook ({error}): save it again as .xlsx."
        ) from error


def _choose(
    path: Path, book: calamine.CalamineWorkbook, wanted: str | None, anchors: Sequence[str]
) -> tuple[calamine.CalamineSheet, list[str]]:
    names = [m.name for m in book.sheets_metadata if m.typ == calamine.SheetTypeEnum.WorkSheet]
    for name in (name for name in names if wanted is not None and fold(name) == fold(wanted)):
        if (sheet := book.get_sheet_by_name(name)).start is None:
            raise UserError(f"{path}: the sheet {name!r} is empty.")
        return sheet, []
    filled = [sheet for sheet in map(book.get_sheet_by_name, names) if sheet.start is not None]
    if not filled:
        raise UserError(f"{path} is empty.")
    lacks = "" if wanted is None else f" no sheet {wanted!r}, but"
    if not filled[1:]:
        doubt = f"{path} has{lacks} only {filled[0].name!r}, which is read."
        return filled[0], [doubt] * bool(lacks)
    has = f"{path} has{lacks} the sheets {', '.join(repr(sheet.name) for sheet in filled)}"
    fitting = [sheet for sheet in filled if _names_any(sheet, anchors)]
    if len(fitting) == 1 and wanted is None:
        return fitting[0], [f"{has}. Only {fitting[0].name!r} has the columns, and is read."]
    raise UserError(
        f"{has}: name one, as in {option(f'sheet={(fitting or filled)[0].name!r}')}, or with "
        "items_sheet for a table of items."
    )


def _names_any(sheet: calamine.CalamineSheet, anchors: Sequence[str]) -> bool:
    top = itertools.chain(*itertools.islice(sheet.iter_rows(), header.WITHIN_LINES))
    return not set(map(fold, anchors)).isdisjoint(fold(header.as_name(str(cell))) for cell in top)


def _prepared(path: Path, copy: Path, only_top: bool) -> Path:
    """A copy of an .xlsx file, since the library reads whole sheets, and #N/A as an empty cell."""
    if binary.kind(path) != binary.ZIP:
        return path
    with zipfile.ZipFile(path) as source:
        if not any(map(_SHEET_XML.fullmatch, source.namelist())):
            return path
        with zipfile.ZipFile(copy, "w") as target:
            for name in source.namelist():
                with source.open(name) as old, target.open(name, "w", force_zip64=True) as new:
                    if _SHEET_XML.fullmatch(name):
                        new.writelines(_sheet_xml(old, only_top))
                    else:
                        shutil.copyfileobj(old, new)
    return copy


def _sheet_xml(file: IO[bytes], only_top: bool) -> Iterator[bytes]:
    """The sheet, with its errors as text. Its top is more rows than may come before the header."""
    rest, rows = b"", 0
    while block := file.read(_BLOCK_BYTES):
        rest += block
        if found := _THROUGH_LAST_ROW.match(rest):
            whole, rest = found[0], rest[found.end() :]
            yield _ERROR_CELL.sub(rb'\1t="str"', whole) if b't="e"' in whole else whole
            rows += whole.count(b"row>")
            if only_top and rows > 2 * header.WITHIN_LINES:
                yield b"</%ssheetData></%sworksheet>" % (2 * (found[1] or b"",))
                return
    yield rest


def _unmerged(
    rows: Iterator[list[str]], sheet: calamine.CalamineSheet, start: int
) -> Iterator[list[str]]:
    """A cell that is merged down over several rows is the value of each."""
    left = sheet.start[1] if sheet.start else 0
    continued: dict[int, list[int]] = {}
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        if top >= start and 0 <= column - left < sheet.width:
            for number in range(top + 1, min(bottom, sheet.total_height) + 1):
                continued.setdefault(number, []).append(column - left)
    above: list[str] = []
    for number, row in enumerate(rows, start):
        for column in continued.get(number, ()):
            row[column] = above[column]
        yield (above := row)


def _spelt(cell: Any, point: str) -> str:
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n")
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", point)
    return str(cell).lower()
