"""Decisions and their rewards. What a method writes is committed when it returns.

Each new decision, and each change of a reward, takes the next place in one sequence. A trainer
follows that sequence, so its position is one number. A row always comes with its present reward.

Windows are measured in the service's uptime, so a stop or a crash adds just the downtime to them.

The SQL here runs on both SQLite and PostgreSQL. In it, `own.` marks a table of this bandit.
"""

import abc
import collections
import contextlib
import functools
import json
import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mixture_agents.data.table_format import DECISION, MAX_POSITION, REWARD
from mixture_agents.serving.faults import StoreError, StoreFullError
from mixture_agents.serving.rewards import Joined, Reward
from mixture_agents.serving.settings import ServiceSettings

Record = dict[str, Any]
Counts = collections.Counter[str]
Taught = dict[int, int]  # For a decision that was read with a later change, that change's place.
UnitKey = Callable[[Record], int | None]
# These counts are places in the sequence.
LAST = "last"
CONSUMED = "consumed"  # The last that is in a checkpoint.
COUNTED = "counted"  # The last that the trainer's counts include.
CLOSED = "closed"  # The last decision whose window has closed.
IDENTITY = "identity"  # A random number, by which a checkpoint knows its store.
_UNITS = "unit_column"
# Of the limit on the size. The rest is for rewards, which a full store still takes.
_KEPT_SHARE, _FULL_SHARE = 0.75, 0.9
MOST_ROWS, MOST_BYTES, _CONTEXTS_AT_ONCE = 4096, 4_000_000, 128
# The trainer lets this share of the rows so far wait, within these bounds.
_LAG_SHARE, _LAG_ROWS = 1 / 64, (256, 2048)
_QUICK_SECONDS, _STICKY_REQUESTS = 1.0, 16
_COLUMNS = "number, request, record, reward, is_default, clock, is_set_aside, changed"
_OF_REQUEST = f"d.number BETWEEN r.number AND r.number + {MAX_POSITION} AND d.request = r.number"


class Request(NamedTuple):
    """A context, and the decision for each of its positions."""

    context: Record
    decisions: list[Record]


class Row(NamedTuple):
    """`context` and `decision` are JSON objects. One that is not new has had its reward changed."""

    context: str
    decision: str
    reward: float
    is_new: bool
    is_set_aside: bool


def as_records(rows: Iterable[Row]) -> list[Record]:
    """As the rows of a log. Those of one request share its lists."""
    context = functools.lru_cache(1)(json.loads)
    return [context(r.context) | json.loads(r.decision) | {REWARD: r.reward} for r in rows]


class Store(abc.ABC):
    """Any thread may call any method, and each may raise `StoreError`.

    Every server calls `add`, `join`, `recent` and `tidy`. Only the one that learns calls `changes`,
    `note`, `set_aside`, `index_units` and `erase`.

    Attributes:
      counts: As they were last read or written.
      unit_of: Gives a context's unit.
      revision: Changes with each order of the operator's, where other servers must follow those.
    """

    def __init__(self, settings: ServiceSettings, clock: Callable[[], float]) -> None:
        self._settings, self._uptime, self._lock = settings, clock, threading.RLock()
        self.counts, self.revision = Counts(), 0
        self.unit_of: UnitKey = lambda _: None
        self._room, self._share, self._has_refused = settings.max_disk_mb * 1e6, 0.0, False

    @abc.abstractmethod
    def add(self, requests: Sequence[Request], revision: int = 0) -> None:
        """Decisions that were made under that `revision`. They start with the default reward."""

    @abc.abstractmethod
    def join(self, given: Sequence[Reward]) -> list[tuple[Joined, float]]:
        """What has become of each reward, and its decision's total after it."""

    @abc.abstractmethod
    def tidy(self) -> None:
        """Call it every second or so. It raises for as long as decisions would be refused."""

    def holding(self, units: Collection[int]) -> contextlib.AbstractContextManager[Any]:
        """No other server decides for those units until the block has ended."""
        return contextlib.nullcontext()

    @property
    def is_crowded(self) -> bool:
        """Whether it would delete more decisions, if they were in a checkpoint."""
        return self._share > _KEPT_SHARE

    @property
    def lag(self) -> int:
        """How many places the trainer lets wait before it hurries."""
        return int(min(max(_LAG_SHARE * self.counts["rows_learnt"], _LAG_ROWS[0]), _LAG_ROWS[1]))

    @property
    def is_behind(self) -> bool:
        return self.counts[LAST] - self.counts[COUNTED] >= 2 * self.lag

    def end(self) -> int:
        """A place that is past all that is acknowledged, and before which no row can yet appear."""
        return self.counts[LAST]

    def check_learning(self, fault: StoreError) -> None:  # noqa: B027
        """Raises `DeposedError` if the trainer must not go on after that fault."""

    def note(self, values: Mapping[str, int], more: Mapping[str, int] | None = None) -> None:
        """Sets some counts to `values`, and adds `more` to others."""
        with self._transaction() as counts:
            dict.update(counts, values)
            counts.update(more)

    def changes(
        self, after: int, taught: Taught, until: float = math.inf, held: int = 0
    ) -> tuple[list[Row], int]:
        """The next batch of the sequence, and its end. A row is in it once.

        It ends before a decision that is among the last `held`, has no reward and is under a second
        old: a reward that comes at once then needs no correction. Start `taught` empty, and keep it
        for as long as one learner learns every batch.
        """
        query = f"""SELECT * FROM (SELECT number AS at, {_COLUMNS} FROM own.decisions
                WHERE number > ?1 ORDER BY number LIMIT {MOST_ROWS}) made
            UNION ALL SELECT * FROM (SELECT changed, {_COLUMNS} FROM own.decisions
                WHERE changed > ?1 ORDER BY changed LIMIT {MOST_ROWS}) rewarded
            ORDER BY at LIMIT {MOST_ROWS}"""
        last, recent = self.end(), self._uptime() - _QUICK_SECONDS
        found, rows, size = self._rows(query, after), list[Row](), 0
        end = int(min(until, last, found[-1][0] if len(found) == MOST_ROWS else last))
        news = Taught()
        due = (r for r in found if r[0] == r[1] or (r[1] <= after and taught.get(r[1]) != r[0]))
        for context, row in self._with_contexts(list(due)):
            at, number, _, text, reward, is_default, clock, is_set_aside, changed = row
            is_held = is_default and clock > recent and at > last - held
            if at > end or is_held or size >= MOST_BYTES:
                end = min(end, at - 1)
                break
            if context:  # It is pruned, if a checkpoint has been lost.
                rows.append(Row(context, text, reward, at == number, is_set_aside))
                size += len(context) + len(text)
            if changed and at == number:
                news[number] = changed
        news = {number: at for number, at in (taught | news).items() if at > end}
        taught.clear()
        taught.update(news)
        return rows, max(end, after)

    def records(self, since: int = 0) -> Iterator[Record]:
        """The decisions that were made or changed after that place, in order."""
        query = """SELECT number, reward, request, record FROM own.decisions
            WHERE number > ?1 AND coalesce(changed, number) > ?2 ORDER BY number LIMIT 1000"""
        after = 0
        while found := self._rows(query, after, since):
            after = found[-1][0]
            for context, (_, reward, _, text) in self._with_contexts(found):
                if context:  # It may just have been pruned.
                    yield from as_records([Row(context, text, reward, True, False)])

    def recent(self, unit: int) -> list[list[Record]]:
        """The decisions of a unit's latest requests that are still sticky, the oldest first."""
        query = f"""SELECT request, record FROM (SELECT number FROM own.requests WHERE unit = ?1
            ORDER BY number DESC LIMIT {_STICKY_REQUESTS}) r JOIN own.decisions d ON {_OF_REQUEST}
            WHERE clock > ?2 ORDER BY d.number"""
        found = collections.defaultdict(list)
        for at, text in self._rows(query, unit, self._uptime() - self._settings.sticky):
            found[at].append({k: v for k, v in json.loads(text).items() if k != REWARD})
        return list(found.values())

    def decisions_between(self, after: int, until: int) -> int:
        query = "SELECT count(*) FROM own.decisions WHERE number > ?1 AND number <= ?2"
        return self._one(query, after, until)

    def corrections_after(self, place: int) -> int:
        """How many of the decisions up to there have had their rewards changed since."""
        query = "SELECT count(*) FROM own.decisions WHERE changed > ?1 AND +number <= ?1"
        return self._one(query, place)

    def set_aside(self, place: int) -> str | None:
        """Marks the decision at that place as never to be learnt, and returns its id."""
        where = "WHERE number = ?1 OR changed = ?1"
        with self._transaction() as counts:
            self._rows(f"UPDATE own.decisions SET is_set_aside = 1 {where}", place)
            name = self._one(f"SELECT id FROM own.decisions {where}", place)
            counts["rows_set_aside"] += bool(name)
        return name

    def index_units(self, unit_of: UnitKey, digest: int) -> None:
        """Call it at each start. If the run's way to know a unit has changed, so has `digest`."""
        query = "SELECT number, context FROM own.requests WHERE number > ?1 ORDER BY 1 LIMIT 500"
        self.unit_of, after = unit_of, 0
        if self.counts[_UNITS] != digest:
            self.note({_UNITS: -1})  # Or a crash would leave keys of two kinds.
            self.end()
        while self.counts[_UNITS] != digest and (found := self._rows(query, after)):
            after, keys = found[-1][0], [(at, unit_of(json.loads(text))) for at, text in found]
            cases = " ".join(f"WHEN {at} THEN {key or 0}" for at, key in keys)
            update = f"""UPDATE own.requests SET unit = nullif(CASE number {cases} END, 0)
                WHERE number IN ({", ".join(str(at) for at, _ in keys)})"""
            with self._transaction():
                self._rows(update)
        self.note({_UNITS: digest, "disk_mb_needed": 0})
        if after:
            self._scrub(is_thorough=True)

    def erase(self, unit: int) -> int:
        """Deletes a unit's decisions and contexts, and returns how many decisions there were."""
        its = f"""number IN (SELECT d.number FROM own.requests r
            JOIN own.decisions d ON {_OF_REQUEST} WHERE unit = ?1)"""
        emptied = "UPDATE own.requests SET unit = NULL, context = '{}' WHERE unit = ?1"
        with self._transaction() as counts:
            waiting = f"SELECT count(*) FROM own.decisions WHERE {its} AND number > ?2"
            counts["rows_not_learnt"] += self._one(waiting, unit, counts[COUNTED])
            erased = self._delete(counts, f"own.decisions WHERE {its}", unit)
            self._rows(emptied, unit)  # In SQLite, deleting them would move others' contexts.
            counts["rows_erased"] += erased
        self._scrub()
        return erased

    @abc.abstractmethod
    def _rows(self, query: str, *values: Any) -> list[Any]: ...

    @abc.abstractmethod
    def _delete(self, counts: Counts, rows: str, *values: Any) -> int:
        """Deletes `FROM` those rows, and returns how many there were."""

    @abc.abstractmethod
    def _transaction(self) -> contextlib.AbstractContextManager[Counts]:
        """All or nothing. It yields the counts, and stores what the block has changed in them."""

    @abc.abstractmethod
    def _used_bytes(self, counts: Counts) -> float: ...

    def _scrub(self, is_thorough: bool = False) -> None:  # noqa: B027
        """Overwrites any copies of what has been deleted, where that is ours to do."""

    def _one(self, query: str, *values: Any) -> Any:
        return next(iter(self._rows(query, *values)), [None])[0]

    def _with_contexts(self, rows: list[Any]) -> Iterator[tuple[str | None, Any]]:
        """For rows whose third value is their request. Contexts may be large, so it reads few."""
        for start in range(0, len(rows), _CONTEXTS_AT_ONCE):
            some = rows[start : start + _CONTEXTS_AT_ONCE]
            listed = ", ".join({str(row[2]) for row in some})
            query = f"SELECT number, context FROM own.requests WHERE number IN ({listed})"
            contexts = dict(self._rows(query))
            yield from ((contexts.get(row[2]), row) for row in some)

    def _numbered(self, requests: Iterable[Request], after: int) -> tuple[list[Any], list[Any]]:
        """Rows for the two tables. A request has the number of its first decision."""
        contexts, rows = [], list[tuple[Any, ...]]()
        now, default = self._uptime(), self._settings.default_reward
        for context, decisions in requests:
            first = after + len(rows) + 1
            contexts.append((first, self.unit_of(context), json.dumps(context)))
            rows += [
                (at, d[DECISION], first, now, json.dumps(d), d.get(REWARD, default))
                for at, d in enumerate(decisions, first)
            ]
        return contexts, rows

    @property
    def _closing_time(self) -> float:
        return self._uptime() - self._settings.reward_window

    def _close_windows(self, counts: Counts) -> None:
        """It stops at a closed decision, since a place that has no row may still get one."""
        rows = "SELECT number FROM own.decisions WHERE number > ?1 AND clock"
        limits = counts[CLOSED], self._closing_time
        first_open = self._one(f"{rows} > ?2 ORDER BY 1 LIMIT 1", *limits) or counts[LAST] + 1
        query = f"{rows} <= ?2 AND number < ?3 ORDER BY 1 DESC LIMIT 1"
        if last := self._one(query, *limits, first_open):
            self._close(counts, last)

    def _close(self, counts: Counts, until: int) -> int:
        """Returns how many windows that closes."""
        query = """SELECT count(*), coalesce(sum(is_default), 0) FROM own.decisions
            WHERE number > ?1 AND number <= ?2"""
        [(closed, unrewarded)] = self._rows(query, counts[CLOSED], until)
        counts["default_rewards"] += unrewarded
        counts[CLOSED] = max(counts[CLOSED], until)
        return closed

    def _prune(self, counts: Counts, step: int, seconds: float = math.inf) -> None:
        """While it is near its limit, deletes the oldest `step` decisions that are consumed."""
        consumed = "own.decisions WHERE number <= ?1 AND coalesce(changed, 0) <= ?2"
        oldest = f"""SELECT number, clock FROM (SELECT number, clock FROM {consumed}
            ORDER BY number LIMIT {step}) oldest ORDER BY number DESC LIMIT 1"""
        requests = """own.requests WHERE number <= ?1 AND number NOT IN
            (SELECT request FROM own.decisions WHERE number <= ?2)"""
        deadline, saved = time.monotonic() + seconds, counts[CONSUMED]
        while self._measure(counts) > _KEPT_SHARE and time.monotonic() < deadline:
            if not (found := self._rows(oldest, saved, saved)):
                return
            [(last, clock)] = found
            if early := self._close(counts, last) * (clock > self._closing_time):
                times = self._settings.reward_window / max(self._uptime() - clock, 1e-3)
                counts["disk_mb_needed"] = math.ceil(min(times * self._room / 1e6, 1e15))
            pruned = self._delete(counts, consumed, last, saved)
            self._delete(counts, requests, last, last + MAX_POSITION)
            counts.update(rows_pruned=pruned, windows_closed_early=early)

    def _measure(self, counts: Counts) -> float:
        """The share of the limit that is used."""
        self._share = self._used_bytes(counts) / self._room
        return self._share

    def _check_room(self, is_lasting: bool = False) -> None:
        """If it `is_lasting`, a refusal is repeated until the store is back at its usual size."""
        is_kept_up = is_lasting and self._has_refused and self.is_crowded
        self._has_refused = is_kept_up or self._share > _FULL_SHARE
        if self._has_refused:
            raise StoreFullError(
                f"its {self._room / 1e6:.3g} MB are full of decisions that are in no checkpoint "
                "yet. Raise --max_disk_mb, or make room on the disk"
            )
