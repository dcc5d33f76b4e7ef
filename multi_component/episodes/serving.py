"""Exports an episodic policy, with flat names for the inputs of `serving_default`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import StepType, TimeStep

from multi_component.harness import storage
from multi_component.harness.export import export_policy
from multi_component.policies import masks
from multi_component.policies.observations import MASK_KEYS

KEY_ORDER_FILE = "assets.extra/action_keys.json"


def export(directory: Path, policy: TFPolicy, key_order: Any = None) -> None:
    """A flat `legal_actions` is taken as the environment gives it, which `key_order` describes."""
    serve, inputs = signature(policy)
    names = MASK_KEYS[0], *(f"observation_{key}" for key in MASK_KEYS)
    mask = next((name for name in names if name in inputs), "")

    def reordered(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        order = masks.nest_order(masks.in_key_order(policy.action_spec, key_order))
        return serve(**given | {mask: tf.gather(given[mask], order, axis=1)})

    export_policy(directory, policy, reordered if key_order and mask else serve, inputs)
    if key_order:
        (directory / KEY_ORDER_FILE).parent.mkdir(exist_ok=True)
        storage.write_json(directory / KEY_ORDER_FILE, key_order)


def signature(
    policy: TFPolicy, more: Callable[[TimeStep, Any], dict[str, tf.Tensor]] = lambda *_: {}
) -> tuple[Callable[..., dict[str, tf.Tensor]], dict[str, tf.TensorSpec]]:
    """Returns the serving function and the specs of its inputs, by name.

    The function maps an observation to `action`. A recurrent policy also takes `state`, which
    starts as zeros, and returns the next one. `more` computes further outputs.
    """
    observation_spec, state_spec = policy.time_step_spec.observation, policy.policy_state_spec
    observations, states = input_specs(observation_spec, state_spec)

    def serve(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        observation = tf.nest.pack_sequence_as(observation_spec, [inputs[n] for n in observations])
        state = tf.nest.pack_sequence_as(state_spec, [inputs[n] for n in states])
        size = tf.shape(tf.nest.flatten(observation)[0])[:1]
        reward = tf.zeros(size, policy.time_step_spec.reward.dtype)
        time_step = TimeStep(tf.fill(size, StepType.MID), reward, tf.ones(size), observation)
        step = policy.action(time_step, state)
        return named(step.action, "action") | named(step.state, "state") | more(time_step, state)

    specs = observations | states
    inputs = {name: tf.TensorSpec([None, *s.shape], s.dtype) for name, s in specs.items()}
    return serve, inputs


def input_specs(observation_spec: Any, state_spec: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The specs of the observation's inputs and of the state's, by name, in `tf.nest` order."""
    observations = named(observation_spec, "observation", by_key=True)
    if tf.nest.flatten(state_spec) and "state" in observations:
        observations = named(observation_spec, "observation")
    return observations, named(state_spec, "state")


def named(nest: Any, name: str, by_key: bool = False) -> dict[str, Any]:
    """The leaves in `tf.nest` order, as `name_key_0`; with `by_key`, a dict's as `key_0`."""
    if not tf.nest.is_nested(nest):
        return {name: nest}
    if not isinstance(nest, Mapping):
        parts = [(f"{name}_{index}", part) for index, part in enumerate(nest)]
    elif by_key:
        parts = [(MASK_KEYS[0] if k in MASK_KEYS else str(k), nest[k]) for k in sorted(nest)]
    else:
        parts = [(f"{name}_{key}", nest[key]) for key in sorted(nest)]
    return {path: leaf for key, part in parts for path, leaf in named(part, key).items()}
