"""Builds the agent and the replay buffer for an environment, and refuses what does not fit."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.specs import BoundedArraySpec, BoundedTensorSpec

from multi_component.agent import Component
from multi_component.annealing import RunClock
from multi_component.errors import UserError, cause, raised_in
from multi_component.feeds import Consume, ReplayBuffer, Sample
from multi_component.signatures import call_with_accepted
from multi_component.trainer import scheduled

EARLIER_DEFAULTS = dict.fromkeys(
    [
        "ComponentPolicy.stacked_frames",
        "ComponentPolicy.bounds_by_dimension",
        "ComponentSacAgent.scale_rewards",
    ],
    False,
)
_BOUND = re.compile(r"\d+\.\d+(?:e[-+]\d+)?")
_DEFAULT_REPLAY_STEPS = 1_000_000
_DEFAULT_REPLAY_BYTES = 2**30


def describe(observation_spec: Any, action_spec: Any) -> str:
    """The specs on one line. Two that are described alike can share a policy."""
    observations = _describe_nest(_describe_array, observation_spec)
    actions = describe_actions(action_spec)
    return f"observations {observations} and actions {actions}".replace("'", "")


def describe_actions(action_spec: Any) -> str:
    return str(_describe_nest(lambda s: _describe_array(s) + _describe_bounds(s), action_spec))


def are_alike(first: str, second: str) -> bool:
    """Whether two descriptions differ at most in how a bound was rounded."""
    bounds, others = (list(map(float, _BOUND.findall(own))) for own in (first, second))
    is_same_text = _BOUND.sub("#", first) == _BOUND.sub("#", second)
    return is_same_text and np.allclose(bounds, others, rtol=2e-5, atol=0)


def build_agent(
    factory: Callable[..., TFAgent],
    time_step_spec: Any,
    action_spec: Any,
    clock: RunClock,
    bandit: bool = False,
) -> TFAgent:
    """Calls `factory(time_step_spec, action_spec)`, with `clock` if it has that parameter."""
    if not callable(factory):
        raise UserError("Bind the agent to a class or a function, as in @ComponentPpoAgent.")
    if tf.nest.is_nested(time_step_spec.reward) or len(time_step_spec.reward.shape):
        raise UserError("The reward must be one number.")
    offered = describe(time_step_spec.observation, action_spec)
    try:
        with clock.as_default():
            agent = call_with_accepted(factory, time_step_spec, action_spec, clock=clock)
    except (ValueError, NotImplementedError) as error:
        if not (isinstance(error, UserError) or raised_in(error, ["tf_agents"])):
            raise  # It is not the agent's refusal of the specs or of a setting.
        raise UserError(f"{cause(error)} (The environment has {offered}.)") from error
    if not isinstance(agent, TFAgent):
        raise UserError(f"The agent must be a TFAgent, and {type(agent).__name__} is not one.")
    wanted = describe(agent.time_step_spec.observation, agent.action_spec)
    if wanted != offered:
        raise UserError(f"The agent has {wanted}, and the environment has {offered}.")
    agent.initialize()
    return agent if bandit else scheduled(agent)


def build_buffer(
    data_spec: Any, components: Iterable[Component], width: int, replay_steps: int | None
) -> ReplayBuffer:
    """A buffer of `width` environments, just long enough for the component that needs most."""
    row_bytes = sum(s.shape.num_elements() * s.dtype.size for s in tf.nest.flatten(data_spec))
    if replay_steps is None:
        replay_steps = min(_DEFAULT_REPLAY_STEPS, _DEFAULT_REPLAY_BYTES // row_bytes)
    needs = [_length_needed(component, width, replay_steps) for component in components]
    length, setting = max(needs, default=(1, ""))
    size = length * width * (row_bytes + tf.int64.size)  # The stock buffer gives each row an id.
    if size > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise UserError(
            f"A buffer of {length * width:,} steps would take {size / 2**30:,.1f} GiB, and this "
            f"machine has {memory / 2**30:,.1f}: lower {setting}."
        )
    return ReplayBuffer(data_spec, width, length)


def train_every(components: Iterable[Component], wanted: int) -> int:
    """The largest divisor of `wanted` that delays no component which consumes the newest rows."""
    consumers = [own for own in components if isinstance(own.data, Consume)]
    return math.gcd(
        wanted, *(n for own in consumers for n in (own.interval or 1, own.first_step or 0))
    )


def _length_needed(component: Component, width: int, replay_steps: int) -> tuple[int, str]:
    """The time steps that the buffer must hold for a component, and the setting that says so."""
    data = component.data
    if data is None:
        return 1, "num_environments"
    if isinstance(data, Consume):
        steps = max(component.interval or width, component.first_step or 0)
        return data.max_time_steps(
            steps + width, width
        ), "the steps between updates, as in rollout_steps"
    shortest = data.num_steps if isinstance(data, Sample) else 2
    return max(-(-replay_steps // width), shortest), "replay_steps"


def _describe_nest(format_one: Callable[[Any], str], nest: Any) -> Any:
    """Uses plain dicts and tuples, because the wrappers that `tf.Module` adds print differently."""
    if isinstance(nest, Mapping):
        return {key: _describe_nest(format_one, part) for key, part in nest.items()}
    if tf.nest.is_nested(nest):
        return tuple(_describe_nest(format_one, part) for part in nest)
    return format_one(nest)


def _describe_array(spec: Any) -> str:
    return f"{spec.dtype.name}{spec.shape.as_list()}"


def _describe_bounds(spec: Any) -> str:
    def format_one(bound: Any) -> str:
        values = np.ravel(bound)
        return f"{values[0]:g}" if (values == values[0]).all() else str(values.tolist())

    has_bounds = isinstance(spec, BoundedTensorSpec | BoundedArraySpec)
    return f" from {format_one(spec.minimum)} to {format_one(spec.maximum)}" if has_bounds else ""
