"""The arms that a file offers. Where they may be listed in any order, their features name them."""

import collections
import dataclasses
import json
import math
import re
from typing import Any

from mixture_agents.data.records import NESTING, Record
from mixture_agents.data.table_format import MAX_ARMS


@dataclasses.dataclass
class Offer:
    """An arm of one file: its features, and its action number if that is always the same."""

    number: int | None
    features: Record


class Offers:
    """Gives each arm a key, which stands for it in the records. `by_key` grows as they are read."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}
        self.by_key: dict[str, Offer] = {}

    def numbered(self, text: str) -> str:
        if not re.fullmatch(r"0*[1-9]\d{0,8}", text, re.ASCII):
            raise ValueError(f"the action {text[:40]!r} is not a whole number, counting from 1")
        return self._key(str(int(text)), Offer(int(text), {}))

    def described(self, arms: list[Record]) -> list[str]:
        if not arms:
            raise ValueError("the example has no actions")
        keys, seen = [], collections.Counter[str]()
        for number, features in enumerate(arms, 1):
            if not all(isinstance(v, str) or abs(v) < 3.4e38 for v in features.values()):
                raise ValueError(f"a feature of action {number} is not finite in float32")
            identity = json.dumps(features, sort_keys=True)
            seen[identity] += 1
            if not features:
                identity = str(number)
            elif seen[identity] > 1:  # Twins are told apart by their order.
                features = features | {f"{NESTING}twin": float(seen[identity])}
                identity += str(seen[identity])
            keys.append(self._key(identity, Offer(number, features)))
        return keys

    def _key(self, identity: str, offer: Offer) -> str:
        key = self._keys.setdefault(identity, str(len(self._keys)))
        if self.by_key.setdefault(key, offer).number != offer.number:
            self.by_key[key].number = None
        if len(self.by_key) > MAX_ARMS:
            hint = "; an action's features must be the same in each example" * bool(offer.features)
            raise ValueError(f"it passes the limit of {MAX_ARMS:,} different actions{hint}")
        return key


def finite(value: Any, what: str) -> float:
    try:
        if math.isfinite(number := float(value)) and "_" not in str(value):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{what}, {value!r:.40}, is not a finite number")
