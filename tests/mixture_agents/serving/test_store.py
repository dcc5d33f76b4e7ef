"""The reward join, with a clock that the tests set."""

import json
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixture_agents.serving import logs
from mixture_agents.serving.store import CONSUMED, Joined, Store, StoreReader
from multi_component.errors import UserError

WINDOW = 60


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path, 1e6)


def decide(store, now, *ids, **more):
    with store.transaction():
        store.add([{"decision_id": each, **more} for each in ids], now, WINDOW)


def reward(store, now, decision_id, value):
    with store.transaction():
        return store.join(decision_id, value, now)


def settled(store):
    return {row["decision_id"]: row["reward"] for row in store.settled(0, 10_000, 10**9)[0]}


def test_a_reward_counts_once_and_only_in_its_window(store):
    decide(store, 0, "a", "b")
    assert reward(store, 1, "a", 5) == (Joined.NEW, 5)
    assert reward(store, 2, "a", 7) == (Joined.REPEAT, 5)
    assert reward(store, 2, "c", 7) == (Joined.UNKNOWN, None)
    assert reward(store, WINDOW, "b", 7) == (Joined.LATE, None)
    store.close_windows(WINDOW, -1)
    assert reward(store, 3, "b", 7) == (Joined.LATE, None)
    assert settled(store) == {"a": 5, "b": -1}
    assert [store.counts()[name] for name in ("decisions", "rewards", "late_rewards")] == [2, 1, 2]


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
    again = Store(tmp_path, 1e6)
    again.reopen_windows(1000 + WINDOW)
    assert reward(again, 1001, "a", 1) == (Joined.NEW, 1)


def test_a_full_store_refuses_whole_and_lets_only_learnt_rows_go(store, tmp_path):
    def fill():
        for number in range(2000):
            decide(store, 0, *(f"{number}-{n}" for n in range(20)), text="x" * 1000)

    with pytest.raises(sqlite3.OperationalError, match="full"):
        fill()
    store.close_windows(WINDOW, 0)
    store.prune()
    rows = len(settled(store))
    assert (rows % 20, store.counts()["decisions"]) == (0, rows)
    store.set_counts({CONSUMED: 300})
    store.prune()
    assert rows - 300 <= len(settled(store)) == rows - store.counts()["rows_pruned"] < rows
    decide(store, 0, "next", text="x" * 1000)
    assert (tmp_path / "decisions.sqlite").stat().st_size <= 1e6


def test_a_replicas_rows_reach_the_trainer_once(store, tmp_path):
    (tmp_path / "other").mkdir()
    replica, inbox = Store(tmp_path / "other", 1e6), tmp_path / "inbox"
    decide(replica, 0, "a", city="Oslo")
    reward(replica, 1, "a", 2)
    assert [logs.hand_over(replica, inbox, 1e6) for _ in range(2)] == [True, False]
    replica.set_counts({CONSUMED: 0})  # As if it had been killed before it noted that.
    logs.hand_over(replica, inbox, 1e6)
    for path in logs.waiting(inbox):
        logs.take_in(store, path, 5)
    assert (logs.write(tmp_path, tmp_path / "log.jsonl"), logs.waiting(inbox)) == ((1, 0, 0), [])
    expected = {"decision_id": "a", "city": "Oslo", "reward": 2}
    assert json.loads((tmp_path / "log.jsonl").read_text()) == expected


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
        rows = [{"decision_id": str(n), "city": "Oslo", f"utm_{n}": 1} for n in range(1100)]
        store.add(rows, 0, WINDOW)
        store.close_windows(2 * WINDOW, 0)
    assert logs.write(tmp_path, tmp_path / "log.jsonl") == (1100, 0, 103)
    last = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])
    assert last == {"decision_id": "1099", "city": "Oslo", "reward": 0}
