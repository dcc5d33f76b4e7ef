"""The latest rows as they were given, so that an encoding can be learnt from small batches."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixture_agents.bandits.logged import Decisions
from mixture_agents.data.columns import NUMBER, Column, Table

ROWS = 1000


@dataclasses.dataclass
class Window:
    """Fewer than `ROWS` rows, as JSON values. The names of the fields are the stored keys.

    Attributes:
      is_provisional: Whether these are all the rows that the run has learnt. Until it has `ROWS`,
        its encoding is fitted afresh each time that they double, and they are learnt again.
      rows: How many there are.
      columns: By name: the `values`, with None for a gap, and the other fields of a `Column`.
      outcomes: While provisional, each row's arm, reward, propensity, sub-agent and legal arms.
    """

    is_provisional: bool = False
    rows: int = 0
    columns: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    outcomes: list[list[Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Window":
        columns = {n: c | {"values": list(c["values"])} for n, c in stored["columns"].items()}
        return cls(stored["is_provisional"], stored["rows"], columns, list(stored["outcomes"]))

    def to_json(self) -> dict[str, Any]:
        return vars(self)

    def add_contexts(self, table: Table) -> None:
        for column in table.columns:
            fields = {key: getattr(column, key) for key in ("kind", "order", "may_be_text")}
            new = fields | {"values": [None] * self.rows}
            values = column.values.tolist()
            if column.kind == NUMBER:
                values = [None if math.isnan(value) else value for value in values]
            self.columns.setdefault(column.name, new)["values"] += values
        self.rows += table.rows
        for stored in self.columns.values():
            stored["values"] += [None] * (self.rows - len(stored["values"]))

    def add(self, decisions: Decisions) -> None:
        self.add_contexts(decisions.contexts)
        if self.is_provisional:
            agent = np.nan_to_num(decisions.agent, nan=-1, posinf=-1)
            numbers = (decisions.arm, decisions.reward, decisions.propensity, agent)
            legal = [None if row.all() else np.flatnonzero(row).tolist() for row in decisions.legal]
            self.outcomes += map(list, zip(*(v.tolist() for v in numbers), legal, strict=True))

    def contexts(self) -> Table:
        return Table([_column(name, **stored) for name, stored in self.columns.items()], self.rows)

    def decisions(self, arms: int) -> Decisions:
        """The rows of a provisional window, which must have some."""
        *numbers, lists = zip(*self.outcomes, strict=True)
        arm, reward, propensity, agent = map(np.array, numbers)
        legal = np.zeros((self.rows, arms), bool)
        for row, listed in zip(legal, lists, strict=True):
            row[slice(None) if listed is None else listed] = True
        return Decisions(self.contexts(), arm, reward, propensity, legal, agent)


def _column(
    name: str, kind: str, order: str, values: list[Any], may_be_text: bool = False
) -> Column:
    if kind == NUMBER:
        return Column(name, kind, np.array(values, np.float64), may_be_text=may_be_text)
    texts = Column.of_texts(name, [value or "" for value in values], kind)
    return dataclasses.replace(texts, order=order)
