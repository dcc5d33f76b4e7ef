"""A run directory as the home of a service. A named bandit is the run `bandits/NAME` inside it."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import revisions
from mixture_agents.serving.faults import STORE
from mixture_agents.serving.hosted import TICK_SECONDS, HostedBandit, is_set_within
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.settings import BANDIT_NAME, KEEPS_ITS_ARMS, ServiceSettings
from mixture_agents.serving.sqlite import upgrade
from mixture_agents.serving.sqlite.archive import FolderArchive, FolderRun
from mixture_agents.serving.sqlite.database import held
from mixture_agents.serving.sqlite.store import SqliteStore
from mixture_agents.serving.store import CONSUMED
from multi_component.errors import UserError


class FolderHome:
    def __init__(self, settings: ServiceSettings) -> None:
        self._settings = settings

    def prepare(self, announce: Callable[[str], None]) -> None:
        settings = self._settings
        if not settings.has_checkpoint:
            self.create(settings, settings.first_arms(), settings.unit)
        elif settings.arms is not None or settings.items:
            announce(KEEPS_ITS_ARMS.format(settings.run.root))

    def names(self) -> set[str]:
        saved = self._settings.run.root.glob("bandits/*/checkpoints/step_*")
        return set(filter(BANDIT_NAME.fullmatch, (path.parents[1].name for path in saved)))

    def create(self, settings: ServiceSettings, arms: Any, unit: str | None) -> bool:
        bandit = bandits.Bandit(arms, unit=unit, **settings.rules)
        bandits.save(bandit, settings.run.root, force=False, export=False, is_whole=False)
        return True

    def open(self, settings: ServiceSettings) -> HostedBandit:
        return _OnlyServer(settings)

    def reading(self, settings: ServiceSettings) -> contextlib.closing[SqliteStore]:
        if not any(settings.store_folder.glob("*.sqlite")):
            raise UserError(f"Nothing has been served from {settings.store_folder}.")
        return contextlib.closing(SqliteStore(settings, is_reader=True))

    def close(self) -> None:
        pass


@contextlib.contextmanager
def own_store(settings: ServiceSettings) -> Iterator[SqliteStore]:
    """A run has one service, and so has a store."""
    with contextlib.ExitStack() as stack:
        for folder in dict.fromkeys(
            map(Path.resolve, (settings.run.serving, settings.store_folder))
        ):
            stack.enter_context(held(folder, "another service"))
        yield stack.enter_context(contextlib.closing(SqliteStore(settings)))


class _OnlyServer(HostedBandit):
    def __init__(self, settings: ServiceSettings) -> None:
        with contextlib.ExitStack() as stack:
            store, archive = stack.enter_context(own_store(settings)), FolderArchive(settings)
            saved = archive.newest()
            learner = revisions.with_rules(saved.learner, settings.rules)
            if learner.rules != saved.learner.rules:  # The trainer starts from the checkpoint.
                saved.save(learner, saved.mark)
            pinned = archive.pinned()
            policy = ServedPolicy(archive.beside(pinned, learner) if pinned else learner, pinned)
            policy.pace_on(saved.pacing)
            super().__init__(settings, store, archive, policy)
            store.index_units(*revisions.unit_index(learner.settings))
            upgrade.take_in(store, settings)
            self._opened = stack.pop_all()

    async def run(self, drained: asyncio.Event) -> None:
        learning = asyncio.create_task(self._learn(stopping := threading.Event()))
        while not stopping.is_set():
            is_last = await is_set_within(drained, min(TICK_SECONDS, self.settings.reward_window))
            was_faulty = STORE in self.faults.by_part
            with self.faults.noting(STORE):
                await asyncio.to_thread(self._tidy)
                if was_faulty:  # If it is not ready, no request shows that the disk works again.
                    await asyncio.to_thread(self._store.note, {}, {"probes": 1})
            if is_last:
                stopping.set()
        await learning

    @property
    def learner(self) -> Learner:
        learnt = self.trainer and self.trainer.learnt
        return learnt.learner if learnt else self.batcher.policy.learner

    @property
    def position(self) -> int:
        return self.trainer.position if self.trainer else self._store.counts[CONSUMED]

    def report(self) -> None:
        if self.trainer and isinstance(self.trainer.saved, FolderRun):
            self.trainer.saved.report()

    def close(self) -> None:
        self._opened.close()
