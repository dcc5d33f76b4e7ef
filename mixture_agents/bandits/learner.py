"""A mixture built for given features and arms, and what it advises for a batch of features."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, StepType, TimeStep, time_step_spec

from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.models.ridge_agent import RidgeBanditAgent
from mixture_agents.mixture import routing
from mixture_agents.mixture.agent import MixtureAgent
from multi_component.errors import UserError

_SPLITTER = "observation_and_action_constraint_splitter"
# Sub-agents hold numbers for every row and arm at once, so this bounds their memory.
_ROWS_TIMES_ARMS = 40_960


class Learner:
    """`features` are `[B, D]`, and `legal` is `[B, A]` booleans, or None for the live arms.

    Args:
      sub_agents: Agent classes or functions.
      mixture: A mixture's class.
      width: D.
      arms: The A arms. Their features go to the sub-agents that take `arm_features`.
      masks: Whether to tell the sub-agents which arms are legal, if all of them can be told.
    """

    def __init__(
        self,
        sub_agents: Sequence[Callable[..., TFAgent]],
        mixture: Callable[..., MixtureAgent],
        width: int,
        arms: Arms,
        masks: bool,
    ) -> None:
        self.arms, self.width = arms, width
        self._masks = masks and all(_accepted(make, {_SPLITTER: None}) for make in sub_agents)
        observation: Any = tf.TensorSpec([width])
        offered: dict[str, Any] = {} if arms.features is None else {"arm_features": arms.features}
        if self._masks:
            observation = (observation, BoundedTensorSpec([len(arms.names)], tf.int32, 0, 1))
            offered[_SPLITTER] = tuple
        specs = {
            "time_step_spec": time_step_spec(observation),
            "action_spec": BoundedTensorSpec((), tf.int32, 0, len(arms.names) - 1),
        }
        self.agent = mixture(
            agents=[make(**specs, **_accepted(make, offered)) for make in sub_agents]
        )
        if not isinstance(self.agent, MixtureAgent):
            raise UserError(
                f"TableExperiment.mixture cannot be {type(self.agent).__name__}: give "
                "@AdaptiveMixtureAgent, @RoutedExp3MixtureAgent or @RoutedStaticMixtureAgent."
            )
        self.agent.initialize()
        self.rewards = traced_once(self._rewards, tf.TensorSpec([None, width]))

    @property
    def parts(self) -> dict[str, Any]:
        """The trackables by name. The mixer's state fits only these sub-agents in this order."""
        mixer = f"{type(self.agent).__name__} of {', '.join(self.agent.sub_agents)}"
        return {**self.agent.sub_agents, mixer: self.agent}

    def check_restored(self) -> None:
        for agent in self.agent.sub_agents.values():
            if isinstance(agent, RidgeBanditAgent):
                agent.check_restored()

    def take_over(self, earlier: "Learner") -> None:
        """Starts from what a learner with fewer arms knows. New arms keep their initial values."""
        _copy(earlier.agent, self.agent, set())
        self.agent.initialize()

    def time_step(self, features: tf.Tensor, legal: tf.Tensor | None = None) -> TimeStep:
        if not self._masks:
            return first_step(features)
        mask = tf.cast(self._legal(features, legal), tf.int32)
        return first_step(features)._replace(observation=(features, mask))

    def proposals(
        self, policy: TFPolicy, features: tf.Tensor, legal: tf.Tensor | None, seed: tf.Tensor
    ) -> tf.Tensor:
        """`[B, K]`: each sub-policy's legal arm. `policy` is one of the agent's two."""
        steps = policy.proposals(self.time_step(features, legal), seed)
        proposals = tf.stack([step.action for step in steps], axis=1)
        if self._masks or (legal is None and self.arms.legal.all()):
            return proposals
        legal = self._legal(features, legal)
        allowed = tf.gather(legal, proposals, batch_dims=1)

        def mended() -> tf.Tensor:
            """Sub-agents that cannot be told what is legal fall back on the best arm that is."""
            scores = tf.where(legal, self.rewards(features), tf.float64.min)
            return tf.where(allowed, proposals, tf.argmax(scores, 1, tf.int32)[:, None])

        return tf.cond(tf.reduce_all(allowed), lambda: proposals, mended)

    def _rewards(self, features: tf.Tensor) -> tf.Tensor:
        """`[B, A]` float64 predictions of the most trusted ridge sub-agent; 0 if there is none."""
        agents, observation = self.agent.sub_agents.values(), self.time_step(features).observation
        ridges = {i: a for i, a in enumerate(agents) if isinstance(a, RidgeBanditAgent)}
        if not ridges:
            return tf.zeros([tf.shape(features)[0], len(self.arms.names)], tf.float64)
        best = tf.argmax(tf.gather(self.agent.mixture_probabilities(), list(ridges)))
        return tf.gather(
            tf.stack([a.predicted_rewards(observation) for a in ridges.values()]), best
        )

    def _legal(self, features: tf.Tensor, legal: tf.Tensor | None) -> tf.Tensor:
        return (
            tf.tile(self.arms.legal[None], [tf.shape(features)[0], 1]) if legal is None else legal
        )


class VotingPolicy(TFPolicy):
    """Plays the arm whose sub-agents hold the most probability, so equal rows get equal answers."""

    def __init__(self, learner: Learner) -> None:
        agent = learner.agent
        super().__init__(time_step_spec(tf.TensorSpec([learner.width])), agent.action_spec)
        self._policies = [agent.policy, agent.collect_policy]  # Hold the variables for an export.

        def vote(features: tf.Tensor) -> tf.Tensor:
            proposals = learner.proposals(agent.policy, features, None, tf.zeros([2], tf.int32))
            winner = routing.vote(proposals, agent.mixture_probabilities())
            return routing.select(winner, tf.unstack(proposals, axis=1))

        self._vote = traced_once(vote, tf.TensorSpec([None, learner.width]))

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        return PolicyStep(self._vote(time_step.observation))


def traced_once(function: Callable[..., Any], *specs: tf.TensorSpec) -> Callable[..., Any]:
    """Saving would trace a `tf.function` again for each of its callers."""
    concrete = functools.cache(tf.function(function, specs, autograph=False).get_concrete_function)
    return lambda *tensors: concrete()(*tensors)


def first_step(features: tf.Tensor) -> TimeStep:
    zeros = tf.zeros_like(features[:, 0])
    return TimeStep(tf.zeros_like(zeros, tf.int32) + StepType.FIRST, zeros, zeros + 1, features)


def most_rows(arms: int) -> int:
    """The largest batch to ask the sub-agents about."""
    return _ROWS_TIMES_ARMS // max(arms, 10)


def _accepted(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    """Those of `offered` that the function's signature names."""
    constructor = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    return {key: offered[key] for key in offered.keys() & inspect.signature(constructor).parameters}


def _copy(source: Any, target: Any, seen: set[int]) -> None:
    """Copies each variable to the one at the same path, as far as their shapes overlap."""
    if id(target) in seen:
        return
    seen.add(id(target))
    if isinstance(target, tf.Variable):
        value = target.numpy()[None].copy()
        overlap = (
            0,
            *(slice(min(sizes)) for sizes in zip(source.shape, target.shape, strict=True)),
        )
        value[overlap] = source.numpy()[None][overlap]
        target.assign(value[0])
        return
    known = tf.train.TrackableView.children(source)
    for name, child in tf.train.TrackableView.children(target).items():
        if name in known:
            _copy(known[name], child, seen)
