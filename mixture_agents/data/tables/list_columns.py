"""A column of lists. Those of numbers of one length are vectors, and others are sets of tags."""

import collections
import decimal
import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from mixture_agents.data import cell_text, lists
from mixture_agents.data.columns import CATEGORY, VECTOR, Column, ColumnType, joined_tags
from mixture_agents.data.table_format import LARGEST, MAX_VECTOR

Refuse = Callable[[np.ndarray, str], None]  # Takes a flag for each cell, and what is wrong.
_NUMBERS = (numbers.Real, decimal.Decimal, np.bool_, type(None))
_NESTS = (list, tuple, np.ndarray, Mapping, Set)
_LONG = 8  # So many fractions are surely a vector, and not a few prices or ids.
_LOOKED_AT = 100


def are_printed(text: Column) -> bool:
    """Whether most of the different texts are lists. A word in brackets alone is none."""
    texts = [t for t in text.distinct[:_LOOKED_AT] if t and not cell_text.is_gap(t)]
    found = [t for t in texts if t[0] == "[" and lists.of_values(t) is not None]
    return 2 * len(found) > len(texts) and not all(t[1:-1].isalpha() for t in found)


def parsed(text: str) -> Any:
    """A cell's list; or else its text, which is empty if that spells a gap."""
    if text[:1] == "[" and (entries := lists.of_values(text)) is not None:
        return entries
    return "" if cell_text.is_gap(text) else text


def read(name: str, cells: Sequence[Any], wanted: ColumnType, refuse: Refuse) -> Column:
    """A row for each of the `cells`, which are lists or texts. An empty one is missing."""
    if wanted.kind == CATEGORY:
        return _tags(name, cells, refuse)
    vectors = [cell if _has_only_numbers(cell) else _unquoted(cell) for cell in cells]
    sizes = np.fromiter((-1 if own is None else len(own) for own in vectors), int, len(cells))
    counts = collections.Counter(sizes[sizes != 0].tolist())
    length = wanted.length or max(counts, key=counts.__getitem__, default=0)
    if length <= 0:
        return _tags(name, cells, refuse)
    fits, is_odd = sizes == length, (sizes != length) & (sizes != 0)
    own = _stacked(list(itertools.compress(vectors, fits))).reshape(-1, length)
    is_open = not wanted.kind or wanted.may_be_text
    is_open &= length < _LONG or 2 * len(own) < counts.total() or not (own % 1 > 0).any()
    if is_open and is_odd.any():
        return _tags(name, cells, refuse)
    if length > MAX_VECTOR:
        refuse(fits, f"has {length:,} numbers, and the limit for a vector is {MAX_VECTOR:,}")
    refuse(is_odd, f"is not a list of {length:,} numbers, as the column's others are")
    fits_float32 = np.ones(len(cells), bool)
    fits_float32[fits] = ~(np.abs(own) > LARGEST).any(axis=1)
    refuse(~fits_float32, "has a number that is not finite in float32")
    values = np.full((len(cells), length), np.nan, np.float32)
    values[fits] = own
    return Column(name, VECTOR, values, may_be_text=is_open)


def _stacked(vectors: list[Any]) -> np.ndarray:
    try:
        return np.array(vectors, float)
    except OverflowError:  # A whole number may be beyond any float.
        return np.array([[x and min(max(x, -1e300), 1e300) for x in own] for own in vectors], float)


def _has_only_numbers(cell: Any) -> bool:
    """Whether the cell is empty, or an ordered list that holds only numbers."""
    if not len(cell) or isinstance(cell, str | Set | Mapping):
        return not len(cell)
    if isinstance(cell, np.ndarray) and cell.dtype != object:
        return cell.ndim == 1 and cell.dtype.kind in "fiub"
    return all(issubclass(kind, _NUMBERS) for kind in set(map(type, cell)))


def _unquoted(cell: Any) -> np.ndarray | None:
    """The numbers that a list's texts spell, if any is a fraction. Whole ones are ids."""
    if isinstance(cell, str | Set | Mapping) or "." not in "".join(texts := list(map(str, cell))):
        return None
    values = np.array([cell_text.number(text.strip(), ()) for text in texts])
    return None if np.isinf(values).any() else values


def _tags(name: str, cells: Sequence[Any], refuse: Refuse) -> Column:
    is_nested = [
        not isinstance(cell, str)
        and (isinstance(cell, Mapping) or any(issubclass(k, _NESTS) for k in set(map(type, cell))))
        for cell in cells
    ]
    refuse(np.array(is_nested, bool), "is not a number, a text, a date or a flat list")
    texts = [cell if isinstance(cell, str) else joined_tags(cell) for cell in cells]
    tags = Column.of_texts(name, cell_text.encodable(texts))
    return Column(name, CATEGORY, tags.distinct, tags.codes, is_list=True)
