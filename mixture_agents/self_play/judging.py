"""Scores bots: against random play during a run, and for `mixture-eval` against any opponent."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.self_play import bots, matches, players, runs
from mixture_agents.self_play.bots import Bot
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.games.source import Game
from mixture_agents.self_play.players import Player
from multi_component.errors import UserError
from multi_component.harness.run_directory import RunDirectory

_BATCH = 50
_EVALUATION_STREAM = 2  # Keeps its games apart from those of training.
_DEFAULT_GAMES, _DEFAULT_SIMULATIONS, _MOST_SIMULATIONS = 1000, 100, 1_000_000
_OPENING_MOVES = 2
# Histories. The first admits Leduc poker, and the second tic-tac-toe.
_SMALL_DURING_A_RUN, _SMALL = 20_000, 1_000_000


def progress(game: Game, own: Sequence[Bot], count: int, seed: int) -> dict[str, float]:
    """The metrics of an evaluation. Each plays the same starts."""
    scores = _score(game, own, "random", count, seed, _SMALL_DURING_A_RUN)
    names = {
        "score": "eval_score",
        "eval_return": "eval_return",
        "exploitability": "exploitability",
    }
    return {name: scores[key] for key, name in names.items() if key in scores}


def judge(
    game: Game, metadata: Any, export: Path, opponent: str | None, count: int | None, seed: int
) -> dict[str, Any]:
    """What `mixture-eval` prints."""
    with contextlib.closing(game.open(1, 0)) as probe:
        runs.check_fit(metadata, probe.layout)
    own = bots.load_bots(export, probe.layout)
    return _score(game, own, opponent or "random", count or _DEFAULT_GAMES, seed, _SMALL)


def _score(
    game: Game, own: Sequence[Bot], opponent: str, count: int, seed: int, histories: int
) -> dict[str, Any]:
    generator = np.random.default_rng([seed, _EVALUATION_STREAM])
    with contextlib.closing(game.open(min(count, _BATCH), [seed, _EVALUATION_STREAM, 0])) as games:
        hero = players.bot_player(own, games, generator)
        rival, rival_samples = _rival(game, games, opponent, generator)
        notes: dict[str, Any] = {"opponent": opponent}
        if not (rival_samples or any(bot.samples for bot in own)):
            # Two greedy bots would repeat one game from each seat, and the interval would lie.
            random = players.random_player(games, generator)
            hero = players.with_random_opening(hero, random, _OPENING_MOVES)
            rival = players.with_random_opening(rival, random, _OPENING_MOVES)
            notes["random_opening_moves"] = _OPENING_MOVES
        scores = matches.summarise(matches.play(games, hero, rival, matches.alternating(count)))
        if game.library == "openspiel":
            from mixture_agents.self_play import exploitability

            policy = exploitability.BotPolicy(games, own)
            if exploitability.is_small(policy.game, histories):
                scores["exploitability"] = exploitability.exploitability(policy)
    return notes | scores


def _rival(
    game: Game, games: GameBatch, opponent: str, generator: np.random.Generator
) -> tuple[Player, bool]:
    """The player that the text names, and whether its games vary."""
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
    theirs = runs.stored_game(run)
    if theirs.library == game.library == "openspiel" and _short(theirs) != _short(game):
        raise UserError(f"{run.root} learnt {theirs.name}, and this run {game.name}.")
    runs.check_fit(run.metadata(), games.layout, run.root)
    other = bots.load_bots(run.exported(), games.layout)
    return players.bot_player(other, games, generator), any(bot.samples for bot in other)


def _short(game: Game) -> str:
    return game.title.partition("(")[0]
