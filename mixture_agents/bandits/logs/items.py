"""An items file: one row for each arm that may be played, with its features."""

import contextlib
import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.arms import Arms
from mixture_agents.data import dates, table_file
from mixture_agents.data.columns import CATEGORY, DATE, NUMBER, Column, Reader
from mixture_agents.data.table_format import ACTION, MAX_ARMS, TableFormat
from multi_component.errors import UserError


def with_items(arms: Arms, path: Path, action: str | None, form: TableFormat) -> Arms:
    """Adds the file's arms and makes them the live ones. The others keep their features.

    The ids are in the column named as the log's actions are, or else in the first named one.
    """
    cells = table_file.load(path, [], form)
    with contextlib.closing(cells.database):
        # The options name columns of the log and of this file alike.
        named: dict[str, Any] = {
            key: tuple(filter(cells.find, getattr(form, key))) for key in ("ignore", "categories")
        }
        reader = Reader(path, cells, dataclasses.replace(form, **named))
        rows = np.arange(len(cells.database.table("cells")))
        candidates = [*filter(cells.find, [action or ACTION, ACTION]), *reader.features(set())]
        if not 0 < len(rows) <= MAX_ARMS or not candidates:
            raise UserError(f"{path} lists {len(rows):,} arms; it may list 1 to {MAX_ARMS:,}.")
        name, index = candidates[0], reader.position(candidates[0])
        ids = reader.text(index, name).take(rows)
        reader.refuse(index, name, ids == "", lambda _: "the arm has no id")
        if arms.names and (arms.indices(ids, form) < 0).all():
            raise UserError(
                f"{path} lists none of the log's actions in its column {name!r}, which has "
                f"{ids[0]!r} where the log has {arms.names[0]!r}."
            )
        arms = arms.including(ids, form, path)
        live = [arms.names[arm] for arm in arms.indices(ids, form)]
        twice = np.array([arm in live[:row] for row, arm in enumerate(live)])
        reader.refuse(index, name, twice, lambda text: f"the arm {text!r} is listed twice")
        texts = {k for item in arms.items.values() for k, v in item.items() if isinstance(v, str)}
        wanted = reader.features({index})
        columns = reader.columns(
            {k: {"kind": CATEGORY} if k in texts else wanted[k] for k in wanted}
        )
    values = {column.name: _plain(column, rows) for column in columns}
    items = {
        arm: {key: cells[row] for key, cells in values.items()} for row, arm in enumerate(live)
    }
    return dataclasses.replace(arms, live=live, items=arms.items | items)


def _plain(column: Column, rows: np.ndarray) -> list[Any]:
    """JSON values: text, numbers, dates as days, and None for a missing number or date."""
    cells = column.take(rows)
    if column.kind == DATE:
        date = dates.parse(tf.constant(cells, tf.string), column.order)
        cells = np.where(date.valid, date.days, math.nan)
    if column.kind in (NUMBER, DATE):
        return [None if math.isnan(cell) else cell for cell in cells.tolist()]
    return [cell or None for cell in cells]
