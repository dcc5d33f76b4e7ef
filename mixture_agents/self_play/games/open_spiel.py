"""OpenSpiel's games, turn-based and simultaneous. Chance moves are made within a step."""

import random
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces

from mixture_agents.self_play.games import cards, teams
from mixture_agents.self_play.games.batch import (
    NEEDS_PERFECT_INFORMATION,
    GameBatch,
    MultiAgentTimeStep,
    Simulator,
)
from mixture_agents.self_play.games.observations import (
    ObservationEncoder,
    has_perfect_information,
    is_turn_based,
)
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
      encoder: What turns their states into observations.
    """

    def __init__(self, source: Game, size: int, seed: Any, shown: bool = False) -> None:
        self.game = load(source)
        self.encoder = ObservationEncoder(self.game)
        own = self.encoder.space, spaces.Discrete(self.game.num_distinct_actions())
        players = {f"player_{index}": own for index in range(self.game.num_players())}
        is_cooperative = self.game.get_type().utility == _TYPE.Utility.IDENTICAL
        super().__init__(
            teams.arrange(players, source.teams, is_cooperative), size, source.max_moves
        )
        self.board_shape = self.encoder.board_shape
        self.has_imperfect_information = not (
            has_perfect_information(self.game) and is_turn_based(self.game)
        )
        self.states: list[Any] = [None] * size
        self._to_move = [0] * size
        self._last_request: Any = np.zeros(0, int), np.zeros(0, int), np.zeros((0, 1))
        self._reported_returns = np.zeros((size, len(players)))
        self._has_early_rewards = self.game.get_type().reward_model == _TYPE.RewardModel.REWARDS
        self.seed(seed)

    def seed(self, seed: int | Sequence[int]) -> None:
        self._uniform = random.Random(int(np.random.default_rng(seed).integers(2**63))).random

    def view(self, game: int, player: int) -> str:
        state, kind = self.states[game], self.game.get_type()
        if words := cards.describe(self.game, state, player):
            return words
        if has_perfect_information(self.game) or state.is_terminal():
            return str(state)
        if kind.provides_information_state_string:
            return state.information_state_string(player)
        return state.observation_string(player)

    def state(self, game: int) -> Any:
        return self.states[game].clone()

    def simulator(self, generator: np.random.Generator) -> Simulator:
        if self.has_imperfect_information:
            raise UserError(NEEDS_PERFECT_INFORMATION)
        if self.game.get_type().chance_mode == _TYPE.ChanceMode.SAMPLED_STOCHASTIC:
            raise UserError("Search would foresee this game's chance, which its states draw alone.")
        return _Rules(self.game, self.encoder, generator)

    def action_name(self, game: int, player: int, action: int) -> str:
        return self.states[game].action_to_string(player, action)

    def _play(self, actions: tuple[np.ndarray, ...], time_step: MultiAgentTimeStep) -> None:
        chosen = np.choose(self.roster.player_behaviours, actions)
        games, players, legal = self._last_request
        is_illegal = legal[np.arange(len(games)), chosen[games, players]] == 0
        if (
            is_illegal & ~time_step.started[games] & legal.any(1)
        ).any():  # OpenSpiel may not check.
            raise UserError("A policy chose an illegal move: it must obey `legal_actions`.")
        self._move(chosen.tolist(), time_step.started.tolist())
        to_move, states = np.array(self._to_move), self.states
        time_step.over[:] = to_move == _TERMINAL
        time_step.terminated[time_step.over] = True
        self._fill_rewards(time_step)
        time_step.to_move[:] = to_move[:, None] == np.arange(len(self.roster.players))
        time_step.to_move[to_move == int(pyspiel.PlayerId.SIMULTANEOUS)] = True
        games, players = np.nonzero(time_step.to_move)
        encoded = self.encoder([states[game] for game in games.tolist()], players.tolist())
        time_step.to_move[games, players] = encoded["legal_actions"].any(1)
        self._last_request = games, players, encoded["legal_actions"]
        for observation in time_step.observation:
            for key, values in encoded.items():
                observation[key][games, players] = values

    def _move(self, actions: list[list[int]], started: list[bool]) -> None:
        """Applies the actions. Every move passes through this loop, so it uses lists and locals."""
        states, to_move, uniform = self.states, self._to_move, self._uniform
        for game, state in enumerate(states):
            if started[game]:
                state = states[game] = self.game.new_initial_state()
            elif to_move[game] >= 0:
                state.apply_action(actions[game][to_move[game]])
            else:
                state.apply_actions(actions[game])
            while (mover := state.current_player()) == _CHANCE:
                state.apply_action(_outcome(state, uniform()))
            to_move[game] = mover

    def _fill_rewards(self, time_step: MultiAgentTimeStep) -> None:
        """Takes the change in returns, because `rewards()` is reset by a chance move."""
        self._reported_returns[time_step.started] = 0
        games = np.flatnonzero(time_step.over | self._has_early_rewards)
        if len(games):
            returns = np.array([self.states[game].returns() for game in games.tolist()])
            time_step.reward[games] = returns - self._reported_returns[games]
            self._reported_returns[games] = returns


class _Rules:
    """OpenSpiel's game as a `Simulator`."""

    def __init__(
        self, game: Any, encoder: ObservationEncoder, generator: np.random.Generator
    ) -> None:
        self._game, self._encoder = game, encoder
        self._random = random.Random(int(generator.integers(2**63)))

    def new_state(self) -> Any:
        return self._after_chance(self._game.new_initial_state())[0]

    def child(self, state: Any, action: int) -> tuple[Any, Hashable]:
        child = state.child(action)
        return self._after_chance(child) if child.is_chance_node() else (child, None)

    def playout(self, state: Any) -> list[float]:
        state = state.clone()
        while not self._after_chance(state)[0].is_terminal():
            state.apply_action(self._random.choice(state.legal_actions()))
        return state.returns()

    def observe(self, states: Sequence[Any]) -> dict[str, np.ndarray]:
        return self._encoder(states, [state.current_player() for state in states])

    def _after_chance(self, state: Any) -> tuple[Any, Hashable]:
        outcomes = []
        while state.is_chance_node():
            outcomes.append(_outcome(state, self._random.random()))
            state.apply_action(outcomes[-1])
        return state, tuple(outcomes)


def _outcome(state: Any, uniform: float) -> int:
    for outcome, probability in state.chance_outcomes():  # noqa: B007 - it is returned.
        uniform -= probability
        if uniform < 0:
            break
    return outcome


def load(source: Game) -> Any:
    """Returns OpenSpiel's game, and refuses one that self-play cannot learn."""
    game = _load_quietly(source)
    kind = game.get_type()
    if kind.dynamics == _TYPE.Dynamics.MEAN_FIELD:
        reason = "it is a mean-field game, and has no opponent"
    elif game.num_players() < 2:
        reason = "it has one player"
    elif kind.utility == _TYPE.Utility.GENERAL_SUM and game.num_players() == 2:
        reason = (
            "it is general-sum with two players, so one side's gain need not be the other's loss"
        )
    elif not (kind.provides_observation_tensor or kind.provides_information_state_tensor):
        reason = "it gives no tensor to observe"
    else:
        return game
    raise UserError(f"Self-play cannot learn {source.name}: {reason}.")


def _load_quietly(source: Game) -> Any:
    """Keeps OpenSpiel from printing its error too, which may list every game it knows."""
    try:
        with stderr_muted():
            stated = pyspiel.game_parameters_from_string(source.title)
            return pyspiel.load_game(stated.pop("name"), {**stated, **source.arguments})
    except (pyspiel.SpielError, LookupError, TypeError, ValueError) as error:
        reason = str(error).partition("Available games are")[0]
        raise UserError(f"OpenSpiel cannot load {source.title!r}: {reason}") from error
