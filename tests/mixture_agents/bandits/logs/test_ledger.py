import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mixture_agents.bandits.logs.ledger import Keys, Ledger, Marks, decision_ids

MONDAY, TUESDAY = np.random.default_rng(0).integers(1, 2**63, (2, 1000), np.uint64)
IDS = np.array(decision_ids(b"a", 600) + decision_ids(b"b", 400), object)
LATE = np.arange(1000) % 4 == 0


def feed(stored, hashes, pending=False, ids=None, most=None):
    """Learns up to `most` new rows; returns the ledger as JSON, and how many rows were new."""
    ledger, places = Ledger(stored), np.arange(len(hashes))
    keys = Keys.of(
        places, hashes + np.uint64(1) * pending, np.ones(len(hashes), bool) ^ pending, ids
    )
    for start in range(0, len(hashes), 300):
        ledger.survey(keys.take(slice(start, start + 300)))
    ledger.recognise()
    fresh = keys.take(keys.rewarded & ~ledger.learnt(places) & ~ledger.repeated(places))
    ledger.add(fresh.take(slice(most)))
    return json.loads(json.dumps(ledger.stored)), len(fresh.places)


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


def test_our_ids_hold_in_any_order_and_tell_equal_rows_apart():
    stored, _ = feed(None, MONDAY, LATE, IDS)
    twice = np.random.default_rng(0).permutation(2000) % 1000
    assert feed(stored, MONDAY[twice], ids=IDS[twice])[1] == 250
    for others in (decision_ids(b"c", 1000), [f"event-{n}" for n in range(1000)]):
        assert feed(stored, MONDAY, LATE, np.array(others, object))[1] == 750


@given(st.lists(st.integers(0, 99)))
def test_marks_are_a_set_that_survives_as_text(numbers):
    marks = Marks()
    marks.add(np.array(numbers, int))
    again = Marks(str(marks))
    assert set(np.flatnonzero(again.has(np.arange(200)))) == set(numbers)
    assert len(again) == len(set(numbers))
