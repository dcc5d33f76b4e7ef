"""Soft actor-critic (Haarnoja et al. 2018), for continuous and discrete actions."""

import copy
import enum
import math
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from multi_component.agent import Component
from multi_component.agents import losses
from multi_component.agents.actor_critic import ActorCriticAgent
from multi_component.agents.optimizers import OptimizerFactory
from multi_component.agents.rewards import ComponentRewards
from multi_component.agents.transitions import PolicyInputs, Transitions
from multi_component.annealing import RunClock, check_number
from multi_component.errors import check_count
from multi_component.feeds import Sample
from multi_component.policies.actions import DiscreteActions
from multi_component.policies.networks import Network
from multi_component.policies.policy import ComponentPolicy


class SacComponent(enum.Enum):
    CRITIC = enum.auto()
    ACTOR = enum.auto()
    TEMPERATURE = enum.auto()
    TARGET = enum.auto()
    CURIOSITY = enum.auto()


@gin.configurable(module="multi_component", denylist=["time_step_spec", "action_spec"])
class ComponentSacAgent(ActorCriticAgent):
    """SAC whose critic, actor, temperature and target update are components.

    `train` takes `[B, train_sequence_length]` experience. `policy` is the greedy policy.

    Args:
      time_step_spec: The environment's time step spec.
      action_spec: The environment's action spec.
      policy: The policy to train. The default is a new `ComponentPolicy`.
      critic_interval: The environment steps between the critic's updates.
      actor_interval: The environment steps between the actor's updates.
      temperature_interval: The environment steps between the temperature's updates. Each uses the
        entropy of the actor's latest batch.
      target_interval: The environment steps between updates of the target critics.
      updates_per_turn: The training steps that a component takes each time it falls due.
      warmup_steps: The environment steps before the first update.
      batch_size: The transitions in each training step.
      sequence_length: The consecutive transitions that a recurrent policy trains on.
      gamma: The discount for each step.
      tau: The Polyak coefficient: the share of the way to the critics that the targets move.
      initial_temperature: The initial weight of the entropy.
      target_entropy: The entropy to hold, in nats. The default is -1 for each dimension of an
        action scaled to [-1, 1], or 0.3 of the most that the legal choices allow.
      critic_sizes: The critics' hidden layers. The default is the policy's.
      rewards: The reward signals. The default is `ComponentRewards()`.
      optimizer: The function that makes each component's optimiser, like `component_optimizer`.
      clock: What annealed values follow. The default adds `critic_interval` at each critic step.
      train_step_counter: A variable that counts calls of `train`.

    Raises:
      ValueError: If a setting is out of range, the specs are not supported, or `policy` has others.

    Example:
      >>> from multi_component import ComponentSacAgent, InGraphPendulum
      >>> from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
      >>> from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
      >>> env = InGraphPendulum(batch_size=4)
      >>> agent = ComponentSacAgent(env.time_step_spec(), env.action_spec())
      >>> buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size, max_length=2)
      >>> _ = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=8).run()
      >>> list(agent.train(buffer.gather_all()).extra)
      ['critic', 'actor', 'temperature', 'target']
    """

    def __init__(
        self,
        time_step_spec: Any,
        action_spec: Any,
        policy: ComponentPolicy | None = None,
        *,
        critic_interval: int = 1,
        actor_interval: int = 1,
        temperature_interval: int = 1,
        target_interval: int = 1,
        updates_per_turn: int = 1,
        warmup_steps: int = 1000,
        batch_size: int = 256,
        sequence_length: int = 8,
        gamma: float = 0.99,
        tau: float = 0.005,
        initial_temperature: float = 1.0,
        target_entropy: float | None = None,
        critic_sizes: Sequence[int] | None = None,
        rewards: ComponentRewards | None = None,
        optimizer: OptimizerFactory | None = None,
        clock: RunClock | None = None,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        policy = policy or ComponentPolicy(time_step_spec, action_spec)
        length = sequence_length if policy.architecture.memory_size else 1
        check_count("sequence_length", length)
        check_count("batch_size", batch_size, minimum=length)
        check_count("warmup_steps", warmup_steps, minimum=0)
        check_number("tau", tau, highest=1.0)
        check_number("initial_temperature", initial_temperature, lowest=1e-12)
        if target_entropy is not None:
            check_number("target_entropy", target_entropy, lowest=-math.inf)
        sample = Sample(batch_size // length, length + 1)
        schedule: dict[str, Any] = {"repeats": updates_per_turn, "first_step": max(warmup_steps, 1)}
        components = {
            SacComponent.CRITIC: Component(critic_interval, sample, **schedule),
            SacComponent.ACTOR: Component(actor_interval, sample, **schedule),
            SacComponent.TEMPERATURE: Component(temperature_interval, **schedule),
            SacComponent.TARGET: Component(target_interval, **schedule),
        }
        super().__init__(
            time_step_spec,
            action_spec,
            policy,
            components,
            sample.num_steps,
            gamma,
            rewards,
            optimizer,
            clock,
            train_step_counter,
        )
        self._tau = tau
        self._target_entropy = target_entropy
        self._is_discrete = isinstance(policy.actions, DiscreteActions)
        code = policy.actions.code_size
        outputs, late = (code, 0) if self._is_discrete else (1, code)
        self._critics = [self._new_critic(critic_sizes, outputs, True, late) for _ in range(2)]
        self._targets = [copy.deepcopy(critic) for critic in self._critics]
        self._log_temperature = tf.Variable(math.log(initial_temperature))
        self._excess_entropy = tf.Variable(0.0, trainable=False)
        self._minimize_critic = self._minimizer("critic", _variables(self._critics))
        self._minimize_temperature = self._minimizer("temperature", [self._log_temperature])

    @property
    def temperature(self) -> tf.Tensor:
        """The present weight of the entropy, as a scalar."""
        return tf.exp(self._log_temperature)

    @tf.autograph.experimental.do_not_convert
    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        def update() -> tf.Tensor:
            return self._update(component, experience, weights)

        if weights is None:
            loss = update()
        else:  # Adam would move even on a gradient of 0.
            loss = tf.cond(tf.math.count_nonzero(weights) > 0, update, lambda: tf.zeros([]))
        return LossInfo(None if component is SacComponent.TARGET else loss, ())

    def _update(self, component: SacComponent, experience: Any, weights: Any) -> tf.Tensor:
        if component is SacComponent.TARGET:
            pairs = zip(_variables(self._targets), _variables(self._critics), strict=True)
            for target, critic in pairs:
                target.assign_add(self._tau * (critic - target))
            return tf.zeros([])
        if component is SacComponent.TEMPERATURE:
            return self._minimize_temperature(
                lambda: losses.temperature_loss(self._log_temperature, self._excess_entropy)
            )
        transitions = self._transitions(experience, weights)
        if component is SacComponent.CRITIC:
            return self._train_critic(transitions)
        if component is SacComponent.ACTOR:
            return self._minimize_actor(lambda: self._actor_loss(transitions))
        curiosity: Any = self._curiosity
        return self._train_curiosity(curiosity.examples(transitions), transitions.weights)

    def _train_critic(self, transitions: Transitions) -> tf.Tensor:
        policy = self.collect_policy
        policy.reader.update(transitions.before.observation, transitions.weights)
        self._clock.advance(self.components[SacComponent.CRITIC].interval)
        if policy.architecture.memory_size:  # Memories are built up from the first row.
            next_values = self._soft_values(self._targets, transitions.inputs)[0][:, 1:]
        else:
            next_values = self._soft_values(self._targets, transitions.after)[0]
        rewards, discounts = self._rewards(transitions), self._gamma * transitions.discount

        def loss() -> tf.Tensor:
            q_values = self._q_values(
                self._critics, transitions.before, policy.actions.code(transitions.action)
            )
            errors = losses.soft_critic_loss(q_values, rewards, discounts, next_values)
            return losses.weighted_mean(errors, transitions.weights)

        return self._minimize_critic(loss)

    def _actor_loss(self, transitions: Transitions) -> tf.Tensor:
        values, excess_entropy = self._soft_values(self._critics, transitions.before)
        self._excess_entropy.assign(losses.weighted_mean(excess_entropy, transitions.weights))
        return -losses.weighted_mean(values, transitions.weights)

    def _soft_values(
        self, critics: list[Network], steps: PolicyInputs
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the policy's value at each step, and its entropy there less the target."""
        policy, _ = self.collect_policy.unroll(
            steps.observation, steps.first, steps.starting_memory
        )
        code, entropy = policy.expectation(self._seeds())
        values = losses.soft_values(self._q_values(critics, steps, code), entropy, self.temperature)
        target = self._target_entropy
        return values, entropy - (policy.default_target_entropy() if target is None else target)

    def _q_values(
        self, critics: list[Network], steps: PolicyInputs, code: tf.Tensor
    ) -> list[tf.Tensor]:
        """A discrete Q is linear in the code, a sum over branches, so its expectation is exact."""
        inputs = self._critic_inputs(steps)
        if self._is_discrete:
            return [tf.reduce_sum(critic(inputs, steps.first)[0] * code, -1) for critic in critics]
        return [critic(inputs, steps.first, late=code)[0][..., 0] for critic in critics]


def _variables(networks: list[Network]) -> list[tf.Variable]:
    return [variable for network in networks for variable in network.trainable_variables]
