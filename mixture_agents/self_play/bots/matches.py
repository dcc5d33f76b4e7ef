"""Matches between two players, and what their results show."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.self_play.bots import players
from mixture_agents.self_play.bots.players import MoveRequest, Player
from mixture_agents.self_play.games.batch import (
    GameBatch,
    MultiAgentTimeStep,
    map_arrays,
    no_actions,
)
from mixture_agents.self_play.league import ratings


class Result(NamedTuple):
    """The result of one game, from the side of the player that is evaluated."""

    side: int
    score: float
    total_reward: float


def play(games: GameBatch, player: Player, opponent: Player, sides: Sequence[int]) -> list[Result]:
    """Plays one game for each of `sides`, with `player` on that side.

    Each slot of the batch is assigned its games beforehand, because taking the first games to end
    would favour short ones. A slot that has played them all goes on at random, and is ignored.
    """
    filler = players.random_player(games, np.random.default_rng(0))
    results: dict[int, Result] = {}
    numbers = np.arange(games.size)  # The number of the game in each slot.
    stated = np.append(sides, np.full(games.size, -1))
    time_step = games.reset()
    first, moves = np.ones_like(time_step.to_move), np.zeros(games.size, int)
    while True:
        for slot in np.flatnonzero(time_step.over & (numbers < len(sides))):
            side, score = int(stated[numbers[slot]]), float(time_step.score[slot])
            total = float(time_step.returns[slot, side])
            results[numbers[slot]] = Result(side, 1 - score if side else score, total)
            numbers[slot] += games.size
        if len(results) == len(sides):
            return [results[number] for number in range(len(sides))]
        first |= time_step.started[:, None] | time_step.terminated | time_step.truncated
        moves[time_step.started] = 0
        own = stated[numbers][:, None]
        roles = np.where(own < 0, 2, own != games.roster.sides)
        actions = _choose(games, time_step, (player, opponent, filler), roles, first, moves)
        first &= ~time_step.to_move
        moves += time_step.to_move.sum(1)
        time_step = games.step(actions)


def alternating(count: int) -> list[int]:
    return [number % 2 for number in range(count)]


def summarise(results: Sequence[Result]) -> dict[str, Any]:
    """Returns the match's statistics. A win scores 1 and a draw a half; intervals are at 95%."""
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
    time_step: MultiAgentTimeStep,
    by_role: Sequence[Player],
    roles: np.ndarray,
    first: np.ndarray,
    moves: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Asks `by_role[roles[game, player]]` for the move of each player that is due one."""
    roster, actions = games.roster, no_actions(games.roster, games.size)
    behaviours = np.array([roster.behaviour_of(side) for side in roster.sides])
    for behaviour, observation in enumerate(time_step.observation):
        for role, player in enumerate(by_role):
            at = np.nonzero(time_step.to_move & (behaviours == behaviour) & (roles == role))
            if len(at[0]):
                seen = map_arrays(lambda array, at=at: array[at], observation)
                request = MoveRequest(behaviour, at[0], at[1], seen, first[at], moves[at[0]])
                actions[behaviour][at] = player(request)
    return actions
