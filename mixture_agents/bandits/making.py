"""Turns the classes and functions that users give for sub-agents and mixers into settings."""

from collections.abc import Callable, Sequence
from typing import Any

from mixture_agents.bandits.models.sub_agents import DEFAULTS, SubAgent
from mixture_agents.mixture.mixers import Mixer, PredictiveMixer
from multi_component import installs
from multi_component.errors import UserError

Make = Callable[..., Any]
_MAKING_SETTINGS = ("mixture_agents.bandits.light", "mixture_agents.bandits.stacked")


def parts(sub_agents: Sequence[Make] | None, mixture: Make | None, seed: int) -> dict[str, Any]:
    """The fields `sub_agents` and `mixer` of `BanditSettings`. None stands for the default."""
    is_list = isinstance(sub_agents, list | tuple) and len(sub_agents) > 0
    is_sound = sub_agents is None or (is_list and all(map(callable, sub_agents)))
    if not is_sound or not (mixture is None or callable(mixture)):
        raise UserError(
            "sub_agents must be a list of classes or functions that make agents, and mixture "
            "must be one that makes the mixture. For their arguments, use functools.partial."
        )
    own = [_sub_agent(make, seed, index) for index, make in enumerate(sub_agents or ())] or DEFAULTS
    mixer = PredictiveMixer() if mixture is None else _mixer(mixture, own)
    return {"sub_agents": own, "mixer": mixer}


def _sub_agent(make: Make, seed: int, index: int) -> SubAgent:
    if not installs.is_full():
        return _in_light_install(make)
    from mixture_agents.bandits.tf import adapters, factories

    return adapters.sub_agent(factories.Factory(make), seed, index)


def _in_light_install(make: Make) -> Any:
    """There, our gin names stand for the settings themselves."""
    if getattr(make, "__module__", None) not in _MAKING_SETTINGS:
        installs.require_full("A sub-agent or a mixture that is a TF-Agents agent")
    return make()


def _mixer(make: Make, sub_agents: Sequence[SubAgent]) -> Mixer:
    if not installs.is_full():
        return _in_light_install(make)
    from mixture_agents.bandits.tf import adapters, factories

    return adapters.mixer(factories.Factory(make), sub_agents)
