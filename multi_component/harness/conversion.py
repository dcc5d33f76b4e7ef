"""Writes a serving signature as one ONNX or TFLite file."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from multi_component.errors import UserError, cause
from multi_component.harness import storage
from multi_component.harness.export import Inputs, Signature, keywords
from multi_component.harness.freezing import Frozen, freeze, tensor_names
from multi_component.quiet import stderr_muted

_OPSET = 15  # The highest that most releases of Unity document.


def convert(path: Path, serve: Signature, inputs: Inputs) -> dict[str, Any]:
    """Writes the file whose kind the suffix names, once it has run, and describes it."""
    with stderr_muted():
        frozen = freeze(serve, inputs)
        write = _as_onnx if path.suffix.lower() == ".onnx" else _as_tflite
        model, names, outputs = write(frozen, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    with storage.committing(path) as partial:
        partial.write_bytes(model)
    shapes = [f"{s.dtype.name}{['N', *s.shape[1:]]}".replace("'", "") for s in inputs.values()]
    described = {"inputs": dict(zip(names, shapes, strict=True)), "outputs": outputs}
    if frozen.takes_mean:
        described["note"] = "The SavedModel samples a Gaussian, and this file takes its mean."
    return {"output": str(path), "bytes": len(model), **described}


def _as_onnx(frozen: Frozen, inputs: Inputs) -> tuple[bytes, list[str], list[str]]:
    try:
        import onnxruntime
        import tf2onnx
    except ImportError as error:
        raise UserError('ONNX needs an extra: pip install "mixture-agents[export]"') from error
    # ONNX gives a tensor one name, so the next `state` is `next_state`.
    outputs = [f"next_{name}" if name in inputs else name for name in frozen.outputs]
    given, wanted = tensor_names("input", inputs), tensor_names("output", outputs)
    try:
        model = tf2onnx.convert.from_graph_def(
            frozen.graph,
            input_names=given,
            output_names=wanted,
            opset=_OPSET,
            custom_op_handlers={"BroadcastArgs": (_broadcast_shapes, [])},
            tensors_to_rename=dict(zip([*given, *wanted], [*inputs, *outputs], strict=True)),
        )[0].SerializeToString()
        onnxruntime.InferenceSession(model).run(None, _trial(inputs))
    except Exception as error:  # The converter raises every kind.
        raise UserError(f"ONNX cannot express this policy: {cause(error)[:300]}") from error
    return model, list(inputs), outputs


def _broadcast_shapes(graph: Any, node: Any, *_: Any) -> None:
    """ONNX lacks this op, which stock policies use. It is the shape of a sum of two arrays."""

    def made(kind: str, *inputs: str, **attributes: Any) -> str:
        return graph.make_node(kind, list(inputs), attributes).output[0]

    int64, own = 7, graph.get_dtype(node.input[0])  # ONNX's numbers for types.
    arrays = [made("ConstantOfShape", made("Cast", shape, to=int64)) for shape in node.input]
    graph.replace_inputs(node, [made("Shape", made("Add", *arrays))])
    node.type = "Cast"
    node.set_attr("to", own)


def _as_tflite(frozen: Frozen, inputs: Inputs) -> tuple[bytes, list[str], list[str]]:
    def serve(*values: tf.Tensor) -> Mapping[str, tf.Tensor]:
        given = dict(zip(tensor_names("input", inputs), values, strict=True))
        wanted = tensor_names("output", frozen.outputs)
        found = tf.graph_util.import_graph_def(frozen.graph, given, wanted)
        return dict(zip(frozen.outputs, found, strict=True))

    words = keywords(list(inputs))
    inputs = {words[name]: spec for name, spec in inputs.items()}
    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in inputs.items()]
    try:
        traced = tf.function(serve, autograph=False).get_concrete_function(*specs)
        model = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module()).convert()
        tf.lite.Interpreter(model_content=model).get_signature_runner()(**_trial(inputs))
    except Exception as error:  # The converter's own kind is not public.
        missing = re.search(r"'tf\.(\w+)' op is neither", str(error))
        reason = f"it has no {missing[1]}" if missing else cause(error)[:300]
        raise UserError(f"TFLite cannot express this policy: {reason}.") from error
    return model, list(inputs), frozen.outputs


def _trial(inputs: Inputs) -> dict[str, np.ndarray]:
    return {name: np.ones([2, *s.shape[1:]], s.dtype.as_numpy_dtype) for name, s in inputs.items()}
