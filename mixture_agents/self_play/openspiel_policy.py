"""Hands a trained run to OpenSpiel. This module imports without it."""

from pathlib import Path
from typing import Any

import gin

from mixture_agents.self_play.bots.bot import load_bots
from mixture_agents.self_play.bots.levels import Levels
from mixture_agents.self_play.level import Level
from mixture_agents.self_play.metadata import SelfPlayMetadata
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory


@gin.configurable(module="mixture_agents")
def load_openspiel_policy(root_dir: str | Path, simulations: int = 0) -> Any:
    """Loads a self-play run's bot as an OpenSpiel policy, which plays every seat.

    Args:
      root_dir: The directory of a run that learnt an `openspiel:` game.
      simulations: Those of a search before each move, in a turn-based game that hides nothing.
        The search is guided by the networks in the run's newest checkpoint.

    Returns:
      An `open_spiel.python.policy.Policy`, whose `game` is the one that was learnt. A greedy bot,
      or one that searches, gives one move all the probability.

    Raises:
      ValueError: If the folder holds no self-play run, the run has no export yet, its game is not
        OpenSpiel's or cannot be searched, or OpenSpiel is not installed.

    Example:
      >>> import mixture_agents
      >>> _ = mixture_agents.train(
      ...     "runs/kuhn", gin_file="self_play.gin", env="openspiel:kuhn_poker", steps=1
      ... )
      >>> policy = mixture_agents.load_openspiel_policy("runs/kuhn")
      >>> state = policy.game.new_initial_state().child(0).child(1)  # The cards are dealt.
      >>> sorted(policy.action_probabilities(state))
      [0, 1]
    """
    run, level = RunDirectory(root_dir), Level(simulations=simulations)
    source = SelfPlayMetadata.of_run(run).game
    if source.library != "openspiel":
        raise UserError(f"{run.root} learnt {source.name}, which is not one of OpenSpiel's games.")
    games = source.open(1, 0)
    from mixture_agents.self_play.bots.exploitability import BotPolicy
    from mixture_agents.self_play.search.open_spiel import SearchPolicy

    if simulations:
        return SearchPolicy(games, Levels(run).guides(level), simulations)
    return BotPolicy(games, load_bots(run.exported(), games.roster))
