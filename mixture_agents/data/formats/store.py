"""The DuckDB table `cells(c0, c1, ...)`, which every format's rows are loaded into."""

import dataclasses
import glob
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import duckdb

from mixture_agents.data.table_format import (
    BOOKKEEPING,
    FORMULA,
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    TableFormat,
    fold,
    is_index,
    option,
)
from multi_component.errors import UserError

MAX_CELLS = 100_000_000
_BLANKS = " \t\r\n\u00a0"
_ROW_BYTES = 5 * MAX_LINE_BYTES  # A character takes up to four, and its cell's quotes some more.
_ROWS_AT_ONCE = 122_880  # That DuckDB gathers before it writes them.
_COPIES = 8  # Of those rows' text, when two threads sort it.
_WIDE = 100  # Columns. Past these, to optimise the loading takes longer than it saves.
literal = duckdb.ConstantExpression


@dataclasses.dataclass(frozen=True)
class Store:
    """Holds the rows of `path`. `table_file.load` describes the other attributes."""

    database: duckdb.DuckDBPyConnection
    path: Path
    form: TableFormat
    on_disk: bool
    first_rows: int | None

    def check_width(self, names: Sequence[str]) -> None:
        """Only columns that may be learnt from count, so that any table's decisions are a log."""
        free = {*BOOKKEEPING, *map(fold, self.form.ignore)}
        width = sum(fold(name) not in free and not is_index(name) for name in names)
        if width > MAX_COLUMNS:
            raise UserError(
                f"{self.path} has {width:,} columns; the limit is {MAX_COLUMNS:,}. Delete some, or "
                f"leave them out with {option('ignore=[...]')}."
            )

    def read_spool(self, spool: Path, width: int, options: str) -> duckdb.DuckDBPyRelation:
        """A CSV that we wrote: in UTF-8, with newlines, and with no header."""
        columns = {f"c{index}": "VARCHAR" for index in range(width)}
        return self.database.sql(
            f"""FROM read_csv({literal(glob.escape(str(spool)))}, auto_detect = false, {options},
            header = false, new_line = '\\n', quote = '"', escape = '"', columns = {columns},
            max_line_size = {_ROW_BYTES}, buffer_size = {_ROW_BYTES}, hive_partitioning = false)"""
        )

    def fill(
        self,
        source: duckdb.DuckDBPyRelation,
        texts: list[str],
        escaped: bool = False,
        keeps_empty: bool = False,
    ) -> None:
        """`texts` is SQL for each column. Empty rows are left out, unless it `keeps_empty`."""
        most = MAX_CELLS // len(texts)
        source.create_view("source")
        named = ", ".join(f"{text} AS c{index}" for index, text in enumerate(texts))
        trimmed = ", ".join(f"{_trimmed(f'c{i}', escaped)} AS c{i}" for i in range(len(texts)))
        rows = f"SELECT {trimmed} FROM (SELECT {named} FROM source)"
        filled = f"coalesce({', '.join(f'c{index}' for index in range(len(texts)))}) IS NOT NULL"
        filled = "true" if keeps_empty else filled
        limit = "" if self.on_disk else f"LIMIT {self.first_rows or most + 1}"
        query = f"SELECT {self._present('COLUMNS(*)')} FROM ({rows}) WHERE {filled} {limit}"
        if len(texts) > _WIDE:
            self.database.execute("PRAGMA disable_optimizer")
        self._create(query, len(texts))
        self.database.execute("PRAGMA enable_optimizer")
        if not self.on_disk and len(self.database.table("cells")) > most:
            raise UserError(
                f"{self.path} has more than {MAX_CELLS:,} cells: give a sample of its rows."
            )

    def remove(self, rows: Sequence[int]) -> None:
        """The others are numbered afresh, since chunks are cut by `rowid`."""
        self.database.execute(
            "ALTER TABLE cells RENAME TO earlier; DELETE FROM earlier WHERE rowid IN "
            f"(SELECT unnest({list(rows)}))"
        )
        self.database.execute("CREATE TABLE cells AS FROM earlier; DROP TABLE earlier")

    def _present(self, cell: str) -> str:
        missing = {
            unicodedata.normalize(unicode_form, text.strip().lower())
            for text in self.form.missing
            for unicode_form in ("NFC", "NFD")
        }
        listed = ", ".join(str(literal(text)) for text in sorted(missing))
        return f"CASE WHEN lower({cell}) NOT IN ({listed}) THEN {cell} END" if missing else cell

    def _create(self, query: str, width: int) -> None:
        """On disk, the memory limit only keeps the cache small, so it yields to long rows."""
        create = f"CREATE TABLE cells AS {query}"
        if not self.on_disk:
            self.database.execute(create)
            return
        megabytes = 160 + 8 * width
        try:
            self.database.execute(f"SET memory_limit = '{megabytes}MB'; {create}")
        except (duckdb.OutOfMemoryException, duckdb.TransactionException):
            self.database.execute(f"SET memory_limit = '1TB'; {create}")
        lengths = ", ".join(f"strlen(c{index})" for index in range(width))
        [(most,)] = self.database.execute(
            f"SELECT coalesce(max(bytes), 0) FROM (SELECT sum(list_sum([{lengths}])) AS bytes "
            f"FROM cells GROUP BY rowid // {_ROWS_AT_ONCE})"
        ).fetchall()
        self.database.execute(f"SET memory_limit = '{max(megabytes, _COPIES * most // 10**6)}MB'")


def _trimmed(cell: str, escaped: bool) -> str:
    """SQL for the cell without its padding, or NULL. `trim` is slow, and most cells need none."""
    trimmed = f"nullif(trim({cell}, {literal(_BLANKS)}), '')"
    if escaped:
        trimmed = f"regexp_replace({trimmed}, {literal(f'^{chr(39)}({FORMULA})')}, '\\1')"
    padded = " OR ".join(f"suffix({cell}, {literal(blank)})" for blank in _BLANKS)
    # Every ASCII blank, and the quote, sorts before the bracket.
    return f"if({cell} < '(' OR prefix({cell}, chr(160)) OR {padded}, {trimmed}, {cell})"
