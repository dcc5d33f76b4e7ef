"""Vowpal Wabbit's DSJSON: one event on each line."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mixture_agents.data import records, table_format
from mixture_agents.data.records import NESTING, Record
from mixture_agents.data.table_format import ACTION, PROPENSITY, REWARD, TableFormat
from mixture_agents.data.vowpal.offers import Offers, finite


def is_dsjson(first: dict[str, Any]) -> bool:
    return isinstance(first.get("c"), dict) and "_multi" in first["c"]


def read(path: Path, form: TableFormat, offers: Offers) -> Iterator[tuple[int, Record]]:
    """Each event's line number, and its record."""
    dropping = None
    for number, event in records.objects(path, form):
        try:
            if dropping not in (None, dropping := event.get("pdrop") or 0):
                raise ValueError("pdrop changes, so the rows are not an even sample")
            yield number, _from_event(event, offers)
        except ValueError as error:
            raise records.at(path, number, str(error)) from error


def _from_event(event: dict[str, Any], offers: Offers) -> Record:
    arms = event["c"]["_multi"] if is_dsjson(event) else None
    if not isinstance(arms, list) or not all(isinstance(arm, dict) for arm in arms):
        raise ValueError("it has no list of actions in c._multi")
    if "_outcomes" in event or "_slots" in event["c"]:
        raise ValueError("it has slots, and only one action for each decision is supported")
    keys = offers.described([_json_features(arm) for arm in arms])
    number, propensity = _played(event, len(keys))
    cost = None if event.get("_skipLearn") is True else event.get("_label_cost")
    return _json_features(event["c"]) | {
        table_format.AVAILABLE: table_format.AVAILABLE_SEPARATOR.join(keys),
        table_format.DECISION: event.get("EventId") and str(event["EventId"]),
        ACTION: keys[number - 1],
        PROPENSITY: propensity,
        REWARD: None if cost is None else 0 - finite(cost, "_label_cost"),
    }


def _json_features(value: dict[str, Any]) -> Record:
    """Names that start with an underscore are not features."""
    flat = records.flatten({k: v for k, v in value.items() if not k.startswith("_")}, NESTING)
    return {
        name[1:] if NESTING in name[1:] else name: v if isinstance(v, str) else finite(v, name)
        for name, v in flat.items()
        if v is not None and f"{NESTING}_" not in name
    }


def _played(event: dict[str, Any], arms: int) -> tuple[int, float]:
    """The played action's number and probability. `p` follows the order of `a`."""
    ranked, chances = event.get("a"), event.get("p")
    ranked, chances = ([v] if type(v) in (int, float) else v or [] for v in (ranked, chances))
    if not isinstance(ranked, list) or not isinstance(chances, list) or chances[len(ranked) :]:
        raise ValueError("a and p must be lists of the same length")
    ranked = [finite(arm, "an entry of a") for arm in ranked]
    offsets = {"_label_Action": 0, "_labelIndex": 1}
    named = {finite(event[k], k) + n for k, n in offsets.items() if event.get(k) is not None}
    if len(named) > 1:
        raise ValueError("_label_Action is not _labelIndex + 1")
    number = next(iter(named or ranked), 0)
    if number not in range(1, arms + 1):
        raise ValueError(f"the played action, {number:g}, is not among 1 to {arms}")
    given = [chance for arm, chance in zip(ranked, chances, strict=False) if arm == number]
    given = [finite(v, "p") for v in [event.get("_label_probability"), *given] if v is not None]
    if not given:
        raise ValueError("neither p nor _label_probability gives the played action's probability")
    if not math.isclose(given[0], given[-1], rel_tol=0.01):
        raise ValueError(f"_label_probability is {given[0]} but p, in a's order, gives {given[-1]}")
    return int(number), given[0]
