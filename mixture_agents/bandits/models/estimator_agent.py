"""Joins an `Estimator`, which learns in NumPy, to `Scores`, which act in TensorFlow."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from mixture_agents.bandits.models import blas
from mixture_agents.bandits.models.estimator import Batch, Estimator
from mixture_agents.bandits.models.score_policy import Exploration, ScorePolicy
from mixture_agents.bandits.models.scores import BilinearScores, Scores
from mixture_agents.mixture import routing, rows
from multi_component.errors import UserError


class EstimatorAgent(TFAgent):
    """A bandit agent that is `SelfScaling` and a `RewardModel`. `policy` is greedy.

    Its loss is the mean squared error on rows before it learns them, over the rewards' variance.

    Args:
      time_step_spec: Observations may be any nest of numbers; rewards are scalars.
      action_spec: One integer that counts from 0.
      estimator: What learns.
      scores: The class that acts on its parameters.
      exploration: That of `collect_policy`.
      splitter: Splits an observation into context and mask.
      name: The module's name.
      **kwargs: For a further base class.
    """

    off_policy = True
    masks_rows = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        estimator: Estimator,
        scores: type[Scores],
        exploration: Exploration,
        splitter: Any,
        name: str | None,
        **kwargs: Any,
    ) -> None:
        tf.Module.__init__(self, name=name)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        arms = count_arms(action_spec)
        if getattr(time_step_spec.reward, "shape", None) != ():
            raise UserError(f"{type(self).__name__}: the reward must be one number.")
        self._estimator, self._groups = estimator, estimator.groups
        with blas.one_thread():
            estimator.resize(arms)
        self._scores = scores(estimator.parameters, None if scores is BilinearScores else arms)
        policy, collect_policy = (
            ScorePolicy(time_step_spec, action_spec, self._scores, each, splitter)
            for each in (None, exploration)
        )
        super().__init__(
            time_step_spec,
            action_spec,
            policy,
            collect_policy,
            train_sequence_length=None,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
            **kwargs,
        )

    def predicted_rewards(self, observation: Any) -> tf.Tensor:
        """`[B, arms]` float64: the means that `policy` is greedy on, in the rewards' units."""
        return self._scores.rewards(self.policy.features(observation))

    def describe_features(self, groups: np.ndarray) -> None:
        """Says which features belong together: an integer for each one that is in use."""
        groups = np.array(groups, np.int64)
        if groups.ndim != 1:
            raise UserError(f"groups must hold one integer for each feature; got {groups.shape}.")
        self._groups = self._estimator.groups = groups

    def _initialize(self) -> None:
        """Fits restored or copied state to this agent's arms, and lets the policies act on it."""
        if len(self._groups):
            self._estimator.groups = self._groups
        self._run(functools.partial(self._estimator.resize, self._scores.arms))

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        return self._on_rows(experience, weights, learns=False)[0]

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        info, count = self._on_rows(experience, weights, learns=True)
        self.train_step_counter.assign_add(tf.sign(count))
        return info

    def _on_rows(self, experience: Any, weights: Any, learns: bool) -> tuple[LossInfo, tf.Tensor]:
        """The loss, and the number of rows that have any weight."""
        data = rows.flatten(rows.as_trajectory(experience), weights)

        def on_arrays(*arrays: np.ndarray) -> list[Any]:
            batch = _checked(Batch(*arrays), self._scores.arms)
            if not len(batch.arm):
                return [np.float32(0), np.int64(0)]
            loss = self._estimator.loss(batch)
            if learns:
                self._estimator.learn(batch)
            return [np.float32(loss), np.int64(len(batch.arm))]

        played = self._scores.played(self.policy.features(data.observation), data.action)
        tensors = [*played, data.reward, data.weight]
        loss, count = self._run(on_arrays, tensors, [tf.float32, tf.int64])
        return LossInfo(loss, ()), count

    def _run(
        self,
        function: Callable[..., list[Any] | None],
        tensors: Sequence[tf.Tensor] = (),
        dtypes: Sequence[tf.DType] = (),
    ) -> list[tf.Tensor]:
        """Calls `function` on NumPy arrays, eagerly or in a graph, and then updates the scores.

        Returns its results, which are scalars of `dtypes`.
        """
        variables = dict(self._scores.parameters)

        def call(*arrays: Any) -> list[Any]:
            with blas.one_thread():
                results = function(*map(np.asarray, arrays)) or []
            return [*(self._estimator.parameters[name].copy() for name in variables), *results]

        if tf.executing_eagerly():
            values = call(*tensors)
        else:
            all_dtypes = [*(variable.dtype for variable in variables.values()), *dtypes]
            values = tf.numpy_function(call, tensors, all_dtypes)
        for variable, value in zip(variables.values(), values, strict=False):
            variable.assign(value, read_value=False)
        return [tf.ensure_shape(value, []) for value in values[len(variables) :]]


def count_arms(action_spec: Any) -> int:
    """The number of arms. Raises `UserError` unless the action is one integer from 0."""
    action_spec = tensor_spec.from_spec(action_spec)
    if not routing.is_arm(action_spec):
        raise UserError(f"The action must be one integer that counts from 0; got {action_spec}.")
    return int(action_spec.maximum) + 1


def _checked(batch: Batch, arms: int | None) -> Batch:
    """The rows that have any weight. It refuses what `rows.screen` does, with a smaller graph."""
    features, arm, reward, weight = batch if batch.weight.all() else batch.take(batch.weight != 0)
    for fault, is_sound in {
        "a weight is negative or not finite": np.isfinite(weight) & (weight > 0),
        "a reward is not finite": np.isfinite(reward),
        "an observation is not finite": np.isfinite(features),
        "an action is out of range": (arm >= 0) & (arms is None or arm < arms),
    }.items():
        if not is_sound.all():
            raise UserError(rows.refusal(fault))
    return Batch(
        features,
        arm.astype(np.int32 if arms else np.int64),
        *np.array([reward, weight], np.float64),
    )
