"""Recognises arms whose stored identity is a JSON object of their features, not a list.

Such an object has no words of `_text`, holds true, false and zeros, gives the values of a repeated
category as `tag` and `tag+`, and numbers unnamed features by their place among all.
"""

import collections
import json
import re
from collections.abc import Mapping

from mixture_agents.data.formats import naming
from mixture_agents.data.formats.records import NESTING, Record, short_name
from mixture_agents.data.formats.vowpal.bag import WORDS, Bag
from mixture_agents.data.formats.vowpal.offers import TWIN
from mixture_agents.data.table_format import composed


def by_outline(identities: Mapping[str, str]) -> dict[str, list[str]]:
    """The names of those arms that have not been given a list since, in their stored order."""
    renewed = {name for identity, name in identities.items() if identity.startswith("[")}
    names = collections.defaultdict(list)
    for identity, name in identities.items():
        if name not in renewed:
            names[outline(json.loads(composed(identity)))].append(name)
    return names


def outline(features: Record) -> str:
    """What the two kinds of identity have in common."""
    bag, counts = Bag(), collections.Counter[str]()
    for path, value in sorted(features.items(), key=lambda item: _natural_order(item[0])):
        if path == TWIN or short_name(path) == WORDS or value in (0, "false"):
            continue
        group, path = naming.anonymous_group(path), NESTING + naming.without_positions(path)
        if group is not None:
            stem = path.rpartition("_")[0]
            path, counts[stem] = f"{stem}_{counts[stem]}", counts[stem] + 1
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and each != "true":
                bag.add_category(path.rstrip("+"), each)
            else:
                bag.add_number(path.rstrip("+"), 1.0 if each == "true" else each)
    return bag.identity()


def was_featureless(features: Record) -> bool:
    """Whether such an object would be empty, so that the arm was known by its number."""
    return all(short_name(path) == WORDS for path in features)


def _natural_order(path: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), path)
