"""What a run decides for fixed inputs, asked through its export and its command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.stored import inputs

ROWS = 64


def command(name, *flags):
    script = Path(sys.executable).with_name(f"mixture-{name}")
    subprocess.run([script, *flags], check=True, stdout=subprocess.DEVNULL)


def inputs_of(run):
    """The fixed inputs of `serving_default`, as arrays."""
    return {name: value.numpy() for name, value in _inputs(_signature(run)).items()}


def of_export(run):
    """The outputs of `serving_default`, as lists."""
    serve = _signature(run)
    outputs = serve(**_inputs(serve))
    return {
        name: (value.numpy().astype(str) if value.dtype == tf.string else value.numpy()).tolist()
        for name, value in outputs.items()
    }


def of_predict(run):
    """The actions that `mixture-predict --greedy` writes."""
    command("predict", f"--root_dir={run}", "--data=contexts.csv", "--output=out.csv", "--greedy")
    actions = [row["action"] for row in inputs.read_csv("out.csv")]
    Path("out.csv").unlink()
    return actions


def _signature(run):
    return tf.saved_model.load(f"{run}/policy").signatures["serving_default"]


def _inputs(serve):
    specs = serve.structured_input_signature[1]
    return {name: tf.constant(_input(name, spec), spec.dtype) for name, spec in specs.items()}


def _input(name, spec):
    rows = inputs.contexts(ROWS, seed=0)
    if name in rows[0]:
        return [row[name] if spec.dtype == tf.string else float(row[name] or "nan") for row in rows]
    shape = [ROWS, *spec.shape[1:]]
    # The stream of RandomState, unlike that of Generator, is the same in every NumPy release.
    uniform = np.random.RandomState(sum(name.encode())).uniform(size=shape)
    if name == "legal_actions":
        return (uniform >= np.median(uniform, -1, keepdims=True)).astype(spec.dtype.as_numpy_dtype)
    return 100 * uniform if name in ("x", "y") else 2 * uniform - 1
