"""A table of items: one row for each arm that may be played, with its features."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.data.columns import CATEGORY, DATE, NUMBER, VECTOR, Column, ColumnType, Table
from mixture_agents.data.features import encoder, near_misses
from mixture_agents.data.formats.naming import KnownColumns
from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.table_format import ACTION, MAX_ITEMS, NESTING, TableFormat, composed
from mixture_agents.data.tables import dates
from mixture_agents.data.tables.reader import Reader
from multi_component.errors import UserError


@dataclasses.dataclass(frozen=True)
class Items:
    """The arms' ids, which are in `column` of `source`, and the table of their features."""

    source: object
    column: str
    ids: list[str]
    table: Table
    warnings: Sequence[str] = ()

    def records(self) -> list[FlatRecord]:
        """Each one's features, as JSON values."""
        values = {column.name: _plain(column) for column in self.table.columns}
        return [{key: cells[row] for key, cells in values.items()} for row in range(len(self.ids))]

    def warn(self, log: Callable[[str], None], known: Sequence[str] = ()) -> None:
        """Of what is not read, and of doubtful ids that are not among the `known` arms."""
        new = list(itertools.filterfalse(set(known).__contains__, self.ids))
        for warning in self.warnings:
            log(f"Warning: {warning}")
        for line in near_misses.of_arms(self.source, "arm", self.column, new, known):
            log(line)


def read_file(path: Path, action: str | None, form: TableFormat, texts: Collection[str]) -> Items:
    """The ids are in the column named as the log's actions are, or else in the first named one.

    `texts` names the features that are known to be categories.
    """
    # Only here, since DuckDB is slow to import.
    from mixture_agents.data.formats import table_file
    from mixture_agents.data.tables.file_reader import FileReader

    form = dataclasses.replace(form, sheet=form.items_sheet or form.sheet)
    known = KnownColumns.of_lists(dict.fromkeys(texts, False))
    with contextlib.closing(table_file.load(path, [], form, known=known)) as cells:
        if cells.rows == 1 and any(NESTING in each for each in cells.paths[:1]):
            raise UserError(f"{path} is one object: give an array, with an object for each item.")
        return read(FileReader(cells), [action or ACTION, ACTION], texts)


def read(reader: Reader, id_names: list[str], texts: Collection[str] = ()) -> Items:
    """The ids are in the first of `id_names` that is there, or else in the first named column."""
    candidates = [*filter(reader.find, id_names), *reader.others(set())]
    if not 0 < reader.rows <= MAX_ITEMS or not candidates:
        raise UserError(
            f"{reader.source} lists {reader.rows:,} arms; it may list 1 to {MAX_ITEMS:,}. Give a "
            "row for each arm that may be played now, under a header."
        )
    index = reader.position(candidates[0])
    ids = reader.text(index)
    reader.refuse(index, ~ids.filled, lambda _: "the arm has no id")
    types = {
        k: ColumnType(CATEGORY) if k in texts else t for k, t in reader.others({index}).items()
    }
    columns = [each for own in reader.table(types).columns for each in _by_place(own)]
    table = Table(columns, reader.rows)
    return Items(reader.source, candidates[0], ids.values.tolist(), table, reader.warnings())


def _by_place(column: Column) -> list[Column]:
    """An arm's vector is a column for each place, as a candidate's is."""
    if column.kind != VECTOR:
        return [column]
    places = enumerate(column.distinct.T.astype(float, order="C"))
    return [Column(f"{column.name}_{place}", NUMBER, values) for place, values in places]


def _plain(column: Column) -> list[Any]:
    """Text, numbers, dates as days, and None for what is missing."""
    if column.kind == CATEGORY:
        return [composed(cell) or None for cell in column.values]
    if column.kind == DATE:
        numbers = encoder.as_numbers(column) // dates.DAY
    else:
        numbers = column.values.astype(np.float32)
    return [None if math.isnan(cell) else cell for cell in numbers.tolist()]
