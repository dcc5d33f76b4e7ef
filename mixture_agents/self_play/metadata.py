"""What a self-play run stores about itself. Reading it leaves gin's settings alone."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tf_agents.specs import tensor_spec
from tf_agents.trajectories import time_step_spec

from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.games.teams import Behaviour, Roster
from multi_component.environments.spaces import spec_of
from multi_component.episodes import assembly
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory


@dataclasses.dataclass(frozen=True)
class SelfPlayMetadata:
    """The run's record. Its fields' names, and those of `Game`, are the stored JSON keys.

    `cooperative` is stored beside `game`, and is missing from runs that are older than it.

    Attributes:
      game: The game that the run learns.
      specs: A description of each behaviour's specs. Games with equal ones can share bots.
      horizon: The steps that annealing spans.
      demonstrations: Whether the run started from some.
    """

    game: Game
    specs: list[str]
    horizon: int
    demonstrations: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "SelfPlayMetadata":
        game = Game(**stored["game"], cooperative=stored.get("cooperative", False))
        return cls(game, stored["specs"], stored["horizon"])

    @classmethod
    def of_run(cls, run: RunDirectory) -> "SelfPlayMetadata":
        """Reads a run's record, and refuses a run of another kind."""
        stored = run.metadata()
        if "game" not in stored:
            raise UserError(f"{run.root} holds a run of {stored['experiment']}, not of self-play.")
        return cls.from_json(stored)

    def to_json(self) -> dict[str, Any]:
        stored = dataclasses.asdict(self)
        return stored | {"cooperative": stored["game"].pop("cooperative")}

    def check_fit(self, roster: Roster, run: object = "The run") -> None:
        """Refuses a game that the run's bots cannot play. `run` names the run in the message."""
        if self.specs != (offered := describe_specs(roster)):
            raise UserError(
                f"{run} has {'; '.join(self.specs)}, and the game has {'; '.join(offered)}."
            )


def specs_of(behaviour: Behaviour) -> tuple[Any, Any]:
    """Returns the behaviour's time step spec and action spec."""
    observation, action = spec_of(behaviour.observation_space), spec_of(behaviour.action_space)
    return tensor_spec.from_spec((time_step_spec(observation), action))


def describe_specs(roster: Roster) -> list[str]:
    specs = map(specs_of, roster.behaviours)
    return [assembly.describe(time_step.observation, action) for time_step, action in specs]
