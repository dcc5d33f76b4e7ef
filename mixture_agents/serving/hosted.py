"""One bandit of a service: its store, its policy, and the work that keeps both up to date."""

import abc
import asyncio
import contextlib
import datetime
import logging
import threading
from collections.abc import Sequence
from concurrent import futures
from typing import Any

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import earnings, revisions
from mixture_agents.serving.archive import Archive
from mixture_agents.serving.batcher import Batcher
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.faults import Faults, StoreError, UnavailableError
from mixture_agents.serving.orders import Order, Orders
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.rewards import Joined
from mixture_agents.serving.settings import STICKY_NEEDS_A_UNIT, ServiceSettings
from mixture_agents.serving.store import LAST, Request, Store
from mixture_agents.serving.supervisor import supervise
from mixture_agents.serving.trainer import Trainer
from multi_component.errors import UserError

TICK_SECONDS, ORDER_SECONDS = 1.0, 60.0
NOT_BEGUN = "Nothing was done, since the trainer is busy or has a fault."
_DECISIONS_PER_PAUSE, _PAUSE_SECONDS = 10, 0.02
COUNTS = (
    "decisions",
    *(joined.value for joined in Joined),
    "default_rewards",
    "windows_closed_early",
    "rows_pruned",
    "rows_erased",
    "rows_learnt",
    "rows_corrected",
    "rows_not_learnt",
    "rows_dropped",
    "corrections_dropped",
    "rows_without_context",
    "rows_set_aside",
    "values_not_learnt",
    "values_taken_as_text",
    "texts_cut",
    "trainer_failures",
)
GAUGES = ("backlog", "disk_mb_needed")
FLAGS = ("pinned", "learns", "has_learner")


class HostedBandit(abc.ABC):
    """One thread decides, and one may learn. Await `run`, and then `close` it.

    Attributes:
      in_flight: How many requests are waiting for it.
      trainer: The latest, while this server learns.
    """

    def __init__(
        self, settings: ServiceSettings, store: Store, archive: Archive, policy: ServedPolicy
    ) -> None:
        if settings.sticky and not (settings.name or settings.unit or policy.learner.settings.unit):
            raise UserError(STICKY_NEEDS_A_UNIT)
        self.settings, self.faults, self.in_flight = settings, Faults(settings.name), 0
        self._store, self._archive, self._orders = store, archive, Orders()
        self.batcher = Batcher(policy, store, self.faults, bool(settings.sticky))
        self.trainer: Trainer | None = None
        self._page, self._has_warned = earnings.Page(settings.title), False

    @abc.abstractmethod
    async def run(self, drained: asyncio.Event) -> None:
        """Until no more requests come. Then it saves."""

    @property
    @abc.abstractmethod
    def learner(self) -> Learner:
        """With all that has been learnt, which a pinned policy lacks."""

    @property
    @abc.abstractmethod
    def position(self) -> int:
        """The last place in the store's sequence that `learner` has learnt."""

    @property
    def has_learner(self) -> bool:
        """Whether this server or another learns."""
        return True

    async def refresh(self) -> None:  # noqa: B027
        """Takes up what other servers have done."""

    def report(self) -> None:  # noqa: B027
        """Writes what is left to write after `run`, and can be done without."""

    def close(self) -> None:  # noqa: B027
        pass

    async def decide(self, asked: Sequence[Decide]) -> list[Request]:
        """Batches can be decided far faster than they are learnt, so they let the trainer gain."""
        for _ in range(len(asked) // _DECISIONS_PER_PAUSE):
            if not (self.has_learner and self._store.is_behind) or self.faults.by_part:
                break
            await asyncio.sleep(_PAUSE_SECONDS)
        return await self.batcher.decide(asked)

    async def order(self, order: Order) -> dict[str, Any]:
        """An order that the trainer has not begun within a minute is withdrawn."""
        self._orders.put((order, answer := futures.Future[dict[str, Any]]()))
        try:
            await asyncio.wait([waiting := asyncio.wrap_future(answer)], timeout=ORDER_SECONDS)
        finally:
            is_withdrawn = answer.cancel()
        if is_withdrawn:
            raise UnavailableError(NOT_BEGUN)
        return await waiting

    def arms(self) -> list[Any]:
        return revisions.as_bandit(self.batcher.policy.learner).arms

    def rules(self) -> dict[str, Any]:
        run, pacer = self.batcher.policy.learner, self.batcher.policy.pacer
        return run.rules.as_given(run.arms) | {"spent": pacer.spent(run.arms)}

    def page(self) -> str:
        return self._page.text(self.learner, self.rules()["spent"], self.status())

    def versions(self) -> list[dict[str, Any]]:
        pinned = self._archive.pinned()
        return [
            each._asdict() | {"time": _iso(each.time), "pinned": each.policy_version == pinned}
            for each in self._archive.listed()
        ]

    def status(self) -> dict[str, Any]:
        position, counts, policy = self.position, self._store.counts, self.batcher.policy
        return {name: counts[name] for name in (*COUNTS, *GAUGES)} | {
            "backlog": max(counts[LAST] - position, 0),
            "policy_version": policy.learner.snapshot.version,
            "pinned": bool(policy.pinned),
            "learns": self.trainer is not None,
            "has_learner": self.has_learner,
            "faults": [*self.faults.by_part.values()],
        }

    def _tidy(self) -> None:
        self._store.tidy()
        if (needed := self._store.counts["disk_mb_needed"]) and not self._has_warned:
            self._has_warned = True
            logging.getLogger("mixture_agents").warning(
                "%sThe store is full, so the oldest reward windows are closed early. They need "
                "about --max_disk_mb=%d, and a disk with that room.",
                self.faults.prefix,
                needed,
            )

    async def _learn(self, stopping: threading.Event) -> None:
        def new_trainer() -> Trainer:
            parts = self.settings, self._store, self._archive, self.batcher.policy
            self.trainer = Trainer(*parts, self.faults, self._orders, stopping)
            return self.trainer

        async def count_failure() -> None:
            with contextlib.suppress(StoreError):  # It shows as the store's fault.
                await asyncio.to_thread(self._store.note, {}, {"trainer_failures": 1})

        await supervise(new_trainer, self.faults, count_failure)


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _iso(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
