"""The running service: it answers requests, closes reward windows, and follows the trainer."""

import asyncio
import contextlib
import logging
import signal
import sqlite3
import time
from collections.abc import Callable, Iterator
from typing import Any

from aiohttp import web

from mixture_agents.bandits import export
from mixture_agents.serving import logs
from mixture_agents.serving.batcher import Batcher
from mixture_agents.serving.policy import ServedPolicy, Version, shape_of
from mixture_agents.serving.routes import Routes
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CONSUMED, Joined, Store
from mixture_agents.serving.trainer_process import TRAINERS_COUNTS, Progress, TrainerProcess
from multi_component.errors import UserError, cause

_LOGGER = logging.getLogger("mixture_agents")
_TICK_SECONDS, _REPLICA_SECONDS, _RESTART_SECONDS, _DRAIN_SECONDS = 0.25, 5.0, 5.0, 15.0
_COUNTS = (
    "decisions",
    *(joined.value for joined in Joined),
    "default_rewards",
    "rows_from_replicas",
    "rows_pruned",
)


class Service:
    """With no `trainer` it is a replica."""

    def __init__(
        self, settings: ServiceSettings, store: Store, trainer: TrainerProcess | None
    ) -> None:
        self._settings, self._store, self._trainer = settings, store, trainer
        self._policy = ServedPolicy(settings.run, _LOGGER.info)
        self._batcher = Batcher(self._policy, store, settings.reward_window)
        self._progress, self._faults = Progress({}, {}), dict[str, str]()
        self._stopping, self._drained = asyncio.Event(), asyncio.Event()

    async def serve(self, announce: Callable[[str], None]) -> None:
        """Until SIGTERM or Ctrl-C. Then it answers what is waiting, and has the trainer save."""
        settings = self._settings
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        with self._noting("store"), self._store.transaction():
            self._store.reopen_windows(time.time() + settings.reward_window)
        routes = Routes(self._batcher.answer, self._status, settings.token)
        runner = web.AppRunner(
            routes.application(), access_log=None, shutdown_timeout=_DRAIN_SECONDS
        )
        await runner.setup()
        await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
        host, port = runner.addresses[0][:2]
        announce(
            f"Serving {settings.run.root} on http://{f'[{host}]' if ':' in host else host}:{port}"
        )
        follow = self._follow_trainer if self._trainer else self._follow_exports
        tasks = [asyncio.create_task(each()) for each in (self._keep_house, follow)]
        await asyncio.wait(
            [*tasks, asyncio.create_task(self._stopping.wait())], return_when="FIRST_COMPLETED"
        )
        self._stopping.set()
        await runner.cleanup()
        await self._batcher.between_batches(self._tidy)
        self._drained.set()
        if self._trainer:
            self._trainer.stop()
        await asyncio.gather(*tasks)
        self._tidy()
        for fault in self._faults.values():
            raise UserError(f"{fault} What was acknowledged is stored, for the next start.")

    async def _status(self) -> dict[str, Any]:
        counts = await self._batcher.between_batches(self._store.counts) | self._progress.counts
        names = (name for name in (*_COUNTS, *TRAINERS_COUNTS) if name != CONSUMED)
        return {name: counts.get(name, 0) for name in names} | {
            "policy_version": self._policy.current.policy.version,
            "learns": self._settings.learn,
            "faults": list(self._faults.values()),
        }

    async def _keep_house(self) -> None:
        while not await _is_set_within(self._stopping, _TICK_SECONDS):
            await self._batcher.between_batches(self._tidy)

    def _tidy(self) -> None:
        """Each part is its own transaction, so that a full store can still be pruned."""
        store, saved = self._store, self._progress.saved
        with self._noting("store"):
            with store.transaction():
                if saved.get(CONSUMED, 0) > store.counts().get(CONSUMED, 0):
                    store.set_counts(saved)
                store.prune()
            with store.transaction():
                store.close_windows(time.time(), self._settings.default_reward)
        with self._noting("inbox"):
            for path in logs.waiting(self._settings.inbox)[:1] if self._trainer else ():
                logs.take_in(store, path, time.time())

    async def _follow_trainer(self) -> None:
        """One that ends unasked starts again, from the last checkpoint."""
        while trainer := self._trainer:
            messages = trainer.progress()
            while progress := await asyncio.to_thread(next, messages, None):
                await self._adopt(progress)
            if trainer.exit_status:
                self._note(
                    "trainer",
                    self._faults.get("trainer")
                    or f"The trainer ended with status {trainer.exit_status}.",
                )
            if await _is_set_within(self._stopping, _RESTART_SECONDS):
                return
            self._trainer = TrainerProcess(self._settings)

    async def _adopt(self, progress: Progress) -> None:
        if (weights := progress.weights) and not self._stopping.is_set():
            with self._noting("export"):
                version = self._policy.current
                if shape_of(version.policy) != weights.shape or not export.takes_weights(
                    version.policy
                ):
                    version = await asyncio.to_thread(self._newest_export)
                if shape_of(version.policy) == weights.shape:
                    version = await asyncio.to_thread(version.with_weights, weights)
                await self._batcher.between_batches(self._policy.adopt, version)
        self._progress = progress if progress.counts else self._progress
        self._note("trainer", progress.fault)

    async def _follow_exports(self) -> None:
        settings, is_last = self._settings, False
        handing = (logs.hand_over, self._store, settings.inbox, settings.max_disk_mb * 1e6)
        while not is_last:
            is_last = await _is_set_within(self._drained, _REPLICA_SECONDS)
            with self._noting("inbox"):
                while await self._batcher.between_batches(*handing):
                    pass
            with self._noting("export"):
                if (
                    not is_last
                    and export.version_in(settings.run.policy)
                    != self._policy.current.policy.version
                ):
                    version = await asyncio.to_thread(self._newest_export)
                    await self._batcher.between_batches(self._policy.adopt, version)

    def _newest_export(self) -> Version:
        return Version.of(export.read(self._settings.run.exported()))

    @contextlib.contextmanager
    def _noting(self, part: str) -> Iterator[None]:
        """A fault in the background is said once and shown in the status, until it has passed."""
        try:
            yield
        except (UserError, OSError, sqlite3.OperationalError) as error:
            self._note(part, f"The {part} has a fault: {cause(error).rstrip('.')}.")
        else:
            self._note(part, "")

    def _note(self, part: str, fault: str) -> None:
        if fault and fault != self._faults.get(part):
            _LOGGER.warning("%s", fault)
        self._faults = {k: v for k, v in (self._faults | {part: fault}).items() if v}


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
