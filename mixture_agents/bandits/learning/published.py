"""The learner that decides now, and the single rows that wait for it."""

from collections.abc import Iterable
from typing import Any

from mixture_agents.bandits.acting.direct import DirectDecider, RowEncoder
from mixture_agents.bandits.learning import log_training, waiting
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.waiting import Row, RowChecker
from mixture_agents.data.table_format import DECISION, LogColumns
from multi_component.caching import cached_property


class Published:
    """The learner that makes decisions, with the single rows that wait to be learnt.

    A `Bandit` replaces it by one assignment, so no reader sees a half-learnt state.

    Args:
      learner: It must not change any more.
      before: The one that it replaces, whose row encoder is reused if it still fits.
    """

    def __init__(self, learner: Learner, before: "Published | None" = None) -> None:
        self.learner, self._waiting, self._room = (
            learner,
            dict[Any, Row](),
            waiting.room(learner.steps),
        )
        self.has_rules = bool(learner.rules)
        if (
            before
            and "_encode" in vars(before)
            and before._encode.encoder is learner.features.encoder
        ):
            self._encode = before._encode

    @cached_property
    def decide(self) -> DirectDecider:
        return DirectDecider(self.learner.snapshot, self._encode)

    @property
    def rows(self) -> int:
        return self.learner.steps + len(self._waiting)

    @property
    def is_full(self) -> bool:
        return len(self._waiting) >= self._room > 1

    def admit(self, row: Row) -> bool:
        """Buffers a row that is sure to be learnt. Returns False if it needs the general path."""
        if self._room < 2 or not (checked := self._check(row)) or checked[0] in self._waiting:
            return False
        self._waiting[checked[0]] = checked[1]
        return True

    def waiting_rows(self) -> list[Row]:
        return list(self._waiting.values())

    def wait_again(self, rows: Iterable[Row]) -> None:
        """Takes back the `waiting_rows` of an equal learner."""
        for row in rows:
            self._waiting[self._check.key(row.get(DECISION), row)] = row

    def with_all_rows(self) -> Learner:
        """A copy of the learner, which has learnt the rows that wait."""
        learner = self.learner.copy()
        if rows := self.waiting_rows():
            log_training.learn(learner, rows, LogColumns(), None)
        return learner

    @cached_property
    def _encode(self) -> RowEncoder:
        return RowEncoder(self.learner.features.encoder, self.learner.settings)

    @cached_property
    def _check(self) -> RowChecker:
        return RowChecker(self.learner, self._encode, self.decide)
