"""Scores bots: against random play during a run, and for `mixture-eval` against any opponent."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.self_play.bots import matches, players
from mixture_agents.self_play.bots.bot import Bot, load_bots
from mixture_agents.self_play.bots.players import Player
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.metadata import SelfPlayMetadata
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

_BATCH = 50
_EVALUATION_STREAM = 2  # Keeps its games apart from those of training.
_DEFAULT_GAMES, _DEFAULT_SIMULATIONS, _MOST_SIMULATIONS = 1000, 100, 1_000_000
_OPENING_MOVES = 2
# The most histories for exact exploitability: they admit Leduc poker, and tic-tac-toe.
_SMALL_DURING_A_RUN, _SMALL = 20_000, 1_000_000


def evaluate_during_run(game: Game, bots: Sequence[Bot], count: int, seed: int) -> dict[str, float]:
    """Returns the metrics of one evaluation. Every evaluation plays the same starts."""
    scores = _score(game, bots, "random", count, seed, _SMALL_DURING_A_RUN)
    names = {
        "score": "eval_score",
        "eval_return": "eval_return",
        "exploitability": "exploitability",
    }
    return {name: scores[key] for key, name in names.items() if key in scores}


def evaluate_export(
    game: Game,
    metadata: SelfPlayMetadata,
    export: Path,
    opponent: str | None,
    count: int | None,
    seed: int,
) -> dict[str, Any]:
    """Returns what `mixture-eval` prints."""
    with contextlib.closing(game.open(1, 0)) as probe:
        metadata.check_fit(probe.roster)
    bots = load_bots(export, probe.roster)
    return _score(game, bots, opponent or "random", count or _DEFAULT_GAMES, seed, _SMALL)


def _score(
    game: Game, bots: Sequence[Bot], opponent: str, count: int, seed: int, histories: int
) -> dict[str, Any]:
    generator = np.random.default_rng([seed, _EVALUATION_STREAM])
    with contextlib.closing(game.open(min(count, _BATCH), [seed, _EVALUATION_STREAM, 0])) as games:
        player = players.bot_player(bots, games, generator)
        other, other_samples = _opponent(game, games, opponent, generator)
        conditions: dict[str, Any] = {"opponent": opponent}
        if not (other_samples or any(bot.samples for bot in bots)):
            # Two greedy bots would repeat one game from each seat, and give a false interval.
            random = players.random_player(games, generator)
            player = players.with_random_opening(player, random, _OPENING_MOVES)
            other = players.with_random_opening(other, random, _OPENING_MOVES)
            conditions["random_opening_moves"] = _OPENING_MOVES
        scores = matches.summarise(matches.play(games, player, other, matches.alternating(count)))
        if game.library == "openspiel":
            from mixture_agents.self_play.bots import exploitability

            policy = exploitability.BotPolicy(games, bots)
            if exploitability.is_small(policy.game, histories):
                scores["exploitability"] = exploitability.exploitability(policy)
    return conditions | scores


def _opponent(
    game: Game, games: GameBatch, opponent: str, generator: np.random.Generator
) -> tuple[Player, bool]:
    """Returns the player that `opponent` names, and whether its games vary."""
    kind, colon, simulations = opponent.strip().lower().partition(":")
    if kind == "random" and not colon:
        return players.random_player(games, generator), True
    if kind == "mcts":
        simulations = simulations.strip() if colon else str(_DEFAULT_SIMULATIONS)
        if not simulations.isdecimal() or not 2 <= int(simulations) <= _MOST_SIMULATIONS:
            raise UserError(f"mcts:N takes 2 to {_MOST_SIMULATIONS:,} simulations; got {opponent}.")
        return players.search_player(games, int(simulations), generator), True
    run = RunDirectory(opponent)
    if not run.is_run:
        raise UserError(f"--opponent is random, mcts, mcts:N or a run; {opponent} is none of them.")
    metadata = SelfPlayMetadata.of_run(run)
    theirs = metadata.game
    if theirs.library == game.library == "openspiel" and _short(theirs) != _short(game):
        raise UserError(f"{run.root} learnt {theirs.name}, and this run {game.name}.")
    metadata.check_fit(games.roster, run.root)
    other = load_bots(run.exported(), games.roster)
    return players.bot_player(other, games, generator), any(bot.samples for bot in other)


def _short(game: Game) -> str:
    return game.title.partition("(")[0]
