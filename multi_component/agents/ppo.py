"""Proximal policy optimisation (Schulman et al. 2017)."""

import enum
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from multi_component.agent import Component
from multi_component.agents import losses
from multi_component.agents.actor_critic import ActorCriticAgent
from multi_component.agents.minibatches import Minibatches
from multi_component.agents.optimizers import STATISTICS, OptimizerFactory
from multi_component.agents.rewards import ComponentRewards
from multi_component.agents.transitions import PolicyInputs, Transitions
from multi_component.annealing import AnnealedValue, RunClock, check_number
from multi_component.feeds import Consume
from multi_component.loss_info import SKIPPED
from multi_component.policies.normalizer import RunningMoments
from multi_component.policies.policy import ComponentPolicy
from multi_component.policies.trunks import trained_variables


class PpoComponent(enum.Enum):
    ACTOR = enum.auto()
    CRITIC = enum.auto()
    CURIOSITY = enum.auto()


@gin.configurable(module="multi_component", denylist=["time_step_spec", "action_spec"])
class ComponentPpoAgent(ActorCriticAgent):
    """PPO whose actor and critic are components. One update is every epoch over one rollout.

    `train` takes `[B, T]` experience from `collect_policy`. `policy` is the greedy policy.

    Args:
      time_step_spec: The environment's time step spec.
      action_spec: The environment's action spec.
      policy: The policy to train. The default is a new `ComponentPolicy`.
      rollout_steps: The environment steps between updates, over all environments together.
      epochs: The passes over each rollout.
      minibatch_size: The transitions in each gradient step.
      sequence_length: The steps that a recurrent policy's gradient reaches back.
      gamma: The discount for each step.
      gae_lambda: GAE's decay. 0 trusts the critic, and 1 the observed returns.
      clip: How far an action's probability ratio may move and still be rewarded.
      entropy_bonus: The weight of the entropy: a number or an `AnnealedValue`.
      log_barrier: The weight of the mean log probability of the legal discrete actions, given in
        the same way. It keeps every action in use, so that one which was dropped can come back.
      normalize_advantages: Whether each rollout's advantages are standardised.
      critic_sizes: The critic's hidden layers. The default is the policy's.
      rewards: The reward signals. The default is `ComponentRewards()`.
      optimizer: The function that makes each component's optimiser, like `component_optimizer`.
      clock: What annealed values follow. The default counts the transitions learnt from.
      train_step_counter: A variable that counts calls of `train`.

    Raises:
      ValueError: If a setting is out of range, the specs are not supported, or `policy` has others.

    Example:
      >>> from multi_component import ComponentPpoAgent, InGraphCartPole
      >>> from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
      >>> from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
      >>> env = InGraphCartPole(batch_size=4)
      >>> agent = ComponentPpoAgent(env.time_step_spec(), env.action_spec(), epochs=1)
      >>> buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size)
      >>> _ = DynamicStepDriver(env, agent.collect_policy, [buffer.add_batch], num_steps=16).run()
      >>> list(agent.train(buffer.gather_all()).extra)
      ['actor', 'critic']
    """

    def __init__(
        self,
        time_step_spec: Any,
        action_spec: Any,
        policy: ComponentPolicy | None = None,
        *,
        rollout_steps: int = 2048,
        epochs: int = 10,
        minibatch_size: int = 256,
        sequence_length: int = 16,
        gamma: float = 0.99,
        gae_lambda: float = 0.95,
        clip: float = 0.2,
        entropy_bonus: float | AnnealedValue = 0.0,
        log_barrier: float | AnnealedValue = 0.0,
        normalize_advantages: bool = True,
        critic_sizes: Sequence[int] | None = None,
        rewards: ComponentRewards | None = None,
        optimizer: OptimizerFactory | None = None,
        clock: RunClock | None = None,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        check_number("gae_lambda", gae_lambda, highest=1.0)
        check_number("clip", clip)
        policy = policy or ComponentPolicy(time_step_spec, action_spec)
        rollout = Component(rollout_steps, Consume(episodes=True))
        super().__init__(
            time_step_spec,
            action_spec,
            policy,
            {PpoComponent.ACTOR: rollout, PpoComponent.CRITIC: rollout},
            None,
            gamma,
            rewards,
            optimizer,
            clock,
            train_step_counter,
        )
        self._minibatches = Minibatches(epochs, minibatch_size)
        length = sequence_length if policy.architecture.memory_size else 1
        self._actor_minibatches = Minibatches(epochs, minibatch_size, length)
        self._gae_lambda = gae_lambda
        self._clip = clip
        self._entropy_bonus = self._clock.follow("entropy_bonus", entropy_bonus)
        self._log_barrier = self._clock.follow("log_barrier", log_barrier)
        self._normalize_advantages = normalize_advantages
        # The critic predicts standardised returns, so no setting depends on the rewards' scale.
        self._returns = RunningMoments([], smallest_variance=1e-30)
        self._critic = self._new_critic(critic_sizes, 1, recurrent=False)
        self._minimize_critic = self._minimizer("critic", trained_variables(self._critic))

    def values(self, observation: Any) -> tf.Tensor:
        """Asks the critic of a policy that has no memory.

        Args:
          observation: `[N, ...]` observations.

        Returns:
          The `[N]` discounted returns that it expects, in the rewards' units.
        """
        steps = tf.nest.map_structure(lambda value: value[:, None], observation)
        first = tf.zeros(tf.shape(tf.nest.flatten(steps)[0])[:2], tf.bool)
        return self._values(PolicyInputs(steps, first, ()))[:, 0]

    @tf.autograph.experimental.do_not_convert
    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        transitions = self._transitions(experience, weights)
        if component is PpoComponent.ACTOR:
            loss, extra = self._train_actor(transitions)
        elif component is PpoComponent.CRITIC:
            loss, extra = self._train_critic(transitions)
        else:
            examples = self._curiosity.examples(transitions)  # type: ignore[union-attr]
            loss, extra = self._minibatches.run(
                self._train_curiosity, examples, transitions.weights, self._seeds(), _zeros()
            )
        return LossInfo(loss, extra | {SKIPPED: ~tf.reduce_any(transitions.weights > 0)})

    @tf.autograph.experimental.do_not_convert
    def _component_loss(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        transitions = self._transitions(experience, weights)
        if component is PpoComponent.ACTOR:
            data = self._actor_data(transitions)
            return self._actor_loss(data, transitions.weights, self._seeds.peek())
        if component is PpoComponent.CRITIC:
            _, returns = self._advantages_and_returns(transitions)
            return self._critic_loss(self._critic_data(transitions, returns), transitions.weights)
        return LossInfo(self._curiosity.loss(transitions), ())  # type: ignore[union-attr]

    def _train_actor(self, transitions: Transitions) -> LossInfo:
        # The normaliser moves first, so that the policy which goes on to act is the optimised one.
        self._update_normalizer(transitions)
        self._clock.advance(tf.math.count_nonzero(transitions.weights))
        return self._actor_minibatches.run(
            lambda *batch: self._minimize_actor(lambda: self._actor_loss(*batch)),
            self._actor_data(transitions),
            transitions.weights,
            self._seeds(),
            _zeros("entropy", "kl", "clip_fraction"),
        )

    def _actor_data(self, transitions: Transitions) -> tuple[Any, ...]:
        advantages, _ = self._advantages_and_returns(transitions)
        if self._normalize_advantages:
            advantages = losses.standardized(advantages, transitions.weights)
        info = transitions.info
        return transitions.before, info["draw"], info["log_probability"], advantages

    def _actor_loss(self, data: Any, weights: tf.Tensor, seed: tf.Tensor) -> LossInfo:
        steps, samples, old_log_probabilities, advantages = data
        policy, _ = self.collect_policy.unroll(
            steps.observation, steps.first, steps.starting_memory
        )
        log_ratios = policy.log_prob(samples) - old_log_probabilities
        surrogate = losses.clipped_surrogate_loss(log_ratios, advantages, self._clip)
        _, entropy = policy.expectation(seed)
        rows = LossInfo(
            surrogate
            - self._entropy_bonus() * entropy
            + self._log_barrier() * policy.log_barrier(),
            {"entropy": entropy, **losses.policy_change(log_ratios, self._clip)},
        )
        return tf.nest.map_structure(lambda own: losses.weighted_mean(own, weights), rows)

    def _train_critic(self, transitions: Transitions) -> LossInfo:
        weights = transitions.weights
        advantages, returns = self._advantages_and_returns(transitions)
        self._returns.update(returns, weights)
        loss, extra = self._minibatches.run(
            lambda *batch: self._minimize_critic(lambda: self._critic_loss(*batch[:2])),
            self._critic_data(transitions, returns),
            weights,
            self._seeds(),
            _zeros(),
        )
        values = returns - advantages
        extra["explained_variance"] = losses.explained_variance(values, returns, weights)
        return LossInfo(loss, extra | {"value": losses.weighted_mean(values, weights)})

    def _critic_data(self, transitions: Transitions, returns: tf.Tensor) -> tuple[Any, ...]:
        return transitions.before, tf.where(
            transitions.weights > 0, (returns - self._returns.mean) / self._returns.std, 0.0
        )

    def _critic_loss(self, data: Any, weights: tf.Tensor) -> LossInfo:
        steps, targets = data
        errors = 0.5 * tf.square(self._standardized_values(steps) - targets)
        return LossInfo(losses.weighted_mean(errors, weights), ())

    def _advantages_and_returns(self, transitions: Transitions) -> tuple[tf.Tensor, tf.Tensor]:
        values = self._values(transitions.inputs)
        advantages = losses.generalized_advantages(
            self._rewards(transitions),
            self._gamma * transitions.discount,
            values,
            transitions.weights > 0,
            self._gae_lambda,
        )
        return advantages, advantages + values[:, :-1]

    def _values(self, steps: PolicyInputs) -> tf.Tensor:
        # A new critic's values are noise, which would drown small rewards, and so set the scale.
        scale = tf.where(self._returns.is_empty, 0.0, self._returns.std)
        return self._standardized_values(steps) * scale + self._returns.mean

    def _standardized_values(self, steps: PolicyInputs) -> tf.Tensor:
        return self._critic(self._critic_inputs(steps), steps.first)[0][..., 0]


def _zeros(*names: str) -> LossInfo:
    return LossInfo(0.0, dict.fromkeys([*names, *STATISTICS], 0.0))
