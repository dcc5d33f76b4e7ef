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
Inputs = Mapping[str, tf.TensorSpec]
_OP_NAME = re.compile(r"[\w./>-]+", re.ASCII)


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
    inputs: Inputs,
    signatures: Mapping[str, tuple[Signature, Inputs]] | None = None,
    functions: Mapping[str, Any] | None = None,
) -> None:
    """Writes what `PolicySaver` does, plus the signature `serving_default`.

    Args:
      directory: Where to write.
      policy: The policy to save.
      serve: Takes `inputs` as keywords and returns the signature's outputs by name.
      inputs: The signature's inputs by name, with their batch dimension.
      signatures: More like `serve` with their inputs, by name.
      functions: `tf.function`s with input signatures, to be methods of the loaded model. They
        may read only the policy's variables.
    """
    saver = PolicySaver(_ActionsOnly(policy))
    if not all(_OP_NAME.fullmatch(own.name) for own in saver.signatures["action"].input_signature):
        del saver.signatures["action"]  # It names an op for each key. The method `action` stays.
    for name, function in (functions or {}).items():
        saver.register_concrete_function(name, function)
    aliases = {}
    served = {"serving_default": (serve, inputs), **(signatures or {})}
    for number, (name, (function, own)) in enumerate(served.items()):
        # A loaded signature orders its inputs by keyword, so the aliases must sort as those do.
        ordered = sorted(own, key=keywords(list(own)).__getitem__)
        aliases[name] = {key: f"serving_input_{number}{i:06d}" for i, key in enumerate(ordered)}
        specs = [tf.TensorSpec(s.shape, s.dtype, aliases[name][key]) for key, s in own.items()]
        saver.signatures[name] = tf.function(by_position(function, own), specs, autograph=False)
    saver.save(str(directory))
    _name_inputs(directory / "saved_model.pb", aliases)


def by_position(function: Signature, inputs: Inputs) -> Signature:
    """Takes the inputs in order, since a `tf.function` cannot take a keyword such as `self`."""
    return lambda *values: function(**dict(zip(inputs, values, strict=True)))


def keywords(names: Sequence[str]) -> dict[str, str]:
    """The keyword under which a signature loaded in Python takes each input.

    TensorFlow needs identifiers. It applies the first rule below to a caller's keywords too, so
    the raw name still works unless it is reserved (`class`) or collides with another.
    """
    chosen: dict[str, str] = {}
    for name in sorted(names, key=lambda name: not name.isidentifier()):
        word = "".join(c if c.isalnum() and f"_{c}".isidentifier() else "_" for c in name)
        word = word if word[:1].isalpha() and word.isidentifier() else f"arg_{word}"
        while keyword.iskeyword(word) or word == "self" or word in chosen.values():
            word += "_"
        chosen[name] = word
    return chosen


def _name_inputs(path: Path, aliases: Mapping[str, Mapping[str, str]]) -> None:
    """Gives the inputs their real names. TensorFlow saves only those that can name a graph op."""
    model = SavedModel.FromString(path.read_bytes())
    words: dict[str, str] = {}
    for signature, own in aliases.items():
        served = model.meta_graphs[0].signature_def[signature].inputs  # For TF Serving.
        tensors = {name: copy.deepcopy(served[alias]) for name, alias in own.items()}
        served.clear()
        for name, tensor in tensors.items():
            served[name].CopyFrom(tensor)
        words |= {own[name]: word for name, word in keywords(list(own)).items()}
    objects = model.meta_graphs[0].object_graph_def  # For tf.saved_model.load.
    text = text_format.MessageToString(objects)
    objects.Clear()
    text_format.Parse(re.sub(r'"(serving_input_\d+)"', lambda m: f'"{words[m[1]]}"', text), objects)
    path.write_bytes(model.SerializeToString())
