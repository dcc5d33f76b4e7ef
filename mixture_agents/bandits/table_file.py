"""Loads a CSV or Parquet file into DuckDB, every cell as trimmed text."""

import csv
import dataclasses
import glob
import gzip
import itertools
import zlib
from collections.abc import Sequence
from pathlib import Path

import duckdb
import gin

from multi_component.errors import UserError

MAX_COLUMNS = 1_000
MAX_CELLS = 100_000_000
MAX_LINE_BYTES = 2_000_000
_HEADER_WITHIN_LINES = 50
_SEPARATORS = ",;\t|"
_NO_DOWNLOADS_OR_SPILLS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
}


@gin.configurable(module="mixture_agents")
@dataclasses.dataclass(frozen=True)
class TableFormat:
    """Settles what a file leaves ambiguous. Column names match in any letter case.

    Attributes:
      missing: Cells that mean "no value", besides empty ones.
      decimal_separator: "." or ",".
      thousands_separator: Dropped from numbers.
      date_order: "dmy" or "mdy", for dates such as 01/02/2024.
      categories: Columns to read as categories whatever they look like.
      ignore: Columns to leave out.
      match_case: Whether `a` and `A` differ. By default they do not in features, and labels
        that differ only so are refused.
      encoding: "utf-8", "utf-16" or "latin-1".
    """

    missing: Sequence[str] = ()
    decimal_separator: str = "."
    thousands_separator: str = ""
    date_order: str | None = None
    categories: Sequence[str] = ()
    ignore: Sequence[str] = ()
    match_case: bool | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        for name in ("missing", "categories", "ignore"):
            value = getattr(self, name)
            if not isinstance(value, list | tuple) or not all(isinstance(v, str) for v in value):
                raise UserError(f"TableFormat.{name} must be a list of quoted text; got {value!r}.")
        for name, allowed in {
            "decimal_separator": (".", ","),
            "date_order": (None, "dmy", "mdy"),
            "encoding": ("utf-8", "utf-16", "latin-1"),
        }.items():
            if getattr(self, name) not in allowed:
                raise UserError(f"TableFormat.{name} must be one of {allowed}.")
        if self.thousands_separator == self.decimal_separator:
            raise UserError("TableFormat's decimal and thousands separators must differ.")


def option(binding: str) -> str:
    """How to give a `TableFormat` binding, for error messages."""
    return f'--gin_param="TableFormat.{binding}"'


def fold(name: str) -> str:
    return name.strip().casefold()


@dataclasses.dataclass(frozen=True)
class Cells:
    """A file's rows, in order and without empty ones, as the table `cells(c0, c1, ...)`.

    Attributes:
      database: Holds the table; the caller closes it.
      names: The header.
      typed: The positions of columns that the file itself declares to be numbers.
    """

    database: duckdb.DuckDBPyConnection
    names: list[str]
    typed: frozenset[int] = frozenset()


def load(path: Path, label: str, table_format: TableFormat) -> Cells:
    """Reads the file. A CSV's header is the line that names `label`, so titles are passed over."""
    if not path.is_file():
        raise UserError(f"{path} is a folder." if path.is_dir() else f"No such file: {path}.")
    database = duckdb.connect(config=dict(_NO_DOWNLOADS_OR_SPILLS))
    database.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _load_parquet(database, path, table_format)
        return _load_csv(database, path, label, table_format)
    except (duckdb.Error, OSError, EOFError, UnicodeError, csv.Error, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {str(error).splitlines()[0]}") from error


def no_such_column(path: Path, name: str, names: Sequence[str]) -> UserError:
    shown = ", ".join(repr(each[:40]) for each in names[:30]) + (", ..." if names[30:] else "")
    return UserError(f"{path} has no column {name!r}; it has {shown}.")


def _load_parquet(database: duckdb.DuckDBPyConnection, path: Path, form: TableFormat) -> Cells:
    source = database.read_parquet(glob.escape(str(path)), hive_partitioning=False)
    for name, kind in zip(source.columns, source.types, strict=True):
        nested = kind.id in ("list", "array", "struct", "map")
        if nested and fold(name) not in map(fold, form.ignore):
            raise UserError(
                f"{path}: column {name!r} holds {kind}; use {option(f'ignore={[name]}')}."
            )
    _fill(database, path, source, form)
    typed = (i for i, kind in enumerate(source.types) if kind.id in ("float", "double", "decimal"))
    return Cells(database, source.columns, frozenset(typed))


def _load_csv(
    database: duckdb.DuckDBPyConnection, path: Path, label: str, form: TableFormat
) -> Cells:
    compressed = path.suffix.lower() == ".gz"
    with (gzip.open if compressed else open)(
        path, "rt", encoding=form.encoding, errors="replace"
    ) as file:
        lines = [file.readline(MAX_LINE_BYTES) for _ in range(_HEADER_WITHIN_LINES)]
    skip, separator, names = _find_header(path, lines, label)
    quoted = duckdb.ConstantExpression
    columns = {f"c{index}": "VARCHAR" for index in range(len(names))}
    source = database.sql(
        f"""FROM read_csv({quoted(glob.escape(str(path)))}, auto_detect = false, header = true,
        skip = {skip}, delim = {quoted(separator)}, quote = '"', escape = '"', columns = {columns},
        compression = {"gzip" if compressed else "none"}, encoding = '{form.encoding}',
        max_line_size = {MAX_LINE_BYTES}, hive_partitioning = false, store_rejects = true)"""
    )
    _fill(database, path, source, form)
    rejects = database.execute(
        "SELECT line, error_type, error_message FROM reject_errors "
        "WHERE trim(csv_line, ?) != '' ORDER BY line LIMIT 1",
        [f" \t\r\n{separator}"],
    ).fetchall()
    for line, kind, message in rejects:
        remedy = _encoding_remedy() if "ENCODING" in kind else ""
        raise UserError(f"{path}, line {line}: {message.rstrip('.')}.{remedy}")
    return Cells(database, names)


def _find_header(path: Path, lines: list[str], label: str) -> tuple[int, str, list[str]]:
    """The number of lines before the header, its separator and its names."""
    splits = [
        (index, separator, [cell.strip() for cell in cells])
        for (index, line), separator in itertools.product(enumerate(lines), _SEPARATORS)
        for cells in csv.reader(
            [line.lstrip("\ufeff").replace("\0", "\ufffd")], delimiter=separator
        )
        if any(cell.strip() for cell in cells)
    ]
    if not splits:
        raise UserError(f"{path} is empty.")
    headers = [split for split in splits if fold(label) in map(fold, split[2])]
    widest = max(headers or splits, key=lambda split: sum(map(bool, split[2])))
    if any("\ufffd" in name for name in widest[2]):
        raise UserError(f"{path} is not CSV text in the expected encoding.{_encoding_remedy()}")
    if not headers:
        raise no_such_column(path, label, widest[2])
    return widest


def _encoding_remedy() -> str:
    return " Save it as UTF-8 CSV, or give " + option("encoding='latin-1'") + " or 'utf-16'."


def _fill(
    database: duckdb.DuckDBPyConnection,
    path: Path,
    source: duckdb.DuckDBPyRelation,
    form: TableFormat,
) -> None:
    width = len(source.columns)
    if width > MAX_COLUMNS:
        raise UserError(f"{path} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    most = MAX_CELLS // width
    texts = ", ".join(
        f"nullif(trim(#{i + 1}::VARCHAR, e' \\t\\r\\n\u00a0'), '') AS c{i}" for i in range(width)
    )
    missing = "list_contains($missing::VARCHAR[], lower(COLUMNS(*)))"
    source.limit(most + 1).create_view("source")
    database.execute(
        f"CREATE TABLE cells AS SELECT CASE WHEN NOT {missing} THEN COLUMNS(*) END "
        f"FROM (SELECT {texts} FROM source) WHERE concat(*COLUMNS(*)) != ''",
        {"missing": [text.strip().lower() for text in form.missing]},
    )
    if len(database.table("cells")) > most:
        raise UserError(f"{path} has more than {MAX_CELLS:,} cells: give a sample of its rows.")
