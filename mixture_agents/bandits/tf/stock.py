"""Lets a `Bandit` hold any TF-Agents bandit agent, as a model that is copied like our own."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.bandits.models.reward_model import Batch, RewardModel
from mixture_agents.bandits.models.scores import Inputs, Parameters, Scores
from mixture_agents.bandits.models.sub_agents import SubAgent
from mixture_agents.bandits.tf import variables
from mixture_agents.bandits.tf.factories import Factory
from mixture_agents.bandits.tf.stock_graphs import StockGraphs
from mixture_agents.mixture import arrays
from mixture_agents.mixture.arrays import Array, Namespace

# Building an agent again takes seconds, so its room for features grows in steps: small ones until
# it has learnt, since unused features slow it.
_FIRST_STEP, _LATER_STEP = 8, 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class StockSubAgent(SubAgent):
    """A sub-agent that `factory` makes. It explores in its own way."""

    is_ours = False
    factory: Factory
    off_policy: bool  # type: ignore[misc]
    predicts: bool  # type: ignore[misc]
    costly: bool  # type: ignore[misc]
    scheduled: Mapping[str, int]

    @property
    def intervals(self) -> Mapping[str, int]:
        return self.scheduled

    def model(self, seed: int, shares: bool = False) -> "StockModel":
        return StockModel(self, seed)


class StockModel(RewardModel):
    """Holds an agent's values. Its copies take turns with one agent, which is built when needed.

    Attributes:
      values: By their paths in the agent. Empty until it has learnt.
      width: The features that the agent has room for.
    """

    def __init__(self, settings: StockSubAgent, seed: int) -> None:
        super().__init__()
        self._settings, self._seed = settings, seed
        self.arm_features = np.zeros((0, 0))
        self.values: variables.Values = {}

    @property
    def graphs(self) -> StockGraphs:
        factory, features = self._settings.factory, self.arm_features
        build = functools.partial(StockGraphs, factory, self._seed, features, self.width)
        return factory.cached((features.shape, features.tobytes(), self.width), build)

    def resize(self, arm_features: np.ndarray) -> None:
        self._move_to(arm_features, self.width)

    def describe(self, groups: np.ndarray, arm_groups: np.ndarray) -> None:
        self.groups, needed = groups, max(len(groups), 1)
        if needed > self.width:
            step = _LATER_STEP if self.values else _FIRST_STEP
            self._move_to(self.arm_features, needed + -needed % step)

    def formula(self, xp: Namespace, _: Parameters, inputs: Inputs, arms: int) -> Scores:
        mean = self._call(xp, "predict", inputs.context)
        return mean, 0 * mean

    def propose(self, xp: Namespace, inputs: Inputs, noise: Array) -> Array:
        """`[B]` slots; greedy ones with no `noise`, which is one number that seeds the agent."""
        legal = inputs.legal
        if inputs.slot is not None:
            slots = xp.astype(xp.arange(len(self.arm_features)), inputs.slot.dtype)
            legal = xp.any((inputs.slot[:, :, None] == slots) & legal[:, :, None], 1)
        if noise is None:
            return self._call(xp, "exploit", inputs.context, legal, np.float32(0))
        return self._call(xp, "explore", inputs.context, legal, noise)

    def learn(self, batch: Batch) -> None:
        self.train(batch)

    def train(self, batch: Batch) -> float:
        graphs, shape = self.graphs, (len(batch.arm), len(self.arm_features))
        legal = np.ones(shape, bool) if batch.legal is None else batch.legal
        outcome = batch.arm.astype(np.int32), batch.reward.astype("f"), batch.weight.astype("f")
        with graphs.holding(self.values):
            if hasattr(graphs.agent, "describe_features"):
                graphs.agent.describe_features(self.groups)
            loss = graphs.train(*map(tf.constant, (batch.features, legal, *outcome)))
            self.values = graphs.changed()
        return float(loss)

    def train_component(self, name: str) -> None:
        with (graphs := self.graphs).holding(self.values):
            graphs.scheduled[name]()
            self.values = graphs.changed()

    def acting_arrays(self) -> Iterable[np.ndarray]:
        return variables.as_arrays(self.values).values()

    def get_state(self) -> Any:
        return super().get_state() | {"values": variables.as_arrays(self.values)}

    def set_state(self, state: Any) -> None:
        """Raises `UserError` if the values were learnt under settings that cannot change."""
        super().set_state(state)
        graphs = self.graphs
        graphs.check_fit(self.values, self._settings.title)
        if hasattr(graphs.agent, "check_restored"):
            with graphs.holding(self.values):
                graphs.agent.check_restored()

    def _move_to(self, arm_features: np.ndarray, width: int) -> None:
        widths, self.arm_features, self.width = (self.width, width), arm_features, width
        if self.values:
            graphs = self.graphs
            with graphs.holding(graphs.grown(self.values, widths)):
                graphs.agent.initialize()
                self.values = graphs.changed()

    def _call(self, xp: Namespace, name: str, *arguments: Array) -> Array:
        """Calls one of the agent's graphs. In a graph, the caller must be `holding` the values."""
        graphs, tensors = self.graphs, map(tf.convert_to_tensor, arguments)
        if xp is not arrays:
            return getattr(graphs, name)(*tensors)
        with graphs.holding(self.values):
            return getattr(graphs, name)(*tensors).numpy()
