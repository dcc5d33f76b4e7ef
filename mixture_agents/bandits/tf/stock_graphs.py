"""Builds a TF-Agents bandit agent, and the graphs through which a `Bandit` calls it."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, TimeStep, Trajectory, time_step_spec, trajectory
from tf_agents.utils import nest_utils

from mixture_agents.bandits.tf.factories import SPLITTER, Factory
from mixture_agents.bandits.tf.variables import Holder
from mixture_agents.mixture.tf import capabilities
from mixture_agents.mixture.tf.agent import exploiting_policy
from mixture_agents.mixture.tf.policy import for_played_arm
from multi_component import seeding
from multi_component.tracing import own_function, traced

_BUILDING = threading.RLock()


class StockGraphs(Holder):
    """An agent for so many arms and features. Call its graphs within `holding`.

    Attributes:
      predict: From `[B, D]` features, `[B, A]` rewards; zeros if the agent predicts none.
      exploit: From those, a `[B, A]` mask and a number that seeds the agent, `[B]` arms.
      explore: The same, by its `collect_policy`.
      train: From the features, the mask, and `[B]` arms, rewards and weights, the loss.
      scheduled: By name, what trains each component that has a clock of its own.
    """

    def __init__(self, factory: Factory, seed: int, arm_features: np.ndarray, width: int) -> None:
        self._arms, self._width = len(arm_features), width
        self._masks = SPLITTER in factory.parameters
        self.agent = agent = build(factory, seed, arm_features, width)
        agent.initialize()
        features, legal = tf.TensorSpec([None, None]), tf.TensorSpec([None, self._arms], tf.bool)
        self.predict = traced(self._predict, features)
        self.exploit, self.explore = (
            traced(functools.partial(self._propose, policy), features, legal, tf.TensorSpec([]))
            for policy in (exploiting_policy(agent), agent.collect_policy)
        )
        # These are traced now, since an optimiser makes its variables then.
        outcome = (tf.TensorSpec([None], dtype) for dtype in (tf.int32, tf.float32, tf.float32))
        self.train = own_function(self._train).get_concrete_function(features, legal, *outcome)
        self.scheduled = {
            name: own_function(functools.partial(self._train_alone, own)).get_concrete_function()
            for name, own in capabilities.scheduled(agent).items()
        }
        super().__init__(agent)

    def first_step(self, features: tf.Tensor, legal: tf.Tensor) -> TimeStep:
        features = tf.pad(features, [[0, 0], [0, self._width - tf.shape(features)[1]]])
        features = tf.ensure_shape(features, [legal.shape[0], self._width])
        observation = (features, tf.cast(legal, tf.int32)) if self._masks else features
        zeros = tf.zeros_like(features[:, 0])
        return TimeStep(tf.cast(zeros, tf.int32) + StepType.FIRST, zeros, zeros + 1, observation)

    def _predict(self, features: tf.Tensor) -> tf.Tensor:
        legal = tf.ones([tf.shape(features)[0], self._arms], tf.bool)
        if not isinstance(self.agent, capabilities.RewardModel):
            return tf.zeros_like(legal, tf.float32)
        observation = self.first_step(features, legal).observation
        return tf.cast(self.agent.predicted_rewards(observation), tf.float32)

    def _propose(self, policy: Any, features: Any, legal: Any, noise: tf.Tensor) -> tf.Tensor:
        return tf.cast(_act(policy, self.first_step(features, legal), noise).action, tf.int32)

    def _train(self, features: Any, legal: Any, arm: Any, reward: Any, weight: Any) -> tf.Tensor:
        agent, time_step = self.agent, self.first_step(features, legal)
        info = agent.collect_policy.info_spec
        if tf.nest.flatten(info):  # It trains on its policy's info, which is asked for again.
            asked = _act(agent.collect_policy, time_step, tf.zeros([]))
            info = for_played_arm(asked.info, time_step, arm)
        steps = trajectory.single_step(time_step.observation, arm, info, reward, 0 * reward)
        steps = tf.nest.map_structure(lambda leaf: leaf[None], steps)
        if isinstance(agent.training_data_spec, Trajectory):
            steps = nest_utils.prune_extra_keys(agent.training_data_spec, steps)
        loss = capabilities.train_unscheduled(agent, steps, weight).loss
        return tf.reduce_sum(tf.cast(loss, tf.float32))

    def _train_alone(self, component: Any) -> None:
        for _ in range(self.agent.components[component].repeats):
            self.agent.train(None, component_id=component)


def build(factory: Factory, seed: int, arm_features: np.ndarray, width: int) -> Any:
    """Calls a factory as `Bandit`'s manual says."""
    arms, observation = len(arm_features), tf.TensorSpec([width])
    offered: dict[str, Any] = {"seed": seed, SPLITTER: tuple}
    if arm_features.size:
        offered["arm_features"] = arm_features
    if SPLITTER in factory.parameters:
        observation = observation, BoundedTensorSpec([arms], tf.int32, 0, 1)
    action = BoundedTensorSpec((), tf.int32, 0, arms - 1)
    with _own_global_step():
        return factory(offered, time_step_spec=time_step_spec(observation), action_spec=action)


@contextlib.contextmanager
def _own_global_step() -> Iterator[None]:
    """Stock agents count their updates in the process's global step, and so would all share it."""
    with _BUILDING:
        steps = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.GLOBAL_STEP)
        before, steps[:] = list(steps), [tf.Variable(0, dtype=tf.int64, trainable=False)]
        try:
            yield
        finally:
            steps[:] = before


def _act(policy: Any, time_step: TimeStep, noise: tf.Tensor) -> Any:
    """Acts with a seed made from `noise`. A stock policy uses the global generator instead."""
    seed = tf.stack([0, tf.bitcast(noise, tf.int32)])
    state = policy.get_initial_state(tf.size(time_step.step_type))
    return policy.action(time_step, state, seed if seeding.takes_stateless_seed(policy) else None)
