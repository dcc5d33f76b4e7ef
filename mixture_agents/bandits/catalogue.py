"""The arms of a run whose sub-agents share their weights: any number of items, by columns."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mixture_agents.bandits import packing
from mixture_agents.bandits.arms import Arms, check_lists_an_action
from mixture_agents.data.columns import CATEGORY, NUMBER, Column, Table
from mixture_agents.data.items import Items
from mixture_agents.data.records import TEXT, short_name
from mixture_agents.data.table_format import (
    ID,
    LIST_SEPARATOR,
    MAX_ITEMS,
    TableFormat,
    arm_key,
    too_many_arms,
    without_point,
)
from mixture_agents.data.vowpal.arm_names import name_offers
from mixture_agents.data.vowpal.offers import Offer
from multi_component.errors import UserError


@dataclasses.dataclass(frozen=True, eq=False)
class Catalogue:
    """The items that may be played. One that is retired is no longer in it.

    Attributes:
      names: Their ids. Those that differ at all, if only in letter case, are different items.
      table: Their features, with a row for each of the first so many.
      numbered: The arms that the run had before, by whose index its ledger knows their rows.
    """

    names: list[str] = dataclasses.field(default_factory=list)
    table: Table = dataclasses.field(default_factory=lambda: Table([], 0))
    numbered: Sequence[str] = ()

    @classmethod
    def of(cls, arms: "Arms | Catalogue") -> "Catalogue":
        if isinstance(arms, Catalogue):
            return arms
        names = arms.playable
        items = [arms.items.get(name, {}) for name in names]
        keys = {short_name(key.removesuffix(TEXT)): key for item in items for key in item}
        keys.pop(ID, None)
        columns = [_column(name, [item.get(key) for item in items]) for name, key in keys.items()]
        return cls(names, Table(columns, len(names)), arms.names)

    @classmethod
    def from_json(cls, stored: str) -> "Catalogue":
        names, numbered, rows, columns = packing.unpack(stored)
        table = Table([_stored_column(*column) for column in columns], rows)
        catalogue = cls(names, table, numbered)
        vars(catalogue)["_packed"] = stored
        return catalogue

    def to_json(self) -> dict[str, Any]:
        return {"classes": [], "arms": {}, "catalogue": self._packed}

    @functools.cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self._packed.encode()).digest()

    @functools.cached_property
    def ids(self) -> np.ndarray:
        """`names`, as an array."""
        return np.array(self.names, object)

    @property
    def playable(self) -> list[str]:
        return self.names

    @property
    def is_listed(self) -> bool:
        """Whether a table says which items are live, so that a log does not."""
        return bool(self.table.rows) and (bool(self.table.columns) or not self.numbered)

    @property
    def text_features(self) -> set[str]:
        return {column.name for column in self.table.columns if column.kind == CATEGORY}

    def rows_of(self, ids: Sequence[str] | np.ndarray) -> np.ndarray:
        """The item with exactly that id, or -1."""
        return np.fromiter(map(self._exact.get, ids, itertools.repeat(-1)), np.int64, len(ids))

    def indices(self, texts: Iterable[str], form: TableFormat) -> np.ndarray:
        """As in `Arms`, for names that a person may have typed."""
        found = self.rows_of(texts := list(texts))
        for index in np.flatnonzero(found < 0).tolist():
            key = arm_key(texts[index], form.match_case)
            found[index] = self._exact.get(key, -1) if form.match_case else self._alike.get(key, -1)
        return found

    def name_offers(self, offers: Mapping[str, Offer]) -> dict[str, str]:
        """The name for each numbered action of a Vowpal Wabbit file, by its key."""
        return name_offers(offers, self.names, {}) if offers else {}

    def including(self, texts: Iterable[str], form: TableFormat, source: object) -> "Catalogue":
        """With a new item, which has no features, for each text that names none."""
        texts = list(texts)
        unknown = itertools.compress(texts, self.indices(texts, form) < 0)
        if not (new := sorted(set(map(without_point, unknown)))):
            return self
        if len(self.names) + len(new) > MAX_ITEMS:
            raise too_many_arms(source)
        return dataclasses.replace(self, names=[*self.names, *new])

    def with_items(self, items: Items, form: TableFormat) -> "Catalogue":
        """Those items and no others."""
        check_lists_an_action(self, items, form)
        new = Catalogue(list(map(_whole, items.ids)), items.table, self.numbered)
        if len(new._exact) < len(new.names):
            first = next(row for row, name in enumerate(new.names) if new._exact[name] != row)
            raise UserError(
                f"{items.source}, column {items.column!r}, row {new._exact[new.names[first]] + 1}: "
                f"the arm {items.ids[first]!r} is listed twice."
            )
        return new

    @functools.cached_property
    def _exact(self) -> dict[str, int]:
        return dict(zip(self.names, itertools.count()))

    @functools.cached_property
    def _alike(self) -> dict[str, int]:
        return dict(zip(map(arm_key, self.names), itertools.count()))

    @functools.cached_property
    def _packed(self) -> str:
        columns = [
            [c.name, c.kind, c.distinct.tolist(), None if c.codes is None else c.codes.tolist()]
            for c in self.table.columns
        ]
        return packing.pack([self.names, self.numbered, self.table.rows, columns])


def including(
    arms: Arms | Catalogue, texts: list[str], form: TableFormat, source: object, most: int
) -> Arms | Catalogue:
    """`arms.including`, but as a catalogue if they would be more than `most`."""
    return _with_room(arms, texts, form, most).including(texts, form, source)


def with_items(
    arms: Arms | Catalogue, items: Items, form: TableFormat, most: int
) -> Arms | Catalogue:
    """Likewise `arms.with_items`."""
    return _with_room(arms, items.ids, form, most).with_items(items, form)


def _with_room(
    arms: Arms | Catalogue, texts: list[str], form: TableFormat, most: int
) -> Arms | Catalogue:
    if isinstance(arms, Catalogue):
        return arms
    keys = {arm_key(name, form.match_case) for name in [*arms.names, *texts[: 8 * most]]}
    return arms if len(keys) <= most and len(texts) <= 8 * most else Catalogue.of(arms)


def _whole(name: str) -> str:
    return without_point(name) if name.endswith("0") else name


def _column(name: str, cells: list[Any]) -> Column:
    if not any(isinstance(cell, str | list) for cell in cells):
        return Column(name, NUMBER, np.array(cells, np.float64))
    texts = [LIST_SEPARATOR.join(sorted(c)) if isinstance(c, list) else c or "" for c in cells]
    return Column.of_texts(name, list(map(str, texts)))


def _stored_column(name: str, kind: str, distinct: list[Any], codes: list[int] | None) -> Column:
    if codes is None:
        return Column(name, kind, np.array(distinct, np.float64))
    return Column(name, kind, np.array(distinct, object), np.array(codes, np.int32))
