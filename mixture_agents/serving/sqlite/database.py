"""The store's SQLite file: its schema, its locks and its size.

The service keeps the file to itself, so its write-ahead log needs no shared memory, and is safe on
a network's disk. While a reader holds the lock `.reading`, both use a plain journal instead.
"""

import contextlib
import shutil
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from mixture_agents.serving.faults import StoreError
from multi_component.errors import UserError

_VERSION, _LEAST_PAGES = 2, 32
QUICKLY_REWRITTEN_BYTES = 32_000_000
# `clock` is the service's uptime at the decision. `events` is null unless a reward had an event_id.
_SCHEMA = """
    CREATE TABLE requests (number INTEGER PRIMARY KEY, unit INTEGER, context TEXT NOT NULL);
    CREATE INDEX by_unit ON requests (unit) WHERE unit IS NOT NULL;
    CREATE TABLE decisions (
        number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, request INTEGER NOT NULL,
        clock REAL NOT NULL, record TEXT NOT NULL, reward REAL NOT NULL,
        is_default INTEGER NOT NULL, events TEXT, changed INTEGER,
        is_set_aside INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX by_change ON decisions (changed) WHERE changed IS NOT NULL;
    CREATE TABLE IF NOT EXISTS counts (name TEXT PRIMARY KEY, value INTEGER NOT NULL);"""
# Version 1 had one table, in which an open decision had no reward.
_FROM_VERSION_1 = {
    "requests": "SELECT number, NULL AS unit, record AS context FROM {table}",
    "decisions": """SELECT number, id, number AS request, 0 AS clock, '{{}}' AS record,
        coalesce(reward, {default!r}) AS reward, is_default OR reward IS NULL AS is_default,
        NULL AS events, NULL AS changed, 0 AS is_set_aside FROM {table}""",
}
_COUNTS_FROM_VERSION_1 = """
    INSERT INTO counts SELECT 'counted', value FROM counts WHERE name = 'consumed';
    INSERT INTO counts SELECT 'last', coalesce(max(seq), 0) FROM sqlite_sequence;
    INSERT INTO counts SELECT 'closed', coalesce(max(number), 0) FROM earlier WHERE is_default;"""
_ALONE = "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL"
# A lock is given up at the next read.
_SHARED = "PRAGMA journal_mode = TRUNCATE; PRAGMA locking_mode = NORMAL; PRAGMA user_version"


class Database:
    """Any thread may use it, but only one at a time.

    Args:
      folder: Where it is, or is made.
      default_reward: For the open decisions that an earlier release has left.
      is_reader: Whether it is only read. That may be in any process, while the service runs.
    """

    def __init__(self, folder: Path, default_reward: float, is_reader: bool = False) -> None:
        self._path, self._mode = folder / "decisions.sqlite", ""
        self._reading = filelock.FileLock(folder / ".reading", thread_local=False)
        try:
            self._connection = sqlite3.connect(
                self._path, timeout=10, isolation_level=None, check_same_thread=False
            )
            self.execute, self._script = self._connection.execute, self._connection.executescript
            self.execute_many = self._connection.executemany
            self.execute("PRAGMA locking_mode = EXCLUSIVE")  # Before the first read.
            (self._open_to_read if is_reader else self._open_to_write)(default_reward)
            self._page_bytes = self.one("PRAGMA page_size")
        except (sqlite3.DatabaseError, StoreError) as error:
            raise UserError(f"Cannot open {self._path}: {error}.") from error

    def one(self, query: str, *values: Any) -> Any:
        return self.rows(query, *values)[0][0]

    def rows(self, query: str, *values: Any) -> list[Any]:
        try:
            return self.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with _translated():
            self.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def admit_readers(self) -> None:
        """Call it every second or so, outside a transaction. A reader waits for that."""
        with contextlib.ExitStack() as stack, _translated():
            mode = _SHARED
            with contextlib.suppress(filelock.Timeout):
                stack.enter_context(self._reading.acquire(timeout=0))
                mode = _ALONE
            if mode != self._mode:
                self._mode = ""  # It may fail halfway.
                self._script(f"{mode}; PRAGMA synchronous = FULL")
                self._mode = mode

    def used_bytes(self) -> int:
        pages = self.one("PRAGMA page_count") - self.one("PRAGMA freelist_count")
        return pages * self._page_bytes

    def room(self, most_bytes: float) -> float:
        """The size that it may grow to. It leaves half of the free disk for checkpoints."""
        on_disk = self.one("PRAGMA page_count") * self._page_bytes
        on_disk += shutil.disk_usage(self._path.parent).free // 2
        return max(min(most_bytes, on_disk), _LEAST_PAGES * self._page_bytes)

    def scrub(self, is_thorough: bool = False) -> None:
        """Call it outside a transaction, to leave no copy of what has been deleted.

        That is overwritten, but the log has older pages. And a row that has moved to another page,
        as a neighbour of one that was deleted or has grown, may have left a copy in free space.
        """
        with _translated():
            if is_thorough or self.used_bytes() < QUICKLY_REWRITTEN_BYTES:
                self.execute("VACUUM")
            self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        self._connection.close()
        self._reading.release()

    def _open_to_read(self, default: float) -> None:
        self._reading.acquire()
        self._script(_SHARED)
        for name, query in _FROM_VERSION_1.items() if self._version() == 1 else ():
            query = query.format(table="main.decisions", default=default)
            self.execute(f"CREATE TEMP VIEW {name} AS {query}")

    def _open_to_write(self, default: float) -> None:
        self.admit_readers()
        Path(f"{self._path}-shm").unlink(missing_ok=True)  # An earlier release's, after a crash.
        self._script("PRAGMA journal_size_limit = 8000000; PRAGMA secure_delete = ON")
        if (version := self._version()) == _VERSION:
            return
        steps = _SCHEMA
        if version == 1:
            steps = f"ALTER TABLE decisions RENAME TO earlier; {steps}"
            for name, query in _FROM_VERSION_1.items():
                steps += f"INSERT INTO {name} {query.format(table='earlier', default=default)};"
            steps += f"{_COUNTS_FROM_VERSION_1} DROP TABLE earlier;"
        self._script(f"BEGIN IMMEDIATE; {steps} PRAGMA user_version = {_VERSION}; COMMIT")
        self.scrub(is_thorough=True)

    def _version(self) -> int:
        if (version := self.one("PRAGMA user_version")) > _VERSION:
            raise UserError(f"{self._path} is from a later release: upgrade mixture-agents.")
        return version


def lacks_default_rewards(folder: Path) -> bool:
    """Whether that folder has a store of version 1, by the `user_version` in the file's header."""
    with contextlib.suppress(FileNotFoundError), (folder / "decisions.sqlite").open("rb") as file:
        return int.from_bytes(file.read(64)[60:]) < 2
    return False


@contextlib.contextmanager
def held(folder: Path, other: str) -> Iterator[None]:
    """Keeps others out of a folder. `other` names who may be using it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / ".lock", timeout=0, thread_local=False).acquire()
    except filelock.Timeout:
        raise UserError(
            f"{folder} is in use by {other}: stop that first. Several servers need "
            "--store=postgresql://..."
        ) from None
    with lock:
        yield


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(str(error)) from error
