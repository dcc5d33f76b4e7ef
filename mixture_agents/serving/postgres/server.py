"""A bandit on one of several servers. It follows the one that learns, or is elected to be that."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import revisions
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.faults import (
    POLICY,
    SAVING,
    STORE,
    TRAINER,
    VERSIONS,
    DeposedError,
    StalePolicyError,
)
from mixture_agents.serving.hosted import TICK_SECONDS, HostedBandit, is_set_within
from mixture_agents.serving.orders import Order
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.postgres import orders
from mixture_agents.serving.postgres import tables as leases
from mixture_agents.serving.postgres.archive import PostgresArchive
from mixture_agents.serving.postgres.heartbeat import Heartbeat, Pulse
from mixture_agents.serving.postgres.store import PostgresStore
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import LAST, Request
from mixture_agents.serving.trainer import Learnt

_LOGGER = logging.getLogger("mixture_agents")
# It looks at the database this often while there is traffic, and for a while after it; else less.
BUSY_SECONDS, IDLE_SECONDS, _LULL_SECONDS = 0.1, 5.0, 3.0
_RENEWALS = 4  # In one lease.
# Publishing pauses this many times as long as it has worked, within these bounds.
_PUBLISH_FACTOR, _PUBLISH_SECONDS = 25, (0.5, 4.0)
_STALE_SECONDS = 2.0  # That a request waits for a new revision's policy.


class _Shared(NamedTuple):
    """What a server last saw in the database. `stamp` is the published policy's."""

    revision: int = -1
    pinned: str | None = None
    stamp: str | None = None
    has_learner: bool = False
    has_orders: bool = False


class SharedBandit(HostedBandit):
    _store: PostgresStore
    _archive: PostgresArchive

    def __init__(
        self, settings: ServiceSettings, tables: leases.Tables, heartbeat: Heartbeat
    ) -> None:
        self._tables, self._seen, self._followed = tables, _Shared(), _Shared()
        store = PostgresStore(settings, tables, heartbeat.uptime)
        archive, self._heartbeat = PostgresArchive(settings, tables), heartbeat
        self._learnt, self._is_following = archive.published(), True
        super().__init__(settings, store, archive, ServedPolicy(self._learnt.learner))
        self._refreshing, self._refreshes = asyncio.Lock(), 0
        self._look()
        self._follow()

    @property
    def learner(self) -> Learner:
        return self._learnt.learner

    @property
    def position(self) -> int:
        return self._learnt.position

    @property
    def has_learner(self) -> bool:
        return self._seen.has_learner

    async def run(self, drained: asyncio.Event) -> None:
        standing = asyncio.create_task(self._stand_for_election(drained))
        pulse, news_at, looked_at, tidied_at = None, 0.0, 0.0, 0.0
        while not standing.done():
            now, has_fault = time.monotonic(), self._tables.database.outage or self.faults.by_part
            is_behind = self.has_learner and self._store.counts[LAST] > self.position
            if self._pulse != pulse or is_behind or has_fault:
                pulse, news_at = self._pulse, now
            is_busy, window = now < news_at + _LULL_SECONDS, self.settings.reward_window
            if is_busy or now >= looked_at + min(IDLE_SECONDS, window):
                looked_at = now
                await self.refresh()
                if now >= tidied_at + min(TICK_SECONDS, window) or STORE in self.faults.by_part:
                    tidied_at = now
                    with self.faults.noting(STORE):
                        await asyncio.to_thread(self._tidy)
            await asyncio.wait([standing], timeout=BUSY_SECONDS * (1 if is_busy else 2))
        await standing

    @property
    def _pulse(self) -> Pulse:
        return self._heartbeat.pulses.get(self._tables.bandit, Pulse())

    async def refresh(self) -> None:
        """Callers that come together share one. With a fault, it leaves what it had."""
        before = self._refreshes
        async with self._refreshing:
            if self._refreshes == before:
                self._refreshes += 1
                try:
                    await asyncio.to_thread(self._look)
                except Exception as error:
                    self.faults.note_error(STORE, error)
                    return
                if self._is_following and (self._is_outdated or POLICY in self.faults.by_part):
                    with self.faults.noting(POLICY):
                        await asyncio.to_thread(self._follow)

    async def decide(self, asked: Sequence[Decide]) -> list[Request]:
        deadline = time.monotonic() + _STALE_SECONDS
        while True:
            try:
                return await super().decide(asked)
            except StalePolicyError:
                if time.monotonic() > deadline:
                    raise
            await asyncio.gather(self.refresh(), asyncio.sleep(BUSY_SECONDS / 4))

    async def order(self, order: Order) -> dict[str, Any]:
        answer = await orders.give(self._tables, order)
        await self.refresh()
        return answer

    def _tidy(self) -> None:
        self._store.refresh()  # It raises in an outage.
        super()._tidy()

    def _look(self) -> None:
        query = f"""SELECT revision, pinned, (SELECT stamp FROM own.policy), lease > now(),
            {orders.ANY_WAITING} FROM mixture_bandits WHERE id = $1"""
        self._seen = _Shared(*self._tables.rows(query, self._tables.bandit)[0])
        self._store.refresh()

    @property
    def _is_outdated(self) -> bool:
        seen, followed = self._seen, self._followed
        return seen.revision != followed.revision or seen.stamp not in (None, followed.stamp)

    def _follow(self) -> None:
        """The policy is read after its revision was, so it is at least as new."""
        seen, learnt = self._seen, self._archive.published()
        learner = learnt.learner
        served = self._archive.beside(seen.pinned, learner) if seen.pinned else learner
        self.batcher.policy.adopt(served, seen.pinned)
        self._store.unit_of = revisions.unit_index(learner.settings)[0]
        self._store.refresh()  # Or the counts could be older than the policy.
        self._learnt, self._followed, self._store.revision = learnt, seen, seen.revision

    async def _stand_for_election(self, drained: asyncio.Event) -> None:
        was_deposed = False  # Its own lease may not have run out, and it need not wait for that.
        while not drained.is_set():
            try:
                if self.settings.learn and (was_deposed or not self._pulse.has_learner):
                    was_deposed = await asyncio.to_thread(self._tables.take_lease)
                    if was_deposed:
                        await self._lead(drained)
            except Exception as error:
                self._tables.is_leading = False
                self.faults.note_error(STORE, error)
            await is_set_within(drained, TICK_SECONDS / 2)

    async def _lead(self, drained: asyncio.Event) -> None:
        """One term. Its trainer has ended before the next can begin, so it cannot write in that."""
        _LOGGER.info("%sThis server learns now.", self.faults.prefix)
        renewing, stopping = asyncio.create_task(self._renew()), threading.Event()
        await self.refresh()  # The last learner may have just published.
        async with self._refreshing:
            self._is_following = False
        learning = asyncio.create_task(self._learn(stopping))
        sharing = asyncio.create_task(self._share(learning))
        tasks = [renewing, learning, sharing, asyncio.create_task(drained.wait())]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self._tables.is_leading &= drained.is_set()
        stopping.set()
        await asyncio.wait([learning, sharing])
        for task in tasks:
            task.cancel()
        ends = await asyncio.gather(*tasks, return_exceptions=True)
        self.trainer, self._is_following, self._followed = None, True, _Shared()
        if self._tables.is_leading:
            await asyncio.to_thread(self._tables.renew_lease, 0)
            return
        for part in (TRAINER, SAVING, VERSIONS):
            self.faults.note(part, "")
        cause = next((end for end in ends if isinstance(end, Exception)), "the store has a fault")
        _LOGGER.warning("%sThis server has stopped learning: %s.", self.faults.prefix, cause)

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(leases.LEASE_SECONDS / _RENEWALS)
            await asyncio.to_thread(self._tables.renew_lease)

    async def _share(self, learning: asyncio.Task) -> None:
        """Publishes what the trainer learns, and hands it the orders, until it has ended."""
        published, publish_at, is_last = None, 0.0, False
        while not is_last:
            is_last = bool((await asyncio.wait([learning], timeout=BUSY_SECONDS))[0])
            self._tables.check_leading()
            learnt = self.trainer.learnt if self.trainer else None
            if learnt and learnt != published and (is_last or time.monotonic() >= publish_at):
                seconds = await asyncio.to_thread(self._publish, learnt, published is None)
                published = learnt
                least, most = _PUBLISH_SECONDS
                publish_at = time.monotonic() + min(max(least, _PUBLISH_FACTOR * seconds), most)
            if self._seen.has_orders and not learning.done():
                published = await self._obey(learning) or published

    async def _obey(self, learning: asyncio.Task) -> Learnt | None:
        """An order is answered once its policy is published. Returns that."""
        if not (taken := await asyncio.to_thread(orders.take, self._tables)):
            return None
        obeying = asyncio.create_task(super().order(taken[1]))
        await asyncio.wait([obeying, learning], return_when=asyncio.FIRST_COMPLETED)
        obeying.cancel()
        [result] = await asyncio.gather(obeying, return_exceptions=True)
        if isinstance(result, asyncio.CancelledError | DeposedError):
            return None  # The next learner carries it out.
        if learnt := self.trainer.learnt if self.trainer else None:
            await asyncio.to_thread(self._publish, learnt, True)
        await asyncio.to_thread(orders.answer, self._tables, taken[0], result)
        return learnt

    def _publish(self, learnt: Learnt, is_revision: bool) -> float:
        """Returns the processor time that it took."""
        assert self.trainer
        started, units = time.thread_time(), revisions.unit_index(learnt.learner.settings)
        revision = self._archive.publish(learnt, self.trainer.saved.config, is_revision)
        self._store.unit_of, self._store.revision, self._learnt = units[0], revision, learnt
        if is_revision:
            self._store.index_units(*units)
        return time.thread_time() - started
