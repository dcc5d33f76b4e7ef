"""Requests that list arms which the bandit does not have, or candidates that it cannot take."""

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


def test_candidates_that_would_delete_sub_agents_are_refused(default):
    before, request = default.scores({"x": [0, 1]}), {"x": 1, "candidates": ARMS}
    outcome = {"action": "coupon", "reward": 1, "propensity": 0.5}
    for call in (default.decide, default.scores, lambda row: default.learn(row | outcome)):
        with pytest.raises(ValueError, match=r"^Candidates would delete .*Trees[^\n]*$"):
            call(request)
    assert default.scores({"x": [0, 1]}) == before


def test_candidates_are_taken_before_anything_is_learnt():
    assert Bandit(ARMS).decide({"candidates": ["other"]})["action"] == "other"


@pytest.mark.slow
def test_mixture_predict_plays_a_new_name_and_refuses_such_candidates(default, tmp_path):
    default.save(tmp_path / "run")
    flags = "--root_dir=run", "--data=in.jsonl", "--output=out.csv", "--seed=0"

    def predict(rows):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        command = [sys.executable, "-m", "mixture_agents.bin.predict", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    refused = predict([{"x": 1, "candidates": ARMS}])
    assert (refused.returncode, (tmp_path / "out.csv").exists()) == (1, False)
    assert refused.stderr.splitlines()[-1].startswith("Error: Candidates would delete")
    done = predict([{"x": 1, "available_actions": ["coupon", "shiping"]}] * 500)
    assert "'shiping' is almost 'shipping'" in done.stderr
    with (tmp_path / "out.csv").open(newline="") as file:
        assert {row["action"] for row in csv.DictReader(file)} == {"coupon", "shiping"}
