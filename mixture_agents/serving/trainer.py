"""Learns what the store has next, publishes it, saves the run, and carries out orders.

A trainer starts from a checkpoint, which has its position in the store. Teaching a decision again
with the same reward changes nothing. So each is learnt once, with its latest reward, whatever has
crashed; and each is counted once, when it is first learnt. An order is in a checkpoint before it is
answered.
"""

import contextlib
import logging
import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any, NamedTuple

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving.archive import Archive
from mixture_agents.serving.batches import BatchLearner
from mixture_agents.serving.faults import (
    SAVING,
    TRAINER,
    VERSIONS,
    DeposedError,
    Faults,
    StoreError,
    UnavailableError,
    reason,
)
from mixture_agents.serving.operations import Operation
from mixture_agents.serving.orders import Order, Orders, RollBack
from mixture_agents.serving.policy import ServedPolicy
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CONSUMED, COUNTED, IDENTITY, LAST, Store, Taught
from mixture_agents.serving.suspects import Suspects
from multi_component.errors import UserError

_LOGGER = logging.getLogger("mixture_agents")
# Requests need the interpreter too, so it rests this many times as long as it has worked; but only
# until the store's `lag` of rows are waiting.
_REST_FACTOR, _REST_SECONDS = 6, (0.1, 2.0)
_LAST_BATCH_SHARE = 0.25  # Of the time to stop in.
SAVE_RETRY_SECONDS = 5.0
# Whoever takes over must first learn the unsaved rows again. So it also saves once they have taken
# this much processor time, and this many times as much as the last save.
_UNSAVED_SECONDS, _SAVE_FACTOR = 3.0, 10
_TURNS, _TURN_SECONDS = threading.Lock(), 1.0


class Learnt(NamedTuple):
    """A learner, and the last place in the store's sequence that it has learnt."""

    learner: Learner
    position: int


class Trainer:
    """After any exception, make a new one.

    Args:
      settings: The bandit's.
      store: Has the rows.
      archive: Has the checkpoint and the versions.
      policy: Adopts what is learnt.
      faults: Is told what goes wrong.
      orders: It takes them from here.
      stopping: Once it is set, `run` learns what is waiting, saves and returns.

    Attributes:
      steps: Rises for as long as it gets on.
      position: The last place in the store's sequence that it has learnt.
      saved: The run.
      learnt: The latest that it has published, or would have but for a pin. It is None until
        the trainer has caught up with the one before.
    """

    def __init__(
        self,
        settings: ServiceSettings,
        store: Store,
        archive: Archive,
        policy: ServedPolicy,
        faults: Faults,
        orders: Orders,
        stopping: threading.Event,
    ) -> None:
        self._settings, self._policy, self._faults = settings, policy, faults
        self._store, self._orders, self._archive = store, orders, archive
        self.stopping, self.steps, self.position = stopping, 0, store.counts[CONSUMED]
        self.learnt: Learnt | None = None
        self._has_started, self._most_work = False, _UNSAVED_SECONDS
        self._save_at, self._retry_at = time.monotonic() + settings.save_every, 0.0

    def run(self) -> None:
        self._start()
        self._has_started, rest = True, 0.0
        while not self.stopping.is_set():
            self._obey_for(rest)
            started, before = time.thread_time(), self.position
            with _in_turn():
                self._turn(held=self._store.lag // 2)
            rest = min(_REST_FACTOR * (time.thread_time() - started), _REST_SECONDS[1])
            is_hurried = self.position != before and self.position < self._suspects.last
            rest = 0 if is_hurried else max(rest, _REST_SECONDS[0])
        deadline = time.monotonic() + _LAST_BATCH_SHARE * self._settings.stop_within
        end = self._stored(self._store.end)  # Other servers may go on adding rows.
        while self.position < end and time.monotonic() < deadline:
            self._turn(held=0)
        if self.position != self._consumed or SAVING in self._faults.by_part:
            self._save()
        self._faults.note(TRAINER, "")

    def _start(self) -> None:
        store, self.saved = self._store, self._archive.newest()
        position = self.saved.position_in(store.counts)
        if position < store.counts[CONSUMED] and store.counts["rows_pruned"]:
            _LOGGER.warning("A checkpoint is lost, and some of its rows may have been pruned.")
        self._go_on_from(self.saved.learner, position)
        if (suspects := Suspects.of(store.counts)).is_proven:
            if name := self._stored(store.set_aside, suspects.last):
                _LOGGER.warning("The decision %s breaks the trainer, and is set aside.", name)
            self._stored(store.note, Suspects().as_counts())
        self._suspects = Suspects.of(store.counts)
        if self._suspects.broke_saving:
            self._save()  # If it fails now, no row is the cause.
        self._version_at = 0.0
        with self._faults.noting(VERSIONS):
            newest = max((version.time for version in self._archive.listed()), default=0)
            self._version_at = min(newest, time.time()) + self._settings.version_every
        self._keep_any_version_due()

    def _go_on_from(self, learner: Learner, position: int) -> None:
        """From the run's newest checkpoint. It is ahead of the counts after a rollback."""
        store, self._learn, self._taught = self._store, BatchLearner(learner), Taught()
        self.position = self._consumed = position
        skipped = self._stored(store.decisions_between, store.counts[COUNTED], position)
        ahead = {name: max(position - store.counts[name], 0) for name in (COUNTED, LAST)}
        self._stored(store.note, {CONSUMED: position}, ahead | {"rows_not_learnt": skipped})
        self._serve()
        if self._has_started or position >= store.counts[COUNTED]:
            self.learnt = Learnt(self._learn.learner, position)

    def _serve(self) -> None:
        """At a start, a policy that is ahead of the checkpoint stays until it is caught up with."""
        self._pinned, policy = self._archive.pinned(), self._policy
        if self._pinned:
            policy.adopt(self._archive.beside(self._pinned, self._learn.learner), self._pinned)
        elif self._has_started:
            self._learn.learner = policy.adopt(self._learn.learner)
        else:
            self._publish(self.position)

    @property
    def _waiting(self) -> int:
        return max(self._store.counts[LAST] - self.position, 0)

    @property
    def _mark(self) -> list[int]:
        return [self._store.counts[IDENTITY], self.position]

    def _turn(self, held: int) -> None:
        """Learns one batch, and saves if that is due."""
        store, after, counted = self._store, self.position, self._store.counts[COUNTED]
        self.steps += 1
        if self._waiting:
            ends = [counted * (after < counted), self._suspects.next_end(after)]
            until = min(filter(None, ends), default=math.inf)
            rows, end = self._stored(store.changes, after, self._taught, until, held)
            with self._suspecting(after, end, is_saving=False):
                counts = self._learn(rows)
            if end > counted:
                self._stored(store.note, {}, {**counts, COUNTED: end - counted})
            self._publish(end)
            self.position = end
        if self._is_time_to_save():
            self._save()
        if self.position >= self._suspects.last:
            if self._suspects.last:
                self._suspects = Suspects()
                self._stored(store.note, self._suspects.as_counts())
            self._faults.note(TRAINER, "")
            self._keep_any_version_due()

    def _publish(self, position: int) -> None:
        """A trainer that is still learning rows again has a worse policy than the one served."""
        if position >= self._store.counts[COUNTED]:
            if not self._pinned:
                self._learn.learner = self._policy.adopt(self._learn.learner)
            self.learnt = Learnt(self._learn.learner, position)

    def _keep_any_version_due(self) -> None:
        if time.time() >= self._version_at:
            self._version_at = time.time() + SAVE_RETRY_SECONDS
            with self._faults.noting(VERSIONS):
                self._archive.keep(self.saved, self._learn.learner, self._mark, on_demand=False)
                self._version_at = time.time() + self._settings.version_every

    def _is_time_to_save(self) -> bool:
        """A store deletes only what is saved. A save before the suspects makes failing cheap."""
        now, suspects = time.monotonic(), self._suspects
        is_due = now >= self._save_at or self._store.is_crowded
        is_due |= time.thread_time() >= self._most_work
        is_due |= bool(suspects.broke_saving) or self.position == suspects.after
        has_reason = SAVING in self._faults.by_part or (is_due and self.position != self._consumed)
        return has_reason and now >= self._retry_at

    def _save(self) -> None:
        """If the disk is full, or another has the run, learning goes on."""
        fault, self.saved.pacing = "", self._policy.pacer.get_state()
        started = time.thread_time()
        with self._suspecting(self._consumed, self.position, is_saving=True):
            try:
                self.saved.save(self._learn.learner, self._mark)
            except DeposedError:
                raise
            except (OSError, UserError, StoreError) as error:
                fault = f"The run could not be saved: {reason(error)}."
        self._faults.note(SAVING, fault)
        if not fault:
            self._consumed = self.position
            self._save_at = time.monotonic() + self._settings.save_every
            cost = time.thread_time() - started
            self._most_work = started + cost + max(_UNSAVED_SECONDS, _SAVE_FACTOR * cost)
            self._stored(self._store.note, {CONSUMED: self._consumed})
        elif self.saved.is_stale:
            self._start()  # Another has trained the run, and these rows are added to that.
        else:
            self._retry_at = time.monotonic() + SAVE_RETRY_SECONDS

    def _obey_for(self, seconds: float) -> None:
        """Rests until that time has passed or enough rows wait, and carries out any orders."""
        deadline = time.monotonic() + seconds
        while not self.stopping.is_set():
            is_due = self._waiting >= self._store.lag or (self._waiting and self._store.is_crowded)
            wait = 0 if is_due else min(deadline - time.monotonic(), _REST_SECONDS[0])
            with contextlib.suppress(queue.Empty):
                order, answer = self._orders.get(timeout=max(wait, 0))
                if answer.set_running_or_notify_cancel():
                    self._obey(order, answer)
            if is_due or time.monotonic() >= deadline:
                return

    def _obey(self, order: Order, answer: futures.Future) -> None:
        """After a restart it first learns what it had before, unless that is to be dropped."""
        try:
            is_hurried = isinstance(order, RollBack) or self._suspects.last
            while self.position < self._store.counts[COUNTED] and not is_hurried:
                self._turn(held=0)
            answer.set_result(self._carry_out(order))
        except (UserError, OSError, StoreError) as error:
            answer.set_exception(error)
        except BaseException:  # A new trainer takes over.
            answer.set_exception(UnavailableError("The trainer has failed: see /v1/status."))
            raise

    def _carry_out(self, order: Order) -> dict[str, Any]:
        before, parts = self.saved.learner, (self.saved, self._learn.learner, self.position)
        self.saved.pacing = self._policy.pacer.get_state()
        try:
            done = Operation(self._store, self._archive, *parts).carry_out(order, self._get_on)
        finally:  # It may have failed after its checkpoint.
            if self.saved.is_stale:
                self._start()
            elif self.saved.learner is not before and self.saved.mark:
                self._go_on_from(self.saved.learner, self.saved.mark[1])
            elif self._pinned != self._archive.pinned():
                self._serve()
        return {"policy_version": self._policy.learner.snapshot.version} | done

    def _get_on(self) -> None:
        self.steps += 1

    @contextlib.contextmanager
    def _suspecting(self, after: int, last: int, is_saving: bool) -> Iterator[None]:
        """Unless the block ends well, the places between those are the next suspects."""
        if last > after:
            suspects = self._suspects.followed_by(after, last, is_saving)
            self._stored(self._store.note, suspects.as_counts())
        yield
        if last > after:
            self._stored(self._store.note, self._suspects.as_counts())

    def _stored(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Learning waits while the store fails. No decision can be made then either."""
        while True:
            self.steps += 1
            try:
                return function(*arguments)
            except StoreError as error:
                self._store.check_learning(error)
                time.sleep(1)


@contextlib.contextmanager
def _in_turn() -> Iterator[None]:
    """Many trainers at once would starve the requests. One that is stuck holds none up for long."""
    has_turn = _TURNS.acquire(timeout=_TURN_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            _TURNS.release()
