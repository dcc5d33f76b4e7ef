"""Importing this module registers every gin name of both packages, and the stock bandits'.

The light install has only those that a bandit of our own sub-agents needs.
"""

import importlib

import mixture_agents
from mixture_agents.bandits import experiment, light, stacked  # noqa: F401
from multi_component import installs

if installs.is_full():
    for _module in ("bandits.tf.neural", "self_play.experiment"):
        importlib.import_module(f"mixture_agents.{_module}")
    importlib.import_module("multi_component.configurables")
    for _name in mixture_agents.__all__:
        getattr(mixture_agents, _name)
else:
    light.register()
