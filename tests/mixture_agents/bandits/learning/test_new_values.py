"""An encoding that keeps learning, and rewards that are wild."""

import functools
import logging
from pathlib import Path

import numpy as np
import pandas
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import mixture_agents
from mixture_agents import Bandit, ContextFreeBanditAgent, PooledLinearBanditAgent, RidgeBanditAgent
from mixture_agents.bandits.learning import outliers
from tests.stored import archives

CASES = Path(__file__).with_name("cases")
DAY_2 = {"city": ["Bern", "Nice", "Bern", "Faro"], "sale": [0, 0, 1, 1]}
KERNEL = [functools.partial(RidgeBanditAgent, add_bias=True, random_features=8)]


@pytest.mark.parametrize("sub_agents", [None, KERNEL], ids=["default", "ridge"])
def test_new_values_and_columns_are_learnt_and_said(sub_agents, caplog):
    day_1 = pandas.read_csv(CASES / "new_values_day1.csv.gz")
    bandit = Bandit(sorted(set(day_1["action"])), seed=0, sub_agents=sub_agents)
    bandit.learn(pandas.concat([day_1] * 4))
    old = {"city": sorted(set(day_1["city"])), "sale": 0}
    before = bandit.decide(old, greedy=True)["action"]
    caplog.set_level(logging.INFO, "mixture_agents")
    bandit.learn(CASES / "new_values_day2.csv.gz")
    assert bandit.decide(DAY_2, greedy=True)["action"] == ["hike", "surf", "shop", "shop"]
    assert bandit.decide(old, greedy=True)["action"] == before
    assert "new values of 'city': " in caplog.text
    assert "leave their earlier range: sale" in caplog.text

    log = pandas.read_csv(CASES / "new_values_day2.csv.gz").query("sale == 0")
    note = np.where(np.arange(len(log)) % 2, "snow", "sun")
    log = log.assign(
        note=note, reward=np.where(note == "snow", 2 * (log["action"] == "ski"), log["reward"])
    )
    bandit.learn(log)
    rows = [{"city": "Bern", "sale": 0, "note": note} for note in ("snow", "sun")]
    assert [row["action"] for row in bandit.decide(rows, greedy=True)] == ["ski", "hike"]
    assert bandit.decide({"city": "Bern", "sale": 0})["action"] in bandit.arms
    assert "new columns: note" in caplog.text


@pytest.mark.parametrize("wild", [1e6, 1e25])
def test_a_wild_reward_is_named_and_does_no_harm(wild, tmp_path, caplog):
    log = pandas.read_csv(CASES / "one_wild_reward.csv.gz")
    row = int(log["reward"].argmax())
    log.assign(reward=log["reward"].astype(float).replace(1e6, wild)).to_csv(
        tmp_path / "log.csv", index=False
    )
    bandit = Bandit(["k0", "k1", "k2"], seed=0)
    assert bandit.learn(tmp_path / "log.csv")["rows_with_wild_reward"] == 1
    assert f"log.csv has a reward far beyond all others (row {row + 1}: {wild:g})" in caplog.text
    assert bandit.decide({"x": [0.15, 0.5, 0.85]}, greedy=True)["action"] == ["k0", "k1", "k2"]


def test_a_wild_first_reward_is_limited_once_it_stands_out(caplog):
    bandit = Bandit(["a", "b"], seed=0, sub_agents=KERNEL)
    bandit.learn({"action": "a", "reward": 1e6, "propensity": 0.5})
    bandit.learn({"action": ["a", "b"] * 50, "reward": [0, 1] * 50, "propensity": 0.5})
    assert bandit.scores() == pytest.approx({"a": 10 / 51, "b": 1}, abs=0.05)
    assert "1e+06 now counts as 10" in caplog.text


def one_reward(reward, decision_id):
    return {"action": "a", "reward": reward, "propensity": 0.5, "decision_id": decision_id}


def test_a_wild_reward_is_limited_and_only_other_rows_like_it_make_a_jackpot(caplog):
    bandit = Bandit(["a", "b"], seed=0, sub_agents=[ContextFreeBanditAgent])
    log = {"action": ["a", "b"] * 500, "propensity": 0.5}
    bandit.learn(log | {"reward": [1e4] + [0] * 999})
    bandit.learn(log | {"reward": [0, 1] * 500})
    assert bandit.scores() == pytest.approx({"a": 10 / 1000, "b": 500 / 1000}, abs=0.05)
    assert "10000 now counts as 10" in caplog.text

    counts = [bandit.learn(one_reward(1e4, "x")) for _ in range(5)]
    assert [each["rows_learnt"] for each in counts] == [1, 0, 0, 0, 0]
    assert [each["rows_with_wild_reward"] for each in counts] == [1, 0, 0, 0, 0]
    assert bandit.scores() == pytest.approx({"a": 20 / 1001, "b": 0.5}, abs=0.05)
    assert bandit.learn(one_reward(1e4, "y"))["rows_with_wild_reward"] == 0
    bandit.learn(log | {"reward": [0, 1] * 500})
    assert sum(bandit.scores().values()) == pytest.approx(3e4 / 1502 + 1000 / 1500, rel=0.05)


def test_a_run_of_format_1_knows_a_wild_reward(tmp_path):
    bandit = mixture_agents.load(archives.unpack(1, "log", tmp_path))
    row = pandas.read_csv(tmp_path / "log.csv")[:1].assign(reward=1e6)
    assert bandit.learn(row)["rows_with_wild_reward"] == 1


def test_a_first_row_does_not_settle_what_its_columns_can_hold(caplog):
    bandit = Bandit(["a", "b"], seed=0, sub_agents=[PooledLinearBanditAgent])
    first = {"size": "42", "shop": 1234567890123456780, "title": "Emma", "age": 31, "tags": ["x"]}
    bandit.learn(first | one_reward(1, "first"))
    rows = [
        first | {"size": size, "shop": first["shop"] + shop, "action": arm, "propensity": 0.5}
        for size in ("42", "M", "XL")
        for shop in range(3)
        for arm in "ab"
    ]
    for row in rows:
        likes_b = row["size"] == "XL" or row["shop"] > first["shop"] + 1
        row["reward"] = (row["action"] == "b") == likes_b
    for _ in range(2):
        bandit.learn(rows * 10)
    asked = [first, first | {"size": "XL"}, first | {"shop": first["shop"] + 2}]
    asked += [first | {"title": "1984"}, first | {"title": "cut \ud83d", "size": "S"}]
    assert [bandit.decide(row, greedy=True)["action"] for row in asked] == list("abbaa")
    assert caplog.messages == []
    with pytest.raises(ValueError, match="'age', row 1: 'old' is not a finite number"):
        bandit.decide(first | {"age": "old"})


def wild_among(rewards):
    rewards = np.array(rewards, float)
    scale = outliers.RewardScale().counting(rewards, np.ones(len(rewards)))
    return rewards[scale.limited(rewards) != rewards].tolist()


@pytest.mark.parametrize(
    ("rewards", "wild"),
    [
        ([0, 1] * 5 + [1e6, -1e6], [1e6, -1e6]),
        ([100, 110] * 50 + [1e6], [1e6]),
        ([0, 1e25], [1e25]),
        ([0] * 100 + [1, 1e6], [1e6]),
        ([0, 1] * 500 + [9999], [9999]),
        ([0, 1] * 500 + [9999] * 3 + [1e6], [1e6]),
        ([0] * 100 + [1e6], []),
        ([0, 1] * 500 + [10], []),
        ([0, 1] * 5000 + [2500] * 3, []),
        ([0] * 5000 + [1] * 100 + [1e6] * 20, []),
        ([-0.0001] * 1000 + [1] * 20, []),
    ],
)
def test_what_is_wild(rewards, wild):
    assert wild_among(rewards) == wild


@given(st.integers(0, 10**6), st.sampled_from([1e-6, 1, 1e6]), st.sampled_from([20, 5000]))
def test_of_an_honest_heavy_tail_only_the_two_largest_can_be_limited(seed, unit, rows):
    rewards = unit * np.random.default_rng(seed).lognormal(0, 2, rows)
    assert set(wild_among(rewards)) <= set(np.sort(rewards)[-2:])


@pytest.mark.slow
@pytest.mark.parametrize("case", ["crowded_out", "long_ids"])
def test_the_column_that_matters_is_learnt_and_exported(case, tmp_path):
    summary = mixture_agents.train(
        tmp_path, data=CASES / f"{case}.csv.gz", label="label", steps=2000
    )
    assert summary["greedy_reward"] > 0.98
    rows = pandas.read_csv(CASES / f"{case}.csv.gz")[:200]
    serve = tf.saved_model.load(str(tmp_path / "policy")).signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    answer = serve(**{k: tf.constant(rows[k].tolist(), spec.dtype) for k, spec in specs.items()})
    assert np.mean(answer["action"].numpy().astype(str) == rows["label"].astype(str)) > 0.98


@pytest.mark.slow
def test_a_new_column_gets_new_signatures_and_the_first_ones_stay(tmp_path):
    bandit, log = Bandit(["a", "b"], seed=0, sub_agents=KERNEL), {"propensity": 0.5, "x": 1.5}
    bandit.learn(log | {"action": ["a", "b"] * 500, "reward": [1, 0] * 500})
    later = {"action": ["a", "b"] * 500, "shop": ["p", "p", "q", "q"] * 250}
    bandit.learn(log | later | {"reward": [1, 0, 0, 1] * 250})
    bandit.save(tmp_path)
    signatures, x = tf.saved_model.load(str(tmp_path / "policy")).signatures, tf.ones(2)
    assert signatures["serving_default"](x=x)["action"].numpy().tolist() == [b"a", b"a"]
    answer = signatures["serving_all_columns"](x=x, shop=tf.constant(["p", "q"]))
    assert answer["action"].numpy().tolist() == [b"a", b"b"]
    assert set(signatures["explore_all_columns"].structured_input_signature[1]) == {"x", "shop"}
