"""The critics of implicit Q-learning (Kostrikov et al. 2022), which value only logged actions."""

import copy
import dataclasses
import math

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import StepType, Trajectory

from multi_component.agents import losses
from multi_component.agents.optimizers import Minimizer, OptimizerFactory
from multi_component.agents.transitions import PolicyInputs, Transitions
from multi_component.annealing import RunClock
from multi_component.demonstrations.settings import DemonstrationSettings
from multi_component.policies.networks import Network
from multi_component.policies.policy import ComponentPolicy
from multi_component.policies.trunks import trained_variables

_TAU = 0.02
_LARGEST_WEIGHT = 100.0


def expectile_loss(errors: tf.Tensor, expectile: float) -> tf.Tensor:
    """|tau - 1(u < 0)| u^2 for each error u."""
    return tf.where(errors < 0, 1 - expectile, expectile) * tf.square(errors)


def discounted_returns(data: Trajectory, gamma: float) -> np.ndarray:
    """From each of `[N]` rows to the end of its episode."""
    returns, later = np.zeros(len(data.reward)), 0.0
    goes_on = (gamma * (data.step_type != StepType.LAST)).tolist()
    for row, reward in reversed(list(enumerate(data.reward.tolist()))):
        returns[row] = later = reward + goes_on[row] * later
    return returns[data.step_type != StepType.LAST]


class IqlCritics:
    """Twin Q networks, their targets and a value network. They predict standardised returns.

    Args:
      policy: Its reader, its actions and any trunk are the critics' too.
      data: The `[N]` rows of all the demonstrations.
      gamma: The discount for each step.
      settings: The sizes, the expectile and the inverse temperature.
      optimizer: Makes each network's optimiser.
      clock: What the optimisers follow.
    """

    def __init__(
        self,
        policy: ComponentPolicy,
        data: Trajectory,
        gamma: float,
        settings: DemonstrationSettings,
        optimizer: OptimizerFactory,
        clock: RunClock,
    ) -> None:
        self._policy, self._gamma, self._settings = policy, gamma, settings
        returns = discounted_returns(data, gamma)
        self._mean, self._std = float(returns.mean()), float(returns.std()) or 1.0
        layers = dataclasses.replace(
            policy.architecture,
            hidden_sizes=settings.critic_sizes,
            activation="relu",
            memory_size=0,
        )
        shapes, self._choices = policy.reader.shapes, math.prod(policy.actions.branches)
        outputs, late = 1 + self._choices, policy.actions.code_size - self._choices
        self._value = Network(shapes, layers, 1, gain=0.01)
        self._critics = [Network(shapes, layers, outputs, 0.01, late) for _ in range(2)]
        self._targets = copy.deepcopy(self._critics)
        self._minimize_value = Minimizer("value", _variables([self._value]), optimizer, clock)
        self._minimize_critic = Minimizer("critic", _variables(self._critics), optimizer, clock)

    def train_value(self, batch: Transitions) -> LossInfo:
        targets = self._lower_q(batch)

        def loss() -> LossInfo:
            errors = targets - self._values(batch.before)
            rows = expectile_loss(errors, self._settings.expectile)
            return LossInfo(losses.weighted_mean(rows, batch.weights), ())

        return self._minimize_value(loss)

    def train_critic(self, batch: Transitions) -> LossInfo:
        discounts = self._gamma * batch.discount
        rewards = (batch.reward - (1 - discounts) * self._mean) / self._std
        next_values = self._values(batch.after)

        def loss() -> LossInfo:
            q_values = self._q_values(self._critics, batch)
            rows = losses.soft_critic_loss(q_values, rewards, discounts, next_values)
            return LossInfo(losses.weighted_mean(rows, batch.weights), ())

        return self._minimize_critic(loss)

    def update_targets(self) -> None:
        for target, critic in zip(*map(_variables, (self._targets, self._critics)), strict=True):
            target.assign_add(_TAU * (critic - target))

    def weights(self, batch: Transitions) -> tf.Tensor:
        """exp(beta A), with the advantage A standardised in the batch."""
        advantages = self._lower_q(batch) - self._values(batch.before)
        scores = losses.standardized(advantages, batch.weights)
        return tf.minimum(tf.exp(self._settings.inverse_temperature * scores), _LARGEST_WEIGHT)

    def preferences(self, batch: Transitions) -> tf.Tensor:
        """`[B, T, branches, choices]`: what each discrete choice adds to the Q-value."""
        terms = tf.add_n([self._terms(target, batch) for target in self._targets])[..., 1:]
        return tf.stack(tf.split(terms, self._policy.actions.branches[0], -1), -2)

    def _lower_q(self, batch: Transitions) -> tf.Tensor:
        return tf.minimum(*self._q_values(self._targets, batch))

    def _q_values(self, critics: list[Network], batch: Transitions) -> list[tf.Tensor]:
        chosen = self._policy.actions.code(batch.action)[..., : self._choices]
        counted = tf.pad(chosen, [[0, 0], [0, 0], [1, 0]], constant_values=1.0)
        return [tf.reduce_sum(counted * self._terms(critic, batch), -1) for critic in critics]

    def _terms(self, critic: Network, batch: Transitions) -> tf.Tensor:
        """One that always counts, and one for each discrete choice, as in a dueling network."""
        late = self._policy.actions.code(batch.action)[..., self._choices :]
        inputs = self._policy.reader(batch.before.observation)
        return critic(inputs, batch.before.first, late=late if late.shape[-1] else None)[0]

    def _values(self, steps: PolicyInputs) -> tf.Tensor:
        return self._value(self._policy.reader(steps.observation), steps.first)[0][..., 0]


def _variables(networks: list[Network]) -> list[tf.Variable]:
    return [variable for network in networks for variable in trained_variables(network)]
