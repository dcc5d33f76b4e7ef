"""Turns OpenSpiel's states into observations."""

import contextlib
import itertools
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces
from open_spiel.python import observation as observations

from multi_component.errors import UserError

_legal_actions = pyspiel.State.legal_actions


class ObservationEncoder:
    """Encodes what a player sees as the game's tensor, flattened, followed by its seat, one-hot.

    The tensor is the information state where the game hides something and offers one, because
    that recalls the play so far. The seat is needed because most games show every seat the same
    board. Where each colour has a plane, the second seat sees the two planes swapped, so that both
    seats learn one skill.
    """

    def __init__(self, game: Any) -> None:
        kind = game.get_type()
        has_recall = kind.provides_information_state_tensor and (
            not has_perfect_information(game) or not kind.provides_observation_tensor
        )
        wanted = observations.INFO_STATE_OBS_TYPE if has_recall else None
        observer = observations.make_observation(game, wanted)
        self._observe, self._tensor = observer.set_from, observer.tensor
        self._game, self._observer = game, observer  # The observer owns the tensor's memory.
        self._tensor_name = "information_state_tensor" if has_recall else "observation_tensor"
        self._swapped = None if has_recall else _colours_swapped(game)
        shape = () if has_recall else tuple(game.observation_tensor_shape())
        self.board_shape = shape if len(shape) == 3 else None
        self._seats = np.eye(game.num_players(), dtype=np.float32)
        self._actions = game.num_distinct_actions()
        features = len(self._tensor) + game.num_players()
        self.space = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, (features,), np.float32),
            legal_actions=spaces.Box(0, 1, (self._actions,), np.int8),
        )

    def __call__(self, states: Sequence[Any], players: Sequence[int]) -> dict[str, np.ndarray]:
        """Returns `[N, ...]` observations, one for each state and player."""
        tensors = list(map(self.tensor, states, players))
        return self.assemble(tensors, list(map(_legal_actions, states, players)), players)

    def encode_one(self, source: Any, player: int | None) -> tuple[dict[str, np.ndarray], int]:
        """Checks and encodes a caller's state or tensor. Returns the observation and the player.

        A tensor does not say which actions are legal, so its observation has no mask.
        """
        if not isinstance(source, pyspiel.State):
            tensor, player = self._checked_tensor(source), self._checked_player(player)
            return {
                "observation": self.assemble([tensor], [[]], [player])["observation"][0]
            }, player
        if _sizes(source.get_game()) != _sizes(self._game):
            raise UserError(f"The bot plays {self._game}, and the state is of {source.get_game()}.")
        if source.is_terminal() or source.is_chance_node():
            raise UserError("No player is to move: the state is terminal or a chance node.")
        if player is None and not source.is_simultaneous_node():
            player = source.current_player()
        player = self._checked_player(player)
        if not source.legal_actions(player):
            raise UserError(f"Player {player} has no move in this state.")
        return {key: rows[0] for key, rows in self([source], [player]).items()}, player

    def tensor(self, state: Any, player: int) -> bytes:
        self._observe(state, player)
        return self._tensor.tobytes()

    def assemble(
        self, tensors: Sequence[bytes], legal: Sequence[Sequence[int]], players: Sequence[int]
    ) -> dict[str, np.ndarray]:
        board = np.frombuffer(b"".join(tensors), np.float32).reshape(-1, len(self._tensor))
        rows = np.repeat(np.arange(len(legal)), np.fromiter(map(len, legal), int))
        mask = np.zeros((len(legal), self._actions), np.int8)
        mask[rows, np.fromiter(itertools.chain.from_iterable(legal), int)] = 1
        observation = np.hstack([board, self._seats[players]])
        if self._swapped is not None:
            second = np.flatnonzero(players)
            observation[second, : board.shape[1]] = board[second].take(self._swapped, 1)
        return {"observation": observation, "legal_actions": mask}

    def _checked_player(self, player: Any) -> int:
        if not isinstance(player, numbers.Integral) or not 0 <= int(player) < len(self._seats):
            raise UserError(f"Give player=N, from 0 to {len(self._seats) - 1}; got {player!r}.")
        return int(player)

    def _checked_tensor(self, tensor: Any) -> bytes:
        with contextlib.suppress(TypeError, ValueError):
            return np.asarray(tensor, np.float32).reshape(len(self._tensor)).tobytes()
        raise UserError(f"With a player, give the state or its {self._tensor_name}.")


def _sizes(game: Any) -> tuple[int, ...]:
    """Returns what two games must share for one bot to play both."""
    kind = game.get_type()
    return (
        game.num_players(),
        game.num_distinct_actions(),
        game.observation_tensor_size() if kind.provides_observation_tensor else 0,
        game.information_state_tensor_size() if kind.provides_information_state_tensor else 0,
    )


def has_perfect_information(game: Any) -> bool:
    return game.get_type().information == pyspiel.GameType.Information.PERFECT_INFORMATION


def is_turn_based(game: Any) -> bool:
    return game.get_type().dynamics == pyspiel.GameType.Dynamics.SEQUENTIAL


def _colours_swapped(game: Any) -> np.ndarray | None:
    """Returns the order of features that swaps the two seats' planes, or None if there is none.

    A game of placing pieces has one. It shows both seats one board, and each seat's first move
    adds to a plane of its own.
    """
    if not (has_perfect_information(game) and is_turn_based(game) and game.num_players() == 2):
        return None
    shape, state = game.observation_tensor_shape(), game.new_initial_state()
    planes: list[int] = []
    while len(shape) == 3 and len(planes) < 2 and state.current_player() == len(planes):
        before = state.observation_tensor(0)
        state.apply_action(state.legal_actions()[0])
        after = state.observation_tensor(0)
        gained = np.flatnonzero(np.subtract(after, before).reshape(shape).sum((1, 2)) == 1)
        if len(gained) != 1 or after != state.observation_tensor(1):
            return None
        planes.append(gained[0])
    if len(set(planes)) < 2:
        return None
    order = np.arange(np.prod(shape)).reshape(shape)
    order[planes] = order[planes[::-1]]
    return order.ravel()
