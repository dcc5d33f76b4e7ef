"""What PPO and SAC have in common: a policy, a clock, optimisers and reward signals."""

import dataclasses
import enum
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from multi_component.agent import Component, MultiComponentAgent
from multi_component.agents.optimizers import Minimizer, OptimizerFactory, component_optimizer
from multi_component.agents.rewards import ComponentRewards, Curiosity
from multi_component.agents.transitions import (
    PolicyInputs,
    Transitions,
    check_specs,
    read_transitions,
)
from multi_component.annealing import RunClock, check_number
from multi_component.errors import check_count
from multi_component.policies.networks import Network
from multi_component.policies.observations import Inputs
from multi_component.policies.policy import ComponentPolicy
from multi_component.policies.trunks import trained_variables
from multi_component.schedule import component_name
from multi_component.seeding import SeedStream


class ActorCriticAgent(MultiComponentAgent):
    """Subclasses name their components in an enum that has CRITIC, ACTOR and CURIOSITY.

    `collect_policy` samples, and `policy` is its greedy version. The arguments are documented with
    `ComponentPpoAgent`.
    """

    compilable = True

    def __init__(
        self,
        time_step_spec: Any,
        action_spec: Any,
        policy: ComponentPolicy,
        components: Mapping[Any, Component],
        train_sequence_length: int | None,
        gamma: float,
        rewards: ComponentRewards | None,
        optimizer: OptimizerFactory | None,
        clock: RunClock | None,
        train_step_counter: tf.Variable | None,
    ) -> None:
        own = policy.time_step_spec.observation, policy.action_spec
        check_specs("policy", own, time_step_spec, action_spec)
        check_number("gamma", gamma, highest=1.0)
        rewards = rewards or ComponentRewards()
        super().__init__(
            time_step_spec,
            action_spec,
            policy.greedy(),
            policy,
            train_sequence_length,
            components=_with_curiosity(components, rewards),
            train_step_counter=train_step_counter,
        )
        self._gamma = gamma
        self._seeds = SeedStream()
        self._clock = clock or RunClock()
        self._optimizer_factory = optimizer or component_optimizer
        self._extrinsic = self._clock.follow("ComponentRewards.extrinsic", rewards.extrinsic)
        self._intrinsic = self._clock.follow("ComponentRewards.curiosity", rewards.curiosity)
        self._minimize_actor = self._minimizer("actor", trained_variables(policy))
        self._curiosity = Curiosity(policy) if rewards.curiosity else None
        if self._curiosity:
            trained = self._curiosity.model.trainable_variables
            self._minimize_curiosity = self._minimizer("curiosity", trained)

    @property
    def gamma(self) -> float:
        """The discount for each step."""
        return self._gamma

    def prepare_critics(self, experience: Any) -> None:
        """Readies the critics for a fit to demonstrations.

        Args:
          experience: A `[B, T]` sample of those.
        """
        self._prepare_critics(self._transitions(experience, None))

    def _prepare_critics(self, transitions: Transitions) -> None:
        """Critics that predict standardised returns need nothing."""

    def _update_normalizer(self, transitions: Transitions) -> None:
        """A policy that was trained elsewhere, with no fitted normaliser, goes on without one."""
        policy = self.collect_policy
        policy.reader.freeze_if_unfitted(
            policy.network.is_trained & ~self._minimize_actor.has_stepped
        )
        policy.reader.update(transitions.before.observation, transitions.weights)

    def _minimizer(self, name: str, variables: Sequence[tf.Variable]) -> Minimizer:
        return Minimizer(name, variables, self._optimizer_factory, self._clock)

    def _transitions(self, experience: Any, weights: tf.Tensor | None) -> Transitions:
        recurrent = bool(self.collect_policy.architecture.memory_size)
        return read_transitions(experience, weights, recurrent)

    def _rewards(self, transitions: Transitions) -> tf.Tensor:
        rewards = self._extrinsic() * transitions.reward
        if self._curiosity:
            rewards += self._intrinsic() * self._curiosity.bonus(transitions)
        return rewards

    def _new_critic(
        self, sizes: Sequence[int] | None, outputs: int, recurrent: bool, late_inputs: int = 0
    ) -> Network:
        """A network shaped like the actor's, which reads `_critic_inputs`."""
        actor, shapes = self.collect_policy.architecture, self.collect_policy.reader.shapes
        architecture = dataclasses.replace(
            actor,
            hidden_sizes=actor.hidden_sizes if sizes is None else sizes,
            memory_size=actor.memory_size if recurrent else 0,
        )
        shapes = shapes._replace(memory=actor.memory_size)
        return Network(shapes, architecture, outputs, late_inputs=late_inputs)

    def _critic_inputs(self, steps: PolicyInputs) -> Inputs:
        """The observation, and what the actor remembered when it acted there."""
        return self.collect_policy.reader(steps.observation)._replace(memory=steps.memory)

    def _train_curiosity(self, examples: Any, weights: tf.Tensor, seed: Any = None) -> LossInfo:
        loss = functools.partial(self._curiosity.training_loss, examples, weights)  # type: ignore[union-attr]
        return self._minimize_curiosity(lambda: LossInfo(loss(), ()))


def _with_curiosity(
    components: Mapping[Any, Component], rewards: ComponentRewards
) -> dict[enum.Enum, Component]:
    """Adds curiosity, on the critic's data. It trains last, after the bonuses are computed."""
    members = type(next(iter(components)))
    stated = dict(components)
    if rewards.curiosity:
        critic, interval = components[members["CRITIC"]], rewards.curiosity_interval
        own = critic if interval is None else dataclasses.replace(critic, interval=interval)
        stated[members["CURIOSITY"]] = own
    for member, component in stated.items():
        check_count(f"The interval of {component_name(member)}", component.interval)
    return stated
