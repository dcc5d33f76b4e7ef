"""What is particular to the SQLite store: its file, its uptime, and what replicas have left."""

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

from mixture_agents.serving.rewards import Joined
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.sqlite import database
from mixture_agents.serving.sqlite.store import SqliteStore
from mixture_agents.serving.store import Request
from multi_component.errors import UserError
from tests.mixture_agents.serving.running import Running, learnt_of
from tests.mixture_agents.serving.timed import WINDOW, Timed


@pytest.fixture
def store(tmp_path):
    return Timed(tmp_path)


def reader_of(folder):
    return SqliteStore(ServiceSettings(folder, store=folder), is_reader=True)


def rewards_in(store):
    return {row["decision_id"]: row["reward"] for row in store.records()}


def test_a_restart_adds_the_downtime_to_a_window_and_no_more(store, tmp_path):
    store.decide("a", "b")
    store.tidy_at(WINDOW - 100)
    store.close()
    again = Timed(tmp_path, now=10**6)
    again.tidy_at(10**6 + 99)
    assert again.reward("a", 1) == (Joined.NEW, 1)
    again.tidy_at(10**6 + 101)
    assert (again.reward("b", 1)[0], again.counts["default_rewards"]) == (Joined.LATE, 1)


def test_the_file_keeps_within_its_limit(tmp_path):
    store = Timed(tmp_path, max_disk_mb=0.3)
    for number in range(30):
        store.decide(*(f"{number}-{n}" for n in range(40)), text="x" * 1000)
        store.consume()
    store.close()
    assert (tmp_path / "decisions.sqlite").stat().st_size <= 3e5


def test_a_disk_that_is_fuller_than_the_limit_is_treated_alike(store, monkeypatch):
    store.decide(*map(str, range(300)), text="x" * 1000)
    store.consume()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("Usage", "free")(0))
    store.tidy()
    store.decide("next")
    assert 50 < store.counts["windows_closed_early"] < 150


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
        store.add(list(map(Request, contexts, rankings)))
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
        opening = other.submit(reader_of, tmp_path)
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


@pytest.mark.parametrize("opened", [reader_of, Timed])
def test_what_a_crash_leaves_in_the_write_ahead_log_is_read(opened, tmp_path):
    program = """
import os, pathlib, sys
from mixture_agents.serving.sqlite.store import Request, ServiceSettings, SqliteStore
store = SqliteStore(ServiceSettings(folder := pathlib.Path(sys.argv[1]), store=folder))
store.merge([Request({}, [{"decision_id": "a", "reward": 1}])])
os._exit(0)"""
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)
    assert files_in(tmp_path) == {"", "-wal"}
    again = opened(tmp_path)
    assert (rewards_in(again), "-shm" in files_in(tmp_path)) == ({"a": 1}, False)
    again.close()


def test_what_replicas_have_left_is_taken_in_once(tmp_path):
    played = {"action": "hat", "propensity": 0.5}
    with Running(tmp_path) as server:
        [known] = server.decide([{}])
    (inbox := tmp_path / "serving" / "inbox").mkdir()
    rows = [played | {"decision_id": name, "reward": 1} for name in ("a", "b")]
    for name in ("1.jsonl", "again.jsonl"):
        (inbox / name).write_text(
            "".join(json.dumps(row) + "\n" for row in [*rows, known | {"reward": 2}])
        )
    replica = Timed(tmp_path / "serving" / "replica_8081")
    for name in ("handed over", "b", "open"):
        replica.add([Request({}, [played | {"decision_id": name}])])
    replica.note({"consumed": 1})
    replica.close()
    with Running(tmp_path) as server:
        assert server.reward({"open": 4})[0]["repeat"] is False
    assert learnt_of(tmp_path) == (4, 8)
    assert {path.name for path in inbox.parent.iterdir()} == {"own", "versions", ".lock"}


def test_a_stray_file_in_an_inbox_is_named_and_kept(tmp_path):
    with Running(tmp_path):
        (inbox := tmp_path / "serving" / "inbox").mkdir()
    (inbox / "notes.jsonl").write_text('{"decision_id": "a"}')
    with pytest.raises(UserError, match=r"notes\.jsonl is not"), Running(tmp_path):
        pass
    assert (inbox / "notes.jsonl").exists()


def test_a_store_of_a_later_release_is_refused(tmp_path):
    sqlite3.connect(tmp_path / "decisions.sqlite").execute("PRAGMA user_version = 99")
    with pytest.raises(UserError, match="later release"):
        reader_of(tmp_path)
