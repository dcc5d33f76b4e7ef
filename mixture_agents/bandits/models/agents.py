"""The sub-agents that set their own prior, noise and exploration from the data."""

import enum
import functools
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from mixture_agents.bandits.models import score_policy, scores
from mixture_agents.bandits.models.bilinear import BilinearEstimator
from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.bandits.models.estimator import Batch
from mixture_agents.bandits.models.estimator_agent import EstimatorAgent, count_arms
from mixture_agents.bandits.models.forgetting import ForgettingEstimator
from mixture_agents.bandits.models.kernel import KernelEstimator
from mixture_agents.bandits.models.pooled_estimator import ContextFreeEstimator, PooledEstimator
from mixture_agents.bandits.models.size_limit import check_model_size
from mixture_agents.bandits.models.trees import TreesEstimator
from multi_component.agent import Component, MultiComponentAgent
from multi_component.errors import UserError, check_count
from multi_component.feeds import Consume


class _LinearAgent(EstimatorAgent):
    """Among candidates its model is `bilinear`, whose weights the arms share."""

    takes_candidates = True

    def retire(self, keys: np.ndarray) -> None:
        """Forgets what it has learnt of the candidates with those keys alone."""
        assert isinstance(self._estimator, BilinearEstimator)
        self._run(functools.partial(self._estimator.retire, keys))


@gin.configurable(module="mixture_agents")
class ContextFreeBanditAgent(_LinearAgent):
    """Thompson sampling on each arm's mean reward, with a prior that is learnt from all arms.

    Args:
      time_step_spec: Rewards are scalars of any scale. The context is ignored.
      action_spec: One integer that counts from 0.
      alpha: The exploration noise, in the posterior's stds. Its mean is 1.5 times as much.
      arm_features: `[arms, F]` numbers, by which an arm with few rows is judged.
      observation_and_action_constraint_splitter: Splits an observation into context and mask.
      name: The module's name, which a mixture reports it under.

    Raises:
      ValueError: If a spec or a setting is not valid.

    Example:
      >>> from mixture_agents import ContextFreeBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import time_step_spec, trajectory
      >>> specs = time_step_spec(tf.TensorSpec([1])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agent = ContextFreeBanditAgent(*specs)
      >>> x, arm = tf.zeros([1, 100, 1]), tf.range(100)[None] % 2
      >>> reward = 30 + 10 * tf.cast(arm, tf.float32)
      >>> _ = agent.train(trajectory.single_step(x, arm, (), reward, 0 * reward))
      >>> agent.predicted_rewards(x[0, :1]).numpy().round()
      array([[30., 40.]])
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        alpha: float = 0.4,
        arm_features: Any = None,
        observation_and_action_constraint_splitter: Any = None,
        name: str | None = None,
    ) -> None:
        width = _context_width(time_step_spec, observation_and_action_constraint_splitter)
        super().__init__(
            time_step_spec,
            action_spec,
            BilinearEstimator(width, uses_context=False, forgets=False)
            if width
            else ContextFreeEstimator(_checked_features(arm_features, action_spec), seed=0),
            scores.BilinearScores if width else scores.LinearScores,
            score_policy.thompson(_checked_alpha(alpha)),
            observation_and_action_constraint_splitter,
            name,
        )


@gin.configurable(module="mixture_agents")
class PooledLinearBanditAgent(_LinearAgent):
    """Thompson sampling on a hierarchical linear model that learns which features matter.

    Each feature has an effect that all arms share, and one for each arm. The evidence sets each
    group of features' prior variances, so those that tell nothing drop out.

    Args:
      time_step_spec: Observations may be any nest of numbers; rewards are scalars of any scale.
      action_spec: One integer that counts from 0.
      forgets: Whether it follows drift, with a memory in rows that it chooses itself.
      alpha: The exploration noise, in the posterior's stds. Its mean is 1.5 times as much.
      arm_features: `[arms, F]` numbers. Arms with similar features then share what they learn,
        and one with no rows is judged by its features.
      observation_and_action_constraint_splitter: Splits an observation into context and mask.
      name: The module's name, which a mixture reports it under.
      seed: For the projection that keeps the posterior's covariance small.

    Raises:
      ValueError: If a spec or a setting is not valid.

    Example:
      >>> from mixture_agents import PooledLinearBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import time_step_spec, trajectory
      >>> specs = time_step_spec(tf.TensorSpec([1])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agent = PooledLinearBanditAgent(*specs)
      >>> x, arm = tf.linspace([[-1.0]], [[1.0]], 100, axis=1), tf.range(100)[None] % 2
      >>> reward = 30 + 10 * tf.cast(arm, tf.float32) * x[..., 0]
      >>> _ = agent.train(trajectory.single_step(x, arm, (), reward, 0 * reward))
      >>> agent.predicted_rewards(tf.constant([[-1.0], [1.0]])).numpy().round()
      array([[30., 20.],
             [30., 40.]])
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        forgets: bool = False,
        alpha: float = 0.35,
        arm_features: Any = None,
        observation_and_action_constraint_splitter: Any = None,
        name: str | None = None,
        seed: int = 0,
    ) -> None:
        estimator = ForgettingEstimator if forgets else PooledEstimator
        width = _context_width(time_step_spec, observation_and_action_constraint_splitter)
        super().__init__(
            time_step_spec,
            action_spec,
            BilinearEstimator(width, uses_context=True, forgets=forgets)
            if width
            else estimator(_checked_features(arm_features, action_spec), _checked_seed(seed)),
            scores.BilinearScores if width else scores.LinearScores,
            score_policy.thompson(_checked_alpha(alpha)),
            observation_and_action_constraint_splitter,
            name,
        )

    def describe_features(self, groups: np.ndarray) -> None:
        """Also raises `UserError` if the features are too many to keep statistics of."""
        check_model_size("linear", self._scores.arms or 0, len(groups) + 1)
        super().describe_features(groups)


class TreesComponent(enum.Enum):
    """The components of `BoostedTreesBanditAgent`."""

    STORE = enum.auto()
    REFIT = enum.auto()


@gin.configurable(module="mixture_agents")
class BoostedTreesBanditAgent(EstimatorAgent, MultiComponentAgent):  # type: ignore[misc]
    """Thompson sampling on the interactions and thresholds that LightGBM's trees find.

    The component "store" keeps new rows, and updates what the trees' nodes are worth to each arm.
    The component "refit" grows new trees, if the stored rows have been added to by half.

    Args:
      time_step_spec: Observations may be any nest of numbers; rewards are scalars of any scale.
      action_spec: One integer that counts from 0.
      alpha: The exploration noise, in the posterior's stds. Its mean is 1.5 times as much.
      max_rows: The most rows to store. The oldest go first.
      refit_interval: The environment steps between a scheduler's calls of "refit".
      arm_features: `[arms, F]` numbers, as in `PooledLinearBanditAgent`.
      observation_and_action_constraint_splitter: Splits an observation into context and mask.
      name: The module's name, which a mixture reports it under.
      seed: For the sample of rows that the trees see.

    Raises:
      ValueError: If a spec or a setting is not valid.

    Example:
      >>> from mixture_agents import BoostedTreesBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import time_step_spec, trajectory
      >>> specs = time_step_spec(tf.TensorSpec([1])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agent = BoostedTreesBanditAgent(*specs)
      >>> x, arm = tf.linspace([[-1.0]], [[1.0]], 400, axis=1), tf.range(400)[None] % 2
      >>> reward = tf.cast(arm == tf.cast(abs(x[..., 0]) < 0.5, tf.int32), tf.float32)
      >>> _ = agent.train(trajectory.single_step(x, arm, (), reward, 0 * reward))
      >>> agent.predicted_rewards(tf.constant([[-0.8], [0.0], [0.8]])).numpy().argmax(axis=1)
      array([0, 1, 0])
    """

    scheduled_components = (TreesComponent.REFIT,)

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        alpha: float = 0.35,
        max_rows: int = 65_536,
        refit_interval: int = 64,
        arm_features: Any = None,
        observation_and_action_constraint_splitter: Any = None,
        name: str | None = None,
        seed: int = 0,
    ) -> None:
        check_count("max_rows", max_rows)
        check_count("refit_interval", refit_interval)
        features = _checked_features(arm_features, action_spec)
        super().__init__(
            time_step_spec,
            action_spec,
            TreesEstimator(features, _checked_seed(seed), max_rows),
            scores.RuleScores,
            score_policy.thompson(_checked_alpha(alpha)),
            observation_and_action_constraint_splitter,
            name,
            components={
                TreesComponent.STORE: Component(data=Consume()),
                TreesComponent.REFIT: Component(refit_interval, catch_up=False),
            },
        )

    def stored_rows(self) -> Batch | None:
        """Its rows, oldest first and with their features rounded; None if it has none."""
        assert isinstance(self._estimator, TreesEstimator)
        return self._estimator.stored_rows()

    def _train(self, experience: Any, weights: Any = None, component_id: Any = None) -> LossInfo:
        return MultiComponentAgent._train(self, experience, weights, component_id)

    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        if component is TreesComponent.STORE:
            return self._on_rows(experience, weights, learns=True)[0]
        assert isinstance(self._estimator, TreesEstimator)
        self._run(self._estimator.refit)
        return LossInfo(None, ())


@gin.configurable(module="mixture_agents")
class KernelBanditAgent(EstimatorAgent):
    """Upper confidence bounds from a Gaussian process for each arm, for rewards with little noise.

    It keeps the rows that it predicted badly, and compares each context with all of them. That
    makes it `costly`, so a `PredictiveMixtureAgent` rests it while it is rarely chosen.

    Args:
      time_step_spec: Observations may be any nest of numbers of similar scales; rewards are
        scalars of any scale.
      action_spec: One integer that counts from 0.
      alpha: The exploration bonus, in the posterior's standard deviations.
      max_points: The most rows to keep, for all arms together.
      observation_and_action_constraint_splitter: Splits an observation into context and mask.
      name: The module's name, which a mixture reports it under.

    Raises:
      ValueError: If a spec or a setting is not valid.

    Example:
      >>> from mixture_agents import KernelBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import time_step_spec, trajectory
      >>> specs = time_step_spec(tf.TensorSpec([1])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agent = KernelBanditAgent(*specs)
      >>> x, arm = tf.linspace([[-1.0]], [[1.0]], 40, axis=1), tf.range(40)[None] % 2
      >>> reward = tf.cast(arm == tf.cast(abs(x[..., 0]) < 0.5, tf.int32), tf.float32)
      >>> _ = agent.train(trajectory.single_step(x, arm, (), reward, 0 * reward))
      >>> agent.predicted_rewards(tf.constant([[-0.8], [0.0], [0.8]])).numpy().argmax(axis=1)
      array([0, 1, 0])
    """

    costly = True
    masks_rows = False  # So that a mixture does not call it at all while it rests.

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        alpha: float = 0.35,
        max_points: int = 4096,
        observation_and_action_constraint_splitter: Any = None,
        name: str | None = None,
    ) -> None:
        check_count("max_points", max_points)
        super().__init__(
            time_step_spec,
            action_spec,
            KernelEstimator(max_points),
            scores.KernelScores,
            score_policy.upper_confidence_bound(_checked_alpha(alpha)),
            observation_and_action_constraint_splitter,
            name,
        )


def _context_width(time_step_spec: TimeStep, splitter: Any) -> int:
    """That of `PerArm` observations; 0 for any others."""
    spec = splitter(time_step_spec.observation)[0] if splitter else time_step_spec.observation
    return spec.context.shape[0] if isinstance(spec, PerArm) else 0


def _checked_alpha(alpha: float) -> float:
    if not 0 <= alpha < float("inf"):
        raise UserError(f"alpha must be 0 or more; got {alpha}.")
    return float(alpha)


def _checked_seed(seed: int) -> int:
    return int(seed) % 2**63


def _checked_features(arm_features: Any, action_spec: Any) -> np.ndarray | None:
    if arm_features is None:
        return None
    features, arms = np.array(arm_features, np.float64), count_arms(action_spec)
    if features.ndim != 2 or len(features) != arms or not np.isfinite(features).all():
        raise UserError(f"arm_features must be finite, [{arms}, F]; got {features.shape}.")
    return features
