"""The installed commands, in processes of their own."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import pytest

BIN = Path(sys.executable).parent
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith(("TF_", "XLA_"))}


def call(*words, cwd=None):
    return subprocess.run(words, capture_output=True, text=True, cwd=cwd, env=ENVIRONMENT)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    return folder / "demo", call(BIN / "mixture-train", "--root_dir=demo", cwd=folder)


def test_the_demo_learns_quietly(demo):
    root, done = demo
    assert done.returncode == 0, done.stderr
    assert json.loads((root / "summary.json").read_text())["mean_reward"] > 0.93
    assert "mean reward" in done.stdout
    chatter = [line for line in done.stderr.splitlines() if line and "%|" not in line]
    if version("tensorflow").startswith("2.15."):
        # It announces XLA at any log level. Compiling once while muted would hide that, but would
        # start TensorFlow before a user's module could configure its devices.
        chatter = [line for line in chatter if not re.search("InitializeLog|using XLA!", line)]
    assert [line.split(":")[0].strip()[:12] for line in chatter] == ["The built-in", "number"]


def test_without_workers_ray_is_not_imported(tmp_path):
    words = ["-m", "mixture_agents.bin.train", "--root_dir=r", "--gin_file=dqn.gin", "--steps=1"]
    done = call(
        sys.executable, "-X", "importtime", *words, "--env=CartPole-v1", "-v=1", cwd=tmp_path
    )
    imported = {line.rpartition(" ")[2] for line in done.stderr.splitlines()}
    assert (done.returncode, "gymnasium" in imported, "ray" in imported) == (0, True, False)


def test_eval_prints_one_json_object(demo):
    done = call(BIN / "mixture-eval", f"--root_dir={demo[0]}", "--episodes=500")
    assert (done.stderr, json.loads(done.stdout)["rows"]) == ("", 500)
    assert json.loads(done.stdout)["mean_reward"] > 0.95


def test_the_export_needs_only_tensorflow(demo):
    script = """
import sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
row = [47, 100, 27, 81, 57, 37, 26, 0, 0, 23, 56, 53, 100, 90, 40, 98]
raw = {f"{'xy'[i % 2]}{i // 2 + 1}": tf.constant([float(v)]) for i, v in enumerate(row)}
print(model.signatures["serving_default"](**raw)["action"].numpy()[0].decode())
assert not {"tf_agents", "tensorflow_probability", "mixture_agents"} & set(sys.modules)
"""
    done = call(sys.executable, "-c", script, demo[0] / "policy")
    assert (done.returncode, done.stdout) == (0, "8\n"), done.stderr


def test_sigterm_saves_and_exports(tmp_path):
    one = "--gin_param=TableExperiment.sub_agents=[@RidgeBanditAgent]"
    words = [BIN / "mixture-train", f"--root_dir={tmp_path}", "--steps=1000000000", one]
    with subprocess.Popen(words, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as process:
        try:
            log = tmp_path / "metrics.jsonl"
            while process.poll() is None and not (log.exists() and log.stat().st_size):
                time.sleep(0.1)
            assert "in use by another run" in call(*words, "--force").stderr
            process.terminate()
            assert process.wait(120) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert json.loads((tmp_path / "summary.json").read_text())["stopped_by"] == "SIGTERM"
    assert (tmp_path / "policy" / "saved_model.pb").exists()


@pytest.mark.parametrize("command", ["train", "evaluate", "report"])
def test_help_needs_no_tensorflow(command):
    done = call(sys.executable, "-X", "importtime", "-m", f"mixture_agents.bin.{command}", "--help")
    assert (done.returncode, "--verbosity" in done.stdout) == (0, True)
    assert "tensorflow" not in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mixture-train"], "--root_dir is required"),
        (["mixture-train", "--root_dir=r", "--steps=many"], "--steps=many"),
        (["mixture-train", "--root_dir=r", "--resume", "--force"], "give one of them"),
        (["mixture-train", "--root_dir=r", "--data=gone.csv", "--label=y"], "No such file"),
        (["mixture-train", "--root_dir=r", "--seeds=1,two"], "whole numbers"),
        (["mixture-train", "--root_dir=r", "--ray_address=head:6379"], "without --workers"),
        (["mixture-train", "--root_dir=r[1]"], "cannot read"),
        (["mixture-eval", "--root_dir=r"], "holds no run"),
        (["mixture-report", "--output=page.html", "r"], "holds no run"),
        (["mixture-report", "--output=r", "s"], "ends in .html"),
    ],
)
def test_errors_are_one_line_and_leave_nothing(tmp_path, words, message):
    done = call(BIN / words[0], *words[1:], cwd=tmp_path)
    [line] = done.stderr.splitlines()
    assert (done.returncode, message in line, list(tmp_path.iterdir())) == (1, True, [])


def test_tensorflow_may_be_imported_first():
    script = """
import tensorflow as tf
import mixture_agents.configurables
import tensorflow.keras
tf.keras.optimizers.Adam(jit_compile=False)
print(tf.keras.Model.__module__, tensorflow.keras.Model.__module__)
"""
    done = call(sys.executable, "-c", script)
    assert done.stdout.count("keras.src.engine.training") == 2, done.stderr


def test_touching_keras_3_first_is_explained():
    script = """
import tensorflow as tf
print(tf.keras.Model.__module__, tf.__version__)
import mixture_agents
"""
    done = call(sys.executable, "-c", script)
    assert ("already loaded as Keras 3" in done.stderr) == (" 2.15" not in done.stdout)
