"""Builds the schedule that trains an agent from a replay buffer."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

from multi_component import feeds
from multi_component.agent import TRAIN_ARGSPEC_COMPONENT_ID, Component
from multi_component.errors import UserError, check_count
from multi_component.schedule import TFTrainingScheduler, Turn, TurnDefinition, component_name
from multi_component.seeding import SeedStream

WHOLE_AGENT = "agent"


@gin.configurable(module="multi_component")
class MultiComponentAgentTrainer:
    """Schedules an agent's components.

    A stock agent is one component, named "agent", that trains once per batch of steps. It samples
    if it has a `train_sequence_length` (DQN, SAC), and otherwise consumes each row once.

    Args:
      intervals: `{component: environment steps}`. These are then the components that train. A key
        is an enum member or its name; a value may be a whole `Component`.
    """

    def __init__(self, intervals: Mapping[Any, int | Component] | None = None) -> None:
        for component, interval in (intervals or {}).items():
            if not isinstance(interval, Component):
                check_count(f"The interval of {component_name(component)}", interval)
        self._intervals = intervals

    def components(self, agent: TFAgent) -> dict[Any, Component]:
        """The components that will train, and how."""
        stated = _stated_components(agent) or {WHOLE_AGENT: _as_one_component(agent)}
        if self._intervals is None:
            return stated
        chosen = {}
        for key, value in self._intervals.items():
            member, component = _match(agent, stated, key)
            if not isinstance(value, Component):
                value = dataclasses.replace(component, interval=value)
            chosen[member] = value
        return chosen

    def create_training_scheduler(
        self, agent: TFAgent, replay_buffer: TFUniformReplayBuffer, *, fixed_shapes: bool = False
    ) -> TFTrainingScheduler:
        """Returns a scheduler that trains `agent` on `replay_buffer`.

        Args:
          agent: Ours or stock.
          replay_buffer: A `TFUniformReplayBuffer`. Any other must have `gather_all`, and each
            update gets all that it returns.
          fixed_shapes: For XLA. The scheduler must then run after every `add_batch`, and the agent
            must ignore rows of weight 0.
        """
        components, definitions = self.components(agent), {}
        samples = any(isinstance(component.data, feeds.Sample) for component in components.values())
        seeds = SeedStream(None if samples else 0)
        for member, component in components.items():
            feed = _Feed(component, replay_buffer, seeds, fixed_shapes)
            keywords = {TRAIN_ARGSPEC_COMPONENT_ID: member} if _takes_component(agent) else {}
            definitions[member] = TurnDefinition(
                feed.interval,
                functools.partial(_train, agent, keywords, feed.read),
                repeats=component.repeats,
                first_step=feed.first_step,
                catch_up=component.catch_up,
            )
        scheduler = TFTrainingScheduler(definitions)
        if samples:
            scheduler.sampling_seeds = seeds  # Checkpointed with the schedule.
        return scheduler


@dataclasses.dataclass(frozen=True)
class _Feed:
    """Connects one component to the buffer."""

    component: Component
    buffer: TFUniformReplayBuffer
    seeds: SeedStream
    fixed_shapes: bool

    @property
    def interval(self) -> int:
        if self.component.interval is None:
            return feeds.environments(self.buffer) if self._is_uniform else 1
        return self.component.interval

    @property
    def first_step(self) -> int:
        first, data = self.component.first_step, self.component.data
        first = self.interval if first is None else first
        if self.fixed_shapes and isinstance(data, feeds.Sample):
            # A compiled turn cannot be skipped, so turns begin once there is enough to sample.
            missing = (data.num_steps - 1) * feeds.environments(self.buffer) + 1 - first
            first += max(0, -(-missing // self.interval)) * self.interval
        return first

    @property
    def _is_uniform(self) -> bool:
        return isinstance(getattr(self.buffer, "_last_id", None), tf.Variable)

    def read(self, turn: Turn) -> feeds.Batch:
        data = self.component.data
        if data is None:
            return feeds.Batch(None)
        if not self._is_uniform:
            return feeds.Batch(self.buffer.gather_all())
        if isinstance(data, feeds.Sample):
            return data.read(self.buffer, self.seeds(), self.fixed_shapes)
        if isinstance(data, feeds.Everything):
            return data.read(self.buffer)
        if self.fixed_shapes:
            return data.read_fixed(self.buffer, turn, max(self.interval, self.first_step))
        return data.read(self.buffer, turn)


def _train(
    agent: TFAgent, keywords: dict[str, Any], read: Callable[[Turn], feeds.Batch], turn: Turn
) -> LossInfo | None:
    batch = read(turn)
    if batch.weights is not None:
        keywords = {**keywords, "weights": batch.weights}
    if batch.ready is True or tf.executing_eagerly():
        return agent.train(batch.experience, **keywords) if batch.ready else None

    def loss() -> tf.Tensor:
        value = agent.train(batch.experience, **keywords).loss
        return tf.reduce_mean(tf.cast(0.0 if value is None else value, tf.float32))

    return LossInfo(tf.cond(batch.ready, loss, lambda: tf.zeros([])), ())


def _stated_components(agent: TFAgent) -> dict[Any, Component]:
    components = getattr(agent, "components", None)
    return dict(components) if isinstance(components, Mapping) else {}


def _as_one_component(agent: TFAgent) -> Component:
    length = getattr(agent, "train_sequence_length", None)
    data = feeds.Sample(num_steps=length) if isinstance(length, int) else feeds.Consume()
    return Component(data=data)


def _takes_component(agent: TFAgent) -> bool:
    """False for an ordinary `TFAgent`, whose `_train` would refuse the keyword."""
    return hasattr(agent, "train_argspec") or not issubclass(type(agent), TFAgent)


def _match(agent: TFAgent, stated: dict[Any, Component], key: Any) -> tuple[Any, Component]:
    """The member that `key` names, with what the agent states about it."""
    if not _stated_components(agent):
        return key, stated[WHOLE_AGENT]
    for member, component in stated.items():
        if component_name(member) == component_name(key).lower():
            return member, component
    names = ", ".join(map(component_name, stated))
    raise UserError(f"The agent has no component {component_name(key)!r}; it has {names}.")
