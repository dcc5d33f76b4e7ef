"""Probabilistic ensembles with trajectory sampling (Chua et al. 2018)."""

from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from multi_component.agents.model_based.agent import ModelBasedAgent, ModelComponent
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.planning import PlanningPolicy
from multi_component.annealing import RunClock
from multi_component.errors import check_count


@gin.configurable(module="multi_component", denylist=["time_step_spec", "action_spec"])
class ComponentPetsAgent(ModelBasedAgent):
    """PETS: its one component fits the model, and both its policies plan in it at every step.

    Args:
      time_step_spec: The environment's time step spec.
      action_spec: The environment's action spec.
      policy: The planner, with its model. The default is a new `PlanningPolicy` over a new
        `DynamicsEnsemble`.
      model_interval: The environment steps between fits of the model.
      warmup_steps: The environment steps before the first fit. Their actions are random.
      clock: What annealed values follow. The default adds `model_interval` at each fit.
      train_step_counter: A variable that counts calls of `train`.

    Raises:
      ValueError: If a spec is discrete or an image, `policy` has other specs, or a count is not
        valid.

    Example:
      >>> from multi_component import ComponentPetsAgent, InGraphPendulum
      >>> env = InGraphPendulum()
      >>> agent = ComponentPetsAgent(env.time_step_spec(), env.action_spec(), model_interval=50)
      >>> {member.name: part.interval for member, part in agent.components.items()}
      {'MODEL': 50}
    """

    def __init__(
        self,
        time_step_spec: Any,
        action_spec: Any,
        policy: PlanningPolicy | None = None,
        *,
        model_interval: int = 100,
        warmup_steps: int = 200,
        clock: RunClock | None = None,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        check_count("warmup_steps", warmup_steps, minimum=0)
        policy = policy or PlanningPolicy(
            time_step_spec, action_spec, DynamicsEnsemble(time_step_spec.observation, action_spec)
        )
        policy.model.check_specs(time_step_spec, action_spec)
        super().__init__(
            policy.repeatable(),
            policy,
            policy.model,
            model_interval,
            max(warmup_steps, 1),
            {},
            clock or RunClock(),
            train_step_counter,
        )

    @tf.autograph.experimental.do_not_convert
    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        self._clock.advance(self.components[ModelComponent.MODEL].interval)
        return LossInfo(self._trainer.fit(experience, weights), ())
