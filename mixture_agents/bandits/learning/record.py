"""What a run keeps of its learning, for its curves and its report."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning import units
from mixture_agents.bandits.learning.history import OVER_LOGGED, OVER_UNIFORM, History
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.learning.mixture import MIXTURE
from mixture_agents.bandits.learning.outliers import MOST
from mixture_agents.bandits.models.reward_model import Copyable
from multi_component.errors import UserError

_SAMPLE_ROWS = 1000
_OVERALL = "mean_reward"


class Record(Copyable):
    """Means are kept since they were last measured, and the reward's over the whole run too.

    Args:
      unit: The column whose values the history leaves out.

    Attributes:
      history: Of all the run's logs.
      sums: For each metric, a total and a count.
      updates: How often each component has been trained.
      curve: The metrics that a `Bandit` has measured, by step.
    """

    def __init__(self, unit: str | None) -> None:
        self.history, self._unit = History(), unit
        self.sums: Mapping[str, tuple[float, float]] = {}
        self.updates: Mapping[str, int] = {}
        self.curve: list[tuple[int, dict[str, float]]] = []
        self._latest: list[LoggedRows] = []

    @property
    def mean_reward(self) -> dict[str, float]:
        return {name: mean for name, mean in self._means().items() if name == _OVERALL}

    def add_update(self, loss: float, components: Iterable[str], times: int = 1) -> None:
        self.updates = {**self.updates, **{c: self.updates.get(c, 0) + times for c in components}}
        self._add({f"loss/{MIXTURE}": (loss, times)})

    def check_loss(self, steps: int) -> None:
        if not math.isfinite(loss := self.sums.get(f"loss/{MIXTURE}", (0.0, 0.0))[0]):
            raise UserError(f"The loss of {MIXTURE} became {loss} by step {steps:,}.")

    def add_rewards(self, total: float, rows: float, shares: Mapping[str, float]) -> None:
        """Adds the `total` reward of so many `rows`, and each sub-agent's share of those rows."""
        self._add({"reward": (total, rows), _OVERALL: (total, rows)})
        self._add({f"share/{name}": (share * rows, rows) for name, share in shares.items()})

    def add_log(
        self,
        rows: LoggedRows,
        proposal_probability: np.ndarray | None,
        trust: Mapping[str, float],
        centre: float,
        is_shortlisted: bool,
    ) -> None:
        """Adds rows that have been learnt.

        Args:
          rows: The rows.
          proposal_probability: That with which the mixture would have played each row's arm. None
            if the propensities are only stand-ins.
          trust: Each sub-agent's probability.
          centre: A typical reward: a baseline, which lowers the lifts' variance.
          is_shortlisted: Whether the mixture saw other choices than the log had.
        """
        self._add_outcomes(rows, proposal_probability, trust, centre, is_shortlisted)
        rows = rows.uncounted(_SAMPLE_ROWS)
        self._latest.append(rows.take(np.arange(len(rows))[-_SAMPLE_ROWS:]))
        while (
            sum(map(len, self._latest[1:])) >= _SAMPLE_ROWS or len(self._latest) > _SAMPLE_ROWS // 4
        ):
            del self._latest[0]

    def correct(
        self, rows: LoggedRows, earlier: np.ndarray, proposal_probability: np.ndarray, *rest: Any
    ) -> None:
        """Takes back the rows as they were, and adds them anew. `rest` is as in `add_log`."""
        before = dataclasses.replace(rows, reward=earlier, count=-rows.count)
        for each in (before, rows):
            self._add_outcomes(each, proposal_probability, None, *rest)
        self._latest = [own.corrected(rows) for own in self._latest]

    def keep(self, some: Callable[[LoggedRows], LoggedRows | None]) -> None:
        """Keeps only `some` of the latest rows."""
        self._latest = list(filter(None, map(some, self._latest)))

    def _add_outcomes(
        self,
        rows: LoggedRows,
        proposal_probability: np.ndarray | None,
        trust: Mapping[str, float] | None,
        centre: float,
        is_shortlisted: bool,
    ) -> None:
        reward = rows.reward.clip(-MOST, MOST)
        self.add_rewards(float(reward @ rows.count), float(rows.count.sum()), trust or {})
        lifts, gain, shown = {}, reward - centre, units.without(rows.contexts, self._unit)
        rows = dataclasses.replace(rows, reward=reward, contexts=shown)
        if proposal_probability is not None:
            weight = proposal_probability / rows.propensity * rows.count * ~rows.held
            gain = np.where(rows.held, np.nan, gain)
            self._add({"estimated_reward": (float(weight @ rows.reward), float(weight.sum()))})
            lifts[OVER_UNIFORM] = (1 - 1 / (np.maximum(rows.choices, 1) * rows.propensity)) * gain
            if not is_shortlisted and rows.position.max() <= 0:
                lifts[OVER_LOGGED] = (proposal_probability / rows.propensity - 1) * gain
        # A request may be spread over many calls, so its places are taken to move together.
        draws = rows.count / np.maximum(rows.position.max() + (0 in rows.position), 1)
        self.history.add(rows, {name: np.stack([own, draws]) for name, own in lifts.items()}, trust)

    def measure(self, components: Iterable[str]) -> dict[str, float]:
        """The means, which then start again, and the updates so far."""
        means, self.sums = self._means(), {n: s for n, s in self.sums.items() if n == _OVERALL}
        return means | {f"updates/{name}": self.updates.get(name, 0) for name in components}

    def sample(self, arms: Arms) -> LoggedRows | None:
        """The latest rows that this process has learnt."""
        joined = None
        for rows in self._latest:
            joined = joined.followed_by(rows, arms) if joined else rows
        return joined

    def get_state(self) -> dict[str, Any]:
        return {"history": self.history.get_state(), "sums": self.sums, "updates": self.updates}

    def set_state(self, state: dict[str, Any]) -> None:
        self.history, self.sums, self.updates = (
            History(state["history"]),
            state["sums"],
            state["updates"],
        )
        self.history.drop_column(self._unit)

    def _means(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.sums.items() if count > 1e-9}

    def _add(self, more: Mapping[str, tuple[float, float]]) -> None:
        before = {name: self.sums.get(name, (0.0, 0.0)) for name in more}
        added = {
            n: (before[n][0] + total, before[n][1] + count) for n, (total, count) in more.items()
        }
        self.sums = {**self.sums, **added}
