"""Loads a user's file, whatever its format."""

import contextlib
import dataclasses
import errno
import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb

from mixture_agents.data.formats import (
    binary,
    csv_file,
    header,
    json_file,
    naming,
    parquet,
    records,
    text_file,
    workbook,
)
from mixture_agents.data.formats.cells import Cells
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.formats.parts import Dialect
from mixture_agents.data.formats.vowpal import detection, sparse
from mixture_agents.data.formats.vowpal.offers import OfferKeys, TooManyActionsError
from mixture_agents.data.formats.vowpal.reading import Reading
from mixture_agents.data.table_format import PROPENSITY, REWARD, TableFormat
from multi_component.errors import UserError


def load(
    path: Path,
    anchors: Sequence[str],
    form: TableFormat,
    *,
    known: KnownColumns | None = None,
    first_rows: int | None = None,
    is_bounded: bool = True,
) -> Cells:
    """Reads the file.

    Args:
      path: A workbook; Parquet, or a folder of it; or text that may be gzipped: CSV, JSON or Vowpal
        Wabbit's.
      anchors: A CSV's or a sheet's header is the line that names one of these, past any titles.
      form: The user's options.
      known: The columns of the run that will read it. Vowpal Wabbit's formats leave out what is
        zero, so they are given those that they lack.
      first_rows: Where to stop, for a quick look.
      is_bounded: Whether the caller will hold every row at once, so that there is a limit.
    """
    if not path.is_file() and not path.is_dir():
        raise UserError(f"No such file: {path}.")
    with tempfile.TemporaryDirectory(prefix="mixture-") as folder, contextlib.ExitStack() as stack:
        stack.callback((cells := Cells(path, anchors, form, first_rows, is_bounded)).close)
        try:
            _load(cells, known or KnownColumns(), Path(folder, "spool.csv"))
        except (duckdb.Error, OSError, UnicodeError) as error:
            cause = str(error).splitlines()[0]
            # DuckDB's errors have no errno, only the system's message for it.
            if any(os.strerror(code) in cause for code in (errno.ENOSPC, errno.EDQUOT)):
                cause = f"its rows do not fit in {Path(folder).parent}. Make room, or set TMPDIR."
            raise UserError(f"Cannot read {path}: {cause}") from error
        stack.pop_all()
    return cells


def _load(cells: Cells, known: KnownColumns, spool: Path) -> None:
    path, form = cells.source, cells.form
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    kind = binary.PARQUET if path.is_dir() else binary.kind(path)
    if kind in (binary.ZIP, binary.OFFICE):
        return workbook.load(cells, spool.with_suffix(".xlsx"))
    if kind == binary.PARQUET or suffix in (".parquet", ".pq"):
        return parquet.load(cells, spool)
    head, reading = (
        _head(path, form),
        Reading(path, form, known, OfferKeys(known.candidate_numbers)),
    )
    if examples := detection.examples(reading, head):
        with contextlib.suppress(TooManyActionsError):
            examples = sparse.gathered(examples, known, form)
            return _load_records(cells, examples, known, spool, reading)
        return _load(cells, dataclasses.replace(known, candidate_numbers=()), spool)
    if json_file.is_json(head[0]) or suffix in (".json", ".jsonl", ".ndjson", ".dsjson"):
        return _load_records(cells, records.json_lines(path, form, known.numbers), known, spool)
    return csv_file.load(cells)


def _head(path: Path, form: TableFormat) -> list[str]:
    """The first lines that are not empty. JSON may be all one line, so only its start is given."""
    start = (block.lstrip() for _, block in text_file.blocks(path, form, whole_lines=False))
    if not (first := next(filter(None, start), "")):
        raise UserError(f"{path} is empty.")
    if json_file.is_json(first):
        return [first]
    filled = (line for _, line in text_file.lines(path, form) if line.strip())
    return list(itertools.islice(filled, header.WITHIN_LINES))


def _load_records(
    cells: Cells,
    rows: Iterator[tuple[int, records.FlatRecord]],
    known: KnownColumns,
    spool: Path,
    vowpal: Reading | None = None,
) -> None:
    schema = records.spool(
        cells.source, itertools.islice(rows, cells.first_rows), spool, cells.form
    )
    if not schema.paths:
        raise UserError(f"{cells.source} is empty.")
    named = naming.Naming(cells.source, schema, known, is_vowpal=bool(vowpal))
    absent = named.absent if vowpal else []
    cells.names, cells.paths = [*named.names.values(), *absent], [*named.paths, *absent]
    cells.new_paths, cells.left_out = named.new_paths, schema.left_out
    cells.typed, cells.listed = schema.numeric - schema.textual, schema.listed
    cells.typed |= {i for i, name in enumerate(absent, len(named.names)) if known.numbers[name]}
    cells.warnings = [*(vowpal.warnings if vowpal else ()), *named.warnings]
    if vowpal:
        cells.offers, cells.categories = vowpal.offers.by_key, schema.textual - schema.numeric
    zeros = {i for i in cells.typed if vowpal and cells.paths[i] not in (REWARD, PROPENSITY)}
    ragged = "null_padding = true, parallel = false"
    dialect = Dialect(len(cells.names), cells.form, ",", ragged, typed=cells.typed, zeros=zeros)
    cells.fill(spool, dataclasses.replace(dialect, keeps_empty=bool(vowpal)))
