import json

import gin
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tf_agents.policies import SavedModelPyTFEagerPolicy
from tf_agents.trajectories import restart

import mixture_agents.configurables
from mixture_agents import RidgeBanditAgent
from mixture_agents.bandits.bandit import learner_of
from mixture_agents.bandits.experiment import TableExperiment
from mixture_agents.bandits.tf import compiled
from mixture_agents.data.table_format import TableFormat
from multi_component.errors import UserError
from multi_component.harness import commands, config
from multi_component.harness.experiment import Setup
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import Problem

HEADER = ["size (cm)", "class", "größe", "id", "day", "answer"]
TWO = (
    "TableExperiment.sub_agents = [@linear_ucb/RidgeBanditAgent, @linear_thompson/RidgeBanditAgent]"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Red rows are "=red", and the others "big" or "small" by their size."""
    generator, lines = np.random.default_rng(0), [",".join(HEADER)]
    for row in range(400):
        size, colour = generator.choice([1, 2, 8, 9]), generator.choice(["red", "blue"])
        answer = "=red" if colour == "red" else "big" if size > 5 else "small"
        lines.append(f"{size},{colour},{row % 3 or ''},id{row},2024-01-{row % 28 + 1},{answer}")
    path = tmp_path_factory.mktemp("data") / "table.csv"
    path.write_text("\n".join(lines))
    return path


def train(root, data, steps, *bindings, seed=1, **keywords):
    gin.clear_config()
    flags = {"RunProblem.data": str(data), "RunProblem.label": "answer"}
    flags |= {"RunSettings.steps": steps, "RunSettings.seed": seed}
    run = RunDirectory(root)
    with run.held(reuse=True):
        return commands.train(run, ["mixture.gin"], [TWO, *bindings], flags, **keywords)


@pytest.fixture(scope="module")
def run(tmp_path_factory, data):
    root = tmp_path_factory.mktemp("run")
    train(root, data, 1280)
    return root


def summary(root):
    return json.loads((root / "summary.json").read_text())


def test_it_learns(run):
    assert summary(run)["mean_reward"] > 0.9
    assert summary(run)["updates"] == {"mixture": 40}
    assert list(summary(run)["mixture_probabilities"]) == ["linear_ucb", "linear_thompson"]


@pytest.mark.slow
def test_a_resumed_run_equals_an_uninterrupted_one(run, data, tmp_path):
    train(tmp_path, data, 600)
    train(tmp_path, data, 1280, resume=True)
    for name in ("summary.json", "metrics.jsonl", "config.gin"):
        assert (tmp_path / name).read_text() == (run / name).read_text()


@pytest.mark.slow
def test_another_seed_and_period_give_another_run(run, data, tmp_path):
    other = train(tmp_path, data, 1280, "TableExperiment.train_every_steps = 80", seed=2)
    assert other["mixture_probabilities"] != summary(run)["mixture_probabilities"]
    assert other["updates"] == {"mixture": 16}
    state = learner_of(mixture_agents.load(tmp_path)).mixture.mixer_state
    assert state["decisions"] == 1280  # Each row was learnt from once.


@pytest.mark.slow
def test_init_from_with_one_more_sub_agent_which_is_stock_and_neural(run, data, tmp_path):
    more = [
        TWO.replace("= [", "= [@with_reward_network, "),
        "with_reward_network.agent = @NeuralEpsilonGreedyAgent",
        "NeuralEpsilonGreedyAgent.epsilon = 0.1",
    ]
    started = train(tmp_path, data, 32, *more, init_from=RunDirectory(run))
    assert len(started["mixture_probabilities"]) == 3
    assert started["mean_reward"] > 0.6
    assert started["greedy_reward"] == 1
    assert train(tmp_path, data, 64, *more, resume=True)["updates"] == {"mixture": 2}


def test_the_export_takes_raw_columns_by_name(run):
    model = tf.saved_model.load(str(run / "policy"))
    raw = {
        "size (cm)": [1.0, 9.0, np.nan],
        "class_": ["blue", "BLUE", "red"],
        "größe": [1.0, np.nan, 7.0],
        "id": ["new", "", "id3"],
        "day": ["2024-01-09", "", "9 Jan 2024"],
    }
    answer = model.signatures["serving_default"](**{k: tf.constant(v) for k, v in raw.items()})
    assert answer["action"].numpy().tolist() == [b"small", b"big", b"=red"]
    saved = SavedModel.FromString((run / "policy" / "saved_model.pb").read_bytes())
    assert set(saved.meta_graphs[0].signature_def["serving_default"].inputs) == set(HEADER[:-1])


def test_tf_agents_loads_the_export(run):
    policy = SavedModelPyTFEagerPolicy(str(run / "policy"), load_specs_from_pbtxt=True)
    features = np.zeros(policy.time_step_spec.observation.shape, np.float32)
    assert policy.action(restart(features)).action in range(3)


def test_judging_another_file(run, tmp_path):
    path = tmp_path / "new.csv"
    path.write_text(
        "ANSWER;day;id;größe;class;size (cm)\nBig;;a;1;blue;9\nbig;;b;1;blue;1\nhuge;;c;1;blue;9\n"
        "=red;;d;2;red;2\n;;e;2;red;2\n"
    )
    assert commands.evaluate(RunDirectory(run), [], {"RunProblem.data": str(path)}, None) == {
        "mean_reward": 0.5,
        "rows": 4,
        "rows_with_unknown_label": 1,
        "rows_without_label": 1,
    }


def test_a_chunk_is_one_xla_program_whatever_the_state(data, mocker):
    made = mocker.spy(compiled, "own_function")
    config.parse(["mixture.gin"], [TWO.replace(", @linear_thompson/RidgeBanditAgent", "")], {})
    experiment = TableExperiment(Setup(Problem(str(data), "answer"), 0, 64), form=TableFormat())
    experiment.last_step(64)
    chunk = made.spy_return

    def constants():
        text = chunk.experimental_get_compiler_ir(tf.constant([0, 0, 2], tf.int64))("hlo")
        return sorted(
            line.split(" = ")[1].split(", metadata")[0]
            for line in text.splitlines()
            if " constant(" in line
        )

    before = constants()
    experiment.advance(64)
    assert constants() == before
    assert chunk.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    ("problem", "message"),
    [(Problem(data="t.csv"), "needs --label"), (Problem(env="CartPole-v1"), "from a table")],
)
def test_a_problem_that_does_not_fit(problem, message):
    with pytest.raises(UserError, match=message):
        TableExperiment(Setup(problem, 0, 1), sub_agents=[RidgeBanditAgent], form=TableFormat())
