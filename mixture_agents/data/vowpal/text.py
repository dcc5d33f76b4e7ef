"""Vowpal Wabbit's text: an example on each line, or on several with an empty line between."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mixture_agents.data import records, table_format
from mixture_agents.data.records import NESTING, Record
from mixture_agents.data.table_format import ACTION, MAX_ARMS, PROPENSITY, REWARD, TableFormat
from mixture_agents.data.vowpal.offers import Offers, finite

_LINES_TO_TELL_THE_LAYOUT = 2 * MAX_ARMS + 4
_LABELLED = re.compile(r"\s*(shared\b|\d+:[^\s:]+:[^\s:|]+)[^|]*\|")
_DIGITS = re.compile(r"[-+]?[\d.,]+")


class _Line(NamedTuple):
    """`labels` holds `[action, cost, probability]`, as far as each is given."""

    labels: list[list[str]]
    features: Record
    shared: bool


def is_text(head: Iterable[str]) -> bool:
    return any(map(_LABELLED.match, head))


def read(path: Path, form: TableFormat, offers: Offers) -> Iterator[tuple[int, Record]]:
    """Each example's last line number, and its record."""
    lines = records.lines(path, form)
    head = list(itertools.islice(lines, _LINES_TO_TELL_THE_LAYOUT))
    lines, multi_line = itertools.chain(head, lines), _is_multi_line(head)
    examples = _blocks(lines) if multi_line else ([line] for line in lines if line[1].strip())
    fewest, is_open = (math.inf, math.inf), False
    for count, example in enumerate(examples):
        parsed = list(_parse_lines(path, example))
        (number, text), size = example[-1], (len(parsed), len(parsed[-1].features))
        try:
            if count and size < fewest and not text.endswith("\n"):
                raise ValueError("it is cut off: it has no newline, and is shorter than any")
            if is_open and not parsed[0].shared:
                raise ValueError("an empty line has cut this example off from its shared line")
            fewest = min(fewest, size)
            is_open = parsed[0].shared and not any(line.labels for line in parsed)
            record = _from_block(parsed, offers) if multi_line else _from_line(parsed[0], offers)
        except ValueError as error:
            raise records.at(path, number, str(error)) from error
        yield number, record


def _parse_lines(path: Path, lines: list[tuple[int, str]]) -> Iterator[_Line]:
    for number, text in lines:
        try:
            yield _parse_line(text)
        except ValueError as error:
            raise records.at(path, number, str(error)) from error


def _from_line(line: _Line, offers: Offers) -> Record:
    if line.shared:
        raise ValueError("a shared line is among single-line examples")
    record, keys = line.features, [offers.numbered(label[0]) for label in line.labels]
    played = [(key, label) for key, label in zip(keys, line.labels, strict=True) if label[1:]]
    if keys[1:]:
        record[table_format.AVAILABLE] = table_format.AVAILABLE_SEPARATOR.join(keys)
    return record | _outcome(played)


def _from_block(lines: list[_Line], offers: Offers) -> Record:
    context = lines.pop(0).features if lines[0].shared else {}
    if any(line.shared for line in lines):
        raise ValueError("a shared line is not first; an empty line must come before it")
    keys = offers.described([line.features for line in lines])
    pairs = zip(keys, lines, strict=True)
    played = [(key, label) for key, line in pairs for label in line.labels if label[1:]]
    available = table_format.AVAILABLE_SEPARATOR.join(keys)
    return context | {table_format.AVAILABLE: available} | _outcome(played)


def _parse_line(text: str) -> _Line:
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
    return _Line([] if shared else [word.split(":") for word in words], features, shared)


def _add_features(features: Record, text: str) -> None:
    words, space, scale = text.split(), "", 1.0
    if words and not text[0].isspace():
        space, colon, weight = words.pop(0).partition(":")
        scale = finite(weight, f"the weight of {space[:40]!r}") if colon else 1.0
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


def _outcome(played: list[tuple[str, list[str]]]) -> Record:
    if not played:
        return dict.fromkeys((ACTION, PROPENSITY, REWARD))
    key, label = played[0]
    if played[1:]:
        raise ValueError("the example has a cost for more than one action")
    if len(label) != 3:
        raise ValueError(f"the label {':'.join(label)[:40]!r} is not action:cost:probability")
    reward = 0 - finite(label[1], "the cost")
    return {ACTION: key, PROPENSITY: finite(label[2], "the probability"), REWARD: reward}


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
