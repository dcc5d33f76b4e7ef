"""The sub-agents that set their own prior, noise and exploration from the data."""

import enum
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep

from mixture_agents.bandits.models import sub_agents
from mixture_agents.bandits.models.reward_model import Batch
from mixture_agents.bandits.tf.reward_model_agent import RewardModelAgent
from multi_component.agent import Component, MultiComponentAgent
from multi_component.feeds import Consume


@gin.configurable(module="mixture_agents")
class ContextFreeBanditAgent(RewardModelAgent):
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
        settings = sub_agents.ContextFree(name=name, alpha=alpha)
        splitter = observation_and_action_constraint_splitter
        super().__init__(time_step_spec, action_spec, settings, arm_features, splitter)


@gin.configurable(module="mixture_agents")
class PooledLinearBanditAgent(RewardModelAgent):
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
        settings = sub_agents.PooledLinear(name=name, alpha=alpha, forgets=forgets, seed=seed)
        splitter = observation_and_action_constraint_splitter
        super().__init__(time_step_spec, action_spec, settings, arm_features, splitter)


class TreesComponent(enum.Enum):
    """The components of `BoostedTreesBanditAgent`."""

    STORE = enum.auto()
    REFIT = enum.auto()


@gin.configurable(module="mixture_agents")
class BoostedTreesBanditAgent(RewardModelAgent, MultiComponentAgent):  # type: ignore[misc]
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
        settings = sub_agents.BoostedTrees(
            name=name, alpha=alpha, max_rows=max_rows, refit_interval=refit_interval, seed=seed
        )
        super().__init__(
            time_step_spec,
            action_spec,
            settings,
            arm_features,
            observation_and_action_constraint_splitter,
            components={
                TreesComponent.STORE: Component(data=Consume()),
                TreesComponent.REFIT: Component(refit_interval, catch_up=False),
            },
        )

    def stored_rows(self) -> Batch | None:
        """Its rows, oldest first and with their features rounded; None if it has none."""
        return self.model.stored_rows()

    def _train(self, experience: Any, weights: Any = None, component_id: Any = None) -> LossInfo:
        return MultiComponentAgent._train(self, experience, weights, component_id)

    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        if component is TreesComponent.STORE:
            return self._on_rows(experience, weights, learns=True)[0]
        self._run(lambda: self.model.train_component("refit"))
        return LossInfo(None, ())


@gin.configurable(module="mixture_agents")
class KernelBanditAgent(RewardModelAgent):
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
        settings = sub_agents.Kernel(name=name, alpha=alpha, max_points=max_points)
        splitter = observation_and_action_constraint_splitter
        super().__init__(time_step_spec, action_spec, settings, None, splitter)
