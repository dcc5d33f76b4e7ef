"""The reward join, with a clock that the tests set."""

import collections
import json
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent import futures

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixture_agents.serving import database, logs
from mixture_agents.serving.rewards import MAX_EVENTS, Joined, Reward
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import (
    CONSUMED,
    LAST,
    Request,
    Store,
    StoreFullError,
    StoreReader,
    as_records,
)
from multi_component.errors import UserError

WINDOW = 600


class Timed(Store):
    """Its clock reads `now`."""

    def __init__(self, folder, now=0, **flags):
        folder.mkdir(exist_ok=True)
        self.now, self.settings = (
            now,
            ServiceSettings(
                folder, store=folder, **{"reward_window": WINDOW, "max_disk_mb": 1} | flags
            ),
        )
        super().__init__(self.settings, lambda: self.now)

    def do(self, method, *arguments):
        with self.transaction():
            return method(*arguments)

    def decide(self, *ids, **context):
        self.do(self.add, [Request(context, [{"decision_id": each}]) for each in ids])

    def reward(self, *given):
        return self.do(self.join, Reward(*given))

    def tidy_at(self, now):
        self.now = now
        self.tidy()

    def consume(self):
        self.do(self.note, {CONSUMED: self.counts[LAST]})

    def read(self, after, **limits):
        with self.transaction():
            rows, end = self.changes(after, **limits)
        pairs = zip(rows, as_records(rows), strict=True)
        return [(own["decision_id"], own["reward"], row.is_new) for row, own in pairs], end


@pytest.fixture
def store(tmp_path):
    return Timed(tmp_path)


def rewards_in(store):
    return {row["decision_id"]: row["reward"] for row in store.records()}


def test_a_reward_replaces_the_earlier_one_and_only_in_its_window(tmp_path):
    (store := Timed(tmp_path, default_reward=-1)).decide("a", "b")
    assert store.reward("a", 1) == (Joined.NEW, 1)
    assert store.reward("a", 80) == (Joined.CHANGED, 80)
    assert store.reward("a", 80) == (Joined.REPEAT, 80)
    assert store.reward("c", 7)[0] == Joined.UNKNOWN
    store.now = WINDOW
    assert [store.reward(name, 7)[0] for name in "ab"] == [Joined.LATE] * 2
    assert store.reward("a", 80) == (Joined.REPEAT, 80)
    store.tidy()
    assert rewards_in(store) == {"a": 80, "b": -1}
    names = "decisions", "rewards", "changed_rewards", "late_rewards", "default_rewards"
    assert [store.counts[name] for name in names] == [2, 1, 1, 2, 1]


@given(st.permutations([(0.1, ""), (80.3, "order"), (-80.3, "refund"), (0.2, "tip")] * 2))
def test_events_add_up_once_each_in_any_order(tmp_path_factory, order):
    (store := Timed(tmp_path_factory.mktemp("store"), default_reward=-1)).decide("a")
    totals = [store.reward("a", *each)[1] for each in order]
    assert totals[-1] == rewards_in(store)["a"] == 0.1 + 0.2
    assert store.counts["repeated_rewards"] == 4


def test_an_event_can_be_corrected_and_a_decision_s_events_are_bounded(store):
    store.decide("a", "b")
    assert [store.reward("a", *each)[1] for each in [(1, ""), (80, "x"), (60, "x")]] == [1, 81, 61]
    assert [store.reward("a", 3e38, name)[0] for name in "yz"] == [Joined.CHANGED, Joined.TOO_LARGE]
    found = [store.reward("b", 1, f"view {n}") for n in range(MAX_EVENTS + 1)]
    assert found[-2:] == [(Joined.CHANGED, MAX_EVENTS), (Joined.TOO_LARGE, MAX_EVENTS)]


def test_the_sequence_has_each_decision_at_once_and_again_when_its_reward_changes(store):
    store.decide("a", "b", "c")
    store.reward("b", 1)
    assert store.read(0) == ([("a", 0, True), ("b", 1, True), ("c", 0, True)], 3)
    for name, value in [("a", 1), ("c", 0), ("b", 2), ("a", 5)]:
        store.reward(name, value)
    store.decide("d")
    assert store.read(3) == ([("b", 2, False), ("a", 5, False), ("d", 0, True)], 7)
    assert store.read(1, until=6) == ([("b", 2, True), ("c", 0, True), ("a", 5, False)], 6)


def test_only_the_latest_decisions_wait_for_a_quick_reward_and_only_for_a_second(store):
    store.decide("a", "b", "c", "d")
    store.reward("b", 1)
    assert [store.read(0, held=held)[1] for held in (4, 3, 1)] == [0, 2, 3]
    store.now = 1
    assert store.read(0, held=4)[1] == 4


def test_a_restart_adds_the_downtime_to_a_window_and_no_more(store, tmp_path):
    store.decide("a", "b")
    store.tidy_at(WINDOW - 100)
    store.close()
    again = Timed(tmp_path, now=10**6)
    again.tidy_at(10**6 + 99)
    assert again.reward("a", 1) == (Joined.NEW, 1)
    again.tidy_at(10**6 + 101)
    assert (again.reward("b", 1)[0], again.counts["default_rewards"]) == (Joined.LATE, 1)


@pytest.mark.parametrize("text", ["", "x" * 1000], ids=["small", "large"])
def test_a_full_store_closes_the_oldest_windows_early_and_says_what_would_do(text, tmp_path):
    store = Timed(tmp_path, max_disk_mb=0.3, reward_window=100)
    for number in range(100):
        store.now = number
        store.decide(*(f"{number}-{n}" for n in range(40)), text=text)
        store.consume()
    counts, kept = store.counts, list(rewards_in(store))
    assert counts["windows_closed_early"] == counts["default_rewards"] == 4000 - len(kept) > 0
    assert (store.reward("0-0", 1)[0], store.reward(kept[0], 1)[0]) == (Joined.UNKNOWN, Joined.NEW)
    store.close()
    assert (tmp_path / "decisions.sqlite").stat().st_size <= 3e5
    for megabytes, is_enough in [
        (counts["disk_mb_needed"], True),
        (counts["disk_mb_needed"] / 4, False),
    ]:
        other = Timed(tmp_path / str(megabytes), max_disk_mb=megabytes)
        other.do(other.note, {CONSUMED: 4000})
        other.decide(*map(str, range(4000)), text=text)
        assert (not other.counts["windows_closed_early"]) == is_enough


def test_a_disk_that_is_fuller_than_the_limit_is_treated_alike(store, monkeypatch):
    store.decide(*map(str, range(300)), text="x" * 1000)
    store.consume()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("Usage", "free")(0))
    store.tidy()
    store.decide("next")
    assert 50 < store.counts["windows_closed_early"] < 150


def test_what_is_in_no_checkpoint_is_never_deleted(tmp_path):
    (store := Timed(tmp_path, max_disk_mb=0.3)).decide("corrected", city="Oslo")
    store.read(0)
    store.consume()
    store.reward("corrected", 5)

    def fill():
        for number in range(2000):
            store.decide(*(f"{number}-{n}" for n in range(20)), text="x" * 500)

    with pytest.raises(StoreFullError, match=r"0\.3 MB are full"):
        fill()
    with pytest.raises(StoreFullError):
        store.tidy()
    assert store.reward("0-0", 1) == (Joined.NEW, 1)
    assert len(rewards_in(store)) == store.counts["decisions"]
    assert next(store.records()) == {"decision_id": "corrected", "city": "Oslo", "reward": 5}
    store.consume()
    store.tidy()
    store.decide("next")
    assert "corrected" not in rewards_in(store)


def test_a_ranking_s_request_is_stored_once_and_pruned_with_its_last_position(store, tmp_path):
    listed = [{"id": f"item{n}", "price": n} for n in range(500)]  # 15 kB.
    for number in range(70):
        ranking = [{"decision_id": f"{number}-{n}", "position": n} for n in range(20)]
        store.do(store.add, [Request({"user": number, "candidates": listed}, ranking)])
        store.consume()
    kept = list(store.records())
    assert 30 * 20 < len(kept) < 70 * 20
    assert all(row["decision_id"] == f"{row['user']}-{row['position']}" for row in kept)
    assert all(row["candidates"] == listed for row in kept)

    learner = Timed(tmp_path / "other", max_disk_mb=2)
    store.do(store.note, {CONSUMED: 0})
    while logs.hand_over(store, tmp_path / "inbox", 1e9):
        logs.take_in(learner, *logs.waiting(tmp_path / "inbox"))
    assert list(learner.records()) == kept


@pytest.mark.parametrize(("is_small", "megabytes"), [(True, 0.3), (False, 100)])
def test_an_erased_unit_is_in_no_byte_of_the_files(tmp_path, monkeypatch, is_small, megabytes):
    """Deleting moves other rows from page to page, which leaves copies within a few rounds."""
    monkeypatch.setattr(database, "QUICKLY_REWRITTEN_BYTES", is_small * 10**6)
    store, draw = Timed(tmp_path, max_disk_mb=megabytes), random.Random(0)
    store.decide("before the unit was named", user="person-0.")
    store.index_units(lambda context: int(context["user"][7:-1]) + 1, 1)
    for user in range(25):
        contexts = [
            {"user": f"person-{draw.randrange(user, user + 4)}.", "text": "x" * size}
            for size in draw.choices([5, 40, 300, 6000], [20, 20, 10, 1], k=100)
        ]
        rankings = [[{"decision_id": f"{user}-{n}-{at}"} for at in (1, 2)] for n in range(100)]
        store.do(store.add, list(map(Request, contexts, rankings)))
        store.consume()
        before = [row["user"] for row in store.records()]
        assert store.erase(user + 1) == before.count(name := f"person-{user}.") > 0
        assert [row["user"] for row in store.records()] == [own for own in before if own != name]
        assert not any(name.encode() in path.read_bytes() for path in tmp_path.glob("decisions.*"))


def files_in(folder):
    return {path.name.removeprefix("decisions.sqlite") for path in folder.glob("decisions.*")}


def test_the_write_ahead_log_shares_no_memory_and_makes_way_for_a_reader(store, tmp_path):
    """A network's disk has no shared memory."""
    store.decide("a", "b")
    assert files_in(tmp_path) == {"", "-wal"}
    with futures.ThreadPoolExecutor(1) as other:
        opening = other.submit(StoreReader, tmp_path, 0)
        while not opening.done():
            store.tidy()
            time.sleep(0.01)
        reader = opening.result()
        store.reward("a", 1)
        store.reward("b", 2)
        store.tidy()
        assert (rewards_in(reader), files_in(tmp_path)) == ({"a": 1, "b": 2}, {"", "-journal"})
        reader.close()
    store.tidy()
    store.decide("c")
    assert files_in(tmp_path) == {"", "-wal"}


@pytest.mark.parametrize("opened", [lambda folder: StoreReader(folder, 0), Timed])
def test_what_a_crash_leaves_in_the_write_ahead_log_is_read(opened, tmp_path):
    program = """
import os, pathlib, sys
from mixture_agents.serving.store import Request, ServiceSettings, Store
store = Store(ServiceSettings(folder := pathlib.Path(sys.argv[1]), store=folder))
with store.transaction():
    store.merge([Request({}, [{"decision_id": "a", "reward": 1}])])
os._exit(0)"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert files_in(tmp_path) == {"", "-wal"}
    again = opened(tmp_path)
    assert (rewards_in(again), "-shm" in files_in(tmp_path)) == ({"a": 1}, False)
    again.close()


def test_a_replica_s_decisions_reach_the_trainer_once_and_then_their_corrections(store, tmp_path):
    replica, inbox = Timed(tmp_path / "other"), tmp_path / "inbox"

    def handed_over():
        assert [logs.hand_over(replica, inbox, 1e6) for _ in range(2)] == [True, False]
        after = store.counts[LAST]
        logs.take_in(store, *logs.waiting(inbox))
        return store.read(after)[0]

    replica.decide("a", "b", city="Oslo")
    replica.reward("a", 1)
    assert handed_over() == [("a", 1, True), ("b", 0, True)]
    replica.reward("b", 2)
    assert handed_over() == [("b", 2, False)]
    replica.do(replica.note, {CONSUMED: 0})  # As after a crash.
    assert (handed_over(), store.counts["rows_from_replicas"]) == ([], 2)
    store.close()
    assert logs.write(store.settings, tmp_path / "log.jsonl") == (2, 0, 0)
    first = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[0])
    assert first == {"decision_id": "a", "city": "Oslo", "reward": 1}


def test_a_stray_file_in_the_inbox_is_set_aside(store, tmp_path):
    (tmp_path / "notes.jsonl").write_text('{"decision_id": "a"}')
    with pytest.raises(UserError, match="is set aside"):
        logs.take_in(store, tmp_path / "notes.jsonl")
    assert (logs.waiting(tmp_path), (tmp_path / "notes.refused").exists()) == ([], True)


def test_a_store_of_a_later_release_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "decisions.sqlite").execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="later release"):
        StoreReader(tmp_path, 0)


def test_a_written_log_keeps_within_the_limit_on_columns(store, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_COLUMNS", 100)
    for number in range(110):
        store.decide(str(number), city="Oslo", **{f"utm_{number}": 1})
    store.close()
    assert logs.write(store.settings, tmp_path / "log.jsonl") == (110, 0, 13)
    last = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])
    assert last == {"decision_id": "109", "city": "Oslo", "reward": 0}
