"""Soft actor-critic (Haarnoja et al. 2018), for continuous and discrete actions."""

import copy
import enum
import functools
import math
from collections.abc import Sequence
from typing import Any, Protocol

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
from multi_component.loss_info import skipped_unless
from multi_component.policies.distributions import Distribution
from multi_component.policies.networks import Network
from multi_component.policies.normalizer import RunningMoments
from multi_component.policies.policy import ComponentPolicy
from multi_component.policies.trunks import trained_variables

_REWARD_RANGE = (
    0.1,
    10.0,
)  # Of the root mean square. Within it, a temperature of 1 is a fair start.


class SacComponent(enum.Enum):
    CRITIC = enum.auto()
    ACTOR = enum.auto()
    TEMPERATURE = enum.auto()
    TARGET = enum.auto()
    CURIOSITY = enum.auto()


class Guide(Protocol):
    """What steadies an agent that started from demonstrations."""

    def mixed(self, experience: Any, seed: tf.Tensor) -> Any:
        """The batch to train on, in the place of one that was sampled."""

    def penalty(self, policy: Distribution, steps: PolicyInputs) -> tf.Tensor:
        """What the policy loses at each step, in units of the two critics' disagreement."""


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
      scale_rewards: Whether rewards whose root mean square is under 0.1 or over 10 are scaled to
        that. The temperature is in the scaled units.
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
        scale_rewards: bool = True,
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
        self.guide: Guide | None = None
        self._tau = tau
        self._target_entropy = target_entropy
        self._reward_moments = RunningMoments([], 0.0) if scale_rewards else None
        choices = math.prod(policy.actions.branches)
        outputs, late = max(choices, 1), policy.actions.code_size - choices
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
        update = functools.partial(self._update, component, experience, weights)
        if weights is None:
            return update()
        # Adam would move even on a gradient of 0.
        return skipped_unless(tf.math.count_nonzero(weights) > 0, update)

    @tf.autograph.experimental.do_not_convert
    def _component_loss(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        if component is SacComponent.TARGET:
            return LossInfo(None, ())
        if component is SacComponent.TEMPERATURE:
            return self._temperature_loss()
        transitions, seed = self._transitions(experience, weights), self._seeds.peek()
        if component is SacComponent.CRITIC:
            return self._critic_loss(transitions, self._next_values(transitions, seed))
        if component is SacComponent.ACTOR:
            return self._actor_loss(transitions, seed)
        return LossInfo(self._curiosity.loss(transitions), ())  # type: ignore[union-attr]

    def _update(self, component: SacComponent, experience: Any, weights: Any) -> LossInfo:
        if component is SacComponent.TARGET:
            pairs = zip(_variables(self._targets), _variables(self._critics), strict=True)
            for target, critic in pairs:
                target.assign_add(self._tau * (critic - target))
            return LossInfo(None, ())
        if component is SacComponent.TEMPERATURE:
            return self._minimize_temperature(self._temperature_loss)
        if self.guide:
            experience = self.guide.mixed(experience, self._seeds())
        transitions = self._transitions(experience, weights)
        if component is SacComponent.CRITIC:
            return self._train_critic(transitions)
        if component is SacComponent.ACTOR:
            loss, extra = self._minimize_actor(lambda: self._actor_loss(transitions, self._seeds()))
            self._excess_entropy.assign(extra["entropy"] - extra.pop("target_entropy"))
            return LossInfo(loss, extra)
        examples = self._curiosity.examples(transitions)  # type: ignore[union-attr]
        return self._train_curiosity(examples, transitions.weights)

    def _train_critic(self, transitions: Transitions) -> LossInfo:
        self._update_normalizer(transitions)
        self._clock.advance(self.components[SacComponent.CRITIC].interval)
        if self._reward_moments:
            self._reward_moments.update(transitions.reward, transitions.weights)
        next_values = self._next_values(transitions, self._seeds())
        return self._minimize_critic(lambda: self._critic_loss(transitions, next_values))

    def _reward_scale(self) -> tf.Tensor:
        """The factor that brings the environment's rewards into `_REWARD_RANGE`."""
        if not self._reward_moments:
            return tf.ones([])
        size = tf.norm([self._reward_moments.mean, self._reward_moments.std])
        is_usable = (size > 0) & tf.math.is_finite(size)  # An overflow must show, in the loss.
        return tf.where(is_usable, tf.clip_by_value(size, *_REWARD_RANGE) / size, 1.0)

    def _next_values(self, transitions: Transitions, seed: tf.Tensor) -> tf.Tensor:
        if self.collect_policy.architecture.memory_size:  # Memories build up from the first row.
            return self._soft_values(self._targets, transitions.inputs, seed)[0][:, 1:]
        return self._soft_values(self._targets, transitions.after, seed)[0]

    def _critic_loss(self, transitions: Transitions, next_values: tf.Tensor) -> LossInfo:
        code, scale = self.collect_policy.actions.code(transitions.action), self._reward_scale()
        tables, chosen = self._q_tables(self._critics, transitions.before, code)
        q_values = [tf.reduce_sum(table * chosen, [-2, -1]) for table in tables]
        rewards = self._rewards(transitions._replace(reward=scale * transitions.reward))
        discounts = self._gamma * transitions.discount
        errors = losses.soft_critic_loss(q_values, rewards, discounts, next_values)
        mean = functools.partial(losses.weighted_mean, weights=transitions.weights)
        return LossInfo(mean(errors), {"q_value": mean(q_values[0]) / scale})

    def _actor_loss(self, transitions: Transitions, seed: tf.Tensor) -> LossInfo:
        each = self._soft_values(self._critics, transitions.before, seed)
        value, entropy, target = (losses.weighted_mean(own, transitions.weights) for own in each)
        if self.guide:
            value -= self._penalty(self.guide, transitions, seed)
        return LossInfo(-value, {"entropy": entropy, "target_entropy": target})

    def _penalty(self, guide: Guide, transitions: Transitions, seed: tf.Tensor) -> tf.Tensor:
        """A gain that is smaller than the critics' disagreement may well be their error."""
        steps = transitions.before
        mean = functools.partial(losses.weighted_mean, weights=transitions.weights)
        policy, _ = self.collect_policy.unroll(
            steps.observation, steps.first, steps.starting_memory
        )
        (one, other), chosen = self._q_tables(self._critics, steps, policy.expectation(seed)[0])
        disagreement = mean(tf.reduce_sum(chosen * tf.abs(one - other), [-2, -1]))
        return tf.stop_gradient(disagreement) * mean(guide.penalty(policy, steps))

    def _prepare_critics(self, transitions: Transitions) -> None:
        """New critics start at the best constant, which they would take long to climb to."""
        if self._reward_moments:
            self._reward_moments.update(transitions.reward, transitions.weights)
        mean = functools.partial(losses.weighted_mean, weights=transitions.weights)
        reward = self._reward_scale() * self._extrinsic() * mean(transitions.reward)
        value = tf.math.divide_no_nan(reward, 1 - self._gamma * mean(transitions.discount))
        for critic in (*self._critics, *self._targets):
            critic.start_at(value / max(self.collect_policy.actions.branches[0], 1))

    def _temperature_loss(self) -> LossInfo:
        loss = losses.temperature_loss(self._log_temperature, self._excess_entropy)
        return LossInfo(loss, {"temperature": self.temperature})

    def _soft_values(
        self, critics: list[Network], steps: PolicyInputs, seed: tf.Tensor
    ) -> tuple[tf.Tensor, Any, Any]:
        """E[min Q] + alpha H at each step (Haarnoja et al. 2018); then H, and its target."""
        policy, _ = self.collect_policy.unroll(
            steps.observation, steps.first, steps.starting_memory
        )
        code, entropy = policy.expectation(seed)
        values = losses.expected_minimum(*self._q_tables(critics, steps, code))
        target = self._target_entropy
        target = policy.default_target_entropy() if target is None else target
        return values + self.temperature * entropy, entropy, target

    def _q_tables(
        self, critics: list[Network], steps: PolicyInputs, code: tf.Tensor
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """Each critic's `[B, T, branches, choices]` terms of Q, and the code's weights for them.

        The code's continuous part is an input. With no discrete part, there is one term.
        """
        branches, choices = self.collect_policy.actions.branches
        inputs, size = self._critic_inputs(steps), branches * choices
        late = code[..., size:] if code.shape[-1] > size else None
        flat = [critic(inputs, steps.first, late=late)[0] for critic in critics]
        flat.append(code[..., :size] if size else tf.ones_like(flat[0]))
        *tables, weights = (tf.stack(tf.split(own, max(branches, 1), -1), -2) for own in flat)
        return tables, weights


def _variables(networks: list[Network]) -> list[tf.Variable]:
    return [variable for network in networks for variable in trained_variables(network)]
