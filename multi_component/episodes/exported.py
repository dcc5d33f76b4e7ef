"""An exported episodic policy that acts on one NumPy observation at a time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.policies import policy_saver
from tf_agents.specs import tensor_spec

from multi_component.episodes import serving
from multi_component.errors import UserError, cause
from multi_component.harness import storage
from multi_component.harness.export import keywords
from multi_component.harness.run_directory import RunDirectory
from multi_component.policies import masks
from multi_component.policies.choices import Choices
from multi_component.policies.observations import MASK_KEYS


class ExportedPolicy:
    """A trained policy for one episode at a time, as `mixture_agents.load` returns it.

    It acts as the policy does in evaluation. A recurrent policy keeps its state from one call of
    `act` to the next, so call `reset` before each episode.

    Args:
      directory: The `policy` folder of a run.

    Attributes:
      observation_spec: The shapes and types of an observation, nested as the observation is.
      action_spec: The shapes, types and bounds of an action.
      inputs: The specs of the SavedModel's inputs, by name.
      outputs: The names of its outputs.

    Raises:
      ValueError: The folder holds no whole export.

    Example:
      >>> import gymnasium
      >>> import mixture_agents
      >>> _ = mixture_agents.train("runs/act", gin_file="dqn.gin", env="CartPole-v1", steps=1100)
      >>> policy, env = mixture_agents.load("runs/act"), gymnasium.make("CartPole-v1")
      >>> observation, _ = env.reset(seed=0)
      >>> policy.reset()
      >>> env.action_space.contains(policy.act(observation))
      True
    """

    def __init__(self, directory: Path) -> None:
        self._model, specs = _read(directory)
        self.observation_spec = specs["time_step_spec"].observation
        self.action_spec = specs["action_spec"]
        order_file = directory / serving.KEY_ORDER_FILE
        order = storage.read_json(order_file) if order_file.exists() else None
        self._masked_spec = masks.in_key_order(self.action_spec, order)
        self._choices = Choices(self.observation_spec)
        state_spec = specs["policy_state_spec"]
        observations, self._state_specs = serving.input_specs(self.observation_spec, state_spec)
        self._observation_names = list(observations)
        self._keywords = keywords([*observations, *self._state_specs])
        self._signature = self._model.signatures["serving_default"]
        stated = self._signature.structured_input_signature[1]
        self.inputs = {
            name: stated[self._keywords[name]] for name in [*observations, *self._state_specs]
        }
        self.outputs = list(self._signature.structured_outputs)
        self.reset()

    def reset(self) -> None:
        """Starts a new episode: a recurrent policy forgets what it has seen."""
        specs = self._state_specs.items()
        self._state = {name: tf.zeros([1, *spec.shape], spec.dtype) for name, spec in specs}

    def act(self, observation: Any, legal_actions: Any = None) -> Any:
        """Chooses an action.

        Args:
          observation: One observation with no batch dimension, as the environment gives it: a
            number, an array, or a dict or tuple of those.
          legal_actions: For a policy that was trained with a mask, one flag for each action, true
            where it is legal; or a mask in one of Gymnasium's forms. By default the mask is the
            observation's own `legal_actions` or `action_mask`, and with none, all are legal.

        Returns:
          The action, as the environment's `step` takes it: a NumPy scalar or array, or a dict or
          tuple of those.

        Raises:
          ValueError: The observation or the mask has the wrong keys, shape or values, such
            as a `Discrete` outside its space; or the policy takes no mask. The policy's state is
            then unchanged.
        """
        whole = _with_mask(self.observation_spec, self._masked_spec, observation, legal_actions)
        leaves = _leaves(self.observation_spec, whole, "observation")
        self._choices.check(tf.nest.pack_sequence_as(self.observation_spec, leaves))
        inputs = {n: leaf[None] for n, leaf in zip(self._observation_names, leaves, strict=True)}
        outputs = self.serve(**inputs, **self._state)
        self._state = {name: outputs[name] for name in self._state}
        parts = [outputs[name].numpy()[0] for name in serving.named(self.action_spec, "action")]
        return tf.nest.pack_sequence_as(self.action_spec, parts)

    def serve(self, /, **inputs: Any) -> Mapping[str, tf.Tensor]:
        return self._signature(**{self._keywords[name]: value for name, value in inputs.items()})


def load(run: RunDirectory, best: bool = False) -> ExportedPolicy:
    return storage.read_whole(run.exported(best), ExportedPolicy)


def _read(directory: Path) -> tuple[Any, dict[str, Any]]:
    try:
        model = tf.saved_model.load(str(directory))
        stored = tensor_spec.from_pbtxt_file(str(directory / policy_saver.POLICY_SPECS_PBTXT))
    except (OSError, ValueError, IndexError, tf.errors.OpError) as error:
        raise UserError(
            f"{directory} is damaged: --resume the run to export it again. {cause(error)[:300]}"
        ) from error
    return model, policy_saver.specs_from_collect_data_spec(stored)


def _with_mask(spec: Any, action_spec: Any, observation: Any, legal_actions: Any) -> Any:
    """The observation as the policy was trained to see it, with its mask if it has one."""
    key = next((key for key in MASK_KEYS if isinstance(spec, Mapping) and key in spec), None)
    if key is None:
        if legal_actions is not None:
            raise UserError("This policy was trained with no mask, so it takes no legal_actions.")
        return observation
    if spec.keys() == {"observation", key} and _is_bare(spec["observation"], observation):
        observation = {"observation": observation}  # The environment's mask was in its `info`.
    if not isinstance(observation, Mapping):
        return observation  # `_leaves` says what is wrong with it.
    own = next((observation[name] for name in MASK_KEYS if name in observation), None)
    return {
        **observation,
        key: _mask(spec[key], action_spec, own if legal_actions is None else legal_actions),
    }


def _is_bare(inner_spec: Any, observation: Any) -> bool:
    """Whether it is the environment's own observation, and not `{"observation": that}`."""
    if isinstance(inner_spec, Mapping) and isinstance(observation, Mapping):
        return inner_spec.keys() <= observation.keys() and not observation.keys() & MASK_KEYS
    return not (isinstance(observation, Mapping) and "observation" in observation)


def _mask(spec: Any, action_spec: Any, given: Any) -> Any:
    try:
        flags = masks.flags(action_spec, given)
    except (ValueError, TypeError):
        flags = np.zeros(masks.flag_count(action_spec))
    if not flags.any():
        raise UserError(
            f"legal_actions must have a 0 or 1 for each action, in the shape ({len(flags)},), and "
            f"at least one 1; got {given!r:.80}."
        )
    if not tf.nest.is_nested(spec):  # The signature takes it in the environment's order.
        return flags[np.argsort(masks.nest_order(action_spec))]
    ends = np.cumsum([leaf.shape[0] for leaf in tf.nest.flatten(spec)])
    return tf.nest.pack_sequence_as(spec, np.split(flags, ends[:-1]))


def _leaves(spec: Any, value: Any, name: str) -> list[np.ndarray]:
    """Checks `value` against `spec`, and returns its arrays in `tf.nest` order."""
    if not tf.nest.is_nested(spec):
        return [_array(spec, value, name)]
    if isinstance(spec, Mapping):
        keys = sorted(spec)
        if not isinstance(value, Mapping) or not all(key in value for key in keys):
            found = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise UserError(f"{name} must be a dict with the keys {keys}; got {found}.")
    else:
        keys = list(range(len(spec)))
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != len(keys):
            raise UserError(f"{name} must be a tuple of {len(keys)} parts; got {value!r:.80}.")
    return [leaf for key in keys for leaf in _leaves(spec[key], value[key], f"{name}[{key!r}]")]


def _array(spec: Any, value: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise UserError(f"{name} must be an array of shape {spec.shape}: {error}") from error
    if array.dtype.kind not in "biuf":
        raise UserError(f"{name} must hold numbers; got {value!r:.80}.")
    if array.shape != spec.shape:
        hint = " Give one, with no batch dimension." if array.shape[1:] == spec.shape else ""
        raise UserError(f"{name} must have the shape {spec.shape}; got {array.shape}.{hint}")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(spec.dtype)
    if not np.isfinite(array).all() or not np.isfinite(converted).all():
        raise UserError(f"{name} has a number that is not finite.")
    if converted.dtype.kind in "iu" and (converted != array).any():
        raise UserError(f"{name} must hold whole numbers that fit {converted.dtype}.")
    return converted
