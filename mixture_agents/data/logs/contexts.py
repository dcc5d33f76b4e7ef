"""The contexts of a source's rows, and the arms that each row lists as available."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mixture_agents.data.columns import NUMBER, ColumnType, Table, text_part
from mixture_agents.data.logs.candidates import Listed
from mixture_agents.data.table_format import AVAILABLE, TableFormat, arm_key
from mixture_agents.data.tables.reader import Reader


class Available(NamedTuple):
    """The different lists of arms' names, with None for no list, and each row's index."""

    lists: list[list[str] | None]
    codes: np.ndarray


def available(reader: Reader, aliases: Mapping[str, str]) -> Available | None:
    """The column `available_actions`, if there is one. `aliases` rename its entries."""
    if (index := reader.optional(AVAILABLE)) is None:
        return None
    lists, codes = reader.lists(index)
    return Available([names and [aliases.get(n, n) for n in names] for names in lists], codes)


def fixed_types(sample: Table, known: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """Types under which every chunk of a source is read as its sample was."""
    parts = {
        text_part(name)
        for name, wanted in known.items()
        if wanted.may_be_text and wanted.kind == NUMBER
    }
    return {
        column.name: dataclasses.replace(
            known.get(column.name, ColumnType()),
            kind=column.kind,
            order=column.order,
            is_order_fixed=True,
            length=column.length,
            is_list=column.is_list,
            may_be_text=text_part(column.name) in parts,
        )
        for column in sample.columns
        if column.name not in parts
    }


def optional(types: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """The same types, for columns that may all be left out."""
    return {name: dataclasses.replace(wanted, required=False) for name, wanted in types.items()}


def only_available(listed: Listed, available: Available, form: TableFormat) -> Listed:
    """Drops the candidates that are not among their row's available actions."""
    key = functools.partial(arm_key, match_case=form.match_case)
    allowed = [names if names is None else set(map(key, names)) for names in available.lists]
    request = np.repeat(np.arange(len(listed.count)), listed.count)
    lists = map(allowed.__getitem__, available.codes[request])
    kept = np.flatnonzero(
        [own is None or key(i) in own for i, own in zip(listed.ids, lists, strict=True)]
    )
    count = np.bincount(request[kept], minlength=len(listed.count))
    return Listed(count, listed.ids[kept], listed.given_ids[kept], listed.features.take(kept), {})
