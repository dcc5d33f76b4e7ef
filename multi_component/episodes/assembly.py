"""Builds the agent and the replay buffer for an environment, and refuses what does not fit."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent

from multi_component.agent import Component
from multi_component.annealing import RunClock
from multi_component.errors import UserError, cause
from multi_component.feeds import Consume, Everything, ReplayBuffer, Sample
from multi_component.signatures import call_with_accepted
from multi_component.trainer import WHOLE_AGENT

_DEFAULT_ROLLOUT_STEPS = 2048
_DEFAULT_REPLAY_STEPS = 1_000_000
_DEFAULT_REPLAY_BYTES = 2**30


def describe(observation_spec: Any, action_spec: Any) -> str:
    """The specs on one line. Two that are described alike can share a policy."""
    observations = tf.nest.map_structure(_describe_array, observation_spec)
    actions = tf.nest.map_structure(lambda s: _describe_array(s) + _describe_bounds(s), action_spec)
    return f"observations {observations} and actions {actions}".replace("'", "")


def build_agent(
    factory: Callable[..., TFAgent], time_step_spec: Any, action_spec: Any, clock: RunClock
) -> TFAgent:
    """Calls `factory(time_step_spec, action_spec)`, with `clock` if it has that parameter."""
    if not callable(factory):
        raise UserError("Bind the agent to a class or a function, as in @ComponentPpoAgent.")
    offered = describe(time_step_spec.observation, action_spec)
    try:
        agent = call_with_accepted(factory, time_step_spec, action_spec, clock=clock)
    except (ValueError, NotImplementedError) as error:
        raise UserError(f"{cause(error)} (The environment has {offered}.)") from error
    wanted = describe(agent.time_step_spec.observation, agent.action_spec)
    if wanted != offered:
        raise UserError(f"The agent has {wanted}, and the environment has {offered}.")
    agent.initialize()
    if agent.train_sequence_length is None and not hasattr(agent, "components"):
        # The trainer would take it for a bandit agent, and hand it one step at a time.
        agent.components = {WHOLE_AGENT: Component(_DEFAULT_ROLLOUT_STEPS, Consume(episodes=True))}
    return agent


def build_buffer(
    data_spec: Any, components: Iterable[Component], width: int, replay_steps: int | None
) -> ReplayBuffer:
    """A buffer of `width` environments, just long enough for the component that needs most."""
    if replay_steps is None:
        row_bytes = sum(s.shape.num_elements() * s.dtype.size for s in tf.nest.flatten(data_spec))
        replay_steps = min(_DEFAULT_REPLAY_STEPS, _DEFAULT_REPLAY_BYTES // row_bytes)
    columns = [1]
    for component in components:
        if isinstance(component.data, Sample):
            columns.append(max(-(-replay_steps // width), component.data.num_steps))
        elif isinstance(component.data, Everything):
            columns.append(max(-(-replay_steps // width), 2))
        elif isinstance(component.data, Consume):
            steps = max(component.interval or width, component.first_step or 0)
            columns.append(component.data.columns(steps + width, width))
    return ReplayBuffer(data_spec, width, max(columns))


def _describe_array(spec: Any) -> str:
    return f"{spec.dtype.name}{spec.shape.as_list()}"


def _describe_bounds(spec: Any) -> str:
    def spell(bound: Any) -> str:
        values = np.ravel(bound)
        return f"{values[0]:g}" if (values == values[0]).all() else str(values.tolist())

    has_bounds = hasattr(spec, "minimum")
    return f" from {spell(spec.minimum)} to {spell(spec.maximum)}" if has_bounds else ""
