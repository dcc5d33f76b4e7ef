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
ENVIRONMENT = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}


def call(*words, cwd=None):
    return subprocess.run(words, capture_output=True, text=True, cwd=cwd, env=ENVIRONMENT)


def call_without_tensorflow(command, *words, cwd=None):
    """Importing TensorFlow or matplotlib, which take seconds, would fail."""
    script = f"""
import sys
from multi_component import installs
installs.is_full()  # It remembers the answer, so this does not pass for the light install.
sys.modules["tensorflow"] = sys.modules["matplotlib"] = None
from mixture_agents.bin import {command}
{command}.main()
"""
    return call(sys.executable, "-c", script, *words, cwd=cwd)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("elsewhere")
    return folder / "demo", call(BIN / "mixture-train", "--root_dir=demo", cwd=folder)


@pytest.mark.slow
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


@pytest.mark.slow
def test_eval_prints_one_json_object(demo):
    done = call(BIN / "mixture-eval", f"--root_dir={demo[0]}", "--episodes=500")
    assert (done.stderr, json.loads(done.stdout)["rows"]) == ("", 500)
    assert json.loads(done.stdout)["mean_reward"] > 0.95


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.parametrize("command", ["train", "evaluate", "predict", "play", "export", "report"])
def test_help_needs_no_tensorflow(command):
    done = call_without_tensorflow(command, "--help")
    assert (done.returncode, "--verbosity" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "--root_dir is required"),
        ("train --root_dir=r --steps=many", "--steps=many"),
        ("train --root_dir=r --resume --force", "give one of them"),
        ("train --root_dir=r --data=gone.csv --label=y", "No such file"),
        ("train --root_dir=r --gin_file=gone.gin", "No gin file"),
        ("train --root_dir=r --init_from=gone", "holds no run"),
        ("train --root_dir=r --seeds=1,two", "whole numbers"),
        ("train --root_dir=r --ray_address=head:6379", "without --workers"),
        ("train --root_dir=r[1]", "cannot read"),
        ("train --root_dir=done", "already holds a run"),
        ("evaluate --root_dir=r", "holds no run"),
        ("evaluate --root_dir=done --log=gone.csv", "No such file"),
        ("evaluate --root_dir=done --opponent=gone", "none of them"),
        ("evaluate --root_dir=done --gin_param=a.b=(", "Bad gin"),
        ("predict --root_dir=done --data=gone.csv --output=o.csv", "No such file"),
        ("play --root_dir=r", "holds no run"),
        ("play --root_dir=done --simulations=5", "for the bot of a self-play run"),
        ("evaluate --root_dir=done --temperature=-1", "temperature is 0, or from"),
        ("evaluate --root_dir=done --opponent=mcts", "--opponent is for a self-play run"),
        ("export --root_dir=done --output=bot.txt", "ends in .onnx or .tflite"),
        ("export --root_dir=done --output=bot.onnx", "use its SavedModel"),
        ("report --output=page.html r", "holds no run"),
        ("report --output=r s", "ends in .html"),
    ],
)
def test_errors_are_one_line_need_no_tensorflow_and_leave_nothing(tmp_path, line, message):
    (tmp_path / "done" / "policy").mkdir(parents=True)
    stored = {"format_version": 1, "facts": {"experiment": "TableExperiment"}}
    (tmp_path / "done" / "run.json").write_text(json.dumps(stored))
    command, *words = line.split()
    done = call_without_tensorflow(command, *words, cwd=tmp_path)
    [error] = done.stderr.splitlines()
    assert (done.returncode, message in error) == (1, True), error
    assert [path.name for path in tmp_path.iterdir()] == ["done"]


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "visible"), [("--nogpu", "-1"), ("--gpu", "0")])
def test_a_bug_shows_its_traceback_and_gpus_are_hidden_unless_asked_for(tmp_path, flag, visible):
    """The module is found in the working folder, and no worker means no Ray."""
    (tmp_path / "buggy.py").write_text(
        "import os, sys\n"
        "def agent(*specs):\n"
        "    assert 'ray' not in sys.modules\n"
        "    raise ValueError('sees ' + os.environ['CUDA_VISIBLE_DEVICES'])\n"
        "import gin; gin.register(agent)\n"
    )
    words = ["--root_dir=r", "--gin_file=ppo.gin", "--env=CartPole-v1", flag]
    words += ["--gin_param=import buggy", "--gin_param=EpisodicSettings.agent=@buggy.agent"]
    done = call("env", "CUDA_VISIBLE_DEVICES=0", BIN / "mixture-train", *words, cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (1, True)
    assert f"ValueError: sees {visible}" in done.stderr


@pytest.mark.slow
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


@pytest.mark.slow
def test_touching_keras_3_first_is_explained():
    script = """
import tensorflow as tf
print(tf.keras.Model.__module__, tf.__version__)
import mixture_agents
"""
    done = call(sys.executable, "-c", script)
    assert ("already loaded as Keras 3" in done.stderr) == (" 2.15" not in done.stdout)
