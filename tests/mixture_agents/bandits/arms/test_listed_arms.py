"""Requests that list arms which the bandit does not have."""

import csv
import json
import subprocess
import sys

import numpy as np
import pytest

from mixture_agents import Bandit, PooledLinearBanditAgent

ARMS = ["shipping", "coupon"]


def teach(bandit):
    x, arm = np.random.default_rng(0).integers(2, size=(2, 400))
    bandit.learn({"x": x, "action": np.array(ARMS)[arm], "reward": x == arm, "propensity": 0.5})
    return bandit


def linear(arms=ARMS):
    return Bandit(arms, seed=0, exploration_floor=0.5, sub_agents=[PooledLinearBanditAgent])


@pytest.fixture(scope="module")
def default():
    """Tests share it, and change nothing."""
    return teach(Bandit(ARMS, seed=0))


@pytest.mark.parametrize("others", [0, 1500])
def test_a_new_name_is_played_and_learnt_from_and_the_rest_is_kept(others, caplog):
    bandit = teach(linear([*ARMS, *(f"item{n}" for n in range(others))]))
    decided = bandit.decide([{"x": 1, "available_actions": ["coupon", "NEW"]}] * 300)
    assert {row["action"] for row in decided} == {"coupon", "NEW"}
    assert max(row["propensity"] for row in decided) < 1
    greedy = bandit.decide({"x": [0, 1], "available_actions": [ARMS] * 2}, greedy=True)
    assert greedy["action"] == ARMS
    bandit.learn([row | {"reward": 5 * (row["action"] == "NEW")} for row in decided])
    assert bandit.decide(decided[0], greedy=True)["action"] == "NEW"
    assert "almost" not in caplog.text


def test_a_bandit_that_has_learnt_nothing_takes_it_too():
    bandit = linear([1, 2])
    assert (bandit.decide({"available_actions": [3]})["action"], bandit.arms) == (3, [1, 2, 3])


@pytest.mark.parametrize("others", [0, 1500])
def test_a_name_near_an_old_one_is_warned_of_once(others, caplog):
    bandit = linear([*ARMS, "item7", "offer_a", *range(others)])
    typos = ["shiping", "coupno", "shippinq", "coupon."]
    for _ in range(2):
        bandit.decide({"available_actions": [*typos, "item8", "offer_b", "COUPON"]})
    warned = [record.getMessage() for record in caplog.records if "almost" in record.getMessage()]
    assert [sum(f"{typo!r} is almost" in line for line in warned) for typo in typos] == [1] * 4
    assert len(warned) == 4


def test_a_request_that_is_refused_adds_no_arm(default):
    with pytest.raises(ValueError, match="no column 'x'"):
        default.decide({"available_actions": ["NEW"]})
    with pytest.raises(ValueError, match="at most 1,000"):
        default.decide({"x": 1, "available_actions": list(range(999))})
    assert default.arms == ARMS


def test_candidates_are_taken_before_anything_is_learnt():
    assert Bandit(ARMS).decide({"candidates": ["other"]})["action"] == "other"


@pytest.mark.slow
def test_mixture_predict_plays_a_new_name_and_takes_candidates(default, tmp_path):
    default.save(tmp_path / "run", export=False)
    flags = "--root_dir=run", "--data=in.jsonl", "--output=out.csv", "--seed=0"

    def predict(rows):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [sys.executable, "-m", "mixture_agents.bin.predict", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    def actions():
        with (tmp_path / "out.csv").open(newline="") as file:
            return [row["action"] for row in csv.DictReader(file)]

    listed = [{"x": 1, "available_actions": ["coupon", "shiping"]}] * 500
    done = predict(listed + [{"x": 1, "candidates": ["coupon", "other"]}] * 500)
    assert "'shiping' is almost 'shipping'" in done.stderr
    assert set(actions()[:500]) == {"coupon", "shiping"}
    assert set(actions()[500:]) == {"coupon", "other"}
    assert actions().count("coupon") > 800
