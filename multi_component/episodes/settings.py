"""What an episodic run is made of, and what it stores about itself."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import gin

from multi_component.errors import check_count


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class EpisodicSettings:
    """What an `EpisodicExperiment` is made of.

    Attributes:
      agent: Makes any `TFAgent` from `(time_step_spec, action_spec)`, and `clock` if it takes one.
      environment: Makes a TF-Agents or Gymnasium environment; None looks up the problem's id.
      num_environments: Episodes that run side by side.
      replay_steps: Rows kept for components that sample; by default a million, or 1 GiB.
      eval_episodes: Episodes in each evaluation during a run.
      eval_max_episode_steps: Where evaluation cuts an episode that has not ended.
      train_every_steps: Updates wait for the next multiple of this, and then all run, in order.
        That spreads the cost of calling a large compiled program.
    """

    agent: Any = None
    environment: Callable[..., Any] | None = None
    num_environments: int = 1
    replay_steps: int | None = None
    eval_episodes: int = 20
    eval_max_episode_steps: int = 10_000
    train_every_steps: int = 1

    def __post_init__(self) -> None:
        for name in (
            "num_environments",
            "eval_episodes",
            "eval_max_episode_steps",
            "train_every_steps",
        ):
            check_count(f"EpisodicSettings.{name}", getattr(self, name))
        if self.replay_steps is not None:
            check_count("EpisodicSettings.replay_steps", self.replay_steps)


@dataclasses.dataclass(frozen=True)
class EpisodicMetadata:
    """What an episodic run stores about itself. The fields' names are the stored JSON keys.

    Attributes:
      specs: The environment's observations and actions, as `assembly.describe` gives them.
      horizon: The environment steps that annealing spans.
      demonstrations: Whether the run started from some.
    """

    specs: str
    horizon: int
    demonstrations: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "EpisodicMetadata":
        return cls(stored["specs"], stored["horizon"])
