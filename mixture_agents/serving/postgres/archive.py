"""A bandit's checkpoint, its versions and its latest policy, each as one `.npz` in a row."""

import functools
import secrets
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

from mixture_agents.bandits.bandit import say
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.bandits.storage import runs, state
from mixture_agents.serving.archive import Archive, Version
from mixture_agents.serving.faults import UnknownError
from mixture_agents.serving.postgres.database import SLOW_SECONDS
from mixture_agents.serving.postgres.tables import Tables
from mixture_agents.serving.saving import Mark, SavedRun
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.trainer import Learnt
from multi_component import plain_state
from multi_component.errors import UserError
from multi_component.harness.run_directory import FORMAT_VERSION

CHECKPOINT = "checkpoint"  # The other names in `learners` are versions'.
ADD_LEARNER = (
    "INSERT INTO own.learners (state, name, time, rows, on_demand) VALUES ($1, $2, $3, $4, $5)"
)


def packed(learner: Learner, config: str, own: dict[str, Any]) -> bytes:
    """A checkpoint's `state.npz`, with what a run directory has in other files."""
    rest = {"format": FORMAT_VERSION, "config": config, "curve": learner.record.curve}
    return plain_state.dumps(state.of(learner) | {"bandit": own, **rest}, zipfile.ZIP_DEFLATED)


class RowRun(SavedRun):
    """`write` takes the bytes to replace `stored` with."""

    def __init__(self, stored: bytes, unit: str | None, write: Callable[[bytes], None]) -> None:
        found, self._write = _unpacked(stored), write
        super().__init__(functools.partial(_opened, found), found["config"], unit)

    def save(self, learner: Learner, mark: Mark) -> None:
        self._write(packed(learner, self.config, self.own(mark)))
        self.learner, self.mark = learner, mark


class PostgresArchive(Archive):
    def __init__(self, settings: ServiceSettings, tables: Tables) -> None:
        super().__init__(settings)
        self._tables = tables

    def newest(self) -> SavedRun:
        return self._open(CHECKPOINT, self._settings.unit)

    def listed(self) -> list[Version]:
        query = "SELECT name, time, rows, on_demand FROM own.learners WHERE name <> $1"
        return [Version(*row) for row in self._tables.rows(f"{query} ORDER BY 2 DESC", CHECKPOINT)]

    def pinned(self) -> str | None:
        query = "SELECT pinned FROM mixture_bandits WHERE id = $1"
        return self._tables.rows(query, self._tables.bandit)[0][0]

    def pin(self, name: str | None) -> None:
        query = "UPDATE mixture_bandits SET pinned = $2 WHERE id = $1"
        self._change(query, self._tables.bandit, name)

    def publish(self, learnt: Learnt, config: str, is_revision: bool) -> int:
        """Gives the other servers a policy, and returns the bandit's revision.

        After a new revision, no server can store a decision until it has taken up this policy.
        """
        (slim := learnt.learner.for_deciding()).record.curve = []
        stamp, stored = secrets.token_hex(8), packed(slim, config, {"position": learnt.position})
        query = """WITH put AS (INSERT INTO own.policy VALUES (true, $1, $2) ON CONFLICT (only_row)
                DO UPDATE SET stamp = excluded.stamp, state = excluded.state)
            UPDATE mixture_bandits SET revision = revision + $3 WHERE id = $4 RETURNING revision"""
        [(revision,)] = self._change(query, stamp, stored, int(is_revision), self._tables.bandit)
        return revision

    def published(self) -> Learnt:
        """The latest policy. Its table is not logged, so after a crash it is the checkpoint's."""
        query = "SELECT state FROM own.policy WHERE only_row = $1"
        for (stored,) in self._tables.rows(query, True, seconds=SLOW_SECONDS):
            learner, own, _ = _opened(_unpacked(stored), None)
            learner.features.requires_new_columns = False
            return Learnt(learner, own["position"])
        saved = self._open(CHECKPOINT, None)
        return Learnt(saved.learner, saved.mark[1] if saved.mark else 0)

    def _open(self, name: str, unit: str | None) -> SavedRun:
        query = "SELECT state FROM own.learners WHERE name = $1"
        for (stored,) in self._tables.rows(query, name, seconds=SLOW_SECONDS):
            return RowRun(stored, unit, functools.partial(self._replace, name))
        raise UnknownError(f"The database no longer has the bandit's {name}.")

    def _replace(self, name: str, stored: bytes) -> None:
        self._change("UPDATE own.learners SET state = $1 WHERE name = $2", stored, name)

    def _add(self, version: Version, saved: SavedRun, learner: Learner, mark: Mark) -> None:
        self._change(ADD_LEARNER, packed(learner, saved.config, saved.own(mark)), *version)

    def _describe(self, version: Version) -> None:
        query = "UPDATE own.learners SET time = $2, rows = $3, on_demand = $4 WHERE name = $1"
        self._change(query, *version)

    def _size_of(self, name: str) -> int:
        query = "SELECT octet_length(state) FROM own.learners WHERE name = $1"
        return self._tables.rows(query, name)[0][0]

    def _discard(self, name: str) -> None:
        self._change("DELETE FROM own.learners WHERE name = $1", name)

    def _change(self, query: str, *values: Any) -> list[Any]:
        """The term is checked last, so that a long upload holds up no election."""
        self._tables.check_leading()
        with self._tables.database.transaction():
            found = self._tables.rows(query, *values, seconds=SLOW_SECONDS)
            with self._tables.as_learner():
                return found


def _unpacked(stored: bytes) -> dict[str, Any]:
    try:
        found = plain_state.loads(stored)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError("A learner in the database is damaged: restore a backup.") from error
    if found["format"] > FORMAT_VERSION:
        raise UserError("The database's bandit is from a later release: upgrade mixture-agents.")
    return found


def _opened(found: dict[str, Any], settings: BanditSettings | None) -> runs.Opened:
    learner = runs.restored(found, lambda: found["config"], say, settings)
    learner.record.curve = [(step, row) for step, row in found["curve"]]
    return runs.Opened(learner, found["bandit"], "")
