"""Hands a trained run to OpenSpiel. This module imports without it."""

from pathlib import Path
from typing import Any

import gin

from mixture_agents.self_play import bots, runs
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory


@gin.configurable(module="mixture_agents")
def load_openspiel_policy(root_dir: str | Path) -> Any:
    """Returns the run's export as an `open_spiel.python.policy.Policy`, for every seat.

    Its `game` is the one that was learnt. A greedy export gives one move all the probability.
    """
    run = RunDirectory(root_dir)
    source = runs.stored_game(run)
    if source.library != "openspiel":
        raise UserError(f"{run.root} learnt {source.name}, which is not one of OpenSpiel's games.")
    games = source.open(1, 0)
    from mixture_agents.self_play.exploitability import BotPolicy

    return BotPolicy(games, bots.load_bots(run.exported(), games.layout))
