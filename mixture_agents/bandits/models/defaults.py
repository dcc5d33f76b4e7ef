"""The default mixture, which `gin_configs/mixture.gin` states too."""

import functools

from mixture_agents.bandits.models import agents
from mixture_agents.mixture.predictive import PredictiveMixtureAgent

SUB_AGENTS = (
    functools.partial(agents.ContextFreeBanditAgent, name="context_free"),
    functools.partial(agents.PooledLinearBanditAgent, name="linear"),
    functools.partial(agents.PooledLinearBanditAgent, name="forgetting", forgets=True),
    functools.partial(agents.BoostedTreesBanditAgent, name="trees"),
    functools.partial(agents.KernelBanditAgent, name="kernel"),
)
MIXTURE = PredictiveMixtureAgent
