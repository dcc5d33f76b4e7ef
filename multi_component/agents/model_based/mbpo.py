"""Model-based policy optimisation (Janner et al. 2019): SAC on short imagined rollouts."""

import dataclasses
import math
from typing import Any, ClassVar, cast

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from multi_component import seeding
from multi_component.agent import Component
from multi_component.agents.model_based.agent import ModelBasedAgent, ModelComponent
from multi_component.agents.model_based.batches import (
    TransitionBatch,
    as_experience,
    flatten_transitions,
)
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.environment import DynamicsEnvironment
from multi_component.agents.model_based.imagined import ImaginedBuffer
from multi_component.agents.sac import ComponentSacAgent, SacComponent
from multi_component.annealing import AnnealedValue, RunClock, check_number
from multi_component.errors import UserError, check_count
from multi_component.feeds import Sample


@gin.configurable(module="multi_component", denylist=["time_step_spec", "action_spec"])
class ComponentMbpoAgent(ModelBasedAgent):
    """MBPO: adds the components `model` and `rollout` to those of a `ComponentSacAgent`.

    Args:
      time_step_spec: The environment's time step spec.
      action_spec: The environment's action spec.
      sac: The learner. The default is a new `ComponentSacAgent`. Its settings give the policy, the
        batch size, its own components' schedules, and the warm-up of all components.
      model: The dynamics model. The default is a new `DynamicsEnsemble`.
      model_interval: The environment steps between fits of the model.
      rollout_interval: The environment steps between batches of rollouts.
      rollouts: The imagined episodes in each batch. Each starts at a real observation.
      rollout_length: The steps of a rollout: a number or an `AnnealedValue`, which is rounded.
      retain_steps: The environment steps for which imagined transitions are kept.
      real_share: The share of real transitions in each of SAC's batches.
      clock: What annealed values follow. The default adds `rollout_interval` at each batch of
        rollouts.
      train_step_counter: A variable that counts calls of `train`.

    Raises:
      ValueError: If a spec is discrete or an image, the policy is recurrent, a setting is out of
        range, or the imagined transitions would take more than 4 GiB.

    Example:
      >>> from multi_component import ComponentMbpoAgent, InGraphPendulum
      >>> env = InGraphPendulum()
      >>> agent = ComponentMbpoAgent(env.time_step_spec(), env.action_spec(), rollouts=100)
      >>> [member.name for member in agent.components]
      ['MODEL', 'ROLLOUT', 'CRITIC', 'ACTOR', 'TEMPERATURE', 'TARGET']
    """

    figures: ClassVar = ModelBasedAgent.figures | {
        "rollout_length": "Rollout length",
        "imagined_moves": "Imagined transitions held",
    }

    def __init__(
        self,
        time_step_spec: Any,
        action_spec: Any,
        sac: ComponentSacAgent | None = None,
        model: DynamicsEnsemble | None = None,
        *,
        model_interval: int = 250,
        rollout_interval: int = 50,
        rollouts: int = 2000,
        rollout_length: int | AnnealedValue = 1,
        retain_steps: int = 500,
        real_share: float = 0.05,
        clock: RunClock | None = None,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        check_count("rollout_interval", rollout_interval)
        check_count("rollouts", rollouts)
        check_count("retain_steps", retain_steps)
        check_number("real_share", real_share, highest=1.0)
        longest = _longest(rollout_length)
        model = model or DynamicsEnsemble(time_step_spec.observation, action_spec)
        model.check_specs(time_step_spec, action_spec)
        sac = sac or ComponentSacAgent(time_step_spec, action_spec, clock=clock)
        model.check_specs(sac.time_step_spec, sac.action_spec)
        if sac.collect_policy.architecture.memory_size:
            raise UserError("MBPO's model sees one observation at a time: set memory_size to 0.")
        critic = sac.components[SacComponent.CRITIC]
        batch_size = cast(Sample, critic.data).batch_size
        real = Sample(max(round(real_share * batch_size), 1))
        starts = Component(rollout_interval, Sample(rollouts), first_step=critic.first_step)
        components = {ModelComponent.ROLLOUT: starts} | {
            member: dataclasses.replace(component, data=component.data and real)
            for member, component in sac.components.items()
        }
        super().__init__(
            sac.policy,
            sac.collect_policy,
            model,
            model_interval,
            critic.first_step,
            components,
            clock or RunClock(),
            train_step_counter,
        )
        self._sac = sac
        self._real_share, self._imagined_count = real_share, max(batch_size - real.batch_size, 1)
        self._rollout_length = self._clock.follow("rollout_length", rollout_length)
        self._environment = DynamicsEnvironment(model, rollouts, longest)
        generations = math.ceil(retain_steps / rollout_interval)
        sizes = model.states.size, model.actions.size
        self._imagined = ImaginedBuffer(*sizes, generations, rollouts * longest)
        self._seeds = seeding.SeedStream()

    def measure(self) -> dict[str, float]:
        """Reports the metrics that a run records beside the losses.

        Returns:
          The model's held-out errors, the present `rollout_length`, and the number of imagined
          transitions held, as `imagined_moves`.
        """
        return super().measure() | {
            "rollout_length": int(self._length_now()),
            "imagined_moves": int(self._imagined.size),
        }

    @tf.autograph.experimental.do_not_convert
    def _train_component(
        self, component: Any, experience: Any, weights: tf.Tensor | None
    ) -> LossInfo:
        if component is ModelComponent.MODEL:
            return LossInfo(self._trainer.fit(experience, weights), ())
        if self.components[component].data is None:
            return self._sac.train(experience, weights, component_id=component)
        real, weights = flatten_transitions(
            experience, weights, self.model.states, self.model.actions
        )
        if component is ModelComponent.ROLLOUT:
            self._roll_out(real.state, weights)
            return LossInfo(None, ())
        return self._sac.train(*self._mixed(real, weights), component_id=component)

    def _component_loss(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        """SAC's losses are on the experience given, with no imagined transitions."""
        if component is ModelComponent.MODEL:
            return super()._component_loss(component, experience, weights)
        if component is ModelComponent.ROLLOUT:
            return LossInfo(None, ())
        return self._sac.loss(experience, weights, component_id=component)

    def _length_now(self) -> tf.Tensor:
        return tf.cast(tf.round(self._rollout_length()), tf.int32)

    def _roll_out(self, starts: tf.Tensor, weights: tf.Tensor) -> None:
        environment, states, actions = self._environment, self.model.states, self.model.actions

        def step(done: tf.Tensor, is_alive: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            now = environment.current_time_step()
            action = self.collect_policy.action(now, seed=self._seeds()).action
            after = environment.step(action)
            before = states.flatten(now.observation), actions.flatten(action)
            transitions = TransitionBatch(
                *before, after.reward, after.discount, states.flatten(after.observation)
            )
            self._imagined.add(transitions, is_alive)
            return done + 1, is_alive & ~after.is_last()

        self._clock.advance(self.components[ModelComponent.ROLLOUT].interval)
        self._imagined.begin()
        environment.start_from(states.unflatten(starts), weights)
        environment.reset()
        can_imagine = self.model.is_fitted & tf.reduce_any(weights > 0)
        length = tf.where(can_imagine, self._length_now(), 0)
        all_alive = tf.ones([environment.batch_size], tf.bool)
        tf.while_loop(lambda done, _: done < length, step, (0, all_alive), parallel_iterations=1)

    def _mixed(self, real: TransitionBatch, weights: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """Joins real and imagined transitions, weighted so that the real ones have their share."""
        count = self._imagined_count
        imagined = self._imagined.sample(count, self._seeds())
        share = tf.where(self._imagined.size > 0, float(self._real_share), 1.0)
        weights = tf.math.divide_no_nan(share * weights, tf.reduce_sum(weights))
        weights = tf.concat([weights, tf.fill([count], (1 - share) / count)], 0)
        transitions = TransitionBatch(
            *(tf.concat(parts, 0) for parts in zip(real, imagined, strict=True))
        )
        return as_experience(transitions, self.model.states, self.model.actions), weights


def _longest(length: int | AnnealedValue) -> int:
    ends = (length.start, length.end) if isinstance(length, AnnealedValue) else (length,)
    for end in ends:
        check_number("rollout_length", end, lowest=1)
    return round(max(ends))
