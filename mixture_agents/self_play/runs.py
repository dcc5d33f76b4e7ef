"""What a finished run says of its game. Reading it leaves gin's settings alone."""

from collections.abc import Mapping
from typing import Any

from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.games.teams import Layout
from mixture_agents.self_play.learner import specs_of
from multi_component.episodes import assembly
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory


def stored_game(run: RunDirectory) -> Game:
    metadata = run.metadata()
    if "game" not in metadata:
        raise UserError(f"{run.root} holds a run of {metadata['experiment']}, not of self-play.")
    return Game(**metadata["game"])


def describe(layout: Layout) -> list[str]:
    """Each behaviour's specs. Games that are described alike can share bots."""
    specs = map(specs_of, layout.behaviours)
    return [assembly.describe(time_step.observation, action) for time_step, action in specs]


def check_fit(metadata: Mapping[str, Any], layout: Layout, run: object = "The run") -> None:
    """Refuses a game that the run's bots cannot play."""
    if metadata["specs"] != (offered := describe(layout)):
        raise UserError(
            f"{run} has {'; '.join(metadata['specs'])}, and the game has {'; '.join(offered)}."
        )
