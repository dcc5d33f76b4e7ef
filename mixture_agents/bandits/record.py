"""What a run keeps of the rows that it learns, to show in its report."""

from collections.abc import Mapping

import numpy as np

from mixture_agents.bandits.history import OVER_LOGGED, OVER_UNIFORM, REWARD, History
from mixture_agents.bandits.logged import Decisions
from mixture_agents.bandits.window import Window

_SAMPLE_ROWS = 1000


class Record:
    """Call `begin` for each log, and `add` for its rows as they are learnt.

    Attributes:
      history: Of all the run's logs.
    """

    def __init__(self, stored: str | None) -> None:
        self.history = History(stored)
        self._latest: list[Decisions] = []
        self._count, self._centre, self._has_propensities = 0, 0.0, True

    def begin(self, rewards: np.ndarray, has_propensities: bool) -> None:
        """`rewards` are a spread of the log's. Measuring from their mean steadies the lifts."""
        count, total, _ = self.history.series(REWARD).sum(axis=0)
        self._centre = (total + rewards.sum()) / (count + len(rewards) or 1)
        self._has_propensities = has_propensities

    def add(self, rows: Decisions, backing: np.ndarray, trust: Mapping[str, float]) -> None:
        """`backing` is the probability that the mixture would have played each row's arm."""
        lifts, gain = {}, rows.reward - self._centre
        if self._has_propensities:
            lifts[OVER_UNIFORM] = (1 - 1 / (np.maximum(rows.choices, 1) * rows.propensity)) * gain
            if rows.candidates is None and rows.position.max() <= 0:  # Else it saw other choices.
                lifts[OVER_LOGGED] = (backing / rows.propensity - 1) * gain
        # A request may be spread over many calls, so its places are taken to move together.
        draws = rows.count / np.maximum(rows.position.max() + (0 in rows.position), 1)
        self.history.add(rows, {name: np.stack([own, draws]) for name, own in lifts.items()}, trust)
        rows = rows.uncounted(_SAMPLE_ROWS)
        self._latest.append(rows.take(np.arange(len(rows.arm))[-_SAMPLE_ROWS:]))
        self._count += len(self._latest[-1].arm)
        while self._count - len(self._latest[0].arm) >= _SAMPLE_ROWS:
            self._count -= len(self._latest.pop(0).arm)

    def sample(self, arms: int) -> Decisions | None:
        """The latest rows that this process has learnt, for a run that now has so many arms."""
        joined = Window(is_provisional=True)
        for rows in self._latest:
            joined.add(rows)
        return joined.decisions(arms) if joined.rows else None

    def forget_sample(self) -> None:
        self._latest, self._count = [], 0
