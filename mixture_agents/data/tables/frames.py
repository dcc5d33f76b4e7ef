"""Takes a caller's table apart into columns, and hands results back in the same kind of table."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from typing import Any

import numpy as np

from mixture_agents.data.table_format import AVAILABLE, CANDIDATES, fold, respelt
from mixture_agents.data.tables import arrays
from multi_component.errors import UserError

Columns = Mapping[str, np.ndarray]
Named = list[tuple[Any, Any]]  # Columns of the caller's, whose names may repeat.
_KINDS = "a mapping, a list of mappings, or a pandas, Polars or Arrow table"


@dataclasses.dataclass(frozen=True)
class Frame:
    """A table in memory.

    Attributes:
      names: The columns' names.
      rows: How many rows it has.
      read: Gives the column at a position, as a one-dimensional array.
      rebuild: Takes new columns and the positions of those to keep, and returns a new table of
        the caller's kind.
      take: Gives the table of some rows, which may repeat.
      categories: The positions of columns whose type says that they are categories.
      of_records: If the caller gave mappings, returns a mapping for each row in that kind.
    """

    names: list[str]
    rows: int
    read: Callable[[int], np.ndarray]
    rebuild: Callable[[Columns, Sequence[int]], Any]
    take: Callable[[np.ndarray], "Frame"]
    categories: Collection[int] = ()
    of_records: Callable[[list[dict[Any, Any]]], Any] | None = None


def as_frame(table: Any, known: Collection[str] = (), listed: Collection[str] = ()) -> Frame:
    """Takes any table apart.

    The `known` columns help to tell one row from a dict of columns. `listed` names those whose
    cells are lists.
    """
    if table is None or arrays.is_from("pandas", table, "Series"):  # A row, as `iterrows` gives.
        frame = _one_row({} if table is None else table.to_dict())
    elif isinstance(table, Mapping):
        frame = of_columns(table) if _holds_columns(table, known, listed) else _one_row(table)
    elif isinstance(table, list | tuple):
        frame = _of_records(table)
    elif arrays.is_from("pandas", table, "DataFrame"):
        frame = _of_pandas(table)
    elif arrays.is_from("polars", table, "DataFrame"):
        frame = _of_arrays(table.columns, table.get_columns(), len(table), _to_polars)
    elif arrays.is_from("pyarrow", table, "Table", "RecordBatch"):
        build = functools.partial(_to_arrow, type(table))
        frame = _of_arrays(table.schema.names, table.columns, len(table), build)
    else:
        raise UserError(f"Give {_KINDS}; got {type(table).__name__}.")
    return dataclasses.replace(frame, names=respelt(frame.names, known))


def is_sequence(value: Any) -> bool:
    if isinstance(value, list | np.ndarray):
        return isinstance(value, list) or value.ndim > 0
    if isinstance(value, str | int | float | bytes | Mapping):
        return False
    return isinstance(value, Sequence) or (
        hasattr(value, "__array__")
        and hasattr(value, "__len__")
        and getattr(value, "shape", None) != ()
    )


def _holds_columns(
    mapping: Mapping[Any, Any], known: Collection[str], listed: Collection[str]
) -> bool:
    """Whether its lists are columns, or the values of one row. Refuses one that may be either."""
    names = respelt(list(map(str, mapping)), known)
    values = dict(zip(map(fold, names), mapping.values(), strict=True))
    available, candidates = (values.pop(name, None) for name in (AVAILABLE, CANDIDATES))
    if any(_is_list_of_lists(arms) for arms in (available, candidates)):
        return True
    lists = {name: value for name, value in values.items() if is_sequence(value)}
    if not lists:
        return False
    if read := values.keys() & set(map(fold, known)):
        flat = {n for n in map(fold, listed) if n in lists and not _is_list_of_lists(lists[n])}
        return bool(read & lists.keys() - flat)
    if any(map(_is_list_of_lists, lists.values())):
        return True
    if is_sequence(candidates) and any(isinstance(each, Mapping) for each in candidates):
        return False
    if 2 * len(lists) > len(values) or any(hasattr(each, "shape") for each in lists.values()):
        return True
    one, other = (
        next(f"{name!r:.40}" for name in mapping if fold(str(name)) in group)
        for group in (lists, values.keys() - lists.keys())
    )
    raise UserError(
        f"The list under {one} may be a column, or one row's value. For one row, put the mapping "
        f"in a list: [{{{one}: [...], {other}: x}}]. For several, give each name a list: "
        f"{{{one}: [...], {other}: [x, x, ...]}}."
    )


def _is_list_of_lists(value: Any) -> bool:
    if not is_sequence(value) or (cells := arrays.cells(value)).dtype != object:
        return False
    return any(is_sequence(cell) or isinstance(cell, Set) for cell in cells)


def _one_row(row: Mapping[Any, Any]) -> Frame:
    records = _of_records([row])
    return dataclasses.replace(
        records, rebuild=lambda *parts: records.rebuild(*parts)[0], of_records=lambda rows: rows[0]
    )


def _of_records(records: Sequence[Any]) -> Frame:
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise UserError(f"Give {_KINDS}; row {number} is of type {type(record).__name__}.")
    keys = list({key: None for record in records for key in record})

    def rebuild(new: Columns, kept: Sequence[int]) -> list[dict[Any, Any]]:
        wanted, added = {keys[index] for index in kept}, [v.tolist() for v in new.values()]
        return [
            {k: v for k, v in record.items() if k in wanted} | dict(zip(new, cells, strict=True))
            for record, *cells in zip(records, *added, strict=True)
        ]

    def read(index: int) -> np.ndarray:
        return arrays.objects([record.get(keys[index]) for record in records])

    def take(rows: np.ndarray) -> Frame:
        return _of_records([records[row] for row in rows.tolist()])

    return Frame(list(map(str, keys)), len(records), read, rebuild, take, of_records=list)


def of_columns(columns: Mapping[Any, Any]) -> Frame:
    """Makes a frame from a dict of columns, in which a scalar stands for every row."""
    lengths = {key: len(values) for key, values in columns.items() if is_sequence(values)}
    first = next(iter(lengths))
    for key in (key for key in lengths if lengths[key] != lengths[first]):
        raise UserError(
            f"The column {key!r} has {lengths[key]:,} rows, and {first!r} has {lengths[first]:,}. "
            "If the lists are one row's values, put the mapping in a list."
        )
    as_lists = all(isinstance(columns[key], list | tuple) for key in lengths)

    def build(own: Named, new: Columns) -> dict[Any, Any]:
        return dict(own) | {name: v.tolist() if as_lists else v for name, v in new.items()}

    return _of_arrays(list(columns), list(columns.values()), lengths[first], build)


def _of_pandas(table: Any) -> Frame:
    """Reads the columns by position, since their labels may repeat. The index is kept."""
    pandas, columns = sys.modules["pandas"], [column for _, column in table.items()]

    def rebuild(new: Columns, kept: Sequence[int]) -> Any:
        added = pandas.DataFrame(dict(new), table.index)
        return pandas.concat([table.iloc[:, list(kept)], added], axis=1)

    def take(rows: np.ndarray) -> Frame:
        taken = {index: arrays.take(column, rows) for index, column in enumerate(columns)}
        unnamed = pandas.DataFrame(taken, pandas.RangeIndex(len(rows)))
        return _of_pandas(unnamed.set_axis(table.index[rows]).set_axis(table.columns, axis=1))

    frame = _of_arrays(list(table.columns), columns, len(table), lambda *_: None)
    return dataclasses.replace(frame, rebuild=rebuild, take=take)


def _of_arrays(
    keys: list[Any], columns: list[Any], rows: int, build: Callable[[Named, Columns], Any]
) -> Frame:
    """`build` makes the caller's kind of table from some of these columns, and new ones."""

    def read(index: int) -> np.ndarray:
        column = columns[index]
        return arrays.cells(column if is_sequence(column) else [column] * rows)

    def rebuild(new: Columns, kept: Sequence[int]) -> Any:
        return build([(keys[index], columns[index]) for index in kept], new)

    def take(chosen: np.ndarray) -> Frame:
        taken = [arrays.take(each, chosen) if is_sequence(each) else each for each in columns]
        return _of_arrays(keys, taken, len(chosen), build)

    categories = [index for index, column in enumerate(columns) if arrays.is_categorical(column)]
    return Frame(list(map(str, keys)), rows, read, rebuild, take, categories)


def _to_polars(own: Named, new: Columns) -> Any:
    added = {str(name): v.tolist() if v.dtype == object else v for name, v in new.items()}
    return sys.modules["polars"].DataFrame(dict(own) | added, strict=False)


def _to_arrow(kind: Any, own: Named, new: Columns) -> Any:
    named = [*own, *((str(name), sys.modules["pyarrow"].array(v)) for name, v in new.items())]
    return kind.from_arrays([column for _, column in named], [name for name, _ in named])
