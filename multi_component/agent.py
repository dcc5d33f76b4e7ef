"""An agent made of components that can be trained one at a time."""

import abc
import dataclasses
import enum
import functools
from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs import BoundedTensorSpec

from multi_component.errors import UserError
from multi_component.feeds import Consume, Everything, Sample
from multi_component.loss_info import skipped_unless, with_loss
from multi_component.schedule import component_name

TRAIN_ARGSPEC_COMPONENT_ID = "component_id"
"""The keyword of `MultiComponentAgent.train` that selects one component.

Example:
  >>> from multi_component import TRAIN_ARGSPEC_COMPONENT_ID
  >>> TRAIN_ARGSPEC_COMPONENT_ID
  'component_id'
"""


@gin.configurable(module="multi_component", name_or_fn="AgentComponent")
@dataclasses.dataclass(frozen=True)
class Component:
    """The schedule and the data of one component of a `MultiComponentAgent`.

    The values are checked when `MultiComponentAgentTrainer` makes the scheduler.

    Args:
      interval: The environment steps between updates. None means one batch of steps.
      data: How it reads the replay buffer: `Sample`, `Consume` or `Everything`. None means that
        it needs no experience.
      repeats: The training steps in each update.
      first_step: The environment step of the first update. The default is `interval`.
      catch_up: Whether every missed update is made up. Otherwise they collapse into one.

    Example:
      >>> from multi_component import Component, Sample
      >>> critic = Component(1, Sample(batch_size=256), first_step=1000)
      >>> target = Component(2, first_step=1000)
      >>> target.data is None
      True
    """

    interval: int | None = None
    data: Sample | Consume | Everything | None = None
    _: dataclasses.KW_ONLY
    repeats: int = 1
    first_step: int | None = None
    catch_up: bool = True


@runtime_checkable
class Compilable(Protocol):
    """An agent or environment that may run under XLA if it sets `compilable = True`.

    It thereby promises static shapes and stateless randomness. An agent also promises that a row
    of weight 0 has no effect.
    """

    @property
    def compilable(self) -> bool: ...


@runtime_checkable
class HasComponents(Protocol):
    """An agent that states its own schedule and data. It need not be a `MultiComponentAgent`."""

    @property
    def components(self) -> Mapping[Any, Component]: ...


@runtime_checkable
class TrainsByComponent(Protocol):
    """An agent whose `train` takes the keyword `component_id`."""

    @property
    def train_argspec(self) -> Mapping[str, BoundedTensorSpec]: ...


@runtime_checkable
class SkipsTurns(Protocol):
    """An agent that may leave out an update that falls due, before any experience is read."""

    def takes_turn(self, component: Any) -> Any:
        """A boolean, or a tensor of one. It is asked once for each update."""


def is_compilable(agent: Any) -> bool:
    """Returns whether an agent or environment declares that it may run under XLA."""
    return isinstance(agent, Compilable) and agent.compilable is True


@gin.configurable(module="multi_component")
class MultiComponentAgent(TFAgent):
    """A `TFAgent` whose components, members of an enum, train separately or all together.

    Subclasses implement `_train_component(component, experience, weights)`, which returns a
    `LossInfo`. `train(experience, component_id=c)` trains one component: `c` is the member, or its
    position in `components` as an integer or a tensor. Plain `train(experience)` trains all in
    order, and returns each one's `LossInfo` by name in `extra`, with 0 for a loss of None.
    `train_step_counter`, by default the agent's own, counts calls of `train`. `loss` takes the same
    arguments and changes nothing; for that, implement `_component_loss` likewise.

    Args:
      *args: The positional arguments of `TFAgent`.
      components: Each member's `Component`, in training order.
      **kwargs: The keyword arguments of `TFAgent`.

    Raises:
      ValueError: If there is no component, or `train` is given an unknown `component_id`.

    Example:
      >>> import enum
      >>> from multi_component import Component, InGraphCartPole, MultiComponentAgent
      >>> from tf_agents.agents.tf_agent import LossInfo
      >>> from tf_agents.policies.random_tf_policy import RandomTFPolicy
      >>> Part = enum.Enum("Part", ["MODEL", "ACTOR"])
      >>> class Agent(MultiComponentAgent):
      ...     def _train_component(self, component, experience, weights):
      ...         return LossInfo(float(component.value), ())
      >>> env = InGraphCartPole()
      >>> specs = env.time_step_spec(), env.action_spec()
      >>> policy = RandomTFPolicy(*specs)
      >>> parts = {Part.MODEL: Component(8), Part.ACTOR: Component(2)}
      >>> agent = Agent(*specs, policy, policy, train_sequence_length=None, components=parts)
      >>> agent.train(None, component_id=Part.ACTOR).loss
      2.0
      >>> list(agent.train(None).extra)
      ['model', 'actor']
    """

    def __init__(self, *args: Any, components: Mapping[Any, Component], **kwargs: Any) -> None:
        if not components:
            raise UserError("A MultiComponentAgent needs at least one component.")
        # Pairs, not a dict: tf.Module sorts the keys of dicts, and enum members have no order.
        self._components = tuple(components.items())
        if kwargs.get("train_step_counter") is None:
            kwargs["train_step_counter"] = tf.Variable(0, dtype=tf.int64, trainable=False)
        super().__init__(*args, **kwargs)

    @property
    def components(self) -> dict[Any, Component]:
        """Each member's `Component`, in training order."""
        return dict(self._components)

    @property
    def train_argspec(self) -> dict[str, BoundedTensorSpec]:
        """The spec of `train`'s keyword `component_id`, as a position in `components`."""
        last = len(self._components) - 1
        return {TRAIN_ARGSPEC_COMPONENT_ID: BoundedTensorSpec((), tf.int64, 0, last)}

    @abc.abstractmethod
    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        """Trains one component. One that states no data may be given None for `experience`."""

    def _component_loss(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        """One component's loss, with no effect on any variable."""
        raise NotImplementedError(f"{type(self).__name__} needs _component_loss, for loss().")

    def _train(
        self, experience: Any, weights: tf.Tensor | None = None, component_id: Any = None
    ) -> LossInfo:
        train = functools.partial(self._train_component, experience=experience, weights=weights)

        def in_turn(member: Any) -> LossInfo:
            is_taken = self.takes_turn(member) if isinstance(self, SkipsTurns) else True
            return (
                train(member)
                if is_taken is True
                else skipped_unless(is_taken, lambda: train(member))
            )

        info = self._for_components(in_turn if component_id is None else train, component_id)
        self.train_step_counter.assign_add(1)
        return info

    def _loss(
        self, experience: Any, weights: Any = None, training: bool = False, component_id: Any = None
    ) -> LossInfo:
        loss = functools.partial(self._component_loss, experience=experience, weights=weights)
        return self._for_components(loss, component_id)

    def _for_components(self, call: Any, component_id: Any) -> LossInfo:
        if component_id is None:
            parts = {component_name(each): with_loss(call(each)) for each in self.components}
            losses = [tf.cast(part.loss, tf.float32) for part in parts.values()]
            return LossInfo(sum(losses, tf.zeros([])), parts)
        if tf.is_tensor(component_id) and tf.get_static_value(component_id) is None:
            return self._train_by_position(call, component_id)
        return call(self._member(component_id))

    def _member(self, component_id: Any) -> Any:
        members = list(self.components)
        if isinstance(component_id, enum.Enum):
            if component_id in members:
                return component_id
        else:
            position = int(tf.get_static_value(component_id))  # AutoGraph warns about a `:=` here.
            if 0 <= position < len(members):
                return members[position]
        raise UserError(f"No component {component_id!r}: give one of {members}, or its position.")

    def _train_by_position(self, train: Any, position: tf.Tensor) -> LossInfo:
        """Selects the component in the graph. Branches must match, so `extra` is dropped."""

        def branch(member: Any) -> tf.Tensor:
            return tf.cast(with_loss(train(member)).loss, tf.float32)

        branches = [functools.partial(branch, member) for member in self.components]
        position = tf.cast(position, tf.int32)
        tf.debugging.Assert((position >= 0) & (position < len(branches)), ["No such component."])
        return LossInfo(tf.switch_case(position, branches), ())
