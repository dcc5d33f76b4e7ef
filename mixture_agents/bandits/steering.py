"""Decides under a bandit's rules: the holdout gets its arm, and the rest keep within the limits."""

import functools
from typing import Any

import numpy as np

from mixture_agents.bandits.acting.ids import DecisionIds
from mixture_agents.bandits.acting.pacing import Pacer, Usage
from mixture_agents.bandits.acting.snapshot import Decisions, Requests, Snapshot, noise_for
from mixture_agents.bandits.learning import units
from mixture_agents.bandits.learning.published import Published
from mixture_agents.bandits.learning.teaching import UNNAMED
from mixture_agents.bandits.models import blas
from mixture_agents.bandits.models.scores import Inputs
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.logs.holdouts import DEFAULT_ACTION, HOLDOUT
from mixture_agents.data.table_format import AGENT, fold
from mixture_agents.data.tables.reader import Reader
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture.routing import Decision
from multi_component.caching import cached_property
from multi_component.errors import UserError

_KEYS = 2.0**63
_FREE = -1  # Marks a row that the bandit decides, and that no holdout forces.


class Steering:
    """Makes a snapshot's decisions keep to its holdout, its caps and its budget.

    Args:
      snapshot: It has the rules.
      settings: They name the unit.
      pacer: What has been spent of their limits.
    """

    def __init__(self, snapshot: Snapshot, settings: BanditSettings, pacer: Pacer) -> None:
        self.snapshot, self.pacer = snapshot, pacer
        self._settings, self._rules = settings, snapshot.rules

    def decide(
        self,
        reader: Reader,
        asked: Requests,
        generator: np.random.Generator,
        greedy: bool,
        floor: float,
        top_k: int,
    ) -> tuple[Decisions, dict[str, np.ndarray]]:
        """The decisions, and any further column. Every row is checked before anything is spent."""
        if not self._rules or (top_k > 1 and not self._rules.in_force):
            return asked.decide(None if greedy else generator, floor, top_k), {}
        if top_k > 1:
            raise UserError("A holdout, caps and a budget are for single arms: top_k must be 1.")
        forced, more = np.full(count := len(asked.features), _FREE), {}
        if self._rules.holdout is not None:
            forced, more[HOLDOUT] = self._held(reader, asked, generator)
        usage = self._usage(asked.ids)
        entry, chance, agent = np.zeros(count, int), np.zeros(count), np.zeros(count, np.int32)
        for rows, inputs, entries in asked.batches():
            own = usage and usage.take(entries)
            with blas.one_thread():
                found = self._choose(
                    inputs, own, forced[rows], None if greedy else generator, floor
                )
            entry[rows] = np.take_along_axis(entries, found.action[:, None], 1)[:, 0]
            chance[rows], agent[rows] = found.propensity, self.snapshot.policy.asked[found.agent]
        agent[forced != _FREE] = UNNAMED
        return Decisions(np.arange(count), np.ones(count, int), entry, chance, agent), more

    def decide_one(
        self,
        now: Published,
        row: dict[Any, Any],
        generator: np.random.Generator,
        greedy: bool,
        ids: DecisionIds,
    ) -> dict[Any, Any] | None:
        """Decides for one plain dict on the fast path. Returns None for anything unusual."""
        rules, unit, slot, key = self._rules, self._settings.unit, _FREE, 0
        if rules.holdout is not None and not _are_spelt_exactly(tuple(row), unit):
            return None
        if rules.holdout:
            if type(name := row.get(unit, "")) not in (str, int) or self._settings.form.missing:
                return None
            key, given = units.key(str(name).strip(), self._settings), row.get(DEFAULT_ACTION)
            found = self._control_slot if given is None else now.decide.slot(given)
            if found is None or not self.snapshot.live_slots[0, found]:
                return None
            slot = found
        forced = np.full(1, _FREE)

        def choose(inputs: Inputs) -> Decision | None:
            if rules.holdout and not inputs.legal[0, slot]:
                return None
            if rules.holdout and (key / _KEYS if key else generator.random()) < rules.holdout:
                forced[0] = slot
            drawing = None if greedy else generator
            return self._choose(inputs, self._of_slots, forced, drawing, self.snapshot.floor)

        if (decision := now.decide(row, None, ids, choose)) and rules.holdout is not None:
            decision[HOLDOUT] = is_held = forced.item() != _FREE
            decision[AGENT] = UNNAMED if is_held else decision[AGENT]
        return decision

    def _choose(
        self,
        inputs: Inputs,
        usage: Usage | None,
        forced: np.ndarray,
        generator: np.random.Generator | None,
        floor: float,
    ) -> Decision:
        """Makes `[B]` decisions.

        `usage` is for `[B or 1, C]` candidates. `forced` has the place of each row's holdout arm
        among them, or `_FREE`.
        """
        policy, is_free = self.snapshot.policy, forced == _FREE
        noise = None if generator is None else noise_for(policy, inputs, generator)
        if usage is None:
            if generator is None:
                found = Decision(*(values[:, 0] for values in policy.best(xp, inputs)))
            else:
                found = policy.decide(
                    xp, inputs, floor, noise, generator.random((3, len(forced)), "f")
                )
            action, chance = np.where(is_free, found.action, forced), found.propensity
            return found._replace(action=action, propensity=np.where(is_free, chance, 1))
        liked, each = policy.preferences(xp, inputs, policy.scores(xp, inputs), noise), []
        for row, place in enumerate(forced.tolist()):
            own = usage.take(row % len(usage.amounts))
            if place == _FREE:
                draws = None if generator is None else generator.random(2)
                each.append(
                    self.pacer.decide(
                        liked[row], policy.weights, inputs.legal[row], own, floor, draws
                    )
                )
            else:
                self.pacer.charge(own.amounts[place])
                each.append(Decision(place, 1.0, 0, False))
        return Decision(*map(np.array, zip(*each, strict=True)))

    def _held(
        self, reader: Reader, asked: Requests, generator: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's forced place, and its `holdout`: None if it may not play the control arm."""
        if not (share := self._rules.holdout) or not reader.rows:
            return np.full(reader.rows, _FREE), np.zeros(reader.rows, bool)
        place, keys = self._control_places(reader, asked), np.zeros([reader.rows])
        if self._settings.unit and (at := reader.optional(self._settings.unit)) is not None:
            text = reader.text(at)
            keys = np.array([units.key(name, self._settings) for name in text.distinct])[text.codes]
        is_held = np.where(keys > 0, keys / _KEYS, generator.random(reader.rows)) < share
        column = is_held if (place != _FREE).all() else np.where(place == _FREE, None, is_held)  # type: ignore[call-overload]
        return np.where(is_held, place, _FREE), column

    def _control_places(self, reader: Reader, asked: Requests) -> np.ndarray:
        """Where each row has its `default_action`, or else the control arm; or `_FREE`."""
        control, at = self._rules.control, reader.optional(DEFAULT_ACTION)
        needed = "the holdout has no control arm, so every row needs a default action"
        if at is None and control is None:
            raise UserError(f"{reader.source}: {needed}, in the column {DEFAULT_ACTION!r}.")
        given = np.full(reader.rows, "", object) if at is None else reader.text(at).values
        if at is not None and control is None:
            reader.refuse(at, given == "", lambda _: needed)
        wanted, place = np.where(given == "", control or "", given), np.full(reader.rows, _FREE)
        if asked.is_by_slot:
            arms = self.snapshot.arms
            names, codes = np.unique(wanted, return_inverse=True)
            found = arms.indices(names, reader.form)
            place = np.where(found < 0, _FREE, arms.slots_of(arms.ids[found]))[codes]
            for rows, inputs, _ in asked.batches():
                is_legal = xp.take_each(inputs.legal, place[rows])
                place[rows] = np.where(is_legal, place[rows], _FREE)
        else:
            place = asked.offered.places(wanted, reader.form)
        if at is not None:
            fault = "{!r} is not an arm that the row may play".format
            reader.refuse(at, (place == _FREE) & (given != ""), fault)
        return place

    def _usage(self, ids: Any) -> Usage | None:
        return self.pacer.usage(ids, self.snapshot.arms, self._settings.serving_floor)

    @cached_property
    def _of_slots(self) -> Usage | None:
        return (usage := self._usage(self.snapshot.arms.slots)) and usage.take(None)

    @cached_property
    def _control_slot(self) -> int | None:
        slots, control = self.snapshot.arms.slots, self._rules.control
        return slots.index(control) if control in slots else None


@functools.lru_cache(1024)
def _are_spelt_exactly(keys: tuple[Any, ...], unit: str | None) -> bool:
    """False if a key names the unit or a holdout's column in another letter case.

    Only the general path matches such a key.
    """
    names = {fold(name): name for name in (HOLDOUT, DEFAULT_ACTION, unit or HOLDOUT)}
    return all(type(key) is str and names.get(fold(key), key) == key for key in keys)
