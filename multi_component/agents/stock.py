"""Builds TF-Agents' own DQN, PPO and SAC from specs, for `EpisodicExperiment.agent`.

Each adds what the stock constructor cannot get from gin alone: networks that fit the specs,
optimisers, and a schedule. The rest is bound on the stock class, as in `DqnAgent.gamma = 0.99`.
"""

import functools
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents import DqnAgent, PPOAgent, SacAgent
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.networks import Sequential
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.mask_splitter_network import MaskSplitterNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.specs import BoundedTensorSpec
from tf_agents.specs.tensor_spec import zero_spec_nest

from multi_component.agent import Component
from multi_component.agents.optimizers import component_optimizer
from multi_component.annealing import AnnealedValue, RunClock
from multi_component.errors import UserError
from multi_component.feeds import Consume, Sample
from multi_component.policies.observations import as_vector, split_mask
from multi_component.trainer import WHOLE_AGENT

_GIVEN_BY_THE_RUN = ["time_step_spec", "action_spec", "clock"]


@gin.configurable(module="multi_component", denylist=_GIVEN_BY_THE_RUN)
def stock_dqn_agent(
    time_step_spec: Any,
    action_spec: Any,
    clock: RunClock,
    hidden_sizes: Sequence[int] = (128, 128),
    epsilon: float | AnnealedValue = 0.1,
    interval: int = 4,
    warmup_steps: int = 1000,
    batch_size: int = 128,
) -> DqnAgent:
    """A `DqnAgent` that trains every `interval` environment steps, and obeys a mask."""
    if not _is_array(action_spec) or not action_spec.dtype.is_integer or action_spec.shape.rank:
        raise UserError("DQN takes one discrete action.")
    observed_spec, mask_spec = split_mask(time_step_spec.observation)

    def features(observed: Any) -> tf.Tensor:
        return _features(observed, observed_spec)

    def network() -> Sequential:
        layers = [tf.keras.layers.Dense(size, "relu") for size in hidden_sizes]
        choices = tf.keras.layers.Dense(int(action_spec.maximum) + 1)
        built = Sequential([tf.keras.layers.Lambda(features), *layers, choices])
        built.create_variables(tf.nest.map_structure(_safe_to_sample, observed_spec))
        return built

    q_network = network()
    agent = DqnAgent(
        time_step_spec,
        action_spec,
        q_network,
        component_optimizer(q_network.trainable_variables, clock),
        observation_and_action_constraint_splitter=None if mask_spec is None else split_mask,
        epsilon_greedy=clock.follow("epsilon", epsilon),
        target_q_network=network(),
        train_step_counter=_counter(),
    )
    sample = Sample(batch_size, agent.train_sequence_length)
    return _scheduled(agent, Component(interval, sample, first_step=warmup_steps))


@gin.configurable(module="multi_component", denylist=_GIVEN_BY_THE_RUN)
def stock_ppo_agent(
    time_step_spec: Any,
    action_spec: Any,
    clock: RunClock,
    hidden_sizes: Sequence[int] = (64, 64),
    rollout_steps: int = 2048,
) -> PPOAgent:
    """A `PPOAgent` that trains on each `rollout_steps` environment steps, and obeys a mask.

    Its normaliser would spoil masks and categories, so only one array of floats is normalised.
    """
    if not _is_array(action_spec) or (action_spec.dtype.is_integer and action_spec.shape.rank):
        raise UserError("Stock PPO takes one discrete action, or continuous ones.")
    observation_spec = time_step_spec.observation
    is_plain = _is_array(observation_spec) and observation_spec.dtype.is_floating
    split = functools.partial(_features_and_mask, observation_spec)
    read_spec = observation_spec if is_plain else split(observation_spec)[0]
    layers = {"fc_layer_params": tuple(hidden_sizes), "activation_fn": tf.tanh}
    actor = ActorDistributionNetwork(read_spec, action_spec, **layers)
    critic = ValueNetwork(read_spec, **layers)
    optimizer = component_optimizer([*_built(actor), *_built(critic)], clock)
    if not is_plain:
        actor = MaskSplitterNetwork(split, actor, passthrough_mask=True)
        critic = MaskSplitterNetwork(split, critic)
    agent = PPOAgent(
        time_step_spec,
        action_spec,
        optimizer,
        actor,
        critic,
        train_step_counter=_counter(),
        **({} if is_plain else {"normalize_observations": False}),
    )
    return _scheduled(agent, Component(rollout_steps, Consume(episodes=True)))


@gin.configurable(module="multi_component", denylist=_GIVEN_BY_THE_RUN)
def stock_sac_agent(
    time_step_spec: Any,
    action_spec: Any,
    clock: RunClock,
    hidden_sizes: Sequence[int] = (64, 64),
    interval: int = 1,
    warmup_steps: int = 1000,
    batch_size: int = 256,
) -> SacAgent:
    """A `SacAgent` that trains every `interval` environment steps."""
    observation_spec = time_step_spec.observation
    if not _is_array(observation_spec) or not observation_spec.dtype.is_floating:
        raise UserError("Stock SAC takes one array of floats to observe, and no mask.")
    if not _is_array(action_spec) or not action_spec.dtype.is_floating:
        raise UserError("Stock SAC takes continuous actions.")
    sizes = tuple(hidden_sizes)
    actor = ActorDistributionNetwork(
        observation_spec,
        action_spec,
        fc_layer_params=sizes,
        continuous_projection_net=TanhNormalProjectionNetwork,
    )
    critics = [
        CriticNetwork((observation_spec, action_spec), joint_fc_layer_params=sizes) for _ in "12"
    ]
    agent = SacAgent(
        time_step_spec,
        action_spec,
        critic_network=critics[0],
        critic_network_2=critics[1],
        actor_network=actor,
        actor_optimizer=None,
        critic_optimizer=None,
        alpha_optimizer=None,
        train_step_counter=_counter(),
    )
    # The constructor would rebuild optimisers from their configs, which hold no clock.
    for name, variables in (
        ("actor", _built(actor)),
        ("critic", [*_built(critics[0]), *_built(critics[1])]),
        ("alpha", [agent._log_alpha]),
    ):
        setattr(agent, f"_{name}_optimizer", component_optimizer(variables, clock))
    return _scheduled(agent, Component(interval, Sample(batch_size, 2), first_step=warmup_steps))


def _is_array(spec: Any) -> bool:
    return isinstance(spec, tf.TensorSpec)


def _safe_to_sample(spec: tf.TensorSpec) -> BoundedTensorSpec:
    """Stock networks are built on a random input, and 255 + 1 overflows when it is of pixels."""
    return BoundedTensorSpec(spec.shape, spec.dtype, 0, 1) if spec.dtype == tf.uint8 else spec


def _features(observed: Any, spec: Any) -> tf.Tensor:
    return tf.concat(tf.nest.flatten(tf.nest.map_structure(as_vector, observed, spec)), -1)


def _features_and_mask(observation_spec: Any, observation: Any) -> tuple[Any, Any]:
    """Stock networks call it with specs as well as with tensors."""
    (observed, mask), spec = split_mask(observation), split_mask(observation_spec)[0]
    if not _is_array(tf.nest.flatten(observed)[0]):
        return _features(observed, spec), mask
    return tf.TensorSpec(_features(zero_spec_nest(spec), spec).shape), mask


def _built(network: Any) -> list[tf.Variable]:
    network.create_variables()
    return list(network.trainable_variables)


def _counter() -> tf.Variable:
    return tf.Variable(0, dtype=tf.int64, trainable=False)


def _scheduled(agent: Any, component: Component) -> Any:
    agent.components = {WHOLE_AGENT: component}
    return agent
