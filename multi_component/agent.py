"""An agent made of components that can be trained one at a time."""

import abc
import dataclasses
import enum
import functools
from collections.abc import Mapping
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs import BoundedTensorSpec

from multi_component.errors import UserError
from multi_component.feeds import Consume, Everything, Sample
from multi_component.schedule import component_name

TRAIN_ARGSPEC_COMPONENT_ID = "component_id"


@gin.configurable(module="multi_component", name_or_fn="AgentComponent")
@dataclasses.dataclass(frozen=True)
class Component:
    """What a component states about itself. The keywords are those of `TrainingDefinition`.

    Attributes:
      interval: Environment steps between turns; None for one batch of steps.
      data: How it reads the replay buffer; None if it needs no experience.
    """

    interval: int | None = None
    data: Sample | Consume | Everything | None = None
    _: dataclasses.KW_ONLY
    repeats: int = 1
    first_step: int | None = None
    catch_up: bool = True


def is_compilable(agent: Any) -> bool:
    """Whether the agent may run under XLA, which an agent declares with `compilable = True`.

    It promises static shapes, stateless randomness, and that a row of weight 0 has no effect.
    """
    return getattr(agent, "compilable", False) is True


@gin.configurable(module="multi_component")
class MultiComponentAgent(TFAgent):
    """A `TFAgent` whose components, members of an enum, train separately or all together.

    Subclasses implement `_train_component`. `train(experience, component_id=c)` trains one:
    `c` is the member, or its position in `components` as an integer or a tensor. Plain
    `train(experience)` trains all in order, and returns each one's `LossInfo` by name in `extra`.
    `train_step_counter`, by default the agent's own, counts calls of `train`.

    Args:
      *args: Those of `TFAgent`.
      components: Each component's schedule and data, in training order.
      **kwargs: Those of `TFAgent`.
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
        return dict(self._components)

    @property
    def train_argspec(self) -> dict[str, BoundedTensorSpec]:
        last = len(self._components) - 1
        return {TRAIN_ARGSPEC_COMPONENT_ID: BoundedTensorSpec((), tf.int64, 0, last)}

    @abc.abstractmethod
    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        """Trains one component. One that states no data may be given None for `experience`."""

    def _train(
        self, experience: Any, weights: tf.Tensor | None = None, component_id: Any = None
    ) -> LossInfo:
        train = functools.partial(self._train_component, experience=experience, weights=weights)
        if component_id is None:
            parts = {component_name(member): train(member) for member in self.components}
            losses = [tf.cast(p.loss, tf.float32) for p in parts.values() if p.loss is not None]
            info = LossInfo(sum(losses, tf.zeros([])), parts)
        elif tf.is_tensor(component_id) and tf.get_static_value(component_id) is None:
            info = self._train_by_position(train, component_id)
        else:
            info = train(self._member(component_id))
        self.train_step_counter.assign_add(1)
        return info

    def _member(self, component_id: Any) -> Any:
        members = list(self.components)
        if isinstance(component_id, enum.Enum):
            if component_id in members:
                return component_id
        elif 0 <= (position := int(tf.get_static_value(component_id))) < len(members):
            return members[position]
        raise UserError(f"No component {component_id!r}: give one of {members}, or its position.")

    def _train_by_position(self, train: Any, position: tf.Tensor) -> LossInfo:
        """Branches must agree in structure, so `extra` is dropped."""

        def branch(member: Any) -> tf.Tensor:
            loss = train(member).loss
            return tf.cast(0.0 if loss is None else loss, tf.float32)

        branches = [functools.partial(branch, member) for member in self.components]
        position = tf.cast(position, tf.int32)
        tf.debugging.Assert((position >= 0) & (position < len(branches)), ["No such component."])
        return LossInfo(tf.switch_case(position, branches), ())
