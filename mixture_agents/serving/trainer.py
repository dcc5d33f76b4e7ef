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
from typing import Any

from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.serving import logs, revisions
from mixture_agents.serving.batcher import Batcher
from mixture_agents.serving.batches import BatchLearner
from mixture_agents.serving.database import StoreError
from mixture_agents.serving.faults import SAVING, TRAINER, VERSIONS, Faults, reason
from mixture_agents.serving.orders import Erase, Order, Orders, RollBack, SetArms
from mixture_agents.serving.saving import SavedRun
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CONSUMED, COUNTED, IDENTITY, LAST
from mixture_agents.serving.suspects import Suspects
from mixture_agents.serving.versions import Versions
from multi_component.errors import UserError

_LOGGER = logging.getLogger("mixture_agents")
# Requests need the interpreter too, so it rests this many times as long as it has worked; but only
# until this share of the rows so far are waiting, within these bounds.
_REST_FACTOR, _REST_SECONDS = 6, (0.1, 2.0)
_LAG_SHARE, _LAG_ROWS = 1 / 64, (256, 2048)
_LAST_BATCH_SHARE = 0.25  # Of the time to stop in.
SAVE_RETRY_SECONDS = 5.0
_TURNS, _TURN_SECONDS = threading.Lock(), 1.0


class Trainer:
    """After any exception, make a new one.

    Args:
      settings: The bandit's.
      batcher: Has the store, and the policy that adopts what is learnt.
      faults: Is told what goes wrong.
      orders: It takes them from here.
      stopping: Once it is set, `run` learns what is waiting, saves and returns.

    Attributes:
      steps: Rises for as long as it gets on.
      position: The last place in the store's sequence that it has learnt.
      saved: The run.
    """

    def __init__(
        self,
        settings: ServiceSettings,
        batcher: Batcher,
        faults: Faults,
        orders: Orders,
        stopping: threading.Event,
    ) -> None:
        self._settings, self._batcher, self._faults = settings, batcher, faults
        self._store, self._orders, self._versions = batcher.store, orders, Versions(settings)
        self.stopping, self.steps, self.position = stopping, 0, self._store.counts[CONSUMED]
        self._save_at, self._retry_at = time.monotonic() + settings.save_every, 0.0

    def run(self) -> None:
        self._start()
        rest = 0.0
        while not self.stopping.is_set():
            self._obey_for(rest)
            started, before = time.thread_time(), self.position
            with _in_turn():
                self._turn(held=self._lag // 2)
            rest = min(_REST_FACTOR * (time.thread_time() - started), _REST_SECONDS[1])
            is_hurried = self.position != before and self.position < self._suspects.last
            rest = 0 if is_hurried else max(rest, _REST_SECONDS[0])
        deadline = time.monotonic() + _LAST_BATCH_SHARE * self._settings.stop_within
        while self._waiting and time.monotonic() < deadline:
            self._turn(held=0)
        if self.position != self._consumed or SAVING in self._faults.by_part:
            self._save()
        self._faults.note(TRAINER, "")

    def _start(self) -> None:
        store, self.saved = self._store, SavedRun(self._settings.run, self._settings.unit)
        identity, position = self.saved.mark or (None, 0)
        if identity != store.counts[IDENTITY]:  # Another has written it, after the last of ours.
            position = store.counts[CONSUMED] * self.saved.is_newest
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
            newest = max((version.time for version in self._versions.listed()), default=0)
            self._version_at = min(newest, time.time()) + self._settings.version_every
        self._keep_any_version_due()

    def _go_on_from(self, learner: Learner, position: int, **counts: int) -> None:
        """From the run's newest checkpoint. It is ahead of the counts after a rollback."""

        def note() -> None:
            skipped = store.decisions_between(store.counts[COUNTED], position)
            store.count(counts | {"rows_not_learnt": skipped})
            places = {name: max(store.counts[name], position) for name in (COUNTED, LAST)}
            store.note(places | {CONSUMED: position})

        store, self._learn = self._store, BatchLearner(learner)
        self.position = self._consumed = position
        self._stored(note)
        self._pinned = self._versions.pinned
        if self._pinned:
            self._batcher.policy.adopt(self._versions.beside(self._pinned, learner), self._pinned)
        self._publish()

    @property
    def is_behind(self) -> bool:
        """Whether many more rows wait than it lets wait. Any thread may ask."""
        return self._waiting >= 2 * self._lag

    @property
    def _waiting(self) -> int:
        return self._store.counts[LAST] - self.position

    @property
    def _lag(self) -> int:
        rows = self._store.counts["rows_learnt"]
        return int(min(max(_LAG_SHARE * rows, _LAG_ROWS[0]), _LAG_ROWS[1]))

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
            rows, end = self._stored(store.changes, after, until, held)
            with self._suspecting(after, end, is_saving=False):
                counts = self._learn(rows)
            self._publish(end)
            if end > counted:
                self._stored(store.count, {**counts, COUNTED: end - counted})
            self.position = end
        if self._is_time_to_save():
            self._save()
        if self.position >= self._suspects.last:
            if self._suspects.last:
                self._suspects = Suspects()
                self._stored(store.note, self._suspects.as_counts())
            self._faults.note(TRAINER, "")
            self._keep_any_version_due()

    def _publish(self, position: int = 0) -> None:
        """A trainer that is still learning rows again has a worse policy than the one served."""
        if not self._pinned and max(position, self.position) >= self._store.counts[COUNTED]:
            self._learn.learner = self._batcher.policy.adopt(self._learn.learner)

    def _keep_any_version_due(self) -> None:
        if time.time() >= self._version_at:
            self._version_at = time.time() + SAVE_RETRY_SECONDS
            with self._faults.noting(VERSIONS):
                self._versions.keep(self.saved, self._learn.learner, self._mark, on_demand=False)
                self._version_at = time.time() + self._settings.version_every

    def _is_time_to_save(self) -> bool:
        """A store deletes only what is saved. A save before the suspects makes failing cheap."""
        now, suspects = time.monotonic(), self._suspects
        is_due = now >= self._save_at or self._store.is_crowded
        is_due |= bool(suspects.broke_saving) or self.position == suspects.after
        has_reason = SAVING in self._faults.by_part or (is_due and self.position != self._consumed)
        return has_reason and now >= self._retry_at

    def _save(self) -> None:
        """If the disk is full, or another has the run, learning goes on."""
        fault = ""
        with self._suspecting(self._consumed, self.position, is_saving=True):
            try:
                self.saved.save(self._learn.learner, self._mark)
            except (OSError, UserError) as error:
                fault = f"The run could not be saved: {reason(error)}."
        self._faults.note(SAVING, fault)
        if not fault:
            self._consumed = self.position
            self._save_at = time.monotonic() + self._settings.save_every
            self._stored(self._store.note, {CONSUMED: self._consumed})
        elif self.saved.is_stale:
            self._start()  # Another has trained the run, and these rows are added to that.
        else:
            self._retry_at = time.monotonic() + SAVE_RETRY_SECONDS

    def _obey_for(self, seconds: float) -> None:
        """Rests, and carries out any orders that come meanwhile."""
        deadline, is_first = time.monotonic() + seconds, True
        while is_first or (time.monotonic() < deadline and not self.stopping.is_set()):
            is_due = self._waiting >= self._lag or (self._waiting and self._store.is_crowded)
            wait, is_first = min(seconds, _REST_SECONDS[0]) * (not is_due), False
            try:
                order, answer = self._orders.get(timeout=wait)
            except queue.Empty:
                if is_due:
                    return
                continue
            try:
                if answer.set_running_or_notify_cancel():
                    answer.set_result(self._carry_out(order))
            except Exception as error:
                answer.set_exception(error)
                if self.saved.is_stale:  # It failed after its checkpoint.
                    self._start()

    def _carry_out(self, order: Order) -> dict[str, Any]:
        self._catch_up(order)
        learner, answer = self._learn.learner, dict[str, Any]()
        if isinstance(order, SetArms):
            self.saved.save(learner := revisions.with_arms(learner, order.arms), self._mark)
            self._go_on_from(learner, self.position)
            answer = {"arms": revisions.as_bandit(learner).arms}
        elif isinstance(order, RollBack):
            answer = self._roll_back(*order)
        elif isinstance(order, Erase):
            answer = {"rows_erased": self._erase(order.unit)}
        else:
            kept = self._pinned or self._versions.keep(self.saved, learner, self._mark, True)
            return {"policy_version": kept}
        if not self._pinned:
            self._learn.learner = self._batcher.policy.adopt(self._learn.learner)
        return answer | {"policy_version": self._batcher.policy.learner.snapshot.version}

    def _catch_up(self, order: Order) -> None:
        """After a restart it first learns what it had before, unless that is to be dropped."""
        while self.position < self._store.counts[COUNTED] and not isinstance(order, RollBack):
            if self._suspects.last:
                return
            self._turn(held=0)

    def _roll_back(self, name: str | None, pin: bool) -> dict[str, Any]:
        """The version's learner goes on from the store's present end."""
        store, present, counts = self._store, self._learn.learner, dict[str, int]()
        if name is None:
            self._versions.pin(None)
            self._pinned = None
            return {"pinned": False, "rows_dropped": 0, "corrections_dropped": 0}
        version, end = self._versions.open(name, present.settings.unit), store.counts[LAST]
        learner = revisions.with_arms_of(version.learner, present)
        if _made_with(learner) != _made_with(present):
            raise UserError(f"{name} is of a run with other settings, which has been replaced.")
        identity, since = version.mark or (None, 0)
        unlearnt = self._stored(store.decisions_between, self.position, end)
        counts["rows_dropped"] = max(present.steps + unlearnt - learner.steps, 0)
        is_ours = identity == store.counts[IDENTITY]
        counts["corrections_dropped"] = is_ours * self._stored(store.corrections_after, since)
        self.saved.replace(self._settings.run, learner, [store.counts[IDENTITY], end])
        try:
            self._versions.pin(name if pin else None)
        finally:
            self._go_on_from(learner, end, **counts)
        return {"pinned": pin, **counts}

    def _erase(self, unit: str) -> int:
        """The store goes first, so that no crash can bring the rows back into a checkpoint."""
        key = revisions.required_unit_key(unit, self._learn.learner.settings)
        for path in logs.waiting(self._settings.inbox):
            self._batcher.call(logs.take_in, self._store, path)
        erased = self._batcher.call(self._store.erase, key)
        for version in self._versions.opened(self._learn.learner.settings.unit):
            self.steps += 1
            version.replace(
                version.run, revisions.without_unit(version.learner, unit), version.mark
            )
        learner = revisions.without_unit(self._learn.learner, unit)
        self.saved.replace(self._settings.run, learner, self._mark)
        self._go_on_from(learner, self.position)
        return erased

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
        """Learning waits while the store's disk fails. No decision can be made then either."""
        while True:
            self.steps += 1
            try:
                return self._batcher.transact(function, *arguments)
            except StoreError:
                time.sleep(1)


def _made_with(learner: Learner) -> tuple[Any, ...]:
    return learner.settings.seed, [each.gin_name for each in learner.settings.sub_agents]


@contextlib.contextmanager
def _in_turn() -> Iterator[None]:
    """Many trainers at once would starve the requests. One that is stuck holds none up for long."""
    has_turn = _TURNS.acquire(timeout=_TURN_SECONDS)
    try:
        yield
    finally:
        if has_turn:
            _TURNS.release()
