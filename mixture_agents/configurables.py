"""Importing this module registers every gin name of both packages, and the stock bandits'."""

import mixture_agents
import multi_component.configurables  # noqa: F401
from mixture_agents.bandits import experiment  # noqa: F401
from mixture_agents.bandits.models import neural  # noqa: F401
from mixture_agents.self_play import experiment as self_play_experiment  # noqa: F401

for _name in mixture_agents.__all__:
    getattr(mixture_agents, _name)
