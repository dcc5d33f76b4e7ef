"""Matches between two players, and what their results show."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.self_play import players, ratings
from mixture_agents.self_play.games.batch import GameBatch, Tick, each, no_actions
from mixture_agents.self_play.players import Player, Turns


class Result(NamedTuple):
    """One game, from the first player's side."""

    side: int
    score: float
    total_reward: float


def play(games: GameBatch, hero: Player, rival: Player, sides: Sequence[int]) -> list[Result]:
    """Plays one game for each of `sides`, with `hero` on that side.

    Each place in the batch has its games set beforehand: taking the first to end would favour
    short ones. A place that has played them all goes on at random, and is ignored.
    """
    filler = players.random_player(games, np.random.default_rng(0))
    results: dict[int, Result] = {}
    numbers = np.arange(games.size)  # Of the game in each place.
    stated = np.append(sides, np.full(games.size, -1))
    tick = games.reset()
    first, moves = np.ones_like(tick.to_move), np.zeros(games.size, int)
    while True:
        for place in np.flatnonzero(tick.over & (numbers < len(sides))):
            side, score = int(stated[numbers[place]]), float(tick.score[place])
            total = float(tick.returns[place, side])
            results[numbers[place]] = Result(side, 1 - score if side else score, total)
            numbers[place] += games.size
        if len(results) == len(sides):
            return [results[number] for number in range(len(sides))]
        first |= tick.started[:, None] | tick.terminated | tick.truncated
        moves[tick.started] = 0
        own = stated[numbers][:, None]
        roles = np.where(own < 0, 2, own != games.layout.sides)
        actions = _choose(games, tick, (hero, rival, filler), roles, first, moves)
        first &= ~tick.to_move
        moves += tick.to_move.sum(1)
        tick = games.step(actions)


def alternating(count: int) -> list[int]:
    return [number % 2 for number in range(count)]


def summarise(results: Sequence[Result]) -> dict[str, Any]:
    """A score counts a win 1 and a draw a half. Its interval is at 95%."""
    sides, scores, returns = np.array(results).T
    count, score = len(results), float(scores.mean())
    return {
        "episodes": count,
        "score": score,
        "score_interval": list(ratings.wilson_interval(score, count)),
        "wins": int(np.sum(scores == 1)),
        "draws": int(np.sum(scores == 0.5)),
        "losses": int(np.sum(scores == 0)),
        "score_by_side": [float(scores[sides == s].mean()) if s in sides else None for s in (0, 1)],
        "eval_return": float(returns.mean()),
        "standard_error": float(returns.std(ddof=1) / count**0.5) if count > 1 else None,
    }


def _choose(
    games: GameBatch,
    tick: Tick,
    cast: Sequence[Player],
    roles: np.ndarray,
    first: np.ndarray,
    moves: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Asks `cast[roles[game, player]]` for the move of each player that is due one."""
    layout, actions = games.layout, no_actions(games.layout, games.size)
    behaviours = np.array([layout.behaviour_of(side) for side in layout.sides])
    for behaviour, observation in enumerate(tick.observation):
        for role, player in enumerate(cast):
            at = np.nonzero(tick.to_move & (behaviours == behaviour) & (roles == role))
            if len(at[0]):
                seen = each(lambda array, at=at: array[at], observation)
                turns = Turns(behaviour, at[0], at[1], seen, first[at], moves[at[0]])
                actions[behaviour][at] = player(turns)
    return actions
