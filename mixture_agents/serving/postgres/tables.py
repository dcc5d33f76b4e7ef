"""One bandit's tables, and the lease that lets one server at a time learn from them.

The server that takes the lease starts a new term. Whatever it writes as the learner, it writes in a
transaction that first locks the bandit's row at that term. Starting the next term needs the same
lock, so an earlier learner that wakes up can write nothing, whatever its own clock says.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from mixture_agents.serving.faults import DeposedError
from mixture_agents.serving.postgres import schema
from mixture_agents.serving.postgres.database import QUICK_SECONDS, Database

LEASE_SECONDS = 8.0
_LEASE = "lease = now() + make_interval(secs => $2)"
_DEPOSED = "it has lost its lease"


class Tables:
    """Any thread may use it.

    Attributes:
      is_leading: Whether this server has the lease, as far as it knows.
    """

    def __init__(self, database: Database, bandit: int) -> None:
        self.database, self.bandit, self.is_leading, self._term = database, bandit, False, -1

    def rows(self, query: str, *values: Any, seconds: float = QUICK_SECONDS) -> list[Any]:
        return self.database.rows(schema.for_bandit(query, self.bandit), *values, seconds=seconds)

    def take_lease(self) -> bool:
        """If it has run out, or is still this server's from before a fault."""
        query = f"""UPDATE mixture_bandits SET term = term + 1, {_LEASE}
            WHERE id = $1 AND (lease < now() OR term = $3) RETURNING term"""
        for (term,) in self.rows(query, self.bandit, LEASE_SECONDS, self._term):
            self._term, self.is_leading = term, True
        return self.is_leading

    def renew_lease(self, seconds: float | None = None) -> None:
        """With 0 `seconds`, another server may take it at once."""
        query = f"UPDATE mixture_bandits SET {_LEASE} WHERE id = $1 AND term = $3 RETURNING 1"
        if not self.rows(query, self.bandit, LEASE_SECONDS if seconds is None else 0.0, self._term):
            self.is_leading = False
        self.check_leading()

    def check_leading(self) -> None:
        if not self.is_leading:
            raise DeposedError(_DEPOSED)

    @contextlib.contextmanager
    def as_learner(self) -> Iterator[None]:
        """A transaction, which raises `DeposedError` unless this server's term is the latest."""
        query = "SELECT 1 FROM mixture_bandits WHERE id = $1 AND term = $2 FOR KEY SHARE"
        self.check_leading()
        with self.database.transaction():
            if not self.rows(query, self.bandit, self._term):
                self.is_leading = False
                raise DeposedError(_DEPOSED)
            yield
