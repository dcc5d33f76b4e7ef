"""Hands a trained run to OpenSpiel. This module imports without it."""

from pathlib import Path
from typing import Any

import gin

from mixture_agents.self_play.bots.bot import load_bots
from mixture_agents.self_play.metadata import SelfPlayMetadata
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory


@gin.configurable(module="mixture_agents")
def load_openspiel_policy(root_dir: str | Path) -> Any:
    """Loads a self-play run's bot as an OpenSpiel policy, which plays every seat.

    Args:
      root_dir: The directory of a run that learnt an `openspiel:` game.

    Returns:
      An `open_spiel.python.policy.Policy`, whose `game` is the one that was learnt. A greedy bot
      gives one move all the probability.

    Raises:
      ValueError: If the folder holds no self-play run, the run has no export yet, its game is not
        OpenSpiel's, or OpenSpiel is not installed.

    Example:
      >>> import mixture_agents
      >>> _ = mixture_agents.train(
      ...     "runs/kuhn", gin_file="self_play_poker.gin", env="openspiel:kuhn_poker", steps=1
      ... )
      >>> policy = mixture_agents.load_openspiel_policy("runs/kuhn")
      >>> state = policy.game.new_initial_state().child(0).child(1)  # The cards are dealt.
      >>> sorted(policy.action_probabilities(state))
      [0, 1]
    """
    run = RunDirectory(root_dir)
    source = SelfPlayMetadata.of_run(run).game
    if source.library != "openspiel":
        raise UserError(f"{run.root} learnt {source.name}, which is not one of OpenSpiel's games.")
    games = source.open(1, 0)
    from mixture_agents.self_play.bots.exploitability import BotPolicy

    return BotPolicy(games, load_bots(run.exported(), games.roster))
