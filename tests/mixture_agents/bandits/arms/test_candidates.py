"""Candidates cost nothing that was learnt, and a catalogue gets the sub-agents that can scale."""

import logging

import pytest
import tensorflow as tf

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits.bandit import learner_of
from tests.mixture_agents.bandits import worlds

DEFAULT = ["context_free", "linear", "forgetting", "trees", "kernel", "blend", "hashed"]
ITEMS = [*worlds.ARMS, *(f"item{n}" for n in range(300))]
WITH_FEATURES = [{"id": "a", "price": 3}, {"id": "b", "price": 5}]


def trust(bandit):
    return learner_of(bandit).mixture.trust


def reliance_on_trees_and_kernel(bandit):
    """Their own shares of the decisions, and their parts in the blend's."""
    policy = learner_of(bandit).snapshot.policy
    return policy.reliance @ [DEFAULT[index] in ("trees", "kernel") for index in policy.asked]


@pytest.mark.parametrize("candidates", [["a", "b"], ["a", "b", "new"], WITH_FEATURES], ids=str)
def test_a_run_with_fixed_arms_loses_nothing_to_candidates(candidates):
    bandit, rows = worlds.taught(), worlds.visitors(200, seed=1)
    before = bandit.scores(rows)
    assert worlds.accuracy(bandit) > 0.95
    decided = bandit.decide([row | {"candidates": candidates} for row in rows])
    assert bandit.scores(rows) == [pytest.approx(own, abs=1e-5) for own in before]
    assert bandit.learn(list(map(worlds.rewarded, decided)))["rows_learnt"] == 200
    assert min(worlds.accuracy(bandit), worlds.accuracy(bandit, candidates=candidates)) > 0.95
    assert (list(trust(bandit))[:7], bandit.arms) == (DEFAULT, worlds.ARMS)


def test_candidates_that_are_its_arms_need_no_other_sub_agent():
    bandit, rows = worlds.taught(), worlds.visitors(50, seed=1)
    listed, available = (
        worlds.taught().decide([row | {name: ["a", "c"]} for row in rows], greedy=True)
        for name in ("candidates", "available_actions")
    )
    assert [row["action"] for row in listed] == [row["action"] for row in available]
    bandit.learn(list(map(worlds.rewarded, listed)))
    assert list(trust(bandit)) == DEFAULT


@pytest.mark.parametrize("call", ["decide", "scores", "explain", "learn", "evaluate"])
def test_any_call_may_be_the_first_to_bring_an_unknown_candidate(call):
    bandit = worlds.taught()
    row = worlds.uniform_log(1)[0] | {"candidates": ["a", "new"], "action": "new"}
    found = getattr(bandit, call)([row] * 2 if call == "evaluate" else row)
    expected = {
        "decide": lambda: found["action"] in ("a", "new"),
        "scores": lambda: list(found) == ["a", "new"],
        "explain": lambda: (found["action"], found["runner_up"]) == ("new", "a"),
        "learn": lambda: found["rows_learnt"] == 1,
        "evaluate": lambda: found["rows_with_unknown_action"] == 0,
    }
    assert expected[call]()
    assert worlds.accuracy(bandit) > 0.95


@pytest.mark.slow
def test_unknown_candidates_are_judged_by_their_features_in_the_run_and_its_export(
    tmp_path, caplog
):
    def offers(number):
        return [{"id": f"{kind} {number}", "kind": kind} for kind in ("sun", "rain", "snow")]

    bandit, rows = worlds.taught(), worlds.visitors(1500, seed=1)
    with caplog.at_level(logging.INFO):
        for start in range(0, 1500, 500):
            part = enumerate(rows[start : start + 500], start)
            shown = bandit.decide([row | {"candidates": offers(n)} for n, row in part])
            bandit.learn([row | {"reward": row["action"].startswith(row["sky"])} for row in shown])
            assert worlds.accuracy(bandit) > 0.95
    assert caplog.text.count("a new sub-agent, 'shared'") == 1
    bandit.save(tmp_path)
    request = {"x": 0.5, "y": -0.5, "sky": "snow"}
    for each in (bandit, mixture_agents.load(tmp_path)):
        assert each.decide(request | {"candidates": offers(-1)}, greedy=True)["action"] == "snow -1"
        assert (worlds.accuracy(each) > 0.9, each.arms) == (True, worlds.ARMS)
    signatures = tf.saved_model.load(str(tmp_path / "policy")).signatures

    def served(name, **more):
        inputs = {key: tf.constant([value]) for key, value in (request | more).items()}
        return signatures[name](**inputs)["action"].numpy().tolist()

    lists = {f"candidates.{key}": [each[key] for each in offers(-1)] for key in ("id", "kind")}
    assert served("serving_candidates", **lists) == [b"snow -1"]
    assert served("serving_default") == [b"b"]
    assert served("serving_available", available_actions=["B", "c", "gone", ""]) == [b"b"]


@pytest.mark.parametrize("arms", [ITEMS, None], ids=["items", "none"])
def test_a_catalogue_gets_the_trees_and_the_kernel_for_its_most_played_ids(arms, tmp_path):
    bandit = Bandit(arms, seed=0)
    bandit.learn([row | {"candidates": worlds.ARMS} for row in worlds.uniform_log(1900)])
    assert list(trust(bandit)) == DEFAULT
    assert reliance_on_trees_and_kernel(bandit) > 0.8
    bandit.save(tmp_path, export=False)
    for each in (bandit, mixture_agents.load(tmp_path)):
        assert worlds.accuracy(each, candidates=["item7", *worlds.ARMS]) > 0.9


def test_a_ranking_is_made_by_the_trees_and_the_kernel_too():
    rows = worlds.visitors(200, seed=1)
    shown = worlds.taught().decide(rows, greedy=True, top_k=2)
    assert sum(row["action"] == worlds.best(row) for row in shown[::2]) > 190
    assert reliance_on_trees_and_kernel(worlds.taught()) > 0.8
