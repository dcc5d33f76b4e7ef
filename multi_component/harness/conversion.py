"""Converts a serving signature to ONNX or TFLite, with its weights inside and no random op."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from multi_component.errors import UserError, cause
from multi_component.harness import storage
from multi_component.harness.export import Inputs, Signature, keywords
from multi_component.quiet import stderr_muted

_RANDOM = re.compile("Random|Multinomial|TruncatedNormal|Rng")
_OPSET = 17


class RandomnessError(UserError):
    """The outputs depend on random numbers."""


def convert(path: Path, serve: Signature, inputs: Inputs) -> dict[str, Any]:
    """Writes the file whose kind the suffix names, and returns its inputs and outputs."""
    graph, outputs = _frozen(serve, inputs)
    if drawn := sorted({node.op for node in graph.node if _RANDOM.search(node.op)}):
        raise RandomnessError(
            f"The policy draws random numbers to act ({drawn[0]}), as a planner does, and an "
            "exported file cannot: serve its SavedModel."
        )
    with stderr_muted():
        model = _WRITERS[path.suffix.lower()](graph, inputs, outputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.committing(path) as partial:
        partial.write_bytes(model)
    described = {
        name: f"{s.dtype.name}{['N', *s.shape[1:]]}".replace("'", "") for name, s in inputs.items()
    }
    return {"output": str(path), "bytes": len(model), "inputs": described, "outputs": outputs}


def _frozen(serve: Signature, inputs: Inputs) -> tuple[Any, list[str]]:
    """The graph from `input_N` to `output_N`, less every op that those do not need."""
    names: list[str] = []

    def by_position(*values: tf.Tensor) -> list[tf.Tensor]:
        outputs = serve(**dict(zip(inputs, values, strict=True)))
        names[:] = outputs
        return [tf.identity(outputs[name], f"output_{n}") for n, name in enumerate(names)]

    specs = [tf.TensorSpec(s.shape, s.dtype, f"input_{n}") for n, s in enumerate(inputs.values())]
    traced = tf.function(by_position, autograph=False).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(traced, False, aggressive_inlining=True)
    graph = frozen.graph.as_graph_def()
    for node in graph.node:  # Control edges would keep assertions and unused draws.
        node.input[:] = [name for name in node.input if not name.startswith("^")]
    kept = [*(spec.name for spec in specs), *(f"output_{n}" for n in range(len(names)))]
    return tf.compat.v1.graph_util.extract_sub_graph(graph, kept), names


def _as_onnx(graph: Any, inputs: Inputs, outputs: list[str]) -> bytes:
    try:
        import onnx
        import tf2onnx
    except ImportError as error:
        raise UserError(f"ONNX needs {error.name}: in a clone, pip install '.[export]'.") from error
    # ONNX gives a tensor one name, so the next `state` is `next_state`.
    results = [f"next_{name}" if name in inputs else name for name in outputs]
    given, wanted = _tensors("input", inputs), _tensors("output", results)
    names = dict(zip([*given, *wanted], [*inputs, *results], strict=True))
    try:
        model, _ = tf2onnx.convert.from_graph_def(
            graph, input_names=given, output_names=wanted, opset=_OPSET, tensors_to_rename=names
        )
        onnx.checker.check_model(model, full_check=True)
    except Exception as error:  # The converter raises every kind.
        raise UserError(f"ONNX cannot express this policy: {cause(error)[:300]}") from error
    outputs[:] = results
    return model.SerializeToString()


def _as_tflite(graph: Any, inputs: Inputs, outputs: list[str]) -> bytes:
    def serve(*values: tf.Tensor) -> Mapping[str, tf.Tensor]:
        given = dict(zip(_tensors("input", inputs), values, strict=True))
        found = tf.graph_util.import_graph_def(graph, given, _tensors("output", outputs))
        return dict(zip(outputs, found, strict=True))

    words = keywords(list(inputs))
    specs = [tf.TensorSpec(spec.shape, spec.dtype, words[name]) for name, spec in inputs.items()]
    traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
    try:
        return tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module()).convert()
    except Exception as error:  # The converter's own kind is not public.
        missing = re.search(r"TF Select ops: ([\w, ]+)", str(error))
        reason = f"it has no {missing[1]}" if missing else cause(error)[:300]
        raise UserError(f"TFLite cannot express this policy: {reason}.") from error


def _tensors(kind: str, names: Collection[str]) -> list[str]:
    return [f"{kind}_{number}:0" for number in range(len(names))]


_WRITERS: dict[str, Callable[..., bytes]] = {".onnx": _as_onnx, ".tflite": _as_tflite}
