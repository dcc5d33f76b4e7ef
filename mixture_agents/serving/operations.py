"""Carries out an operator's orders. Each is stored when it returns, and may be given again."""

from collections.abc import Callable
from typing import Any

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import revisions
from mixture_agents.serving.archive import Archive
from mixture_agents.serving.orders import Erase, Order, RollBack, SetArms, SetRules
from mixture_agents.serving.saving import SavedRun
from mixture_agents.serving.store import IDENTITY, Store
from multi_component.errors import UserError


class Operation:
    """An order that changes the learner saves it to `saved`, from which the trainer then goes on.

    Args:
      store: The bandit's.
      archive: Has its versions.
      saved: The run.
      learner: The trainer's.
      position: Its place in the store's sequence.
    """

    def __init__(
        self, store: Store, archive: Archive, saved: SavedRun, learner: Learner, position: int
    ) -> None:
        self._store, self._archive, self._identity = store, archive, store.counts[IDENTITY]
        self._saved, self._learner, self._position = saved, learner, position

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
            self._archive.pin(name if order.pin else None)
            return {"pinned": order.pin, **counts}
        if isinstance(order, Erase):
            return {"rows_erased": self._erase(order.unit, mark, get_on)}
        kept = self._archive.pinned() or self._archive.keep(self._saved, self._learner, mark, True)
        return {"policy_version": kept}

    def _roll_back(self, name: str) -> dict[str, int]:
        """The version's learner goes on from the store's present end."""
        store, present = self._store, self._learner
        version, end = self._archive.open(name, present.settings.unit), store.end()
        if _made_with(version.learner) != _made_with(present):
            raise UserError(f"{name} is of a run with other settings, which has been replaced.")
        learner = revisions.with_arms_of(version.learner, present)
        identity, since = version.mark or (None, 0)
        rows = present.steps + store.decisions_between(self._position, end)
        changed = store.corrections_after(since) if identity == self._identity else 0
        counts = {"rows_dropped": max(rows - learner.steps, 0), "corrections_dropped": changed}
        self._saved.replace(learner, [self._identity, end])
        store.note({}, counts)
        return counts

    def _erase(self, unit: str, mark: list[int], get_on: Callable[[], None]) -> int:
        """The store goes first, so that no crash can bring the rows back into a checkpoint."""
        key = revisions.required_unit_key(unit, self._learner.settings)
        erased = self._store.erase(key)
        for version in self._archive.opened(self._learner.settings.unit):
            version.replace(revisions.without_unit(version.learner, unit), version.mark)
            get_on()
        self._saved.replace(revisions.without_unit(self._learner, unit), mark)
        return erased


def _made_with(learner: Learner) -> tuple[Any, ...]:
    return learner.settings.seed, [each.gin_name for each in learner.settings.sub_agents]
