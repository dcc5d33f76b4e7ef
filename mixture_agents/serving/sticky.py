"""Gives a unit that asks again the decision that it already has, with the same id."""

import collections
from collections.abc import Sequence
from typing import Any

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.table_format import (
    ACTION,
    AVAILABLE,
    CANDIDATES,
    ID,
    POSITION,
    arm_key,
    fold,
)
from mixture_agents.data.tables import memory
from mixture_agents.serving import contexts
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.store import Record, Request, Store
from multi_component.errors import UserError


class Stored(Request):
    """An answer that the store has already."""


def decide(
    asked: Sequence[Decide], keys: Sequence[int | None], policy: ServedPolicy, store: Store
) -> list[Request | Exception]:
    """`ServedPolicy.decide`, for those units. One that asks twice at once gets one `Request`."""
    found: dict[int, Request | Exception] = {}
    earlier: dict[Any, list[Request]] = collections.defaultdict(list)
    earlier |= {key: [Stored({}, each) for each in store.recent(key)] for key in set(keys) if key}
    while left := [index for index in range(len(asked)) if index not in found]:
        first: dict[Any, int] = {}
        for index in left:
            if repeated := _repeated(asked[index], earlier[keys[index]], policy):
                found[index] = repeated
            else:
                first.setdefault(keys[index] or -1 - index, index)
        new = policy.decide([asked[index] for index in first.values()])
        for (key, index), answer in zip(first.items(), new, strict=True):
            found[index] = answer
            earlier[key] += [answer] if isinstance(answer, Request) else []
    return [found[index] for index in range(len(asked))]


def _repeated(asked: Decide, earlier: list[Request], policy: ServedPolicy) -> Request | None:
    """The oldest that would answer the request. A faulty one is left for the policy to refuse."""
    if not earlier or type(asked.top_k) is not int:
        return None
    try:
        offered = _offered(policy.checked(asked.context), policy.learner)
    except UserError:
        return None
    arms, form = policy.learner.arms, policy.learner.settings.form

    def may_play(action: Any) -> bool:
        if offered is not None:
            return arm_key(memory.spelt(action), form.match_case) in offered
        row = arms.indices([memory.spelt(action)], form)[0]
        return row >= 0 and arms.live_places([arms.names[row]])[0] >= 0

    size = min(asked.top_k, len(arms.playable if offered is None else offered))
    for request in earlier:
        own = request.decisions
        is_alike = len(own) == size and (POSITION in own[0]) == (asked.top_k > 1)
        if is_alike and all(may_play(each.get(ACTION)) for each in own):
            return request
    return None


def _offered(context: Record, run: Learner) -> set[str] | None:
    """The keys of the arms that it lists; None if it may play every live one."""
    lists = [contexts.names_in(context.get(AVAILABLE))]
    if isinstance(context.get(CANDIDATES), list):
        lists.append([memory.spelt(_id_of(each)).strip() for each in context[CANDIDATES]])
    sets = [{arm_key(name, run.settings.form.match_case) for name in own} for own in lists if own]
    return set.intersection(*sets) if sets else None


def _id_of(candidate: Any) -> Any:
    if not isinstance(candidate, dict):
        return candidate
    return next((value for key, value in candidate.items() if fold(key) == ID), None)
