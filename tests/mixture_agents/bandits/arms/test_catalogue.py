"""Catalogues and candidates, in a shop where a visitor buys her own kind, more so at a discount."""

import csv
import json
import logging

import numpy as np
import pandas
import pytest
import tensorflow as tf
from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits import prediction
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.models import effects

KINDS = ["hat", "cap", "scarf"]
ITEMS = {"id": [f"i{n}" for n in range(3000)], "kind": KINDS * 1000}
KIND_OF = dict(zip(*ITEMS.values(), strict=True))


def requests(rows, seed):
    rng = np.random.default_rng(seed)
    return [
        {
            "need": KINDS[row % 3],
            "candidates": [
                {"id": f"i{item}", "discount": float(rng.choice([0, 0.5]))}
                for item in rng.choice(3000, 2 + row % 5, replace=False)
            ],
        }
        for row in range(rows)
    ]


def worth(request, name):
    [candidate] = [each for each in request["candidates"] if each["id"] == name]
    return 100 + 10 * (KIND_OF[name] == request["need"]) + 4 * candidate["discount"]


def uniform_log(rows, seed=0):
    played = [row | {"action": row["candidates"][-1]["id"]} for row in requests(rows, seed)]
    return [
        row | {"reward": worth(row, row["action"]), "propensity": 1 / len(row["candidates"])}
        for row in played
    ]


def regret(decided):
    best = (max(worth(row, each["id"]) for each in row["candidates"]) for row in decided)
    return np.mean(list(best)) - np.mean([worth(row, row["action"]) for row in decided])


@pytest.fixture(scope="module")
def bandit():
    """Tests share it, and teach it nothing more."""
    bandit = Bandit(ITEMS, seed=0, exploration_floor=0.05)
    assert regret(bandit.decide(requests(300, 1), greedy=True)) > 3
    bandit.learn(uniform_log(2000))
    return bandit


@pytest.fixture(scope="module")
def run(bandit, tmp_path_factory):
    bandit.save(root := tmp_path_factory.mktemp("shop"))
    return root


@pytest.fixture(scope="module")
def signatures(run):
    return tf.saved_model.load(str(run / "policy")).signatures


def call(signature, **columns):
    found = signature(**{name: tf.constant(value) for name, value in columns.items()})
    return {name: value.numpy().tolist() for name, value in found.items()}


def predict(run, rows, folder, **flags):
    (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    request = prediction.Request(folder / "in.jsonl", folder / "out.csv", **flags)
    prediction.predict(learner_of(mixture_agents.load(run)), request)
    with request.output.open(newline="") as file:
        return list(csv.DictReader(file))


def test_it_learns_from_the_items_features_and_the_requests(bandit):
    assert regret(bandit.decide(requests(300, 1), greedy=True)) < 0.05


def test_an_id_that_was_never_seen_is_judged_by_its_features(bandit):
    offered = [{"id": f"new {kind}", "kind": kind, "discount": 0} for kind in KINDS]
    request = {"need": "cap", "candidates": offered}
    assert bandit.decide(request, greedy=True)["action"] == "new cap"
    expected = {"new hat": 100, "new cap": 110, "new scarf": 100}
    assert bandit.scores(request) == pytest.approx(expected, abs=0.7)
    assert len(bandit.arms) == 3000


def test_a_requests_features_hold_for_it_alone(bandit):
    rows = [{"need": "hat", "candidates": [{"id": "i0", "discount": d}]} for d in (0.5, 0)]
    rows.append({"need": "hat", "candidates": [{"id": "i0", "discount": 0, "kind": "cap"}]})
    assert [row["i0"] for row in bandit.scores(rows)] == pytest.approx([112, 110, 100], abs=0.7)


def test_with_no_list_every_available_item_is_a_candidate(bandit):
    assert KIND_OF[bandit.decide({"need": "scarf"}, greedy=True)["action"]] == "scarf"
    limited = bandit.decide([{"need": "cap", "available_actions": ["i0", "I1"]}] * 200)
    assert {row["action"] for row in limited} == {"i0", "i1"}


def test_a_tables_scores_have_gaps_where_a_row_lacks_a_candidate(bandit):
    found = bandit.scores(pandas.DataFrame({"need": "hat", "candidates": [["i0"], ["i1", "i0"]]}))
    assert found.isna().to_dict("list") == {"i0": [False, False], "i1": [True, False]}


def test_the_reasons_name_a_candidates_feature(bandit):
    offered = [{"id": "i0", "discount": 0}, {"id": "i3", "discount": 0.5}]
    reasons = bandit.explain({"need": "hat", "candidates": offered})
    assert (reasons["action"], reasons["runner_up"]) == ("i3", "i0")
    assert next(iter(reasons["columns"].items())) == ("candidates.discount", pytest.approx(2, 0.2))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"candidates": []}, "the list is empty"),
        ({"candidates": ["i1", "i2", {"id": "i1"}]}, "'i1' is listed more than once"),
        ({"candidates": [{"discount": 1}]}, "has no id"),
        ({"candidates": list(range(10_001))}, "the limit is 10,000"),
        ({"candidates": [{"id": "i1", "discount": "much"}]}, "'discount', row 1.*'much'"),
        ({"candidates": ["i1"], "available_actions": ["i2"]}, "none of the arms"),
        ({"available_actions": []}, "none of the arms"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(bandit, more, message):
    with pytest.raises(ValueError, match=message):
        bandit.decide({"need": "hat"} | more)


def test_ten_thousand_candidates_are_taken(bandit):
    offered = [{"id": n, "kind": "cap" if n == 777 else "hat"} for n in range(10_000)]
    assert bandit.decide({"need": "cap", "candidates": offered}, greedy=True)["action"] == 777


def test_a_logged_action_must_be_a_candidate(bandit):
    with pytest.raises(ValueError, match="'i9' is not the id of any candidate"):
        bandit.learn(uniform_log(1)[0] | {"action": "i9"})


def test_too_many_items_and_sub_agents_that_cannot_scale_are_refused():
    with pytest.raises(ValueError, match="2,000,000"):
        Bandit(range(2_000_001))
    with pytest.raises(ValueError, match="None of the sub-agents can take candidates"):
        Bandit(ITEMS, sub_agents=[LinearUCBAgent])


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_a_file_is_read_as_the_same_rows_in_memory_are(bandit, suffix, tmp_path):
    rows, path = uniform_log(200, 2), tmp_path / f"log.{suffix}"
    frame = pandas.DataFrame(rows)
    if suffix == "csv":
        frame.assign(candidates=frame["candidates"].map(json.dumps)).to_csv(path, index=False)
    elif suffix == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient="records", lines=True)
    found, expected = (bandit.evaluate(log)["estimates"]["mixture"]["dr"] for log in (path, rows))
    assert found == pytest.approx(expected)
    assert found["value"] > np.mean(frame["reward"]) + 3


def as_vowpal_wabbit(row, form):
    at = [each["id"] for each in row["candidates"]].index(row["action"])
    cost, propensity = -row["reward"], row["propensity"]
    if form == "dsjson":
        context = {"u": {"need": row["need"]}, "_multi": [{"a": c} for c in row["candidates"]]}
        label = {"_label_cost": cost, "_label_probability": propensity, "_labelIndex": at}
        return json.dumps(label | {"c": context})
    lines = [f"|a id={each['id']} discount:{each['discount']}" for each in row["candidates"]]
    lines[at] = f"0:{cost}:{propensity} {lines[at]}"
    return "\n".join([f"shared |u need={row['need']}", *lines, ""])


@pytest.mark.parametrize("form", ["text", "dsjson"])
def test_vowpal_wabbits_actions_are_candidates(bandit, form, tmp_path):
    rows, path = uniform_log(200, 2), tmp_path / "log"
    path.write_text("\n".join(as_vowpal_wabbit(row, form) for row in rows))
    found, expected = (bandit.evaluate(log)["estimates"]["mixture"]["dr"] for log in (path, rows))
    assert found == pytest.approx(expected)


@pytest.mark.slow
def test_the_export_takes_candidates_and_honours_availability(signatures):
    ids = {"candidates.id": [["i0", "new", "i1"], ["i3", "i0", ""]]}
    features = {
        "candidates.kind": [["", "scarf", ""], ["", "", ""]],
        "candidates.discount": [[0.5, 0, np.nan], [0, 0.5, np.nan]],
    }
    found = call(signatures["serving_candidates"], need=["scarf", "hat"], **ids, **features)
    assert found["action"] == [b"new", b"i0"]
    rows = {"need": ["hat"] * 400, "available_actions": [["i1", "i3", "gone", ""]] * 400}
    found = call(signatures["explore_available"], **rows)
    assert set(found["action"]) <= {b"i1", b"i3"}
    assert min(found["propensity"]) >= 0.05 / 2 - 1e-6
    [action] = call(signatures["serving_default"], need=["cap"])["action"]
    assert KIND_OF[action.decode()] == "cap"


@pytest.mark.slow
@pytest.mark.parametrize(("listed", "message"), [(["gone"], "no arm"), (["i1"] * 2, "than once")])
def test_the_export_refuses_a_bad_list(signatures, listed, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call(signatures["serving_available"], need=["hat"], available_actions=[listed])


@pytest.mark.slow
def test_mixture_predict_decides_ranks_and_scores_as_the_bandit_does(bandit, run, tmp_path):
    rows = requests(10, 3)
    for top_k in (1, 3):
        written = predict(run, rows, tmp_path, greedy=True, top_k=top_k)
        expected = bandit.decide(rows, greedy=True, top_k=top_k)
        assert [row["action"] for row in written] == [row["action"] for row in expected]
    assert bandit.evaluate([row | {"reward": 1} for row in written])["rows"] == 28
    scores = {}
    for row in predict(run, rows, tmp_path, scores=True):
        scores.setdefault(int(row["request"]), {})[row["action"]] = float(row["expected_reward"])
    assert list(scores.values()) == [pytest.approx(own, 1e-5) for own in bandit.scores(rows)]


@pytest.mark.slow
def test_a_saved_catalogue_goes_on_with_a_log_and_other_items(bandit, tmp_path):
    bandit.save(tmp_path / "run", export=False)
    pandas.DataFrame(uniform_log(100, 4)).to_parquet(tmp_path / "log.parquet")
    (tmp_path / "items.csv").write_text("id,kind\ni0,hat\ni1,cap\nlatest,scarf\n")
    files = {"log": tmp_path / "log.parquet", "items": tmp_path / "items.csv"}
    assert mixture_agents.train(tmp_path / "run", resume=True, **files)["environment_steps"] == 2100
    loaded = mixture_agents.load(tmp_path / "run")
    assert loaded.arms == ["i0", "i1", "latest"]
    assert loaded.decide({"need": KINDS}, greedy=True)["action"] == loaded.arms
    assert loaded.learn(files["log"])["rows_already_learnt"] == 100
    late = {"need": "hat", "action": "i2", "reward": 1, "propensity": 0.1}
    assert (loaded.learn(late)["rows_learnt"], loaded.arms) == (1, ["i0", "i1", "latest"])


def test_a_bandit_that_outgrows_a_model_for_each_arm_keeps_what_it_knew(caplog):
    bandit = Bandit(KINDS, seed=0)
    log = {"need": KINDS * 400, "action": np.repeat(KINDS * 134, 3)[:1200], "propensity": 1 / 3}
    bandit.learn(log | {"reward": log["action"] == log["need"]})
    with caplog.at_level(logging.INFO):
        bandit.learn(
            {"need": "hat", "action": ITEMS["id"][:1000], "reward": 0, "propensity": 0.001}
        )
    decided = bandit.decide({"need": KINDS, "candidates": [KINDS] * 3}, greedy=True)
    assert decided["action"] == KINDS
    assert (len(bandit.arms), "a new sub-agent, 'shared'" in caplog.text) == (1003, True)
    assert {"trees", "kernel"} < set(learner_of(bandit).mixture.trust)


def test_a_term_with_no_features_adds_nothing_whatever_lies_next_to_it_in_memory():
    class Empty:
        ndim = 2

        def __matmul__(self, coefficients):
            return np.lib.stride_tricks.as_strided(np.full(1, np.nan, "f"), (3, 0), (0, 0))

    term = effects.Term(Empty(), np.ones((3, 1), "f")[:, 1:], np.zeros((2, 0, 0)), np.zeros(0))
    assert term.apply(np.zeros((0, 0))).tolist() == [0, 0, 0]


@pytest.mark.slow
def test_the_export_of_a_few_arms_honours_availability(tmp_path):
    bandit = Bandit(["a", "b", "c"], seed=0, sub_agents=[mixture_agents.ContextFreeBanditAgent])
    bandit.learn({"action": list("abc") * 50, "reward": [3, 2, 1] * 50, "propensity": 1 / 3})
    bandit.save(tmp_path)
    signatures = tf.saved_model.load(str(tmp_path / "policy")).signatures
    lists = [["c", "A"], ["b", "c"], ["c", ""]]
    found = call(signatures["serving_available"], available_actions=lists)
    assert found["action"] == [b"a", b"b", b"c"]
    found = call(signatures["explore_available"], available_actions=[["c", "gone"]] * 50)
    assert (set(found["action"]), set(found["propensity"])) == ({b"c"}, {1})
