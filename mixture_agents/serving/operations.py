"""Carries out an operator's orders. Each is on disk when it returns, and may be given again."""

from collections.abc import Callable
from typing import Any

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import logs, revisions
from mixture_agents.serving.batcher import Batcher
from mixture_agents.serving.orders import Erase, Order, RollBack, SetArms, SetRules
from mixture_agents.serving.saving import SavedRun
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import IDENTITY, LAST
from mixture_agents.serving.versions import Versions
from multi_component.errors import UserError


class Operation:
    """An order that changes the learner saves it to `saved`, from which the trainer then goes on.

    Args:
      settings: The bandit's.
      batcher: Has the store.
      saved: The run.
      learner: The trainer's.
      position: Its place in the store's sequence.
    """

    def __init__(
        self,
        settings: ServiceSettings,
        batcher: Batcher,
        saved: SavedRun,
        learner: Learner,
        position: int,
    ) -> None:
        self._settings, self._batcher, self._store = settings, batcher, batcher.store
        self._saved, self._learner, self._position = saved, learner, position
        self._versions, self._identity = Versions(settings), self._store.counts[IDENTITY]

    def carry_out(self, order: Order, get_on: Callable[[], None]) -> dict[str, Any]:
        """Returns the answer. A long one calls `get_on` after each step."""
        mark = [self._identity, self._position]
        if isinstance(order, SetArms):
            self._saved.save(learner := revisions.with_arms(self._learner, order.arms), mark)
            return {"arms": revisions.as_bandit(learner).arms}
        if isinstance(order, SetRules):
            self._saved.save(revisions.with_rules(self._learner, order.rules), mark)
            return {}
        if isinstance(order, RollBack):
            counts = {"rows_dropped": 0, "corrections_dropped": 0}
            counts |= self._roll_back(name) if (name := order.policy_version) else {}
            self._versions.pin(name if order.pin else None)
            return {"pinned": order.pin, **counts}
        if isinstance(order, Erase):
            return {"rows_erased": self._erase(order.unit, mark, get_on)}
        kept = self._versions.pinned or self._versions.keep(self._saved, self._learner, mark, True)
        return {"policy_version": kept}

    def _roll_back(self, name: str) -> dict[str, int]:
        """The version's learner goes on from the store's present end."""
        store, present, transact = self._store, self._learner, self._batcher.transact
        version, end = self._versions.open(name, present.settings.unit), store.counts[LAST]
        if _made_with(version.learner) != _made_with(present):
            raise UserError(f"{name} is of a run with other settings, which has been replaced.")
        learner = revisions.with_arms_of(version.learner, present)
        identity, since = version.mark or (None, 0)
        rows = present.steps + transact(store.decisions_between, self._position, end)
        changed = transact(store.corrections_after, since) if identity == self._identity else 0
        counts = {"rows_dropped": max(rows - learner.steps, 0), "corrections_dropped": changed}
        self._saved.replace(self._settings.run, learner, [self._identity, end])
        transact(store.count, counts)
        return counts

    def _erase(self, unit: str, mark: list[int], get_on: Callable[[], None]) -> int:
        """The store goes first, so that no crash can bring the rows back into a checkpoint."""
        key = revisions.required_unit_key(unit, self._learner.settings)
        for path in logs.waiting(self._settings.inbox):
            self._batcher.call(logs.take_in, self._store, path)
        erased = self._batcher.call(self._store.erase, key)
        for version in self._versions.opened(self._learner.settings.unit):
            version.replace(
                version.run, revisions.without_unit(version.learner, unit), version.mark
            )
            get_on()
        self._saved.replace(self._settings.run, revisions.without_unit(self._learner, unit), mark)
        return erased


def _made_with(learner: Learner) -> tuple[Any, ...]:
    return learner.settings.seed, [each.gin_name for each in learner.settings.sub_agents]
