"""The reward join, with a clock that the tests set."""

import json
import sqlite3
import subprocess
import sys
import time
from concurrent import futures

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixture_agents.serving import logs
from mixture_agents.serving.store import (
    CONSUMED,
    Joined,
    Request,
    Store,
    StoreFullError,
    StoreReader,
    as_records,
)
from multi_component.errors import UserError

WINDOW = 60


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, 1e6)


def decide(store, now, *ids, **more):
    with store.transaction():
        store.add([Request(more, [{"decision_id": each}]) for each in ids], now, WINDOW)


def reward(store, now, decision_id, value):
    with store.transaction():
        return store.join(decision_id, value, now)


def records(store):
    return as_records(store.settled(0, 10_000, 10**9))


def settled(store):
    return {row["decision_id"]: row["reward"] for row in records(store)}


def test_a_reward_counts_once_and_only_in_its_window(store):
    decide(store, 0, "a", "b")
    assert reward(store, 1, "a", 5) == (Joined.NEW, 5)
    assert reward(store, 2, "a", 7) == (Joined.REPEAT, 5)
    assert reward(store, 2, "c", 7) == (Joined.UNKNOWN, None)
    assert reward(store, WINDOW, "b", 7) == (Joined.LATE, None)
    store.close_windows(WINDOW, -1)
    assert reward(store, 3, "b", 7) == (Joined.LATE, None)
    assert settled(store) == {"a": 5, "b": -1}
    assert [store.counts[name] for name in ("decisions", "rewards", "late_rewards")] == [2, 1, 2]


def test_a_quick_reward_waits_for_the_decisions_of_its_time(store):
    """Clicks come at once, and their absence only when the window closes."""
    decide(store, 0, "clicked", "ignored")
    decide(store, 1, "clicked later")
    for name in ("clicked", "clicked later"):
        reward(store, 2, name, 1)
    assert settled(store) == {}
    store.close_windows(WINDOW, 0)
    assert settled(store) == {"clicked": 1, "ignored": 0, "clicked later": 1}


@given(st.permutations(list(range(6)) * 2))
def test_rewards_join_in_any_order(tmp_path_factory, order):
    store = Store(tmp_path_factory.mktemp("store"), 1e6)
    decide(store, 0, *map(str, range(6)))
    with store.transaction():
        for number in order:
            store.join(str(number), number, 1)
    assert list(settled(store).items()) == [(str(number), number) for number in range(6)]


def test_a_restart_gives_open_decisions_their_time_again(store, tmp_path):
    decide(store, 0, "a")
    store.close()
    again = Store(tmp_path, 1e6)
    again.reopen_windows(1000 + WINDOW)
    assert reward(again, 1001, "a", 1) == (Joined.NEW, 1)


@pytest.mark.parametrize("text", ["", "x" * 1000], ids=["small", "large"])
def test_a_full_store_refuses_whole_closes_its_windows_and_recovers(text, tmp_path):
    store = Store(tmp_path, 3e5)

    def fill():
        for number in range(2000):
            decide(store, 0, *(f"{number}-{n}" for n in range(20)), text=text)

    with pytest.raises(StoreFullError, match=r"0\.3 MB are full"):
        fill()
    with store.transaction():
        store.close_windows(WINDOW, -0.1)
        store.prune()
    rows = len(settled(store))
    assert (rows % 20, store.counts["decisions"], store.is_crowded) == (0, rows, True)
    with pytest.raises(StoreFullError):
        store.check_room()
    with store.transaction():
        store.note_checkpoint("v1", rows // 2)
    decide(store, WINDOW, "next", text=text)
    store.check_room()
    assert rows // 2 <= len(settled(store)) == rows - store.counts["rows_pruned"] < rows
    store.close()
    assert (tmp_path / "decisions.sqlite").stat().st_size <= 3e5


def test_a_rankings_request_is_stored_once_and_pruned_with_its_last_position(store, tmp_path):
    listed = [{"id": f"item{n}", "price": n} for n in range(500)]  # 15 kB.
    for number in range(100):
        ranking = [{"decision_id": f"{number}-{n}", "position": n} for n in range(20)]
        with store.transaction():
            store.add([Request({"user": number, "candidates": listed}, ranking)], 0, WINDOW)
            store.close_windows(WINDOW, 0)
            store.note_checkpoint(f"v{number}", 20 * number)
    kept = records(store)
    assert 30 * 20 < len(kept) < 100 * 20
    assert all(row["decision_id"] == f"{row['user']}-{row['position']}" for row in kept)
    assert all(row["candidates"] == listed for row in kept)

    (tmp_path / "other").mkdir()
    learner = Store(tmp_path / "other", 1e6)
    with store.transaction():
        store.set_count(CONSUMED, 0)
    logs.hand_over_the_rest(store, tmp_path / "inbox")
    for path in logs.waiting(tmp_path / "inbox"):
        logs.take_in(learner, path, 0)
    assert records(learner) == kept


def files_in(folder):
    return {path.name.removeprefix("decisions.sqlite") for path in folder.glob("decisions.*")}


def test_the_write_ahead_log_shares_no_memory_and_makes_way_for_a_reader(store, tmp_path):
    """A network's disk has no shared memory."""
    decide(store, 0, "a", "b")
    assert files_in(tmp_path) == {"", "-wal"}
    with futures.ThreadPoolExecutor(1) as other:
        opening = other.submit(StoreReader, tmp_path)
        while not opening.done():
            store.admit_readers()
            time.sleep(0.01)
        reader = opening.result()
        reward(store, 1, "a", 1)
        reward(store, 1, "b", 2)
        store.admit_readers()
        assert (settled(reader), files_in(tmp_path)) == ({"a": 1, "b": 2}, {"", "-journal"})
        other.submit(reader.close).result()
    store.admit_readers()
    decide(store, 2, "c")
    assert files_in(tmp_path) == {"", "-wal"}


@pytest.mark.parametrize("opened", [StoreReader, lambda folder: Store(folder, 1e6)])
def test_what_a_crash_leaves_in_the_write_ahead_log_is_read(opened, tmp_path):
    program = """
import os, pathlib, sys
from mixture_agents.serving.store import Request, Store
store = Store(pathlib.Path(sys.argv[1]), 1e6)
with store.transaction():
    store.add_settled([Request({}, [{"decision_id": "a", "reward": 1}])], 0)
os._exit(0)"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert files_in(tmp_path) == {"", "-wal"}
    again = opened(tmp_path)
    assert (settled(again), "-shm" in files_in(tmp_path)) == ({"a": 1}, False)
    again.close()


def test_a_replicas_rewards_reach_the_trainer_once_though_one_decision_is_open(store, tmp_path):
    (tmp_path / "other").mkdir()
    replica, inbox = Store(tmp_path / "other", 1e6), tmp_path / "inbox"

    def take_in():
        for path in logs.waiting(inbox):
            logs.take_in(store, path, 5)
        return settled(store)

    for now, name in enumerate("abc"):
        decide(replica, now, name, city="Oslo")
    reward(replica, 3, "a", 1)
    reward(replica, 3, "c", 3)
    assert [logs.hand_over(replica, inbox, 1e6) for _ in range(2)] == [True, False]
    assert take_in() == {"a": 1}
    logs.hand_over_the_rest(replica, inbox)
    assert take_in() == {"a": 1, "c": 3}
    reward(replica, 4, "b", 2)  # As after a restart.
    logs.hand_over(replica, inbox, 1e6)
    assert (take_in(), store.counts["rows_from_replicas"]) == ({"a": 1, "c": 3, "b": 2}, 3)
    store.close()
    assert (logs.write(tmp_path, tmp_path / "log.jsonl"), logs.waiting(inbox)) == ((3, 0, 0), [])
    first = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[0])
    assert first == {"decision_id": "a", "city": "Oslo", "reward": 1}


def test_a_stray_file_in_the_inbox_is_set_aside(store, tmp_path):
    (tmp_path / "notes.jsonl").write_text('{"decision_id": "a"}')
    with pytest.raises(UserError, match="is set aside"):
        logs.take_in(store, tmp_path / "notes.jsonl", 0)
    assert (logs.waiting(tmp_path), (tmp_path / "notes.refused").exists()) == ([], True)


def test_a_store_of_a_later_release_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "decisions.sqlite").execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="later release"):
        StoreReader(tmp_path)


def test_a_written_log_keeps_within_the_limit_on_columns(store, tmp_path):
    with store.transaction():
        rows = [
            Request({"city": "Oslo", f"utm_{n}": 1}, [{"decision_id": str(n)}]) for n in range(1100)
        ]
        store.add(rows, 0, WINDOW)
        store.close_windows(2 * WINDOW, 0)
    store.close()
    assert logs.write(tmp_path, tmp_path / "log.jsonl") == (1100, 0, 103)
    last = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])
    assert last == {"decision_id": "1099", "city": "Oslo", "reward": 0}
