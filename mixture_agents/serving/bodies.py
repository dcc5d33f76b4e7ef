"""Checks the JSON of a request, as far as that needs no policy."""

import json
from typing import Any, NamedTuple

from mixture_agents.data.formats import records
from mixture_agents.data.table_format import (
    AVAILABLE,
    CANDIDATES,
    DECISION,
    MAX_COLUMNS,
    REWARD,
    fold,
    usual_name,
)
from mixture_agents.serving.settings import LARGEST_REWARD
from multi_component.errors import UserError

MAX_BODY_BYTES = 1 << 20
MAX_NAME = 200  # In characters.


class Decide(NamedTuple):
    """`context` has no nests, but for its lists of arms and of values."""

    context: dict[str, Any]
    top_k: Any = 1


class Reward(NamedTuple):
    decision_id: str
    reward: float


def decide(body: bytes) -> Decide:
    given = _object(body, ["context", "top_k"])
    context = given.get("context", {})
    if not isinstance(context, dict):
        raise UserError('context must be one object, as in {"context": {"city": "Oslo"}}.')
    lists = {}
    for key in [key for key, cell in context.items() if isinstance(cell, list)]:
        if (name := fold(usual_name(key))) in (AVAILABLE, CANDIDATES):
            lists[name] = context.pop(key)
            if name in map(fold, map(usual_name, context)):
                raise UserError(f"The context has {name} twice, in different spellings.")
    flat = _flat(context)
    for each in (each for own in lists.values() for each in own):
        _flat(each if isinstance(each, dict) else {"an arm's id": each})
    return Decide(flat | lists, given.get("top_k", 1))


def reward(body: bytes) -> Reward:
    given = _object(body, [DECISION, REWARD])
    decision_id, value = given.get(DECISION), given.get(REWARD)
    if not isinstance(decision_id, str) or not decision_id.isascii():
        raise UserError(f"{DECISION} must be the text that /v1/decide answered with.")
    if not isinstance(value, int | float) or not abs(value) < LARGEST_REWARD:
        raise UserError(f"{REWARD} must be a finite number; got {json.dumps(value):.80}.")
    return Reward(decision_id, float(value))


def _object(body: bytes, keys: list[str]) -> dict[str, Any]:
    try:
        given = json.loads(body, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise UserError(f"The body is not valid JSON: {str(error)[:200]}.") from error
    if not isinstance(given, dict):
        raise UserError(f"The body must be a JSON object, with the keys {' and '.join(keys)}.")
    for key in given.keys() - keys:
        raise UserError(f"The body has the key {key!r:.80}, and may have {' and '.join(keys)}.")
    return given


def _flat(value: dict[str, Any]) -> records.FlatRecord:
    """Nested objects become columns, and a list of values is one, as in a file."""
    flat = records.flatten(value)
    if len(flat) > MAX_COLUMNS:
        raise UserError(f"The context has {len(flat):,} columns; the limit is {MAX_COLUMNS:,}.")
    for name, cell in flat.items():
        if len(name) > MAX_NAME or not name.isprintable():
            raise UserError(
                f"The name {name!r:.80} is not printable, or over {MAX_NAME} characters."
            )
        values = cell if isinstance(cell, list) else [cell]
        if any(type(v) in (int, float) and not abs(v) < LARGEST_REWARD for v in values):
            raise UserError(f"The value of {name!r} is not finite in float32.")
    return flat


def _refuse_constant(word: str) -> None:
    raise ValueError(f"it has {word}; give null for a missing number")
