"""Opens a file of transitions with the readers of tables, which `multi_component` does not know."""

import contextlib
import glob
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb
from duckdb.sqltypes import DuckDBPyType

from mixture_agents.data.formats import binary, parquet, table_file
from mixture_agents.data.table_format import MissingColumnError, TableFormat
from mixture_agents.data.tables.file_reader import FileReader
from multi_component.errors import UserError, cause


@contextlib.contextmanager
def opened(path: Path, header_names: Sequence[str]) -> Iterator[FileReader]:
    """A nested column is named by its whole path. The header may have none of `header_names`."""
    if not path.exists():
        raise UserError(f"No such file: {path}. If it has moved, give --demonstrations again.")
    form = TableFormat()
    with tempfile.TemporaryDirectory(prefix="mixture-") as folder:
        is_parquet = path.is_dir() or binary.is_parquet(path)
        source = _flattened(path, Path(folder, "flat.parquet")) if is_parquet else path
        try:
            cells = table_file.load(source, header_names, form)
        except MissingColumnError:
            cells = table_file.load(source, (), form)
    with contextlib.closing(cells):
        cells.source, cells.names = path, cells.paths or cells.names
        yield FileReader(cells)


def _flattened(path: Path, target: Path) -> Path:
    """A table's reader refuses Parquet's structs and lists of lists, which observations are."""
    files = [glob.escape(str(file)) for file in parquet.files_of(path)]
    try:
        with contextlib.closing(duckdb.connect()) as database:
            rows = database.read_parquet(files, union_by_name=True, hive_partitioning=False)
            columns = enumerate(zip(rows.columns, rows.types, strict=True), 1)
            leaves = (own for n, (name, kind) in columns for own in _leaves(f"#{n}", name, kind))
            rows.project(", ".join(leaves)).write_parquet(str(target))
    except duckdb.Error as error:
        raise UserError(f"Cannot read {path}: {cause(error)[:300]}") from error
    return target


def _leaves(sql: str, name: str, kind: DuckDBPyType) -> Iterator[str]:
    if kind.id != "struct":
        quoted = name.replace('"', '""')
        yield f'{sql}{"::VARCHAR" * (kind.id in ("list", "array", "map"))} AS "{quoted}"'
        return
    for key, inner in kind.children:
        part = f"struct_extract({sql}, {duckdb.ConstantExpression(key)})"
        yield from _leaves(part, f"{name}.{key}", inner)
