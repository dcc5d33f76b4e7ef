"""Decisions and their rewards. What a transaction wrote is on disk when it ends.

Each new decision, and each change of a reward, takes the next number of one sequence. A trainer
follows that sequence, so its position is one number. A row always comes with its present reward.

Windows are measured in the service's uptime, so a stop or a crash adds just the downtime to them.
"""

import collections
import contextlib
import functools
import json
import math
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mixture_agents.data.table_format import DECISION, MAX_POSITION, REWARD
from mixture_agents.serving import rewards
from mixture_agents.serving.database import Database, StoreError
from mixture_agents.serving.rewards import Joined, Reward
from mixture_agents.serving.settings import ServiceSettings

Record = dict[str, Any]
UnitKey = Callable[[Record], int | None]
# These counts are places in the sequence.
LAST = "last"
CONSUMED = "consumed"  # The last that is safe elsewhere: in a checkpoint, or in a replica's log.
COUNTED = "counted"  # The last that the trainer's counts include.
_CLOSED = "closed"  # The last decision whose window has closed.
IDENTITY = "identity"  # A random number, by which a checkpoint knows its store.
_UPTIME, _UNITS = "uptime_ms", "unit_column"
# Of the limit on the size. The rest is for rewards, which a full store still takes.
_KEPT_SHARE, _FULL_SHARE = 0.75, 0.9
MOST_ROWS, MOST_BYTES, _PRUNED_ROWS = 4096, 4_000_000, 32  # At a time.
_QUICK_SECONDS, _STICKY_REQUESTS = 1.0, 16
_COLUMNS = "number, request, record, reward, is_default, clock, is_set_aside"


class StoreFullError(StoreError):
    """The store has reached its limit, and has nothing that it may delete."""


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


class StoreReader:
    """May be opened in any process, while the service runs."""

    def __init__(self, folder: Path, default_reward: float, is_reader: bool = True) -> None:
        self._database = Database(folder, default_reward, is_reader)
        self.counts = collections.Counter(dict(self._database.execute("SELECT * FROM counts")))

    def records(self) -> Iterator[Record]:
        """Every decision, in order. It holds no lock for long."""
        query = """SELECT number, request, record, reward FROM decisions
            WHERE number > ? ORDER BY number LIMIT ?"""
        after = 0
        while found := self._database.execute(query, (after, MAX_POSITION)).fetchall():
            context, after = functools.lru_cache(1)(self._context), found[-1][0]
            rows = (Row(context(at), text, reward, True, False) for _, at, text, reward in found)
            yield from as_records(row for row in rows if row.context)  # It may just be pruned.

    def close(self) -> None:
        self._database.close()

    def _context(self, request: int) -> str:
        return self._database.one("SELECT context FROM requests WHERE number = ?", request)


class Store(StoreReader):
    """The one writer. Call all but `index_units`, `erase` and `tidy` inside `transaction`.

    Args:
      settings: Give its folder, its limit, the window and the default reward.
      clock: Gives seconds, from any origin.

    Attributes:
      counts: As of the last transaction. Any thread may read them.
      unit_of: Gives a context's unit, as `index_units` was told.
      is_crowded: Whether it would delete more decisions, if they were consumed.
    """

    def __init__(
        self, settings: ServiceSettings, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(settings.store_folder, settings.default_reward, is_reader=False)
        self._settings, self._clock = settings, clock
        self._origin = clock() - self.counts[_UPTIME] / 1e3
        self._read = self.counts[LAST]  # No reader has had a later decision.
        self._room = self._database.room(settings.max_disk_mb * 1e6)
        self.unit_of: UnitKey = lambda _: None
        self.is_crowded = self._has_refused = False

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. Raises `StoreError` if the disk, or the store, is full."""
        counts = self._counts = self.counts.copy()
        self._now = self._clock() - self._origin
        with self._database.transaction():
            yield
            counts[IDENTITY] = counts[IDENTITY] or secrets.randbits(62)
            if counts.items() - self.counts.items():
                counts[_UPTIME] = math.ceil(1e3 * self._now)
                changed = counts.items() - self.counts.items()
                self._database.execute_many("REPLACE INTO counts VALUES (?, ?)", changed)
        self.counts = counts

    def count(self, more: Mapping[str, int]) -> None:
        self._counts.update(more)

    def note(self, values: Mapping[str, int]) -> None:
        """Sets counts, where `count` adds to them."""
        dict.update(self._counts, values)

    def add(self, requests: Iterable[Request]) -> None:
        """New decisions. They have the default reward until another comes."""
        self._counts["decisions"] += self._insert(requests, is_default=True)
        self._has_refused = self._prune() > _FULL_SHARE
        self._check_room()

    def merge(self, requests: Iterable[Request]) -> None:
        """A replica's decisions, with their rewards. One that is here already takes the reward."""
        self._check_room()  # Beforehand, or a small store could never take a large log.
        query, new = "SELECT number, reward FROM decisions WHERE id = ?", 0
        for context, decisions in requests:
            unknown = []
            for each in {each[DECISION]: each for each in decisions}.values():
                if not (found := self._database.execute(query, [each[DECISION]]).fetchall()):
                    unknown.append(each)
                elif found[0][1] != each[REWARD]:
                    self._set_reward(found[0][0], found[0][1], {"": each[REWARD]})
            new += self._insert([Request(context, unknown)] * bool(unknown), is_default=False)
        self._counts["rows_from_replicas"] += new

    def join(self, given: Reward) -> tuple[Joined, float]:
        """Also returns the decision's total."""
        query = "SELECT number, clock, reward, is_default, events FROM decisions WHERE id = ?"
        found = self._database.execute(query, [given.decision_id]).fetchall()
        joined = Joined.UNKNOWN
        events: Mapping[str, float] = {}
        for number, clock, reward, is_default, text in found:
            is_open = number > self._counts[_CLOSED] and clock > self._closing_time
            before = json.loads(text) if text else {} if is_default else {"": reward}
            joined, events = rewards.joined(before, given, is_open)
            if joined in (Joined.NEW, Joined.CHANGED):
                self._set_reward(number, reward, events)
        self._counts[joined.value] += 1
        return joined, rewards.total(events)

    def changes(self, after: int, until: float = math.inf, held: int = 0) -> tuple[list[Row], int]:
        """The next batch of the sequence, and its end. A row is in it once.

        It ends before a decision that is among the last `held`, has no reward and is under a second
        old: a reward that comes at once then needs no correction.
        """
        query = f"""SELECT number AS at, {_COLUMNS} FROM decisions WHERE number > ?1
            UNION ALL SELECT changed, {_COLUMNS} FROM decisions WHERE changed > ?1 ORDER BY at"""
        rows, size, context = list[Row](), 0, functools.lru_cache(1)(self._context)
        end, recent = int(min(until, self._counts[LAST])), self._now - _QUICK_SECONDS
        with contextlib.closing(self._database.execute(query, [after])) as found:
            for at, number, request, text, reward, is_default, clock, is_set_aside in found:
                is_held = is_default and clock > recent and at > self._counts[LAST] - held
                if at > end or is_held or len(rows) >= MOST_ROWS or size >= MOST_BYTES:
                    end = min(end, at - 1)
                    break
                if at == number or number <= after:
                    rows.append(Row(context(request), text, reward, at == number, is_set_aside))
                    size += len(rows[-1].context) + len(text)
        self._read = max(self._read, end)
        return rows, end

    def recent(self, unit: int) -> list[list[Record]]:
        """The decisions of a unit's latest requests that are still sticky, the oldest first."""
        query = f"""SELECT request, record FROM (SELECT number FROM requests WHERE unit = ?
            ORDER BY number DESC LIMIT {_STICKY_REQUESTS}) r JOIN decisions d
            ON d.number BETWEEN r.number AND r.number + {MAX_POSITION} AND d.request = r.number
            WHERE clock > ? ORDER BY d.number"""
        found = collections.defaultdict(list)
        for at, text in self._database.execute(query, (unit, self._now - self._settings.sticky)):
            found[at].append({k: v for k, v in json.loads(text).items() if k != REWARD})
        return list(found.values())

    def decisions_between(self, after: int, until: int) -> int:
        query = "SELECT count(*) FROM decisions WHERE number > ? AND number <= ?"
        return self._database.one(query, after, until)

    def corrections_after(self, place: int) -> int:
        """How many of the decisions up to there have had their rewards changed since."""
        query = "SELECT count(*) FROM decisions WHERE changed > ?1 AND +number <= ?1"
        return self._database.one(query, place)

    def open_decisions(self) -> int:
        """Those that have no reward, and may still get one."""
        query = "SELECT count(*) FROM decisions WHERE number > ? AND is_default"
        return self._database.one(query, self._counts[_CLOSED])

    def set_aside(self, place: int) -> str | None:
        """Marks the decision at that place as never to be learnt, and returns its id."""
        where = "WHERE number = ?1 OR changed = ?1"
        marked = self._database.execute(f"UPDATE decisions SET is_set_aside = 1 {where}", [place])
        self._counts["rows_set_aside"] += marked.rowcount
        return self._database.one(f"SELECT id FROM decisions {where}", place)

    def index_units(self, unit_of: UnitKey, digest: int) -> None:
        """Call it at each start. If the run's way to know a unit has changed, so has `digest`."""
        query = "SELECT number, context FROM requests WHERE number > ? ORDER BY number LIMIT 100"
        self.unit_of, after, execute = unit_of, 0, self._database.execute
        with self.transaction():
            while self.counts[_UNITS] != digest and (found := execute(query, [after]).fetchall()):
                keys, after = [(unit_of(json.loads(text)), at) for at, text in found], found[-1][0]
                self._database.execute_many("UPDATE requests SET unit = ? WHERE number = ?", keys)
            self.note({_UNITS: digest, "disk_mb_needed": 0})
        if after:
            self._database.scrub(is_thorough=True)

    def erase(self, unit: int) -> int:
        """Leaves nothing of a unit's decisions on the disk, and returns how many there were."""
        query = f"""FROM decisions WHERE number IN (SELECT d.number FROM requests r JOIN decisions d
            ON d.number BETWEEN r.number AND r.number + {MAX_POSITION} AND d.request = r.number
            WHERE unit = ?)"""
        with self.transaction():
            waiting = f"SELECT count(*) {query} AND number > ?"
            unlearnt = self._database.one(waiting, unit, self._counts[COUNTED])
            erased = self._database.execute(f"DELETE {query}", [unit]).rowcount
            emptied = "UPDATE requests SET unit = NULL, context = '{}' WHERE unit = ?"
            self._database.execute(emptied, [unit])  # Deleting them would move others' contexts.
            self.count({"rows_erased": erased, "rows_not_learnt": unlearnt})
        self._database.scrub()
        return erased

    def tidy(self) -> None:
        """Call it every second or so. Raises `StoreError` for as long as decisions would fail."""
        self._database.admit_readers()
        with self.transaction():
            self._room = self._database.room(self._settings.max_disk_mb * 1e6)
            self._close_windows()
            self._prune()
            # A crash lengthens windows by the time since the last write, so by at most 1%.
            is_due = self._now - self._counts[_UPTIME] / 1e3 > self._settings.reward_window / 100
            self._counts["heartbeats"] += is_due and self._counts[_CLOSED] < self._counts[LAST]
        with self.transaction():
            self._check_room()

    @property
    def _closing_time(self) -> float:
        return self._now - self._settings.reward_window

    def _insert(self, requests: Iterable[Request], is_default: bool) -> int:
        """A request has the number of its first decision."""
        contexts, rows = [], list[tuple[Any, ...]]()
        default = self._settings.default_reward
        for context, decisions in requests:
            first = self._counts[LAST] + len(rows) + 1
            contexts.append((first, self.unit_of(context), json.dumps(context)))
            rows += [
                (at, d[DECISION], first, self._now, json.dumps(d), d.get(REWARD, default))
                for at, d in enumerate(decisions, first)
            ]
        self._database.execute_many("INSERT INTO requests VALUES (?, ?, ?)", contexts)
        query = f"INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, {is_default:d}, NULL, NULL, 0)"
        self._database.execute_many(query, rows)
        self._counts[LAST] += len(rows)
        return len(rows)

    def _set_reward(self, number: int, before: float, events: Mapping[str, float]) -> None:
        reward, text = rewards.total(events), json.dumps(events) if any(events) else None
        query = "UPDATE decisions SET reward = ?, is_default = 0, events = ? WHERE number = ?"
        self._database.execute(query, (reward, text, number))
        if reward != before and number <= self._read:
            self._counts[LAST] += 1
            query = "UPDATE decisions SET changed = ? WHERE number = ?"
            self._database.execute(query, (self._counts[LAST], number))

    def _close_windows(self) -> None:
        query = (
            "SELECT number FROM decisions WHERE number > ? AND clock > ? ORDER BY number LIMIT 1"
        )
        first_open = self._database.one(query, self._counts[_CLOSED], self._closing_time)
        self._close(first_open - 1 if first_open else self._counts[LAST])

    def _close(self, until: int) -> int:
        """Returns how many windows that closes."""
        query = "SELECT count(*), total(is_default) FROM decisions WHERE number > ? AND number <= ?"
        [(closed, unrewarded)] = self._database.execute(query, (self._counts[_CLOSED], until))
        self._counts["default_rewards"] += int(unrewarded)
        self._counts[_CLOSED] = max(self._counts[_CLOSED], until)
        return closed

    def _prune(self) -> float:
        """Deletes the oldest consumed decisions while it is near its limit, and returns `_used`."""
        oldest = f"""SELECT number, clock FROM decisions WHERE number <= ?1
            AND coalesce(changed, 0) <= ?1 ORDER BY number LIMIT {_PRUNED_ROWS}"""
        requests = f"""DELETE FROM requests WHERE number <= ? AND NOT EXISTS (SELECT 1 FROM
            decisions d WHERE d.number BETWEEN requests.number AND requests.number + {MAX_POSITION}
            AND d.request = requests.number)"""
        while (used := self._used()) > _KEPT_SHARE and (
            found := self._database.execute(oldest, [self._counts[CONSUMED]]).fetchall()
        ):
            last, clock = found[-1]
            early = self._close(last) * (clock > self._closing_time)
            self.count({"rows_pruned": len(found), "windows_closed_early": early})
            if early:  # At this rate of decisions, the whole window needs so much.
                times = self._settings.reward_window / max(self._now - clock, 1e-3)
                self._counts["disk_mb_needed"] = math.ceil(min(times * self._room / 1e6, 1e15))
            query = "DELETE FROM decisions WHERE number = ?"
            self._database.execute_many(query, (row[:1] for row in found))
            self._database.execute(requests, [last])
        self.is_crowded = used > _KEPT_SHARE
        return used

    def _check_room(self) -> None:
        """Raises from when it is full until it has got back to its usual size."""
        if self.is_crowded and self._used() > (_KEPT_SHARE if self._has_refused else _FULL_SHARE):
            raise StoreFullError(
                f"its {self._room / 1e6:.3g} MB are full of decisions that are in no checkpoint "
                "yet. Raise --max_disk_mb, or make room on the disk"
            )
        self._has_refused = False

    def _used(self) -> float:
        """The share of the limit."""
        return self._database.used_bytes() / self._room
