"""Loads a user's file into DuckDB, every cell as trimmed text."""

import contextlib
import dataclasses
import errno
import itertools
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import duckdb

from mixture_agents.data import table_format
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
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.formats.store import Store
from mixture_agents.data.formats.vowpal import detection
from mixture_agents.data.formats.vowpal.offers import Offer, Offers, TooManyActionsError
from mixture_agents.data.formats.vowpal.reading import Reading
from mixture_agents.data.table_format import (
    TableFormat,
    fold,
)
from multi_component.errors import UserError

_NO_DOWNLOADS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# Rows are loaded by one thread. To keep their order, a second's would pile up when the first lags.
_ON_DISK = {"force_compression": "uncompressed", "threads": 1}


@dataclasses.dataclass(frozen=True)
class Cells:
    """A file's rows, in order and without empty ones, as the table `cells(c0, c1, ...)`.

    Attributes:
      database: Holds the table; the caller closes it.
      names: The header.
      typed: The positions of columns that the file itself declares to be numbers.
      categories: Likewise, to be categories.
      paths: The full names of nested columns, or else nothing.
      offers: In Vowpal Wabbit's formats, what each key in the columns of actions stands for.
      new_paths: By name, the paths that the run does not know yet.
      warnings: Of what the file holds that is not among the rows, or is in doubt.
      left_out: The folded names in `TableFormat.ignore` that were found, and were not loaded.
      parsed: As in `Reader`, for all the readers of these cells.
    """

    database: duckdb.DuckDBPyConnection
    names: list[str]
    typed: frozenset[int] = frozenset()
    categories: frozenset[int] = frozenset()
    paths: Sequence[str] = ()
    offers: Mapping[str, Offer] | None = None
    new_paths: Mapping[str, str] = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()
    left_out: Collection[str] = ()
    parsed: set[int] = dataclasses.field(default_factory=set)

    def find(self, name: str) -> list[int]:
        """The columns that go by `name`; those spelt exactly so, if there are any."""
        spellings = [self.names, self.paths, list(map(records.short_name, self.paths))]
        for wanted, names in [
            *((name, names) for names in spellings),
            *((fold(name), map(fold, names)) for names in spellings),
        ]:
            if found := [i for i, other in enumerate(names) if other == wanted]:
                return found
        return []


def load(
    path: Path,
    anchors: Sequence[str],
    form: TableFormat,
    *,
    on_disk: bool = False,
    known: KnownColumns | None = None,
    first_rows: int | None = None,
) -> Cells:
    """Reads the file.

    Args:
      path: A workbook; Parquet, or a folder of it; or text that may be gzipped: CSV, JSON or Vowpal
        Wabbit's.
      anchors: A CSV's or a sheet's header is the line that names one of these, past any titles.
      form: The user's options.
      on_disk: Whether the rows go to a temporary file, so that there may be any number.
      known: The columns of the run that will read it. Vowpal Wabbit's formats leave out what is
        zero, so they are given those that they lack.
      first_rows: Where to stop, for a quick look in memory.
    """
    if not path.is_file() and not path.is_dir():
        raise UserError(f"No such file: {path}.")
    # The folder goes as soon as the rows are in: DuckDB keeps its file open, and a run that is
    # killed later leaves nothing behind.
    with tempfile.TemporaryDirectory(prefix="mixture-") as folder, contextlib.ExitStack() as stack:
        config = {**_NO_DOWNLOADS, "temp_directory": "", **(_ON_DISK if on_disk else {})}
        database = duckdb.connect(Path(folder, "rows") if on_disk else ":memory:", config=config)
        stack.callback(database.close)
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        loader = _Loader(database, path, form, on_disk, first_rows)
        try:
            cells = loader.load(anchors, known or KnownColumns(), Path(folder, "spool.csv"))
            database.execute("CHECKPOINT; SET threads = 2" if on_disk else "CHECKPOINT")
        except (duckdb.Error, OSError, UnicodeError) as error:
            raise _unreadable(path, str(error).splitlines()[0]) from error
        stack.pop_all()
    return cells


def _head(path: Path, form: TableFormat) -> list[str]:
    """The first lines that are not empty. JSON may be all one line, so only its start is given."""
    start = (block.lstrip() for _, block in text_file.blocks(path, form, whole_lines=False))
    if not (first := next(filter(None, start), "")):
        raise UserError(f"{path} is empty.")
    if json_file.is_json(first):
        return [first]
    filled = (line for _, line in text_file.lines(path, form) if line.strip())
    return list(itertools.islice(filled, header.WITHIN_LINES))


def _unreadable(path: Path, cause: str) -> UserError:
    # DuckDB's errors have no errno, only the system's message for it.
    if any(os.strerror(code) in cause for code in (errno.ENOSPC, errno.EDQUOT)):
        cause = f"its rows do not fit in {tempfile.gettempdir()}. Make room, or set TMPDIR."
    return UserError(f"Cannot read {path}: {cause}")


class _Loader(Store):
    def load(self, anchors: Sequence[str], known: KnownColumns, spool: Path) -> Cells:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        kind = binary.PARQUET if self.path.is_dir() else binary.kind(self.path)
        if kind in (binary.ZIP, binary.OFFICE):
            names, warnings = workbook.load(self, anchors, spool)
            return Cells(self.database, names, warnings=warnings)
        if kind == binary.PARQUET or suffix in (".parquet", ".pq"):
            return Cells(self.database, *parquet.load(self))
        head = _head(self.path, self.form)
        if cells := self._vowpal(head, spool, known):
            return cells
        if json_file.is_json(head[0]) or suffix in (".json", ".jsonl", ".ndjson", ".dsjson"):
            rows = records.json_lines(self.path, self.form, known.numbers)
            return self._records(rows, spool, known)
        names, warnings = csv_file.load(self, anchors, spool)
        return Cells(self.database, names, warnings=warnings)

    def _vowpal(self, head: list[str], spool: Path, known: KnownColumns) -> Cells | None:
        """A file with too many different actions is read again, with them as candidates."""
        reading = Reading(self.path, self.form, known, Offers(known.candidate_numbers))
        if (examples := detection.examples(reading, head)) is None:
            return None
        try:
            return self._records(examples, spool, known, reading)
        except TooManyActionsError:
            return self._vowpal(head, spool, dataclasses.replace(known, candidate_numbers=()))

    def _records(
        self,
        rows: Iterator[tuple[int, records.Record]],
        spool: Path,
        known: KnownColumns,
        vowpal: Reading | None = None,
    ) -> Cells:
        layout = records.spool(self.path, itertools.islice(rows, self.first_rows), spool, self.form)
        if not layout.paths:
            raise UserError(f"{self.path} is empty.")
        named = naming.name_columns(layout, known, is_vowpal=bool(vowpal))
        absent, offers = named.absent if vowpal else [], vowpal.offers.by_key if vowpal else None
        names, paths = [*named.names, *absent], [*named.paths, *absent]
        typed = layout.numeric - layout.textual
        typed |= {i for i, name in enumerate(absent, len(named.names)) if known.numbers[name]}
        outcomes = (table_format.REWARD, table_format.PROPENSITY)
        zeros = {i for i in typed if offers is not None and paths[i] not in outcomes}
        options = "delim = ',', null_padding = true, parallel = false"
        texts = [
            f"coalesce(#{i + 1}, '0')" if i in zeros else f"#{i + 1}" for i in range(len(names))
        ]
        self.fill(self.read_spool(spool, len(names), options), texts, keeps_empty=bool(vowpal))
        categories = frozenset(layout.textual - layout.numeric if offers is not None else ())
        cells = Cells(self.database, names, frozenset(typed), categories, paths, offers)
        doubts = [f"{self.path}: {doubt}." for doubt in named.warnings]
        warnings = [*(vowpal.warnings if vowpal else ()), *doubts]
        return dataclasses.replace(
            cells, new_paths=named.new_paths, warnings=warnings, left_out=layout.left_out
        )
