"""What `mixture-eval` does in a game with `--policy` or `--record`."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.self_play.bots import evaluation, moves, opponents
from mixture_agents.self_play.bots.opponents import Contestant
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.games.source import Game
from multi_component.harness.experiment import Setup


def score(
    game: Game,
    games: GameBatch,
    entrant: evaluation.Entrant | str,
    count: int,
    setup: Setup,
    record_path: Path | None,
) -> dict[str, Any]:
    """As `evaluation.score`. `entrant` may be a player's name, and its moves may be recorded."""
    own = functools.partial(opponents.find, entrant, game) if isinstance(entrant, str) else entrant
    play = functools.partial(evaluation.score, game, games)
    if not record_path:
        return play(own, setup.problem.opponent, count, setup.seed)
    with moves.recorded(record_path, games.roster, setup.log) as log:

        def noted(games: GameBatch, generator: np.random.Generator) -> Contestant:
            found = own(games, generator)
            return found._replace(player=log.noting(found.player), watch=log.watch)

        return play(noted, setup.problem.opponent, count, setup.seed)
