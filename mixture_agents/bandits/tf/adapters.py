"""Turns the factories of TF-Agents agents into the settings that a `Bandit` runs."""

from collections.abc import Sequence

import gin
import numpy as np

from mixture_agents.bandits.models.sub_agents import SubAgent
from mixture_agents.bandits.settings import BUILDING, BanditSettings, derived_key
from mixture_agents.bandits.storage.gin_text import OWN
from mixture_agents.bandits.tf import agents, factories, mixers, stock, stock_graphs
from mixture_agents.bandits.tf.factories import Factory
from mixture_agents.data.table_format import LogColumns, TableFormat
from mixture_agents.mixture.mixers import Mixer, Roles, distinct_names
from mixture_agents.mixture.tf import capabilities
from mixture_agents.mixture.tf.adaptive import AdaptiveMixtureAgent
from mixture_agents.mixture.tf.agent import StaticMixtureAgent
from mixture_agents.mixture.tf.exp3 import Exp3MixtureAgent
from mixture_agents.mixture.tf.predictive import PredictiveMixtureAgent
from multi_component.harness.settings import Problem, RunSettings

_OUR_MIXTURES = (StaticMixtureAgent, Exp3MixtureAgent, AdaptiveMixtureAgent, PredictiveMixtureAgent)
_OUR_AGENTS = (
    agents.ContextFreeBanditAgent,
    agents.PooledLinearBanditAgent,
    agents.BoostedTreesBanditAgent,
    agents.KernelBanditAgent,
)


def settings_of(text: str) -> BanditSettings:
    """Reads a run's `config.gin`. Its bindings apply only while its agents are built."""
    with factories.applied(text):
        bound, seed, problem = gin.get_bindings("TableExperiment"), RunSettings().seed, Problem()
        form, names = TableFormat(), LogColumns(problem.action, problem.reward, problem.propensity)
    indices = range(len(bound["sub_agents"]))
    own = [sub_agent(factories.of_config(text, index), seed, index) for index in indices]
    mixing = mixer(factories.of_config(text, None), own)
    rest = {name: bound[name] for name in OWN if name in bound}
    return BanditSettings(seed, form, own, mixing, names, unit=problem.unit, **rest)


def sub_agent(factory: Factory, seed: int, index: int) -> SubAgent:
    """Builds a small one to see what it is.

    Ours then run in NumPy, unless they are of a subclass or have `arm_features` of their own.
    """
    if factory.makes_settings:
        return factory({})
    features = factory.arm_features
    arms = np.zeros((2 if features is None else len(features), 0))
    agent = stock_graphs.build(factory, derived_key(seed, BUILDING, index), arms, width=1)
    if type(agent) in _OUR_AGENTS and features is None:
        return agent.settings
    capabilities.refuse_episodic(agent, agent.name)
    [off_policy], [predicts], [costly], *_ = capabilities.roles([agent])
    scheduled = capabilities.scheduled(agent).items()
    return stock.StockSubAgent(
        name=agent.name,
        factory=factory,
        off_policy=off_policy,
        predicts=predicts,
        costly=costly,
        scheduled={name: agent.components[own].interval or 1 for name, own in scheduled},
    )


def mixer(factory: Factory, sub_agents: Sequence[SubAgent]) -> Mixer:
    names = distinct_names([each.title for each in sub_agents])
    roles = Roles(*zip(*((s.off_policy, s.predicts, s.costly) for s in sub_agents), strict=True))
    mixture = mixers.mixture_of_stand_ins(factory, names, roles)
    if type(mixture) in _OUR_MIXTURES and getattr(mixture, "_scalarize", None) is None:
        return mixture.mixer
    return mixers.OwnMixer(
        factory=factory,
        class_name=type(mixture).__name__,
        names=names,
        roles=roles,
        share_rows=mixture.share_rows,
        exploration_floor=mixture.exploration_floor,
    )
