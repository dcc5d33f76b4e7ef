"""Each runtime gives the SavedModel's answers."""

import numpy as np
import onnx
import pytest
import tensorflow as tf

from multi_component.episodes import shipping
from multi_component.episodes.shipping import export_policy
from multi_component.errors import UserError
from multi_component.harness.conversion import convert
from tests.multi_component import runtimes, tasks

ROWS = {"x": tf.TensorSpec([None, 2])}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ("sac", tasks.Aim, "ComponentPolicy.memory_size = 4"),
        ("ppo", tasks.Look),
        ("dqn", "CartPole-v1"),
    ],
    ids=["continuous and recurrent", "an image and a mask", "stock"],
)
def test_a_control_policy_acts_alike_in_each_runtime(settings, tmp_path):
    tasks.experiment(*settings).export(tmp_path / "policy")
    for path in map((tmp_path / "policy").with_suffix, runtimes.SUFFIXES):
        export_policy(tmp_path / "policy", path)
        runtimes.assert_alike(*runtimes.answers(tmp_path / "policy", path))


@pytest.mark.parametrize("suffix", runtimes.SUFFIXES)
def test_a_gaussian_sample_becomes_its_mean_and_that_is_said(suffix, tmp_path):
    path = tmp_path / f"policy{suffix}"
    described = convert(path, lambda x: {"action": 2 * x + tf.random.normal(tf.shape(x))}, ROWS)
    assert "takes its mean" in described["note"]
    assert runtimes.run(path, {"x": np.float32([[1, 3]])})["action"].tolist() == [[2, 6]]


@pytest.mark.parametrize("suffix", runtimes.SUFFIXES)
def test_a_file_that_samples_plays_each_move_as_often_as_its_probability(suffix, tmp_path):
    path, inputs = tmp_path / f"bot{suffix}", {"x": tf.TensorSpec([None, 5])}
    shipping.convert(path, lambda x: {"probabilities": x}, inputs, tf.TensorSpec([], "int64"), True)
    uniform = np.float32([*np.arange(0.005, 1, 0.01), -1, 0, 1, 2])
    given = {"x": np.float32([[0, 0.25, 0, 0.75, 0]] * 104), "random": uniform}
    assert runtimes.run(path, given)["action"].tolist() == [1] * 25 + [3] * 75 + [1, 1, 3, 3]
    if suffix == ".onnx":
        assert {own.domain: own.version for own in onnx.load(path).opset_import}[""] == 15


def _planned(x):
    return tf.while_loop(lambda x: x[0, 0] < 9, lambda x: [x + tf.random.normal([])], [x])[0]


@pytest.mark.parametrize(
    "act, suffix, reason",
    [
        (_planned, ".onnx", "as a planner does"),
        (lambda x: x + tf.random.uniform([]), ".tflite", "RandomUniform"),
        (tf.math.digamma, ".onnx", "ONNX cannot express this policy: .*Digamma"),
        (tf.math.digamma, ".tflite", "TFLite cannot express this policy: it has no Digamma"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_the_reason(act, suffix, reason, tmp_path):
    with pytest.raises(UserError, match=reason):
        convert(tmp_path / f"policy{suffix}", lambda x: {"action": act(x)}, ROWS)
    assert not list(tmp_path.iterdir())
