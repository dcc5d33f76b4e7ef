"""The contexts of a source's rows, and the arms that each row lists as available."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from mixture_agents.data.columns import ColumnType, Table, text_part
from mixture_agents.data.reader import Reader
from mixture_agents.data.table_format import AVAILABLE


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
    parts = {text_part(name) for name, wanted in known.items() if wanted.may_be_text}
    return {
        column.name: dataclasses.replace(
            known.get(column.name, ColumnType()),
            kind=column.kind,
            order=column.order,
            is_order_fixed=True,
        )
        for column in sample.columns
        if column.name not in parts
    }
