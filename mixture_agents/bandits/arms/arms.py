"""A run's arms: their names and features, which may be played, and which have their own model."""

import copy
import dataclasses
import itertools
import json
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import farmhash
import numpy as np

from mixture_agents.data.columns import CATEGORY, NUMBER, Column, Table
from mixture_agents.data.formats.records import TEXT, FlatRecord
from mixture_agents.data.formats.vowpal.arm_names import name_offers
from mixture_agents.data.formats.vowpal.offers import Offer
from mixture_agents.data.logs.items import Items
from mixture_agents.data.table_format import (
    ID,
    LIST_SEPARATOR,
    MAX_ITEMS,
    TableFormat,
    arm_key,
    composed,
    fold,
    option,
    short_name,
    too_many_arms,
    without_point,
)
from multi_component.caching import cached_property
from multi_component.errors import UserError

_MOST_RETIRED = 100_000  # A catalogue remembers at most this many retired items.


@dataclasses.dataclass(frozen=True, eq=False)
class Arms:
    """A slot is an index in the per-arm models. All arms have one, except in a catalogue.

    Attributes:
      names: Of all arms, retired ones too. A catalogue matches them exactly, letter case included.
      retired: Those that are played only where a request lists them.
      slots: The ids that the models with a part for each arm know, by index. They only grow.
      items: Outside a catalogue, features by name: numbers, text, lists of text, or None.
      catalogue: If it is one, the features of its first so many names.
      identities: The names of arms that Vowpal Wabbit's logs describe, by description.
      number_type: "int" or "float", if the arms were given as such numbers.
    """

    names: Sequence[str] = ()
    retired: Collection[str] = ()
    slots: Sequence[str] = ()
    items: Mapping[str, FlatRecord] = dataclasses.field(default_factory=dict)
    catalogue: Table | None = None
    identities: Mapping[str, str] = dataclasses.field(default_factory=dict)
    number_type: str | None = None

    @cached_property
    def playable(self) -> list[str]:
        return list(itertools.filterfalse(set(self.retired).__contains__, self.names))

    @cached_property
    def ids(self) -> np.ndarray:
        """`names`, as an array."""
        return np.array(self.names, object)

    @cached_property
    def live_ids(self) -> np.ndarray:
        return np.array(self.playable, object)

    @cached_property
    def table(self) -> Table:
        """The items' features, in the order of `names`. Later names may have no row."""
        if self.catalogue is not None:
            return self.catalogue
        items = [self.items.get(name, {}) for name in self.names]
        keys = {short_name(key.removesuffix(TEXT)): key for item in items for key in item}
        keys.pop(ID, None)
        return Table(
            [_column(n, [i.get(key) for i in items]) for n, key in keys.items()], len(items)
        )

    @property
    def is_listed(self) -> bool:
        """Whether a catalogue's table says which items are live, so that a log does not."""
        return bool(self.catalogue and self.catalogue.rows)

    @property
    def text_features(self) -> set[str]:
        """The names of the items' features that hold text."""
        of_items = {
            k for item in self.items.values() for k, v in item.items() if isinstance(v, str)
        }
        return of_items | {column.name for column in self.table.columns if column.kind == CATEGORY}

    @property
    def digest(self) -> int:
        return zlib.crc32(json.dumps(list(self.slots)).encode(), self._digest)

    @cached_property
    def _digest(self) -> int:
        digest = zlib.crc32(json.dumps([self.playable, self.items]).encode())
        for column in self.catalogue.columns if self.catalogue else ():
            digest = zlib.crc32(json.dumps(column.values.tolist()).encode(), digest)
        return digest

    def with_slots(self, slots: Sequence[str]) -> "Arms":
        """A copy that keeps the cached lookups of names, which are slow to build for millions."""
        vars(twin := copy.copy(self)).update(slots=slots)
        vars(twin).pop("_slots", None)
        return twin

    def rows_of(self, ids: Sequence[str] | np.ndarray) -> np.ndarray:
        """The index in `names` of exactly that id, or -1."""
        return _places(self._rows, ids)

    def slots_of(self, ids: Sequence[str] | np.ndarray) -> np.ndarray:
        return _places(self._slots, ids)

    def live_places(self, ids: Sequence[str] | np.ndarray) -> np.ndarray:
        """Each id's index in `playable`, or -1 if it is not there."""
        return _places(self._live if self.retired else self._rows, ids)

    def indices(self, texts: Iterable[str], form: TableFormat) -> np.ndarray:
        """`rows_of`, for names that people type: `7.0` is `7`, and by default case is ignored."""
        found = self.rows_of(texts := list(texts))
        for index in np.flatnonzero(found < 0).tolist():
            alike = self._alike_in_case if form.match_case else self._alike
            found[index] = alike.get(arm_key(texts[index], form.match_case), -1)
        return found

    def including(
        self, texts: Iterable[str], form: TableFormat, source: object, most: int
    ) -> "Arms":
        """Adds a live arm for each unknown name. Past `most` arms, the result is a catalogue."""
        unknown = itertools.compress(texts := list(texts), self.indices(texts, form) < 0)
        if not (new := sorted(set(map(without_point, unknown)), key=lambda t: (fold(t), t))):
            return self
        if len(self.names) + len(new) > MAX_ITEMS:
            raise too_many_arms(source)
        if self._outgrown_by(new, form, most):
            return dataclasses.replace(self.as_catalogue(), names=[*self.names, *new])
        spelt: dict[str, str] = {}
        for text in map(composed, new):
            first = spelt.setdefault(arm_key(text, form.match_case), text)
            if first != text and form.match_case is None:
                raise UserError(
                    f"{source} has both the actions {first!r} and {text!r}: give "
                    f"{option('match_case=False')} if they are one arm, or True if they are two."
                )
        slots = list(dict.fromkeys([*self.slots, *spelt.values()]))
        return dataclasses.replace(self, names=[*self.names, *spelt.values()], slots=slots)

    def with_items(self, items: Items, form: TableFormat, most: int) -> "Arms":
        """Makes those items the live arms. The others are retired, and keep what they have."""
        if self.names and (self.indices(items.ids, form) < 0).all():
            raise UserError(  # It is likelier a wrong column than all new stock.
                f"{items.source} lists none of the log's actions in its column {items.column!r}, "
                f"which has {items.ids[0]!r} where the log has {self.names[0]!r}."
            )
        return self.listing(items, form, most)

    def listing(self, items: Items, form: TableFormat, most: int) -> "Arms":
        """`with_items`, without the check that some of the items are known arms."""
        if self._outgrown_by(items.ids, form, most):
            live = _once_each(
                [without_point(i) if i.endswith("0") else i for i in items.ids], items
            )
            gone = list(itertools.filterfalse(set(live).__contains__, self.names))[:_MOST_RETIRED]
            listed = {"names": live + gone, "retired": gone, "catalogue": items.table}
            return dataclasses.replace(self.as_catalogue(), **listed)  # type: ignore[arg-type]
        arms = self.including(items.ids, form, items.source, most)
        live = _once_each(arms.ids[arms.indices(items.ids, form)].tolist(), items)
        described = {  # Features that differ only in their Unicode form stay as they are stored.
            arm: new
            for arm, new in zip(live, items.records(), strict=True)
            if composed(repr(arms.items.get(arm))) != composed(repr(new))
        }
        return dataclasses.replace(arms.playing(live), items={**arms.items, **described})

    def playing(self, live: Iterable[str]) -> "Arms":
        retired = list(itertools.filterfalse(set(live).__contains__, self.names))
        return self if retired == list(self.retired) else dataclasses.replace(self, retired=retired)

    def as_catalogue(self) -> "Arms":
        if self.catalogue is not None:
            return self
        table = self.table if self.table.columns else Table([], 0)
        return dataclasses.replace(self, catalogue=table, items={}, identities={})

    def name_offers(self, offers: Mapping[str, Offer]) -> dict[str, str]:
        """The name for each arm of a Vowpal Wabbit file, by its key."""
        return name_offers(offers, self.names, self.identities) if offers else {}

    def describing(self, offers: Mapping[str, Offer], names: Mapping[str, str]) -> "Arms":
        """With the features that a Vowpal Wabbit file gives its arms."""
        items = {names[key]: offer.features for key, offer in offers.items() if offer.identity}
        known = {offer.identity: names[key] for key, offer in offers.items() if offer.identity}
        if not items or self.catalogue is not None:
            return self
        both = {"items": {**self.items, **items}, "identities": {**self.identities, **known}}
        return dataclasses.replace(self, **both)  # type: ignore[arg-type]

    def _outgrown_by(self, texts: list[str], form: TableFormat, most: int) -> bool:
        if self.catalogue is not None or len(texts) > 8 * most:
            return True
        keys = {arm_key(name, form.match_case) for name in [*self.names, *texts]}
        return len(keys) > max(most, len(self.names))

    @cached_property
    def _rows(self) -> dict[str, int]:
        return dict(zip(self.names, itertools.count()))

    @cached_property
    def _slots(self) -> dict[str, int]:
        return dict(zip(self.slots, itertools.count()))

    @cached_property
    def _live(self) -> dict[str, int]:
        return dict(zip(self.playable, itertools.count()))

    @cached_property
    def _alike(self) -> dict[str, int]:
        return dict(zip(map(arm_key, self.names), itertools.count()))

    @cached_property
    def _alike_in_case(self) -> dict[str, int]:
        return {arm_key(name, True): row for row, name in enumerate(self.names)}


def keys(ids: Sequence[str] | np.ndarray) -> np.ndarray:
    """The int64 by which a model that shares its weights knows each id, as TensorFlow hashes it."""
    hashes = np.fromiter(map(farmhash.Fingerprint64, ids), np.uint64, len(ids))
    return (hashes % np.uint64(2**62)).astype(np.int64)


def _places(known: Mapping[str, int], ids: Sequence[str] | np.ndarray) -> np.ndarray:
    return np.fromiter(map(known.get, ids, itertools.repeat(-1)), np.int64, len(ids))


def _once_each(names: list[str], items: Items) -> list[str]:
    seen: dict[str, int] = {}
    for row in (row for row, name in enumerate(names) if seen.setdefault(name, row) != row):
        raise UserError(
            f"{items.source}, column {items.column!r}, row {row + 1}: the arm "
            f"{items.ids[row]!r} is listed twice."
        )
    return names


def _column(name: str, cells: list[Any]) -> Column:
    if not any(isinstance(cell, str | list) for cell in cells):
        return Column(name, NUMBER, np.array(cells, np.float64))
    texts = [LIST_SEPARATOR.join(sorted(c)) if isinstance(c, list) else c or "" for c in cells]
    return Column.of_texts(name, list(map(str, texts)))
