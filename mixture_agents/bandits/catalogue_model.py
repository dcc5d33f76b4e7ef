"""A mixture for a catalogue: requests bring their candidates, and no size depends on the arms."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import TimeStep, time_step_spec

from mixture_agents.bandits import model
from mixture_agents.bandits.model import MixtureModel
from mixture_agents.bandits.models.capabilities import PerArm
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.data.table_format import MAX_ARMS, MAX_ITEMS
from mixture_agents.mixture.adaptive import AdaptiveMixtureAgent
from multi_component.errors import UserError

# From here on, a model for each arm is slow, and has too few rows of each to learn from.
MANY_ARMS = 200
SPECS = (
    PerArm(
        tf.TensorSpec([None] * 2), tf.TensorSpec([None] * 3), tf.TensorSpec([None] * 2, tf.int64)
    ),
    tf.TensorSpec([None] * 2, tf.bool),
    tf.TensorSpec([2], tf.int32),
)


class CatalogueModel(MixtureModel):
    """`features` are `PerArm`. It has only the sub-agents that take candidates."""

    def __init__(self, settings: BanditSettings, width: int) -> None:
        check_takes_candidates(settings)
        kept = list(filter(takes_candidates, settings.sub_agents))
        self.width, self.specs = width, SPECS
        self._assemble(dataclasses.replace(settings, sub_agents=kept), masks=True)

    def retire(self, keys: np.ndarray) -> None:
        for agent in self.agent.sub_agents.values():
            agent.retire(keys)

    def time_step(self, features: Any, legal: tf.Tensor | None = None) -> TimeStep:
        context = self._padded(features.context)
        mask = tf.ones_like(features.key, tf.int32) if legal is None else tf.cast(legal, tf.int32)
        observation = features._replace(context=context), mask
        return model.first_step(context)._replace(observation=observation)

    def _arguments(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arms = tf.TensorSpec([None, None]), tf.TensorSpec([None], tf.int64)
        observation = PerArm(tf.TensorSpec([self.width]), *arms), tf.TensorSpec([None], tf.int32)
        specs = {
            "time_step_spec": time_step_spec(observation),
            "action_spec": BoundedTensorSpec((), tf.int32, 0, MAX_ITEMS - 1),
        }
        return specs, {model.SPLITTER: tuple}


def takes_candidates(make: Callable[..., Any]) -> bool:
    return getattr(model.unwrapped(make), "takes_candidates", False) is True


def check_takes_candidates(settings: BanditSettings) -> None:
    if not any(map(takes_candidates, settings.sub_agents)):
        raise UserError(
            f"None of the sub-agents can take candidates, or over {MAX_ARMS:,} arms: start a new "
            "run with the default ones, or add PooledLinearBanditAgent to them."
        )


def most_arms(settings: BanditSettings, has_learnt: bool) -> int:
    """Past these a run takes a catalogue. It does so early only if nothing is lost by it."""
    mixture = model.unwrapped(settings.mixture)
    is_any_size = isinstance(mixture, type) and issubclass(mixture, AdaptiveMixtureAgent)
    is_ours = model.scales_itself(settings) and any(map(takes_candidates, settings.sub_agents))
    return MANY_ARMS if is_ours and is_any_size and not has_learnt else MAX_ARMS


def left_out(settings: BanditSettings) -> list[str]:
    """The names of the sub-agents that a catalogue does without."""
    return [_name(make) for make in settings.sub_agents if not takes_candidates(make)]


def describe(settings: BanditSettings, items: int) -> str:
    line = (
        f"A catalogue of {items:,} items, and any candidates: the sub-agents' weights are shared."
    )
    if names := left_out(settings):
        line += f" Left out, since they need a model for each arm: {', '.join(names)}."
    return line


def _name(make: Callable[..., Any]) -> str:
    return getattr(model.unwrapped(make), "__name__", "one of your own")
