"""Loads a CSV, and names every row that would otherwise be lost."""

import collections
import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Iterable, Iterator

import numpy as np

from mixture_agents.data import cell_text
from mixture_agents.data.formats import header, text_file
from mixture_agents.data.formats.cells import Cells
from mixture_agents.data.formats.header import SplitLine
from mixture_agents.data.formats.parts import Dialect, Part
from mixture_agents.data.table_format import MAX_COLUMNS, MAX_LINE_BYTES, fold
from multi_component.errors import UserError

_HEAD_LINES = header.WITHIN_LINES + 4 * MAX_COLUMNS  # Each name may be wrapped over a few lines.
# A cell with this many rows in it is refused. Fewer may be a text that looks like rows.
_SURELY_SWALLOWED = 10
_UNNAMED_KEPT = 100
_QUOTING = 'Delete it; or put the cell in quotes, and write each quote inside as ""'


def load(cells: Cells) -> None:
    head, cells.warnings = header.in_text(cells.source, list(_head(cells)), cells.anchors)
    swallowed = [
        found
        for part in load_body(cells, head, _body(cells, head))
        for found in _swallowed_rows(cells, part, head.separator)
    ]
    for count, row, name in sorted(swallowed, key=lambda found: (-found[0], found[1]))[:1]:
        where = f"{cells.source}, column {name!r}, row {row}"
        if count >= _SURELY_SWALLOWED and cells.names[1:]:
            fault = f"a stray quote swallows the next {count:,} rows"
            raise UserError(f"{where}: {fault}. {_QUOTING}.")
        cells.warnings.append(
            f"{where}: the cell has {count + 1:,} lines that look like rows. Is its quote stray?"
        )


def load_body(cells: Cells, head: SplitLine, blocks: Iterable[str]) -> Iterator[Part]:
    """Loads the rows under the header, and yields each part that has a quote."""
    cells.check_width(head.names)
    # A spreadsheet may save thousands of empty columns. DuckDB passes over those, if they are.
    last = max(index for index, name in enumerate(head.names) if name)
    cells.names, lines, repeats = head.names[: last + _UNNAMED_KEPT], head.stop, []
    # Not `parallel = false`, with which DuckDB drops what follows an open quote without a word.
    dialect = Dialect(len(cells.names), cells.form, head.separator, "store_rejects = true", True)
    for text, part in cells.filling(blocks, dialect):
        _refuse_rejects(cells, text, head.separator, lines)
        rows = _repeated_headers(cells, part)
        part.leave_out(rows)
        repeats += [cells.rows + row + 1 for row in rows]
        lines += text.count("\n")
        yield from [part] * ('"' in text)
    if repeats:
        cells.warnings.append(
            f"{cells.source}: {len(repeats):,} of its rows repeat the header, and are skipped. The "
            f"first is row {repeats[0]}."
        )


def _head(cells: Cells) -> Iterator[str]:
    size = 0
    for number, line in itertools.islice(text_file.lines(cells.source, cells.form), _HEAD_LINES):
        if (size := size + len(line) * (number > header.WITHIN_LINES)) > MAX_LINE_BYTES:
            return
        yield line


def _body(cells: Cells, head: SplitLine) -> Iterator[str]:
    for number, block in text_file.blocks(cells.source, cells.form):
        skipped = max(0, head.stop + 1 - number)
        yield from block.split("\n", skipped)[skipped:]


def _refuse_rejects(cells: Cells, text: str, separator: str, lines_above: int) -> None:
    rejects = cells.scratch.database.execute(
        "SELECT line, error_type, error_message FROM reject_errors "
        "WHERE error_type NOT LIKE '% COLUMNS' OR trim(csv_line, ?) != '' ORDER BY line LIMIT 1",
        [f" \t\r\n{separator}"],
    )
    for row, kind, message in rejects.fetchall():
        line, following = (_first_line_of(text, separator, n) for n in (row, row + 1))
        if "UNQUOTED" in kind:
            fault = f"a quote opens a cell, and none closes it at the cell's end. {_QUOTING}"
        elif "LINE SIZE" in kind:
            fault = text_file.too_long("the row, which may start with a stray quote,")
        elif following - line > _SURELY_SWALLOWED:
            fault = f"a stray quote swallows the next {following - line - 1:,} lines. {_QUOTING}"
        else:
            fault = (
                f"{message.rstrip('.')}. Give the row a cell for each column, with quotes around "
                "any that holds the separator; or delete the line, if it is a note"
            )
        raise text_file.at(cells.source, lines_above + line, fault)


def _first_line_of(text: str, separator: str, row: int) -> int:
    """The line on which DuckDB's `row` starts. Its rows may be empty, or have several lines."""
    with contextlib.suppress(csv.Error):
        rows = header.csv_rows(io.StringIO(text), separator)
        collections.deque(itertools.islice(rows, row - 1), maxlen=0)
        return rows.line_num + 1  # type: ignore[attr-defined]
    return row


def _swallowed_rows(cells: Cells, part: Part, separator: str) -> Iterator[tuple[int, int, str]]:
    """Finds cells in which two stray quotes have enclosed whole rows."""
    for index in sorted(part.worded):
        column = part.text(index)
        for code, cell in enumerate(column.distinct.tolist()):
            count = "\n" in cell and len(re.findall("\n+", cell))
            if count and cell.count(separator) == (len(cells.names) - 1) * count:
                row = cells.rows + int(np.argmax(column.codes == code)) + 1
                yield count, row, cells.names[index]


def _repeated_headers(cells: Cells, part: Part) -> list[int]:
    """Finds the rows that repeat the header, as in files that were joined.

    A header of numbers alone is not looked for, since a real row might equal it.
    """
    named = {index: fold(name) for index, name in enumerate(cells.names) if name}
    names = list(named.values())
    words = sum(math.isinf(cell_text.number(name, ())) for name in names)
    if len(named) < 2 or len(part.worded) < words or not any(map(str.isalpha, "".join(names))):
        return []
    rows = np.flatnonzero(np.isinf(part.numbers()[list(named)]).sum(axis=0) >= words)
    spelt: list[np.ndarray] = []
    for index in named:
        if not len(rows):
            return []
        column = part.text(index, rows)
        own = np.array([fold(header.as_name(cell)) for cell in column.distinct], object)
        is_name = np.isin(own, names)[column.codes]
        rows, spelt = rows[is_name], [each[is_name] for each in (*spelt, own[column.codes])]
    found = dict(zip(rows.tolist(), map(list, zip(*spelt, strict=True)), strict=True))
    for row in (row for row, own in found.items() if own != names and sorted(own) == sorted(names)):
        raise UserError(
            f"{cells.source}, row {cells.rows + row + 1}: the header is repeated, with its columns "
            "in another order. Put the joined files' columns in one order."
        )
    return [row for row, own in found.items() if own == names]
