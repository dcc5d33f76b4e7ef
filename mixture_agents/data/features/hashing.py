"""Chooses the columns that give `tokens`, so that earlier ones shut out no column or value."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from mixture_agents.data.columns import CATEGORY, NUMBER, Column, Table
from mixture_agents.data.features import encoding as kinds
from mixture_agents.data.features.encoding import EncodedColumn, Encoding, Feature
from mixture_agents.data.features.tokens import GROUPS
from mixture_agents.data.table_format import LIST_SEPARATOR
from mixture_agents.data.tables import identifiers

_WIDE = {kinds.RAMP: 0, kinds.VALUE: 1, kinds.WORD: 2, kinds.TAG: 2}  # The groups of its columns.
_DENSE_IN_WIDE, _LEAST_VARIED = 32, 0.3
_MANY_VALUES, _MANY_NUMBERS, _MANY_TEXTS, _LONGEST_TAG = 16, 256, 32, 40


def kind_of_parts(column: Column, texts: np.ndarray) -> str | None:
    """`TAG` if its different `texts` are lists, `WORD` if they are free text, or else None."""
    if column.is_list:
        return kinds.TAG
    whole = "\n".join(texts)
    if separators := whole.count(LIST_SEPARATOR):
        pieces = separators + len(texts)
        is_list = len(whole) < _LONGEST_TAG * pieces and whole.count(" ") < 3 * pieces
        return kinds.TAG if is_list else kinds.WORD
    return kinds.WORD if sum(" " in text for text in texts) > _MANY_TEXTS else None


def beyond(encoding: Encoding, table: Table, most: int | None) -> set[str]:
    """The columns that get no features: those that have none, or do not fit among the `most`.

    Of a table that is too wide from the start, only a few that vary in many rows get features.
    """
    known = {n for n, c in encoding.hashed.items() if c.hashed.items() & _WIDE.items()}
    new = [
        c for c in table.columns if c.name not in encoding.columns and c.kind in (NUMBER, CATEGORY)
    ]
    if most is None or len(encoding.columns) - len(known) + len(new) <= most:
        return known
    varied = {column.name: _varied_share(column) for column in new if not encoding.columns}
    dense = sorted(varied, key=varied.__getitem__, reverse=True)[: min(_DENSE_IN_WIDE, most)]
    return known | {c.name for c in new} - {n for n in dense if varied[n] > _LEAST_VARIED}


def wholly(column: Column, known: EncodedColumn) -> EncodedColumn:
    """Marks a column that gets no features as hashed.

    A number that is mostly 0 is measured from 0, and any other is centred.
    """
    if known.kind == CATEGORY:
        wanted = filter(None, [kinds.VALUE, kind_of_parts(column, column.distinct)])
        if len(known.hashed) < len(hashed := {kind: _WIDE[kind] for kind in wanted}):
            return dataclasses.replace(known, hashed=hashed)
    elif not known.covered:
        values, hashed = column.distinct[column.filled], {kinds.RAMP: _WIDE[kinds.RAMP]}
        if not values.any():
            return known if known.hashed else dataclasses.replace(known, hashed=hashed)
        middle = float(np.median(values)) * (not known.hashed)
        moved = np.abs(values - middle)
        scale = 2.0 ** round(np.log2(np.median(moved[moved > 0]) if moved.any() else abs(middle)))
        centre = round(middle / scale * 4) * scale / 4  # So that it is no row's value.
        return dataclasses.replace(
            known, hashed=hashed, centre=centre, scale=scale, covered=[centre, centre]
        )
    return known


def with_the_rest(
    columns: dict[str, EncodedColumn], column: Column, have: Sequence[Feature], is_crowded: bool
) -> dict[str, EncodedColumn]:
    """The columns, with this one hashed too if its indicators leave many values out."""
    wanted = _wanted(column, columns[column.name].hashed, have, is_crowded)
    return also(columns, column.name, wanted)


def also(
    columns: dict[str, EncodedColumn], name: str, wanted: Sequence[str]
) -> dict[str, EncodedColumn]:
    """Marks the column `name` as hashed in the `wanted` ways too.

    Each way gets a new group, until the groups run out.
    """
    known = columns[name]
    wanted = [kind for kind in wanted if kind not in known.hashed]
    if not wanted:
        return columns
    last = max(
        group for own in (_WIDE, *(c.hashed for c in columns.values())) for group in own.values()
    )
    more = {kind: min(last + count, GROUPS - 1) for count, kind in enumerate(wanted, 1)}
    return columns | {name: dataclasses.replace(known, hashed={**known.hashed, **more})}


def _wanted(
    column: Column, hashed: Mapping[str, int], have: Sequence[Feature], is_crowded: bool
) -> list[str]:
    if column.kind == NUMBER and not hashed:
        values = column.distinct[column.filled]
        if (values % 1).any() or (count := len(np.unique(values))) <= _MANY_VALUES:
            return []
        is_id = count > _MANY_NUMBERS or identifiers.are_numbers(column.name, values)
        return [kinds.EQUALS] * bool(is_id)
    if column.kind != CATEGORY or len(hashed) > 1 or kinds.TAG in hashed:
        return []
    texts = column.distinct[np.unique(np.asarray(column.codes))]
    had = {feature.kind for feature in have} & {kinds.TAG, kinds.WORD}
    if not is_crowded and len(texts) <= _MANY_VALUES + len(have) * (not had):
        return []
    part = min(had, default=None) or kind_of_parts(column, texts)
    return [kinds.TAG] if part == kinds.TAG else [kinds.VALUE, *filter(None, [part])]


def _varied_share(column: Column) -> float:
    """The share of the rows that do not have the commonest value."""
    values = np.nan_to_num(column.distinct) if column.codes is None else column.codes
    return 1 - np.unique(values, return_counts=True)[1].max(initial=0) / max(len(values), 1)
