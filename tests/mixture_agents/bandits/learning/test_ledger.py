import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixture_agents.bandits.acting.ids import DecisionIds
from mixture_agents.bandits.learning.bitset import Bitset
from mixture_agents.bandits.learning.keys import Keys
from mixture_agents.bandits.learning.ledger import DuplicateScan, Ledger
from multi_component import plain_state

MONDAY, TUESDAY = np.random.default_rng(0).integers(1, 2**23, (2, 1000))
IDS = np.array(DecisionIds(b"a").take(600) + DecisionIds(b"b").take(400), object)
EVENTS = np.array([f"event-{n}" for n in range(1000)], object)
LATE = np.arange(1000) % 4 == 0


def feed(stored, rows, pending=False, ids=None, most=None, is_file=True):
    """Learns up to `most` new rows; returns the ledger as stored, and how many rows were new."""
    ledger, places, ones = Ledger(stored), np.arange(len(rows)), np.ones(len(rows))
    keys = Keys.of(places, [rows], reward := np.where(pending, np.nan, ones), ones, ids)
    scan = DuplicateScan(ledger, is_file)
    for start in range(0, len(rows), 300):
        scan.add(keys.take(chunk := slice(start, start + 300)), reward[chunk])
    scan.finish()
    fresh = keys.take(keys.rewarded & ~scan.learnt(places) & ~scan.repeated(places))
    step, learnt = stored["step"] if stored else 0, fresh.take(slice(most))
    ledger.begin(scan, step)
    ledger.add(learnt, reward[learnt.places], step + np.arange(len(learnt.places)))
    state = ledger.get_state() | {"step": step + len(learnt.places)}
    return plain_state.loads(plain_state.dumps(state)), len(fresh.places)


@pytest.mark.parametrize(
    ("hashes", "new"),
    [
        (MONDAY, 0),
        (MONDAY[::-1], 0),
        (MONDAY[:700], 0),
        (np.concatenate([MONDAY, TUESDAY[:5]]), 5),
        (TUESDAY, 1000),
        (np.concatenate([MONDAY[:999], TUESDAY[:1]]), 1000),
        (TUESDAY[:10], 10),
    ],
)
def test_a_file_is_recognised_by_its_rows(hashes, new):
    stored, _ = feed(feed(None, MONDAY)[0], MONDAY // 2)
    assert feed(stored, hashes)[1] == new


def test_late_rewards_and_a_file_left_half_way_are_learnt_once():
    stored, counts = None, []
    for pending, most in [(LATE, 100), (LATE, None), (False, None), (False, None), (LATE, None)]:
        stored, new = feed(stored, MONDAY, pending, most=most)
        counts.append(new)
    assert counts == [750, 650, 250, 0, 0]


@pytest.mark.parametrize("is_file", [True, False])
@pytest.mark.parametrize("ids", [IDS, EVENTS], ids=["ours", "foreign"])
def test_ids_hold_in_any_order_and_tell_equal_rows_apart(ids, is_file):
    stored, _ = feed(None, MONDAY, LATE, ids, is_file=is_file)
    twice = np.random.default_rng(0).permutation(2000) % 1000
    assert feed(stored, MONDAY[twice], ids=ids[twice])[1] == 250
    for others in (DecisionIds(b"c").take(1000), [f"other-{n}" for n in range(1000)]):
        assert feed(stored, MONDAY, LATE, np.array(others, object))[1] == 750


def test_foreign_ids_that_start_again_each_day_are_new_rows():
    assert feed(feed(None, MONDAY, ids=EVENTS)[0], TUESDAY, ids=EVENTS)[1] == 1000


def test_rows_in_memory_with_no_id_count_each_time():
    assert feed(feed(None, MONDAY, is_file=False)[0], MONDAY, is_file=False)[1] == 1000


def test_ids_go_on_past_a_full_group():
    ids = DecisionIds()
    issued = ids.take(99_999) + ids.take(3)
    assert (len(set(issued)), [each.partition("-")[2] for each in issued[-3:]]) == (
        100_002,
        ["99999", "0", "1"],
    )


@given(st.lists(st.integers(0, 99)))
def test_a_bitset_is_a_set_that_survives_as_text(numbers):
    marks = Bitset()
    marks.add(np.array(numbers, int))
    again = Bitset(str(marks))
    assert set(np.flatnonzero(again.has(np.arange(200)))) == set(numbers)
    assert len(again) == len(set(numbers))
