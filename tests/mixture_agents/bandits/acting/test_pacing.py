"""Caps and a budget: they hold, they go to those who gain most, and propensities stay exact."""

import concurrent.futures
import copy
import math

import numpy as np
import pandas
import pytest

import mixture_agents
from mixture_agents import Bandit

ARMS, COSTS = ["none", "small", "large"], {"none": 0, "small": 1, "large": 5}


def contexts(rows, seed=1):
    return pandas.DataFrame({"x": np.random.default_rng(seed).random(rows)})


@pytest.fixture(scope="module")
def taught():
    """Everyone gains most by `large`, and the more the greater `x` is."""
    log = contexts(1500, 0).assign(action=ARMS * 500, propensity=1 / 3)
    bandit = Bandit(ARMS, seed=0, exploration_floor=0.15)
    bandit.learn(
        log.assign(reward=log["x"] * log["action"].map(dict(zip(ARMS, [0, 0.4, 1], strict=True))))
    )
    return bandit


def under(bandit, **rules):
    (bandit := copy.deepcopy(bandit)).set_rules(**rules)
    return bandit


@pytest.mark.parametrize("greedy", [False, True])
def test_a_capped_arm_goes_to_those_who_gain_most(taught, greedy):
    bandit = under(taught, caps={"large": 0.3})
    log = bandit.decide(contexts(2000), greedy=greedy)
    is_large = log["action"] == "large"
    assert (is_large.cumsum() <= 0.3 * (log.index + 1) + (1 if greedy else 4)).all()
    assert 0.29 < is_large.mean() <= 0.302
    assert log["x"][is_large].mean() > 0.75
    assert bandit.rules["spent"]["shares"] == {"large": pytest.approx(is_large.mean())}


def test_the_budget_is_spent_evenly_and_where_it_earns_most(taught):
    bandit = under(taught, costs=COSTS, budget=1.5)
    log = bandit.decide(contexts(3000))
    cost = log["action"].map(COSTS)
    assert 0.98 * 1.5 < cost.mean() <= 1.5 * 1.004
    assert cost.groupby(log.index // 500).mean().tolist() == pytest.approx([1.5] * 6, rel=0.1)
    assert log.groupby("action")["x"].mean().idxmax() == "large"
    assert bandit.rules["spent"]["cost"] == pytest.approx(cost.mean())


def test_propensities_are_the_observed_frequencies(taught):
    bandit = under(
        taught, caps={"small": 0.3}, costs=COSTS, budget=1.5, control="none", holdout=0.1
    )
    log = bandit.decide(contexts(8000))
    assert log["action"].map(COSTS).mean() <= 1.5 * 1.002
    log = log[~log["holdout"]]
    for arm in ARMS:
        weight = (log["action"] == arm) / log["propensity"]
        assert abs(weight.mean() - 1) < 3.5 * weight.sem() < 0.2


def test_in_one_state_each_arm_is_played_as_often_as_its_propensity_says():
    bandit = Bandit(ARMS, exploration_floor=0.3, caps={"large": 0.5}, seed=0)
    bandit.decide([{}] * 3)
    state, rows = bandit.__getstate__(), []
    for seed in range(1500):
        generator = np.random.default_rng(seed).bit_generator.state
        bandit.__setstate__((state[0], state[1] | {"generator": generator}, *state[2:]))
        rows.append(bandit.decide())
    log = pandas.DataFrame(rows)
    weights = (1 / log["propensity"]).groupby(log["action"]).sum() / len(log)
    assert weights.tolist() == pytest.approx([1] * 3, abs=0.2)


@pytest.mark.parametrize(
    ("rules", "shares"),
    [
        ({"caps": {"large": 0, "small": 0}}, [1, 0, 0]),
        ({"caps": {"none": 0.5, "small": 0.3, "large": 0.2}}, [0.5, 0.3, 0.2]),
        ({"costs": COSTS, "budget": 0}, [1, 0, 0]),
        ({"caps": {"none": 0.5}, "costs": COSTS, "budget": 0.5}, [0.5, 0.5, 0]),
        ({"caps": {"none": 0.4, "large": 0}, "control": "none", "holdout": 0.3}, [0.4, 0.6, 0]),
    ],
)
def test_limits_with_no_slack_hold_from_the_start(rules, shares):
    bandit = Bandit(ARMS, seed=0, **rules)
    bandit.learn({"action": ARMS * 40, "reward": [1, 0, 2] * 40, "propensity": 1 / 3})
    played = [bandit.decide({})["action"] for _ in range(600)]
    assert [played.count(arm) / 600 for arm in ARMS] == pytest.approx(shares, abs=0.012)
    assert all(share or arm not in played for arm, share in zip(ARMS, shares, strict=True))


def test_a_row_that_has_only_a_capped_arm_gets_it_and_the_others_make_up(taught):
    bandit = under(taught, caps={"large": 0.3})
    forced = bandit.decide(contexts(100).assign(available_actions="large"))
    assert (set(forced["action"]), set(forced["propensity"])) == ({"large"}, {1.0})
    bandit.decide(contexts(900))
    assert bandit.rules["spent"]["shares"]["large"] <= 0.302


def test_a_quiet_time_saves_up_no_long_burst(taught):
    bandit = under(taught, caps={"large": 0.3})
    bandit.decide(contexts(1000).assign(available_actions="none|small"))
    assert (bandit.decide(contexts(300))["action"] == "large").sum() <= 90 + 24 + 3


def test_threads_and_a_restart_share_one_count(taught, tmp_path):
    bandit = under(taught, caps={"large": 0.3})
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(bandit.decide, contexts(600).to_dict("records")))
    bandit.save(tmp_path / "run", export=False)
    loaded = mixture_agents.load(tmp_path / "run")
    assert (loaded.rules, loaded.rules["spent"]["decisions"]) == (bandit.rules, 600)
    assert loaded.decide(contexts(50))["action"].equals(bandit.decide(contexts(50))["action"])
    assert "at most 30.0%" in (tmp_path / "run" / "report.html").read_text()


def test_candidates_can_be_capped():
    bandit = Bandit(None, seed=0, caps={"ad": 0.1})
    lists = [[{"id": "ad"}, {"id": "news"}][:: 1 if n % 2 else -1] for n in range(300)]
    assert bandit.decide({"candidates": lists})["action"].count("ad") <= 32


@pytest.mark.parametrize(
    ("rules", "fault"),
    [
        ({"caps": dict.fromkeys(ARMS, 0.3)}, "add up to 0.9"),
        ({"caps": {"huge": 0.3}}, "'huge', which is no arm"),
        ({"caps": {"large": 30}}, "from 0 to 1"),
        ({"caps": {"large": 0.1, "LARGE": 0.2}}, "twice"),
        ({"caps": 0.3}, "must map arms"),
        ({"caps": {"large": 0.01}, "exploration_floor": 0.3}, "gets 0.1 .* exploration floor"),
        ({"caps": {"none": 0.1}, "control": "none", "holdout": 0.2}, "gets 0.2 .* the holdout"),
        ({"budget": 1}, "needs costs"),
        ({"budget": 1, "costs": {"none": 0}}, "none for 'small'"),
        ({"budget": math.nan, "costs": COSTS}, "0 or more"),
        ({"costs": {"none": -1}}, "0 or more"),
        ({"budget": 0.5, "costs": COSTS | {"none": 1}}, "at least 1 on"),
        ({"budget": 0.5, "costs": COSTS, "caps": {"none": 0.2}}, "at least 0.8 .* the caps"),
        ({"budget": 0.5, "costs": COSTS, "control": "large", "holdout": 0.2}, "at least 1 "),
        ({"holdout": True, "control": "none"}, "from 0 to 1"),
        ({"holdout": 0.1, "control": "nobody"}, "no arm"),
    ],
)
def test_rules_that_cannot_hold_are_refused(rules, fault):
    with pytest.raises(ValueError, match=fault):
        Bandit(ARMS, **rules)


def test_a_change_that_breaks_the_rules_changes_nothing():
    bandit = Bandit(ARMS, costs=COSTS, budget=0.5, control="none", holdout=0.1)
    before = bandit.rules
    for change, fault in (
        (lambda: bandit.set_arms(ARMS[1:]), "control arm"),
        (lambda: bandit.set_arms([*ARMS, "huge"]), "none for 'huge'"),
        (lambda: bandit.set_rules(caps={"none": 0.2}), "at least"),
        (lambda: bandit.set_rules(cap={}), "no rule 'cap'"),
    ):
        with pytest.raises(ValueError, match=fault):
            change()
    assert (bandit.rules, bandit.arms) == (before, ARMS)
