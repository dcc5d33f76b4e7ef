"""The running service: it answers requests, closes reward windows, and keeps its policy new."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import signal
import sqlite3
import threading
import time
from collections.abc import Callable
from typing import Any

from aiohttp import web

from mixture_agents.bandits import bandit as bandits
from mixture_agents.serving import logs
from mixture_agents.serving.batcher import Batcher
from mixture_agents.serving.faults import INBOX, POLICY, SAVING, STORE, TRAINER, Faults
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.routes import Routes
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import Joined, Store
from mixture_agents.serving.supervisor import supervise
from mixture_agents.serving.trainer import Trainer, stamp_of
from multi_component.errors import UserError

_LOGGER = logging.getLogger("mixture_agents")
_TICK_SECONDS, REPLICA_SECONDS = 0.25, 5.0
_EXIT_SECONDS = 0.5  # That the system takes to end the process.
_DRAIN_SHARE = 0.2  # Of the time to stop in.
_NOTHING_LOST = "What was acknowledged is stored, for the next start."
_NO_REPORT = "the run is saved, but its report and any export were not ready"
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
    "texts_cut",
    "trainer_failures",
)


class Service:
    """One thread speaks HTTP, one has the policy and the store, and one learns."""

    def __init__(self, settings: ServiceSettings, store: Store) -> None:
        self._settings, self._store, self._faults = settings, store, Faults()
        self._stamp = stamp_of(settings.run)
        self._policy = ServedPolicy(bandits.learner_of(bandits.load(settings.run)))
        self._batcher = Batcher(self._policy, store, self._faults, settings.reward_window)
        self._stopping, self._drained, self._is_saved = asyncio.Event(), threading.Event(), False

    async def serve(self, announce: Callable[[str], None]) -> None:
        """Until SIGTERM or Ctrl-C. Then it answers what is waiting, and has the trainer save."""
        stop = functools.partial(
            asyncio.get_running_loop().call_soon_threadsafe, self._stopping.set
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stopping.is_set() or stop())
        with self._faults.noting(STORE), self._store.transaction():
            self._store.reopen_windows(time.time() + self._settings.reward_window)
        runner = await self._listen(announce)
        follow = self._learn if self._settings.learn else self._follow_checkpoints
        tasks = [asyncio.create_task(each()) for each in (self._keep_house, follow)]
        await asyncio.wait(
            [*tasks, asyncio.create_task(self._stopping.wait())], return_when="FIRST_COMPLETED"
        )
        self._stopping.set()
        self._exit_within(self._settings.stop_within)
        await runner.cleanup()
        await self._batcher.between_batches(self._tidy)
        self._drained.set()
        _, trainer = await asyncio.gather(*tasks)
        for fault in filter(None, map(self._faults.by_part.get, (TRAINER, SAVING, INBOX))):
            raise UserError(f"{fault} {_NOTHING_LOST}")
        self._is_saved = True
        if trainer:
            gc.disable()  # The export's import makes millions of objects, which last to the end.
            trainer.report()
            gc.freeze()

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
            "policy_version": self._policy.learner.snapshot.version,
            "learns": self._settings.learn,
        }

    async def _keep_house(self) -> None:
        while not self._stopping.is_set():
            await asyncio.sleep(_TICK_SECONDS)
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
            store.admit_readers()
            store.check_room()
        if self._settings.learn and STORE not in self._faults.by_part:
            with self._faults.noting(INBOX):
                for path in logs.waiting(self._settings.inbox)[:1]:
                    logs.take_in(store, path, time.time())

    async def _learn(self) -> Trainer:
        store, transact = self._store, self._batcher.transact

        async def count_failure() -> None:
            with contextlib.suppress(sqlite3.Error):  # It shows as the store's fault.
                await asyncio.to_thread(transact, store.count, {"trainer_failures": 1})

        parts = self._settings, store, transact, self._policy, self._faults, self._drained
        return await supervise(lambda: Trainer(*parts), self._faults, count_failure)

    async def _follow_checkpoints(self) -> None:
        settings, store, between_batches = (
            self._settings,
            self._store,
            self._batcher.between_batches,
        )
        room = settings.max_disk_mb * 1e6
        while not await asyncio.to_thread(self._drained.wait, REPLICA_SECONDS):
            with self._faults.noting(INBOX):
                while await between_batches(logs.hand_over, store, settings.inbox, room):
                    pass
            with self._faults.noting(POLICY):
                await asyncio.to_thread(self._adopt_any_new_checkpoint)
        with self._faults.noting(INBOX):
            await between_batches(logs.hand_over_the_rest, store, settings.inbox)
        if left := await between_batches(store.open_decisions):
            _LOGGER.warning(
                "Decisions with no reward yet: %d. They are learnt only if a replica starts again "
                "with %s.",
                left,
                settings.store_folder,
            )

    def _adopt_any_new_checkpoint(self) -> None:
        if (stamp := stamp_of(self._settings.run)) != self._stamp:
            self._policy.adopt(bandits.learner_of(bandits.load(self._settings.run)))
            self._stamp = stamp

    def _exit_within(self, seconds: float) -> None:
        """Ends the process as a kill would, which is safe, whatever it is stuck in."""
        errors = os.dup(2)  # The export mutes the usual one.

        def give_up() -> None:
            late, is_saved = f"in the {seconds:g} seconds of --stop_within", self._is_saved
            line = f"Warning: {_NO_REPORT} {late}: write them with mixture-train --resume."
            line = line if is_saved else f"Error: It had not saved {late}. {_NOTHING_LOST}"
            try:
                os.write(errors, f"{line}\n".encode())
            finally:
                os._exit(int(not is_saved))

        timer = threading.Timer(max(seconds - _EXIT_SECONDS, seconds / 2), give_up)
        timer.daemon = True
        timer.start()
