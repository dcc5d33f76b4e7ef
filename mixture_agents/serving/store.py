"""Decisions and their rewards, in SQLite. What a transaction wrote is on disk when it ends.

A decision is open until its reward comes or its window closes. It is settled once every decision
before it, and every one made at about the same time, is no longer open. Only settled decisions are
learnt from, in order, so a reward gains nothing by being quick.

The service keeps the file to itself, so its write-ahead log needs no shared memory, and is safe on
a network's disk. While a reader holds the lock `.reading`, both use a plain journal instead.
"""

import contextlib
import enum
import functools
import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from mixture_agents.data.table_format import DECISION, REWARD
from mixture_agents.serving.suspects import Suspects
from multi_component.errors import UserError

Record = dict[str, Any]
CONSUMED = "consumed"  # The last decision that is safe elsewhere: in a checkpoint, or in a log.
COUNTED = "counted"  # The last decision that the trainer's counts include.
LAST = 2**62  # After any decision's number.
_COHORT_SECONDS = 0.25
# Of the limit on the size. The rest is for rewards, so that a full store can still close windows.
_KEPT_SHARE, _FULL_SHARE = 0.75, 0.9
_PRUNED_ROWS, _KEPT_CHECKPOINTS = 32, 2
# Each takes the store to the next version.
_MIGRATIONS = (
    """CREATE TABLE decisions (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, cohort INTEGER NOT NULL,
        deadline REAL NOT NULL, reward REAL, is_default INTEGER NOT NULL DEFAULT 0,
        record TEXT NOT NULL);
    CREATE INDEX open_by_number ON decisions (number) WHERE reward IS NULL;
    CREATE INDEX open_by_deadline ON decisions (deadline) WHERE reward IS NULL;
    CREATE TABLE counts (name TEXT PRIMARY KEY, value INTEGER NOT NULL);""",
    # Earlier decisions have no request: their records keep their contexts.
    f"""CREATE TABLE requests (number INTEGER PRIMARY KEY, context TEXT NOT NULL);
    ALTER TABLE decisions ADD COLUMN request INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE decisions ADD COLUMN is_set_aside INTEGER NOT NULL DEFAULT 0;
    CREATE TABLE checkpoints (policy_version TEXT NOT NULL UNIQUE, consumed INTEGER NOT NULL);
    INSERT INTO counts SELECT '{COUNTED}', value FROM counts WHERE name = '{CONSUMED}';""",
)
_ALONE = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL"
# A lock is given up at the next read.
_SHARED = "PRAGMA journal_mode = TRUNCATE; PRAGMA locking_mode = NORMAL; PRAGMA user_version"
_READING_VERSION_1 = """CREATE TEMP VIEW decisions AS
    SELECT *, 0 AS request, 0 AS is_set_aside FROM main.decisions"""


class Joined(enum.Enum):
    """What became of a reward. The values name their counts."""

    NEW = "rewards"
    REPEAT = "repeated_rewards"
    LATE = "late_rewards"
    UNKNOWN = "unknown_rewards"


class StoreFullError(sqlite3.OperationalError):
    """The store has reached its limit, and has nothing that it may delete."""


class Request(NamedTuple):
    """A context, and the decision for each of its positions."""

    context: Record
    decisions: list[Record]


class Row(NamedTuple):
    """A decision that has its reward. `context` and `decision` are JSON objects."""

    number: int
    context: str
    decision: str
    reward: float
    is_set_aside: bool


def as_records(rows: Iterable[Row]) -> list[Record]:
    """As the rows of a log. Those of one request share its lists."""
    context = functools.lru_cache(1)(json.loads)
    return [context(r.context) | json.loads(r.decision) | {REWARD: r.reward} for r in rows]


class StoreReader:
    """May be opened in any process, while the service runs."""

    def __init__(self, folder: Path) -> None:
        path, self._reading = folder / "decisions.sqlite", filelock.FileLock(folder / ".reading")
        try:
            self._database = sqlite3.connect(
                path, timeout=10, isolation_level=None, check_same_thread=False
            )
            self._database.execute("PRAGMA locking_mode = EXCLUSIVE")  # Before the first read.
            self._open(path)
        except sqlite3.DatabaseError as error:
            raise UserError(f"Cannot open {path}: {error}.") from error

    def read_counts(self) -> dict[str, int]:
        return dict(self._database.execute("SELECT name, value FROM counts"))

    def settled(
        self, after: int, most_rows: int, most_bytes: float, until: int | None = None
    ) -> list[Row]:
        """The next settled decisions; or, up to `until`, the next that have their rewards."""
        query = """SELECT number, request, record, reward, is_set_aside, cohort IS
            (SELECT cohort FROM decisions WHERE reward IS NULL ORDER BY number LIMIT 1)
            FROM decisions WHERE number > ? AND number <= ? ORDER BY number"""
        rows, size, context = list[Row](), 0, functools.lru_cache(1)(self._context)
        limits = after, LAST if until is None else until
        with contextlib.closing(self._database.execute(query, limits)) as found:
            for number, request, text, reward, is_set_aside, waits in found:
                if len(rows) >= most_rows or size >= most_bytes or (waits and until is None):
                    break
                if reward is not None:
                    rows.append(Row(number, context(request), text, reward, bool(is_set_aside)))
                    size += len(rows[-1].context) + len(text)
        return rows

    def close(self) -> None:
        self._database.close()
        self._reading.release()

    def _open(self, path: Path) -> None:
        self._reading.acquire()
        self._database.executescript(_SHARED)
        if self._version(path) == 1:
            self._database.execute(_READING_VERSION_1)

    def _version(self, path: Path) -> int:
        if (version := self._one("PRAGMA user_version")) > len(_MIGRATIONS):
            raise UserError(f"{path} is from a later release: upgrade mixture-agents.")
        return version

    def _context(self, request: int) -> str:
        query = "SELECT context FROM requests WHERE number = ?"
        return self._one(query, request) if request else "{}"

    def _one(self, query: str, *values: Any) -> Any:
        return next(iter(self._database.execute(query, values).fetchall()), [None])[0]


class Store(StoreReader):
    """The one writer. Call the methods that change it inside `transaction`.

    Args:
      folder: Where it is, or is made.
      most_bytes: The limit on its size.

    Attributes:
      counts: As of the last transaction. Any thread may read them.
      is_crowded: Whether it would delete more decisions, if they were consumed.
    """

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._most_bytes, self._mode = most_bytes, ""
        super().__init__(folder)
        self._pages = max(32, most_bytes // self._one("PRAGMA page_size"))
        self.counts, self.is_crowded, self._has_refused = self.read_counts(), False, False

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Raises `sqlite3.Error` if the disk, or the store, is full."""
        self._database.execute("BEGIN IMMEDIATE")
        with self._database:
            yield
            counts = self.read_counts()
        self.counts = counts

    def admit_readers(self) -> None:
        """Call it every second or so, outside a transaction. A reader waits for that."""
        with contextlib.ExitStack() as stack:
            mode = _SHARED
            with contextlib.suppress(filelock.Timeout):
                stack.enter_context(self._reading.acquire(timeout=0))
                mode = _ALONE
            if mode != self._mode:
                self._mode = ""  # It may fail halfway.
                self._database.executescript(f"{mode}; PRAGMA synchronous = FULL")
                self._mode = mode

    def add(self, requests: Iterable[Request], now: float, window: float) -> None:
        self.count({"decisions": self._insert(requests, now, now + window)})
        self.prune()
        self._has_refused = self._used() > _FULL_SHARE
        self.check_room()

    def add_settled(self, requests: Iterable[Request], now: float) -> None:
        """A replica's, with their rewards. A decision that is here already is left out."""
        self.check_room()  # Beforehand, or a small store could never take a large log.
        self.count({"rows_from_replicas": self._insert(requests, now, now)})

    def check_room(self) -> None:
        """Raises from when it is full until it has got back to its usual size."""
        if self._used() > (_KEPT_SHARE if self._has_refused else _FULL_SHARE):
            raise StoreFullError(
                f"its {self._most_bytes / 1e6:g} MB are full of decisions that are still open, or "
                "in no checkpoint yet. Raise --max_disk_mb, or shorten --reward_window"
            )
        self._has_refused = False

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
        self.count({joined.value: 1})
        return joined, kept

    def close_windows(self, now: float, default_reward: float) -> None:
        query = (
            "UPDATE decisions SET reward = ?, is_default = 1 WHERE reward IS NULL AND deadline <= ?"
        )
        closed = self._database.execute(query, (default_reward, now)).rowcount
        self.count({"default_rewards": closed})

    def reopen_windows(self, deadline: float) -> None:
        """For a restart: a reward that could not be delivered meanwhile has its time again."""
        self._database.execute("UPDATE decisions SET deadline = ? WHERE reward IS NULL", [deadline])

    def open_decisions(self) -> int:
        return self._one("SELECT count(*) FROM decisions WHERE reward IS NULL")

    @property
    def suspects(self) -> Suspects:
        return Suspects(*(self.counts.get(f"suspects_{name}", 0) for name in Suspects._fields))

    def note_suspects(self, suspects: Suspects) -> None:
        for name, value in suspects._asdict().items():
            self.set_count(f"suspects_{name}", value)

    def set_aside(self, number: int) -> str:
        """Marks a decision as never to be learnt, and returns its id."""
        self._database.execute("UPDATE decisions SET is_set_aside = 1 WHERE number = ?", [number])
        self.count({"rows_set_aside": 1})
        self.note_suspects(Suspects())
        return self._one("SELECT id FROM decisions WHERE number = ?", number)

    def note_learnt(self, last: int, counts: Mapping[str, int]) -> None:
        """The decisions up to that one are learnt, and add those counts."""
        self.count(counts)
        self.set_count(COUNTED, last)

    def note_checkpoint(self, policy_version: str, consumed: int) -> None:
        """The run's newest checkpoint has that policy, and the decisions up to that one."""
        self._database.execute("REPLACE INTO checkpoints VALUES (?, ?)", (policy_version, consumed))
        query = """DELETE FROM checkpoints WHERE rowid NOT IN
            (SELECT rowid FROM checkpoints ORDER BY rowid DESC LIMIT ?)"""
        self._database.execute(query, [_KEPT_CHECKPOINTS])
        self.set_count(CONSUMED, consumed)

    def consumed_by(self, policy_version: str) -> int | None:
        """The last decision in the checkpoint of that policy, if it is one of the latest."""
        query = "SELECT consumed FROM checkpoints WHERE policy_version = ?"
        return self._one(query, policy_version)

    def pruned_after(self, number: int) -> int:
        """How many of the decisions after that one have been deleted."""
        first = self._one("SELECT min(number) FROM decisions") or self.counts.get(COUNTED, 0) + 1
        return max(0, first - 1 - number)

    def prune(self) -> None:
        """Deletes the oldest consumed decisions while the store is near its limit."""
        decisions = """DELETE FROM decisions WHERE number IN
            (SELECT number FROM decisions WHERE number <= ? ORDER BY number LIMIT ?)"""
        requests = """DELETE FROM requests WHERE number <
            coalesce((SELECT request FROM decisions ORDER BY number LIMIT 1), ?)"""
        limits = self.counts.get(CONSUMED, 0), _PRUNED_ROWS
        while self._used() > _KEPT_SHARE and (
            deleted := self._database.execute(decisions, limits).rowcount
        ):
            self._database.execute(requests, [LAST])
            self.count({"rows_pruned": deleted})
        self.is_crowded = self._used() > _KEPT_SHARE

    def count(self, more: Mapping[str, int]) -> None:
        query = """INSERT INTO counts VALUES (?, ?)
            ON CONFLICT (name) DO UPDATE SET value = value + excluded.value"""
        self._database.executemany(query, [each for each in more.items() if each[1]])

    def set_count(self, name: str, value: int) -> None:
        self._database.execute("REPLACE INTO counts VALUES (?, ?)", (name, value))

    def _open(self, path: Path) -> None:
        self.admit_readers()
        Path(f"{path}-shm").unlink(missing_ok=True)  # An earlier release's, after a crash.
        version, script = self._version(path), "PRAGMA journal_size_limit = 8000000;"
        if steps := "".join(_MIGRATIONS[version:]):
            script += f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {len(_MIGRATIONS)}; COMMIT;"
        self._database.executescript(script)

    def _used(self) -> float:
        """The share of the limit."""
        return (self._one("PRAGMA page_count") - self._one("PRAGMA freelist_count")) / self._pages

    def _insert(self, requests: Iterable[Request], now: float, deadline: float) -> int:
        cohort, added = math.floor(now / _COHORT_SECONDS), 0
        query = """INSERT INTO decisions (id, cohort, deadline, reward, record, request)
            VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO NOTHING"""
        for context, decisions in requests:
            number = self._database.execute(
                "INSERT INTO requests (context) VALUES (?)", [json.dumps(context)]
            ).lastrowid
            rows = [
                (d[DECISION], cohort, deadline, d.get(REWARD), json.dumps(d), number)
                for d in decisions
            ]
            if not (new := self._database.executemany(query, rows).rowcount):
                self._database.execute("DELETE FROM requests WHERE number = ?", [number])
            added += new
        return added
