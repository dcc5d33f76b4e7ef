"""Checks the JSON of a request, as far as that needs no policy."""

import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from mixture_agents.bandits.acting.rules import NAMES
from mixture_agents.data.formats import records
from mixture_agents.data.table_format import (
    AVAILABLE,
    CANDIDATES,
    DECISION,
    MAX_COLUMNS,
    REWARD,
    VERSION,
    fold,
    usual_name,
)
from mixture_agents.serving.orders import RollBack, SetRules
from mixture_agents.serving.rewards import LARGEST_REWARD, Reward
from multi_component.errors import UserError

Entry = TypeVar("Entry")
MAX_BODY_BYTES, MAX_ARMS_BYTES = 1 << 20, 1 << 25
MAX_NAME = 200  # In characters.
MAX_BATCH = 1000
_OF_A_REWARD = (DECISION, REWARD, "event_id")


class Decide(NamedTuple):
    """`context` has no nests, but for its lists of arms and of values."""

    context: dict[str, Any]
    top_k: Any = 1


def decide(body: bytes) -> tuple[list[Decide], bool]:
    """Also returns whether they came as a batch."""
    given = _parsed(body, ["context", "contexts", "top_k"])
    top_k = given.pop("top_k", 1)
    if "contexts" in given:
        return _batch(given, "contexts", lambda each: Decide(_context(each), top_k)), True
    return [Decide(_context(given.get("context", {})), top_k)], False


def reward(body: bytes) -> tuple[list[Reward], bool]:
    """Also returns whether they came as a batch."""
    if "rewards" in (given := _parsed(body, [*_OF_A_REWARD, "rewards"])):
        return _batch(given, "rewards", lambda each: _reward(_object(each, _OF_A_REWARD))), True
    return [_reward(given)], False


def arms(body: bytes) -> tuple[Any, str | None]:
    """The arms, and any unit. `Bandit` would take a text for a path, so that is refused here."""
    given = _parsed(body, ["arms", "unit"])
    listed, unit = given.get("arms", ""), given.get("unit")
    is_table = isinstance(listed, dict) and all(isinstance(v, list) for v in listed.values())
    if not (listed is None or is_table or isinstance(listed, list)):
        raise UserError(
            'arms must be a list of names, as in {"arms": ["hat", "cap"]}, a table of items with '
            "the id first, or null if every request lists its own candidates."
        )
    for name, cells in listed.items() if is_table else [("an arm's id", listed or ())]:
        for each in cells:
            _flat(each if isinstance(each, dict) else {name: each})
    return listed, None if unit is None else _name("unit", unit)


def rules(body: bytes) -> SetRules:
    return SetRules(_parsed(body, NAMES))


def rollback(body: bytes) -> RollBack:
    given = _parsed(body, [VERSION, "pin"])
    if not isinstance(pin := given.get("pin", False), bool):
        raise UserError("pin must be true or false.")
    if given == {"pin": False}:
        return RollBack(None, False)
    return RollBack(_name(VERSION, given.get(VERSION)), pin)


def nothing(body: bytes) -> None:
    _parsed(body or b"{}", [])


def _batch(given: dict[str, Any], key: str, read: Callable[[Any], Entry]) -> list[Entry]:
    for other in given.keys() - {key}:
        raise UserError(f"The body has both {key} and {other}: give one of them.")
    if not isinstance(given[key], list) or not 0 < len(given[key]) <= MAX_BATCH:
        raise UserError(f"{key} must be a list of 1 to {MAX_BATCH:,} objects.")
    entries = list[Entry]()
    try:
        entries.extend(map(read, given[key]))
    except UserError as error:
        raise UserError(f"{key}[{len(entries)}]: {error}") from error
    return entries


def _context(context: Any) -> dict[str, Any]:
    if not isinstance(context, dict):
        raise UserError('A context must be one object, as in {"context": {"city": "Oslo"}}.')
    lists = {}
    for key in [key for key, cell in context.items() if isinstance(cell, list)]:
        if (name := fold(usual_name(key))) in (AVAILABLE, CANDIDATES):
            lists[name] = context.pop(key)
            if name in map(fold, map(usual_name, context)):
                raise UserError(f"The context has {name} twice, in different spellings.")
    flat = _flat(context)
    for each in (each for own in lists.values() for each in own):
        _flat(each if isinstance(each, dict) else {"an arm's id": each})
    return flat | lists


def _reward(given: dict[str, Any]) -> Reward:
    decision_id, value, event = map(given.get, _OF_A_REWARD)
    if not isinstance(decision_id, str) or not decision_id.isascii():
        raise UserError(f"{DECISION} must be the text that /v1/decide answered with.")
    if not isinstance(value, int | float) or not abs(value) < LARGEST_REWARD:
        raise UserError(f"{REWARD} must be a finite number; got {json.dumps(value):.80}.")
    event = "" if event is None else _name("event_id", str(event) if type(event) is int else event)
    return Reward(decision_id, float(value), event)


def _name(key: str, value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_NAME or not value.isprintable():
        raise UserError(f"{key} must be a text of 1 to {MAX_NAME} printable characters.")
    return value


def _parsed(body: bytes, keys: Sequence[str]) -> dict[str, Any]:
    try:
        given = _DECODER.decode(body.decode(json.detect_encoding(body), "surrogatepass"))
    except (ValueError, RecursionError) as error:
        raise UserError(f"The body is not valid JSON: {str(error)[:200]}.") from error
    return _object(given, keys)


def _object(given: Any, keys: Sequence[str]) -> dict[str, Any]:
    if isinstance(given, dict) and not given.keys() - keys:
        return given
    wanted = f"the keys {', '.join(keys)}" if keys else "no keys"
    if not isinstance(given, dict):
        raise UserError(f"The body must be a JSON object, with {wanted}.")
    raise UserError(
        f"The body has the key {min(given.keys() - keys)!r:.80}, and may have {wanted}."
    )


def _flat(value: dict[str, Any]) -> records.FlatRecord:
    """Nested objects become columns, and a list of values is one, as in a file."""
    flat = records.flatten(value)
    if len(flat) > MAX_COLUMNS:
        raise UserError(f"The context has {len(flat):,} columns; the limit is {MAX_COLUMNS:,}.")
    for name, own in flat.items():
        if len(name) > MAX_NAME or not name.isprintable():
            raise UserError(
                f"The name {name!r:.80} is not printable, or over {MAX_NAME} characters."
            )
        for cell in own if isinstance(own, list) else [own]:
            if type(cell) in (int, float) and not abs(cell) < LARGEST_REWARD:
                raise UserError(f"The value of {name!r} is not finite in float32.")
    return flat


def _refuse_constant(word: str) -> None:
    raise ValueError(f"it has {word}; give null for a missing number")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)
