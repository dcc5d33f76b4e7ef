"""Runs that earlier releases stored open whole, decide as they did, and go on learning."""

import itertools
import json
import re
from pathlib import Path

import numpy as np
import pandas
import pytest
import tensorflow as tf

import mixture_agents.configurables
from mixture_agents.serving.rewards import Joined, Reward
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.sqlite.store import SqliteStore
from multi_component.harness import checkpoints, commands, comparison, config, loop
from multi_component.harness.run_directory import RunDirectory
from tests.stored import archives, decisions, inputs, weights

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("uncompiled")]

VERSIONS, KINDS = archives.WITH_ALL_KINDS, archives.BASIC + archives.MORE
SCORES = {"table": "mean_reward", "kernel": "mean_reward", "self_play": "score"}
LOGS = {"log": "log.csv", "items": "all_days.csv"}
BANDITS = ("table", "log", "kernel", "items")
# Stored as in the format before, which a test checks. So it is enough to train the older one.
UNCHANGED = [(2, kind) for kind in KINDS if kind not in BANDITS]
UNCHANGED += [(3, kind) for kind in KINDS if kind != "items"]
CHANGED = [each for each in itertools.product(VERSIONS, KINDS) if each not in UNCHANGED]
CHANGED += [(3, "portfolio")]
ADDED_NOTES = {"instruments", "arm_encoding", "history", "positions", "set_aside"}
every_format = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture
def run(version, kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    archives.unpack(version, kind, tmp_path)
    return Path(kind)


def resume(run, steps=None, log=None):
    return mixture_agents.train(run, resume=True, steps=steps, log=log)


def read_json(path):
    return json.loads(Path(path).read_text())


def decided(run):
    """The oldest archive has no record of its decisions, so its own export stands in for one."""
    record = Path(f"{run}.decided.json")
    return read_json(record) if record.exists() else {"export": decisions.of_export(run)}


def assert_same_outputs(actual, expected):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        if np.asarray(values).dtype.kind == "f":
            np.testing.assert_allclose(actual[name], values, atol=1e-4, err_msg=name)
        else:
            assert actual[name] == values, name


@pytest.mark.parametrize("version, kind", [(3, "self_play")])
def test_self_play_goes_on_under_the_shipped_file_although_that_has_changed(run):
    steps = read_json(run / "summary.json")["environment_steps"] + 512
    command = {"gin_file": "self_play.gin", "gin_param": ["SelfPlaySettings.num_games = 16"]}
    after = mixture_agents.train(run, resume=True, steps=steps, **command)
    assert after["environment_steps"] >= steps


def test_every_format_is_stored():
    assert all(archives.path_of(v, kind).exists() for v in VERSIONS for kind in KINDS)


@pytest.mark.parametrize(("version", "kind"), UNCHANGED)
def test_a_kind_is_stored_as_in_the_format_before(version, kind, tmp_path):
    def layout(version):
        saved = max(archives.unpack(version, kind, tmp_path / str(version)).glob("checkpoints/*"))
        notes, shapes = checkpoints.notes_of(saved), tf.train.list_variables(str(saved / "state"))
        # Format 1 kept a seed stream that it did not use. Format 3 adds to SAC and to the notes.
        shapes = [s for s in shapes if not re.search("sampling_seeds|_reward_moments", s[0])]
        return shapes, {*notes, *notes["facts"]} - ADDED_NOTES

    assert layout(version) == layout(version - 1)


@pytest.mark.parametrize(("version", "kind"), CHANGED)
def test_a_stored_run_opens_whole_decides_as_it_did_and_trains_further(run, kind, monkeypatch):
    before, rows = read_json(run / "summary.json"), (run / "metrics.jsonl").read_text().splitlines()
    flags, episodes = {"RunProblem.log": LOGS.get(kind)}, None if kind in LOGS else 2
    scores = commands.evaluate(RunDirectory(run), [], flags, episodes)
    assert ("estimates" if kind in LOGS else SCORES.get(kind, "eval_return")) in scores
    assert "<svg" in comparison.render([RunDirectory(run)])

    values = weights.of_a_bandit(run) if kind in BANDITS else weights.of(run)
    expected, run_loop = decided(run), loop.run_loop
    step, opened = before["environment_steps"], RunDirectory("opened")

    def storing_it_first(directory, experiment, *rest):
        assert (experiment.steps, experiment.results()["updates"]) == (step, before["updates"])
        opened.root.mkdir()
        checkpoints.save(opened.checkpoints, experiment, {})
        experiment.export(opened.policy)
        return run_loop(directory, experiment, *rest)

    monkeypatch.setattr(loop, "run_loop", storing_it_first)
    more = {"items": 60, "self_play": 512}.get(kind, 128)
    after = resume(run, step + more + (kind == "items"), LOGS.get(kind))
    assert values
    if kind in BANDITS:
        assert values <= weights.of_a_bandit(opened.root)
    else:
        assert values == weights.of(opened.root)
    assert_same_outputs(decisions.of_export(opened.root), expected["export"])
    assert after["environment_steps"] >= step + more
    assert all(after["updates"][name] >= count for name, count in before["updates"].items())
    assert after["updates"] != before["updates"]
    assert (run / "metrics.jsonl").read_text().splitlines()[: len(rows) - 1] == rows[:-1]
    if kind == "items":  # Its ledger knows its decisions in another file and order.
        assert (after["environment_steps"], after["rows_already_learnt"]) == (step + more, 100)


@pytest.mark.parametrize(("version", "kind"), [(1, "items")])
def test_mixture_predict_decides_as_it_did(run):
    expected = decided(run)["predict"]
    assert len(set(expected)) > 1
    assert decisions.of_predict(run) == expected


@pytest.mark.parametrize(
    ("version", "kind", "how"), [(1, "kernel", "resume"), (1, "table", "init_from")]
)
def test_the_shipped_default_does_not_replace_a_stored_mixture(run, how):
    before = read_json(run / "summary.json")
    problem = config.bindings((run / "config.gin").read_text())
    flags = {name: problem[f"RunProblem.{name}"].strip("'") for name in ("data", "label")}
    root, start = (run, {"resume": True}) if how == "resume" else ("new", {"init_from": run})
    after = mixture_agents.train(root, gin_file="mixture.gin", steps=32, **start, **flags)
    assert list(after["mixture_probabilities"]) == list(before["mixture_probabilities"])
    assert after["greedy_reward"] == pytest.approx(before["greedy_reward"], abs=0.05)


@every_format
@pytest.mark.parametrize("kind", ["kernel", "items"])
def test_a_stored_run_loads_as_a_bandit_that_decides_as_it_did(run):
    contexts = pandas.read_csv("contexts.csv", dtype=str, keep_default_na=False)
    actions = mixture_agents.load(run).decide(contexts, greedy=True)["action"]
    assert list(actions) == decided(run)["predict"]


@every_format
@pytest.mark.parametrize("kind", ["mbpo", "dqn", "curiosity", "sac", "self_play"])
def test_a_loaded_policy_acts_as_the_export_did(run):
    policy, given = mixture_agents.load(run), decisions.inputs_of(run)
    masks = given.get("legal_actions", [None] * decisions.ROWS)
    actions = list(map(policy.act, given["observation"], masks))
    np.testing.assert_allclose(actions, decided(run)["export"]["action"], atol=1e-4)


@pytest.mark.parametrize("version", VERSIONS[archives.SINCE["bandit"] - 1 :])
def test_a_saved_bandit_keeps_its_seed_its_ledger_and_its_late_column(version, tmp_path):
    run = archives.unpack(version, "bandit", tmp_path)
    bandit = mixture_agents.load(run)

    def actions(bandit, greedy):
        return [row["action"] for row in bandit.decide(inputs.contexts(64, seed=0), greedy=greedy)]

    assert actions(bandit, True) == decided(run)["export"]["action"]
    assert actions(bandit, False) == actions(mixture_agents.load(run), False)
    assert bandit.learn(tmp_path / "last_day.csv")["rows_already_learnt"] == 600
    bandit.save(run)
    signature = tf.saved_model.load(f"{run}/policy").signatures["serving_all_columns"]
    assert "channel" in signature.structured_input_signature[1]


@pytest.mark.parametrize(("version", "kind"), [(3, "catalogue")])
def test_a_catalogue_scores_as_it_did_and_learns_on(run):
    bandit, requests = mixture_agents.load(run), inputs.with_candidates(inputs.contexts(1, seed=1))
    assert bandit.scores(requests[0]) == pytest.approx(read_json("catalogue.scores.json"), abs=1e-5)
    shown = bandit.decide(requests, top_k=2)
    assert bandit.learn([row | {"reward": 1} for row in shown])["rows_learnt"] == 2


@pytest.mark.parametrize(("version", "kind"), [(3, "served")])
def test_a_killed_services_store_has_its_rewards_and_takes_the_one_that_was_due(run):
    (rewards, waiting), store = read_json("served.json"), SqliteStore(ServiceSettings(run))
    assert store.join([Reward(waiting, 5.0)]) == [(Joined.NEW, 5.0)]
    rows = list(store.records())
    store.close()
    assert {row["decision_id"]: row["reward"] for row in rows} == rewards | {waiting: 5.0}
