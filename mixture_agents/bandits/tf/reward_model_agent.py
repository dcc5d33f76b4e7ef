"""Joins a reward model, which learns in NumPy, to policies that act on it in TensorFlow."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep

from mixture_agents.bandits.models import blas, scores
from mixture_agents.bandits.models.reward_model import Batch, RewardModel
from mixture_agents.bandits.models.sub_agents import SubAgent
from mixture_agents.mixture import arrays
from mixture_agents.mixture.tf import actions, rows
from mixture_agents.mixture.tf import arrays as xp
from multi_component import seeding
from multi_component.errors import UserError
from multi_component.python_state import PythonState


class RewardModelAgent(TFAgent):
    """A bandit agent that takes rewards of any scale, and predicts them. `policy` is greedy.

    Its loss is the mean squared error on rows before it learns them, over the rewards' variance.

    Args:
      time_step_spec: Observations may be any nest of numbers; rewards are scalars.
      action_spec: One integer that counts from 0.
      settings: Its model and its exploration. A `Bandit` uses these, and not the agent.
      arm_features: `[arms, F]`, or None.
      splitter: Splits an observation into context and mask.
      **kwargs: For a further base class.
    """

    off_policy = True
    masks_rows = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        settings: SubAgent,
        arm_features: Any,
        splitter: Any,
        **kwargs: Any,
    ) -> None:
        tf.Module.__init__(self, name=settings.name)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        if not actions.is_arm(action_spec):
            raise UserError(
                f"The action must be one integer that counts from 0; got {action_spec}."
            )
        if getattr(time_step_spec.reward, "shape", None) != ():
            raise UserError(f"{type(self).__name__}: the reward must be one number.")
        self.settings, arms = settings, int(action_spec.maximum) + 1
        self._arm_features = _checked_features(arm_features, arms)
        # Checkpoints are keyed by the next two attributes' names.
        self._estimator = _Checkpointed(settings.model(seed=0))
        with blas.one_thread():
            self.model.resize(self._arm_features)
        self._scores = _Scores(self.model, arms)
        policy, collect_policy = (
            ScorePolicy(time_step_spec, action_spec, self._scores, each, splitter)
            for each in (None, settings.bonus_and_spread)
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

    @property
    def model(self) -> RewardModel:
        """What it has learnt, in NumPy. Call `initialize` after changing it."""
        return self._estimator.model

    def predicted_rewards(self, observation: Any) -> tf.Tensor:
        """`[B, arms]` float64: the means that `policy` is greedy on, in the rewards' units."""
        offset, scale = tf.unstack(self._scores.parameters["units"], 2)
        mean, _ = self._scores(self.policy.features(observation))
        return offset + scale * tf.cast(mean, tf.float64)

    def describe_features(self, groups: np.ndarray) -> None:
        """Says which features belong together: an integer for each one that is in use."""
        groups = np.array(groups, np.int64)
        if groups.ndim != 1:
            raise UserError(f"groups must hold one integer for each feature; got {groups.shape}.")
        self.model.check_size(self._scores.arms, len(groups))
        self.model.groups = groups

    def _initialize(self) -> None:
        """Fits restored or copied state to this agent's arms, and lets the policies act on it."""
        self._run(lambda: self.model.resize(self._arm_features))

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        return self._on_rows(experience, weights, learns=False)[0]

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        info, count = self._on_rows(experience, weights, learns=True)
        self.train_step_counter.assign_add(tf.sign(count))
        return info

    def _on_rows(self, experience: Any, weights: Any, learns: bool) -> tuple[LossInfo, tf.Tensor]:
        """The loss, and the number of rows that have any weight."""
        data, arms = rows.flatten(rows.as_trajectory(experience), weights), self._scores.arms

        def on_arrays(*values: np.ndarray) -> list[Any]:
            batch, model = _checked(Batch(*values), arms), self.model
            if not len(batch.arm):
                return [np.float32(0), np.int64(0)]
            mean, _ = model.formula(arrays, model.parameters, scores.Inputs(batch.features), arms)
            offset, scale = model.parameters["units"]
            batch = batch._replace(predicted=offset + scale * arrays.take_each(mean, batch.arm))
            loss = model.loss(batch)
            if learns:
                model.learn(batch)
            return [np.float32(loss), np.int64(len(batch.arm))]

        tensors = [self.policy.features(data.observation), data.action, data.reward, data.weight]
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

        def call(*values: Any) -> list[Any]:
            with blas.one_thread():
                results = function(*map(np.asarray, values)) or []
            return [*(self.model.parameters[name].copy() for name in variables), *results]

        if tf.executing_eagerly():
            values = call(*tensors)
        else:
            all_dtypes = [*(variable.dtype for variable in variables.values()), *dtypes]
            values = tf.numpy_function(call, tensors, all_dtypes)
        for variable, value in zip(variables.values(), values, strict=False):
            variable.assign(value, read_value=False)
        return [tf.ensure_shape(value, []) for value in values[len(variables) :]]


class _Checkpointed(PythonState):
    def __init__(self, model: RewardModel) -> None:
        self.model = model

    def get_state(self) -> Any:
        return self.model.get_state()

    def set_state(self, state: Any) -> None:
        self.model.set_state(state)

    def serialize(self) -> bytes:
        return zlib.compress(super().serialize(), level=1)

    def deserialize(self, string_value: bytes) -> None:
        super().deserialize(zlib.decompress(string_value))


class _Scores(tf.Module):
    """Holds a model's parameters in variables of any size, so they can grow without a new trace."""

    def __init__(self, model: RewardModel, arms: int) -> None:
        super().__init__()
        self.arms, self._formula = arms, model.formula
        self.parameters: Mapping[str, tf.Variable] = {
            name: tf.Variable(value, shape=[None] * value.ndim, trainable=False, name=name)
            for name, value in model.parameters.items()
        }

    def __call__(self, features: tf.Tensor) -> scores.Scores:
        known = {name: variable.value() for name, variable in self.parameters.items()}
        mean, std = self._formula(xp, known, scores.Inputs(features), self.arms)
        return tf.ensure_shape(mean, [features.shape[0], self.arms]), std


class ScorePolicy(TFPolicy):
    """Plays the legal arm with the best score. With no `bonus_and_spread` it is greedy."""

    takes_stateless_seed = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        scored: _Scores,
        bonus_and_spread: tuple[float, float] | None,
        splitter: Any,
    ) -> None:
        self._scores, self._exploration = scored, bonus_and_spread
        super().__init__(
            time_step_spec,
            action_spec,
            clip=False,
            observation_and_action_constraint_splitter=splitter,
        )

    def features(self, observation: Any) -> tf.Tensor:
        """`[B, D]` float32, for a batch of observations."""
        context, spec = (self._split(o)[0] for o in (observation, self.time_step_spec.observation))
        parts = []
        for leaf, leaf_spec in zip(tf.nest.flatten(context), tf.nest.flatten(spec), strict=True):
            leaf, size = tf.cast(leaf, tf.float32), math.prod(leaf_spec.shape)
            parts.append(leaf if len(leaf.shape) == 2 else tf.reshape(leaf, [-1, size]))
        return parts[0] if len(parts) == 1 else tf.concat(parts, axis=1)

    def _split(self, observation: Any) -> tuple[Any, Any]:
        splitter = self.observation_and_action_constraint_splitter
        return splitter(observation) if splitter else (observation, None)

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        score, std = self._scores(self.features(time_step.observation))
        if self._exploration is not None:
            noise = tf.random.stateless_normal(tf.shape(score), seeding.resolve(seed))
            score = scores.explored(score, std, *self._exploration, noise)
        mask = self._split(time_step.observation)[1]
        if mask is not None:
            score = tf.where(tf.cast(mask, tf.bool), score, -math.inf)
        return PolicyStep(tf.argmax(score, 1, self.action_spec.dtype), policy_state)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """As in the stock policies, Thompson sampling gives the distribution for one draw."""
        step = self._action(time_step, policy_state)
        return step._replace(action=tfp.distributions.Deterministic(step.action))


def _checked_features(arm_features: Any, arms: int) -> np.ndarray:
    if arm_features is None:
        return np.zeros((arms, 0))
    features = np.array(arm_features, np.float64)
    if features.ndim != 2 or len(features) != arms or not np.isfinite(features).all():
        raise UserError(f"arm_features must be finite, [{arms}, F]; got {features.shape}.")
    return features


def _checked(batch: Batch, arms: int) -> Batch:
    """The rows that have any weight. It refuses what `rows.screen` does, with a smaller graph."""
    features, arm, reward, weight = batch.take(batch.weight != 0)[:4]
    for fault, is_sound in {
        "a weight is negative or not finite": np.isfinite(weight) & (weight > 0),
        "a reward is not finite": np.isfinite(reward),
        "an observation is not finite": np.isfinite(features),
        "an action is out of range": (arm >= 0) & (arm < arms),
    }.items():
        if not is_sound.all():
            raise UserError(rows.refusal(fault))
    return Batch(features, arm.astype(np.int32), *np.array([reward, weight], np.float64))
