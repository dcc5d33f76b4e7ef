"""The gin names of the light install, with which it reads the same settings as the full one."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import gin

from mixture_agents.bandits.models import sub_agents
from mixture_agents.mixture import mixers
from multi_component import installs
from multi_component.errors import UserError

# The shipped files and a bandit's `config.gin` bind these, whether or not the run uses them.
_STAND_INS = (
    "AgentComponent",
    "ConsumeExperience",
    "MultiComponentAgent",
    "MultiComponentAgentTrainer",
    "RidgeBanditAgent",
    "RoutedMixtureAgent",
    "RoutedMixturePolicy",
    "SampleExperience",
    "TFTrainingScheduler",
    "TFUniformReplayBuffer",
    "TrainingDefinition",
    "tf_agents.EnvironmentSteps",
    "py_metrics.EnvironmentSteps",  # Or gin would shorten the other, which the full install needs.
)
# Arguments of the TF-Agents classes alone, which do nothing while they are None.
_NEEDING_TENSORFLOW = (
    "arm_features",
    "observation_and_action_constraint_splitter",
    "scalarize",
    "variable_collection",
)
_WITH_NO_EFFECT = ("name", "emit_propensity")  # On a mixer in a `Bandit`.


def register() -> None:
    """Our sub-agents' and mixers' names then make their settings, and not TF-Agents classes."""
    kinds = [k for k in (*sub_agents.KINDS, *mixers.MIXERS) if k is not mixers.PredictiveMixer]
    stacked = (sub_agents.Blend, sub_agents.Hashed)  # Both installs have these.
    made = {kind: _register(kind.gin_name, _maker(kind)) for kind in kinds if kind not in stacked}

    def predictive(**own: Any) -> mixers.PredictiveMixer:
        """As its TF-Agents class does, it takes the adaptive mixer's bindings."""
        return mixers.PredictiveMixer(**dataclasses.asdict(made[mixers.AdaptiveMixer](**own)))

    _register(mixers.PredictiveMixer.gin_name, predictive)
    for name in _STAND_INS:
        _register(name, _stand_in(name))


def _register(name: str, make: Callable[..., Any]) -> Callable[..., Any]:
    module, _, name = name.rpartition(".")
    return gin.external_configurable(make, name, module or "mixture_agents")


def _maker(kind: Any) -> Callable[..., Any]:
    own = inspect.signature(kind).parameters

    def make(**settings: Any) -> Any:
        for key in settings.keys() - own.keys() - {*_WITH_NO_EFFECT}:
            if key not in _NEEDING_TENSORFLOW:
                raise UserError(f"{kind.gin_name} has no parameter named {key!r}.")
            if settings[key] is not None:
                installs.require_full(f"{kind.gin_name}.{key}")
        return kind(**{key: value for key, value in settings.items() if key in own})

    # gin writes these defaults into the run. A seed of None would not suit the full install.
    shown = [each for each in own.values() if each.default is not None]
    others = inspect.Parameter("others", inspect.Parameter.VAR_KEYWORD)
    make.__signature__ = inspect.Signature([*shown, others])  # type: ignore[attr-defined]
    return make


def _stand_in(name: str) -> Callable[..., Any]:
    return lambda **_: installs.require_full(name)
