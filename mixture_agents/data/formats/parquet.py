"""Loads a Parquet file, or a folder of its parts as Spark, Hive, Dask and Arrow write one."""

import base64
import glob
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers
from duckdb.sqltypes import DuckDBPyType

from mixture_agents.data.formats import binary
from mixture_agents.data.formats.cells import Cells
from mixture_agents.data.formats.parts import Dialect, literal
from mixture_agents.data.table_format import fold, lists_arms, option
from multi_component.errors import UserError

_NESTED = ("list", "array", "struct", "map")
_REAL = ("float", "double", "decimal", "interval")
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_PART = "the part's path"  # A column.
# From Arrow's Message.fbs and Schema.fbs: a field's place in its table, and a type's number.
_HEADER, _FIELDS, _NAME, _TYPE_NUMBER, _TYPE, _DICTIONARY, _UNIT = 8, 6, 4, 8, 10, 12, 4
_DURATION, _MILLISECONDS = 18, 1


def files_of(path: Path) -> list[Path]:
    """A folder's parts, or else the path itself."""
    if not (files := _parts(path) if path.is_dir() else [path]):
        raise UserError(f"{path} is a folder with no Parquet parts.")
    return files


def _parts(folder: Path) -> list[Path]:
    """In order, `day=9` before `day=10`. As in Spark, `_SUCCESS`, `.crc` and such are no parts."""
    for name in (name for name in _VERSIONED if (folder / name).exists()):
        raise UserError(
            f"{folder} is a {_VERSIONED[name]} table, whose parts hold deleted rows too: write its "
            "rows out as plain Parquet."
        )
    found = []
    for path in sorted(folder.iterdir(), key=_in_order):
        if re.fullmatch(r"\..*|_[^=]*|.*_\$folder\$", path.name):
            continue
        if path.is_dir():
            found += _parts(path)
        elif binary.is_parquet(path):
            found.append(path)
        else:
            raise UserError(
                f"{folder} is a folder, and {path.name} in it is not Parquet. Give one file, or a "
                "folder of Parquet parts alone."
            )
    return found


def load(cells: Cells, spool: Path) -> None:
    files = files_of(cells.source)
    listed = f"[{', '.join(str(literal(glob.escape(str(file)))) for file in files)}]"
    source = cells.scratch.database.sql(
        f"FROM read_parquet({listed}, hive_partitioning = false, union_by_name = true, "
        f"filename = {literal(_PART)})"
    )
    names, kinds = source.columns[:-1], source.types[:-1]
    ticks, categories = _arrow_types(cells, listed)
    texts = [
        f"(#{number} / {ticks[name]})::VARCHAR"
        if name in ticks
        else _text(cells, number, name, kind)
        for number, (name, kind) in enumerate(zip(names, kinds, strict=True), 1)
    ]
    cells.typed = {i for i, kind in enumerate(kinds) if kind.id in _REAL or names[i] in ticks}
    cells.listed = {index for index, kind in enumerate(kinds) if _is_flat_list(kind)}
    # DuckDB's own partitioning would take columns from the folders above this one too.
    within = f"substr(#{len(names) + 1}, {len(str(cells.source)) + 1})"
    folders = (name for file in files for name in file.relative_to(cells.source).parts[:-1])
    for key in dict.fromkeys(name.partition("=")[0] for name in folders if "=" in name[1:]):
        if fold(key) not in map(fold, names):
            value = f"split_part(split_part({within}, {literal(f'/{key}=')}, 2), '/', 1)"
            names.append(key)
            texts.append(f"nullif(url_decode({value}), '{_NO_PARTITION}')")
    cells.check_width(names)
    cells.names, cells.categories = names, {i for i, n in enumerate(names) if n in categories}
    rows = source.select(", ".join(f"{text} AS c{index}" for index, text in enumerate(texts)))
    (rows.limit(cells.first_rows) if cells.first_rows else rows).write_csv(str(spool), header=False)
    cells.fill(spool, Dialect(len(names), cells.form, typed=cells.typed))


def _in_order(path: Path) -> list[str]:
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name]


def _is_flat_list(kind: DuckDBPyType) -> bool:
    return kind.id in ("list", "array") and kind.children[0][1].id not in _NESTED


def _text(cells: Cells, number: int, name: str, kind: DuckDBPyType) -> str:
    """SQL for a column's cells."""
    if kind.id in ("list", "array") and (lists_arms(name) or _is_flat_list(kind)):
        return f"to_json(#{number})::VARCHAR"
    if kind.id in _NESTED and fold(name) not in map(fold, cells.form.ignore):
        remedy = option(f"ignore={[name]}")
        raise UserError(f"{cells.source}: column {name!r} holds {kind}; use {remedy}.")
    return f"epoch(#{number})::VARCHAR" if kind.id == "interval" else f"#{number}::VARCHAR"


def _arrow_types(cells: Cells, files: str) -> tuple[dict[str, int], set[str]]:
    """By name, each duration's ticks in a second; and the names of the categories.

    Parquet has neither type, so pandas and Polars store an Arrow schema, which DuckDB passes over.
    """
    ticks: dict[str, int] = {}
    categories = set()
    query = f"SELECT DISTINCT value FROM parquet_kv_metadata({files}) WHERE key = 'ARROW:schema'"
    for (stored,) in cells.scratch.database.execute(query).fetchall():
        try:
            fields = list(_arrow_fields(base64.b64decode(stored)))
        except (ValueError, TypeError, struct.error) as error:
            raise UserError(
                f"{cells.source} has a damaged Arrow schema: write it again."
            ) from error
        for name, per_second, is_category in fields:
            if is_category:
                categories.add(name)
            elif per_second and ticks.setdefault(name, per_second) != per_second:
                raise UserError(f"{cells.source}: its parts give {name!r} in different units.")
    return ticks, categories


def _arrow_fields(message: bytes) -> Iterator[tuple[str, int | None, bool]]:
    """Each one's name, its ticks in a second if it is a duration, and whether it is a category."""

    def table_at(place: int) -> Any:
        return flatbuffers.Table(message, flatbuffers.Table(message, 0).Indirect(place))

    root = table_at(8 if message.startswith(b"\xff" * 4) else 4)  # Past its mark and its length.
    schema = table_at(root.Pos + root.Offset(_HEADER))
    fields = schema.Offset(_FIELDS)
    for index in range(schema.VectorLen(fields)):
        field, ticks = table_at(schema.Vector(fields) + 4 * index), None
        if field.GetSlot(_TYPE_NUMBER, 0, flatbuffers.number_types.Uint8Flags) == _DURATION:
            duration = table_at(field.Pos + field.Offset(_TYPE))
            unit = duration.GetSlot(_UNIT, _MILLISECONDS, flatbuffers.number_types.Int16Flags)
            ticks = 1000**unit
        name = field.String(field.Pos + field.Offset(_NAME)).decode()
        yield name, ticks, bool(field.Offset(_DICTIONARY))
