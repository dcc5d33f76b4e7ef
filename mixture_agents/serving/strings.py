"""Lets a caller send any string, also in a column whose earlier values were numbers or dates.

Versions and postcodes can look like numbers for any length of time. A string that is not one moves
to the column's `text_part`, which is a category, and leaves a missing value behind.
"""

import collections
from collections.abc import Mapping

import numpy as np

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.columns import DATE, NUMBER, ColumnType, text_part
from mixture_agents.data.logs import candidates
from mixture_agents.data.table_format import BOOKKEEPING, CANDIDATES, ID, STAMP, TableFormat, fold
from mixture_agents.data.tables import dates, frames
from mixture_agents.data.tables.memory import MemoryReader
from mixture_agents.serving.store import Record


def moved(rows: list[Record], run: Learner, known_only: bool = False) -> tuple[list[Record], int]:
    """The rows with such strings moved, in their candidates too; and how many there were.

    With `known_only`, columns that the run does not have are left as they are.
    """
    own, form = run.features.encoding.types, run.settings.form
    kept = {name: ColumnType() for name in filter(None, (*BOOKKEEPING, STAMP, run.settings.unit))}
    rows, count = _moved(rows, kept | own, form, known_only)
    if listed := listed_in(rows):
        features = {**run.snapshot.arm_types, ID: ColumnType()}
        listed, more = _moved(listed, features, form, known_only)
        rows, count = with_listed(rows, listed), count + more
    return rows, count


def listed_in(rows: list[Record]) -> list[Record]:
    """Those of the rows' candidates that have features, with no nest in them."""
    lists = (row[CANDIDATES] for row in rows if isinstance(row.get(CANDIDATES), list))
    return [_flat(each) for own in lists for each in own if isinstance(each, dict)]


def with_listed(rows: list[Record], listed: list[Record]) -> list[Record]:
    """The rows with those in the place of what `listed_in` gave."""
    new = iter(listed)
    return [
        row | {CANDIDATES: [next(new) if isinstance(c, dict) else c for c in row[CANDIDATES]]}
        if isinstance(row.get(CANDIDATES), list)
        else row
        for row in rows
    ]


def _flat(candidate: Record) -> Record:
    is_nested = not {dict, list}.isdisjoint(map(type, candidate.values()))
    return candidates.flattened(candidate) if is_nested else candidate


def _moved(
    rows: list[Record], types: Mapping[str, ColumnType], form: TableFormat, known_only: bool
) -> tuple[list[Record], int]:
    strings = collections.defaultdict(set)
    for name, cell in (item for row in rows for item in row.items() if type(item[1]) is str):
        strings[name].add(cell)
    alike = {fold(n): each for n, each in types.items()} if strings.keys() - types.keys() else {}
    misfits: set[tuple[str, str]] = set()
    for name, texts in strings.items():
        if (wanted := types.get(name) or alike.get(fold(name))) or not known_only:
            wanted = wanted or _new_type(rows, name, list(texts))
            misfits |= {(name, text) for text in _misfits(list(texts), wanted, form)}
    if not misfits:
        return rows, 0
    found = [[n for n, v in row.items() if type(v) is str and (n, v) in misfits] for row in rows]
    return [
        row | dict.fromkeys(names) | {text_part(name): row[name] for name in names}
        for row, names in zip(rows, found, strict=True)
    ], sum(map(len, found))


def _new_type(rows: list[Record], name: str, texts: list[str]) -> ColumnType:
    """A new column is one of numbers if any cell is, and of dates if most cells are."""
    cells = [row[name] for row in rows if row.get(name) not in (None, "")]
    if any(type(cell) in (int, float) for cell in cells):
        return ColumnType(NUMBER)
    likely = set(filter(dates.may_be_date, texts))
    found = likely - set(_not_dates(list(likely), ColumnType(DATE))) if likely else likely
    return ColumnType(DATE if 2 * sum(cell in found for cell in cells) > len(cells) else None)


def _misfits(texts: list[str], wanted: ColumnType, form: TableFormat) -> list[str]:
    if wanted.kind not in (NUMBER, DATE):
        return []
    [numbers] = MemoryReader(frames.of_columns({"": texts}), "", form).numbers([0])
    is_kept = np.isnan(numbers) if wanted.kind == DATE else ~np.isinf(numbers)
    others = [text for text, kept in zip(texts, is_kept, strict=True) if not kept]
    return _not_dates(others, wanted) if others and wanted.kind == DATE else others


def _not_dates(texts: list[str], wanted: ColumnType) -> list[str]:
    cells = np.array([text.strip().encode(errors="replace").decode() for text in texts], object)
    is_date = np.any([dates.to_iso(cells, order, wanted.utc) != "" for order in dates.ORDERS], 0)
    return [text for text, known in zip(texts, is_date, strict=True) if not known]
