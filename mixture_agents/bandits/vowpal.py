"""Reads Vowpal Wabbit's contextual bandit logs: single-line and multi-line text, and DSJSON.

Actions count from 1, and a cost is minus a reward. In a multi-line example and in DSJSON the
actions may be listed in any order, so there an arm is known by its features.
"""

import collections
import dataclasses
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mixture_agents.bandits import records, table_format
from mixture_agents.bandits.records import NESTING, Record
from mixture_agents.bandits.table_format import ACTION, MAX_ARMS, PROPENSITY, REWARD, TableFormat

_LINES_TO_TELL_THE_LAYOUT = 2 * MAX_ARMS + 4
_LABELLED = re.compile(r"\s*(shared\b|\d+:[^\s:]+:[^\s:|]+)[^|]*\|")
_DIGITS = re.compile(r"[-+]?[\d.,]+")


@dataclasses.dataclass
class Offer:
    """An arm of one file: its features, and its action number if that is always the same."""

    number: int | None
    features: Record


class Line(NamedTuple):
    """`labels` holds `[action, cost, probability]`, as far as each is given."""

    labels: list[list[str]]
    features: Record
    shared: bool


def is_text(head: Iterable[str]) -> bool:
    return any(map(_LABELLED.match, head))


def is_dsjson(first: dict[str, Any]) -> bool:
    return isinstance(first.get("c"), dict) and "_multi" in first["c"]


class Reader:
    """Turns a file into records, whose actions are keys of `offers` once it has been read."""

    def __init__(self, path: Path, form: TableFormat) -> None:
        self._path, self._form = path, form
        self._keys: dict[str, str] = {}
        self._number, self._is_open = 0, False
        self.offers: dict[str, Offer] = {}

    def text(self) -> Iterator[tuple[int, Record]]:
        lines = records.lines(self._path, self._form)
        head = list(itertools.islice(lines, _LINES_TO_TELL_THE_LAYOUT))
        examples, fewest = _blocks(itertools.chain(head, lines)), (math.inf, math.inf)
        multi_line = _is_multi_line(head)
        if not multi_line:
            examples = ([line] for line in itertools.chain(head, lines) if line[1].strip())
        for count, example in enumerate(examples):
            try:
                parsed = [self._parse(*line) for line in example]
                size = (len(parsed), len(parsed[-1].features))
                if count and size < fewest and not example[-1][1].endswith("\n"):
                    raise ValueError("it is cut off: it has no newline, and is shorter than any")
                fewest = min(fewest, size)
                record = self._from_block(parsed) if multi_line else self._from_line(parsed[0])
            except ValueError as error:
                raise records.at(self._path, self._number, str(error)) from error
            yield self._number, record

    def dsjson(self) -> Iterator[tuple[int, Record]]:
        dropping = None
        for number, event in records.objects(self._path, self._form):
            try:
                if dropping not in (None, dropping := event.get("pdrop") or 0):
                    raise ValueError("pdrop changes, so the rows are not an even sample")
                yield number, self._from_event(event)
            except ValueError as error:
                raise records.at(self._path, number, str(error)) from error

    def _parse(self, number: int, text: str) -> Line:
        self._number = number
        return parse_line(text)

    def _from_line(self, line: Line) -> Record:
        if line.shared:
            raise ValueError("a shared line is among single-line examples")
        record, keys = line.features, [self._numbered(label[0]) for label in line.labels]
        played = [(key, label) for key, label in zip(keys, line.labels, strict=True) if label[1:]]
        if keys[1:]:
            record[table_format.AVAILABLE] = table_format.AVAILABLE_SEPARATOR.join(keys)
        return record | _outcome(played)

    def _from_block(self, lines: list[Line]) -> Record:
        if self._is_open and not lines[0].shared:
            raise ValueError("an empty line has cut this example off from its shared line")
        self._is_open = lines[0].shared and not any(line.labels for line in lines)
        context = lines.pop(0).features if lines[0].shared else {}
        if any(line.shared for line in lines):
            raise ValueError("a shared line is not first; an empty line must come before it")
        keys = self._described([line.features for line in lines])
        pairs = zip(keys, lines, strict=True)
        played = [(key, label) for key, line in pairs for label in line.labels if label[1:]]
        available = table_format.AVAILABLE_SEPARATOR.join(keys)
        return context | {table_format.AVAILABLE: available} | _outcome(played)

    def _from_event(self, event: dict[str, Any]) -> Record:
        arms = event["c"]["_multi"] if is_dsjson(event) else None
        if not isinstance(arms, list) or not all(isinstance(arm, dict) for arm in arms):
            raise ValueError("it has no list of actions in c._multi")
        if "_outcomes" in event or "_slots" in event["c"]:
            raise ValueError("it has slots, and only one action for each decision is supported")
        keys = self._described([_json_features(arm) for arm in arms])
        number, propensity = _played(event, len(keys))
        cost = None if event.get("_skipLearn") is True else event.get("_label_cost")
        return _json_features(event["c"]) | {
            table_format.AVAILABLE: table_format.AVAILABLE_SEPARATOR.join(keys),
            table_format.DECISION: event.get("EventId") and str(event["EventId"]),
            ACTION: keys[number - 1],
            PROPENSITY: propensity,
            REWARD: None if cost is None else 0 - _number(cost, "_label_cost"),
        }

    def _numbered(self, text: str) -> str:
        if not re.fullmatch(r"0*[1-9]\d{0,8}", text, re.ASCII):
            raise ValueError(f"the action {text[:40]!r} is not a whole number, counting from 1")
        return self._offer(str(int(text)), Offer(int(text), {}))

    def _described(self, arms: list[Record]) -> list[str]:
        if not arms:
            raise ValueError("the example has no actions")
        keys, seen = [], collections.Counter[str]()
        for number, features in enumerate(arms, 1):
            if not all(isinstance(v, str) or abs(v) < 3.4e38 for v in features.values()):
                raise ValueError(f"a feature of action {number} is not finite in float32")
            identity = json.dumps(features, sort_keys=True)
            seen[identity] += 1
            if not features:
                identity = str(number)
            elif seen[identity] > 1:  # Twins are told apart by their order.
                features = features | {f"{NESTING}twin": float(seen[identity])}
                identity += str(seen[identity])
            keys.append(self._offer(identity, Offer(number, features)))
        return keys

    def _offer(self, identity: str, offer: Offer) -> str:
        key = self._keys.setdefault(identity, str(len(self._keys)))
        if self.offers.setdefault(key, offer).number != offer.number:
            self.offers[key].number = None
        if len(self.offers) > MAX_ARMS:
            hint = "; an action's features must be the same in each example" * bool(offer.features)
            raise ValueError(f"it passes the limit of {MAX_ARMS:,} different actions{hint}")
        return key


def parse_line(text: str) -> Line:
    """Reads `LABELS 'TAG|NAMESPACE:SCALE NAME:VALUE NAME NAME=CATEGORY |...`."""
    head, *namespaces = text.split("|")
    if not namespaces:
        raise ValueError("it is cut off, or not an example: it has no | before its features")
    words = head.split()
    # A tag starts with a quote or touches the bar. A label that touches it would be lost as one.
    touches = not head[-1:].isspace()
    if words and (words[-1][0] == "'" or (touches and not _LABELLED.match(words[-1] + "|"))):
        words.pop()
    features: Record = {}
    for namespace in namespaces:
        _add_features(features, namespace)
    shared = words[:1] == ["shared"]
    return Line([] if shared else [word.split(":") for word in words], features, shared)


def _add_features(features: Record, text: str) -> None:
    words, space, scale = text.split(), "", 1.0
    if words and not text[0].isspace():
        space, colon, weight = words.pop(0).partition(":")
        scale = _number(weight, f"the weight of {space[:40]!r}") if colon else 1.0
    for position, word in enumerate(words):
        name, colon, value = word.partition(":")
        try:
            amount = float(value) if colon and "_" not in value else None
        except ValueError:
            amount = None
        if amount is None and (colon or "=" in name[1:-1]):
            name, value = (name, value) if colon else name.split("=", 1)
            if colon and (not value or _DIGITS.fullmatch(value)):
                raise ValueError(f"the value of {word[:40]!r} is not a number")
            column = f"{space}{NESTING}{name}"
            while column in features:  # As in `tag=new tag=sale`.
                column += "+"
            features[column] = value
            continue
        column = f"{space}{NESTING}{name or f'{space}_{position}'}"
        before = features.get(column, 0.0)
        if isinstance(before, str):
            raise ValueError(f"{name[:40]!r} is given as both a category and a number")
        features[column] = before + scale * (1.0 if amount is None else amount)


def _json_features(value: dict[str, Any]) -> Record:
    """Names that start with an underscore are not features."""
    flat = records.flatten({k: v for k, v in value.items() if not k.startswith("_")}, NESTING)
    return {
        name[1:] if NESTING in name[1:] else name: v if isinstance(v, str) else _number(v, name)
        for name, v in flat.items()
        if v is not None and f"{NESTING}_" not in name
    }


def _outcome(played: list[tuple[str, list[str]]]) -> Record:
    if not played:
        return dict.fromkeys((ACTION, PROPENSITY, REWARD))
    key, label = played[0]
    if played[1:]:
        raise ValueError("the example has a cost for more than one action")
    if len(label) != 3:
        raise ValueError(f"the label {':'.join(label)[:40]!r} is not action:cost:probability")
    reward = 0 - _number(label[1], "the cost")
    return {ACTION: key, PROPENSITY: _number(label[2], "the probability"), REWARD: reward}


def _played(event: dict[str, Any], arms: int) -> tuple[int, float]:
    """The played action's number and probability. `p` follows the order of `a`."""
    ranked, chances = event.get("a"), event.get("p")
    ranked, chances = ([v] if type(v) in (int, float) else v or [] for v in (ranked, chances))
    if not isinstance(ranked, list) or not isinstance(chances, list) or chances[len(ranked) :]:
        raise ValueError("a and p must be lists of the same length")
    ranked = [_number(arm, "an entry of a") for arm in ranked]
    offsets = {"_label_Action": 0, "_labelIndex": 1}
    named = {_number(event[k], k) + n for k, n in offsets.items() if event.get(k) is not None}
    if len(named) > 1:
        raise ValueError("_label_Action is not _labelIndex + 1")
    number = next(iter(named or ranked), 0)
    if number not in range(1, arms + 1):
        raise ValueError(f"the played action, {number:g}, is not among 1 to {arms}")
    given = [chance for arm, chance in zip(ranked, chances, strict=False) if arm == number]
    given = [_number(v, "p") for v in [event.get("_label_probability"), *given] if v is not None]
    if not given:
        raise ValueError("neither p nor _label_probability gives the played action's probability")
    if not math.isclose(given[0], given[-1], rel_tol=0.01):
        raise ValueError(f"_label_probability is {given[0]} but p, in a's order, gives {given[-1]}")
    return int(number), given[0]


def _number(value: Any, what: str) -> float:
    try:
        if math.isfinite(number := float(value)) and "_" not in str(value):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what}, {value!r:.40}, is not a finite number")


def _blocks(lines: Iterable[tuple[int, str]]) -> Iterator[list[tuple[int, str]]]:
    """The runs of lines between empty ones; one too long to be an example is cut short."""
    for filled, run in itertools.groupby(lines, lambda line: bool(line[1].strip())):
        while filled and (block := list(itertools.islice(run, MAX_ARMS + 2))):
            yield block


def _is_multi_line(head: list[tuple[int, str]]) -> bool:
    """With no shared line, it is so if examples have several lines but never two costs."""
    blocks = [[text.partition("|")[0] for _, text in block] for block in _blocks(head)]
    if any(label.split()[:1] == ["shared"] for block in blocks for label in block):
        return True
    costs = [sum(":" in label for label in block) for block in blocks]
    separated = bool(blocks[1:]) and len(blocks[0]) <= MAX_ARMS
    return max(costs, default=0) <= 1 and (separated or any(costs)) and max(map(len, blocks)) > 1
