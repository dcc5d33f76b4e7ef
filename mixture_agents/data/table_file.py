"""Loads a user's file into DuckDB, every cell as trimmed text."""

import contextlib
import dataclasses
import glob
import itertools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import duckdb

from mixture_agents.data import records, table_format
from mixture_agents.data.header import find_header
from mixture_agents.data.table_format import (
    FORMULA,
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    TableFormat,
    fold,
    no_such_column,
    option,
)
from mixture_agents.data.vowpal import dsjson
from mixture_agents.data.vowpal import text as vowpal_text
from mixture_agents.data.vowpal.offers import Offer, Offers
from multi_component.errors import UserError

MAX_CELLS = 100_000_000
_HEADER_WITHIN_LINES = 50
_NESTED = ("list", "array", "struct", "map")
_BLANKS = " \t\r\n\u00a0"
_NO_DOWNLOADS = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
# Rows are loaded by one thread. To keep their order, a second's would pile up when the first lags.
_ON_DISK = {"force_compression": "uncompressed", "threads": 1}
_text = duckdb.ConstantExpression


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
    """

    database: duckdb.DuckDBPyConnection
    names: list[str]
    typed: frozenset[int] = frozenset()
    categories: frozenset[int] = frozenset()
    paths: Sequence[str] = ()
    offers: Mapping[str, Offer] | None = None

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
    numbers: Mapping[str, bool] | None = None,
    first_rows: int | None = None,
) -> Cells:
    """Reads the file.

    Args:
      path: CSV, Parquet, JSON Lines, or Vowpal Wabbit's text or DSJSON; text may be gzipped.
      anchors: A CSV's header is the line that names one of these, so titles are passed over.
      form: The user's options.
      on_disk: Whether the rows go to a temporary file, so that there may be any number.
      numbers: A run's columns, and whether each is a number. Vowpal Wabbit's formats leave out
        what is zero, so they are given those that they lack.
      first_rows: Where to stop, for a quick look in memory.
    """
    if not path.is_file():
        raise UserError(f"{path} is a folder." if path.is_dir() else f"No such file: {path}.")
    # The folder goes as soon as the rows are in: DuckDB keeps its file open, and a run that is
    # killed later leaves nothing behind.
    with tempfile.TemporaryDirectory(prefix="mixture-") as folder, contextlib.ExitStack() as stack:
        config = {**_NO_DOWNLOADS, "temp_directory": "", **(_ON_DISK if on_disk else {})}
        database = duckdb.connect(Path(folder, "rows") if on_disk else ":memory:", config=config)
        stack.callback(database.close)
        database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
        loader = _Loader(database, path, form, on_disk, first_rows)
        try:
            cells = loader.load(anchors, numbers or {}, Path(folder, "spool.csv"))
            database.execute("CHECKPOINT; SET threads = 2" if on_disk else "CHECKPOINT")
        except (duckdb.Error, OSError, UnicodeError) as error:
            raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error
        stack.pop_all()
    return cells


@dataclasses.dataclass(frozen=True)
class _Loader:
    database: duckdb.DuckDBPyConnection
    path: Path
    form: TableFormat
    on_disk: bool
    first_rows: int | None

    @property
    def compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    def load(self, anchors: Sequence[str], numbers: Mapping[str, bool], spool: Path) -> Cells:
        suffix = Path(self.path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".parquet", ".pq"):
            return self._parquet()
        lines = records.lines(self.path, self.form)
        head = [line for _, line in itertools.islice(lines, _HEADER_WITHIN_LINES)]
        start = "".join(head).lstrip()[:1]
        if not start:
            raise UserError(f"{self.path} is empty.")
        path, form, offers = self.path, self.form, Offers()
        if start == "{" or suffix in (".json", ".jsonl", ".ndjson", ".dsjson"):
            _, first = next(records.objects(path, form), (0, {}))
            if not dsjson.is_dsjson(first):
                return self._records(records.json_lines(path, form), spool)
            return self._records(dsjson.read(path, form, offers), spool, offers.by_key, numbers)
        if suffix == ".vw" or (suffix not in (".csv", ".tsv") and vowpal_text.is_text(head)):
            rows = vowpal_text.read(path, form, offers)
            return self._records(rows, spool, offers.by_key, numbers)
        return self._csv(head, anchors, spool)

    def _parquet(self) -> Cells:
        source = self.database.read_parquet(glob.escape(str(self.path)), hive_partitioning=False)
        texts = []
        for index, (name, kind) in enumerate(zip(source.columns, source.types, strict=True), 1):
            texts.append(f"#{index}::VARCHAR")
            if kind.id == "list" and fold(name) == table_format.AVAILABLE:
                texts[-1] = f"array_to_string(#{index}, '{table_format.AVAILABLE_SEPARATOR}')"
            elif kind.id in _NESTED and fold(name) not in map(fold, self.form.ignore):
                remedy = option(f"ignore={[name]}")
                raise UserError(f"{self.path}: column {name!r} holds {kind}; use {remedy}.")
        self._fill(source, texts)
        real = ("float", "double", "decimal")
        typed = frozenset(i for i, kind in enumerate(source.types) if kind.id in real)
        return Cells(self.database, source.columns, typed)

    def _records(
        self,
        rows: Iterator[tuple[int, records.Record]],
        spool: Path,
        offers: Mapping[str, Offer] | None = None,
        numbers: Mapping[str, bool] | None = None,
    ) -> Cells:
        layout = records.spool(self.path, itertools.islice(rows, self.first_rows), spool, self.form)
        if not layout.paths:
            raise UserError(f"{self.path} is empty.")
        typed, names = layout.numeric - layout.textual, layout.names
        present = Cells(self.database, names, paths=layout.paths)
        absent = {name: kind for name, kind in (numbers or {}).items() if not present.find(name)}
        if absent and absent == numbers:
            error = no_such_column(self.path, next(iter(absent)), names)
            error.is_certain = self.first_rows is None
            raise error
        typed |= {len(names) + i for i, is_number in enumerate(absent.values()) if is_number}
        names, paths = [*names, *absent], [*layout.paths, *absent]
        outcomes = (table_format.REWARD, table_format.PROPENSITY)
        zeros = {i for i in typed if offers is not None and paths[i] not in outcomes}
        options = "header = false, delim = ',', null_padding = true, parallel = false"
        texts = [
            f"coalesce(#{i + 1}, '0')" if i in zeros else f"#{i + 1}" for i in range(len(names))
        ]
        self._fill(self._read_csv(spool, len(names), options, 4 * MAX_LINE_BYTES), texts)
        categories = frozenset(layout.textual - layout.numeric if offers is not None else ())
        return Cells(self.database, names, frozenset(typed), categories, paths, offers)

    def _csv(self, head: list[str], anchors: Sequence[str], spool: Path) -> Cells:
        skip, separator, names = find_header(self.path, head, anchors)

        def fill(path: Path, compression: str, encoding: str) -> list[tuple]:
            options = f"""header = true, skip = {skip}, delim = {_text(separator)},
                compression = {compression}, encoding = '{encoding}', store_rejects = true"""
            source = self._read_csv(path, len(names), options, MAX_LINE_BYTES)
            self._fill(source, [f"#{i + 1}" for i in range(len(names))], escaped=True)
            return self.database.execute(
                "SELECT line, error_type, error_message FROM reject_errors "
                "WHERE trim(csv_line, ?) != '' ORDER BY line LIMIT 1",
                [f" \t\r\n{separator}"],
            ).fetchall()

        try:
            rejects = fill(self.path, "gzip" if self.compressed else "none", self.form.encoding)
        except (duckdb.InvalidInputException, duckdb.IOException):
            # DuckDB takes one kind of line end only, and does not say where a gzip breaks off.
            with spool.open("w", encoding="utf-8") as file:
                file.writelines(line for _, line in records.lines(self.path, self.form))
            rejects = fill(spool, "none", "utf-8")
        for line, kind, message in rejects:
            remedy = table_format.encoding_remedy() if "ENCODING" in kind else ""
            raise UserError(f"{self.path}, line {line}: {message.rstrip('.')}.{remedy}")
        return Cells(self.database, names)

    def _read_csv(self, path: Path, width: int, options: str, line: int) -> duckdb.DuckDBPyRelation:
        self._check_width(width)
        columns = {f"c{index}": "VARCHAR" for index in range(width)}
        return self.database.sql(
            f"""FROM read_csv({_text(glob.escape(str(path)))}, auto_detect = false, {options},
            quote = '"', escape = '"', columns = {columns}, max_line_size = {line},
            buffer_size = {4 * line}, hive_partitioning = false)"""
        )

    def _check_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise UserError(f"{self.path} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")

    def _fill(
        self, source: duckdb.DuckDBPyRelation, texts: list[str], escaped: bool = False
    ) -> None:
        self._check_width(len(texts))
        most = MAX_CELLS // len(texts)
        if self.on_disk:  # DuckDB gathers 122,880 rows for each thread before it writes them.
            self.database.execute(f"SET memory_limit = '{160 + 8 * len(texts)}MB'")
        source.create_view("source")
        named = ", ".join(f"{text} AS c{index}" for index, text in enumerate(texts))
        rows = f"SELECT {_trimmed('COLUMNS(*)', escaped)} FROM (SELECT {named} FROM source)"
        cell = "COLUMNS(*)"
        if missing := ", ".join(str(_text(text.strip().lower())) for text in self.form.missing):
            cell = f"CASE WHEN lower({cell}) NOT IN ({missing}) THEN {cell} END"
        filled = " OR ".join(f"c{index} IS NOT NULL" for index in range(len(texts)))
        limit = "" if self.on_disk else f"LIMIT {self.first_rows or most + 1}"
        self.database.execute(
            f"CREATE TABLE cells AS SELECT {cell} FROM ({rows}) WHERE {filled} {limit}"
        )
        if not self.on_disk and len(self.database.table("cells")) > most:
            raise UserError(
                f"{self.path} has more than {MAX_CELLS:,} cells: give a sample of its rows."
            )


def _trimmed(cell: str, escaped: bool) -> str:
    """SQL for the cell without its padding, or NULL. `trim` is slow, and most cells need none."""
    trimmed = f"nullif(trim({cell}, {_text(_BLANKS)}), '')"
    if escaped:
        trimmed = f"regexp_replace({trimmed}, {_text(f'^{chr(39)}({FORMULA})')}, '\\1')"
    padded = " OR ".join(f"suffix({cell}, {_text(blank)})" for blank in _BLANKS)
    # Every ASCII blank, and the quote, sorts before the bracket.
    return f"if({cell} < '(' OR prefix({cell}, chr(160)) OR {padded}, {trimmed}, {cell})"
