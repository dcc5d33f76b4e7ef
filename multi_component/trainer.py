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
from multi_component.agent import (
    TRAIN_ARGSPEC_COMPONENT_ID,
    Component,
    HasComponents,
    SkipsTurns,
    TrainsByComponent,
)
from multi_component.errors import UserError, check_count
from multi_component.loss_info import skipped_unless
from multi_component.schedule import (
    TFTrainingScheduler,
    UpdateWindow,
    WindowedDefinition,
    component_name,
)
from multi_component.seeding import SeedStream

WHOLE_AGENT = "agent"
_ROLLOUT_STEPS = 2048
Observer = Callable[[str, LossInfo], Any]


@gin.configurable(module="multi_component")
class MultiComponentAgentTrainer:
    """Makes the scheduler that trains an agent's components from a replay buffer.

    A stock agent is one component, named "agent", that trains once per batch of steps. It samples
    if it has a `train_sequence_length` (DQN, SAC), and otherwise consumes each row once.

    Args:
      intervals: The components that train, each with its environment steps between updates. A key
        is an enum member or its name, and a value may be a whole `Component`. By default the
        agent's own components train as they state.

    Raises:
      ValueError: If an interval is not a positive whole number.

    Example:
      >>> from multi_component import ComponentSacAgent, InGraphPendulum, MultiComponentAgentTrainer
      >>> from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
      >>> env = InGraphPendulum()
      >>> agent = ComponentSacAgent(env.time_step_spec(), env.action_spec(), warmup_steps=10)
      >>> buffer = TFUniformReplayBuffer(agent.collect_data_spec, env.batch_size)
      >>> trainer = MultiComponentAgentTrainer({"target": 5})
      >>> scheduler = trainer.create_training_scheduler(agent, buffer)
      >>> _ = scheduler.maybe_train(20)  # At steps 10, 15 and 20.
      >>> scheduler.update_counts()
      {'target': 3}
    """

    def __init__(self, intervals: Mapping[Any, int | Component] | None = None) -> None:
        for component, interval in (intervals or {}).items():
            if not isinstance(interval, Component):
                check_count(f"The interval of {component_name(component)}", interval)
        self._intervals = intervals

    def components(self, agent: TFAgent) -> dict[Any, Component]:
        """Lists the components that will train.

        Args:
          agent: A `MultiComponentAgent` or a stock agent.

        Returns:
          Each member's `Component`, with `intervals` applied.

        Raises:
          ValueError: If `intervals` names a component that the agent does not have.
        """
        stated = stated_components(agent)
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
        self,
        agent: TFAgent,
        replay_buffer: TFUniformReplayBuffer,
        *,
        fixed_shapes: bool = False,
        observer: Observer | None = None,
    ) -> TFTrainingScheduler:
        """Connects each of the agent's components to the buffer.

        Args:
          agent: A `MultiComponentAgent` or a stock agent.
          replay_buffer: A `TFUniformReplayBuffer`. Any other must have `gather_all`, and each
            update gets all that it returns.
          fixed_shapes: Whether every batch has a static shape, as XLA needs. The scheduler must
            then run after every `add_batch`, and the agent must ignore rows of weight 0.
          observer: Is called with a component's name and its `LossInfo` after each training step,
            inside the graph if there is one.

        Returns:
          A `TFTrainingScheduler`. Call its `maybe_train` after collecting.

        Raises:
          ValueError: If `intervals` names an unknown component, or a schedule is not valid.
        """
        components, definitions = self.components(agent), {}
        samples = any(isinstance(component.data, feeds.Sample) for component in components.values())
        seeds = SeedStream(None if samples else 0)
        for member, component in components.items():
            feed = _Feed(component, replay_buffer, seeds, fixed_shapes)
            keywords = component_keywords(agent, member)
            observe = observer and functools.partial(observer, component_name(member))
            definitions[member] = WindowedDefinition(
                feed.interval,
                functools.partial(_train, agent, keywords, feed.read, observe),
                repeats=component.repeats,
                first_step=feed.first_step,
                catch_up=component.catch_up,
                takes_turn=functools.partial(takes_turn, agent, member),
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
            return feeds.batch_size_of(self.buffer) if self._is_uniform else 1
        return self.component.interval

    @property
    def first_step(self) -> int:
        first, data = self.component.first_step, self.component.data
        first = self.interval if first is None else first
        if self.fixed_shapes and isinstance(data, feeds.Sample):
            # A compiled update cannot be skipped, so the first waits for enough rows to sample.
            missing = (data.num_steps - 1) * feeds.batch_size_of(self.buffer) + 1 - first
            first += max(0, -(-missing // self.interval)) * self.interval
        return first

    @property
    def _is_uniform(self) -> bool:
        return feeds.is_uniform_buffer(self.buffer)

    def read(self, window: UpdateWindow) -> feeds.Batch:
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
            return data.read_fixed(self.buffer, window, max(self.interval, self.first_step))
        return data.read(self.buffer, window)


def _train(
    agent: TFAgent,
    keywords: dict[str, Any],
    read: Callable[[UpdateWindow], feeds.Batch],
    observe: Any,
    window: UpdateWindow,
) -> LossInfo | None:
    batch = read(window)
    if batch.weights is not None:
        keywords = {**keywords, "weights": batch.weights}
    train = functools.partial(agent.train, batch.experience, **keywords)
    is_sure = batch.ready is True or (tf.executing_eagerly() and batch.ready)
    info = train() if is_sure else skipped_unless(batch.ready, train)
    if observe:
        observe(info)
    return info


def takes_turn(agent: TFAgent, member: Any) -> Any:
    """Whether an update that has fallen due is to run."""
    asks = issubclass(type(agent), TFAgent) and isinstance(agent, SkipsTurns)
    return agent.takes_turn(member) if asks else True


def scheduled(agent: TFAgent) -> TFAgent:
    """Makes an on-policy agent with no schedule of its own train on whole rollouts."""
    if agent.train_sequence_length is None and not isinstance(agent, HasComponents):
        agent.components = {WHOLE_AGENT: Component(_ROLLOUT_STEPS, feeds.Consume(episodes=True))}
    return agent


def reads_episodes(component: Component) -> bool:
    """Whether it learns from a row's successor, as a bandit does not."""
    data = component.data
    if isinstance(data, feeds.Consume):
        return data.episodes
    return data.num_steps > 1 if isinstance(data, feeds.Sample) else data is not None


def stated_components(agent: TFAgent) -> dict[Any, Component]:
    """The agent's own components, or else the whole agent as one component."""
    return _own_components(agent) or {WHOLE_AGENT: _as_one_component(agent)}


def _own_components(agent: TFAgent) -> dict[Any, Component]:
    components = agent.components if isinstance(agent, HasComponents) else None
    return dict(components) if isinstance(components, Mapping) else {}


def _as_one_component(agent: TFAgent) -> Component:
    length = getattr(agent, "train_sequence_length", None)
    data = feeds.Sample(num_steps=length) if isinstance(length, int) else feeds.Consume()
    return Component(data=data)


def component_keywords(agent: TFAgent, member: Any) -> dict[str, Any]:
    """The keywords that make `train` train one component; none for an ordinary `TFAgent`."""
    takes_one = isinstance(agent, TrainsByComponent) or not issubclass(type(agent), TFAgent)
    return {TRAIN_ARGSPEC_COMPONENT_ID: member} if takes_one else {}


def _match(agent: TFAgent, stated: dict[Any, Component], key: Any) -> tuple[Any, Component]:
    """Returns the member that `key` names, with what the agent states about it."""
    if not _own_components(agent):
        return key, stated[WHOLE_AGENT]
    for member, component in stated.items():
        if component_name(member) == component_name(key).lower():
            return member, component
    names = ", ".join(map(component_name, stated))
    raise UserError(f"The agent has no component {component_name(key)!r}; it has {names}.")
