"""Scores a bot in a match: against an opponent, or in a cooperative game with a partner."""

import collections
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixture_agents.self_play.bots import matches, opponents, players
from mixture_agents.self_play.bots.bot import Bot
from mixture_agents.self_play.bots.opponents import Contestant
from mixture_agents.self_play.bots.players import MoveRequest, Player
from mixture_agents.self_play.games.batch import GameBatch
from mixture_agents.self_play.games.source import Game

DEFAULT_GAMES = 1000
BATCH = 50
_EVALUATION_STREAM = 2  # Keeps its games apart from those of training.
_OPENING_MOVES, _TRIAL_GAMES = 2, 10
# The most histories for exact exploitability: they admit Leduc poker, and tic-tac-toe.
_SMALL_DURING_A_RUN, _SMALL = 20_000, 1_000_000

Entrant = Callable[[GameBatch, np.random.Generator], Contestant]
# Opens as many games as it is asked for, or fewer if the settings say so.
Opener = Callable[[int], contextlib.AbstractContextManager[GameBatch]]


def evaluate_during_run(
    game: Game, games: GameBatch, bots: Sequence[Bot], count: int, seed: int
) -> dict[str, float]:
    """Returns the metrics of one evaluation. Every evaluation plays the same starts."""
    entrant = functools.partial(opponents.of_bots, bots)
    scores = score(game, games, entrant, None, count, seed, _SMALL_DURING_A_RUN)
    kept = [
        key for key in ("score", "eval_return", "random_return", "exploitability") if key in scores
    ]
    return {"eval_score" if key == "score" else key: scores[key] for key in kept}


def score(
    game: Game,
    games: GameBatch,
    entrant: Entrant,
    opponent: str | None,
    count: int,
    seed: int,
    histories: int | None = None,
) -> dict[str, Any]:
    """Returns what `mixture-eval` prints. By default rivals play at random, and partners alike."""
    generator = restart(games, seed)
    own = entrant(games, generator)
    if games.roster.is_cooperative:
        partner = opponents.find(opponent, game, games, generator) if opponent else own
        random = Contestant(players.random_player(games, generator), True)
        scores = match(games, own, partner, count, generator)
        baseline = match(games, random, random, count, generator)["eval_return"]
        return {"partner": opponent or "itself", **scores, "random_return": baseline}
    other = opponents.find(opponent or "random", game, games, generator)
    scores = {"opponent": opponent or "random"} | match(games, own, other, count, generator)
    if (policy := small_policy(game, games, own.bots, histories)) is not None:
        scores["exploitability"] = policy.exploitability()
    return scores


def restart(games: GameBatch, seed: int) -> np.random.Generator:
    """Seeds the games as for every evaluation, and returns the generator for their players."""
    games.seed([seed, _EVALUATION_STREAM, 0])
    return np.random.default_rng([seed, _EVALUATION_STREAM])


def match(
    games: GameBatch, own: Contestant, other: Contestant, count: int, generator: np.random.Generator
) -> dict[str, Any]:
    """Plays `own` on each side in turn, and returns the statistics."""
    roster, pair, conditions = games.roster, [own.player, other.player], {}
    if not roster.is_cooperative and _would_repeat(games, own, other):
        # Two fixed players would repeat one game from each seat, and give a false interval.
        random = players.random_player(games, generator)
        pair = [players.with_random_opening(each, random, _OPENING_MOVES) for each in pair]
        conditions["random_opening_moves"] = _OPENING_MOVES
    sides = matches.alternating(count, len(roster.teams))
    results = matches.play(games, pair[0], pair[1], sides, own.watch)
    scores = matches.summarise(results, len(roster.teams))
    if roster.is_cooperative:
        return {key: scores[key] for key in ("episodes", "eval_return", "standard_error")}
    return conditions | scores


def _would_repeat(games: GameBatch, *pair: Contestant) -> bool:
    """Whether neither varies its moves. A few trial games show whether a script does."""
    if any(own.varies for own in pair) or all(own.varies is False for own in pair):
        return not any(own.varies for own in pair)
    chosen = collections.defaultdict(set)

    def noted(player: Player, request: MoveRequest) -> np.ndarray:
        actions = player(request)
        for *turn, action in zip(request.moves, request.players, actions, strict=True):
            chosen[tuple(turn)].add(action.tobytes())
        return actions

    first, second = (functools.partial(noted, own.player) for own in pair)
    matches.play(games, first, second, [0] * _TRIAL_GAMES)
    return all(len(actions) == 1 for actions in chosen.values())


def small_policy(
    game: Game, games: GameBatch, bots: Sequence[Bot], histories: int | None = None
) -> Any:
    """The bots as an OpenSpiel policy, if their game is small enough to solve; otherwise None."""
    if game.library != "openspiel" or not bots:
        return None
    from mixture_agents.self_play.bots import exploitability  # It imports OpenSpiel.

    policy = exploitability.BotPolicy(games, bots)
    return policy if exploitability.is_small(policy.game, histories or _SMALL) else None
