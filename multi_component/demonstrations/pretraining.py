"""Starts an agent from demonstrations, and keeps them beside it as it goes on online."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tf_agents.agents.tf_agent import TFAgent
from tf_agents.trajectories import Trajectory

from multi_component.agents.actor_critic import ActorCriticAgent
from multi_component.agents.sac import ComponentSacAgent
from multi_component.agents.transitions import PolicyInputs
from multi_component.annealing import RunClock
from multi_component.demonstrations import offline
from multi_component.demonstrations.cloning import cloning_loss
from multi_component.demonstrations.settings import CLONING, IQL, DemonstrationSettings
from multi_component.demonstrations.steps import Steps
from multi_component.errors import UserError
from multi_component.feeds import Sample
from multi_component.harness.experiment import Setup
from multi_component.policies.distributions import Distribution
from multi_component.policies.policy import ComponentPolicy

# A log may never show the critics another action, so they need some time online to learn of those.
_UNEXPLORED = 4


class Pretraining:
    """Once any checkpoint is restored, and before training is traced, call `learn` or `hold`.

    Args:
      agent: PPO, SAC, or an agent with such `members`.
      settings: How it learns from the demonstrations.
      clock: The run's.
      setup: The run's.

    Attributes:
      settings: As given.
      state: What a checkpoint holds besides the agent: the policy that each SAC started with.
    """

    def __init__(
        self, agent: TFAgent, settings: DemonstrationSettings, clock: RunClock, setup: Setup
    ) -> None:
        self._students, self.settings = _students(agent), settings
        self._clock, self._setup = clock, setup
        self._anchored = {
            f"{prefix}anchor": own
            for prefix, own in self._students.items()
            if isinstance(own, ComponentSacAgent)
        }
        self.state = {name: copy.deepcopy(own.policy) for name, own in self._anchored.items()}

    def learn(self, steps: Steps, is_rule: bool) -> dict[str, Any]:
        """Learns from the demonstrations, unless the run already has. Returns what they are."""
        has_rewards, sampler = steps.reward is not None, offline.Sampler(steps)
        method = self.settings.method or (IQL if has_rewards and not is_rule else CLONING)
        if method == IQL and not has_rewards:
            raise UserError("IQL needs rewards, and the demonstrations have none.")
        count, found = len(steps.ends), steps.summary()
        chosen: dict[str, Any] = {
            "method": method,
            "updates": self.settings.updates_for(count, method),
        }
        if is_rule:  # Its episodes had random actions among the rule's.
            del found["mean_return"]
        if self._setup.pretrains:
            self._setup.log(f"Learning from {count:,} demonstrated steps, by {method}.")
            settings = dataclasses.replace(self.settings, **chosen)
            offline.pretrain(self._students, sampler, has_rewards, is_rule, settings)
        self.hold(sampler if has_rewards else None, is_rule)
        return found | chosen

    def hold(self, sampler: offline.Sampler | None = None, is_rule: bool = False) -> None:
        """Anchors each SAC to the policy that it starts with."""
        factor = 1 if is_rule else _UNEXPLORED
        settings = dataclasses.replace(self.settings, anchor=factor * self.settings.anchor)
        for name, agent in self._anchored.items():
            anchor = self.state[name]
            if not self._setup.continues:
                for kept, now in zip(anchor.variables(), agent.policy.variables(), strict=True):
                    kept.assign(now)
            agent.guide = _Guide(anchor, sampler, settings, self._clock)


@dataclasses.dataclass(frozen=True)
class _Guide:
    """SAC's `Guide`. It is no `tf.Module`, so the agent's checkpoint does not hold the data."""

    anchor: ComponentPolicy
    sampler: offline.Sampler | None
    settings: DemonstrationSettings
    clock: RunClock

    def mixed(self, experience: Trajectory, seed: tf.Tensor) -> Trajectory:
        """Half of the batch becomes demonstrations (Ball et al. 2023)."""
        if not self.sampler:
            return experience
        size, length = experience.step_type.shape
        shown = self.sampler(Sample(-(-size // 2), length), seed, self.anchor.info_spec)
        parts = zip(tf.nest.flatten(shown), tf.nest.flatten(experience), strict=True)
        mixed = [tf.concat([tf.cast(a, b.dtype), b[: size // 2]], 0) for a, b in parts]
        return tf.nest.pack_sequence_as(experience, mixed)

    def penalty(self, policy: Distribution, steps: PolicyInputs) -> tf.Tensor:
        """Critics misjudge actions that they have not seen, and the actor would go to those."""
        start, _ = self.anchor.unroll(steps.observation, steps.first, steps.starting_memory)
        code = self.anchor.actions.code(self.anchor.actions.action(start.mode()))
        halvings = tf.cast(self.clock.now(), tf.float32) / self.settings.anchor_half_life
        return self.settings.anchor * 0.5**halvings * cloning_loss(policy, code)


def _students(agent: TFAgent) -> dict[str, ActorCriticAgent]:
    """By the prefix of their components' names."""
    members = getattr(agent, "members", None)
    named = {f"{n}/": own for n, own in members.items()} if isinstance(members, Mapping) else {}
    for own in (students := named or {"": agent}).values():
        if not isinstance(own, ActorCriticAgent):
            raise UserError(
                f"{type(own).__name__} cannot learn from --demonstrations. ComponentPpoAgent and "
                "ComponentSacAgent can, as in ppo.gin, sac.gin, portfolio.gin and self_play.gin."
            )
    return students
