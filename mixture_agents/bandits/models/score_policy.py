"""Plays the legal arm with the best score: greedily, or with a bonus or noise for exploration."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep

from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.bandits.models.scores import Scores
from multi_component import seeding

# Gives the multiple of its std to add to each of `[B, A]` means, from their shape and a seed.
Exploration = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def thompson(alpha: float) -> Exploration:
    """Optimistic Thompson sampling: noise of `alpha` stds, around a bonus of 1.5 times that."""
    return lambda shape, seed: tf.random.stateless_normal(shape, seed, 1.5 * alpha, alpha)


def upper_confidence_bound(alpha: float) -> Exploration:
    """A bonus of `alpha` stds, which varies by a thousandth to break ties."""
    return lambda shape, seed: alpha * (1 + 1e-3 * tf.random.stateless_uniform(shape, seed))


class ScorePolicy(TFPolicy):
    """Observations are any nest of numbers. With no `exploration`, the policy is greedy."""

    takes_stateless_seed = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        scores: Scores,
        exploration: Exploration | None,
        splitter: Any,
    ) -> None:
        self._scores = scores
        self._exploration = exploration
        super().__init__(
            time_step_spec,
            action_spec,
            clip=False,
            observation_and_action_constraint_splitter=splitter,
        )

    def features(self, observation: Any) -> Any:
        """`[B, D]` float32, for a batch of observations; or those, if they are `PerArm`."""
        context, spec = (self._split(o)[0] for o in (observation, self.time_step_spec.observation))
        if isinstance(spec, PerArm):
            return context
        parts = []
        for leaf, leaf_spec in zip(tf.nest.flatten(context), tf.nest.flatten(spec), strict=True):
            leaf, size = tf.cast(leaf, tf.float32), math.prod(leaf_spec.shape)
            parts.append(leaf if len(leaf.shape) == 2 else tf.reshape(leaf, [-1, size]))
        return parts[0] if len(parts) == 1 else tf.concat(parts, axis=1)

    def _split(self, observation: Any) -> tuple[Any, Any]:
        splitter = self.observation_and_action_constraint_splitter
        return splitter(observation) if splitter else (observation, None)

    def scores(self, observation: Any, seed: Any) -> tf.Tensor:
        """`[B, A]`, legal or not. The policy plays the highest."""
        score, std = self._scores(self.features(observation))
        if self._exploration is not None:
            score += std() * self._exploration(tf.shape(score), seeding.resolve(seed))
        return score

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        score = self.scores(time_step.observation, seed)
        mask = self._split(time_step.observation)[1]
        if mask is not None:
            score = tf.where(tf.cast(mask, tf.bool), score, -math.inf)
        action = tf.argmax(score, 1, self.action_spec.dtype)
        return PolicyStep(action, policy_state)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """As in the stock policies, Thompson sampling gives the distribution for one draw."""
        step = self._action(time_step, policy_state)
        return step._replace(action=tfp.distributions.Deterministic(step.action))
