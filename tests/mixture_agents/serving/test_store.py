"""What both stores must do, with a clock that the tests set."""

import json
import random

import pytest

from mixture_agents.serving import logs
from mixture_agents.serving.faults import StoreFullError
from mixture_agents.serving.rewards import MAX_EVENTS, Joined, Reward
from mixture_agents.serving.store import CONSUMED, MOST_ROWS, Request
from tests.mixture_agents.serving.timed import WINDOW, Timed


@pytest.fixture
def new_store(either_store, tmp_path, request):
    def new(name="store", **flags):
        request.addfinalizer((made := Timed(tmp_path / name, database=either_store, **flags)).close)
        return made

    return new


@pytest.fixture
def store(new_store):
    return new_store()


def test_a_reward_replaces_the_earlier_one_and_only_in_its_window(new_store):
    (store := new_store(default_reward=-1)).decide("a", "b")
    assert store.reward("a", 1) == (Joined.NEW, 1)
    assert store.reward("a", 80) == (Joined.CHANGED, 80)
    assert store.reward("a", 80) == (Joined.REPEAT, 80)
    assert store.reward("c", 7)[0] == Joined.UNKNOWN
    store.now = WINDOW
    assert [store.reward(name, 7)[0] for name in "ab"] == [Joined.LATE] * 2
    assert store.reward("a", 80) == (Joined.REPEAT, 80)
    store.tidy()
    assert store.rewards() == {"a": 80, "b": -1}
    names = "decisions", "rewards", "changed_rewards", "late_rewards", "default_rewards"
    assert [store.counts[name] for name in names] == [2, 1, 1, 2, 1]


@pytest.mark.parametrize("at_once", [1, 3, 8])
def test_events_add_up_once_each_in_any_order(new_store, at_once):
    store, draw = new_store(default_reward=-1), random.Random(0)
    store.decide(*(names := list(map(str, range(10)))))
    for name in names:
        order = draw.sample([(0.1, ""), (80.3, "order"), (-80.3, "refund"), (0.2, "tip")] * 2, 8)
        given = [Reward(name, *each) for each in order]
        for start in range(0, 8, at_once):
            total = store.join(given[start : start + at_once])[-1][1]
        assert total == store.rewards()[name] == 0.1 + 0.2
    counts = [store.counts[name] for name in ("rewards", "changed_rewards", "repeated_rewards")]
    assert counts == [10, 30, 40]


def test_any_text_is_stored_and_any_id_is_answered(store):
    context = {"nul": "\0", "half": "\ud800", "sql": "own. ?1 $1 %s ' \\", "年": 1e308}
    store.decide("a", **context)
    assert list(store.records()) == [context | {"decision_id": "a", "reward": 0}]
    assert {store.reward(name, 1)[0] for name in ("", "a\0", "A", "'")} == {Joined.UNKNOWN}


def test_an_event_can_be_corrected_and_a_decision_s_events_are_bounded(store):
    store.decide("a", "b")
    assert [store.reward("a", *each)[1] for each in [(1, ""), (80, "x"), (60, "x")]] == [1, 81, 61]
    assert [store.reward("a", 3e38, name)[0] for name in "yz"] == [Joined.CHANGED, Joined.TOO_LARGE]
    found = [store.reward("b", 1, f"view {n}") for n in range(MAX_EVENTS + 1)]
    assert found[-2:] == [(Joined.CHANGED, MAX_EVENTS), (Joined.TOO_LARGE, MAX_EVENTS)]


def test_the_sequence_has_each_decision_at_once_and_again_when_its_reward_changes(store):
    store.decide("a", "b", "c")
    store.reward("b", 1)
    rows, first = store.read(0, until=3)
    assert rows == [("a", 0, True), ("b", 1, True), ("c", 0, True)]
    rows, first = store.read(first)
    for name, value in [("a", 1), ("c", 0), ("b", 2), ("a", 5)]:
        store.reward(name, value)
    store.decide("d")
    assert (rows, store.end()) == ([], first + 4)
    assert store.read(first) == ([("b", 2, False), ("a", 5, False), ("d", 0, True)], first + 4)
    assert store.read(1, until=first + 3)[0] == [("b", 2, True), ("c", 0, True), ("a", 5, False)]


def test_a_long_sequence_comes_in_batches_that_leave_nothing_out(new_store):
    store, taught, position = new_store(max_disk_mb=100), {}, 0
    store.decide(*(names := list(map(str, range(MOST_ROWS + 500)))))
    for reward in (1, 2):
        rows, position = store.read(position)
        taught |= {name: value for name, value, _ in rows}
        store.join([Reward(name, reward) for name in names[::reward]])
    while position < store.end():
        rows, position = store.read(position)
        assert len(rows) <= MOST_ROWS
        taught |= {name: value for name, value, _ in rows}
    assert taught == {name: 2 - int(name) % 2 for name in names}


def test_only_the_latest_decisions_wait_for_a_quick_reward_and_only_for_a_second(store):
    store.decide("a", "b", "c", "d")
    store.reward("b", 0)
    assert [store.read(0, held=held)[1] for held in (4, 3, 1)] == [0, 2, 3]
    store.now = 1
    assert store.read(0, held=4)[1] == 4


@pytest.mark.parametrize("text", ["", "x" * 1000], ids=["small", "large"])
def test_a_full_store_closes_the_oldest_windows_early_and_says_what_would_do(text, new_store):
    store = new_store(max_disk_mb=0.3, reward_window=100)
    for number in range(100):
        store.tidy_at(number)
        store.decide(*(f"{number}-{n}" for n in range(40)), text=text)
        store.consume()
    store.tidy()
    counts, kept = store.counts, list(store.rewards())
    assert counts["windows_closed_early"] == counts["default_rewards"] == 4000 - len(kept) > 0
    assert (store.reward("0-0", 1)[0], store.reward(kept[0], 1)[0]) == (Joined.UNKNOWN, Joined.NEW)
    for megabytes, is_enough in [
        (counts["disk_mb_needed"], True),
        (counts["disk_mb_needed"] / 4, False),
    ]:
        other = new_store(str(megabytes), max_disk_mb=megabytes)
        other.note({CONSUMED: 4000})
        other.decide(*map(str, range(4000)), text=text)
        other.tidy()
        assert (not other.counts["windows_closed_early"]) == is_enough


def test_what_is_in_no_checkpoint_is_never_deleted(new_store):
    (store := new_store(max_disk_mb=0.3)).decide("corrected", city="Oslo")
    store.read(0)
    store.consume()
    store.reward("corrected", 5)

    def fill():
        for number in range(2000):
            store.decide(*(f"{number}-{n}" for n in range(20)), text="x" * 500)
            store.end()

    with pytest.raises(StoreFullError, match=r"0\.3 MB are full"):
        fill()
    with pytest.raises(StoreFullError):
        store.tidy()
    assert store.reward("0-0", 1) == (Joined.NEW, 1)
    assert len(store.rewards()) == store.counts["decisions"]
    assert next(store.records()) == {"decision_id": "corrected", "city": "Oslo", "reward": 5}
    store.consume()
    store.tidy()
    store.decide("next")
    assert "corrected" not in store.rewards()


def test_a_ranking_s_request_is_stored_once_and_pruned_with_its_last_position(store):
    listed = [{"id": f"item{n}", "price": n} for n in range(500)]  # 15 kB.
    for number in range(70):
        ranking = [{"decision_id": f"{number}-{n}", "position": n} for n in range(20)]
        store.add([Request({"user": number, "candidates": listed}, ranking)])
        store.consume()
        store.tidy()
    kept = list(store.records())
    assert 25 * 20 < len(kept) < 70 * 20
    assert all(row["decision_id"] == f"{row['user']}-{row['position']}" for row in kept)
    assert all(row["candidates"] == listed for row in kept)


def test_a_written_log_keeps_within_the_limit_on_columns(store, tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_COLUMNS", 100)
    for number in range(110):
        store.decide(str(number), city="Oslo", **{f"utm_{number}": 1})
    assert logs.write(store.store, tmp_path / "log.jsonl") == (110, 0, 13)
    last = json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])
    assert last == {"decision_id": "109", "city": "Oslo", "reward": 0}
