"""Learns the settled decisions in order, publishes what it has learnt, and saves the run.

A trainer starts from a checkpoint, and takes the decisions after the last one that the store knows
to be in that. The ledger skips any that are in it all the same. So each is learnt once, whatever
has crashed; and each is counted once, when it is first learnt.
"""

import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from mixture_agents.bandits import bandit as bandits
from mixture_agents.serving.batches import BatchLearner
from mixture_agents.serving.faults import SAVING, TRAINER, Faults, reason
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CONSUMED, COUNTED, Store
from mixture_agents.serving.suspects import Suspects
from multi_component import installs
from multi_component.errors import UserError
from multi_component.harness import checkpoints, storage
from multi_component.harness.run_directory import RunDirectory

_LOGGER = logging.getLogger("mixture_agents")
_MOST_ROWS, _MOST_BYTES = 4096, 4_000_000
# Requests need the interpreter too, so it rests this many times as long as it has worked.
_REST_FACTOR, _REST_SECONDS = 6, (0.1, 5.0)
_LAST_BATCH_SHARE = 0.25  # Of the time to stop in.
SAVE_RETRY_SECONDS = 5.0


class Trainer:
    """After any exception, make a new one.

    Args:
      settings: The service's.
      store: Has the decisions.
      transact: Calls a function in a transaction of the store, and notes the store's fault.
      policy: Adopts what is learnt.
      faults: Is told what goes wrong.
      stopping: Once it is set, `run` learns what is settled, saves and returns.

    Attributes:
      steps: Rises for as long as it gets on.
    """

    def __init__(
        self,
        settings: ServiceSettings,
        store: Store,
        transact: Callable[..., Any],
        policy: ServedPolicy,
        faults: Faults,
        stopping: threading.Event,
    ) -> None:
        self._settings, self._run, self._store = settings, settings.run, store
        self._transact, self._policy, self._faults = transact, policy, faults
        self.stopping, self.steps = stopping, 0
        self._position = self._saved = 0  # The last decisions that it has learnt, and has saved.
        self._save_at, self._retry_at = time.monotonic() + settings.save_every, 0.0

    def run(self) -> None:
        self._start()
        while not self.stopping.is_set():
            started = time.thread_time()
            if not self._turn():
                rest = max(_REST_FACTOR * (time.thread_time() - started), _REST_SECONDS[0])
                self.stopping.wait(min(rest, _REST_SECONDS[1]))
        deadline = time.monotonic() + _LAST_BATCH_SHARE * self._settings.stop_within
        while self._turn() and time.monotonic() < deadline:
            pass
        if self._position != self._saved or SAVING in self._faults.by_part:
            self._save()
        self._faults.note(TRAINER, "")

    def report(self) -> None:
        """After `run`, writes the report, and in the full install the export, if they are stale."""
        run = self._run
        times = [p.stat().st_mtime_ns if p.exists() else 0 for p in (run.report, run.summary)]
        if times[0] < times[1] or (installs.is_full() and not run.policy.is_dir()):
            self._bandit.save(run.root)

    def _start(self) -> None:
        """A checkpoint that the store does not know is newer than its last, or another run's."""
        store, folder, self._stamp = self._store, self._run.checkpoints, stamp_of(self._run)
        self._bandit = bandits.load(self._run)
        self._learn = BatchLearner(self._bandit)
        is_newest = checkpoints.newest_sound(folder, lambda _: None) == self._stamp[0]
        consumed = store.counts.get(CONSUMED, 0)
        known = self._stored(store.consumed_by, self._version)
        self._position = self._saved = consumed * is_newest if known is None else known
        self._stored(store.note_checkpoint, self._version, self._saved)
        if self._saved < consumed and (gone := self._stored(store.pruned_after, self._saved)):
            _LOGGER.warning("Up to %d rows of a lost checkpoint have been pruned, too.", gone)
        self._suspects = store.suspects
        if self._suspects.is_proven:
            name = self._stored(store.set_aside, self._suspects.last)
            _LOGGER.warning("The decision %s breaks the trainer, and is set aside.", name)
            self._suspects = store.suspects
        if self._suspects.broke_saving:
            self._save()  # If it fails now, no row is the cause.
        self._publish()

    def _turn(self) -> bool:
        """Learns one batch, and saves if that is due. Returns whether more is waiting."""
        store, after, counted = self._store, self._position, self._store.counts.get(COUNTED, 0)
        ends = [counted * (after < counted), self._suspects.next_end(after)]
        until = min(filter(None, ends), default=None)
        rows = self._stored(store.settled, after, _MOST_ROWS, _MOST_BYTES, until)
        self._position = rows[-1].number if rows else until or after
        with self._suspecting(after, is_saving=False):
            counts = self._learn(rows)
        if self._position != after:
            self._publish()
        if self._position > counted:
            self._stored(store.note_learnt, self._position, counts)
        if self._is_time_to_save():
            self._save()
        if self._position >= self._suspects.last:
            if self._suspects.last:
                self._suspects = Suspects()
                self._stored(store.note_suspects, self._suspects)
            self._faults.note(TRAINER, "")
        size = sum(len(row.context) + len(row.decision) for row in rows)
        return until is not None or len(rows) >= _MOST_ROWS or size >= _MOST_BYTES

    def _publish(self) -> None:
        """A trainer that is still learning rows again has a worse policy than the one served."""
        if self._position >= self._store.counts.get(COUNTED, 0):
            bandits.adopt(self._bandit, self._policy.adopt(bandits.learner_of(self._bandit)))

    def _is_time_to_save(self) -> bool:
        """A store deletes only what is saved. A save before the suspects makes failing cheap."""
        now, suspects = time.monotonic(), self._suspects
        is_due = now >= self._save_at or self._store.is_crowded
        is_due |= bool(suspects.broke_saving) or self._position == suspects.after
        has_reason = SAVING in self._faults.by_part or (is_due and self._position != self._saved)
        return has_reason and now >= self._retry_at

    def _save(self) -> None:
        """If the disk is full, or another has the run, learning goes on."""
        with self._suspecting(self._saved, is_saving=True):
            error = self._write()
        self._faults.note(SAVING, f"The run could not be saved: {reason(error)}." if error else "")
        if not isinstance(error, UserError):
            self._stamp = stamp_of(self._run)
        if error is None:
            self._saved, self._save_at = (
                self._position,
                time.monotonic() + self._settings.save_every,
            )
            self._stored(self._store.note_checkpoint, self._version, self._saved)
        elif stamp_of(self._run) != self._stamp:
            self._start()  # Another has trained the run, and these rows are added to that.
        else:
            self._retry_at = time.monotonic() + SAVE_RETRY_SECONDS

    def _write(self) -> Exception | None:
        before = checkpoints.newest_first(self._run.checkpoints)
        try:
            bandits.save(self._bandit, self._run.root, force=False, export=False, is_whole=False)
        except (OSError, UserError) as error:
            return error
        except Exception:  # Its checkpoint has whatever broke the rest.
            for path in {*checkpoints.newest_first(self._run.checkpoints)} - {*before}:
                storage.discard(path)
            raise
        return None

    @contextlib.contextmanager
    def _suspecting(self, after: int, is_saving: bool) -> Iterator[None]:
        """Unless the block ends well, the decisions since that one are the next suspects."""
        if has_rows := self._position > after:
            suspects = self._suspects.followed_by(after, self._position, is_saving)
            self._stored(self._store.note_suspects, suspects)
        yield
        if has_rows:
            self._stored(self._store.note_suspects, self._suspects)

    @property
    def _version(self) -> str:
        return bandits.learner_of(self._bandit).snapshot.version

    def _stored(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Learning waits while the store's disk fails. No decision can be made then either."""
        while True:
            self.steps += 1
            try:
                return self._transact(function, *arguments)
            except sqlite3.Error:
                time.sleep(1)


def stamp_of(run: RunDirectory) -> tuple[Any, ...]:
    """The newest checkpoint and its time, which tell whether the run has been saved since."""
    for path in checkpoints.newest_first(run.checkpoints):
        with contextlib.suppress(FileNotFoundError):
            return path, path.stat().st_mtime_ns
    return None, 0
