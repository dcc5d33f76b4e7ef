"""The arms that a file offers. Where they may be listed in any order, their features name them."""

import collections
import dataclasses
import json
import re
from collections.abc import Sequence

from mixture_agents.data.formats.records import FlatRecord
from mixture_agents.data.formats.vowpal.bag import Bag
from mixture_agents.data.formats.vowpal.candidates import CandidateWriter
from mixture_agents.data.table_format import (
    AVAILABLE,
    AVAILABLE_SEPARATOR,
    CANDIDATES,
    ID,
    MAX_ARMS,
    MAX_CANDIDATES,
    MAX_ITEMS,
    NESTING,
)

TWIN = f"{NESTING}twin"
_KEY = "action number "  # Keeps a key from being taken for a candidate's id.


@dataclasses.dataclass
class Offer:
    """An arm of one file.

    Attributes:
      number: Its action number where it is first listed.
      features: Numbers, text, or lists of text.
      identity: What it is known by in any file; None if it is known by its number alone.
      moves: Whether it is listed under other numbers too.
      name: The run's name for it, if that is known by other means than its identity.
    """

    number: int
    features: FlatRecord = dataclasses.field(default_factory=dict)
    identity: str | None = None
    moves: bool = False
    name: str | None = None


class TooManyActionsError(Exception):
    """A file describes more different actions than a run can have as arms."""


class OfferKeys:
    """Gives each arm a key, which stands for it in the records. `by_key` grows as they are read.

    Args:
      candidate_numbers: As in `KnownColumns`. With any but None, described arms are candidates.
    """

    def __init__(self, candidate_numbers: Sequence[str] | None = None) -> None:
        self._writer = None if candidate_numbers is None else CandidateWriter(candidate_numbers)
        self._keys: dict[str | int, str] = {}
        self.by_key: dict[str, Offer] = {}

    def numbered(self, text: str) -> str:
        if not re.fullmatch(r"0*[1-9]\d{0,8}", text, re.ASCII):
            raise ValueError(f"the action {text[:40]!r} is not a whole number, counting from 1")
        return self._keys.get(int(text)) or self._add(Offer(int(text)))

    def listed(self, arms: list[Bag]) -> tuple[list[str], FlatRecord]:
        """What stands for each of one example's arms, and the column that lists them."""
        if not 0 < len(arms) <= MAX_CANDIDATES:
            many = f"over {MAX_CANDIDATES:,} actions, which is the limit"
            raise ValueError(f"the example has {many if arms else 'no actions'}")
        if self._writer is None or not any(arms):
            keys = self._described(arms)
            return keys, {AVAILABLE: AVAILABLE_SEPARATOR.join(keys)}
        found = self._writer.records(arms)
        return [each[ID] for each in found], {CANDIDATES: json.dumps(found, ensure_ascii=False)}

    def _described(self, arms: list[Bag]) -> list[str]:
        """The keys of one example's arms. Arms with equal features are told apart by order."""
        if not any(arms):
            return [self.numbered(str(number)) for number in range(1, len(arms) + 1)]
        keys, seen = [], collections.Counter[str]()
        for number, bag in enumerate(arms, 1):
            identity = bag.identity()
            seen[identity] += 1
            if seen[identity] > 1:
                bag.add_number(TWIN, seen[identity])
                identity = bag.identity()
            keys.append(self._keys.get(identity) or self._add(Offer(number, bag.item(), identity)))
            self.by_key[keys[-1]].moves |= self.by_key[keys[-1]].number != number
        return keys

    def _add(self, offer: Offer) -> str:
        if offer.identity and len(self.by_key) >= MAX_ARMS:
            raise TooManyActionsError
        if len(self.by_key) == MAX_ITEMS:
            raise ValueError(f"it passes the limit of {MAX_ITEMS:,} different actions")
        key = self._keys[offer.identity or offer.number] = (
            f"{_KEY * bool(self._writer)}{len(self._keys)}"
        )
        self.by_key[key] = offer
        return key
