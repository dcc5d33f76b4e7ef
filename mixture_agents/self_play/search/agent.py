"""The agent that learns to play as its search does."""

import enum
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies.greedy_policy import GreedyPolicy

from mixture_agents.self_play.search.policy import PolicyValuePolicy
from multi_component.agent import Component, MultiComponentAgent
from multi_component.agents import losses
from multi_component.agents.optimizers import Minimizer, component_optimizer
from multi_component.agents.transitions import Transitions, read_transitions
from multi_component.annealing import RunClock, check_number
from multi_component.errors import check_count
from multi_component.feeds import Sample


class SearchComponent(enum.Enum):
    NETWORK = enum.auto()


@gin.configurable(
    module="mixture_agents", denylist=["time_step_spec", "action_spec", "board_shape", "clock"]
)
class GumbelAlphaZeroAgent(MultiComponentAgent):
    """Fits its policy to the search's improved policy, and its value to the search's later values.

    In self-play each of its moves is searched, and the findings are stored as the policy's info.

    Args:
      time_step_spec: The game's time step spec.
      action_spec: The game's action spec.
      simulations: Those of each move in training.
      random_opening_moves: The mean number of random moves that a training game starts with. They
        show it positions that good play avoids, and that a person will reach.
      interval: Its own moves between updates.
      repeats: The gradient steps in each update.
      batch_size: The positions in each of those.
      return_steps: How many of a player's later moves its value's target looks at.
      return_lambda: The decay of their weights. 0 trusts the search, and 1 the outcome.
      board_shape: See `PolicyValuePolicy`.
      clock: What annealed values follow.
    """

    compilable = False  # Inside a loop, XLA's convolutions are four times as slow on a CPU.

    def __init__(
        self,
        time_step_spec: Any,
        action_spec: Any,
        *,
        simulations: int = 16,
        random_opening_moves: float = 3.0,
        interval: int = 2048,
        repeats: int = 32,
        batch_size: int = 256,
        return_steps: int = 8,
        return_lambda: float = 0.7,
        board_shape: Sequence[int] | None = None,
        clock: RunClock | None = None,
    ) -> None:
        check_count("simulations", simulations, minimum=2)
        check_count("return_steps", return_steps)
        check_number("random_opening_moves", random_opening_moves)
        check_number("return_lambda", return_lambda, highest=1.0)
        policy = PolicyValuePolicy(time_step_spec, action_spec, board_shape)
        network = Component(interval, Sample(batch_size, return_steps + 1), repeats=repeats)
        super().__init__(
            time_step_spec,
            action_spec,
            GreedyPolicy(policy),
            policy,
            train_sequence_length=None,
            components={SearchComponent.NETWORK: network},
        )
        self.simulations, self.random_opening_moves = simulations, random_opening_moves
        self._lambda = return_lambda
        trained = policy.trainable_variables
        self._minimize = Minimizer("network", trained, component_optimizer, clock or RunClock())

    @tf.autograph.experimental.do_not_convert
    def _train_component(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        examples = self._examples(experience, weights)
        observation, _, returns, weights = examples
        self.collect_policy.update_scales(observation, tf.where(weights > 0, returns, 0.0))
        return self._minimize(lambda: self._network_loss(*examples))

    @tf.autograph.experimental.do_not_convert
    def _component_loss(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        return self._network_loss(*self._examples(experience, weights))

    def _examples(self, experience: Any, weights: Any) -> tuple[Any, ...]:
        """The first position of each sequence, its two targets, and its weight."""
        steps = read_transitions(experience, weights, recurrent=False)
        returns = lambda_returns(steps, experience.policy_info["value"], self._lambda)
        whole = steps.inputs.observation, steps.info["policy"], returns, steps.weights
        return tf.nest.map_structure(lambda value: value[:, 0], whole)

    def _network_loss(self, observation: Any, policy: Any, returns: Any, weights: Any) -> LossInfo:
        logits, values = self.collect_policy.outputs(observation)
        rows = {
            "policy_loss": -tf.reduce_sum(policy * logits, 1),
            "value_loss": tf.square(
                values - tf.math.divide_no_nan(returns, self.collect_policy.value_scale)
            ),
            "entropy": -tf.reduce_sum(tf.exp(logits) * logits, 1),
        }
        means = {name: losses.weighted_mean(own, weights) for name, own in rows.items()}
        return LossInfo(means["policy_loss"] + means["value_loss"], means)


def lambda_returns(steps: Transitions, values: tf.Tensor, lambda_: float) -> tf.Tensor:
    """G_t = V_t + lambda (r_t + d_t G_{t+1} - V_t), or V_t for a random move. V is `[B, T]`."""
    is_followed = (steps.weights > 0) & ~steps.info["is_random"]
    advantages = losses.generalized_advantages(
        steps.reward, steps.discount, values, is_followed, lambda_
    )
    return values[:, :-1] + lambda_ * advantages
