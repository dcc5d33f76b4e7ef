"""Teaches a bandit one batch of stored decisions, and counts what becomes of each."""

import collections
import logging
from typing import Any

from mixture_agents.bandits import bandit as bandits
from mixture_agents.data.table_format import BOOKKEEPING, CANDIDATES, ID, POSITION
from mixture_agents.serving.admission import Admission
from mixture_agents.serving.store import Record, Row, as_records
from multi_component.errors import UserError


class BatchLearner:
    """Columns that the bandit learns from now on may be left out, since callers differ."""

    def __init__(self, bandit: bandits.Bandit) -> None:
        bandit.learn([])  # It may have been saved with rows that were waiting for a batch.
        bandits.learner_of(bandit).features.requires_new_columns = False
        self._bandit, self._admit, self._has_warned = bandit, Admission(), False

    def __call__(self, rows: list[Row]) -> dict[str, int]:
        """Returns what to add to the service's counts."""
        sound = as_records(row for row in rows if not row.is_set_aside)
        counts = collections.Counter(rows_not_learnt=len(rows) - len(sound))
        if sound and (admitted := self._admit(sound, bandits.learner_of(self._bandit), counts)):
            self._learn(admitted, counts)
        return counts

    def _learn(self, rows: list[Record], counts: collections.Counter[str]) -> None:
        """A context may have come before its columns' types were known, and not fit them now."""
        try:
            found = self._bandit.learn(rows)
        except UserError as error:
            if rows[1:]:
                self._learn(rows[: len(rows) // 2], counts)
                self._learn(rows[len(rows) // 2 :], counts)
            else:
                counts.update(self._learn_without_context(rows[0], error))
            return
        counts["rows_learnt"] += found["rows_learnt"] + found["rows_already_learnt"]
        counts["rows_not_learnt"] += found["rows_with_wild_reward"]

    def _learn_without_context(self, row: Record, fault: UserError) -> list[str]:
        """Returns the counts that the row is in."""
        columns = bandits.learner_of(self._bandit).features.encoding.columns
        bare: dict[str, Any] = dict.fromkeys(columns)
        bare |= {name: row[name] for name in BOOKKEEPING if name in row and name not in bare}
        if isinstance(bare.get(CANDIDATES), list):
            bare[CANDIDATES] = [c.get(ID) if isinstance(c, dict) else c for c in bare[CANDIDATES]]
        if not isinstance(bare.get(POSITION), int):
            bare.pop(POSITION, None)
        if not self._has_warned:
            logger = logging.getLogger("mixture_agents")
            logger.warning("%s Such rows are counted in /v1/status.", fault)
            self._has_warned = True
        try:
            is_wild = self._bandit.learn([bare])["rows_with_wild_reward"]
        except UserError:
            return ["rows_not_learnt"]
        return ["rows_not_learnt"] if is_wild else ["rows_learnt", "rows_without_context"]
