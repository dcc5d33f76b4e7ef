"""Finds, in a nested file, the columns and the arms of a run that named them by earlier rules.

Such a run may have stored no paths. It gave the values of a repeated category the columns `tag` and
`tag+`, numbered unnamed features by their place among all, and kept a list's positions in a path.
It knew an arm by a JSON object of its features, with true, false and zeros, and with no `_text`.
"""

import collections
import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.data.features.encoding import VALUE, Encoding
from mixture_agents.data.formats.naming import KnownColumns, Rule, plain
from mixture_agents.data.formats.records import TEXT, FlatRecord
from mixture_agents.data.formats.vowpal.arm_names import numbered_name
from mixture_agents.data.formats.vowpal.bag import WORDS, Bag
from mixture_agents.data.formats.vowpal.offers import TWIN, Offer
from mixture_agents.data.table_format import NESTING, composed, fold, short_name
from mixture_agents.data.tables.source import Source

_NUMBERED = re.compile(r"(.*)_(\d+)")


def opened(
    open_for: Callable[[KnownColumns], Source], known: KnownColumns, encoding: Encoding, arms: Arms
) -> Source:
    """What `open_for(known)` gives for a new run."""
    typical = {
        name: column.covered or [f.value for f in encoding.by_column[name] if f.kind == VALUE]
        for name, column in encoding.columns.items()
    }
    source = open_for(EarlierColumns(**vars(known), typical=typical))
    if source.offers:
        recognise(source.offers, arms)
    return source


@dataclasses.dataclass(frozen=True)
class EarlierColumns(KnownColumns):
    """`typical` has each one's least and greatest number, or its frequent categories."""

    typical: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)

    def category(self, path: str, values: list[str]) -> FlatRecord:
        if not self.has(f"{path}+{TEXT}"):
            return super().category(path, values)
        return {path + "+" * place + TEXT: value for place, value in enumerate(values)}

    def rules(self, names: list[str], free: list[str], is_vowpal: bool) -> Iterator[Rule]:
        stems = {short_name(group) for group in map(_anonymous_group, free) if group is not None}
        for stem in stems if is_vowpal else ():
            paths = [p for p in free if _anonymous_group(p) is not None and _stem(p) == stem]
            if len(own := [n for n in names if NESTING not in n and _stem(n) == stem]) == len(
                paths
            ):
                pairs = (sorted(each, key=_natural_order) for each in (own, paths))
                yield dict(zip(*pairs, strict=True)), str
        (nested, by_path), *by_name = super().rules(names, free, is_vowpal)
        yield from [(nested, by_path), (nested, _without_positions), *by_name]

    def likeliest(self, name: str, first_values: Mapping[str, Any]) -> str:
        typical = self.typical.get(name, ())

        def distance(path: str) -> float:
            if not isinstance(value := first_values[path], int | float) or not self.numbers[name]:
                return fold(str(value)) not in typical
            return max(0, typical[0] - value, value - typical[1]) if typical else 0

        return min(first_values, key=distance)


def recognise(offers: Mapping[str, Offer], arms: Arms) -> None:
    """Names the offers that are arms which have not been given an identity of today's kind."""
    renewed = {name for identity, name in arms.identities.items() if identity.startswith("[")}
    earlier = collections.defaultdict(list)
    for identity, name in arms.identities.items():
        if name not in renewed:
            earlier[_outline(json.loads(composed(identity)))].append(name)
    plain_arms = [name for name in arms.names if name not in set(arms.identities.values())]
    for offer in offers.values():
        if offer.identity is None or offer.identity in arms.identities:
            continue
        if earlier and (alike := earlier[_outline(offer.features)]):
            offer.name = alike.pop(0)
        elif all(short_name(path) == WORDS for path in offer.features):  # It had only its number.
            offer.moves &= numbered_name(offer.number, arms.names, plain_arms) not in arms.names


def _outline(features: FlatRecord) -> str:
    """What the two kinds of identity have in common."""
    bag, counts = Bag(), collections.Counter[str]()
    for path, value in sorted(features.items(), key=lambda item: _natural_order(item[0])):
        if path == TWIN or short_name(path) == WORDS or value in (0, "false"):
            continue
        group, path = _anonymous_group(path), NESTING + _without_positions(path)
        if group is not None:
            stem = path.rpartition("_")[0]
            path, counts[stem] = f"{stem}_{counts[stem]}", counts[stem] + 1
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and each != "true":
                bag.add_category(path.rstrip("+"), each)
            else:
                bag.add_number(path.rstrip("+"), 1.0 if each == "true" else each)
    return bag.identity()


def _without_positions(path: str) -> str:
    """One form for the paths that a list has had: `u_0^x` is `u^x`, and `u^v^v_0` is `u^v_0`."""
    *spaces, name = plain(path).split(NESTING)
    spaces = [re.sub(r"_\d+$", "", space) for space in spaces if space]
    if spaces[-1:] == [_stem(name)]:
        spaces.pop()
    return NESTING.join([*spaces, name])


def _anonymous_group(path: str) -> str | None:
    """The namespace, if the path is that of a feature with no name: `f` for `f^f_0`."""
    space = path.rpartition(NESTING)[0]
    return space if _stem(path) == short_name(space) else None


def _stem(path: str) -> str | None:
    numbered = _NUMBERED.fullmatch(short_name(path))
    return numbered[1] if numbered else None


def _natural_order(path: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), path)
