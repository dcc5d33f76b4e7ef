"""Gives the trainer the settled decisions, has it save, and replaces it when it fails.

The trainer knows no store. It starts from a checkpoint, and is given the decisions after the last
one that the store knows to be in that. Its ledger skips any that are in it all the same. So each
is learnt once, whatever has crashed; and each is counted once, when it is first learnt.
"""

import asyncio
import collections
import contextlib
import logging
import math
import sqlite3
import time
from collections.abc import Awaitable, Callable
from typing import Any

from mixture_agents.serving.faults import EXPORT, SAVING, TRAINER, Faults
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CONSUMED, COUNTED, Row, Store
from mixture_agents.serving.suspects import Suspects
from mixture_agents.serving.trainer_process import TrainerError, TrainerProcess
from multi_component.errors import UserError
from multi_component.harness import storage

_LOGGER = logging.getLogger("mixture_agents")
_MOST_ROWS, _MOST_BYTES = 8192, 8_000_000
_REST_SECONDS, _REST_FACTOR = (0.1, 10.0), 2  # It rests this many times as long as it has worked.
RETRY_SECONDS = 5.0


class Supervisor:
    """`run` it until some time after `stop`.

    Args:
      settings: The service's.
      store: Has the decisions.
      transact: Calls a function in a transaction of the store, and notes the store's fault.
      faults: Is told what goes wrong.
      trainer: Gives a new trainer, with the methods of `Trainer`.
      adopt: Serves the trainer's `Weights`.
    """

    def __init__(
        self,
        settings: ServiceSettings,
        store: Store,
        transact: Callable[..., Awaitable[Any]],
        faults: Faults,
        trainer: Callable[[], TrainerProcess],
        adopt: Callable[[Any], Awaitable[None]],
    ) -> None:
        self._settings, self._store, self._transact = settings, store, transact
        self._faults, self._new_trainer, self._adopt = faults, trainer, adopt
        self._position = self._saved = 0  # The last decisions that it has learnt, and has saved.
        self._save_at = self._retry_at = 0.0
        self._suspects: Suspects | None = None
        self._stopping, self._last_batch_by = asyncio.Event(), math.inf

    async def run(self) -> None:
        while True:
            self._trainer, suspects = self._new_trainer(), self._suspects
            try:
                return await self._follow()
            except TrainerError as error:
                self._faults.note(TRAINER, str(error))
            finally:
                self._trainer.kill()
            await self._stored(self._store.count, {"trainer_failures": 1})
            if await is_set_within(self._stopping, RETRY_SECONDS * (self._suspects is suspects)):
                return None

    def stop(self, last_batch_by: float) -> None:
        """It learns what is settled, up to that `time.monotonic`, and saves."""
        self._last_batch_by = last_batch_by
        self._stopping.set()

    async def _follow(self) -> None:
        await self._start()
        while not self._stopping.is_set():
            started = time.monotonic()
            if not await self._turn():
                rest = max(_REST_FACTOR * (time.monotonic() - started), _REST_SECONDS[0])
                await is_set_within(self._stopping, min(rest, _REST_SECONDS[1]))
        while await self._turn() and time.monotonic() < self._last_batch_by:
            pass
        if self._position != self._saved or SAVING in self._faults.by_part:
            await self._save()
        self._faults.note(TRAINER, "")

    async def _start(self) -> None:
        """A checkpoint that the store does not know is newer than its last, or another run's."""
        store, (version, has_fallen_back) = self._store, await self._call("opened")
        consumed = store.counts.get(CONSUMED, 0)
        known = await self._stored(store.consumed_by, version)
        self._position = self._saved = consumed * (not has_fallen_back) if known is None else known
        await self._stored(store.note_checkpoint, version, self._saved)
        if self._saved < consumed and (gone := await self._stored(store.pruned_after, self._saved)):
            _LOGGER.warning("Up to %d rows of a lost checkpoint have been pruned, too.", gone)
        self._save_at, self._retry_at = time.monotonic() + self._settings.save_every, 0.0
        weights = await self._call("weights")
        if weights is None or self._saves_each_part:  # If it fails now, no row is the cause.
            weights = await self._save()
        await self._publish(weights)

    async def _turn(self) -> bool:
        """Learns one batch, and saves if that is due. Returns whether more is waiting."""
        after, counted = self._position, self._store.counts.get(COUNTED, 0)
        ends = [counted] * (after < counted)
        ends += [self._suspects.next_part(after)] if self._suspects else []
        until = min(ends, default=None)
        rows = await self._stored(self._store.settled, after, _MOST_ROWS, _MOST_BYTES, until)
        self._position = rows[-1].number if rows else until or after
        counts = await self._learn(rows, after)
        has_news = self._position != after or EXPORT in self._faults.by_part
        weights = await self._call("weights") if has_news else None
        if self._is_time_to_save(needs_export=has_news and weights is None):
            weights = await self._save()
        await self._publish(weights)
        if self._position > counted:
            await self._stored(self._count, counts, self._position)
        if self._suspects and self._position >= self._suspects.last:
            self._suspects = None
        if not self._suspects:
            self._faults.note(TRAINER, "")
        size = sum(len(row.context) + len(row.decision) for row in rows)
        return until is not None or len(rows) >= _MOST_ROWS or size >= _MOST_BYTES

    async def _learn(self, rows: list[Row], after: int) -> dict[str, int]:
        """With no rows it still asks, and so finds out that the trainer is alive."""
        sound = [row for row in rows if not row.is_set_aside]
        try:
            counts = collections.Counter(await self._call("learn", sound))
        except TrainerError as error:
            await self._suspect(after, error, broke_saving=False)
            raise
        return counts + collections.Counter(rows_not_learnt=len(rows) - len(sound))

    @property
    def _saves_each_part(self) -> bool:
        return self._suspects is not None and self._suspects.broke_saving

    def _is_time_to_save(self, needs_export: bool) -> bool:
        """A crowded store can delete only what is in a checkpoint."""
        now, has_failed = time.monotonic(), SAVING in self._faults.by_part
        is_due = now >= self._save_at or self._store.is_crowded or self._saves_each_part
        has_reason = needs_export or has_failed or (is_due and self._position != self._saved)
        return has_reason and now >= self._retry_at

    async def _save(self) -> Any:
        """Returns the weights. If the disk is full, learning goes on."""
        folder, started = self._settings.run.checkpoints, time.monotonic()
        before = set(folder.glob("step_*"))
        try:
            version, fault = await self._call("save")
        except TrainerError as error:
            # A `UserError` says that another has the run, or has trained it.
            if error.raised != UserError.__name__ and self._position != self._saved:
                with self._faults.noting(SAVING):  # Its checkpoint has whatever broke the rest.
                    for path in set(folder.glob("step_*")) - before if before else ():
                        storage.discard(path)
                await self._suspect(self._saved, error, broke_saving=True)
            raise
        self._faults.note(SAVING, fault and f"The run could not be saved: {fault.rstrip('.')}.")
        now = time.monotonic()
        if fault:
            self._retry_at = now + max(RETRY_SECONDS, _REST_FACTOR * (now - started))
        else:
            self._saved, self._save_at = self._position, now + self._settings.save_every
            await self._stored(self._store.note_checkpoint, version, self._saved)
        return await self._call("weights")

    async def _suspect(self, after: int, error: TrainerError, broke_saving: bool) -> None:
        if numbers := await self._stored(self._store.numbers, after, self._position):
            self._suspects = Suspects(numbers, broke_saving).after(self._suspects)
            if self._suspects.is_proven(bool(error.raised)):
                name = await self._stored(self._store.set_aside, numbers[0])
                _LOGGER.warning("The decision %s breaks the trainer, and is set aside.", name)
                self._suspects = None

    async def _publish(self, weights: Any) -> None:
        """A trainer that is still learning rows again has a worse policy than the one served."""
        is_behind = self._position < self._store.counts.get(COUNTED, 0)
        if weights is not None and not is_behind and not self._stopping.is_set():
            with self._faults.noting(EXPORT):
                await self._adopt(weights)

    def _count(self, counts: dict[str, int], last: int) -> None:
        self._store.count(counts)
        self._store.set_count(COUNTED, last)

    async def _call(self, method: str, *arguments: Any) -> Any:
        def warn(fault: str) -> None:
            self._faults.note(TRAINER, fault)

        return await self._trainer.call(warn, method, *arguments)

    async def _stored(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Learning waits while the store's disk fails. No decision can be made then either."""
        while True:
            try:
                return await self._transact(function, *arguments)
            except sqlite3.Error:
                await asyncio.sleep(1)


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
