"""What an operator asks of the trainer, which carries it out between two batches."""

import queue
from concurrent import futures
from typing import Any, NamedTuple


class SetArms(NamedTuple):
    arms: Any


class SetRules(NamedTuple):
    rules: dict[str, Any]


class KeepVersion(NamedTuple):
    pass


class RollBack(NamedTuple):
    """With no `policy_version`, it only releases the pin."""

    policy_version: str | None
    pin: bool


class Erase(NamedTuple):
    unit: str


Order = SetArms | SetRules | KeepVersion | RollBack | Erase
Orders = queue.SimpleQueue[tuple[Order, futures.Future]]
