"""OpenSpiel's games, turn-based and simultaneous. Chance moves are made within a step."""

import random
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces

from mixture_agents.self_play.games import teams
from mixture_agents.self_play.games.batch import GameBatch, Tick
from mixture_agents.self_play.games.sight import Sight, has_open_board, is_turn_based
from mixture_agents.self_play.games.source import Game
from multi_component.errors import UserError
from multi_component.quiet import stderr_muted

_TYPE = pyspiel.GameType
_CHANCE, _TERMINAL = int(pyspiel.PlayerId.CHANCE), int(pyspiel.PlayerId.TERMINAL)


class OpenSpielGames(GameBatch):
    """Its players are named `player_0`, `player_1` and so on.

    Attributes:
      game: OpenSpiel's own object.
      states: The games under way.
    """

    def __init__(self, source: Game, size: int, seed: Any, shown: bool = False) -> None:
        self.game = load(source)
        self._sight = Sight(self.game)
        own = self._sight.space, spaces.Discrete(self.game.num_distinct_actions())
        players = {f"player_{index}": own for index in range(self.game.num_players())}
        super().__init__(teams.arrange(players, source.teams), size, source.max_moves)
        self.needs_bluffing = not (has_open_board(self.game) and is_turn_based(self.game))
        self.states: list[Any] = [None] * size
        self._turns = [0] * size
        self._asked: Any = np.zeros(0, int), np.zeros(0, int), np.zeros((0, 1))
        self._paid = np.zeros((size, len(players)))
        self._pays_early = self.game.get_type().reward_model == _TYPE.RewardModel.REWARDS
        self._uniform = random.Random(int(np.random.default_rng(seed).integers(2**63))).random

    def view(self, game: int, player: int) -> str:
        state, kind = self.states[game], self.game.get_type()
        if has_open_board(self.game) or state.is_terminal():
            return str(state)
        if kind.provides_information_state_string:
            return state.information_state_string(player)
        return state.observation_string(player)

    def action_name(self, game: int, player: int, action: int) -> str:
        return self.states[game].action_to_string(player, action)

    def _play(self, actions: tuple[np.ndarray, ...], tick: Tick) -> None:
        chosen = np.where(self.layout.sides, actions[-1], actions[0])
        games, players, legal = self._asked
        is_illegal = legal[np.arange(len(games)), chosen[games, players]] == 0
        if (is_illegal & ~tick.started[games] & legal.any(1)).any():  # OpenSpiel may not check.
            raise UserError("A policy chose an illegal move: it must obey `legal_actions`.")
        self._move(chosen.tolist(), tick.started.tolist())
        turns, states = np.array(self._turns), self.states
        tick.over[:] = turns == _TERMINAL
        tick.terminated[tick.over] = True
        self._pay(tick)
        tick.to_move[:] = turns[:, None] == np.arange(len(self.layout.players))
        tick.to_move[turns == int(pyspiel.PlayerId.SIMULTANEOUS)] = True
        games, players = np.nonzero(tick.to_move)
        seen = self._sight([states[game] for game in games.tolist()], players.tolist())
        tick.to_move[games, players] = seen["legal_actions"].any(1)
        self._asked = games, players, seen["legal_actions"]
        for observation in tick.observation:
            for key, values in seen.items():
                observation[key][games, players] = values

    def _move(self, actions: list[list[int]], started: list[bool]) -> None:
        """The one loop that every move passes through, so it works on lists and locals."""
        states, turns, uniform = self.states, self._turns, self._uniform
        for game, state in enumerate(states):
            if started[game]:
                state = states[game] = self.game.new_initial_state()
            elif turns[game] >= 0:
                state.apply_action(actions[game][turns[game]])
            else:
                state.apply_actions(actions[game])
            while (turn := state.current_player()) == _CHANCE:
                draw = uniform()
                for outcome, probability in state.chance_outcomes():  # noqa: B007 - used below.
                    draw -= probability
                    if draw < 0:
                        break
                state.apply_action(outcome)
            turns[game] = turn

    def _pay(self, tick: Tick) -> None:
        """By the change in returns, for `rewards()` forgets a move's once chance has moved."""
        self._paid[tick.started] = 0
        games = np.flatnonzero(tick.over | self._pays_early)
        if len(games):
            returns = np.array([self.states[game].returns() for game in games.tolist()])
            tick.reward[games] = returns - self._paid[games]
            self._paid[games] = returns


def load(source: Game) -> Any:
    """OpenSpiel's game, if self-play can learn it."""
    game = _load_quietly(source)
    kind = game.get_type()
    if kind.dynamics == _TYPE.Dynamics.MEAN_FIELD:
        reason = "it is a mean-field game, and has no opponent"
    elif game.num_players() < 2:
        reason = "it has one player"
    elif kind.utility == _TYPE.Utility.IDENTICAL:
        reason = "it is cooperative, so nobody wins"
    elif kind.utility == _TYPE.Utility.GENERAL_SUM:
        reason = "it is general-sum, so one side's gain need not be the other's loss"
    elif not (kind.provides_observation_tensor or kind.provides_information_state_tensor):
        reason = "it gives no tensor to observe"
    else:
        return game
    raise UserError(f"Self-play cannot learn {source.name}: {reason}.")


def _load_quietly(source: Game) -> Any:
    """OpenSpiel also prints each error, which for an unknown game lists all the known ones."""
    try:
        with stderr_muted():
            stated = pyspiel.game_parameters_from_string(source.title)
            return pyspiel.load_game(stated.pop("name"), {**stated, **source.arguments})
    except (pyspiel.SpielError, LookupError, TypeError, ValueError) as error:
        reason = str(error).partition("Available games are")[0]
        raise UserError(f"OpenSpiel cannot load {source.title!r}: {reason}") from error
