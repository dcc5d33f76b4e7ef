"""The store that several servers share. Their writes do not wait for one another.

A batch of decisions is one statement, and so is a batch of first rewards. Each takes its places
before it commits, so a later place can appear before an earlier one: `end` allows for that.
"""

import collections
import contextlib
import json
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from mixture_agents.serving import rewards
from mixture_agents.serving.faults import DeposedError, StalePolicyError, StoreError
from mixture_agents.serving.postgres.database import SLOW_SECONDS
from mixture_agents.serving.postgres.tables import Tables
from mixture_agents.serving.rewards import Joined, Reward
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CLOSED, COUNTED, LAST, Counts, Request, Store

BYTES = "bytes"  # A count, since a table's file does not shrink when rows are deleted.
REQUEST_BYTES, DECISION_BYTES = 110, 260  # Beside their texts: other columns, and the indexes.
_UNIT_LOCKS = 128  # Units share these, so that a large batch needs few.
_MOST_PRUNED_ROWS, _PRUNING_SECONDS, _WRITERS_SECONDS = 2000, 0.3, 10.0
# A count is the sum over shards. Each connection adds to its own, and the learner to shard 0.
_ADDED = """INSERT INTO own.counts AS c SELECT {shard}, key, sum(value::bigint) FROM {pairs}
    GROUP BY key ORDER BY key
    ON CONFLICT (shard, name) DO UPDATE SET value = c.value + excluded.value"""
_OWN_SHARD = "1 + pg_backend_pid() % 31"
ADD_TO_COUNTS = _ADDED.format(shard=0, pairs="json_each_text($1::json)")
_COUNTS = f"""SELECT name, sum(value)::bigint FROM own.counts GROUP BY name UNION ALL
    SELECT '{LAST}', greatest(0, max(number), max(changed)) FROM own.decisions"""
_ADD = f"""
    WITH taken AS MATERIALIZED (SELECT mixture_take('own.places', $1) AS base
        FROM mixture_bandits WHERE id = $2 AND revision = $3),
    requests AS (INSERT INTO own.requests
        SELECT base + (r ->> 0)::int, (r ->> 1)::bigint, r ->> 2, (r ->> 3)::int
        FROM taken, jsonb_array_elements($4::jsonb) r),
    decisions AS (INSERT INTO own.decisions (number, id, request, clock, record, reward, size)
        SELECT base + (d ->> 0)::int, d ->> 1, base + (d ->> 2)::int, (d ->> 3)::float8, d ->> 4,
            (d ->> 5)::float8, (d ->> 6)::int
        FROM taken, jsonb_array_elements($5::jsonb) d),
    counted AS ({_ADDED.format(shard=_OWN_SHARD, pairs="taken, json_each_text($6::json)")})
    SELECT base FROM taken"""
# It changes a decision only if that is still as expected, and returns the others as they were.
_JOIN = f"""
    WITH taken AS MATERIALIZED (SELECT mixture_take('own.places', $1) AS base),
    given AS (SELECT * FROM json_to_recordset($2::json) AS g(id text, expected float8,
        events text, reward float8, after text, place int, counts json)),
    done AS (UPDATE own.decisions d SET reward = g.reward, is_default = 0, events = g.after,
            changed = CASE WHEN g.place IS NULL THEN d.changed ELSE base + g.place END
        FROM given g, taken WHERE d.id = g.id AND d.events IS NOT DISTINCT FROM g.events
            AND CASE WHEN d.is_default = 1 THEN g.expected IS NULL ELSE d.reward = g.expected END
            AND (g.place IS NOT NULL OR d.reward = g.reward) AND d.number > $3 AND d.clock > $4
        RETURNING g.id, g.counts),
    every AS (SELECT counts FROM done UNION ALL SELECT $5::json),
    counted AS ({_ADDED.format(shard=_OWN_SHARD, pairs="every, json_each_text(counts)")})
    SELECT g.id, d.number, d.clock, d.reward, d.is_default, d.events
    FROM (SELECT id FROM given EXCEPT SELECT id FROM done) g LEFT JOIN own.decisions d USING (id)"""
_WRITERS = """SELECT virtualtransaction FROM pg_locks
    WHERE relation = 'own.decisions'::regclass AND mode = 'RowExclusiveLock'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


class _Decision(NamedTuple):
    """As it is stored, or is expected to be. With no `number`, there is none."""

    number: float | None
    clock: float
    reward: float
    is_default: int
    events: str | None


class PostgresStore(Store):
    """`counts` are as new as the last `refresh`. `clock` gives the service's uptime."""

    def __init__(
        self, settings: ServiceSettings, tables: Tables, clock: Callable[[], float]
    ) -> None:
        super().__init__(settings, clock)
        self._tables = tables
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            counts = Counts(dict(self._tables.rows(_COUNTS)))
            counts[LAST] = max(counts[LAST], counts[COUNTED])  # The last rows may be erased.
            self.counts = counts
            self._measure(counts)

    def add(self, requests: Sequence[Request], revision: int = 0) -> None:
        """Raises `StalePolicyError` if the bandit has another revision, even with no requests."""
        if requests:
            self._check_room()
        contexts, rows = self._numbered(requests, 0)
        contexts = [(*each, len(each[2]) + REQUEST_BYTES) for each in contexts]
        rows = [(*each, len(each[4]) + DECISION_BYTES) for each in rows]
        size = sum(each[-1] for each in (*contexts, *rows))
        more = {"decisions": len(rows), BYTES: size} if rows else {}
        texts = map(json.dumps, (contexts, rows, more))
        if not self._tables.rows(_ADD, len(rows), self._tables.bandit, revision, *texts):
            raise StalePolicyError("this server does not have the bandit's latest policy yet")

    def join(self, given: Sequence[Reward]) -> list[tuple[Joined, float]]:
        """It first tries each decision as one that is open, and has no reward yet."""
        answers, places = dict[int, tuple[Joined, float]](), collections.defaultdict(list)
        for index, each in enumerate(given):
            places[each.decision_id.replace("\0", " ")].append(index)  # PostgreSQL has no NUL.
        fresh = _Decision(float("inf"), float("inf"), self._settings.default_reward, 1, None)
        expected = dict.fromkeys(places, fresh)
        limits = self.counts[CLOSED], self._closing_time
        while expected:
            updates, unchanged, taken = list[dict[str, Any]](), Counts(), 0
            for name, stored in expected.items():
                own, events = _joined(stored, [given[at] for at in places[name]], *limits)
                answers.update(zip(places[name], own, strict=True))
                counts = Counts(joined.value for joined, _ in own)
                if not (counts[Joined.NEW.value] or counts[Joined.CHANGED.value]):
                    unchanged += counts
                    continue
                update: dict[str, Any] = {"id": name, "events": stored.events, "counts": counts}
                update |= {"reward": rewards.total(events), "after": rewards.as_text(events)}
                if not stored.is_default:
                    update["expected"] = stored.reward
                if update["reward"] != stored.reward:
                    update["place"] = taken = taken + 1
                updates.append(update)
            updates.sort(key=lambda update: update["id"])  # Or two batches could deadlock.
            left = self._tables.rows(
                _JOIN, taken, json.dumps(updates), *limits, json.dumps(unchanged)
            )
            expected = {name: _Decision(*stored) for name, *stored in left}
        return [answers[index] for index in range(len(given))]

    @contextlib.contextmanager
    def holding(self, units: Collection[int]) -> Iterator[None]:
        if not units:
            yield
            return
        query = """SELECT pg_advisory_xact_lock('own.places'::regclass::oid::int, lock::int)
            FROM json_array_elements_text($1::json) lock"""
        with self._tables.database.transaction():
            self._tables.rows(query, json.dumps(sorted({unit % _UNIT_LOCKS for unit in units})))
            yield

    def end(self) -> int:
        """It waits for those that are writing now. Any later writer takes a later place."""
        self.refresh()
        last, deadline, pause = self.counts[LAST], time.monotonic() + _WRITERS_SECONDS, 0.002
        writers = set(self._tables.rows(_WRITERS))
        while writers:
            if time.monotonic() > deadline:
                raise StoreError("another program's transaction is writing to the decisions")
            time.sleep(pause := min(2 * pause, 0.1))
            writers &= set(self._tables.rows(_WRITERS))
        return last

    def check_learning(self, fault: StoreError) -> NoReturn:
        """What has failed may have committed. So the term ends, and the next reads what is true."""
        self._tables.is_leading = False
        raise DeposedError(str(fault)) from fault

    def tidy(self) -> None:
        if self._tables.is_leading:
            with contextlib.suppress(DeposedError), self._transaction() as counts:
                self._close_windows(counts)
                step = min(max(int(self._room / 20_000), 8), _MOST_PRUNED_ROWS)
                self._prune(counts, step, _PRUNING_SECONDS)
        self._check_room(is_lasting=True)

    def _rows(self, query: str, *values: Any) -> list[Any]:
        return self._tables.rows(query, *values, seconds=SLOW_SECONDS)

    def _delete(self, counts: Counts, rows: str, *values: Any) -> int:
        query = f"""WITH gone AS (DELETE FROM {rows} RETURNING size)
            SELECT count(*), coalesce(sum(size), 0) FROM gone"""
        [(deleted, size)] = self._rows(query, *values)
        counts[BYTES] -= size
        return deleted

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[Counts]:
        with self._lock:
            try:
                with self._tables.as_learner():
                    self.refresh()
                    yield (counts := self.counts.copy())
                    more = {n: v - self.counts[n] for n, v in counts.items() if n != LAST}
                    if more := {name: change for name, change in more.items() if change}:
                        self._rows(ADD_TO_COUNTS, json.dumps(more))
            except StoreError as error:
                self.check_learning(error)
            self.counts = counts

    def _used_bytes(self, counts: Counts) -> float:
        return counts[BYTES]


def _joined(
    stored: _Decision, given: list[Reward], closed: int, closing_time: float
) -> tuple[list[tuple[Joined, float]], Mapping[str, float]]:
    """The answers to one decision's rewards, and its events after them."""
    if stored.number is None:
        return [(Joined.UNKNOWN, 0.0)] * len(given), {}
    is_open, answers = stored.number > closed and stored.clock > closing_time, []
    events: Mapping[str, float] = rewards.events_of(*stored[2:])
    for each in given:
        joined, events = rewards.joined(events, each, is_open)
        answers.append((joined, rewards.total(events)))
    return answers, events
