"""What MBPO and PETS have in common: a model that is refitted on a schedule."""

import enum
from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.policies import TFPolicy

from multi_component.agent import Component, MultiComponentAgent
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.fitting import DynamicsTrainer
from multi_component.annealing import RunClock
from multi_component.errors import check_count
from multi_component.feeds import Everything


class ModelComponent(enum.Enum):
    MODEL = enum.auto()
    ROLLOUT = enum.auto()


class ModelBasedAgent(MultiComponentAgent):
    """Its first component, `model`, is a `DynamicsTrainer`'s fit to all the experience given.

    Attributes:
      model: The ensemble.
    """

    compilable = True
    figures: ClassVar = {"model_error": "Held-out error of the model"}

    def __init__(
        self,
        policy: TFPolicy,
        collect_policy: TFPolicy,
        model: DynamicsEnsemble,
        model_interval: int,
        first_step: int | None,
        other_components: Mapping[Any, Component],
        clock: RunClock,
        train_step_counter: tf.Variable | None,
    ) -> None:
        check_count("model_interval", model_interval)
        fitting = Component(model_interval, Everything(), first_step=first_step, catch_up=False)
        super().__init__(
            policy.time_step_spec,
            policy.action_spec,
            policy,
            collect_policy,
            train_sequence_length=None,
            components={ModelComponent.MODEL: fitting, **other_components},
            train_step_counter=train_step_counter,
        )
        self.model = model
        self._trainer = DynamicsTrainer(model, clock=clock)
        self._clock = clock

    def _component_loss(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        return LossInfo(self._trainer.loss(experience, weights), ())

    def measure(self) -> dict[str, float]:
        """Reports the metrics that a run records beside the losses.

        Returns:
          The model's held-out errors, as `model_error/NAME`.
        """
        return {f"model_error/{k}": error for k, error in self._trainer.held_out_errors().items()}
