"""Reinforcement learning algorithm selection (Laroche and Feraud 2018)."""

import enum
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol, TypeAlias, runtime_checkable

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import Trajectory

from mixture_agents.portfolio import experience as cutting
from mixture_agents.portfolio.member import Member, is_on_policy
from mixture_agents.portfolio.mixer import ReturnMixer
from mixture_agents.portfolio.policy import FAILED, MEMBER, RETURN, EpisodePolicy, LeaderPolicy
from multi_component.agent import Component, MultiComponentAgent, is_compilable
from multi_component.annealing import RunClock, check_number
from multi_component.episodes import assembly
from multi_component.errors import UserError, check_count
from multi_component.feeds import Consume, row_weights
from multi_component.loss_info import SKIPPED
from multi_component.schedule import component_name
from multi_component.trainer import WHOLE_AGENT

_MIXER = "mixer"
Source: TypeAlias = TFAgent | Callable[..., TFAgent]


@runtime_checkable
class _HoldsNoise(Protocol):
    def with_noise_steps(self, noise_steps: int) -> TFPolicy: ...


@gin.configurable(module="mixture_agents", denylist=["time_step_spec", "action_spec", "clock"])
class PortfolioAgent(MultiComponentAgent):
    """Gives each episode to one of several whole agents, and learns from returns which is best.

    Its components are `mixer` and its members', as in `sac/critic`. Off-policy members learn from
    every episode, and on-policy ones from their own. A member that diverges is retired, unless it
    is the last. `policy` acts as the member with the largest share. `collect_policy` keeps the
    episode's member in its state, so a driver must be given that state again.

    Args:
      time_step_spec: The environment's time step spec.
      action_spec: The environment's action spec.
      members: Agents by name, ours or stock; or what makes one from the two specs, and `clock` if
        it takes one. They are kept in their names' order. A list's are named by position.
      explorers: By an off-policy member's name, the `noise_steps` of one more, `NAME_explorer`.
        That one acts with the member's `ComponentPolicy`, and so costs no training.
      exploration: The share of episodes that is split evenly, whatever the returns.
      training_budget: An off-policy member takes this times its share of its updates, up to all.
      mixer_interval: The environment steps between the mixer's updates.
      clock: What the annealed values of the members that it makes follow.
      train_step_counter: A variable that counts calls of `train`.

    Raises:
      ValueError: If there is no member, one has other specs, or a setting is out of range.

    Example:
      >>> from mixture_agents import PortfolioAgent
      >>> from multi_component import ComponentPpoAgent, ComponentSacAgent, InGraphCartPole
      >>> env = InGraphCartPole()
      >>> members = {"ppo": ComponentPpoAgent, "sac": ComponentSacAgent}
      >>> PortfolioAgent(env.time_step_spec(), env.action_spec(), members).shares()
      {'ppo': 0.5, 'sac': 0.5}
    """

    figures: ClassVar = {
        "share": "Each member's share of episodes",
        "member_return": "Each member's recent return in training",
    }

    def __init__(
        self,
        time_step_spec: Any,
        action_spec: Any,
        members: Mapping[str, Source] | Sequence[Source] = (),
        *,
        explorers: Mapping[str, int] | None = None,
        exploration: float = 0.2,
        training_budget: float = 1.0,
        mixer_interval: int = 128,
        clock: RunClock | None = None,
        train_step_counter: tf.Variable | None = None,
    ) -> None:
        check_number("exploration", exploration, highest=1.0)
        check_number("training_budget", training_budget, lowest=1e-6)
        check_count("mixer_interval", mixer_interval)
        agents = {
            name: _built(name, source, time_step_spec, action_spec, clock or RunClock())
            for name, source in _named(members).items()
        }
        actors = _actors(agents, explorers or {})
        mixer, owners = (
            ReturnMixer(len(actors), exploration),
            [owner for owner, _ in actors.values()],
        )
        parts = {
            name: Member(name, np.equal(owners, name), agent, mixer, training_budget)
            for name, agent in agents.items()
        }
        routes = [(name, key) for name, member in parts.items() for key in member.components]
        keys = enum.Enum("PortfolioComponent", [_MIXER, *(_label(*route) for route in routes)])  # type: ignore[misc]
        stated = [Component(mixer_interval, Consume(episodes=True))]
        stated += [parts[name].components[key] for name, key in routes]
        super().__init__(
            time_step_spec,
            action_spec,
            LeaderPolicy(
                {name: agents[owner].policy for name, (owner, _) in actors.items()}, mixer
            ),
            EpisodePolicy({name: policy for name, (_, policy) in actors.items()}, mixer),
            train_sequence_length=None,
            components=dict(zip(keys, stated, strict=True)),
            train_step_counter=train_step_counter,
        )
        self._names, self._members, self._mixer = tuple(actors), parts, mixer
        self._routes = tuple(routes)
        self._is_scheduled = False  # The scheduler's windows overlap by one row.
        self._uncredited = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def compilable(self) -> bool:
        """Whether every member may run under XLA."""
        return all(map(is_compilable, self.members.values()))

    @property
    def members(self) -> dict[str, TFAgent]:
        """The agents, by name."""
        return {name: self._members[name].agent for name in sorted(self._members)}

    def shares(self) -> dict[str, float]:
        """Tells how far each member is trusted.

        Returns:
          The probability that the next episode is each one's, by name.
        """
        return self._by_name(self._mixer.shares)

    def retired(self) -> list[str]:
        """Lists the members that have diverged.

        Returns:
          Their names.
        """
        return [name for name, active in self._by_name(self._mixer.is_active).items() if not active]

    def contenders(self) -> dict[str, TFPolicy]:
        """Gives the policies that might be exported.

        Returns:
          The `policy` of each member that is not retired, by name, the most trusted first.
        """
        retired = self.retired()
        ranked = sorted(self.members, key=lambda name: -float(self._members[name].share))
        return {name: self.members[name].policy for name in ranked if name not in retired}

    def measure(self) -> dict[str, float]:
        """Gives the metrics that a run records.

        Returns:
          Each member's `share/`, `member_episodes/` and recent `member_return/`; and the count of
          `uncredited_episodes`, which no one member played from start to end.
        """
        episodes, means = self._by_name(self._mixer.episodes), self._by_name(self._mixer.means)
        metrics = {f"share/{name}": share for name, share in self.shares().items()}
        metrics |= {f"member_return/{name}": means[name] for name in means if episodes[name]}
        metrics |= {f"member_episodes/{name}": int(count) for name, count in episodes.items()}
        return metrics | {"uncredited_episodes": int(self._uncredited)}

    def takes_turn(self, component: Any) -> Any:
        """Decides whether an update that has fallen due runs. The scheduler and `train` ask it.

        Args:
          component: One of `components`.

        Returns:
          False for a retired member's, and for most of those of an off-policy one that is behind.
        """
        if component.name == _MIXER:
            return True
        member, key = self._route(component)
        return member.takes_turn(key)

    def _route(self, component: Any) -> tuple[Member, Any]:
        name, key = self._routes[component.value - 2]  # Values count from 1, the mixer's.
        return self._members[name], key

    def _by_name(self, values: tf.Variable) -> dict[str, Any]:
        return dict(zip(self._names, values.numpy().tolist(), strict=True))

    @tf.autograph.experimental.do_not_convert
    def _train(self, experience: Any, weights: Any = None, component_id: Any = None) -> LossInfo:
        self._is_scheduled = component_id is not None
        return super()._train(experience, weights, component_id)

    @tf.autograph.experimental.do_not_convert
    def _train_component(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        if component.name == _MIXER:
            return self._train_mixer(experience, row_weights(experience, weights))
        member, key = self._route(component)
        return member.train(key, experience, weights)

    @tf.autograph.experimental.do_not_convert
    def _component_loss(self, component: Any, experience: Any, weights: Any) -> LossInfo:
        if component.name == _MIXER:
            return LossInfo(None, ())
        member, key = self._route(component)
        return member.loss(key, experience, weights)

    def _train_mixer(self, experience: Trajectory, weights: tf.Tensor) -> LossInfo:
        info = experience.policy_info
        ends = cutting.episode_ends(experience, weights, self._is_scheduled)
        returns = info[RETURN] + tf.cast(experience.reward, tf.float32)
        is_credited = ends & tf.math.is_finite(returns)
        self._mixer.retire(tf.reduce_any(info[FAILED] & (weights > 0)[..., None], [0, 1]))
        self._mixer.update(*(tf.reshape(v, [-1]) for v in (info[MEMBER], returns, is_credited)))
        lost = tf.math.count_nonzero(ends & ~is_credited)
        self._uncredited.assign_add(lost)
        if tf.executing_eagerly() and lost and not self.retired():
            warnings.warn(
                "The portfolio cannot learn from an episode that changed hands: give the driver "
                "the policy state that it returned.",
                stacklevel=1,
            )
        return LossInfo(None, {SKIPPED: ~tf.reduce_any(is_credited)})


def _named(members: Any) -> dict[str, Any]:
    if isinstance(members, list | tuple):
        digits = len(str(len(members) - 1))
        members = {f"member_{place:0{digits}}": source for place, source in enumerate(members)}
    if not isinstance(members, Mapping) or not members:
        raise UserError("A portfolio needs members, as in {'ppo': @ComponentPpoAgent}.")
    for name in members:
        if (
            not (isinstance(name, str) and name.isidentifier() and name.islower())
            or name[0] == "_"
            or name == _MIXER
        ):
            raise UserError(
                f"A member's name is a word in lower case, and not mixer; got {name!r}."
            )
    return dict(sorted(members.items()))  # As a stored gin file has them: state goes by position.


def _actors(agents: Mapping[str, TFAgent], explorers: Any) -> dict[str, tuple[str, TFPolicy]]:
    """Those that episodes draw from, by name, each with the member whose weights it acts with."""
    actors = {name: (name, agent.collect_policy) for name, agent in agents.items()}
    if not isinstance(explorers, Mapping):
        raise UserError(f"explorers is a dict, as in {{'sac': 16}}; got {explorers!r}.")
    for name in sorted(explorers.keys() & agents.keys()):
        policy, explorer = agents[name].collect_policy, f"{name}_explorer"
        if not isinstance(policy, _HoldsNoise) or is_on_policy(agents[name]) or explorer in agents:
            raise UserError(
                f"The explorer {explorer} needs an off-policy ComponentPolicy, and an unused name."
            )
        actors[explorer] = name, policy.with_noise_steps(explorers[name])
    if unknown := sorted(explorers.keys() - agents.keys()):
        warnings.warn(f"The portfolio has no member {unknown[0]}, so no explorer.", stacklevel=1)
    return dict(sorted(actors.items()))


def _built(name: str, source: Source, *specs_and_clock: Any) -> TFAgent:
    factory = (lambda *_: source) if isinstance(source, TFAgent) else source
    try:
        return assembly.build_agent(factory, *specs_and_clock)
    except UserError as error:
        raise UserError(f"The member {name}: {error}") from error


def _label(name: str, key: Any) -> str:
    return name if key == WHOLE_AGENT else f"{name}/{component_name(key)}"
