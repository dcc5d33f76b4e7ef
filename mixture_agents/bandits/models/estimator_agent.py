"""Joins an `Estimator`, which learns in NumPy, to `Scores`, which act in TensorFlow."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import threadpoolctl
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from mixture_agents.bandits.models.estimator import Batch, Estimator
from mixture_agents.bandits.models.score_policy import Exploration, ScorePolicy
from mixture_agents.bandits.models.scores import Scores
from mixture_agents.mixture import routing, rows
from multi_component.errors import UserError

_MOST_SQUARED_ERROR = 1e6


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
        with _one_thread():
            estimator.resize(arms)
        self._scores = scores(estimator.parameters, arms)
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
        means, _ = self._scores(self.policy.features(observation))
        offset, scale = tf.unstack(self._scores.parameters["units"], 2)
        rewards = offset + scale * tf.cast(means, tf.float64)
        return tf.ensure_shape(rewards, [None, self._scores.arms])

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
        data = rows.flatten(rows.as_trajectory(experience), weights)
        return LossInfo(self._squared_error(data), ())

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        info, count = self._learn(experience, weights)
        self.train_step_counter.assign_add(tf.sign(count))
        return info

    def _learn(self, experience: Any, weights: Any) -> tuple[LossInfo, tf.Tensor]:
        """The loss, and the number of rows that were learnt."""
        data = rows.flatten(rows.as_trajectory(experience), weights)
        data, refusal = rows.screen(data._replace(info=()), arms=self._scores.arms)
        loss = self._squared_error(data) + refusal
        features = self.policy.features(data.observation)
        self._run(self._learn_arrays, features, data.action, data.reward, data.weight)
        return LossInfo(loss, ()), tf.math.count_nonzero(data.weight)

    def _learn_arrays(
        self, features: np.ndarray, arm: np.ndarray, reward: np.ndarray, weight: np.ndarray
    ) -> None:
        if weight.any():
            columns = (arm.astype(np.int32), reward.astype(np.float64), weight.astype(np.float64))
            batch = Batch(features, *columns)
            self._estimator.learn(batch if weight.all() else batch.take(weight > 0))

    def _run(self, change: Callable[..., None], *tensors: tf.Tensor) -> None:
        """Calls `change` with NumPy arrays, eagerly or in a graph, and then updates the scores."""
        estimator, names = self._estimator, list(self._scores.parameters)

        def changed(*arrays: Any) -> list[np.ndarray]:
            with _one_thread():
                change(*map(np.asarray, arrays))
            return [estimator.parameters[name].copy() for name in names]

        if tf.executing_eagerly():
            values = changed(*tensors)
        else:
            dtypes = [self._scores.parameters[name].dtype for name in names]
            values = tf.numpy_function(changed, tensors, dtypes)
        self._scores.assign(dict(zip(names, values, strict=True)))

    def _squared_error(self, data: rows.FlatExperience) -> tf.Tensor:
        arm = tf.one_hot(data.action, self._scores.arms, dtype=tf.float64)
        played = tf.reduce_sum(self.predicted_rewards(data.observation) * arm, axis=1)
        scale = tf.gather(self._scores.parameters["units"], 1)
        error = tf.math.divide_no_nan(tf.cast(data.reward, tf.float64) - played, scale)
        squares = tf.cast(tf.minimum(tf.square(error), _MOST_SQUARED_ERROR), tf.float32)
        total = tf.reduce_sum(tf.math.multiply_no_nan(squares, data.weight))
        return tf.math.divide_no_nan(total, tf.reduce_sum(data.weight))


def count_arms(action_spec: Any) -> int:
    """The number of arms. Raises `UserError` unless the action is one integer from 0."""
    action_spec = tensor_spec.from_spec(action_spec)
    if not routing.is_arm(action_spec):
        raise UserError(f"The action must be one integer that counts from 0; got {action_spec}.")
    return int(action_spec.maximum) + 1


def _one_thread() -> Any:
    """The matrices are small: BLAS's other threads would only spin, and could change the sums."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> threadpoolctl.ThreadpoolController:
    return threadpoolctl.ThreadpoolController()
