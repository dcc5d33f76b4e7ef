"""A run's arms: their names, their own features, and which of them may be played."""

import collections
import dataclasses
import functools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mixture_agents.data.columns import CATEGORY, NUMBER, Column
from mixture_agents.data.encoding import Encoder
from mixture_agents.data.records import Record, short_name
from mixture_agents.data.table import Table
from mixture_agents.data.table_format import (
    MAX_ARMS,
    TableFormat,
    arm_key,
    find_arms,
    fold,
    option,
    without_point,
)
from mixture_agents.data.vowpal.offers import Offer
from multi_component.errors import UserError


@dataclasses.dataclass(frozen=True)
class Arms:
    """Arms are only ever added, so an arm's index holds for the whole run.

    Attributes:
      names: By index.
      live: The names of those that may be played; None for all.
      items: Features by name: numbers, text, or None for a missing number.
      identities: The names of arms that Vowpal Wabbit's logs describe, by description.
    """

    names: list[str] = dataclasses.field(default_factory=list)
    live: list[str] | None = None
    items: dict[str, Record] = dataclasses.field(default_factory=dict)
    identities: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> "Arms":
        return cls(metadata.get("classes", []), **metadata.get("arms", {}))

    @property
    def metadata(self) -> dict[str, Any]:
        rest = {"live": self.live, "items": self.items, "identities": self.identities}
        return {"classes": self.names, "arms": rest}

    @functools.cached_property
    def legal(self) -> np.ndarray:
        """`[A]`, whether each is live."""
        return np.isin(self.names, self.names if self.live is None else self.live)

    def indices(self, texts: Iterable[str], form: TableFormat) -> np.ndarray:
        """The arm that each text names, or -1. `7.0` is `7`, and by default case is ignored."""
        return find_arms(texts, self.names, form.match_case)

    def including(self, texts: Iterable[str], form: TableFormat, source: object) -> "Arms":
        """With a new arm for each text that names none."""
        texts = sorted({without_point(text) for text in texts}, key=lambda t: (fold(t), t))
        new: dict[str, str] = {}
        for text in np.array(texts, object)[self.indices(texts, form) < 0]:
            first = new.setdefault(arm_key(text, form.match_case), text)
            if first != text and form.match_case is None:
                raise UserError(
                    f"{source} has both the actions {first!r} and {text!r}: give "
                    f"{option('match_case=False')} if they are one arm, or True if they are two."
                )
        if len(self.names) + len(new) > MAX_ARMS:
            raise too_many(source)
        return dataclasses.replace(self, names=[*self.names, *new.values()])

    def name_offers(self, offers: Mapping[str, Offer]) -> dict[str, str]:
        """The name for each arm of a Vowpal Wabbit file, by its key."""
        names, taken = {}, set(self.identities.values())
        for key, offer in offers.items():
            if not offer.features:
                names[key] = self._numbered(offer.number or 0)
            elif _identity(offer) in self.identities:
                names[key] = self.identities[_identity(offer)]
            else:
                own = _own_names(offer.features)
                numbered = [self._numbered(offer.number)] if offer.number else []
                choices = [*(n for n in own if n in self.names), *numbered, *own, _identity(offer)]
                names[key] = next(name for name in choices if name not in taken)
                taken.add(names[key])
        return names

    def describing(self, offers: Mapping[str, Offer], names: Mapping[str, str]) -> "Arms":
        """With the features that a Vowpal Wabbit file gives its arms."""
        described = {names[key]: offer for key, offer in offers.items() if offer.features}
        return dataclasses.replace(
            self,
            items=self.items | {name: offer.features for name, offer in described.items()},
            identities=self.identities | {_identity(o): name for name, o in described.items()},
        )

    @functools.cached_property
    def features(self) -> np.ndarray | None:
        """`[A, F]`, encoded as a table's rows are; None if no arm has any."""
        values = collections.defaultdict(list)
        for name in sorted({name for item in self.items.values() for name in item}):
            for arm in self.names:  # A number that an arm's features leave out is 0.
                values[name].append(self.items[arm].get(name, 0.0) if arm in self.items else None)
        if not (columns := [_column(name, cells) for name, cells in values.items() if any(cells)]):
            return None
        table = Table(columns, columns[0], len(self.names), 0)
        return Encoder.fit(table, match_case=False).encode_rows(table, np.arange(table.rows))

    def _numbered(self, number: int) -> str:
        """The name of Vowpal Wabbit's action `number`, in a run that may have begun otherwise."""
        named = [name for name in self.names if name not in self.identities.values()]
        if all(name.isdecimal() for name in named):
            return str(number - 1 if "0" in self.names else number)
        return self.names[number - 1] if number <= len(self.names) else str(number)


def too_many(source: object) -> UserError:
    return UserError(
        f"{source} would give the run more than {MAX_ARMS:,} arms, which is the limit. Is --action "
        "the right column?"
    )


def _identity(offer: Offer) -> str:
    return json.dumps(offer.features, sort_keys=True, ensure_ascii=False).replace("|", "\\u007c")


def _own_names(features: Record) -> list[str]:
    """What an arm's features call it: an id, a lone value, or else all of them."""
    words = {short_name(name): value for name, value in features.items()}
    ids = [v for name, v in words.items() if fold(name) == "id" or len(words) == 1]
    spelt = " ".join(
        f"{name}={v}" if isinstance(v, str) else name if v == 1 else f"{name}:{v:g}"
        for name, v in words.items()
    )
    return [name for name in [*ids, spelt] if isinstance(name, str) and name and "|" not in name]


def _column(name: str, cells: list[Any]) -> Column:
    if any(isinstance(cell, str) for cell in cells):
        texts = np.array([str(cell or "") for cell in cells], object)
        return Column(name, CATEGORY, *np.unique(texts, return_inverse=True))
    numbers = [math.nan if cell is None else cell for cell in cells]
    return Column(name, NUMBER, np.array(numbers, np.float32))
