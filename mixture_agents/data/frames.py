"""Takes a caller's table apart into columns, and hands results back in the same kind of table."""

import dataclasses
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mixture_agents.data.table_format import AVAILABLE, CANDIDATES, fold
from multi_component.errors import UserError

Columns = Mapping[str, np.ndarray]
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


def as_frame(table: Any, known: Collection[str] = ()) -> Frame:
    """`known` names columns that are read. They tell one row from a dict of columns."""
    pandas = sys.modules.get("pandas")
    if table is None:
        return _one_row({})
    if pandas and isinstance(table, pandas.Series):  # A row, as `iterrows` gives.
        return _one_row(table.to_dict())
    if isinstance(table, Mapping):
        return of_columns(table) if _holds_columns(table, known) else _one_row(table)
    if isinstance(table, list | tuple):
        return _of_records(table)
    if pandas and isinstance(table, pandas.DataFrame):
        return _of_pandas(table)
    return _of_library(table)


def is_sequence(value: Any) -> bool:
    if isinstance(value, str | int | float | bytes | Mapping):
        return False
    return isinstance(value, Sequence) or (
        hasattr(value, "__array__") and hasattr(value, "__len__") and np.ndim(value) > 0
    )


def _holds_columns(mapping: Mapping[Any, Any], known: Collection[str]) -> bool:
    """With both lists and scalars, the columns that are read decide, or else the majority."""
    values = {fold(str(name)): value for name, value in mapping.items()}
    lists = [values.pop(name, None) for name in (AVAILABLE, CANDIDATES)]
    sequences = {name for name, value in values.items() if is_sequence(value)}
    if not sequences:
        return any(is_sequence(each) and any(map(is_sequence, each)) for each in lists) and (
            not values or lists[1] is not None
        )
    if read := values.keys() & set(map(fold, known)):
        return bool(read & sequences)
    return 2 * len(sequences) > len(values) or any(hasattr(values[n], "shape") for n in sequences)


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
        return _objects([record.get(keys[index]) for record in records])

    def take(rows: np.ndarray) -> Frame:
        return _of_records([records[row] for row in rows.tolist()])

    return Frame(list(map(str, keys)), len(records), read, rebuild, take, of_records=list)


def of_columns(columns: Mapping[Any, Any]) -> Frame:
    keys = list(columns)
    lengths = {key: len(values) for key, values in columns.items() if is_sequence(values)}
    first = next(iter(lengths))
    for key in (key for key in lengths if lengths[key] != lengths[first]):
        raise UserError(
            f"The column {key!r} has {lengths[key]:,} rows, and {first!r} has {lengths[first]:,}."
        )
    as_lists = all(isinstance(columns[key], list | tuple) for key in lengths)

    def read(index: int) -> np.ndarray:
        values = columns[keys[index]]
        if keys[index] not in lengths:  # A scalar stands for every row.
            return _objects([values] * lengths[first])
        return _objects(values) if isinstance(values, Sequence) else _array(values)

    def rebuild(new: Columns, kept: Sequence[int]) -> dict[Any, Any]:
        added = {name: values.tolist() if as_lists else values for name, values in new.items()}
        return {keys[index]: columns[keys[index]] for index in kept} | added

    def take(rows: np.ndarray) -> Frame:
        taken = {key: read(index)[rows] for index, key in enumerate(keys) if key in lengths}
        lists = {key: v.tolist() for key, v in taken.items() if isinstance(columns[key], Sequence)}
        return of_columns({**columns, **taken, **lists})

    return Frame(list(map(str, keys)), lengths[first], read, rebuild, take)


def _of_pandas(table: Any) -> Frame:
    """By position, since pandas allows any label and repeated ones. The index is kept."""

    def read(index: int) -> np.ndarray:
        column = table.iloc[:, index]
        is_plain = isinstance(column.dtype, np.dtype) and column.dtype != object
        return column.to_numpy() if is_plain else column.to_numpy(object, na_value=None)

    def rebuild(new: Columns, kept: Sequence[int]) -> Any:
        pandas = sys.modules["pandas"]
        added = pandas.DataFrame(dict(new), table.index)
        return pandas.concat([table.iloc[:, list(kept)], added], axis=1)

    def take(rows: np.ndarray) -> Frame:
        return _of_pandas(table.iloc[rows])

    categories = [i for i, dtype in enumerate(table.dtypes) if dtype.name == "category"]
    return Frame(list(map(str, table.columns)), len(table), read, rebuild, take, categories)


def _of_library(native: Any) -> Frame:
    import narwhals  # Only a caller who has such a table waits for it.

    table = narwhals.from_native(native, eager_only=True, pass_through=True)
    if not isinstance(table, narwhals.DataFrame):
        raise UserError(f"Give {_KINDS}; got {type(native).__name__}.")

    def read(index: int) -> np.ndarray:
        column = table.get_column(table.columns[index])
        is_plain = column.dtype.is_float() or (
            column.dtype.is_integer() and not column.null_count()
        )
        return column.to_numpy() if is_plain else _objects(column.to_list())

    def rebuild(new: Columns, kept: Sequence[int]) -> Any:
        own = {name: table.get_column(name) for name in (table.columns[i] for i in kept)}
        added = {name: v.tolist() if v.dtype == object else v for name, v in new.items()}
        return narwhals.from_dict(own | added, backend=table.implementation).to_native()

    def take(rows: np.ndarray) -> Frame:
        return _of_library(table[rows].to_native())

    labels = (narwhals.Categorical, narwhals.Enum)
    categories = [i for i, dtype in enumerate(table.schema.values()) if isinstance(dtype, labels)]
    return Frame(table.columns, len(table), read, rebuild, take, categories)


def _array(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return array if array.ndim == 1 else _objects(array.tolist())


def _objects(values: Sequence[Any]) -> np.ndarray:
    """Each value as it is: `np.array` would turn numbers among text into text, and nest lists."""
    return np.fromiter(values, object, len(values))
