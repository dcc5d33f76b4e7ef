"""Writes a policy as one file, for a browser, an engine or a phone."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from multi_component.episodes.exported import ExportedPolicy
from multi_component.harness import conversion, storage
from multi_component.harness.export import Inputs, Signature

PROBABILITIES = "probabilities"


def export_policy(folder: Path, path: Path) -> dict[str, Any]:
    policy = storage.read_whole(folder, ExportedPolicy)
    return convert(path, policy.serve, policy.inputs, policy.action_spec)


def convert(path: Path, serve: Signature, inputs: Inputs, action_spec: Any) -> dict[str, Any]:
    """The file's `action` is the likeliest. A draw from `probabilities` plays as the bot does."""

    def without_sampling(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = dict(serve(**given))
        if PROBABILITIES in outputs:
            likeliest = tf.argmax(outputs[PROBABILITIES], -1, tf.int32)
            outputs["action"] = tf.cast(likeliest, action_spec.dtype)
        elif _is_scalar_integer(action_spec):
            lowest, highest = int(action_spec.minimum), int(action_spec.maximum)
            chosen = tf.cast(outputs["action"], tf.int32)[:, None]
            outputs[PROBABILITIES] = tf.cast(chosen == tf.range(lowest, highest + 1), tf.float32)
        return dict(sorted(outputs.items()))

    return conversion.convert(path, without_sampling, inputs)


def _is_scalar_integer(spec: Any) -> bool:
    return not tf.nest.is_nested(spec) and np.issubdtype(spec.dtype, np.integer) and not spec.shape
