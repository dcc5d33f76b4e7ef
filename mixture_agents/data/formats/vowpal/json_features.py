"""The features of a JSON object, as Vowpal Wabbit reads them."""

import re
from collections.abc import Iterable
from typing import Any

from mixture_agents.data.formats.records import MAX_PREFIX, long_prefix
from mixture_agents.data.formats.vowpal.bag import WORDS, Bag
from mixture_agents.data.formats.vowpal.labels import finite
from mixture_agents.data.table_format import NESTING, composed, short_name

_WORDS = re.compile(r"[^ \t]+").findall


class _Repeating(dict[str, Any]):
    """An object that has a key more than once. Each occurrence is a feature."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def keeping_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook` for `json.loads`."""
    value = dict(pairs)
    return value if len(value) == len(pairs) else _Repeating(pairs)


def bag_of(value: dict[str, Any]) -> Bag:
    bag = Bag()
    try:
        _add_object(bag, "", value)
    except RecursionError:
        raise ValueError("its objects are nested too deeply") from None
    return bag


def _add_object(bag: Bag, space: str, value: dict[str, Any]) -> None:
    """Keys that start with an underscore are not features, but for the words of `_text`."""
    pairs: Iterable[tuple[str, Any]] = getattr(value, "pairs", value.items())
    for key, item in pairs:
        if key == WORDS and item is not None:
            _add_words(bag, space, item)
        elif key == "__aid":
            raise ValueError("an action is given by __aid alone; write its features out")
        elif not key.startswith("_"):
            _add_value(bag, space, composed(key.strip()), item)


def _add_value(bag: Bag, space: str, name: str, value: Any) -> None:
    path = f"{space}{NESTING}{name}"
    if isinstance(value, str):
        bag.add_category(path, composed(value))
    elif isinstance(value, bool):
        bag.add_boolean(path, value)
    elif isinstance(value, dict | list):
        if len(space := path if space else name) > MAX_PREFIX:
            raise ValueError(long_prefix(space))
        _add_array(bag, space, value if isinstance(value, list) else [value])
    elif value is not None:
        bag.add_number(path, finite(value, f"the feature {name[:40]!r}"))


def _add_array(bag: Bag, space: str, values: list[Any]) -> None:
    """An array is a namespace. Its objects are merged, and its other entries are numbered."""
    count = 0
    for value in values:
        if isinstance(value, dict):
            _add_object(bag, space, value)
        elif value is not None:
            _add_value(bag, space, f"{short_name(space)}_{count}", value)
            count += 1


def _add_words(bag: Bag, space: str, text: Any) -> None:
    if not isinstance(text, str):
        raise ValueError(f"{WORDS}, {text!r:.40}, is not a string")
    for word in _WORDS(composed(text).replace("|", "_").replace(":", "_")):
        bag.add_category(f"{space}{NESTING}{WORDS}", word)
