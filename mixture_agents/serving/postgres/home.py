"""A PostgreSQL database as the home of a service."""

import contextlib
from collections.abc import Callable
from typing import Any

from mixture_agents.bandits.models import rules
from mixture_agents.serving import revisions
from mixture_agents.serving.postgres import moving, schema
from mixture_agents.serving.postgres.archive import PostgresArchive
from mixture_agents.serving.postgres.database import Database
from mixture_agents.serving.postgres.heartbeat import Heartbeat
from mixture_agents.serving.postgres.server import SharedBandit
from mixture_agents.serving.postgres.store import PostgresStore
from mixture_agents.serving.postgres.tables import Tables
from mixture_agents.serving.settings import KEEPS_ITS_ARMS, ServiceSettings
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory


class PostgresHome:
    """It uses --root_dir only to move that run in, if the database has no bandit yet."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._settings, self._database = settings, Database(settings.database or "")
        self._heartbeat = Heartbeat(self._database)
        self._clock = self._heartbeat.uptime

    def prepare(self, announce: Callable[[str], None]) -> None:
        settings = self._settings
        self._migrate()
        if schema.id_of(self._database, ""):
            self._say_what_is_ignored(announce)
        elif settings.has_checkpoint:
            with contextlib.suppress(moving.TakenError):  # Another server has started with it.
                announce(moving.move_in(self._database, settings, self._clock))
        else:
            self.create(settings, settings.first_arms(), settings.unit)
        if settings.learn:
            rules.load_lightgbm()  # Or its import would slow a takeover.
        self._heartbeat.start()

    def names(self) -> set[str]:
        return {name for (name,) in self._database.rows("SELECT name FROM mixture_bandits")} - {""}

    def create(self, settings: ServiceSettings, arms: Any, unit: str | None) -> bool:
        return moving.create(self._database, settings, arms, unit)

    def open(self, settings: ServiceSettings) -> SharedBandit:
        return SharedBandit(settings, self._tables(settings), self._heartbeat)

    def reading(self, settings: ServiceSettings) -> contextlib.nullcontext[PostgresStore]:
        return contextlib.nullcontext(PostgresStore(settings, self._tables(settings), self._clock))

    def move_in(self) -> str:
        """Copies in the run of --root_dir, with all that its service has. Returns what to say."""
        if not self._settings.has_checkpoint:
            raise UserError("--move_in needs a bandit's run as --root_dir.")
        self._migrate()
        return moving.move_in(self._database, self._settings, self._clock)

    def write_run(self, run: RunDirectory, is_whole: bool = True) -> int:
        """With each named bandit inside it. Returns the rows that the main one has learnt."""
        main = self._settings, self._tables(self._settings)
        rows = moving.write_run(*main, run, is_whole)
        for own in map(self._settings.named, sorted(self.names())):
            inner = RunDirectory(run.root / "bandits" / own.name)
            try:
                moving.write_run(own, self._tables(own), inner, is_whole=False)
            except UserError as error:
                raise UserError(f"The bandit {own.name} is not written. {error}") from error
        return rows

    def close(self) -> None:
        self._heartbeat.stop()
        self._database.close()

    def _migrate(self) -> None:
        if schema.version(self._database) < len(schema.MIGRATIONS):
            with schema.changing(self._database):
                pass
        self._heartbeat.beat()

    def _tables(self, settings: ServiceSettings) -> Tables:
        bandit = schema.version(self._database) and schema.id_of(self._database, settings.name)
        if not bandit:
            raise UserError(f"The database holds no bandit {settings.name}".strip() + ".")
        return Tables(self._database, bandit)

    def _say_what_is_ignored(self, announce: Callable[[str], None]) -> None:
        """Servers start at any time, so their flags must not undo what an operator has set."""
        settings = self._settings
        if settings.arms is not None or settings.items:
            announce(KEEPS_ITS_ARMS.format("The database"))
        elif settings.has_checkpoint:
            announce(f"The database has its own bandit, so {settings.run.root} is not read.")
        if settings.rules:
            learner = PostgresArchive(settings, self._tables(settings)).published().learner
            if revisions.with_rules(learner, settings.rules).rules != learner.rules:
                announce("Warning: The database keeps other rules. To set them, use PUT /v1/rules.")
