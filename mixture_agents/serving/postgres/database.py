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
MOST_CONNECTIONS = 8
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


class Database:
    """Any thread may use it. Statements have the placeholders `$1`, `$2` and so on.

    Attributes:
      outage: Why the database could not be reached. Until a `probe` succeeds, calls fail at once.
    """

    def __init__(self, url: str) -> None:
        self._parameters, self.outage = _parameters(url), ""
        self._idle: list[psycopg.Connection] = []
        self._deadlines: dict[socket.socket, float] = {}
        self._slots, self._lock = threading.Semaphore(MOST_CONNECTIONS), threading.Lock()
        self._own, self._closed = threading.local(), threading.Event()
        threading.Thread(target=self._watch, name="deadlines", daemon=True).start()

    def rows(self, query: str, *values: Any, seconds: float = QUICK_SECONDS) -> list[Any]:
        """Outside a `transaction`, the statement is committed by itself."""
        if self.outage:
            raise StoreError(self.outage)
        return self._rows(query, values, seconds)

    def probe(self, query: str, *values: Any) -> list[Any]:
        """`rows`, which is tried even in an outage, and ends it."""
        found, self.outage = self._rows(query, values, QUICK_SECONDS), ""
        return found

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

    def close(self) -> None:
        self._closed.set()
        self._break_off("The service is stopping")

    def _rows(self, query: str, values: tuple[Any, ...], seconds: float) -> list[Any]:
        with self._connection() as connection:
            return self._execute(connection, query, values, seconds)

    def _execute(
        self, connection: psycopg.Connection, query: str, values: tuple[Any, ...], seconds: float
    ) -> list[Any]:
        with socket.socket(fileno=os.dup(connection.fileno())) as line:
            with self._lock:
                self._deadlines[line] = deadline = time.monotonic() + seconds
            try:
                cursor = connection.execute(query, values or None, binary=bool(values))
                return cursor.fetchall() if cursor.rownumber is not None else []
            except psycopg.OperationalError as error:
                if time.monotonic() < deadline:
                    raise
                raise StoreError(f"the database has not answered in {seconds} seconds") from error
            finally:
                with self._lock:
                    del self._deadlines[line]

    @contextlib.contextmanager
    def _connection(self) -> Iterator[psycopg.Connection]:
        """After any exception it is closed, which rolls back whatever it has not committed."""
        if connection := getattr(self._own, "connection", None):
            yield connection
            return
        if not self._slots.acquire(timeout=QUICK_SECONDS):
            raise StoreError("all the connections to the database are busy")
        is_sound = False
        try:
            with self._lock:
                connection = self._idle.pop() if self._idle else None
            if not connection:
                connection = psycopg.connect(
                    autocommit=True, cursor_factory=psycopg.RawCursor, **self._parameters
                )
                self._execute(connection, _SESSION, (), QUICK_SECONDS)
            self._own.connection = connection
            yield connection
            is_sound = not self._closed.is_set()
        except psycopg.Error as error:
            cause = error.diag.message_primary or " ".join(str(error).split())
            if not connection:
                self.outage = cause
            elif connection.broken and error.sqlstate != _WAS_FROZEN:
                self._break_off(cause)
            raise StoreError(cause) from error
        except StoreError as error:
            if connection and connection.broken:
                self._break_off(str(error))
            raise
        finally:
            self._own.connection = None
            if connection:
                self._idle.append(connection) if is_sound else connection.close()
            self._slots.release()

    def _break_off(self, cause: str) -> None:
        """The other connections are probably lost too, and could take minutes to show it."""
        with self._lock:
            idle, self._idle, self.outage = self._idle, [], cause
        for connection in idle:
            connection.close()
        self._cut(until=float("inf"))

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
            "--store cannot be read as postgresql://USER:PASSWORD@HOST:PORT/DATABASE. In a name or "
            "a password, write @ as %40, / as %2F and % as %25; or give the password in PGPASSWORD."
        ) from None
    ours = {"application_name": APPLICATION, "client_encoding": "utf8"}
    return {"connect_timeout": QUICK_SECONDS, **given, **ours}
