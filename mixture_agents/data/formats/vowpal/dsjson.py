"""Vowpal Wabbit's DSJSON, and its plain JSON, whose context is not inside `c`."""

import math
from collections.abc import Iterator
from typing import Any

from mixture_agents.data.formats import json_file
from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.formats.vowpal import json_features, labels
from mixture_agents.data.formats.vowpal.bag import ContextColumns
from mixture_agents.data.formats.vowpal.labels import Label, finite
from mixture_agents.data.formats.vowpal.reading import Reading
from mixture_agents.data.table_format import AVAILABLE, AVAILABLE_SEPARATOR, DECISION, REWARD

Event = dict[str, Any]
_MARKS = {"_multi", "_slots", "_outcomes", "_labelindex", "_label_action", "_label_ca"}


def is_example(event: Event) -> bool:
    """Whether it has what only Vowpal Wabbit's examples do."""
    keys = {key.lower() for key in (*event, *_context(event))}
    is_labelled = isinstance(event.get("_label"), dict) or str(event.get("_label")).count(":") > 1
    return bool(keys & _MARKS) or is_labelled or (_is_wrapped(event) and "_label_cost" in keys)


def is_observation(event: Event) -> bool:
    """Whether it reports on an event that is logged elsewhere, as a reward that came alone does."""
    has_report = bool({"RewardValue", "ActionTaken", "DeferredAction", "v"} & event.keys())
    return ("RewardValue" in event or ("EventId" in event and has_report)) and "c" not in event


def read(reading: Reading) -> Iterator[tuple[int, FlatRecord]]:
    """Each event's line number, and its record."""
    columns, dropping, is_dsjson = ContextColumns(reading.known), None, None
    events = json_file.objects(reading.path, reading.form, json_features.keeping_repeats)
    with reading.naming_the_line():
        for number, event in events:
            reading.move_to(number)
            if is_observation(event) or _is_empty(event):
                reading.warn("it holds no decision, and is skipped, as Vowpal Wabbit skips it")
                continue
            if dropping not in (None, dropping := event.get("pdrop") or 0):
                raise ValueError("pdrop changes, so the rows are not an even sample")
            is_dsjson = _is_wrapped(event) if is_dsjson is None else is_dsjson
            if is_dsjson and not isinstance(event.get("c"), dict):
                raise ValueError("it has no context, c")
            context = event["c"] if is_dsjson else event
            decision = _decision(event, context, reading)
            yield number, columns.record(json_features.bag_of(context)) | decision


def _is_wrapped(event: Event) -> bool:
    """Whether it is DSJSON. In plain JSON, `c` may be a namespace like any other."""
    if not isinstance(event.get("c"), dict) or "_multi" in event:
        return False
    return "_multi" in event["c"] or bool({"a", "p", "EventId", "Version"} & event.keys())


def _context(event: Event) -> Event:
    return event["c"] if isinstance(event.get("c"), dict) and "_multi" not in event else event


def _is_empty(event: Event) -> bool:
    return _context(event).get("_multi") == [] and not event.get("a")


def _decision(event: Event, context: Event, reading: Reading) -> FlatRecord:
    _refuse_other_problems(event, context)
    ranking = _ranking(event) if context is not event else {}
    fields = _label_fields(context) | _label_fields(event)
    keys, listed, own = _arms(context, reading)
    outcome = labels.outcome(own, reading) if own else _outcome(fields, ranking, keys, reading)
    if event.get("_skipLearn") is True:
        outcome[REWARD] = None
    identifier = event.get("EventId") if context is not event else None
    return listed | {DECISION: identifier and str(identifier)} | outcome


def _refuse_other_problems(event: Event, context: Event) -> None:
    if "_label_ca" in event or "pdf" in event.keys() - context.keys():
        raise labels.unsupported("ca")
    if "_outcomes" in event or "_slots" in context:
        arms = context.get("_multi")
        has_slot_ids = isinstance(arms, list) and any("_slot_id" in str(arm) for arm in arms)
        raise labels.unsupported("slates" if has_slot_ids else "ccb")


def _arms(
    context: Event, reading: Reading
) -> tuple[list[str], FlatRecord, list[tuple[str, Label]]]:
    """The listed arms' keys and column; and by key the labels that they, or the context, spell."""
    if "_multi" not in context:
        own = _spelt_labels(context)
        keys = [reading.offers.numbered(label.action) for label in own]
        is_list = own[1:] or (own and own[0].cost is None)
        listed = {AVAILABLE: AVAILABLE_SEPARATOR.join(keys)} if is_list else {}
        return keys if is_list else [], listed, list(zip(keys, own, strict=True))
    arms = context["_multi"]
    if not isinstance(arms, list) or not all(isinstance(arm, dict) for arm in arms):
        raise ValueError("_multi is not a list of objects, one for each action")
    keys, listed = reading.listed(list(map(json_features.bag_of, arms)))
    pairs = zip(keys, arms, strict=True)
    return keys, listed, [(key, label) for key, arm in pairs for label in _labels_of_arm(arm)]


def _spelt_labels(value: Event) -> list[Label]:
    """Those of a `_label` that is a string, as in the text format."""
    label = value.get("_label")
    return labels.parse(label.split()) if isinstance(label, str) else []


def _labels_of_arm(arm: Event) -> list[Label]:
    if fields := _label_fields(arm):
        return [Label("", fields.get("cost"), fields.get("probability"))]
    return _spelt_labels(arm)


def _label_fields(value: Event) -> dict[str, float]:
    """`action`, `cost`, `probability` and `index`, whatever their letter case."""
    given = {key: item for key, item in value.items() if key.startswith("_label")}
    if isinstance(given.get("_label"), dict):
        given |= {f"_label_{key}": item for key, item in given["_label"].items()}
    fields = {}
    for key, item in given.items():
        name = key[len("_label") :].lstrip("_").lower()
        if name not in ("", "action", "cost", "probability", "index"):
            raise ValueError(f"{key[:40]!r} is no part of a contextual bandit's label")
        if name and item is not None:
            fields[name] = finite(item, key)
    return fields


def _ranking(event: Event) -> dict[float, float | None]:
    """Each action's probability, the played action first. `p` follows the order of `a`."""
    given = (event.get("a"), event.get("p", event.get("_p")))
    ranked, shares = ([v] if type(v) in (int, float) else v or [] for v in given)
    if not isinstance(ranked, list) or not isinstance(shares, list):
        raise ValueError("a and p must be lists")
    numbers = [finite(arm, "an entry of a") for arm in ranked]
    shift = 0 in numbers
    ranking = dict.fromkeys(number + shift for number in numbers)
    for number, share in zip(ranking, shares, strict=False):
        ranking[number] = None if share is None else finite(share, "an entry of p")
    return ranking


def _outcome(
    fields: dict[str, float], ranking: dict[float, float | None], keys: list[str], reading: Reading
) -> FlatRecord:
    """`_labelIndex` says which action was played; failing that `_label_Action`, and then `a`."""
    named = fields.get("action") or None
    is_indexed = bool(keys) and "index" in fields
    number = fields["index"] + 1 if is_indexed else named or next(iter(ranking), None)
    if number is None:
        if "cost" in fields:
            raise ValueError("it has a cost, but no _labelIndex, _label_Action or a to say whose")
        return labels.decided(None, None, None)
    if keys and number not in range(1, len(keys) + 1):
        raise ValueError(f"the played action, {number:g}, is not among 1 to {len(keys)}")
    if named not in (None, number):
        reading.warn("_label_Action is not _labelIndex + 1; _labelIndex is used")
    probability, ranked = fields.get("probability", ranking.get(number)), ranking.get(number)
    if probability is None and "cost" in fields:
        raise ValueError("neither p nor _label_probability gives the played action's probability")
    if probability and ranked and not math.isclose(probability, ranked, rel_tol=0.01):
        reading.warn("p, in a's order, disagrees with _label_probability, which is used")
    key = keys[int(number) - 1] if keys else reading.offers.numbered(f"{number:.10g}")
    return labels.decided(key, probability, fields.get("cost"))
