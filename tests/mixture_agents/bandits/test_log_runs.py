"""Decide, join, retrain and evaluate, in a world where the arm named as the `need` pays."""

import csv
import json
import shutil
import subprocess
import sys

import gin
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import mixture_agents
from mixture_agents.bandits import prediction
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.learning.log_training import LogTraining
from mixture_agents.data.tables import file_source
from multi_component.errors import UserError
from multi_component.harness import commands
from multi_component.harness.run_directory import RunDirectory

ARMS = ["=sum", "cap", "hat"]
# The second explores so wildly that its proposals are all but random.
TWO = [
    "TableExperiment.sub_agents=[@linear_thompson/RidgeBanditAgent, @linear_ucb/RidgeBanditAgent]",
    "linear_thompson/RidgeBanditAgent.alpha = 100",
    "RunSettings.save_every_steps = 500",
    "TableExperiment.serving_floor = 0.05",
]
FILES = ["mixture_from_logs.gin", "mixture_linear.gin"]


def write(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def contexts(count, needs=ARMS):
    return [{"need": needs[n % len(needs)], "size (cm)": n % 7 - 3} for n in range(count)]


def uniform_log(path, count, arms=ARMS, seed=0, late=0):
    """Rewards are 100 or 110."""
    played = np.random.default_rng(seed).choice(arms, count)
    rows = [
        row | {"action": a, "reward": 100 + 10 * (a == row["need"]), "propensity": 1 / len(arms)}
        for row, a in zip(contexts(count), played, strict=True)
    ]
    return write(path, [row | {"reward": ""} for row in rows[:late]] + rows[late:])


def train(root, files=(), bindings=(), steps=None, **problem):
    flags = {"gin_file": files, "gin_param": bindings, "steps": steps, "resume": True}
    return mixture_agents.train(root, **flags, **problem)


def evaluate(root, log):
    gin.clear_config()
    return commands.evaluate(RunDirectory(root), [], {"RunProblem.log": str(log)}, None)


def decide(root, folder, rows, **options):
    request = prediction.Request(write(folder / "in.csv", rows), folder / "out.csv", **options)
    prediction.predict(learner_of(mixture_agents.load(root)), request)
    return read(request.output)


@pytest.fixture(scope="module", autouse=True)
def _several_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_source, "_CHUNK_ROWS", 700)
        yield


@pytest.fixture(scope="module")
def monday(tmp_path_factory):
    return uniform_log(tmp_path_factory.mktemp("logs") / "monday.csv", 1500, late=100)


@pytest.fixture(scope="module")
def run(tmp_path_factory, monday):
    root = tmp_path_factory.mktemp("run")
    train(root, FILES, TWO, log=monday)
    return root


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def test_late_rows_are_counted_and_the_better_proposer_is_trusted(run):
    summary = json.loads((run / "summary.json").read_text())
    assert (summary["environment_steps"], summary["rows_without_reward"]) == (1400, 100)
    assert summary["mean_reward"] == pytest.approx(103.3, abs=0.4)
    assert summary["mixture_probabilities"]["linear_ucb"] > 0.9


@pytest.mark.slow
def test_a_crash_mid_file_resumes_to_the_same_run(run, monday, tmp_path, monkeypatch):
    def crash(training, to_step):
        advance(training, to_step)
        assert training.left > 500, "crash"

    advance = LogTraining.advance
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="crash"):
        patch.setattr(LogTraining, "advance", crash)
        train(tmp_path, FILES, TWO, log=monday)
    assert 500 <= train(tmp_path)["rows_already_learnt"] < 600
    assert (tmp_path / "metrics.jsonl").read_text() == (run / "metrics.jsonl").read_text()
    metadata = ((root / "policy/assets.extra/facts.json").read_text() for root in (run, tmp_path))
    assert len({json.loads(text)["policy_version"] for text in metadata}) == 1


def test_a_bad_log_leaves_the_run_as_it_was(run, copy, monday, tmp_path):
    rows = read(uniform_log(tmp_path / "bad.csv", 1000, seed=1))
    rows[-1]["propensity"] = 1.5
    with pytest.raises(UserError, match=r"row 1000: the propensity 1\.5"):
        train(copy, log=write(tmp_path / "bad.csv", rows))
    files = [
        {p.relative_to(r): p.read_bytes() for p in r.rglob("*.*") if p.is_file()}
        for r in (run, copy)
    ]
    assert files[0] == files[1]


def test_decisions_explore_with_the_propensities_that_they_log(run, tmp_path):
    rows = decide(run, tmp_path, contexts(3000, ["hat"]), floor=0.3, seed=1)
    assert list(rows[0])[2:] == [
        "action",
        "propensity",
        "mixture_agent_id",
        "decision_id",
        "policy_version",
    ]
    assert len({row["decision_id"] for row in rows}) == 3000
    assert [row["size (cm)"] for row in rows[:2]] == ["-3", "-2"]
    for arm in ("'=sum", "cap", "hat"):
        weights = [(row["action"] == arm) / float(row["propensity"]) for row in rows]
        assert np.mean(weights) == pytest.approx(1, abs=0.15)
    assert min(float(row["propensity"]) for row in rows) == pytest.approx(0.1)
    assert decide(run, tmp_path, contexts(3000, ["hat"]), floor=0.3, seed=1) == rows


@pytest.mark.slow
def test_the_command_is_greedy_on_request_and_drops_an_earlier_decision(run, tmp_path):
    rows = [{"reward": 5, "@note": "+x", "SIZE (cm)": 1, "need": need} for need in ARMS]
    words = [f"--root_dir={run}", f"--data={write(tmp_path / 'in.csv', rows)}", "--greedy"]
    command = [sys.executable, "-m", "mixture_agents.bin.predict", *words, "--output=a/out.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert [list(row.values())[:5] for row in read(tmp_path / "a/out.csv")] == [
        ["'+x", "1", need, need, "1"] for need in ("'=sum", "cap", "hat")
    ]
    assert (tmp_path / "a/out.csv").read_text().startswith("'@note,SIZE (cm),need,action")


def test_bad_contexts_leave_an_earlier_output_alone(run, tmp_path):
    (tmp_path / "out.csv").write_text("kept")
    with pytest.raises(UserError, match="row 2: 'big' is not a number"):
        decide(run, tmp_path, [*contexts(1), {"need": "hat", "size (cm)": "big"}])
    assert (tmp_path / "out.csv").read_text() == "kept"
    words = [f"--root_dir={run}", "--data=in.csv", "--output=in.csv"]
    command = [sys.executable, "-m", "mixture_agents.bin.predict", *words]
    assert (
        "same file" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    )


def test_the_export_explores_afresh_on_each_load(run):
    raw = {"need": tf.constant(["hat"] * 2000), "size (cm)": tf.zeros(2000)}
    models = [tf.saved_model.load(str(run / "policy")) for _ in range(2)]
    one, other = ({k: v.numpy() for k, v in m.signatures["explore"](**raw).items()} for m in models)
    assert (one["action"] != other["action"]).any()
    assert len({*one["decision_id"], *other["decision_id"]}) == 4000
    assert np.mean(one["action"] == b"hat") > 0.85
    assert one["propensity"].min() == pytest.approx(0.05 / 3)
    saved = SavedModel.FromString((run / "policy" / "saved_model.pb").read_bytes())
    assert set(saved.meta_graphs[0].signature_def["explore"].inputs) == set(raw)


def test_estimates_hold_the_true_values(run, tmp_path):
    scores = evaluate(run, uniform_log(tmp_path / "later.csv", 2000, seed=2, late=10))
    assert (scores["rows"], scores["rows_without_reward"], scores["warnings"]) == (1990, 10, [])
    assert scores["effective_sample_size"]["mixture"] == pytest.approx(660, abs=50)
    estimates = scores["estimates"]
    for policy, truth in {"mixture": 110, "linear_ucb": 110, "logging": 103.33}.items():
        for estimate in estimates[policy].values():
            assert estimate["low"] - 0.01 < truth < estimate["high"] + 0.01
    assert estimates["mixture"]["dr"]["high"] - estimates["mixture"]["dr"]["low"] < 0.2
    assert 109 < estimates["mixture_exploring"]["dr"]["value"] < 109.8


def test_a_log_that_cannot_support_a_conclusion_is_called_so(run, monday, tmp_path):
    scores = evaluate(run, write(tmp_path / "head.csv", read(monday)[:280]))
    assert scores["rows_trained_on"] == 180
    assert ["trained on" in w or "too few effective" in w for w in scores["warnings"][:2]] == [1, 1]
    rows = [row | {"action": "new", "reward": 1, "propensity": 1} for row in contexts(200)]
    scores = evaluate(run, write(tmp_path / "other.csv", rows))
    assert "far from 1 for mixture (0.00)" in scores["warnings"][-1]
    assert (
        scores["rows_with_unknown_action"],
        scores["estimates"]["mixture"]["snips"]["value"],
    ) == (200, None)
    json.dumps(scores, allow_nan=False)


@pytest.mark.slow
def test_arms_come_and_go_and_a_new_one_is_judged_by_its_features(copy, tmp_path):
    kinds = {"=sum": "a", "cap": "b", "hat": "c", "beret": "c", "visor": "b", "x": "a"}
    items = [{"id": name, "kind": kind} for name, kind in kinds.items() if name != "hat"]
    log = uniform_log(tmp_path / "monday.csv", 1500)
    train(copy, log=log, items=write(tmp_path / "1.csv", [*items, {"id": "hat", "kind": "c"}]))
    summary = train(copy, items=write(tmp_path / "2.csv", items))
    assert (summary["environment_steps"], summary["rows_already_learnt"]) == (1500, 1500)
    rows = decide(copy, tmp_path, contexts(3), greedy=True)
    assert [row["action"] for row in rows] == ["'=sum", "cap", "beret"]
    offers = [row | {"available_actions": "visor|x"} for row in contexts(300, ["cap"])]
    actions = [row["action"] for row in decide(copy, tmp_path, offers, seed=0)]
    assert (set(actions), actions.count("visor") > 200) == ({"visor", "x"}, True)


@pytest.mark.slow
def test_a_run_on_a_table_goes_on_with_its_own_decisions_and_a_new_arm(tmp_path):
    """Its stock sub-agent has a variable for each arm, and it has never been told of masks."""
    root, needs = tmp_path / "run", [*ARMS, "scarf"]
    table = [row | {"label": row["need"].replace("scarf", "cap")} for row in contexts(64, needs)]
    stock = ["TableExperiment.sub_agents = [@LinearUCBAgent]", "LinearUCBAgent.alpha = 0.3"]
    train(root, ["mixture.gin"], stock, 320, data=write(tmp_path / "t.csv", table), label="label")
    offers = [row | {"available_actions": "=sum|hat"} for row in contexts(40)]
    rows = decide(root, tmp_path, offers, seed=0)
    assert {row["action"] for row in rows} == {"'=sum", "hat"}
    joined = [row | {"reward": int(row["action"] == row["need"])} for row in rows[::-1]]
    trial = {"available_actions": "|".join(needs), "need": "scarf", "decision_id": ""}
    for arm in ("cap", "scarf"):
        outcome = {"action": arm, "reward": int(arm == "scarf")}
        joined += [joined[n % 7] | trial | outcome for n in range(150)]
    summary = train(root, log=write(tmp_path / "log.csv", joined))
    assert (summary["environment_steps"], summary["arms"]) == (660, 4)
    rows = decide(root, tmp_path, contexts(4, needs), greedy=True)
    assert [row["action"] for row in rows] == ["'=sum", "cap", "hat", "scarf"]


@pytest.mark.parametrize(
    ("binding", "message"),
    [
        ("RidgeBanditAgent.tikhonov_weight = 2", "learnt with tikhonov_weight = 0.1"),
        ("TableExperiment.mixture = @Exp3MixtureAgent", "give .*@RoutedExp3MixtureAgent"),
    ],
)
def test_settings_that_cannot_take_effect_are_refused(copy, binding, message):
    with pytest.raises(UserError, match=message):
        train(copy, bindings=[binding])


@pytest.mark.parametrize("bad", ["hat,1,1.5", "hat,x,0.5", '"hat,1,0.5'])
def test_a_refused_log_writes_no_settings(copy, tmp_path, bad):
    """Neither for a first run, nor over those of a run that it would resume or replace."""
    log, before = tmp_path / "bad.csv", (copy / "config.gin").read_text()
    log.write_text(f"need,size (cm),action,reward,propensity\nhat,1,hat,1,0.5\nhat,1,{bad}\n")
    flags = {"log": log, "gin_param": ["TableExperiment.serving_floor = 0.5"]}
    ways = [(tmp_path / "new", {}), (copy, {"force": True}), (copy, {"resume": True})]
    for root, way in ways:
        with pytest.raises(UserError, match=r"bad\.csv"):
            mixture_agents.train(root, **flags, **way)
    assert not (tmp_path / "new").exists()
    assert (copy / "config.gin").read_text() == before
