"""Decisions and their rewards, in SQLite. What a transaction wrote is on disk when it ends.

A decision is open until its reward comes or its window closes. It is settled once every decision
before it, and every one made at about the same time, is no longer open. Only settled decisions are
learnt from, in order, so a reward gains nothing by being quick.
"""

import contextlib
import enum
import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mixture_agents.data.table_format import DECISION, REWARD
from multi_component.errors import UserError

Record = dict[str, Any]
CONSUMED = "consumed"  # The last decision that is safe elsewhere: in a checkpoint, or in a log.
_VERSION = 1
_COHORT_SECONDS = 0.25
_KEPT_SHARE, _PRUNED_ROWS = 0.75, 256  # Of the limit on the size; and the rows deleted at once.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS decisions (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, cohort INTEGER NOT NULL,
    deadline REAL NOT NULL, reward REAL, is_default INTEGER NOT NULL DEFAULT 0,
    record TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS open_by_number ON decisions (number) WHERE reward IS NULL;
CREATE INDEX IF NOT EXISTS open_by_deadline ON decisions (deadline) WHERE reward IS NULL;
CREATE TABLE IF NOT EXISTS counts (name TEXT PRIMARY KEY, value INTEGER NOT NULL);
PRAGMA user_version = {_VERSION};
COMMIT;
"""


class Joined(enum.Enum):
    """What became of a reward. The values name their counts."""

    NEW = "rewards"
    REPEAT = "repeated_rewards"
    LATE = "late_rewards"
    UNKNOWN = "unknown_rewards"


class StoreReader:
    """May be opened in any process, while the service runs."""

    def __init__(self, folder: Path) -> None:
        path = folder / "decisions.sqlite"
        try:
            self._database = sqlite3.connect(
                path, 10, isolation_level=None, check_same_thread=False
            )
            self._version = self._one("PRAGMA user_version")
        except sqlite3.DatabaseError as error:
            raise UserError(f"Cannot open {path}: {error}.") from error
        if self._version > _VERSION:
            raise UserError(f"{path} is from a later release: upgrade mixture-agents.")

    def counts(self) -> dict[str, int]:
        return dict(self._database.execute("SELECT name, value FROM counts"))

    def settled(self, after: int, most_rows: int, most_bytes: int) -> tuple[list[Record], int]:
        """The next decisions with their rewards, and the number of the last."""
        records, size = [], 0
        query = """SELECT number, record, reward FROM decisions WHERE number > ?1 AND number <
            coalesce((SELECT min(number) FROM decisions WHERE reward IS NULL), 1e18)
            ORDER BY number LIMIT ?2"""
        self._database.execute("BEGIN")
        with self._database, contextlib.closing(self._database.cursor()) as cursor:
            end = self._one(
                """SELECT number FROM decisions WHERE number > ? AND cohort = (SELECT cohort FROM
                decisions WHERE reward IS NULL ORDER BY number LIMIT 1) ORDER BY number LIMIT 1""",
                after,
            )
            for number, text, reward in cursor.execute(query, (after, most_rows)):
                if size >= most_bytes or (end is not None and number >= end):
                    break
                records.append(json.loads(text) | {REWARD: reward})
                after, size = number, size + len(text)
        return records, after

    def close(self) -> None:
        self._database.close()

    def _one(self, query: str, *values: Any) -> Any:
        return next(iter(self._database.execute(query, values).fetchall()), [None])[0]


class Store(StoreReader):
    """The one writer. Call the methods that change it inside `transaction`."""

    def __init__(self, folder: Path, most_bytes: float) -> None:
        super().__init__(folder)
        self._pages = max(32, int(most_bytes // self._one("PRAGMA page_size")))
        self._database.executescript(
            f"""PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
            PRAGMA journal_size_limit = 8000000; PRAGMA max_page_count = {self._pages};"""
            + _SCHEMA * (not self._version)
        )

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Raises `sqlite3.Error` if the disk, or the store, is full."""
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield

    def add(self, records: Iterable[Record], now: float, window: float) -> None:
        self.count("decisions", self._insert(records, now, now + window))

    def add_settled(self, records: Iterable[Record], now: float) -> None:
        """A replica's, with their rewards. One that is here already is left out."""
        self.count("rows_from_replicas", self._insert(records, now, now))

    def join(self, decision_id: str, reward: float, now: float) -> tuple[Joined, float | None]:
        """Also returns the reward that the decision has, unless it is the default."""
        query = "SELECT number, deadline, reward, is_default FROM decisions WHERE id = ?"
        found, joined, kept = (
            self._database.execute(query, [decision_id]).fetchall(),
            Joined.UNKNOWN,
            None,
        )
        for number, deadline, earlier, is_default in found:
            if is_default or (earlier is None and deadline <= now):
                joined = Joined.LATE
            elif earlier is not None:
                joined, kept = Joined.REPEAT, earlier
            else:
                joined, kept = Joined.NEW, reward
                self._database.execute(
                    "UPDATE decisions SET reward = ? WHERE number = ?", (reward, number)
                )
        self.count(joined.value, 1)
        return joined, kept

    def close_windows(self, now: float, default_reward: float) -> None:
        query = (
            "UPDATE decisions SET reward = ?, is_default = 1 WHERE reward IS NULL AND deadline <= ?"
        )
        self.count("default_rewards", self._database.execute(query, (default_reward, now)).rowcount)

    def reopen_windows(self, deadline: float) -> None:
        """For a restart: a reward that could not be delivered meanwhile has its time again."""
        self._database.execute("UPDATE decisions SET deadline = ? WHERE reward IS NULL", [deadline])

    def prune(self) -> None:
        """Deletes the oldest consumed decisions while the store is near its limit."""
        query = """DELETE FROM decisions WHERE number IN
            (SELECT number FROM decisions WHERE number <= ? ORDER BY number LIMIT ?)"""
        while (
            self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")
            > _KEPT_SHARE * self._pages
        ):
            limits = self.counts().get(CONSUMED, 0), _PRUNED_ROWS
            if not (deleted := self._database.execute(query, limits).rowcount):
                return
            self.count("rows_pruned", deleted)

    def count(self, name: str, more: int) -> None:
        if more:
            query = "INSERT INTO counts VALUES (?, ?2) ON CONFLICT DO UPDATE SET value = value + ?2"
            self._database.execute(query, (name, more))

    def set_counts(self, counts: Mapping[str, int]) -> None:
        self._database.executemany("INSERT OR REPLACE INTO counts VALUES (?, ?)", counts.items())

    def _insert(self, records: Iterable[Record], now: float, deadline: float) -> int:
        cohort = math.floor(now / _COHORT_SECONDS)
        rows = [(r[DECISION], cohort, deadline, r.get(REWARD), json.dumps(r)) for r in records]
        query = """INSERT INTO decisions (id, cohort, deadline, reward, record)
            VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
        return self._database.executemany(query, rows).rowcount if rows else 0
