"""Lets a `Bandit` hold any TF-Agents bandit agent, as a model that is copied like our own."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec, trajectory
from tf_agents.utils import nest_utils

from mixture_agents.bandits.models.reward_model import Batch, RewardModel
from mixture_agents.bandits.models.scores import Inputs, Parameters, Scores
from mixture_agents.bandits.models.sub_agents import SubAgent
from mixture_agents.bandits.tf import variables
from mixture_agents.bandits.tf.factories import SPLITTER, Factory
from mixture_agents.mixture import arrays
from mixture_agents.mixture.arrays import Array, Namespace
from mixture_agents.mixture.tf.agent import exploiting_policy
from mixture_agents.mixture.tf.policy import for_played_arm
from multi_component import seeding
from multi_component.tracing import traced


@dataclasses.dataclass(frozen=True, kw_only=True)
class StockSubAgent(SubAgent):
    """A sub-agent that `factory` makes. It explores in its own way."""

    is_ours = False
    factory: Factory
    off_policy: bool  # type: ignore[misc]
    predicts: bool  # type: ignore[misc]
    costly: bool  # type: ignore[misc]

    def model(self, seed: int, shares: bool = False) -> "StockModel":
        return StockModel(self, seed)


class StockModel(RewardModel):
    """Holds an agent's values. Its copies take turns with one agent, which is built when needed.

    Attributes:
      values: By their paths in the agent. Empty until it has been built.
      width: The features that the agent has room for, since building it again takes seconds.
    """

    def __init__(self, settings: StockSubAgent, seed: int) -> None:
        super().__init__()
        self._settings, self._seed = settings, seed
        self.arm_features = np.zeros((0, 0))
        self.values: variables.Values = {}

    def resize(self, arm_features: np.ndarray) -> None:
        self._move_to(arm_features, self.width)

    def describe(self, groups: np.ndarray, arm_groups: np.ndarray) -> None:
        self.groups, needed = groups, max(len(groups), 1)
        if needed > self.width:
            step = 32 if self.values else 8
            self._move_to(
                self.arm_features, min(-(-needed // step) * step, 8 << needed.bit_length())
            )

    def formula(self, xp: Namespace, _: Parameters, inputs: Inputs, arms: int) -> Scores:  # type: ignore[override]
        mean = self._call(xp, "predict", inputs.context)
        return mean, 0 * mean

    def propose(self, xp: Namespace, inputs: Inputs, noise: Array) -> Array:
        """`[B]` slots; greedy ones with no `noise`, which is one number that seeds the agent."""
        legal = inputs.legal
        if inputs.slot is not None:
            is_listed = inputs.slot[:, :, None] == xp.astype(
                xp.arange(len(self.arm_features)), inputs.slot.dtype
            )
            legal = xp.any(is_listed & legal[:, :, None], 1)
        if noise is None:
            return self._call(xp, "exploit", inputs.context, legal, np.float32(0))
        return self._call(xp, "explore", inputs.context, legal, noise)

    def learn(self, batch: Batch) -> None:
        self.train(batch)

    def train(self, batch: Batch) -> float:
        shape = len(batch.arm), len(self.arm_features)
        legal = np.ones(shape, bool) if batch.legal is None else batch.legal
        outcome = np.int32(batch.arm), np.float32(batch.reward), np.float32(batch.weight)
        with (built := self.built).holding(self.values):
            loss = float(built.train(*map(tf.constant, (batch.features, legal, *outcome))))
            self.values = built.changed()
        return loss

    @property
    def built(self) -> "Built":
        key = self.arm_features.shape, self.arm_features.tobytes(), self.width
        build = functools.partial(Built, self._settings, self._seed, self.arm_features, self.width)
        return self._settings.factory.cached(key, build)

    def acting_arrays(self) -> Iterable[np.ndarray]:
        return variables.as_arrays(self.values).values()

    def get_state(self) -> Any:
        return super().get_state() | {"values": variables.as_arrays(self.values)}

    def set_state(self, state: Any) -> None:
        """Raises `UserError` if the values were learnt under settings that cannot change."""
        super().set_state(state)
        variables.check_fit(self.values, self.built.initial, self._settings.title)
        with self.built.holding(self.values):
            getattr(self.built.agent, "check_restored", int)()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"values": variables.as_arrays(self.values)}

    def __copy__(self) -> "StockModel":
        twin = object.__new__(StockModel)
        vars(twin).update(vars(self))
        return twin

    def _move_to(self, arm_features: np.ndarray, width: int) -> None:
        widths, self.arm_features, self.width = (self.width, width), arm_features, width
        if self.values:
            with (built := self.built).holding(
                variables.merged(self.values, built.initial, widths)
            ):
                built.agent.initialize()
                self.values = built.changed()

    def _call(self, xp: Namespace, name: str, *arguments: Array) -> Array:
        """In a graph, the caller holds the values."""
        if xp is not arrays:
            return getattr(self.built, name)(*map(tf.convert_to_tensor, arguments))
        with self.built.holding(self.values):
            return getattr(self.built, name)(*map(tf.constant, arguments)).numpy()


class Built(variables.Holder):
    """An agent for so many arms and features, and the graphs that call it."""

    def __init__(
        self, settings: StockSubAgent, seed: int, arm_features: np.ndarray, width: int
    ) -> None:
        self._arms, self._width, self._predicts = len(arm_features), width, settings.predicts
        self._masks = SPLITTER in settings.factory.parameters
        self.agent = build(settings.factory, seed, arm_features, width, self._masks)
        self.agent.initialize()
        rows = tf.TensorSpec([None, None]), tf.TensorSpec([None, self._arms], tf.bool)
        self.predict = traced(self._predict, rows[0])
        self.exploit, self.explore = (
            traced(functools.partial(self._propose, policy), *rows, tf.TensorSpec([]))
            for policy in (exploiting_policy(self.agent), self.agent.collect_policy)
        )
        outcome = (tf.TensorSpec([None], dtype) for dtype in (tf.int32, tf.float32, tf.float32))
        # Traced now, since an optimiser makes its variables then.
        self.train = tf.function(self._train, autograph=False).get_concrete_function(
            *rows, *outcome
        )
        super().__init__(self.agent, threading.RLock())

    def observation(self, features: tf.Tensor, legal: tf.Tensor) -> Any:
        features = tf.pad(features, [[0, 0], [0, self._width - tf.shape(features)[1]]])
        features = tf.ensure_shape(features, [legal.shape[0], self._width])
        return (features, tf.cast(legal, tf.int32)) if self._masks else features

    def _predict(self, features: tf.Tensor) -> tf.Tensor:
        legal = tf.ones([tf.shape(features)[0], self._arms], tf.bool)
        if not self._predicts:
            return tf.zeros_like(legal, tf.float32)
        return tf.cast(self.agent.predicted_rewards(self.observation(features, legal)), tf.float32)

    def _step(self, policy: Any, observation: Any, noise: tf.Tensor) -> tuple[Any, Any]:
        rows = tf.shape(tf.nest.flatten(observation)[0])[0]
        seed = [0, tf.bitcast(noise, tf.int32)] if seeding.takes_stateless_seed(policy) else None
        time_step = restart(observation, rows)
        state = policy.get_initial_state(rows)
        return time_step, policy.action(time_step, state, seed=seed and tf.stack(seed))

    def _propose(self, policy: Any, features: Any, legal: Any, noise: tf.Tensor) -> tf.Tensor:
        _, step = self._step(policy, self.observation(features, legal), noise)
        return tf.cast(step.action, tf.int32)

    def _train(self, features: Any, legal: Any, arm: Any, reward: Any, weight: Any) -> tf.Tensor:
        """An agent that trains on its policy's info is asked for that again."""
        agent, observation, info = self.agent, self.observation(features, legal), ()
        if tf.nest.flatten(agent.collect_policy.info_spec):
            time_step, step = self._step(agent.collect_policy, observation, tf.zeros([]))
            info = for_played_arm(step.info, time_step, arm)
        else:
            info = agent.collect_policy.info_spec
        steps = trajectory.single_step(observation, arm, info, reward, 0 * reward)
        steps = tf.nest.map_structure(lambda leaf: leaf[None], steps)
        if isinstance(agent.training_data_spec, trajectory.Trajectory):
            steps = nest_utils.prune_extra_keys(agent.training_data_spec, steps)
        return tf.reduce_sum(tf.cast(agent.train(steps, weight).loss, tf.float32))


def build(
    factory: Callable[..., Any], seed: int, arm_features: np.ndarray, width: int, masks: bool
) -> Any:
    """Calls a `Factory` as `Bandit`'s manual says."""
    arms, observation = len(arm_features), tf.TensorSpec([width])
    offered: Mapping[str, Any] = {"seed": seed}
    if arm_features.size:
        offered = {**offered, "arm_features": arm_features}
    if masks:
        observation = observation, BoundedTensorSpec([arms], tf.int32, 0, 1)
        offered = {**offered, SPLITTER: tuple}
    action = BoundedTensorSpec((), tf.int32, 0, arms - 1)
    return factory(offered, time_step_spec=time_step_spec(observation), action_spec=action)
