"""A run's arms: their names, their own features, and which of them may be played."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mixture_agents.bandits import arm_features
from mixture_agents.data.contexts import Available
from mixture_agents.data.items import Items
from mixture_agents.data.records import Record
from mixture_agents.data.table_format import (
    TableFormat,
    arm_key,
    composed,
    find_arms,
    fold,
    option,
    without_point,
)
from mixture_agents.data.vowpal.arm_names import name_offers
from mixture_agents.data.vowpal.offers import Offer
from multi_component.errors import UserError


@dataclasses.dataclass(frozen=True)
class Arms:
    """Arms are only ever added, so an arm's index holds for the whole run.

    Attributes:
      names: By index.
      live: The names of those that may be played; None for all.
      items: Features by name: numbers, text, lists of text, or None for a missing number.
      identities: The names of arms that Vowpal Wabbit's logs describe, by description.
    """

    names: list[str] = dataclasses.field(default_factory=list)
    live: list[str] | None = None
    items: dict[str, Record] = dataclasses.field(default_factory=dict)
    identities: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Arms":
        return cls(stored.get("classes", []), **stored.get("arms", {}))

    def to_json(self) -> dict[str, Any]:
        rest = {"live": self.live, "items": self.items, "identities": self.identities}
        return {"classes": self.names, "arms": rest}

    @functools.cached_property
    def legal(self) -> np.ndarray:
        """`[A]`, whether each is live."""
        return np.isin(self.names, self.names if self.live is None else self.live)

    @property
    def playable(self) -> list[str]:
        return list(itertools.compress(self.names, self.legal))

    @functools.cached_property
    def digest(self) -> bytes:
        return json.dumps(list(self.to_json().values())).encode()

    def indices(self, texts: Iterable[str], form: TableFormat) -> np.ndarray:
        """The arm that each text names, or -1. `7.0` is `7`, and by default case is ignored."""
        return find_arms(texts, self.names, form.match_case)

    def including(self, texts: Iterable[str], form: TableFormat, source: object) -> "Arms":
        """With a new arm for each text that names none."""
        texts = sorted({without_point(text) for text in texts}, key=lambda t: (fold(t), t))
        new: dict[str, str] = {}
        for text in np.array(texts, object)[self.indices(texts, form) < 0]:
            first = new.setdefault(arm_key(text, form.match_case), composed(text))
            if first != composed(text) and form.match_case is None:
                raise UserError(
                    f"{source} has both the actions {first!r} and {text!r}: give "
                    f"{option('match_case=False')} if they are one arm, or True if they are two."
                )
        return dataclasses.replace(self, names=[*self.names, *new.values()])

    def with_items(self, items: Items, form: TableFormat) -> "Arms":
        """Adds the items' arms and makes them the live ones. The others keep their features."""
        check_lists_an_action(self, items, form)
        arms = self.including(items.ids, form, items.source)
        live = [arms.names[arm] for arm in arms.indices(items.ids, form)]
        for row in (row for row, arm in enumerate(live) if arm in live[:row]):
            raise UserError(
                f"{items.source}, column {items.column!r}, row {row + 1}: the arm "
                f"{items.ids[row]!r} is listed twice."
            )
        described = {  # Features that differ only in their Unicode form stay as they are stored.
            arm: new
            for arm, new in zip(live, items.records(), strict=True)
            if composed(repr(arms.items.get(arm))) != composed(repr(new))
        }
        return dataclasses.replace(arms, live=live, items=arms.items | described)

    @property
    def text_features(self) -> set[str]:
        """The names of the items' features that hold text."""
        return {k for item in self.items.values() for k, v in item.items() if isinstance(v, str)}

    def offered(self, available: Available | None, rows: int, form: TableFormat) -> np.ndarray:
        """`[rows, A]`: the known arms that each row lists as available, or else the live ones."""
        if available is None:
            return np.broadcast_to(self.legal, (rows, len(self.names)))
        names = sorted({name for listed in available.lists for name in listed or ()})
        index = dict(zip(names, self.indices(names, form), strict=True))
        masks = np.zeros((len(available.lists), len(self.names) + 1), bool)  # The last: unknown.
        for mask, listed in zip(masks, available.lists, strict=True):
            mask[np.flatnonzero(self.legal) if listed is None else [index[n] for n in listed]] = (
                True
            )
        return masks[available.codes, :-1]

    def name_offers(self, offers: Mapping[str, Offer]) -> dict[str, str]:
        """The name for each arm of a Vowpal Wabbit file, by its key."""
        return name_offers(offers, self.names, self.identities)

    def describing(self, offers: Mapping[str, Offer], names: Mapping[str, str]) -> "Arms":
        """With the features that a Vowpal Wabbit file gives its arms."""
        items = {names[key]: offer.features for key, offer in offers.items() if offer.identity}
        known = {offer.identity: names[key] for key, offer in offers.items() if offer.identity}
        return dataclasses.replace(
            self, items=self.items | items, identities=self.identities | known
        )

    @functools.cached_property
    def features(self) -> np.ndarray | None:
        """`[A, F]`; None if no arm has any."""
        return arm_features.encode(self.names, self.items)


def check_lists_an_action(arms: Any, items: Items, form: TableFormat) -> None:
    """Items with no arm in common with the run are likelier a wrong column than new stock."""
    if arms.names and (arms.indices(items.ids, form) < 0).all():
        raise UserError(
            f"{items.source} lists none of the log's actions in its column {items.column!r}, "
            f"which has {items.ids[0]!r} where the log has {arms.names[0]!r}."
        )
