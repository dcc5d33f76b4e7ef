"""One server's regular look at the database, for all its bandits."""

import threading
import time
from typing import NamedTuple

from mixture_agents.serving.faults import reason
from mixture_agents.serving.postgres import schema
from mixture_agents.serving.postgres.database import APPLICATION, FROZEN_SECONDS, Database

BEAT_SECONDS = 0.5
# A longer gap between two beats was downtime, which no reward window counts.
_UPTIME = "uptime + least(greatest(extract(epoch FROM clock_timestamp() - beat), 0), 3)::float8"
# PostgreSQL's own timeout misses a server that has frozen in the middle of a message. One that
# sends or reads a learner has no lock meanwhile, and may take long.
_END_FROZEN = f"""SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
    WHERE application_name = '{APPLICATION}' AND usename = session_user
    AND datname = current_database() AND state = 'active' AND wait_event_type = 'Client'
    AND query !~ '_(learners|policy)'
    AND state_change < now() - interval '{3 * FROZEN_SECONDS} s'"""
_PULSES = """SELECT json_agg(json_build_array(id, lease > now(), last_value)) FROM mixture_bandits
    JOIN pg_sequences ON schemaname = current_schema()
    AND sequencename = format('mixture_%s_places', id)::name"""
_BEAT = f"""WITH beaten AS (UPDATE mixture_service SET uptime = {_UPTIME}, beat = clock_timestamp()
        WHERE clock_timestamp() - beat NOT BETWEEN '-1 second' AND '1 second')
    SELECT {_UPTIME}, version, ({_PULSES}), ({_END_FROZEN}) FROM mixture_service"""


class Pulse(NamedTuple):
    """While this stays the same, a bandit has no news. `taken` is its sequence's last place."""

    has_learner: bool = False
    taken: int | None = None


class Heartbeat:
    """It keeps the uptime that all servers share, and it begins and ends the database's outages.

    Attributes:
      pulses: By the bandit's id.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._origin, self._stopped = database, 0.0, threading.Event()
        self.pulses: dict[int, Pulse] = {}

    def uptime(self) -> float:
        return time.monotonic() - self._origin

    def beat(self) -> None:
        [(uptime, version, pulses, _)] = self._database.probe(_BEAT)
        schema.checked(version)  # A server of a later release may have migrated it.
        self._origin = time.monotonic() - uptime
        self.pulses = {bandit: Pulse(*rest) for bandit, *rest in pulses or ()}
        self._database.outage = ""

    def start(self) -> None:
        self.beat()
        threading.Thread(target=self._run, name="heartbeat", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            try:
                self.beat()
            except Exception as error:  # Each bandit shows it as a fault.
                self._database.break_off(reason(error))
