"""Puts a bandit into the database, new or from a run directory, and writes one out as a run."""

import itertools
import json
import secrets
from collections.abc import Callable, Iterable
from typing import Any

from mixture_agents.bandits import bandit as bandits
from mixture_agents.bandits.storage import gin_text
from mixture_agents.serving import revisions
from mixture_agents.serving.batches import BatchLearner
from mixture_agents.serving.postgres import schema
from mixture_agents.serving.postgres.archive import ADD_LEARNER, CHECKPOINT, PostgresArchive, packed
from mixture_agents.serving.postgres.database import SLOW_SECONDS, Database
from mixture_agents.serving.postgres.store import (
    ADD_TO_COUNTS,
    BYTES,
    DECISION_BYTES,
    REQUEST_BYTES,
    PostgresStore,
)
from mixture_agents.serving.postgres.tables import Tables
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.sqlite import upgrade
from mixture_agents.serving.sqlite.archive import FolderArchive
from mixture_agents.serving.sqlite.home import FolderHome, own_store
from mixture_agents.serving.sqlite.store import UPTIME, SqliteStore
from mixture_agents.serving.store import IDENTITY, LAST, MOST_BYTES, Counts, Taught
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

_COLUMNS = {
    "requests": "number unit context size",
    "decisions": (
        "number id request clock record reward is_default events changed is_set_aside size"
    ),
}


class TakenError(UserError):
    pass


def create(database: Database, settings: ServiceSettings, arms: Any, unit: str | None) -> bool:
    """Returns False if the database has a bandit of that name."""
    learner = bandits.learner_of(bandits.Bandit(arms, unit=unit, **settings.rules))
    stored = packed(learner, gin_text.write(learner.settings), {})
    with schema.changing(database):
        if bandit := schema.add_bandit(database, settings.name):
            _start(Tables(database, bandit), stored, _new_counts())
    return bool(bandit)


def move_in(database: Database, settings: ServiceSettings, clock: Callable[[], float]) -> str:
    """All or nothing. Returns what to say."""
    named = [settings.named(name) for name in sorted(FolderHome(settings).names())]
    with schema.changing(database):
        database.rows("SET LOCAL idle_in_transaction_session_timeout = '5min'")  # To read a run.
        decisions = sum(_move_one(database, own, clock) for own in (settings, *named))
    others = f", and {len(named)} named bandits" * bool(named)
    return f"Copied {settings.run.root} into the database, with {decisions:,} decisions{others}."


def write_run(settings: ServiceSettings, tables: Tables, run: RunDirectory, is_whole: bool) -> int:
    """It learns the rows that the checkpoint lacks, as the trainer would. Returns its rows."""
    if run.is_run:
        raise UserError(f"{run.root} already holds a run: choose another folder.")
    store, archive = PostgresStore(settings, tables, lambda: 0.0), PostgresArchive(settings, tables)
    end, pruned = store.end(), None
    while pruned != store.counts["rows_pruned"]:  # Rows may go unread, into a later checkpoint.
        pruned, saved = store.counts["rows_pruned"], archive.newest()
        learn, taught, position = BatchLearner(saved.learner), Taught(), (saved.mark or [0, 0])[1]
        while position < end:
            rows, position = store.changes(position, taught, end)
            learn(rows)
            store.refresh()
    learner = learn.learner
    saved.write_to(run, learner, None, set(), is_whole=is_whole)
    return learner.steps


def _move_one(database: Database, settings: ServiceSettings, clock: Callable[[], float]) -> int:
    if not (bandit := schema.add_bandit(database, settings.name)):
        raise TakenError("The database already has a bandit: give an empty one, or another schema.")
    tables = Tables(database, bandit)
    if not settings.run.serving.is_dir():
        return _copy_learners(tables, settings, _new_counts(), 0)
    if not any(settings.store_folder.glob("*.sqlite")):
        raise UserError(
            f"{settings.run.root} has been served, but {settings.store_folder} has no decisions: "
            "give that service's --store as --sqlite_store."
        )
    with own_store(settings) as store:
        upgrade.take_in(store, settings)
        counts = Counts({n: v for n, v in store.counts.items() if n not in (LAST, UPTIME)})
        counts[BYTES] = _copy_rows(tables, store, clock() - store.counts[UPTIME] / 1e3)
        return _copy_learners(tables, settings, counts, store.counts[LAST])


def _copy_learners(tables: Tables, settings: ServiceSettings, counts: Counts, last: int) -> int:
    """`last` is the store's last place. Returns how many decisions the database has."""
    archive = FolderArchive(settings)
    saved = archive.newest()
    learner = revisions.with_rules(saved.with_curve(saved.learner), settings.rules)
    mark = [counts[IDENTITY], saved.position_in(counts)]
    _start(tables, packed(learner, saved.config, saved.own(mark)), counts)
    last = max(last, mark[1])  # The store may be an older copy than the checkpoint.
    tables.rows("SELECT setval('own.places', $1, false)", last + 1)
    for version in archive.listed():
        kept = archive.open(version.policy_version, None)
        stored = packed(kept.learner, kept.config, kept.own(kept.mark))
        tables.rows(ADD_LEARNER, stored, *version, seconds=SLOW_SECONDS)
    query = "UPDATE mixture_bandits SET pinned = $2 WHERE id = $1"
    tables.rows(query, tables.bandit, archive.pinned())
    return tables.rows("SELECT count(*) FROM own.decisions", seconds=SLOW_SECONDS)[0][0]


def _start(tables: Tables, checkpoint: bytes, counts: Counts) -> None:
    tables.rows(ADD_LEARNER, checkpoint, CHECKPOINT, None, None, None, seconds=SLOW_SECONDS)
    tables.rows(ADD_TO_COUNTS, json.dumps(counts))


def _new_counts() -> Counts:
    return Counts({IDENTITY: secrets.randbits(62)})


def _copy_rows(tables: Tables, store: SqliteStore, later: float) -> int:
    """Each keeps its place, and what is left of its window. Returns their size."""
    requests = ((*row, len(row[2]) + REQUEST_BYTES) for row in store.table("requests"))
    decisions = (
        (*row[:3], row[3] + later, *row[4:], len(row[4]) + DECISION_BYTES)
        for row in store.table("decisions")
    )
    return _copy(tables, "requests", requests) + _copy(tables, "decisions", decisions)


def _copy(tables: Tables, name: str, rows: Iterable[Any]) -> int:
    query = f"INSERT INTO own.{name} SELECT * FROM json_populate_recordset(NULL::own.{name}, $1)"
    columns, size = _COLUMNS[name].split(), 0

    def part_of(row: Any) -> int:
        nonlocal size
        size += row[-1]
        return size // MOST_BYTES

    for _, part in itertools.groupby(rows, part_of):
        records = [dict(zip(columns, row, strict=True)) for row in part]
        tables.rows(query, json.dumps(records), seconds=SLOW_SECONDS)
    return size
