"""One server's connections to PostgreSQL. No call hangs, and no message has the password.

psycopg's own pool waits for a connection without saying why, and cannot give up on a database that
has stopped answering. Requests need a quick refusal with its cause, so the pool is here.
"""

import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

import psycopg

from mixture_agents.serving.faults import StoreError
from multi_component.errors import UserError

APPLICATION = "mixture-serve"
MOST_CONNECTIONS = 7  # And one for `probe`.
QUICK_SECONDS, SLOW_SECONDS = 4, 300  # For a request's statement, and for any other.
FROZEN_SECONDS = 3  # A server that is silent for so long in a transaction loses it, and its locks.
_WATCH_SECONDS, _WAS_FROZEN = 0.2, "25P03"
# Plans are kept while a new table grows from nothing, so they must use its indexes from the start.
_SESSION = f"""
    SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'; SET lock_timeout = '10s';
    SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_bitmapscan = off; SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'"""


class _Connection(psycopg.Connection):
    """`line` is a copy of its socket, which another thread can cut whatever libpq is doing."""

    line: socket.socket | None = None

    def close(self) -> None:
        super().close()
        if self.line:
            self.line.close()


class Database:
    """Any thread may use it. Statements have the placeholders `$1`, `$2` and so on.

    Attributes:
      outage: Why the database cannot be used. Until that is cleared, all but `probe` fail at once.
    """

    def __init__(self, url: str) -> None:
        self._parameters, self.outage = _parameters(url), ""
        self._idle: list[_Connection] = []
        self._deadlines: dict[Any, float] = {}
        self._slots, self._lock = threading.Semaphore(MOST_CONNECTIONS), threading.Lock()
        self._own, self._closed = threading.local(), threading.Event()
        threading.Thread(target=self._watch, name="deadlines", daemon=True).start()

    def rows(self, query: str, *values: Any, seconds: float = QUICK_SECONDS) -> list[Any]:
        """Outside a `transaction`, the statement is committed by itself."""
        if self.outage:
            raise StoreError(self.outage)
        with self._connection() as connection:
            return self._execute(connection, query, values, seconds)

    def probe(self, query: str) -> list[Any]:
        """`rows`, which is tried even in an outage, and waits for no other call."""
        with self._connection(threading.Semaphore()) as connection:
            return self._execute(connection, query, (), QUICK_SECONDS)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """It has this thread's statements. Inside another, it is a part of that one."""
        if getattr(self._own, "connection", None):
            yield
            return
        if self.outage:
            raise StoreError(self.outage)
        with self._connection():
            self.rows("BEGIN")
            yield
            self.rows("COMMIT")

    def break_off(self, cause: str) -> None:
        """Begins an outage, and cuts every connection: a lost one could take minutes to show it."""
        with self._lock:
            idle, self._idle, self.outage = self._idle, [], cause
        for connection in idle:
            connection.close()
        self._cut(until=float("inf"))

    def close(self) -> None:
        self._closed.set()
        self.break_off("the service is stopping")

    def _execute(
        self, connection: _Connection, query: str, values: tuple[Any, ...], seconds: float
    ) -> list[Any]:
        with self._lock:
            self._deadlines[connection.line] = deadline = time.monotonic() + seconds
        try:
            cursor = connection.execute(query, values or None, binary=bool(values))
            return cursor.fetchall() if cursor.rownumber is not None else []
        except psycopg.OperationalError as error:
            if time.monotonic() < deadline:
                raise
            raise StoreError(f"the database has not answered in {seconds} seconds") from error
        finally:
            with self._lock:
                del self._deadlines[connection.line]

    @contextlib.contextmanager
    def _connection(self, slots: threading.Semaphore | None = None) -> Iterator[_Connection]:
        """After any exception it is closed, which rolls back whatever it has not committed."""
        if connection := getattr(self._own, "connection", None):
            yield connection
            return
        if not (slots := slots or self._slots).acquire(timeout=QUICK_SECONDS):
            raise StoreError("all the connections to the database are busy")
        is_sound = False
        try:
            with self._lock:
                connection = self._idle.pop() if self._idle else None
            self._own.connection = connection = connection or self._connect()
            yield connection
            is_sound = not self._closed.is_set()
        except psycopg.Error as error:
            is_lost = connection and connection.broken and error.sqlstate != _WAS_FROZEN
            cause = error.diag.message_primary or " ".join(str(error).split())
            if is_lost and not self.outage:
                self.break_off(cause)
            raise StoreError(self.outage if is_lost and self.outage else cause) from error
        finally:
            self._own.connection = None
            if connection:
                self._idle.append(connection) if is_sound else connection.close()
            slots.release()

    def _connect(self) -> _Connection:
        with contextlib.ExitStack() as stack:
            try:
                connection = _Connection.connect(
                    autocommit=True, cursor_factory=psycopg.RawCursor, **self._parameters
                )
                stack.callback(connection.close)
                connection.line = socket.socket(fileno=os.dup(connection.fileno()))
            except OSError as error:  # The process may have run out of files.
                raise StoreError(f"cannot connect to the database: {error}") from error
            self._execute(connection, _SESSION, (), QUICK_SECONDS)
            stack.pop_all()
        return connection

    def _cut(self, until: float) -> None:
        with self._lock:
            for line in (line for line, deadline in self._deadlines.items() if deadline <= until):
                with contextlib.suppress(OSError):  # It is cut already.
                    line.shutdown(socket.SHUT_RDWR)

    def _watch(self) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            self._cut(until=time.monotonic())


def _parameters(url: str) -> dict[str, Any]:
    """libpq would quote a URL that it cannot read, or take part of a password for the host."""
    try:
        if not re.fullmatch(r"postgresql://([^@/]*@)?[^@]*", url):
            raise ValueError
        given = psycopg.conninfo.conninfo_to_dict(url)
        if not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise ValueError
    except (psycopg.Error, ValueError):
        raise UserError(
            "--store cannot be read as postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE. "
            "Check the spelling of any NAME. In a password, write @ as %40, / as %2F and % as %25."
        ) from None
    ours = {"application_name": APPLICATION, "client_encoding": "utf8"}
    return {"connect_timeout": QUICK_SECONDS, "target_session_attrs": "read-write", **given, **ours}
