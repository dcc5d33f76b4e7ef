import json
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gin
import numpy as np
import pytest
import tensorflow as tf

import mixture_agents
from multi_component import seeding
from multi_component.errors import UserError
from multi_component.harness import report
from tests.multi_component.harness.counting import CountingExperiment
from tests.process_state import process_state


def train(root, *bindings, steps=8, **flags):
    given = ["RunSettings.experiment = @CountingExperiment", *bindings]
    return mixture_agents.train(root, gin_file="dqn.gin", gin_param=given, steps=steps, **flags)


@pytest.fixture
def interruptible():
    """Both signals raise KeyboardInterrupt, even if the tests were started in the background."""
    before = {
        n: signal.signal(n, signal.default_int_handler) for n in (signal.SIGINT, signal.SIGTERM)
    }
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


def test_it_returns_the_summary_and_takes_lone_values_and_paths(tmp_path):
    (tmp_path / "mine.gin").write_text("RunSettings.experiment = @CountingExperiment")
    flags = {"gin_file": tmp_path / "mine.gin", "gin_param": "CountingExperiment.batch = 5"}
    summary = mixture_agents.train(tmp_path / "run", steps=np.int64(7), seed=None, **flags)
    assert summary == json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["environment_steps"] == 10


def test_resume_force_and_init_from(tmp_path):
    train(tmp_path / "a")
    with pytest.raises(UserError, match="already holds a run"):
        train(tmp_path / "a")
    assert mixture_agents.train(tmp_path / "a", resume=True, steps=20)["updates"] == {"a": 20}
    assert train(tmp_path / "b", init_from=tmp_path / "a")["updates"] == {"a": 28}
    assert train(tmp_path / "a", force=True)["updates"] == {"a": 8}


def test_runs_see_neither_the_callers_bindings_nor_each_others(tmp_path):
    gin.bind_parameter("CountingExperiment.name", own := object())
    gin.finalize()
    with gin.config_scope("callers"):
        assert train(tmp_path / "a", "CountingExperiment.batch = 7")["updates"] == {"a": 14}
    assert train(tmp_path / "b")["updates"] == {"a": 8}
    assert gin.get_bindings(CountingExperiment, resolve_references=False) == {"name": own}
    assert gin.config_is_locked()


@pytest.mark.parametrize("fails", [False, True])
def test_the_process_is_left_as_it_was(tmp_path, fails):
    before = process_state()
    try:
        train(tmp_path, f"CountingExperiment.fail_at = {4 if fails else None}")
    except ValueError:
        assert fails
    assert process_state() == before


def test_the_callers_random_streams_go_on(tmp_path):
    def draws():
        weights = tf.keras.initializers.RandomUniform()([1])
        return [
            random.random(),
            np.random.random(),
            float(tf.random.uniform([])),
            float(weights[0]),
        ]

    seeding.seed_everything(5)
    expected = [draws(), draws()]
    seeding.seed_everything(5)
    first = draws()
    train(tmp_path)
    assert [first, draws()] == expected


def test_threads_train_with_their_own_settings(tmp_path):
    def steps(batch):
        return train(tmp_path / str(batch), f"CountingExperiment.batch = {batch}")["updates"]["a"]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(steps, [3, 5])) == [9, 10]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.usefixtures("interruptible")
def test_a_signal_saves_and_then_reaches_the_caller(tmp_path, number):
    stop = ["CountingExperiment.signal_at = 32", f"CountingExperiment.signal = {int(number)}"]
    stop += ["RunSettings.log_every_steps = 16"]  # A chunk ends there, however fast it runs.
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, *stop, steps=10**9)
    assert (tmp_path / "policy" / "steps").read_text() == "32"


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_while_the_report_is_drawn_is_not_lost(tmp_path, mocker):
    def interrupted(*_):
        signal.raise_signal(signal.SIGINT)
        return "page"

    mocker.patch.object(report, "render", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert (tmp_path / "report.html").read_text() == "page"


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ({"step": 5}, TypeError, "keyword argument 'step'. Did you mean 'steps'"),
        ({"zzz": None}, TypeError, "It takes action, callbacks, data"),
        ({"steps": 0}, UserError, "--steps must be a whole number, 1 or more"),
        ({"steps": "9"}, UserError, "--steps must be a whole number"),
        ({"resume": "no"}, UserError, "--resume must be True or False"),
        ({"seeds": []}, UserError, "whole numbers"),
        ({"seeds": [1, -2]}, UserError, "whole numbers"),
        ({"seeds": [1], "seed": 0}, UserError, "not both"),
        ({"gin_param": {"a.b": 1}}, UserError, "--gin_param takes strings"),
        ({"gin_param": "a.b ="}, UserError, "Bad gin"),
        ({"gin_file": [3]}, UserError, "--gin_file must be a path"),
        ({"data": {"x": [1]}}, UserError, "--data must be a path; got dict"),
        ({"env": print}, UserError, "--env must be a string"),
        ({"label": ""}, UserError, "--label is empty"),
        ({"log": "gone.csv"}, UserError, "No such file"),
        ({"items": Path(__file__).parent}, UserError, "is a folder"),
        ({"log": __file__, "env": "CartPole-v1"}, UserError, "got --env and --log"),
    ],
)
def test_a_bad_keyword_is_named_and_nothing_is_made(tmp_path, flags, error, message):
    with pytest.raises(error, match=message):
        mixture_agents.train(tmp_path / "run", **flags)
    assert list(tmp_path.iterdir()) == []


def test_load_refuses_what_it_cannot_open(tmp_path):
    with pytest.raises(UserError, match="holds no run"):
        mixture_agents.load(tmp_path)
    train(tmp_path)
    with pytest.raises(UserError, match="holds a run of CountingExperiment"):
        mixture_agents.load(tmp_path)


IN_A_NEW_INTERPRETER = """
import warnings
import mixture_agents
from tests.process_state import process_state

runs = {
    "dqn": dict(gin_file="dqn.gin", env="CartPole-v1", steps=1016),
    "table": dict(steps=64, gin_param="TableExperiment.sub_agents=[@PooledLinearBanditAgent]"),
    "poker": dict(gin_file="self_play_poker.gin", env="openspiel:kuhn_poker", steps=10_000),
}
before = process_state()
for name, flags in runs.items():
    mixture_agents.train(name, **flags)
    mixture_agents.load(name)
    warnings.simplefilter("always")  # The libraries have been imported, with warnings of their own.
    assert process_state() == before, name
"""


@pytest.mark.slow
def test_as_a_library_it_adds_no_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    monkeypatch.setenv("TF_CPP_MIN_LOG_LEVEL", "1")
    words = [sys.executable, "-c", IN_A_NEW_INTERPRETER]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ours = r".*%\||The built-in|  number:|$"
    at_start_up = r"Gym has|Please upgrade|See the migration|To enable|.*InitializeLog|[IE]0000 "
    lines = done.stderr.splitlines()
    assert [line for line in lines if not re.match(f"{ours}|{at_start_up}", line)] == []
