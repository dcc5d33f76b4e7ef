"""One column of a caller's table, be it a list or an array of NumPy, pandas, Polars or Arrow."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def is_from(library: str, value: Any, *classes: str) -> bool:
    """Whether it is of one of those classes. A caller who has one has imported the library."""
    module = sys.modules.get(library)  # Another thread may be partway through importing it.
    return module is not None and isinstance(value, tuple(getattr(module, c, ()) for c in classes))


def cells(column: Any) -> np.ndarray:
    """The column as a one-dimensional array.

    Whole numbers with gaps stay objects, since floats would round an id.
    """
    if type(column) is np.ndarray and column.ndim == 1:
        return column
    if isinstance(column, Sequence):
        return objects(column)
    if is_from("pandas", column, "Series") and isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if is_from("pandas", getattr(column, "dtype", None), "ArrowDtype"):
        column = getattr(column, "array", column).__arrow_array__()
    if is_from("pyarrow", column, "Array", "ChunkedArray"):
        types = sys.modules["pyarrow"].types
        is_whole = types.is_integer(column.type) and not column.null_count
        is_plain = is_whole or types.is_floating(column.type) or types.is_duration(column.type)
        if _is_arrow_list(column.type) and types.is_floating(column.type.value_type):
            return column.to_numpy(zero_copy_only=False)  # An array for each row.
        return np.asarray(column) if is_plain else objects(column.to_pylist())
    if is_from("polars", column, "Series"):
        kind = str(column.dtype.base_type())
        is_whole = column.dtype.is_integer() and "128" not in kind and not column.null_count()
        is_plain = is_whole or column.dtype.is_float() or kind == "Duration"
        return column.to_numpy() if is_plain else objects(column.to_list())
    if _is_pandas(column) and not isinstance(column.dtype, np.dtype):
        values = np.array((column := getattr(column, "array", column)).astype(object))
        values[np.asarray(column.isna())] = None
        return values
    array = np.asanyarray(column)
    if np.ma.is_masked(array):
        return objects(array.tolist())
    return array if array.ndim == 1 else objects(list(np.asarray(array)))


def is_categorical(column: Any) -> bool:
    kind = getattr(column, "dtype", getattr(column, "type", ""))
    return not isinstance(kind, np.dtype) and str(kind).lower().startswith(
        ("categor", "enum", "dictionary")
    )


def take(column: Any, rows: np.ndarray) -> Any:
    """Those rows, which may repeat, in a column of the same type."""
    if isinstance(column, Sequence):
        return [column[row] for row in rows.tolist()]
    if is_from("pyarrow", column, "Array", "ChunkedArray"):
        try:
            return column.take(rows)
        except NotImplementedError:  # Arrow cannot take from views or runs.
            return sys.modules["pyarrow"].array(objects(column.to_pylist())[rows], column.type)
    if is_from("pandas", column, "Series"):
        pandas, array = sys.modules["pandas"], column.array
        if isinstance(column.dtype, pandas.ArrowDtype):
            taken = type(array)(take(array.__arrow_array__(), rows))
        else:
            taken = array[rows]
        return pandas.Series(taken, dtype=column.dtype, name=column.name)
    is_native = _is_pandas(column) or is_from("polars", column, "Series")
    return (column if is_native else np.asanyarray(column))[rows]


def objects(values: Sequence[Any]) -> np.ndarray:
    """Each value as it is: `np.array` would turn numbers among text into text, and nest lists."""
    return np.fromiter(values, object, len(values))


def _is_arrow_list(kind: Any) -> bool:
    return str(kind).startswith(("list<", "large_list<", "fixed_size_list<"))


def _is_pandas(column: Any) -> bool:
    """Whether it is a Series, an Index or one of pandas' arrays."""
    return hasattr(column, "isna") and column.ndim == 1
