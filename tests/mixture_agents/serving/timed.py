"""Each kind of store, with a clock that the tests set."""

from mixture_agents.serving.rewards import Reward
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.sqlite.store import SqliteStore
from mixture_agents.serving.store import CONSUMED, Request, as_records

WINDOW = 600


class Timed:
    """A store whose clock reads `now`. It is in PostgreSQL if there is a `database`."""

    def __init__(self, folder, now=0, **flags):
        folder.mkdir(exist_ok=True)
        flags = {"reward_window": WINDOW, "max_disk_mb": 1, "store": folder} | flags
        self.now, self.taught, self.settings = now, {}, ServiceSettings(folder, **flags)
        if not self.settings.database:
            self.store = SqliteStore(self.settings, lambda: self.now)
            self.close = self.store.close
            return
        from mixture_agents.serving.postgres import schema
        from mixture_agents.serving.postgres.database import Database
        from mixture_agents.serving.postgres.store import PostgresStore
        from mixture_agents.serving.postgres.tables import Tables

        database = Database(self.settings.database)
        with schema.changing(database):
            bandit = schema.add_bandit(database, str(folder)) or schema.id_of(database, str(folder))
        self.tables, self.close = Tables(database, bandit), database.close
        self.tables.take_lease()
        self.store = PostgresStore(self.settings, self.tables, lambda: self.now)

    def __getattr__(self, name):
        return getattr(self.store, name)

    @property
    def counts(self):
        self.store.end()
        return self.store.counts

    def decide(self, *ids, **context):
        self.add([Request(context, [{"decision_id": each}]) for each in ids])

    def reward(self, *given):
        return self.join([Reward(*given)])[0]

    def rewards(self):
        return {row["decision_id"]: row["reward"] for row in self.records()}

    def tidy_at(self, now):
        self.now = now
        self.tidy()

    def consume(self):
        self.note({CONSUMED: self.end()})

    def read(self, after, **limits):
        rows, end = self.changes(after, self.taught, **limits)
        pairs = zip(rows, as_records(rows), strict=True)
        return [(own["decision_id"], own["reward"], row.is_new) for row, own in pairs], end
