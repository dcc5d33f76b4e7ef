"""The column `candidates`: each request's own arms, with features that hold for it alone."""

import dataclasses
import itertools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from mixture_agents.data import cell_text, lists
from mixture_agents.data.columns import ColumnType, Table
from mixture_agents.data.formats import records
from mixture_agents.data.table_format import (
    CANDIDATES,
    ID,
    LIST_SEPARATOR,
    MAX_CANDIDATES,
    MAX_COLUMNS,
    fold,
)
from mixture_agents.data.tables import arrays, frames, memory
from mixture_agents.data.tables.reader import Reader
from multi_component.errors import UserError

_SCALARS = {str, int, float, bool, type(None), np.float64, np.str_}
_EXAMPLE = '[{"id": "hat", "discount": 0.1}, {"id": "cap"}]'


@dataclasses.dataclass(frozen=True)
class Listed:
    """The M candidates of N requests, one request's after another's.

    Attributes:
      count: `[N]`, with 0 for a request that has no list.
      ids: `[M]` texts.
      given_ids: The same, as the caller gave them.
      features: M rows.
      unused: For each new feature that cannot be read, the reason.
    """

    count: np.ndarray
    ids: np.ndarray
    given_ids: np.ndarray
    features: Table
    unused: dict[str, str]


def position(reader: Reader, features: Collection[str]) -> int | None:
    """That of the column, unless it holds something other than lists, as a feature may."""
    index = reader.optional(CANDIDATES)
    if index is None or CANDIDATES in map(fold, [*features, *reader.form.ignore]):
        return None
    first = next((cell for cell in reader.cells(index) if not _is_empty(cell)), None)
    is_list = (
        first.lstrip().startswith("[") if isinstance(first, str) else frames.is_sequence(first)
    )
    return index if is_list else None


def read(reader: Reader, index: int, types: Mapping[str, ColumnType], with_new: bool) -> Listed:
    """Checks the lists, and reads the features in `types`; `with_new`, any others too."""
    listed = [
        cell
        if type(cell) is list and 0 < len(cell) <= MAX_CANDIDATES
        else _as_list(reader, index, row, cell)
        for row, cell in enumerate(reader.cells(index).tolist())
    ]
    count = np.fromiter(map(len, listed), np.int64, len(listed))
    flat = list(itertools.chain.from_iterable(listed))
    if set(map(type, flat)) - {dict}:
        flat = [dict(each) if isinstance(each, Mapping) else {ID: each} for each in flat]
    inner = _CandidateReader(reader, index, np.repeat(np.arange(len(listed)), count), flat)
    at, ids = inner.ids()
    ends = np.cumsum(count).tolist()
    for row, (start, stop) in enumerate(itertools.pairwise([0, *ends])):
        if len(set(own := ids[start:stop])) < stop - start:
            again = max(own, key=own.count)
            raise _fault(reader, index, row, f"the id {again[:80]!r} is listed more than once")
    types = {n: t for n, t in types.items() if fold(n) != ID}  # Items may have such a feature.
    if with_new:
        features, unused = inner.with_new_columns(types, {at})
    else:
        features, unused = inner.table(types), {}
    return Listed(count, arrays.objects(ids), inner.cells(at), features, unused)


class _CandidateReader(memory.MemoryReader):
    """Has a row for each candidate. Its errors name the row of the request."""

    def __init__(self, outer: Reader, index: int, request: np.ndarray, flat: list[dict]) -> None:
        self._outer, self._index, self._request = outer, index, request
        columns = _columns(outer.source, flat) or {ID: [None] * len(flat)}
        if any(set(map(type, cells)) - _SCALARS for cells in columns.values()):
            columns = _columns(outer.source, list(map(flattened, flat)))
        frame = frames.of_columns(columns)
        super().__init__(frame, f"{outer.source}, the candidates", outer.form)

    def cell(self, index: int, offset: int) -> tuple[int, str]:
        row, _ = self._outer.cell(self._index, int(self._request[offset]))
        return row, super().cell(index, offset)[1]

    def ids(self) -> tuple[int, list[str]]:
        """The position of their column, and each as text."""
        at = self.optional(ID)
        cells: list[Any] = [None] * self.rows if at is None else self.cells(at).tolist()
        try:
            ids = list(map(str.strip, cells))
        except TypeError:
            ids = [memory.spelt(cell).strip() for cell in cells]
        if not all(ids):
            row = int(self._request[ids.index("")])
            raise _fault(self._outer, self._index, row, f"a candidate has no id; give {_EXAMPLE}")
        return at or 0, cell_text.encodable(ids)


def _columns(source: object, flat: list[dict]) -> dict[Any, list[Any]]:
    keys = dict.fromkeys(flat[0] if flat else ())
    if set().union(*flat) - keys.keys():  # It is quicker than to find their order.
        keys = dict.fromkeys(itertools.chain.from_iterable(flat))
    if len(keys) > MAX_COLUMNS:
        raise UserError(
            f"{source}: the candidates have {len(keys):,} features; the limit is {MAX_COLUMNS:,}."
        )
    return {key: list(map(dict.get, flat, itertools.repeat(key))) for key in keys}


def flattened(candidate: dict) -> records.FlatRecord:
    """A list of texts, such as tags, is one category. Other nests get a column for each entry."""
    plain = {}
    for key, value in candidate.items():
        if frames.is_sequence(value):
            is_tags = all(isinstance(each, str) for each in value)
            value = LIST_SEPARATOR.join(sorted(value)) if is_tags else list(value)
        plain[str(key)] = value
    return records.flatten(plain, by_place=lambda _: True)


def _as_list(reader: Reader, index: int, row: int, cell: Any) -> Any:
    if _is_empty(cell):
        return ()
    if isinstance(cell, str):
        cell = lists.of_candidates(cell)
    if not isinstance(cell, list) and not frames.is_sequence(cell):
        raise _fault(reader, index, row, f"it is not a list such as {_EXAMPLE}")
    if not len(cell):
        raise _fault(reader, index, row, "the list is empty, so no arm may be played")
    if len(cell) > MAX_CANDIDATES:
        fault = f"it has {len(cell):,} candidates, and the limit is {MAX_CANDIDATES:,}"
        raise _fault(reader, index, row, fault)
    return cell


def _is_empty(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else memory.is_missing(cell)


def _fault(reader: Reader, index: int, offset: int, fault: str) -> UserError:
    row, _ = reader.cell(index, offset)
    return UserError(f"{reader.source}, column {reader.names[index]!r}, row {row}: {fault}.")
