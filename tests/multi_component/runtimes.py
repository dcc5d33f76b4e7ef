"""Runs an exported file in its own runtime, beside the SavedModel that it came from."""

import numpy as np
import onnxruntime
import tensorflow as tf

from multi_component.episodes.exported import ExportedPolicy

SUFFIXES = (".onnx", ".tflite")


def run(path, inputs):
    if path.suffix == ".tflite":
        return tf.lite.Interpreter(str(path)).get_signature_runner()(**inputs)
    model = onnxruntime.InferenceSession(path)
    names = [own.name.removeprefix("next_") for own in model.get_outputs()]
    return dict(zip(names, model.run(None, inputs), strict=True))


def answers(folder, path, size=64, **more):
    """The SavedModel's outputs and the file's, for the same random inputs."""
    policy, generator, inputs = ExportedPolicy(folder), np.random.default_rng(0), {}
    for name, spec in policy.inputs.items():
        shape = size, *spec.shape[1:]
        values = generator.normal(size=shape)
        if not spec.dtype.is_floating:
            values = generator.integers(256 if spec.dtype == tf.uint8 else 2, size=shape)
        if name.startswith("legal_actions"):
            values[:, 1] = 1
        inputs[name] = values.astype(spec.dtype.as_numpy_dtype)
    expected = policy.serve(**tf.nest.map_structure(tf.constant, inputs))
    return {name: value.numpy() for name, value in expected.items()}, run(path, inputs | more)


def assert_alike(expected, found):
    for name, value in expected.items():
        assert found[name].dtype == value.dtype
        np.testing.assert_allclose(found[name], value, rtol=1e-4, atol=1e-4, err_msg=name)
