"""Writes a policy as one file, for a browser, an engine or a phone."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from multi_component.episodes.exported import ExportedPolicy
from multi_component.harness import conversion, storage
from multi_component.harness.export import Inputs, Signature

PROBABILITIES, _RANDOM = "probabilities", "random"
_BELOW_ONE = 1 - 1e-6


def export_policy(folder: Path, path: Path) -> dict[str, Any]:
    policy = storage.read_whole(folder, ExportedPolicy)
    return convert(path, policy.serve, policy.inputs, policy.action_spec, samples=False)


def convert(
    path: Path, serve: Signature, inputs: Inputs, action_spec: Any, samples: bool
) -> dict[str, Any]:
    """If `serve` samples from its `probabilities`, the file does so with its input `random`.

    A draw inside the file would not do: onnxruntime gives every session of a process one seed.
    """
    random = _RANDOM
    while random in inputs:
        random += "_"

    def without_sampling(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = dict(serve(**{name: given[name] for name in inputs}))
        if samples:
            drawn = inverse_cdf(outputs[PROBABILITIES], given[random])
            outputs["action"] = tf.cast(drawn, action_spec.dtype)
        elif _is_scalar_integer(action_spec):
            lowest, highest = int(action_spec.minimum), int(action_spec.maximum)
            chosen = tf.cast(outputs["action"], tf.int32)[:, None]
            outputs[PROBABILITIES] = tf.cast(chosen == tf.range(lowest, highest + 1), tf.float32)
        return dict(sorted(outputs.items()))

    if not samples:
        return conversion.convert(path, without_sampling, inputs)
    described = conversion.convert(
        path, without_sampling, {**inputs, random: tf.TensorSpec([None])}
    )
    return described | {"note": f"For each move, give `{random}` a new uniform number in [0, 1)."}


def inverse_cdf(probabilities: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    """Samples `[N]` indices from `[N, K]` probabilities, and never one that has none."""
    totals = tf.cumsum(probabilities, axis=1)
    threshold = tf.clip_by_value(uniform, 0.0, _BELOW_ONE)[:, None] * totals[:, -1:]
    is_past = (totals > threshold) & (probabilities > 0)
    return tf.argmax(tf.cast(is_past, tf.float32), 1, tf.int32)


def _is_scalar_integer(spec: Any) -> bool:
    return not tf.nest.is_nested(spec) and np.issubdtype(spec.dtype, np.integer) and not spec.shape
