"""Exports a policy as a SavedModel that loads with TensorFlow alone."""

import copy
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep

Signature = Callable[..., Mapping[str, tf.Tensor]]


class _ActionsOnly(TFPolicy):
    """Hides `distribution`, whose saved types would need TensorFlow Probability to load."""

    def __init__(self, policy: TFPolicy) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec, policy.policy_state_spec)
        # Only the methods are kept, so the export tracks the variables and nothing else.
        self._act = policy.action
        self._initial_state = policy.get_initial_state
        self._weights = list(policy.variables())

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return self._act(time_step, policy_state)._replace(info=())

    def _get_initial_state(self, batch_size: Any) -> Any:
        return self._initial_state(batch_size)


def export_policy(
    directory: Path,
    policy: TFPolicy,
    serve: Signature,
    inputs: Mapping[str, tf.TensorSpec],
    signatures: Mapping[str, Signature] | None = None,
    functions: Mapping[str, Any] | None = None,
) -> None:
    """Writes what `PolicySaver` does, plus the signature `serving_default`.

    Args:
      directory: Where to write.
      policy: The policy to save.
      serve: Takes `inputs` as keywords and returns the signature's outputs by name.
      inputs: The signature's inputs by name, with their batch dimension.
      signatures: More like `serve`, by name. They take the same inputs.
      functions: `tf.function`s with input signatures, to be methods of the loaded model. They
        may read only the policy's variables.
    """
    saver = PolicySaver(_ActionsOnly(policy))
    for name, function in (functions or {}).items():
        saver.register_concrete_function(name, function)
    # A loaded signature orders its inputs by keyword, so the aliases must sort as those do.
    ordered = sorted(inputs, key=keywords(list(inputs)).__getitem__)
    aliases = {name: f"serving_input_{index:06d}" for index, name in enumerate(ordered)}
    specs = [tf.TensorSpec(spec.shape, spec.dtype, aliases[name]) for name, spec in inputs.items()]
    served = {"serving_default": serve, **(signatures or {})}

    def by_position(function: Signature) -> Signature:
        return lambda *values: function(**dict(zip(inputs, values, strict=True)))

    for name, function in served.items():
        saver.signatures[name] = tf.function(by_position(function), specs, autograph=False)
    saver.save(str(directory))
    _name_inputs(directory / "saved_model.pb", list(served), aliases)


def keywords(names: Sequence[str]) -> dict[str, str]:
    """The keyword under which a signature loaded in Python takes each input.

    TensorFlow needs identifiers. It applies the first rule below to a caller's keywords too, so
    the raw name still works unless it is reserved (`class`) or collides with another.
    """
    chosen: dict[str, str] = {}
    for name in sorted(names, key=lambda name: not name.isidentifier()):
        word = "".join(c if c.isalnum() and f"_{c}".isidentifier() else "_" for c in name)
        word = word if word[0].isalpha() else f"arg_{word}"
        while keyword.iskeyword(word) or word == "self" or word in chosen.values():
            word += "_"
        chosen[name] = word
    return chosen


def _name_inputs(path: Path, signatures: Sequence[str], aliases: Mapping[str, str]) -> None:
    """Gives the inputs their real names. TensorFlow saves only those that can name a graph op."""
    model = SavedModel.FromString(path.read_bytes())
    for signature in signatures:
        served = model.meta_graphs[0].signature_def[signature].inputs  # For TF Serving.
        tensors = {name: copy.deepcopy(served[alias]) for name, alias in aliases.items()}
        served.clear()
        for name, tensor in tensors.items():
            served[name].CopyFrom(tensor)
    objects = model.meta_graphs[0].object_graph_def  # For tf.saved_model.load.
    words = {aliases[name]: word for name, word in keywords(list(aliases)).items()}
    text = text_format.MessageToString(objects)
    objects.Clear()
    text_format.Parse(re.sub(r'"(serving_input_\d+)"', lambda m: f'"{words[m[1]]}"', text), objects)
    path.write_bytes(model.SerializeToString())
