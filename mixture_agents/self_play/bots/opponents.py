"""Turns the name of an opponent into a player."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixture_agents.self_play.bots import players
from mixture_agents.self_play.bots.bot import Bot, load_bots
from mixture_agents.self_play.bots.players import Player, Watch
from mixture_agents.self_play.bots.scripts import script_player
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.metadata import SelfPlayMetadata
from mixture_agents.self_play.opponent_names import parse_opponent
from mixture_agents.self_play.search.players import playout_player
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory


class Contestant(NamedTuple):
    """A player, whether it varies its moves (None if unknown), and the bots that it follows."""

    player: Player
    varies: bool | None
    bots: Sequence[Bot] = ()
    watch: Watch | None = None  # Is told how its matches go.


def find(name: str, game: Game, games: GameBatch, generator: np.random.Generator) -> Contestant:
    kind, count = parse_opponent(name)
    if kind == "random":
        return Contestant(players.random_player(games, generator), True)
    if kind == "mcts":
        native = game.library == "openspiel" and players.openspiel_mcts(games, count, generator)
        return Contestant(native or playout_player(games, count, generator), True)
    if kind == "script":
        return Contestant(script_player(name, game, games, generator), None)
    if kind != "run":
        raise UserError(f"{name} has to be trained, so it cannot be a fixed opponent or a level.")
    run = RunDirectory(name)
    metadata = SelfPlayMetadata.of_run(run)
    theirs = metadata.game
    if theirs.library == game.library == "openspiel" and _short(theirs) != _short(game):
        raise UserError(f"{run.root} learnt {theirs.name}, and this run {game.name}.")
    metadata.check_fit(games.roster, run.root)
    return of_bots(load_bots(run.exported(), games.roster), games, generator)


def of_bots(bots: Sequence[Bot], games: GameBatch, generator: np.random.Generator) -> Contestant:
    return Contestant(
        players.bot_player(bots, games, generator), any(b.samples for b in bots), bots
    )


def _short(game: Game) -> str:
    return game.title.partition("(")[0]
