"""Loads a CSV, and names every row that would otherwise be lost."""

import collections
import contextlib
import csv
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from mixture_agents.data.formats import header, text_file
from mixture_agents.data.formats.header import Row
from mixture_agents.data.formats.store import Store, literal
from mixture_agents.data.table_format import MAX_COLUMNS, MAX_LINE_BYTES, fold
from multi_component.errors import UserError

_HEAD_LINES = header.WITHIN_LINES + 4 * MAX_COLUMNS  # Each name may be wrapped over a few lines.
_SURELY_SWALLOWED = 10  # Rows. A few lines of one text may happen to look like rows.
_COLUMNS_COMPARED, _UNNAMED_KEPT = 8, 100
_QUOTING = 'Delete it; or put the cell in quotes, and write each quote inside as ""'


def load(store: Store, anchors: Sequence[str], spool: Path) -> tuple[list[str], list[str]]:
    """Returns the columns' names, and warnings."""
    head, warnings = header.in_text(store.path, _head(store), anchors)
    store.check_width(head.names)
    # A spreadsheet may save thousands of empty columns. DuckDB passes over those, if they are.
    last = max(index for index, name in enumerate(head.names) if name)
    head = dataclasses.replace(head, names=head.names[: last + _UNNAMED_KEPT])
    lines, has_quotes = _write_body(store, head, spool)
    warnings += load_body(store, head, spool)
    if has_quotes and len(store.database.table("cells")) < lines:
        warnings += _swallowed_rows(store, head)
    return head.names, warnings


def load_body(store: Store, head: Row, spool: Path) -> list[str]:
    """Loads the rows under the header, which are in `spool`, and returns warnings."""
    width, options = len(head.names), f"delim = {literal(head.separator)}, store_rejects = true"
    # Not `parallel = false`, with which DuckDB drops what follows an open quote without a word.
    source = store.read_spool(spool, width, options)
    store.fill(source, [f"#{index + 1}" for index in range(width)], escaped=True)
    rejects = store.database.execute(
        "SELECT line, error_type, error_message FROM reject_errors "
        "WHERE error_type NOT LIKE '% COLUMNS' OR trim(csv_line, ?) != '' ORDER BY line LIMIT 1",
        [f" \t\r\n{head.separator}"],
    ).fetchall()
    for row, kind, message in rejects:
        line, following = (_first_line_of(spool, head.separator, n) for n in (row, row + 1))
        raise text_file.at(store.path, head.stop + line, _fault(kind, message, following - line))
    return _drop_repeated_headers(store, head.names)


def _head(store: Store) -> list[str]:
    lines, room = [], MAX_LINE_BYTES
    for number, line in itertools.islice(text_file.lines(store.path, store.form), _HEAD_LINES):
        room -= len(line) * (number > header.WITHIN_LINES)
        if room < 0:
            break
        lines.append(line)
    return lines


def _write_body(store: Store, head: Row, spool: Path) -> tuple[int, bool]:
    """Copies what follows the header. Returns its number of lines, and whether it has a quote."""
    lines, has_quotes, text = 0, False, ""
    with spool.open("w", encoding="utf-8", newline="") as file:
        for text in _first_rows(store, head) if store.first_rows else _body(store, head):
            file.write(text)
            lines, has_quotes = lines + text.count("\n"), has_quotes or '"' in text
    return lines + (not text.endswith("\n")), has_quotes


def _body(store: Store, head: Row) -> Iterator[str]:
    for number, block in text_file.blocks(store.path, store.form):
        skipped = max(0, head.stop + 1 - number)
        yield from block.split("\n", skipped)[skipped:]


def _first_rows(store: Store, head: Row) -> Iterator[str]:
    """Whole rows, though a cell has several lines. The loading reports any fault in them."""
    lines = (line for number, line in text_file.lines(store.path, store.form) if number > head.stop)
    parsed, copied = itertools.tee(lines)
    rows, room = header.csv_rows(parsed, head.separator), 5 * MAX_LINE_BYTES
    with contextlib.suppress(csv.Error):
        for cells in itertools.islice(rows, store.first_rows):
            if (room := room - sum(map(len, cells)) - 10 * len(cells)) < 0:
                break
    return itertools.islice(copied, rows.line_num)  # type: ignore[attr-defined]


def _first_line_of(spool: Path, separator: str, row: int) -> int:
    """DuckDB counts rows, empty ones too, and a row may have several lines."""
    with spool.open(encoding="utf-8", newline="\n") as file, contextlib.suppress(csv.Error):
        rows = header.csv_rows(file, separator)
        collections.deque(itertools.islice(rows, row - 1), maxlen=0)
        return rows.line_num + 1  # type: ignore[attr-defined]
    return row


def _fault(kind: str, message: str, lines: int) -> str:
    if "UNQUOTED" in kind:
        return f"a quote opens a cell, and none closes it at the cell's end. {_QUOTING}"
    if "LINE SIZE" in kind:
        return text_file.too_long("the row, which may start with a stray quote,")
    if lines > _SURELY_SWALLOWED:
        return f"a stray quote swallows the next {lines - 1:,} lines. {_QUOTING}"
    return (
        f"{message.rstrip('.')}. Give the row a cell for each column, with quotes around any that "
        "holds the separator; or delete the line, if it is a note"
    )


def _swallowed_rows(store: Store, head: Row) -> list[str]:
    """Two stray quotes make one cell of the rows between them, with all their separators."""
    width, cell = len(head.names), "COLUMNS(*)"
    separators = f"strlen({cell}) - strlen(replace({cell}, {literal(head.separator)}, ''))"
    rows = f"len(regexp_extract_all({cell}, '\\n+'))"
    swallowed = f"if({separators} = {width - 1} * {rows}, {rows}, 0)"
    found = store.database.execute(
        f"SELECT max(if(contains({cell}, chr(10)), [{swallowed}, -rowid], NULL)) FROM cells"
    ).fetchall()[0]
    (count, row), name = max(zip([f or [0, 0] for f in found], head.names, strict=True))
    where = f"{store.path}, column {name!r}, row {1 - row}"
    if count >= _SURELY_SWALLOWED and width > 1:
        raise UserError(f"{where}: a stray quote swallows the next {count:,} rows. {_QUOTING}.")
    doubt = f"{where}: the cell has {count + 1:,} lines that look like rows. Is its quote stray?"
    return [doubt] if count else []


def _drop_repeated_headers(store: Store, names: list[str]) -> list[str]:
    """Files that were joined keep their headers. One of numbers alone might be a row."""
    named = {index: fold(name) for index, name in enumerate(names) if name}
    if len(named) < 2 or not any(letter.isalpha() for name in names for letter in name):
        return []
    listed = ", ".join(str(literal(name.lower())) for name in names if name)
    plain = [index for index in named if names[index].isascii()] or list(named)
    is_name = " AND ".join(
        f"(contains(c{index}, chr(10)) OR lower(c{index}) IN ({listed}))"
        for index in plain[-_COLUMNS_COMPARED:]
    )
    columns, repeats = ", ".join(f"c{index}" for index in named), []
    found = store.database.execute(f"SELECT rowid, {columns} FROM cells WHERE {is_name}")
    for row, *cells in iter(found.fetchone, None):
        spelt = [fold(header.as_name(cell or "")) for cell in cells]
        if spelt == list(named.values()):
            repeats.append(row)
        elif sorted(spelt) == sorted(named.values()):
            raise UserError(
                f"{store.path}, row {row + 1}: the header is repeated, with its columns in another "
                "order. Put the joined files' columns in one order."
            )
    if not repeats:
        return []
    store.remove(repeats)
    return [
        f"{store.path}: {len(repeats):,} of its rows repeat the header, and are skipped. The first "
        f"is row {repeats[0] + 1}."
    ]
