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
from multi_component.agents.optimizers import OptimizerFactory
from multi_component.agents.rewards import ComponentRewards
from multi_component.agents.transitions import Rows, Transitions
from multi_component.annealing import AnnealedValue, RunClock, check_number
from multi_component.feeds import Consume
from multi_component.policies.normalizer import RunningMoments
from multi_component.policies.policy import ComponentPolicy


class PpoComponent(enum.Enum):
    ACTOR = enum.auto()
    CRITIC = enum.auto()
    CURIOSITY = enum.auto()


@gin.configurable(module="multi_component", denylist=["time_step_spec", "action_spec"])
class ComponentPpoAgent(ActorCriticAgent):
    """PPO whose actor and critic are components. A turn is every epoch over one rollout.

    Args:
      time_step_spec: The environment's.
      action_spec: The environment's.
      policy: The policy to train; by default a new `ComponentPolicy`.
      rollout_steps: Environment steps between turns, over all environments together.
      epochs: Passes over each rollout.
      minibatch_size: Rows in each gradient step.
      sequence_length: Steps that a recurrent policy's gradient reaches back.
      gamma: The discount for each step.
      gae_lambda: 0 trusts the critic, 1 trusts the observed returns.
      clip: How far an action's probability ratio may move and still be rewarded.
      entropy_bonus: The weight of the entropy, a number or an `AnnealedValue`.
      normalize_advantages: Whether each rollout's advantages are standardised.
      critic_sizes: The critic's hidden layers; by default the policy's.
      rewards: The reward signals; by default `ComponentRewards()`.
      optimizer: Makes each component's optimiser; by default `component_optimizer`.
      clock: What annealed values follow; by default the moves that the actor has learnt from.
      train_step_counter: Counts calls of `train`.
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
        self._rows = Minibatches(epochs, minibatch_size)
        length = sequence_length if policy.architecture.memory_size else 1
        self._sequences = Minibatches(epochs, minibatch_size, length)
        self._gae_lambda = gae_lambda
        self._clip = clip
        self._entropy_bonus = self._clock.follow("entropy_bonus", entropy_bonus)
        self._normalize_advantages = normalize_advantages
        # The critic predicts standardised returns, so no setting depends on the rewards' scale.
        self._returns = RunningMoments([])
        self._critic = self._new_critic(critic_sizes, 1, recurrent=False)
        self._minimize_critic = self._minimizer("critic", self._critic.trainable_variables)

    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        moves = self._transitions(experience, weights)
        if component is PpoComponent.ACTOR:
            return LossInfo(self._train_actor(moves), ())
        if component is PpoComponent.CRITIC:
            return LossInfo(self._train_critic(moves), ())
        curiosity: Any = self._curiosity
        examples = curiosity.examples(moves)
        loss = self._rows.run(self._train_curiosity, examples, moves.weights, self._seeds())
        return LossInfo(loss, ())

    def _train_actor(self, moves: Transitions) -> tf.Tensor:
        # First, so that the policy which goes on to act is the very one that was optimised.
        self.collect_policy.reader.update(moves.before.observation, moves.weights)
        self._clock.advance(tf.math.count_nonzero(moves.weights))
        advantages, _ = self._advantages_and_returns(moves)
        if self._normalize_advantages:
            advantages = losses.standardized(advantages, moves.weights)
        data = (moves.before, moves.info["draw"], moves.info["log_probability"], advantages)
        return self._sequences.run(self._actor_step, data, moves.weights, self._seeds())

    def _actor_step(self, data: Any, weights: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        rows, draws, old_log_probabilities, advantages = data

        def loss() -> tf.Tensor:
            policy, _ = self.collect_policy.unroll(
                rows.observation, rows.first, rows.starting_memory
            )
            log_ratios = policy.log_prob(draws) - old_log_probabilities
            surrogate = losses.clipped_surrogate_loss(log_ratios, advantages, self._clip)
            _, entropy = policy.expectation(seed)
            return losses.weighted_mean(surrogate - self._entropy_bonus() * entropy, weights)

        return self._minimize_actor(loss)

    def _train_critic(self, moves: Transitions) -> tf.Tensor:
        _, returns = self._advantages_and_returns(moves)
        self._returns.update(returns, moves.weights)
        data = (moves.before, (returns - self._returns.mean) / self._returns.deviation)
        return self._rows.run(self._critic_step, data, moves.weights, self._seeds())

    def _critic_step(self, data: Any, weights: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        rows, targets = data
        return self._minimize_critic(
            lambda: losses.weighted_mean(0.5 * tf.square(self._scores(rows) - targets), weights)
        )

    def _advantages_and_returns(self, moves: Transitions) -> tuple[tf.Tensor, tf.Tensor]:
        values = self._scores(moves.rows) * self._returns.deviation + self._returns.mean
        advantages = losses.generalized_advantages(
            self._rewards(moves),
            self._gamma * moves.discount,
            values,
            moves.weights > 0,
            self._gae_lambda,
        )
        return advantages, advantages + values[:, :-1]

    def _scores(self, rows: Rows) -> tf.Tensor:
        return self._critic(self._critic_inputs(rows), rows.first)[0][..., 0]
