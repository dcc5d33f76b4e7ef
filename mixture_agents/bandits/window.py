"""The latest rows as they were given, so that an encoding can be learnt from small batches."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mixture_agents.bandits.candidate_sets import CandidateSets
from mixture_agents.bandits.logged import Decisions
from mixture_agents.data.columns import NUMBER, Column, Table
from mixture_agents.data.log import NO_POSITION

ROWS = 1000


@dataclasses.dataclass
class Window:
    """Fewer than `ROWS` rows, as JSON values. The names of the fields are the stored keys.

    Attributes:
      is_provisional: Whether these are all the rows that the run has learnt. Until it has `ROWS`,
        its encoding is fitted afresh each time that they double, and they are learnt again.
      rows: How many there are.
      columns: By name: the `values`, with None for a gap, and the other fields of a `Column`.
      outcomes: While provisional, each row's arm, reward, propensity, sub-agent and legal arms,
        or its number of candidates; and then, since format 3, its position and its count.
      candidates: The same for the rows' shortlists. The column with no name has their ids.
    """

    is_provisional: bool = False
    rows: int = 0
    columns: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    outcomes: list[list[Any]] = dataclasses.field(default_factory=list)
    candidates: "Window | None" = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Window":
        columns = {n: c | {"values": list(c["values"])} for n, c in stored["columns"].items()}
        own = cls.from_json(stored["candidates"]) if stored.get("candidates") else None
        return cls(stored["is_provisional"], stored["rows"], columns, list(stored["outcomes"]), own)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"candidates": self.candidates and self.candidates.to_json()}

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

    def add_candidates(self, sets: CandidateSets) -> None:
        ids, table = sets.flat()
        self.candidates = self.candidates or Window()
        self.candidates.add_contexts(
            Table([Column.of_texts("", ids.tolist()), *table.columns], len(ids))
        )

    def add(self, decisions: Decisions) -> None:
        """Any candidates must have been shortlisted."""
        self.add_contexts(decisions.contexts)
        if decisions.candidates is not None:
            self.add_candidates(decisions.candidates)
        if self.is_provisional:
            agent = np.nan_to_num(decisions.agent, nan=-1, posinf=-1)
            numbers = (decisions.arm, decisions.reward, decisions.propensity, agent)
            legal: list[Any]
            if decisions.candidates is None:
                legal = [None if v.all() else np.flatnonzero(v).tolist() for v in decisions.legal]
            else:
                legal = decisions.candidates.count.tolist()
            columns = [*(v.tolist() for v in numbers), legal, decisions.position.tolist()]
            columns.append(decisions.count.tolist())
            self.outcomes += map(list, zip(*columns, strict=True))

    def contexts(self) -> Table:
        columns = [_column(name, **stored) for name, stored in self.columns.items() if name]
        return Table(columns, self.rows)

    def decisions(self, arms: int) -> Decisions:
        """The rows of a provisional window, which must have some. Their actions have no names."""
        *numbers, lists, position, count = zip(
            *(row + [NO_POSITION, 1.0][len(row) - 5 :] for row in self.outcomes), strict=True
        )
        arm, reward, propensity, agent = map(np.array, numbers)
        legal, sets = np.zeros((self.rows, 0 if self.candidates else arms), bool), None
        if self.candidates is None:
            for row, listed in zip(legal, lists, strict=True):
                row[slice(None) if listed is None else listed] = True
        else:
            ids = np.array(self.candidates.columns[""]["values"], object)
            sets = CandidateSets.of_table(ids, self.candidates.contexts(), np.array(lists))
        names = np.full(self.rows, "", object)
        rest = np.array(position), names, legal.sum(axis=1), np.array(count), sets
        return Decisions(self.contexts(), arm, reward, propensity, legal, agent, *rest)


def _column(
    name: str, kind: str, order: str, values: list[Any], may_be_text: bool = False
) -> Column:
    if kind == NUMBER:
        return Column(name, kind, np.array(values, np.float64), may_be_text=may_be_text)
    texts = Column.of_texts(name, [value or "" for value in values], kind)
    return dataclasses.replace(texts, order=order)
