"""Finds out, from random play, what a PettingZoo game does not state about itself."""

import collections
import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from mixture_agents.self_play.bots import matches, players
from mixture_agents.self_play.games.batch import GameBatch, MultiAgentTimeStep, as_bytes, map_arrays

_PAID_STEPS = 2000
_OPENINGS, _OPENING_STEPS = 100, 20  # Later positions would seldom come twice.
_MOST_NEW_STARTS = 0.9
_FEWEST_VISITS = 10

_Turn = tuple[int, bytes]  # The player to move, and what it sees.


def pays_all_alike(games: GameBatch) -> bool:
    """Whether random play always gives the sides equal returns, which differ from game to game."""
    totals: list[float] = []
    play = itertools.islice(_random_play(games, 0), _PAID_STEPS)
    for step, (time_step, _) in enumerate(play):
        standing, returns = time_step.standing[time_step.over], time_step.returns[time_step.over]
        if np.ptp(standing, 1).any() or (np.ptp(returns, 1) > 1e-6).any():
            return False
        totals += returns[:, 0].tolist()
        if step * games.size >= _PAID_STEPS and len(totals) >= games.size:
            break
    return len(set(totals)) > 1


def must_mix(games: GameBatch) -> bool:
    """Whether a bot that always took its likeliest move could be read by a rival, and exploited.

    It could if moves are simultaneous or anything is secret. Where the game does not say, a secret
    shows in one of two ways: the mover sees the same twice while another player does not, or the
    next player sees the same whichever move was made. Both need positions to repeat. If the deal
    is too large for that, the answer is yes, since mixing costs little where it is not needed.
    """
    if games.roster.is_cooperative:
        return False
    if games.has_imperfect_information is not None:
        return games.has_imperfect_information
    starts, views = [], collections.defaultdict(set)
    moves: dict[_Turn, list[tuple[bytes, _Turn | None]]] = collections.defaultdict(list)
    for before, action, turn, seen in _openings(games):
        if before:
            moves[before].append((action, turn))
        else:
            starts.append(turn)
        views[turn].add(seen)
    return (
        any(len(own) > 1 for turn, own in views.items() if turn)
        or any(itertools.starmap(_is_move_hidden, moves.items()))
        or len(set(starts)) > _MOST_NEW_STARTS * len(starts)
    )


def _is_move_hidden(turn: _Turn, moves: list[tuple[bytes, _Turn | None]]) -> bool:
    actions, (after, *others) = map(set, zip(*moves, strict=True))
    is_unseen = not others and after is not None and after[0] != turn[0]
    return is_unseen and len(actions) > 1 and len(moves) >= _FEWEST_VISITS


def _openings(games: GameBatch) -> Iterator[tuple[_Turn | None, bytes, _Turn | None, Hashable]]:
    """Yields the turn before, its action, the turn now, and what every player now sees."""
    for seed in range(-(-_OPENINGS // games.size)):
        last: list[tuple[_Turn | None, bytes]] = [(None, b"")] * games.size
        for time_step, actions in itertools.islice(_random_play(games, seed), _OPENING_STEPS):
            for game, player in enumerate(time_step.to_move.argmax(1).tolist()):
                behaviour, at = games.roster.player_behaviours[player], (game, player)
                seen = map_arrays(lambda rows, at=at: rows[at], time_step.observation[behaviour])
                turn = None if time_step.over[game] else (player, as_bytes(seen))
                yield *last[game], turn, turn and games.observations(game)
                last[game] = turn, as_bytes(actions[behaviour][at])


def _random_play(games: GameBatch, seed: int) -> Iterator[tuple[MultiAgentTimeStep, Any]]:
    """Starts new games, and yields each time step with the actions that are about to be played."""
    games.seed(seed)
    random = players.random_player(games, np.random.default_rng([seed, 1]))
    time_step = games.reset()
    roles, first = np.zeros_like(time_step.to_move, int), np.ones_like(time_step.to_move)
    while True:
        actions = matches.choose(games, time_step, [random], roles, first)
        yield time_step, actions
        time_step = games.step(actions)
