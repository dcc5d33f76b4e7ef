"""The arms that a file offers. Where they may be listed in any order, their features name them."""

import collections
import dataclasses
import re

from mixture_agents.data.records import NESTING, Record
from mixture_agents.data.table_format import MAX_ARMS
from mixture_agents.data.vowpal.bag import Bag

TWIN = f"{NESTING}twin"


@dataclasses.dataclass
class Offer:
    """An arm of one file.

    Attributes:
      number: Its action number where it is first listed.
      features: Numbers, text, or lists of text.
      identity: What it is known by in any file; None if it is known by its number alone.
      moves: Whether it is listed under other numbers too.
    """

    number: int
    features: Record = dataclasses.field(default_factory=dict)
    identity: str | None = None
    moves: bool = False


class Offers:
    """Gives each arm a key, which stands for it in the records. `by_key` grows as they are read."""

    def __init__(self) -> None:
        self._keys: dict[str | int, str] = {}
        self.by_key: dict[str, Offer] = {}

    def numbered(self, text: str) -> str:
        if not re.fullmatch(r"0*[1-9]\d{0,8}", text, re.ASCII):
            raise ValueError(f"the action {text[:40]!r} is not a whole number, counting from 1")
        return self._keys.get(int(text)) or self._add(Offer(int(text)))

    def described(self, arms: list[Bag]) -> list[str]:
        """The keys of one example's arms. Those with equal features are told apart by order."""
        if not arms:
            raise ValueError("the example has no actions")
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
        if len(self.by_key) == MAX_ARMS:
            hint = ", and delete any feature of theirs that varies" * bool(offer.identity)
            raise ValueError(
                f"it passes the limit of {MAX_ARMS:,} different actions; merge or leave out the "
                f"rare ones{hint}"
            )
        key = self._keys[offer.identity or offer.number] = str(len(self._keys))
        self.by_key[key] = offer
        return key
