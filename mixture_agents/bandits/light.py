"""In the light install, the gin names of our sub-agents and mixers stand for their settings."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import gin

from mixture_agents.bandits.models import sub_agents
from mixture_agents.mixture import mixers


def register() -> None:
    made = {kind: _configurable(kind, kind) for kind in (*sub_agents.KINDS, *mixers.MIXERS[:-1])}

    def predictive(**own: Any) -> mixers.PredictiveMixer:
        """As its TF-Agents class does, it takes the adaptive mixer's bindings."""
        return mixers.PredictiveMixer(**dataclasses.asdict(made[mixers.AdaptiveMixer](**own)))

    _configurable(mixers.PredictiveMixer, predictive)


def _configurable(kind: Any, make: Callable[..., Any]) -> Callable[..., Any]:
    def configured(**settings: Any) -> Any:
        return make(**settings)

    configured.__signature__ = inspect.signature(make)  # type: ignore[attr-defined]
    return gin.external_configurable(configured, kind.gin_name, "mixture_agents")
