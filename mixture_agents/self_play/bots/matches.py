"""Matches between two players, and what their results show."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.self_play.bots import players
from mixture_agents.self_play.bots.players import Player, Watch
from mixture_agents.self_play.games.batch import (
    GameBatch,
    MultiAgentTimeStep,
    against_rivals,
    no_actions,
    scores,
)
from mixture_agents.self_play.league import ratings


class Result(NamedTuple):
    """One game, from the side of the player that is evaluated.

    Attributes:
      side: The player's side.
      score: The share of its rivals that it beat. A tie counts a half.
      total_reward: Its return.
      lead: That return, less the mean of all the sides'.
      outcome: 1 if it beat every rival, -1 if any rival beat it, and otherwise 0.
    """

    side: int
    score: float
    total_reward: float
    lead: float
    outcome: int


def play(
    games: GameBatch,
    player: Player,
    opponent: Player,
    sides: Sequence[int],
    watch: Watch | None = None,
) -> list[Result]:
    """Plays one game for each of `sides`, with `player` on that side and `opponent` on the others.

    Each slot of the batch is assigned its games beforehand, because taking the first games to end
    would favour short ones. A slot that has played them all goes on at random, and is ignored.
    `watch` gets the actions of each step, which are none at the reset, and its result.
    """
    filler = players.random_player(games, np.random.default_rng(0))
    results: dict[int, Result] = {}
    numbers = np.arange(games.size)  # The number of the game in each slot.
    stated = np.append(sides, np.full(games.size, -1))
    time_step = games.reset()
    actions: tuple[np.ndarray, ...] = ()
    first = np.ones_like(time_step.to_move)
    while True:
        if watch:
            watch(actions, time_step)
        ended = np.flatnonzero(time_step.over & (numbers < len(sides)))
        found = _results(time_step, ended, stated[numbers[ended]])
        results.update(zip(numbers[ended].tolist(), found, strict=True))
        numbers[ended] += games.size
        if len(results) == len(sides):
            return [results[number] for number in range(len(sides))]
        first |= time_step.started[:, None] | time_step.terminated | time_step.truncated
        own = stated[numbers][:, None]
        roles = np.where(own < 0, 2, own != games.roster.sides)
        actions = choose(games, time_step, (player, opponent, filler), roles, first)
        first &= ~time_step.to_move
        time_step = games.step(actions)


def alternating(count: int, sides: int = 2) -> list[int]:
    return [number % sides for number in range(count)]


def summarise(results: Sequence[Result], sides: int = 2) -> dict[str, Any]:
    """The match's statistics, with 95% intervals. A draw is a shared first place."""
    own, points, returns, _, outcomes = np.array(results).T
    count, score = len(results), float(points.mean())
    wins, losses = int(np.sum(outcomes > 0)), int(np.sum(outcomes < 0))
    return {
        "episodes": count,
        "score": score,
        "score_interval": list(ratings.wilson_interval(score, count)),
        "wins": wins,
        "draws": count - wins - losses,
        "losses": losses,
        "score_by_side": [
            float(points[own == s].mean()) if s in own else None for s in range(sides)
        ],
        "eval_return": float(returns.mean()),
        "standard_error": standard_error(returns),
    }


def standard_error(values: Any) -> float | None:
    return float(np.std(values, ddof=1) / len(values) ** 0.5) if len(values) > 1 else None


def _results(time_step: MultiAgentTimeStep, ended: np.ndarray, sides: np.ndarray) -> list[Result]:
    own = time_step.returns[ended, sides]
    leads = own - time_step.returns[ended].mean(1)
    standing = time_step.standing[ended]
    outcomes = np.sign(against_rivals(standing, sides)).min(1, initial=1).astype(int)
    columns = sides, scores(standing, sides), own, leads, outcomes
    return list(map(Result, *(column.tolist() for column in columns)))


def choose(
    games: GameBatch,
    time_step: MultiAgentTimeStep,
    by_role: Sequence[Player],
    roles: np.ndarray,
    first: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Asks `by_role[roles[game, player]]` for the move of each player that is due one."""
    actions = no_actions(games.roster, games.size)
    for role, request in players.requests(games.roster, time_step, roles, first):
        actions[request.behaviour][request.games, request.players] = by_role[role](request)
    return actions
