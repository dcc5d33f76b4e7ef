"""A mixture that is built for given arms and a given number of features."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, TimeStep, time_step_spec

from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.deciding import Decider, Proposals, proposal_first
from mixture_agents.bandits.models.capabilities import RewardModel, SelfScaling
from mixture_agents.bandits.models.ridge_agent import RidgeBanditAgent
from mixture_agents.bandits.models.score_policy import ScorePolicy
from mixture_agents.bandits.settings import BUILDING, BanditSettings
from mixture_agents.mixture.agent import MixtureAgent
from multi_component import seeding
from multi_component.agent import Component
from multi_component.errors import UserError
from multi_component.schedule import component_name
from multi_component.tracing import traced
from multi_component.trainer import WHOLE_AGENT, MultiComponentAgentTrainer

MIXTURE = "mixture"  # The component that trains on each batch.
SPLITTER = "observation_and_action_constraint_splitter"


class MixtureModel:
    """A `Proposer`. `features` are `[B, D]`, with D up to `width`; `legal` is `[B, A]` booleans.

    Args:
      settings: Say how to make the sub-agents and the mixture.
      width: The features that the sub-agents have room for.
      arms: The A arms. Their features go to the sub-agents that take `arm_features`.
      masks: Whether to tell the sub-agents which arms are legal, if all of them can be told.
    """

    def __init__(self, settings: BanditSettings, width: int, arms: Arms, masks: bool) -> None:
        self._arms, self.width, self.specs = arms, width, specs(len(arms.names))
        self._assemble(settings, masks)

    def _assemble(self, settings: BanditSettings, masks: bool) -> None:
        self.has_raw_rewards = scales_itself(settings)
        self._masks = masks and all(SPLITTER in _parameters(make) for make in settings.sub_agents)
        with settings.bindings():
            agents = [self._sub_agent(settings, index) for index in range(len(settings.sub_agents))]
            self.agent = settings.mixture(agents=agents)
        if not isinstance(self.agent, MixtureAgent):
            raise UserError(
                f"TableExperiment.mixture cannot be {type(self.agent).__name__}: give "
                "@AdaptiveMixtureAgent, @RoutedExp3MixtureAgent or @RoutedStaticMixtureAgent."
            )
        self.agent.initialize()
        self.decider = functools.cache(lambda greedy: Decider(self, greedy, settings.serving_floor))
        self._predicted = traced(self._rewards, self.specs[0])
        self._proposals, self._preferences = (
            {each: traced(functools.partial(function, each), *self.specs) for each in (False, True)}
            for function in (self._propose, self._prefer)
        )

    @property
    def parts(self) -> dict[str, Any]:
        """The trackables by name. The mixer's state fits only these sub-agents in this order."""
        mixer = f"{type(self.agent).__name__} of {', '.join(self.agent.sub_agents)}"
        return {**self.agent.sub_agents, mixer: self.agent}

    @functools.cached_property
    def acting_variables(self) -> list[tf.Variable]:
        """Those that the two policies read, which an export holds."""
        both = [*self.agent.policy.variables(), *self.agent.collect_policy.variables()]
        return list({variable.ref(): variable for variable in both}.values())

    @property
    def predicts_rewards(self) -> bool:
        return any(isinstance(agent, RewardModel) for agent in self.agent.sub_agents.values())

    def trust(self) -> dict[str, float]:
        """Each sub-agent's probability of making the next decision."""
        probabilities = self.agent.mixture_probabilities().numpy().tolist()
        return dict(zip(self.agent.sub_agents, probabilities, strict=True))

    def most_trusted_model(self) -> str:
        """The name of the sub-agent whose predictions `rewards` gives."""
        models = (
            name for name, agent in self.agent.sub_agents.items() if isinstance(agent, RewardModel)
        )
        return max(models, key=self.trust().__getitem__)

    def trainer(self, mixture: Component) -> MultiComponentAgentTrainer:
        """Trains the mixture so, and its sub-agents' other components on their own clocks."""
        stated = MultiComponentAgentTrainer(intervals=None).components(self.agent)
        others = {
            k: c for k, c in stated.items() if component_name(k) not in (WHOLE_AGENT, MIXTURE)
        }
        return MultiComponentAgentTrainer({MIXTURE: mixture, **others})

    def check_restored(self) -> None:
        for agent in self.agent.sub_agents.values():
            if isinstance(agent, RidgeBanditAgent):
                agent.check_restored()

    def describe_features(self, groups: np.ndarray) -> None:
        for agent in self.agent.sub_agents.values():
            if isinstance(agent, SelfScaling):
                agent.describe_features(groups)

    def time_step(self, features: Any, legal: tf.Tensor | None = None) -> TimeStep:
        """With no `legal`, the live arms are."""
        features = self._padded(features)
        if not self._masks:
            return first_step(features)
        if legal is None:
            legal = tf.tile(self._arms.legal[None], [tf.shape(features)[0], 1])
        return first_step(features)._replace(observation=(features, tf.cast(legal, tf.int32)))

    def propose(self, features: Any, legal: Any, seed: Any, greedy: bool) -> tuple[Any, Any]:
        return self._proposals[greedy](features, legal, seed), self.agent.mixture_probabilities()

    def prefer(self, features: Any, legal: Any, seed: Any, greedy: bool) -> tuple[Any, Any]:
        return self._preferences[greedy](features, legal, seed), self.agent.mixture_probabilities()

    def rewards(self, features: Any) -> tf.Tensor:
        return self._predicted(features)

    def advise(self, features: Any, legal: Any, seed: Any) -> Proposals:
        greedy, exploring = (self._proposals[each](features, legal, seed) for each in (True, False))
        probabilities = self.agent.mixture_probabilities()
        return Proposals(greedy, exploring, probabilities, self.rewards(features))

    def _padded(self, features: tf.Tensor) -> tf.Tensor:
        if features.shape[1] == self.width:
            return features
        features = tf.pad(features, [[0, 0], [0, self.width - tf.shape(features)[1]]])
        return tf.ensure_shape(features, [None, self.width])

    def _sub_agent(self, settings: BanditSettings, index: int) -> Any:
        make, (required, offered) = settings.sub_agents[index], self._arguments()
        offered["seed"] = settings.key(BUILDING, index)
        return make(**required, **{key: offered[key] for key in offered.keys() & _parameters(make)})

    def _arguments(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Those that every sub-agent is made with, and those that it gets if it names them."""
        count, offered = len(self._arms.names), dict[str, Any]()
        observation: Any = tf.TensorSpec([self.width])
        if self._arms.features is not None:
            offered["arm_features"] = self._arms.features
        if self._masks:
            observation = (observation, BoundedTensorSpec([count], tf.int32, 0, 1))
            offered[SPLITTER] = tuple
        action = BoundedTensorSpec((), tf.int32, 0, count - 1)
        return {"time_step_spec": time_step_spec(observation), "action_spec": action}, offered

    def _prefer(self, greedy: bool, features: Any, legal: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        @functools.cache
        def by_proposals() -> tf.Tensor:
            return proposal_first(
                self._proposals[greedy](features, legal, seed), self.rewards(features)
            )

        observation, scores = self.time_step(features, legal).observation, []
        for index, agent in enumerate(self.agent.sub_agents.values()):
            if isinstance(policy := agent.policy if greedy else agent.collect_policy, ScorePolicy):
                scores.append(policy.scores(observation, seeding.derive(seed, index)))
            else:
                scores.append(by_proposals()[:, index])
        return tf.stack(scores, axis=1)

    def _propose(
        self, greedy: bool, features: tf.Tensor, legal: tf.Tensor, seed: tf.Tensor
    ) -> tf.Tensor:
        policy = self.agent.policy if greedy else self.agent.collect_policy
        steps = policy.proposals(self.time_step(features, legal), seed)
        proposals = tf.stack([step.action for step in steps], axis=1)
        if self._masks:
            return proposals
        allowed = tf.gather(legal, proposals, batch_dims=1)

        def mended() -> tf.Tensor:
            """Sub-agents that cannot be told what is legal fall back on the best arm that is."""
            scores = tf.where(legal, self.rewards(features), tf.float64.min)
            return tf.where(allowed, proposals, tf.argmax(scores, 1, tf.int32)[:, None])

        return tf.cond(tf.reduce_all(allowed), lambda: proposals, mended)

    def _rewards(self, features: tf.Tensor) -> tf.Tensor:
        """`[B, A]` float64 predictions of the most trusted reward model; 0 if there is none."""
        agents, observation = self.agent.sub_agents.values(), self.time_step(features).observation
        models = {i: agent for i, agent in enumerate(agents) if isinstance(agent, RewardModel)}
        if not models:
            return tf.zeros([tf.shape(features)[0], len(self._arms.names)], tf.float64)
        best = tf.argmax(tf.gather(self.agent.mixture_probabilities(), list(models)))
        each = [
            tf.cast(model.predicted_rewards(observation), tf.float64) for model in models.values()
        ]
        return tf.gather(tf.stack(each), best)


def specs(arms: int) -> tuple[Any, ...]:
    """Those of a `Proposer`."""
    legal = tf.TensorSpec([None, arms], tf.bool)
    return tf.TensorSpec([None, None]), legal, tf.TensorSpec([2], tf.int32)


def scales_itself(settings: BanditSettings) -> bool:
    """Whether every sub-agent takes raw rewards, and is not slowed by unused features."""
    made = map(unwrapped, settings.sub_agents)
    return all(isinstance(make, type) and issubclass(make, SelfScaling) for make in made)


def first_step(features: tf.Tensor) -> TimeStep:
    zeros = tf.zeros_like(features[:, 0])
    return TimeStep(tf.zeros_like(zeros, tf.int32) + StepType.FIRST, zeros, zeros + 1, features)


def unwrapped(make: Callable[..., Any]) -> Callable[..., Any]:
    return make.func if isinstance(make, functools.partial) else make


def _parameters(make: Callable[..., Any]) -> set[str]:
    """Those that a factory names and leaves open. gin hides a class's behind a metaclass."""
    function: Any = unwrapped(make)
    named = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    return set(named.parameters) - set(make.keywords if isinstance(make, functools.partial) else ())
