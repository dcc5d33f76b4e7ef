"""A row that is given again with another reward replaces the earlier one."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits.bandit import learner_of


def taken(log, rows):
    return {name: np.asarray(values)[rows] for name, values in log.items()}


def random_log(rows=2000):
    generator = np.random.default_rng(0)
    x, is_a = generator.uniform(-1, 1, rows), generator.random(rows) < 0.5
    log = {"x": x, "action": np.where(is_a, "a", "b"), "propensity": np.full(rows, 0.5)}
    return log | {"reward": 1.0 * (is_a == (x > 0))}


def moments(bandit):
    """The linear model's sums of features times rewards."""
    model = learner_of(bandit).mixture.models[1]
    return model.moments[..., 0] + model.origin * model.gram[:, 0]


@pytest.mark.parametrize("ids", ["ours", "the user's"])
def test_zeros_that_are_corrected_leave_what_the_real_rewards_would(tmp_path, ids):
    late, prompt, log = Bandit(["a", "b"], seed=0), Bandit(["a", "b"], seed=0), random_log()
    own = late.decide({"x": log["x"]})["decision_id"]
    log["decision_id"] = own if ids == "ours" else [f"order {n}" for n in range(2000)]
    prompt.learn(log)
    late.learn(log | {"reward": 0})
    late.save(tmp_path, export=False)
    late, paid = mixture_agents.load(tmp_path), int(log["reward"].sum())
    counts = late.learn(log)
    assert (counts["rows_corrected"], counts["rows_already_learnt"]) == (paid, 2000 - paid)
    assert late.learn(log)["rows_corrected"] == counts["rows_learnt"] == 0
    np.testing.assert_allclose(moments(late), moments(prompt), atol=1e-3)
    assert late.decide({"x": [-0.7, 0.7]}, greedy=True)["action"] == ["b", "a"]


def test_a_purchase_and_its_refund_cancel_out():
    bandit = Bandit(["a", "b"], seed=0)
    bandit.learn(random_log())
    decision = bandit.decide({"x": 0.3})
    bandit.learn(decision | {"reward": 0})
    twin = copy.copy(bandit)
    twin.learn(decision | {"reward": 0})  # It ends the row's wait for a batch.
    corrected = [bandit.learn(decision | {"reward": r})["rows_corrected"] for r in (1, 8, 8, 0)]
    assert corrected == [1, 1, 0, 1]
    np.testing.assert_allclose(moments(bandit), moments(twin), atol=1e-6)


def test_a_file_with_no_ids_and_one_changed_reward_is_one_correction(tmp_path):
    bandit, log = Bandit(["a", "b"], seed=0), pd.DataFrame(random_log())
    log.to_csv(tmp_path / "log.csv", index=False)
    bandit.learn(tmp_path / "log.csv")
    log.loc[1200, "reward"] = 3
    log.to_csv(tmp_path / "log.csv", index=False)
    counts = bandit.learn(tmp_path / "log.csv")
    assert [counts[f"rows_{n}"] for n in ("learnt", "corrected", "already_learnt")] == [0, 1, 1999]


def test_an_arm_whose_buyers_are_slow_is_not_taken_for_a_poor_one():
    """It pays 0.5 after 8 rounds, and the other 0.4 at once. So far it has been paid only 0.37."""
    bandit, generator, rounds = Bandit(["quick", "slow"], seed=0), np.random.default_rng(0), []
    is_slow = np.arange(200) % 2 == 1
    for turn in range(30):
        ids = [f"{turn}:{row}" for row in range(200)]
        log = {"decision_id": ids, "action": np.where(is_slow, "slow", "quick")}
        log["propensity"] = np.full(200, 0.5)
        rounds.append(log | {"reward": 1.0 * (generator.random(200) < 0.4 + 0.1 * is_slow)})
        bandit.learn(log | {"reward": rounds[-1]["reward"] * ~is_slow})
        if turn >= 8:
            bandit.learn(taken(rounds[turn - 8], is_slow))
    assert bandit.scores() == pytest.approx({"quick": 0.4, "slow": 0.5}, abs=0.04)
    assert bandit.decide(greedy=True)["action"] == "slow"


def test_rewards_that_come_after_each_round_raise_no_alarm():
    bandit, generator = Bandit(["a", "b"], seed=0), np.random.default_rng(0)
    for _ in range(16):
        log = bandit.decide({"x": (x := generator.uniform(-1, 1, 400))})
        bandit.learn(log | {"reward": 0})
        bandit.learn(log | {"reward": (np.array(log["action"]) == "a") == (x > 0)})
    assert learner_of(bandit).snapshot.floor == 0.001


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_corrected_counts_leave_no_trace_of_the_earlier_rewards_in_the_model_that_forgets():
    bandit = Bandit(["a", "b"], seed=0)
    logs = [
        {"decision_id": [f"{day}.{n}" for n in range(40)], "action": ["a", "b"] * 20, "n": count}
        | {"propensity": 0.5, "reward": [0.1, 0.2] * 20}
        for day, count in enumerate([1, 50, 50, 1])
    ]
    for log in logs:
        bandit.learn(log, weight="n")
    for log in logs:
        assert bandit.learn(log | {"reward": [0.9, 0.2] * 20})["rows_corrected"] == 20
    model = learner_of(bandit).mixture.models[2]
    assert model.origin + model.moments[:, 0, 0] / model.gram[:, 0, 0] == pytest.approx([0.9, 0.2])


@pytest.mark.parametrize("paid", [[1, 2, 3], [0, 0, 1]])
def test_a_catalogue_learns_from_its_first_corrections(paid, tmp_path):
    request = {"candidates": [{"id": number, "size": number % 2} for number in range(3)]}
    bandit = Bandit(None, seed=0, exploration_floor=1, unit="user")
    log = bandit.decide([request | {"user": name} for name in ["erased"] + ["kept"] * 1100])
    bandit.learn([row | {"reward": 0} for row in log])
    bandit.forget("erased")
    assert b"erased" not in pickle.dumps(bandit)
    bandit.save(tmp_path, export=False)
    bandit = mixture_agents.load(tmp_path)
    bandit.learn([row | {"reward": paid[row["action"]]} for row in log[1:]])
    scores = bandit.scores(request | {"user": "kept"})
    assert list(scores.values()) == pytest.approx(paid, abs=0.2)


def test_a_catalogue_does_not_take_rows_that_await_their_rewards_for_failures(tmp_path):
    """Each round's clicks come three rounds later, so nearly half of the rows still have none."""
    bandit, generator, rounds = Bandit(None, seed=0), np.random.default_rng(0), []
    offered = [{"id": "good", "size": 1}, {"id": "poor", "size": 0}]
    is_good = np.arange(200) % 2 == 0
    for turn in range(7):
        log = {"decision_id": [f"{turn}:{row}" for row in range(200)], "propensity": 0.5}
        log |= {"action": np.where(is_good, "good", "poor"), "candidates": [offered] * 200}
        rounds.append(log | {"reward": generator.random(200) < np.where(is_good, 0.4, 0.1)})
        bandit.learn(log | {"reward": 0})
        if turn == 5:
            bandit.save(tmp_path, export=False)
            bandit = mixture_agents.load(tmp_path)
        if turn >= 3:
            bandit.learn(rounds[turn - 3])
    assert bandit.scores([{"candidates": offered}])[0] == pytest.approx(
        {"good": 0.4, "poor": 0.1}, abs=0.07
    )
