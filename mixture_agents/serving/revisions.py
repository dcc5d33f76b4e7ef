"""Learners with other arms or rules, or without a unit. The one that is given never changes."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.acting.rules import Rules
from mixture_agents.bandits.arms import given
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning import units
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.table_format import ID
from mixture_agents.data.tables import memory
from mixture_agents.serving.store import Record, UnitKey
from multi_component.errors import UserError


def as_bandit(learner: Learner) -> bandits.Bandit:
    """It has no seed, or every server would draw alike."""
    bandits.adopt(bandit := bandits.Bandit(None), learner)
    return bandit


def with_arms(learner: Learner, arms: Any) -> Learner:
    (bandit := as_bandit(learner)).set_arms(arms)
    return bandits.learner_of(bandit)


def with_rules(learner: Learner, rules: Mapping[str, Any]) -> Learner:
    if not rules:
        return learner
    (bandit := as_bandit(learner)).set_rules(**rules)
    return bandits.learner_of(bandit)


def with_arms_of(learner: Learner, present: Learner) -> Learner:
    """For an earlier version: an offer that has been withdrawn, or a rule, must not come back."""
    (learner := learner.copy()).rules = Rules()
    (learner := _with_arms_as(learner, present.arms).copy()).rules = present.rules
    return learner


def _with_arms_as(learner: Learner, arms: Arms) -> Learner:
    if arms.digest == learner.arms.digest:
        return learner
    if not arms.playable:
        return with_arms(learner, None)
    if arms.retired and arms.catalogue is None:  # Requests may still list those.
        learner = with_arms(learner, _as_given(arms, list(arms.names)))
    return with_arms(learner, _as_given(arms, arms.playable))


def without_unit(learner: Learner, unit: str) -> Learner:
    (bandit := as_bandit(learner)).forget(unit)
    return bandits.learner_of(bandit)


def unit_key(unit: Any, settings: BanditSettings) -> int | None:
    text = memory.spelt(unit).strip().encode(errors="replace").decode()
    return units.key(text, settings) or None


def required_unit_key(unit: str, settings: BanditSettings) -> int:
    if not settings.unit:
        raise UserError("No column says who a decision is for: name it with --unit.")
    if not (key := unit_key(unit, settings)):
        raise UserError(f"A unit's id must be text or a number; got {unit!r:.80}.")
    return key


def unit_index(settings: BanditSettings) -> tuple[UnitKey, int]:
    """The arguments of `Store.index_units`."""

    def unit_of(context: Record) -> int | None:
        name = (
            settings.unit if settings.unit in context else units.name_among(context, settings.unit)
        )
        return unit_key(context[name], settings) if name else None

    way = json.dumps([settings.unit, settings.seed, settings.form.match_case])
    return unit_of, zlib.crc32(way.encode()) if settings.unit else 0


def _as_given(arms: Arms, names: list[str]) -> Any:
    ids, table = given.values(names, arms.number_type).tolist(), arms.table
    rows = arms.rows_of(names).tolist()
    features = {column.name: column.values.tolist() for column in table.columns}
    features = {
        n: [own[r] if r < table.rows else None for r in rows] for n, own in features.items()
    }
    return {f"\0{ID}": ids} | features if features else ids
