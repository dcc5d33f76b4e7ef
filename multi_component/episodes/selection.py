"""Evaluates an agent's policy, or each member's, and says which is to be exported."""

import functools
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from tf_agents.policies import TFPolicy

from multi_component.episodes import serving
from multi_component.episodes.evaluation import Evaluator, NotFiniteError, success_rate


@runtime_checkable
class HasMembers(Protocol):
    """An agent made of whole agents, of which one is exported."""

    def contenders(self) -> Mapping[str, TFPolicy]:
        """The policies of the members that are not retired, by name, the most trusted first."""

    def retired(self) -> list[str]:
        """The names of the members that have diverged."""


class Selection:
    """Training never reads what it finds.

    Args:
      agent: The learner.
      evaluator: Makes the `Evaluator` of a policy.
      episodes: How many each policy plays.
      steps: Returns the environment steps so far.
      key_order: That of the actions in the environment's flat masks, which the export takes.
    """

    def __init__(
        self,
        agent: Any,
        evaluator: Callable[[TFPolicy], Evaluator],
        episodes: int,
        steps: Callable[[], int],
        key_order: Any,
    ) -> None:
        self._agent, self._episodes, self._steps = agent, episodes, steps
        self._new_evaluator, self._key_order = evaluator, key_order
        self._evaluator = functools.cache(lambda name: evaluator(self._policies()[name]))
        self._winners: dict[int, str] = {}

    @property
    def chosen(self) -> str:
        """The best in this step's evaluation, or with none, the most trusted."""
        return self._winners.get(self._steps()) or next(iter(self._policies()))

    def evaluate(self) -> dict[str, float]:
        played, names = {}, list(self._policies())
        for name in names:
            try:
                played[name] = list(self._evaluator(name).episodes(self._episodes))
            except NotFiniteError:
                if not played and name == names[-1]:
                    raise
        means = {name: statistics.fmean(e.total for e in own) for name, own in played.items()}
        self._winners = {self._steps(): (best := max(means, key=means.__getitem__))}
        members = {f"member_eval_return/{name}": means[name] for name in sorted(means) if name}
        return {"eval_return": means[best], **success_rate(played[best]), **members}

    def score(self, policy: Any) -> float:
        played = self._new_evaluator(policy).episodes(self._episodes)
        return statistics.fmean(episode.total for episode in played)

    def export(self, directory: Path) -> None:
        serving.export(directory, self._policies()[self.chosen], self._key_order)

    def snapshot(self) -> Callable[[Path], None]:
        policy = self._policies()[self.chosen]
        variables = list(policy.variables())
        saved = [variable.read_value() for variable in variables]

        def assign(values: list[Any]) -> None:
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value, read_value=False)

        def export(directory: Path) -> None:
            present = [variable.read_value() for variable in variables]
            try:
                assign(saved)
                serving.export(directory, policy, self._key_order)
            finally:
                assign(present)

        return export

    def _policies(self) -> Mapping[str, TFPolicy]:
        agent = self._agent
        return agent.contenders() if isinstance(agent, HasMembers) else {"": agent.policy}
