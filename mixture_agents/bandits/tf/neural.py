"""Lets a gin file use TF-Agents' neural bandits, whose networks need the table's specs."""

from collections.abc import Callable, Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.networks.q_network import QNetwork
from tf_agents.trajectories import TimeStep


@gin.configurable(module="mixture_agents")
def with_reward_network(
    time_step_spec: TimeStep,
    action_spec: Any,
    agent: Callable[..., TFAgent] = gin.REQUIRED,
    layers: Sequence[int] = (64,),
    learning_rate: float = 0.01,
    observation_and_action_constraint_splitter: Any = None,
) -> TFAgent:
    """Builds `agent` with a dense `reward_network` and Adam; gin binds its other arguments."""
    split, observation = observation_and_action_constraint_splitter, time_step_spec.observation
    context = split(observation)[0] if split else observation
    network = QNetwork(context, action_spec, fc_layer_params=layers)
    return agent(
        time_step_spec=time_step_spec,
        action_spec=action_spec,
        reward_network=network,
        optimizer=tf.keras.optimizers.legacy.Adam(learning_rate),
        observation_and_action_constraint_splitter=split,
    )
