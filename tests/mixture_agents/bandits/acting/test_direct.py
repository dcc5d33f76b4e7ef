"""One dict takes a direct way. It gets what the general way would give it, through a table."""

import copy
import functools
import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixture_agents import Bandit
from mixture_agents.bandits.acting.answers import Contexts
from mixture_agents.bandits.acting.direct import RowEncoder
from mixture_agents.bandits.bandit import decide_each, learner_of
from mixture_agents.bandits.learning import log_training
from tests.mixture_agents.bandits import worlds

CITIES, WORDS = ["Oslo", "São Paulo", "St John's", "İzmir"], ["cheap", "Größe", "gift", "wool"]
numbers = st.one_of(
    st.floats(-1e9, 1e9),
    st.integers(-2, 4),
    st.sampled_from([None, math.nan, True, -0.0, np.float32(0.1), np.int64(2), np.bool_(False)]),
)
texts = st.sampled_from([*CITIES, " OSLO ", "St John\u2019s", "Sa\u0303o Paulo", "", "NA", None])
days = st.sampled_from(["2024-03-09", "2031-12-31T23:59:59+02:00", "2024/1/2 7:05", "", None])
COLUMNS = {
    "x": numbers,
    "few": numbers,
    "user": st.integers(900_000_000, 900_000_005),
    "city": texts | texts.filter(bool).map(np.str_),
    "note": st.lists(st.sampled_from([*WORDS, "other", "CHEAP,"])).map(" ".join),
    "day": days,
}
contexts = st.fixed_dictionaries(COLUMNS, optional={"late": texts})
odd_values = st.sampled_from(
    ["3", "old", "9 Mar 2024", "a\nb", 5, 1e39, math.inf, b"x", [1], 2**70]
)
odd_contexts = st.builds(
    lambda row, name, value: row | {name: value},
    contexts,
    st.sampled_from([*COLUMNS, "X", "extra", "reward", "availableActions", "available_actions"]),
    odd_values,
)


@functools.cache
def taught():
    """It has every kind of feature, and a column that came late."""
    rng = np.random.default_rng(0)
    log = [
        {
            "x": None if n % 9 == 0 else rng.lognormal(),
            "few": n % 3,
            "user": 900_000_001 + n % 4,
            "city": CITIES[rng.integers(4)],
            "note": f"{n} {rng.choice(WORDS)}",
            "day": f"2024-{1 + n % 12}-{1 + n % 28} {n % 24}:30",
            "action": (arm := int(rng.integers(3))),
            "reward": float(arm == n % 3),
            "propensity": 1 / 3,
        }
        for n in range(1100)
    ]
    bandit = Bandit([0, 1, 2], seed=0, exploration_floor=0.3)
    bandit.learn(log)
    bandit.learn([row | {"late": CITIES[n % 4]} for n, row in enumerate(log[:200])])
    return bandit


@functools.cache
def row_encoder():
    learner = learner_of(taught())
    return RowEncoder(learner.features.encoder, learner.settings)


def outcome(call, given):
    try:
        found = call(given)
    except ValueError as error:
        return str(error)
    [found] = found if isinstance(given, list) and isinstance(found, list) else [found]
    return repr({key: value for key, value in found.items() if key != "decision_id"})


@settings(max_examples=150)
@given(contexts)
def test_the_features_are_the_same(row):
    learner = learner_of(taught())
    asked = Contexts([row], learner.snapshot, learner.settings).requests(learner.snapshot)
    np.testing.assert_allclose(row_encoder()(row), asked.features.dense, atol=1e-6)


@settings(max_examples=100)
@given(contexts | odd_contexts, st.booleans())
def test_the_decision_or_the_error_is_the_same(row, greedy):
    direct, general = (functools.partial(copy.copy(taught()).decide, greedy=greedy) for _ in "12")
    if not any(isinstance(value, list) for value in row.values()):  # That may be a table.
        assert outcome(direct, row) == outcome(general, [row])


@settings(max_examples=50)
@given(st.lists(contexts, min_size=2, max_size=5), st.sampled_from([[0, 1, 2], [2, 1], [1]]))
def test_a_few_rows_together_are_decided_as_a_table_is(rows, available):
    rows = [row | {"late": row.get("late"), "available_actions": available} for row in rows]
    found = decide_each(copy.copy(taught()), rows), copy.copy(taught()).decide(rows)
    direct, general = ([(row["action"], row["propensity"]) for row in own] for own in found)
    assert direct == general


@given(contexts, st.sampled_from(["order-1", "x" * 200, "Größe", "17", None]), st.integers(0, 2))
def test_the_ledger_knows_a_row_whichever_way_it_came(tmp_path_factory, row, name, arm):
    row = (
        taught().decide(row)
        | {"action": arm, "reward": 1}
        | ({"decision_id": name} if name else {})
    )
    path = tmp_path_factory.mktemp("logs") / "log.jsonl"
    path.write_text(json.dumps(row, default=lambda value: value.item()))
    for first, again in [(row, [row]), ([row], row), (row, row), (row, path), (path, row)]:
        bandit = copy.copy(taught())
        assert bandit.learn(first)["rows_learnt"] == 1
        assert bandit.learn(again)["rows_already_learnt"] == 1
        assert "1,301 rows" in repr(bandit)


def test_single_rows_wait_for_a_batch_and_are_then_learnt_as_that_batch_would_be(mocker):
    one_by_one, together = worlds.taught(), worlds.taught()
    before, general = learner_of(together).snapshot.version, mocker.spy(log_training, "learn")
    rows = [row | {"decision_id": f"order-{n}"} for n, row in enumerate(worlds.uniform_log(60, 1))]
    for row in rows:
        assert one_by_one.learn(row)["rows_learnt"] == 1
        if learner_of(one_by_one).snapshot.version != before:
            break
    assert general.call_count == 1
    waited = learner_of(one_by_one).steps - 1900
    assert 1 < waited < 0.02 * 1900
    together.learn(rows[:waited])
    assert learner_of(one_by_one).snapshot.version == learner_of(together).snapshot.version


@pytest.mark.parametrize(
    "change",
    [
        {"action": "new"},
        {"action": "A"},
        {"reward": None},
        {"reward": 1e6},
        {"reward": math.inf},
        {"reward": "1"},
        {"propensity": 1},
        {"propensity": 0.0},
        {"x": "old"},
        {"sky": 5},
        {"shop": "north"},
        {"mixture_agent_id": 99},
        {"mixture_agent_id": 2**70},
        {"available_actions": ["b"]},
        {"available_actions": ["a", "new"]},
        {"position": 2},
        {"decision_id": ""},
        {"decision_id": 7},
    ],
    ids=str,
)
def test_an_unusual_row_is_counted_or_refused_as_in_a_table(change):
    row = worlds.uniform_log(1, 1)[0] | {"action": "a", "decision_id": "order-1"} | change
    direct, general = worlds.taught(), worlds.taught()
    for _ in range(2):
        assert outcome(direct.learn, row) == outcome(general.learn, [row])
    for bandit in (direct, general):
        bandit.learn(worlds.uniform_log(5, 2))
    assert (repr(direct), direct.arms) == (repr(general), general.arms)
