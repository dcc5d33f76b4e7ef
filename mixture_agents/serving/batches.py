"""Teaches a bandit one batch of stored decisions, and counts what becomes of each."""

import collections
import logging
from typing import Any

from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.acting.ids import OUR_ID
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.logs.holdouts import HOLDOUT
from mixture_agents.data.table_format import BOOKKEEPING, CANDIDATES, DECISION, ID, POSITION
from mixture_agents.serving import revisions
from mixture_agents.serving.admission import Admission
from mixture_agents.serving.store import Record, Row, as_records
from multi_component.errors import UserError


class BatchLearner:
    """Learns the new decisions, and corrects the others."""

    def __init__(self, learner: Learner) -> None:
        self._bandit = revisions.as_bandit(learner)
        self._admit, self._has_warned = Admission(), False

    @property
    def learner(self) -> Learner:
        return bandits.learner_of(self._bandit)

    @learner.setter
    def learner(self, learner: Learner) -> None:
        bandits.adopt(self._bandit, learner)

    def __call__(self, rows: list[Row]) -> dict[str, int]:
        """Returns what to add to the service's counts."""
        sound = [row for row in rows if not row.is_set_aside]
        counts, again = collections.Counter[str](), collections.Counter[str]()
        if new := as_records(row for row in sound if row.is_new):
            self._learn(self._admit(new, self.learner, counts), counts)
        changed = as_records(row for row in sound if not row.is_new)
        if changed := list(filter(self._is_learnt, changed)):
            self._learn(Admission()(changed, self.learner, again), again)
        total = sum(row.is_new for row in rows)
        counts["rows_not_learnt"] = total - counts["rows_learnt"]
        counts["rows_corrected"] = again["rows_learnt"]
        counts["corrections_dropped"] = len(rows) - total - again["rows_learnt"]
        return counts

    def _is_learnt(self, row: Record) -> bool:
        """A decision that a rollback has dropped must not come back with its reward."""
        ours = OUR_ID.fullmatch(row[DECISION])
        return not ours or self.learner.ledger.has_one(ours[1], int(ours[2]))

    def _learn(self, rows: list[Record], counts: collections.Counter[str]) -> None:
        """A context may have come before its columns' types were known, and not fit them now."""
        try:
            self._bandit.learn(rows)
            counts["rows_learnt"] += len(rows)
        except UserError as error:
            if rows[1:]:
                self._learn(rows[: len(rows) // 2], counts)
                self._learn(rows[len(rows) // 2 :], counts)
            elif self._learn_without_context(rows[0], error):
                counts.update(["rows_learnt", "rows_without_context"])

    def _learn_without_context(self, row: Record, fault: UserError) -> bool:
        bare: dict[str, Any] = dict.fromkeys(self.learner.features.encoding.columns)
        kept = [*BOOKKEEPING, *[HOLDOUT] * (self.learner.rules.holdout is not None)]
        bare |= {name: row[name] for name in kept if name in row and name not in bare}
        if isinstance(bare.get(CANDIDATES), list):
            bare[CANDIDATES] = [c.get(ID) if isinstance(c, dict) else c for c in bare[CANDIDATES]]
        if not isinstance(bare.get(POSITION), int):
            bare.pop(POSITION, None)
        if not self._has_warned:
            logger = logging.getLogger("mixture_agents")
            logger.warning("%s Such rows are counted in /v1/status.", fault)
            self._has_warned = True
        try:
            self._bandit.learn([bare])
        except UserError:
            return False
        return True
