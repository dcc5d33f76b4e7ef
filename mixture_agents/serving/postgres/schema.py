"""The tables, in the connection's own schema. Their names all start with `mixture_`."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from mixture_agents.serving.postgres.database import SLOW_SECONDS, Database
from multi_component.errors import UserError

_LOCK = 0x6D6978  # An advisory lock, for changes to the schema.


class Migration(NamedTuple):
    """Statements to run once, and statements to run for each bandit, whose tables are `own.`."""

    shared: str
    own: str


# The schema's version is the number of these that have been run. Append, and never edit.
MIGRATIONS = [
    Migration(
        shared="""
        CREATE TABLE mixture_service (version int NOT NULL, uptime float8 NOT NULL DEFAULT 0,
            beat timestamptz NOT NULL DEFAULT now());
        INSERT INTO mixture_service VALUES (0);
        CREATE TABLE mixture_bandits (
            id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name text NOT NULL UNIQUE,
            term bigint NOT NULL DEFAULT 0, lease timestamptz NOT NULL DEFAULT '-infinity',
            revision bigint NOT NULL DEFAULT 0, pinned text, UNIQUE (id, term));
        -- Takes so many consecutive places, and returns the one before them. Its lock does not
        -- wait for the commit.
        CREATE FUNCTION mixture_take(places regclass, wanted int) RETURNS bigint AS $$
        DECLARE last bigint;
        BEGIN
            IF wanted = 0 THEN RETURN 0; END IF;
            PERFORM pg_advisory_lock(places::oid::int, -1);
            last := setval(places, nextval(places) + wanted - 1);
            PERFORM pg_advisory_unlock(places::oid::int, -1);
            RETURN last - wanted;
        END $$ LANGUAGE plpgsql""",
        own="""
        CREATE SEQUENCE own.places;
        CREATE TABLE own.requests (
            number bigint PRIMARY KEY, unit bigint, context text NOT NULL, size int NOT NULL);
        CREATE INDEX ON own.requests (unit, number) WHERE unit IS NOT NULL;
        CREATE TABLE own.decisions (
            number bigint PRIMARY KEY, id text COLLATE "C" NOT NULL UNIQUE, request bigint NOT NULL,
            clock float8 NOT NULL, record text NOT NULL, reward float8 NOT NULL,
            is_default int NOT NULL DEFAULT 1, events text, changed bigint,
            is_set_aside int NOT NULL DEFAULT 0, size int NOT NULL);
        CREATE INDEX ON own.decisions (changed) WHERE changed IS NOT NULL;
        CREATE TABLE own.counts (shard int, name text COLLATE "C", value bigint NOT NULL,
            PRIMARY KEY (shard, name)) WITH (fillfactor = 10);
        CREATE TABLE own.orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
            made timestamptz NOT NULL DEFAULT now(), given text, answer text,
            is_taken bool NOT NULL DEFAULT false);
        CREATE TABLE own.learners (name text PRIMARY KEY, state bytea NOT NULL,
            time float8, rows bigint, on_demand bool);
        CREATE UNLOGGED TABLE own.policy (
            only_row bool PRIMARY KEY DEFAULT true, stamp text NOT NULL, state bytea NOT NULL);
        ALTER TABLE own.learners ALTER state SET STORAGE EXTERNAL;
        ALTER TABLE own.policy ALTER state SET STORAGE EXTERNAL""",
    )
]


@functools.lru_cache(256)
def for_bandit(query: str, bandit: int) -> str:
    """With that bandit's tables, and PostgreSQL's placeholders for SQLite's."""
    return re.sub(r"\?(?=\d)", "$", query.replace("own.", f"mixture_{bandit}_"))


@contextlib.contextmanager
def changing(database: Database) -> Iterator[None]:
    """A transaction in which the schema is up to date, and no other server changes it."""
    with database.transaction():
        database.rows("SET LOCAL lock_timeout = 0")
        database.rows("SELECT pg_advisory_xact_lock($1)", _LOCK, seconds=10 * SLOW_SECONDS)
        for number in range(version(database), len(MIGRATIONS)):
            database.rows(MIGRATIONS[number].shared, seconds=10 * SLOW_SECONDS)
            for (bandit,) in database.rows("SELECT id FROM mixture_bandits"):
                own = for_bandit(MIGRATIONS[number].own, bandit)
                database.rows(own, seconds=10 * SLOW_SECONDS)
            database.rows("UPDATE mixture_service SET version = $1", number + 1)
        yield


def version(database: Database) -> int:
    """0 for a database without our tables."""
    tables = """SELECT 1 FROM pg_tables
        WHERE schemaname = current_schema() AND tablename = 'mixture_service'"""
    if not database.rows("SELECT current_schema()")[0][0]:
        [(path, user)] = database.rows("SELECT current_setting('search_path'), current_user")
        raise UserError(
            f"The database has no schema {path} that {user} may use: create it, and grant that "
            "user USAGE and CREATE on it."
        )
    if not database.rows(tables):
        return 0
    return checked(database.rows("SELECT version FROM mixture_service")[0][0])


def checked(found: int) -> int:
    if found > len(MIGRATIONS):
        raise UserError(
            f"The database's schema has version {found}, and this release knows up to "
            f"{len(MIGRATIONS)}: upgrade mixture-agents."
        )
    return found


def add_bandit(database: Database, name: str) -> int | None:
    """Call it while `changing`. Returns the new bandit's id, or None if the name is taken."""
    if id_of(database, name):
        return None
    [(bandit,)] = database.rows("INSERT INTO mixture_bandits (name) VALUES ($1) RETURNING id", name)
    for migration in MIGRATIONS:
        database.rows(for_bandit(migration.own, bandit), seconds=SLOW_SECONDS)
    return bandit


def id_of(database: Database, name: str) -> int | None:
    found = database.rows("SELECT id FROM mixture_bandits WHERE name = $1", name)
    return found[0][0] if found else None
