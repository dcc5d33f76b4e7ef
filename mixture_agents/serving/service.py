"""The running service: it answers requests, closes reward windows, and follows the trainer."""

import asyncio
import itertools
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web

from mixture_agents.bandits.tf import export
from mixture_agents.serving import logs
from mixture_agents.serving.batcher import Batcher
from mixture_agents.serving.faults import EXPORT, INBOX, SAVING, STORE, TRAINER, Faults
from mixture_agents.serving.policy import ServedPolicy, Version, Weights, shape_of
from mixture_agents.serving.routes import Routes
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import Joined, Store
from mixture_agents.serving.supervisor import Supervisor, is_set_within
from mixture_agents.serving.trainer_process import TrainerProcess, make_trainer
from multi_component.errors import UserError

_LOGGER = logging.getLogger("mixture_agents")
_TICK_SECONDS, _REPLICA_SECONDS = 0.25, 5.0
_EXIT_SECONDS = 0.5  # That the system takes to end the process.
# Of the time to stop in: by when requests are answered, and by when the last batch has begun.
_DRAIN_SHARE, _LEARNING_SHARE = 0.2, 0.5
_NOTHING_LOST = "What was acknowledged is stored, for the next start."
_COUNTS = (
    "decisions",
    *(joined.value for joined in Joined),
    "default_rewards",
    "rows_from_replicas",
    "rows_pruned",
    "rows_learnt",
    "rows_not_learnt",
    "rows_without_context",
    "rows_set_aside",
    "values_not_learnt",
    "values_taken_as_text",
    "trainer_failures",
)


class Service:
    """With no `trainer` it is a replica."""

    def __init__(
        self, settings: ServiceSettings, store: Store, trainer: TrainerProcess | None
    ) -> None:
        self._settings, self._store, self._faults = settings, store, Faults()
        self._policy = ServedPolicy(settings.run)
        self._batcher = Batcher(self._policy, store, self._faults, settings.reward_window)
        self._stopping, self._drained = asyncio.Event(), asyncio.Event()
        later = (TrainerProcess(settings, make_trainer) for _ in itertools.count())
        trainers = itertools.chain([trainer] if trainer else [], later).__next__
        parts = settings, store, self._batcher.transact, self._faults, trainers, self._adopt
        self._supervisor = Supervisor(*parts) if trainer else None

    async def serve(self, announce: Callable[[str], None]) -> None:
        """Until SIGTERM or Ctrl-C. Then it answers what is waiting, and has the trainer save."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        with self._faults.noting(STORE), self._store.transaction():
            self._store.reopen_windows(time.time() + self._settings.reward_window)
        runner = await self._listen(announce)
        follow = self._supervisor.run if self._supervisor else self._follow_exports
        tasks = [asyncio.create_task(each()) for each in (self._keep_house, follow)]
        await asyncio.wait(
            [*tasks, asyncio.create_task(self._stopping.wait())], return_when="FIRST_COMPLETED"
        )
        self._stopping.set()
        started, seconds = time.monotonic(), self._settings.stop_within
        _exit_within(seconds)
        await runner.cleanup()
        await self._batcher.between_batches(self._tidy)
        self._drained.set()
        if self._supervisor:
            self._supervisor.stop(started + _LEARNING_SHARE * seconds)
        await asyncio.gather(*tasks)
        for fault in filter(None, map(self._faults.by_part.get, (TRAINER, SAVING, INBOX))):
            raise UserError(f"{fault} {_NOTHING_LOST}")

    async def _listen(self, announce: Callable[[str], None]) -> web.AppRunner:
        settings = self._settings
        routes = Routes(self._batcher.answer, self._status, self._faults, settings.token)
        drain = _DRAIN_SHARE * settings.stop_within
        runner = web.AppRunner(routes.application(), access_log=None, shutdown_timeout=drain)
        await runner.setup()
        await web.TCPSite(runner, settings.host, settings.port, backlog=1024).start()
        host, port = runner.addresses[0][:2]
        announce(
            f"Serving {settings.run.root} on http://{f'[{host}]' if ':' in host else host}:{port}"
        )
        return runner

    def _status(self) -> dict[str, Any]:
        counts = self._store.counts
        return {name: counts.get(name, 0) for name in _COUNTS} | {
            "policy_version": self._policy.current.policy.version,
            "learns": self._settings.learn,
        }

    async def _keep_house(self) -> None:
        while not await is_set_within(self._stopping, _TICK_SECONDS):
            await self._batcher.between_batches(self._tidy)

    def _tidy(self) -> None:
        """Each part is its own transaction, so that a store on a full disk can still be pruned."""
        store = self._store
        with self._faults.noting(STORE):
            with store.transaction():
                store.prune()
            with store.transaction():
                store.close_windows(time.time(), self._settings.default_reward)
                # A service that is not ready gets no request that could show the disk to work.
                store.count({"probes": STORE in self._faults.by_part})
            store.check_room()
        if self._supervisor and STORE not in self._faults.by_part:
            with self._faults.noting(INBOX):
                for path in logs.waiting(self._settings.inbox)[:1]:
                    logs.take_in(store, path, time.time())

    async def _adopt(self, weights: Weights) -> None:
        version = self._policy.current
        if shape_of(version.policy) != weights.shape or not export.takes_weights(version.policy):
            version = await asyncio.to_thread(self._newest_export)
        if shape_of(version.policy) == weights.shape:
            version = await asyncio.to_thread(version.with_weights, weights)
        await self._batcher.between_batches(self._policy.adopt, version)

    async def _follow_exports(self) -> None:
        settings, store, between_batches = (
            self._settings,
            self._store,
            self._batcher.between_batches,
        )
        room = settings.max_disk_mb * 1e6
        while not await is_set_within(self._drained, _REPLICA_SECONDS):
            with self._faults.noting(INBOX):
                while await between_batches(logs.hand_over, store, settings.inbox, room):
                    pass
            with self._faults.noting(EXPORT):
                if export.version_in(settings.run.policy) != self._policy.current.policy.version:
                    version = await asyncio.to_thread(self._newest_export)
                    await between_batches(self._policy.adopt, version)
        with self._faults.noting(INBOX):
            await between_batches(logs.hand_over_the_rest, store, settings.inbox)
        if left := await between_batches(store.open_decisions):
            _LOGGER.warning(
                "Decisions with no reward yet: %d. They are learnt only if a replica starts again "
                "with %s.",
                left,
                settings.store_folder,
            )

    def _newest_export(self) -> Version:
        return Version.of(export.read(self._settings.run.exported()))


def _exit_within(seconds: float) -> None:
    """Ends the process as a kill would, which is safe at any moment, whatever it is stuck in."""

    def give_up() -> None:
        late = f"It had not saved in the {seconds:g} seconds of --stop_within. {_NOTHING_LOST}"
        try:
            print(f"Error: {late}", file=sys.stderr, flush=True)
        finally:
            for trainer in multiprocessing.active_children():
                trainer.kill()
            os._exit(1)

    timer = threading.Timer(max(seconds - _EXIT_SECONDS, seconds / 2), give_up)
    timer.daemon = True
    timer.start()
