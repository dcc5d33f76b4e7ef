"""One bandit of a service: its store, its policy, and the work that keeps both up to date."""

import asyncio
import contextlib
import datetime
import logging
import threading
from collections.abc import Iterator, Sequence
from concurrent import futures
from typing import Any

import filelock

from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import earnings, logs, revisions
from mixture_agents.serving.batcher import Batcher
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.database import StoreError
from mixture_agents.serving.faults import INBOX, POLICY, STORE, Faults, UnavailableError
from mixture_agents.serving.orders import Erase, Order, Orders
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.rewards import Joined
from mixture_agents.serving.saving import SavedRun, stamp_of
from mixture_agents.serving.settings import STICKY_NEEDS_A_UNIT, ServiceSettings
from mixture_agents.serving.store import CONSUMED, LAST, Request, Store
from mixture_agents.serving.supervisor import supervise
from mixture_agents.serving.trainer import Trainer
from mixture_agents.serving.versions import Versions
from multi_component.errors import UserError

_LOGGER = logging.getLogger("mixture_agents")
_TICK_SECONDS, _FILES_IN_A_TICK = 1.0, 8
_DECISIONS_PER_PAUSE, _PAUSE_SECONDS = 10, 0.02
REPLICA_SECONDS, ORDER_SECONDS = 5.0, 60.0
COUNTS = (
    "decisions",
    *(joined.value for joined in Joined),
    "default_rewards",
    "windows_closed_early",
    "rows_from_replicas",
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


class HostedBandit:
    """One thread has its policy and its store, and one learns. Await `run`, and then `close` it.

    Attributes:
      in_flight: How many requests are waiting for it.
      trainer: The latest, unless it is a replica.
    """

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings, self.faults, self.in_flight = settings, Faults(settings.name), 0
        self._versions, self._orders = Versions(settings), Orders()
        self._drained, self._has_warned = threading.Event(), False
        self.trainer: Trainer | None = None
        self._page = earnings.Page(settings.run.name)
        with contextlib.ExitStack() as stack:
            stack.enter_context(_held(settings))
            self._store = stack.enter_context(contextlib.closing(Store(settings)))
            policy = self._first_policy()
            self.batcher = Batcher(policy, self._store, self.faults, bool(settings.sticky))
            self._store.index_units(*revisions.unit_index(self._made_with))
            self.close = stack.pop_all().close

    async def run(self, drained: asyncio.Event) -> None:
        """Until no more requests come. Then it saves, or hands over what is left."""
        work = asyncio.create_task(self._learn() if self.settings.learn else self._follow(drained))
        while not await _is_set_within(drained, min(_TICK_SECONDS, self.settings.reward_window)):
            await self.batcher.between_batches(self._tidy)
        await self.batcher.between_batches(self._tidy)
        self._drained.set()
        await work

    async def decide(self, asked: Sequence[Decide]) -> list[Request]:
        """Batches can be decided far faster than they are learnt, so they let the trainer gain."""
        for _ in range(len(asked) // _DECISIONS_PER_PAUSE):
            if not (self.trainer and self.trainer.is_behind) or self.faults.by_part:
                break
            await asyncio.sleep(_PAUSE_SECONDS)
        return await self.batcher.decide(asked)

    async def order(self, order: Order) -> dict[str, Any]:
        """An order that the trainer has not begun within a minute is withdrawn."""
        if not self.settings.learn:
            if not isinstance(order, Erase):
                raise UserError("This is a replica: send that to the service that learns.")
            key = revisions.required_unit_key(order.unit, self._made_with)
            erased = await self.batcher.between_batches(self._store.erase, key)
            return {"rows_erased": erased, "policy_version": self.status()["policy_version"]}
        self._orders.put((order, answer := futures.Future[dict[str, Any]]()))
        await asyncio.wait([waiting := asyncio.wrap_future(answer)], timeout=ORDER_SECONDS)
        if answer.cancel():
            raise UnavailableError("Nothing was done, since the trainer is busy or has a fault.")
        return await waiting

    def arms(self) -> list[Any]:
        return revisions.as_bandit(self.batcher.policy.learner).arms

    def rules(self) -> dict[str, Any]:
        run, pacer = self.batcher.policy.learner, self.batcher.policy.pacer
        return run.rules.as_given(run.arms) | {"spent": pacer.spent(run.arms)}

    @property
    def learner(self) -> Learner:
        """With all that has been learnt, which a pinned policy lacks."""
        return self.trainer.learner if self.trainer else self.batcher.policy.learner

    def page(self) -> str:
        return self._page.text(self.learner, self.rules()["spent"], self.status())

    def versions(self) -> list[dict[str, Any]]:
        pinned = self._versions.pinned
        return [
            each._asdict() | {"time": _iso(each.time), "pinned": each.policy_version == pinned}
            for each in self._versions.listed()
        ]

    def status(self) -> dict[str, Any]:
        position = self.trainer.position if self.trainer else self._store.counts[CONSUMED]
        counts, policy = self._store.counts, self.batcher.policy
        return {name: counts[name] for name in (*COUNTS, *GAUGES)} | {
            "backlog": max(counts[LAST] - position, 0),
            "policy_version": policy.learner.snapshot.version,
            "pinned": bool(policy.pinned),
            "learns": self.settings.learn,
            "faults": [*self.faults.by_part.values()],
        }

    @property
    def _made_with(self) -> Any:
        return self.batcher.policy.learner.settings

    def _first_policy(self) -> ServedPolicy:
        """Rules that the flags change are saved first, for the trainer and for any replica."""
        settings, stamp = self.settings, stamp_of(self.settings.run)
        saved = SavedRun(settings.run, settings.unit)
        if settings.sticky and not (settings.name or saved.learner.settings.unit):
            raise UserError(STICKY_NEEDS_A_UNIT)
        if settings.rules:
            learner = revisions.with_rules(saved.learner, settings.rules)
            if learner.rules != saved.learner.rules:
                saved.save(learner, saved.mark)
        policy = ServedPolicy(*self._read(saved, stamp))
        policy.pace_on(saved.pacing if settings.learn else None)
        return policy

    def _read(self, saved: SavedRun | None = None, at: Any = None) -> tuple[Any, str | None]:
        """The learner to serve, and the pin. Any `saved` run was read after the stamp `at`."""
        stamp = at or stamp_of(self.settings.run), self._versions.pinned
        learner = (saved or SavedRun(self.settings.run, self.settings.unit)).learner
        pinned = stamp[1]
        if pinned:
            learner = self._versions.beside(pinned, learner)
        self._stamp = stamp
        return learner, pinned

    def _tidy(self) -> None:
        store, before = self._store, self.faults.by_part
        with self.faults.noting(STORE):
            store.tidy()
            if STORE in before:  # If it is not ready, no request shows that the disk works again.
                with store.transaction():
                    store.count({"probes": 1})
        if store.counts["disk_mb_needed"] and not self._has_warned:
            self._has_warned = True
            _LOGGER.warning(
                "%s is full, so the oldest reward windows are closed early. They need about "
                "--max_disk_mb=%d, and a disk with that room.",
                self.settings.store_folder,
                store.counts["disk_mb_needed"],
            )
        if self.settings.learn and STORE not in self.faults.by_part:
            with self.faults.noting(INBOX):
                for path in logs.waiting(self.settings.inbox)[:_FILES_IN_A_TICK]:
                    logs.take_in(store, path)

    async def _learn(self) -> None:
        def new_trainer() -> Trainer:
            parts = self.settings, self.batcher, self.faults, self._orders, self._drained
            self.trainer = Trainer(*parts)
            return self.trainer

        async def count_failure() -> None:
            with contextlib.suppress(StoreError):  # It shows as the store's fault.
                counts = {"trainer_failures": 1}
                await asyncio.to_thread(self.batcher.transact, self._store.count, counts)

        await supervise(new_trainer, self.faults, count_failure)

    async def _follow(self, drained: asyncio.Event) -> None:
        settings, store, between_batches = self.settings, self._store, self.batcher.between_batches
        while True:
            is_last = await _is_set_within(drained, REPLICA_SECONDS)
            room = float("inf") if is_last else settings.max_disk_mb * 1e6
            with self.faults.noting(INBOX):
                while await between_batches(logs.hand_over, store, settings.inbox, room):
                    pass
            if is_last:
                break
            with self.faults.noting(POLICY):
                if (stamp_of(settings.run), self._versions.pinned) != self._stamp:
                    self.batcher.policy.adopt(*await asyncio.to_thread(self._read))
        if left := await asyncio.to_thread(self.batcher.transact, store.open_decisions):
            _LOGGER.warning(
                "Decisions with no reward yet: %d. They are handed over with the default, and can "
                "get their rewards only if a replica starts again with %s.",
                left,
                settings.store_folder,
            )


def create(settings: ServiceSettings, arms: Any, unit: str | None) -> None:
    """Saves an empty bandit as the run."""
    bandit = bandits.Bandit(arms, unit=unit, **settings.rules)
    bandits.save(bandit, settings.root_dir, force=False, export=False, is_whole=False)


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


def _iso(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@contextlib.contextmanager
def _held(settings: ServiceSettings) -> Iterator[None]:
    """A store has one service, and a run one that learns."""
    folders = {settings.store_folder: "another service: give this one its own --store"}
    if settings.learn:
        folders[settings.run.serving] = "a service that learns: give this one --learn=false"
    with contextlib.ExitStack() as stack:
        for folder, other in reversed(folders.items()):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock = filelock.FileLock(folder / ".lock", timeout=0, thread_local=False)
                stack.enter_context(lock)
            except filelock.Timeout:
                raise UserError(f"{folder} is in use by {other}.") from None
        yield
