"""What a caller's reward does to a decision's total."""

import enum
import hashlib
import json
import math
from collections.abc import Mapping
from typing import NamedTuple

LARGEST_REWARD = 3.4e38  # Of float32.
MAX_EVENTS = 100  # For one decision.


class Reward(NamedTuple):
    """A reward with no `event_id` is that of the event ""."""

    decision_id: str
    reward: float
    event_id: str = ""


class Joined(enum.Enum):
    """What became of a reward. The values name their counts."""

    NEW = "rewards"
    CHANGED = "changed_rewards"
    REPEAT = "repeated_rewards"
    LATE = "late_rewards"
    UNKNOWN = "unknown_rewards"
    TOO_LARGE = "oversized_rewards"


def joined(
    events: Mapping[str, float], given: Reward, is_open: bool
) -> tuple[Joined, Mapping[str, float]]:
    """The decision's events afterwards. They go by hashes, since an id may name a person."""
    name = given.event_id.encode(errors="surrogatepass")
    key = given.event_id and hashlib.blake2b(name, digest_size=8).hexdigest()
    if events.get(key) == given.reward:
        return Joined.REPEAT, events
    if not is_open:
        return Joined.LATE, events
    after = {**events, key: given.reward}
    if len(after) > MAX_EVENTS or not abs(total(after)) < LARGEST_REWARD:
        return Joined.TOO_LARGE, events
    return Joined.CHANGED if events else Joined.NEW, after


def events_of(reward: float, is_default: int, text: str | None) -> dict[str, float]:
    """From a decision's stored columns."""
    return json.loads(text) if text else {} if is_default else {"": reward}


def as_text(events: Mapping[str, float]) -> str | None:
    """None unless a reward has had an `event_id`."""
    return json.dumps(events) if any(events) else None


def total(events: Mapping[str, float]) -> float:
    """Exact, so that a refund leaves 0 and the order makes no difference."""
    return math.fsum(events.values())
