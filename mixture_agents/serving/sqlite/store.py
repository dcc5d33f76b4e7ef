"""The store of a service that has only one server."""

import contextlib
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from mixture_agents.data.table_format import DECISION, REWARD
from mixture_agents.serving import rewards
from mixture_agents.serving.rewards import Joined, Reward
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.sqlite.database import Database
from mixture_agents.serving.store import CLOSED, IDENTITY, LAST, Counts, Request, Row, Store, Taught

UPTIME = "uptime_ms"
_PRUNED_ROWS = 32  # At a time.


class SqliteStore(Store):
    """One process writes. `close` it in the end.

    Args:
      settings: Give its folder, its limit, the window and the default reward.
      clock: Gives seconds, from any origin.
      is_reader: Whether only `records` and `counts` are used. That may be in any process.
    """

    def __init__(
        self,
        settings: ServiceSettings,
        clock: Callable[[], float] = time.monotonic,
        is_reader: bool = False,
    ) -> None:
        super().__init__(settings, lambda: clock() - origin)
        self._database = Database(settings.store_folder, settings.default_reward, is_reader)
        self.close, self.counts = self._database.close, Counts(dict(self.table("counts")))
        origin = clock() - self.counts[UPTIME] / 1e3
        self._read = self.counts[LAST]  # No trainer has had a later decision.
        self._room = self._database.room(self._room)
        if not (is_reader or self.counts[IDENTITY]):
            self.note({IDENTITY: secrets.randbits(62)})

    def table(self, name: str) -> Iterator[Any]:
        """Every row as it is stored. Nothing else may use the store meanwhile."""
        return self._database.execute(f"SELECT * FROM {name}")

    def add(self, requests: Sequence[Request], revision: int = 0) -> None:
        if requests:
            with self._transaction() as counts:
                self._insert(counts, requests)
                self._prune(counts, _PRUNED_ROWS)
                self._check_room()

    def merge(self, requests: Iterable[Request]) -> None:
        """Decisions with their rewards. Of one that is here already, only a reward is taken."""
        query = "SELECT number, reward, is_default FROM decisions WHERE id = ?"
        with self._transaction() as counts:
            for context, decisions in requests:
                unknown = []
                for each in {each[DECISION]: each for each in decisions}.values():
                    if not (found := self._rows(query, each[DECISION])):
                        unknown.append(each)
                    elif found[0][2] and found[0][1] != each[REWARD]:
                        self._set_reward(counts, found[0][0], found[0][1], {"": each[REWARD]})
                self._insert(counts, [Request(context, unknown)] * bool(unknown))

    def join(self, given: Sequence[Reward]) -> list[tuple[Joined, float]]:
        with self._transaction() as counts:
            return [self._join(counts, each) for each in given]

    def changes(
        self, after: int, taught: Taught, until: float = math.inf, held: int = 0
    ) -> tuple[list[Row], int]:
        with self._lock:
            rows, end = super().changes(after, taught, until, held)
            self._read = max(self._read, end)
        return rows, end

    def tidy(self) -> None:
        with self._lock:
            self._database.admit_readers()
            with self._transaction() as counts:
                self._room = self._database.room(self._settings.max_disk_mb * 1e6)
                self._close_windows(counts)
                self._prune(counts, _PRUNED_ROWS)
                # A crash lengthens windows by the time since the last write, so by at most 1%.
                is_due = self._uptime() - counts[UPTIME] / 1e3 > self._settings.reward_window / 100
                counts["heartbeats"] += is_due and counts[CLOSED] < counts[LAST]
            self._check_room(is_lasting=True)

    def _rows(self, query: str, *values: Any) -> list[Any]:
        with self._lock:
            return self._database.rows(query.replace("own.", ""), *values)

    def _delete(self, counts: Counts, rows: str, *values: Any) -> int:
        self._rows(f"DELETE FROM {rows}", *values)
        return self._one("SELECT changes()")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Counts]:
        with self._lock:
            with self._database.transaction():
                yield (counts := self.counts.copy())
                if counts.items() - self.counts.items():
                    counts[UPTIME] = math.ceil(1e3 * self._uptime())
                    changed = counts.items() - self.counts.items()
                    self._database.execute_many("REPLACE INTO counts VALUES (?, ?)", changed)
            self.counts = counts

    def _used_bytes(self, counts: Counts) -> float:
        return self._database.used_bytes()

    def _scrub(self, is_thorough: bool = False) -> None:
        with self._lock:
            self._database.scrub(is_thorough)

    def _insert(self, counts: Counts, requests: Iterable[Request]) -> None:
        contexts, rows = self._numbered(requests, counts[LAST])
        query = "INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, 0)"
        default = self._settings.default_reward
        self._database.execute_many("INSERT INTO requests VALUES (?, ?, ?)", contexts)
        self._database.execute_many(query, ((*row, row[-1] == default) for row in rows))
        counts.update({LAST: len(rows), "decisions": len(rows)})

    def _join(self, counts: Counts, given: Reward) -> tuple[Joined, float]:
        query = "SELECT number, clock, reward, is_default, events FROM decisions WHERE id = ?"
        joined = Joined.UNKNOWN
        events: Mapping[str, float] = {}
        for number, clock, reward, *stored in self._rows(query, given.decision_id):
            is_open = number > counts[CLOSED] and clock > self._closing_time
            joined, events = rewards.joined(rewards.events_of(reward, *stored), given, is_open)
            if joined in (Joined.NEW, Joined.CHANGED):
                self._set_reward(counts, number, reward, events)
        counts[joined.value] += 1
        return joined, rewards.total(events)

    def _set_reward(
        self, counts: Counts, number: int, before: float, events: Mapping[str, float]
    ) -> None:
        query = "UPDATE decisions SET reward = ?, is_default = 0, events = ? WHERE number = ?"
        self._rows(query, reward := rewards.total(events), rewards.as_text(events), number)
        if reward != before and number <= self._read:
            counts[LAST] += 1
            self._rows("UPDATE decisions SET changed = ? WHERE number = ?", counts[LAST], number)
