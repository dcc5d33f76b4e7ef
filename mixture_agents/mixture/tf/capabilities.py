"""What a sub-agent may declare to a mixture, beyond TF-Agents' interface."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol, runtime_checkable

import tensorflow as tf
from tf_agents.agents import PPOAgent, ReinforceAgent, TFAgent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.bandits import agents as stock

from mixture_agents.mixture.mixers import Roles
from multi_component.agent import is_compilable
from multi_component.errors import UserError
from multi_component.schedule import component_name
from multi_component.trainer import reads_episodes, stated_components

# These fit a model of the reward, so they can learn from an action that another agent chose.
_STOCK_OFF_POLICY = (
    stock.bernoulli_thompson_sampling_agent.BernoulliThompsonSamplingAgent,
    stock.greedy_multi_objective_neural_agent.GreedyMultiObjectiveNeuralAgent,
    stock.greedy_reward_prediction_agent.GreedyRewardPredictionAgent,
    stock.linear_bandit_agent.LinearBanditAgent,
    stock.neural_linucb_agent.NeuralLinUCBAgent,
)


@runtime_checkable
class RewardModel(Protocol):
    """An agent that predicts each arm's reward."""

    def predicted_rewards(self, observation: Any) -> tf.Tensor:
        """`[B, A]` expected rewards, in the rewards' units."""


@runtime_checkable
class OffPolicy(Protocol):
    """An agent that can learn from actions that it did not choose, if it sets `off_policy`."""

    off_policy: bool


@runtime_checkable
class MasksRows(Protocol):
    """An agent on which rows of weight 0 have no effect, if it sets `masks_rows`."""

    masks_rows: bool


@runtime_checkable
class Costly(Protocol):
    """An agent that is worth skipping while it is rarely chosen, if it sets `costly`."""

    costly: bool


@runtime_checkable
class OwnClock(Protocol):
    """A `MultiComponentAgent` whose `scheduled_components` need no experience.

    A mixture offers them to the scheduler, and trains the other components with its own.
    """

    scheduled_components: Collection[Any]


def roles(agents: Sequence[Any]) -> Roles:
    predicts = tuple(isinstance(agent, RewardModel) for agent in agents)
    return Roles(tuple(map(is_off_policy, agents)), predicts, tuple(map(is_costly, agents)))


def is_off_policy(agent: Any) -> bool:
    """What the agent declares, or else whether it is one of TF-Agents' reward models."""
    if isinstance(agent, OffPolicy):
        return agent.off_policy is True
    return isinstance(agent, _STOCK_OFF_POLICY)


def masks_rows(agent: Any) -> bool:
    """Whether rows of weight 0 have no effect, which a compilable agent promises too."""
    return is_compilable(agent) or (isinstance(agent, MasksRows) and agent.masks_rows is True)


def is_costly(agent: Any) -> bool:
    """Whether the agent declares that it is costly."""
    return isinstance(agent, Costly) and agent.costly is True


def scheduled(agent: Any) -> dict[str, Any]:
    """By name, its components that have a clock of their own."""
    own = agent.scheduled_components if isinstance(agent, OwnClock) else ()
    return {component_name(component): component for component in own}


def train_unscheduled(agent: Any, experience: Any, weights: Any) -> LossInfo:
    """Trains all of an agent but those components."""
    if not scheduled(agent):
        return agent.train(experience, weights)
    others = [own for own in agent.components if own not in agent.scheduled_components]
    losses = [agent.train(experience, weights, component_id=own).loss for own in others]
    return LossInfo(sum((loss for loss in losses if loss is not None), tf.zeros([])), ())


def refuse_episodic(agent: Any, name: str) -> None:
    """Such an agent learns from the step after a decision, which a mixture does not hand on."""
    components = stated_components(agent) if issubclass(type(agent), TFAgent) else {}
    if isinstance(agent, PPOAgent | ReinforceAgent) or any(
        map(reads_episodes, components.values())
    ):
        raise UserError(
            f"{name} learns from episodes, and this mixture hands out single decisions: "
            "use PortfolioAgent."
        )
