"""Turns a serving signature into a plain graph, with its weights inside and no random op."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from multi_component.errors import UserError
from multi_component.harness.export import Inputs, Signature

_RANDOM = re.compile("Random|Multinomial|TruncatedNormal|Rng")
_REFUSAL = (
    "The policy draws random numbers to act ({}), as a planner does, and an exported file cannot: "
    "serve its SavedModel."
)


class Frozen(NamedTuple):
    """A graph from `input_N` to `output_N`, its outputs' names, and whether it lost a Gaussian."""

    graph: Any
    outputs: list[str]
    takes_mean: bool


def tensor_names(kind: str, names: Collection[str]) -> list[str]:
    return [f"{kind}_{number}:0" for number in range(len(names))]


def freeze(serve: Signature, inputs: Inputs) -> Frozen:
    names: list[str] = []

    def by_position(*values: tf.Tensor) -> list[tf.Tensor]:
        outputs = serve(**dict(zip(inputs, values, strict=True)))
        names[:] = outputs
        return [tf.identity(outputs[name], f"output_{n}") for n, name in enumerate(names)]

    specs = [tf.TensorSpec(s.shape, s.dtype, f"input_{n}") for n, s in enumerate(inputs.values())]
    traced = tf.function(by_position, autograph=False).get_concrete_function(*specs)
    _refuse_draws_in_loops(traced.graph.as_graph_def())
    frozen = convert_variables_to_constants_v2(traced, False, aggressive_inlining=True).graph
    graph = frozen.as_graph_def()
    for node in list(graph.node):  # Control edges would keep assertions and unused draws.
        node.input[:] = [name for name in node.input if not name.startswith("^")]
        if node.op == "ConcatV2":
            _drop_empty_parts(node, frozen.get_operation_by_name(node.name).inputs)
        elif node.op == "Minimum" and tf.as_dtype(node.attr["T"].type) in (tf.int32, tf.int64):
            _select_the_less(graph, node)
    kept = [*(spec.name for spec in specs), *(f"output_{n}" for n in range(len(names)))]
    graph = tf.compat.v1.graph_util.extract_sub_graph(graph, kept)
    return Frozen(graph, names, _remove_noise(graph))


def _drop_empty_parts(node: Any, inputs: Any) -> None:
    """ONNX reads a 0 in a reshape as "unchanged", so it cannot make an image's empty vector."""
    *parts, axis = node.input
    kept = [name for name, own in zip(parts, inputs, strict=False) if not _is_empty(own.shape)]
    if len(kept) == 1:
        node.op, node.input[:] = "Identity", kept
        del node.attr["N"], node.attr["Tidx"]
    elif kept:
        node.attr["N"].i, node.input[:] = len(kept), [*kept, axis]


def _select_the_less(graph: Any, node: Any) -> None:
    """Rewrites a minimum as a comparison and a selection.

    TFLite would turn a clip to seven actions into Relu6, which it lacks for integers.
    """
    less = graph.node.add(name=f"{node.name}/less", op="Less", input=node.input)
    less.attr["T"].type = node.attr["T"].type
    node.op, node.input[:] = "SelectV2", [less.name, *node.input]


def _is_empty(shape: tf.TensorShape) -> bool:
    return bool(shape.rank) and 0 in shape.as_list()


def _remove_noise(graph: Any) -> bool:
    """Sets the noise of one Gaussian sample to 0, and refuses any other draw."""
    if not (draws := [node for node in graph.node if _RANDOM.search(node.op)]):
        return False
    if len(draws) > 1 or (noise := draws[0]).op != "RandomStandardNormal":
        raise UserError(_REFUSAL.format(draws[0].op))
    dtype, index_type = noise.attr["dtype"].type, noise.attr["T"].type
    zero = graph.node.add(name=f"{noise.name}/zero", op="Const")
    zero.attr["dtype"].type = dtype
    zero.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0, tf.as_dtype(dtype)))
    noise.ClearField("attr")
    noise.op, noise.attr["T"].type, noise.attr["index_type"].type = "Fill", dtype, index_type
    noise.input.append(zero.name)
    return True


def _refuse_draws_in_loops(graph: Any) -> None:
    functions = {own.signature.name: own.node_def for own in graph.library.function}
    loops = [node for node in _reached(graph.node, dict(functions)) if node.op.endswith("While")]
    for node in _reached(loops, functions):
        if _RANDOM.search(node.op):
            raise UserError(_REFUSAL.format(node.op))


def _reached(nodes: Iterable[Any], functions: dict[str, Any]) -> Iterator[Any]:
    """The nodes, and those of the functions that they call, which are taken from `functions`."""
    for node in nodes:
        yield node
        for attribute in node.attr.values():
            for called in (attribute.func, *attribute.list.func):
                yield from _reached(functions.pop(called.name, ()), functions)
