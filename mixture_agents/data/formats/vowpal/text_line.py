"""One line of Vowpal Wabbit's text: `LABELS 'TAG|NAMESPACE:SCALE NAME:VALUE NAME=CATEGORY |...`."""

import re
from collections.abc import Callable
from typing import NamedTuple

from mixture_agents.data.formats.records import MAX_PREFIX, long_prefix
from mixture_agents.data.formats.vowpal import labels
from mixture_agents.data.formats.vowpal.bag import Bag
from mixture_agents.data.formats.vowpal.labels import Label
from mixture_agents.data.table_format import NESTING, composed

SHARED = "shared"
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_IS_NUMBER = re.compile(rf"{NUMBER}|[-+]?(?i:nan|inf|infinity)").fullmatch
_STARTS_AS_A_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d").match
_IS_MISSPELT_NUMBER = re.compile(r"[-+\u2212]?[\d.,]*").fullmatch
_IS_LABEL = re.compile(rf"{SHARED}|[0-9]+:[^:]+:[^:]+").fullmatch
_WORDS = re.compile(r"[^ \t\r\n]+").findall  # Other white space is part of a name.


class Line(NamedTuple):
    labels: list[Label]
    bag: Bag
    is_shared: bool


def parse(text: str, warn: Callable[[str], None] = lambda doubt: None) -> Line:
    words, bag = label_words(text), Bag()
    is_shared = words[:1] == [SHARED]
    given = [] if is_shared else labels.parse(words)
    if "|" not in text and not (text.endswith("\n") and any(map(_IS_LABEL, words))):
        raise ValueError("it is cut off, or not an example: it has no | before its features")
    for namespace in composed(text).split("|")[1:]:
        _add_namespace(bag, namespace, warn)
    return Line(given, bag, is_shared)


def label_words(text: str) -> list[str]:
    """What is before the first bar, less the tag and any id that a tab ends.

    Vowpal Wabbit takes a label for one of those if it touches the bar or a tab, and so loses it.
    """
    head = text.partition("|")[0]
    before, tab, after = head.partition("\t")
    words = head.split()
    if tab and not any(map(_IS_LABEL, before.split())):
        words = after.split()
    touches_the_bar = words and not head[-1].isspace() and not _IS_LABEL(words[-1])
    return words[:-1] if touches_the_bar or (words and words[-1][0] == "'") else words


def _add_namespace(bag: Bag, text: str, warn: Callable[[str], None]) -> None:
    words, space, scale, anonymous = _WORDS(text), "", 1.0, 0
    if words and text[0] not in " \t":
        space, colon, weight = words.pop(0).partition(":")
        if len(space) > MAX_PREFIX:
            raise ValueError(long_prefix(space))
        scale = labels.finite(weight, f"the weight of {space[:40]!r}") if colon else 1.0
    for word in words:
        name, colon, value = word.partition(":")
        path = f"{space}{NESTING}{name}"
        if colon and not _IS_NUMBER(value):
            _add_text_value(bag, path, value, warn)
        elif not name:
            bag.add_number(f"{path}{space}_{anonymous}", scale * float(value))
            anonymous += 1
        elif "=" in name[1:-1] and (not colon or float(value) in (0, 1)):
            name, _, category = name.partition("=")
            bag.add_category(f"{space}{NESTING}{name}", category, scale * float(value or 1))
        else:
            bag.add_number(path, scale * float(value or 1))


def _add_text_value(bag: Bag, path: str, value: str, warn: Callable[[str], None]) -> None:
    """`name:value`, which the namespace's weight does not scale."""
    name = path.rpartition(NESTING)[2]
    if _IS_MISSPELT_NUMBER(value):
        word = f"{name}:{value}"
        raise ValueError(f"the value of {word[:40]!r} is not a number, such as -1234.5")
    if _STARTS_AS_A_NUMBER(value):  # Vowpal Wabbit reads the digits, and drops the line's rest.
        warn(f"a value of {name[:40]!r} only starts as a number, and is read as a category")
    if name:
        bag.add_category(path, value)
    else:
        bag.add_number(path + value, 1.0)
