"""Turns OpenSpiel's states into observations."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces
from open_spiel.python import observation as observations

_legal_actions = pyspiel.State.legal_actions


class Sight:
    """What a player sees: the game's tensor, flat, and then its own seat, one-hot.

    The tensor is the information state where the game hides something and offers one, for that
    remembers the play so far. Most games show every seat the same board, hence the seat. Where
    the colours are planes, the second seat also sees them swapped, so both learn one skill.
    """

    def __init__(self, game: Any) -> None:
        kind = game.get_type()
        recalls = kind.provides_information_state_tensor and (
            not has_open_board(game) or not kind.provides_observation_tensor
        )
        wanted = observations.INFO_STATE_OBS_TYPE if recalls else None
        observer = observations.make_observation(game, wanted)
        self._look, self._tensor = observer.set_from, observer.tensor
        self._observer = observer  # Owns the tensor's memory.
        self._swapped = None if recalls else _colours_swapped(game)
        self._seats = np.eye(game.num_players(), dtype=np.float32)
        self._actions = game.num_distinct_actions()
        features = len(self._tensor) + game.num_players()
        self.space = spaces.Dict(
            observation=spaces.Box(-np.inf, np.inf, (features,), np.float32),
            legal_actions=spaces.Box(0, 1, (self._actions,), np.int8),
        )

    def __call__(self, states: Sequence[Any], players: Sequence[int]) -> dict[str, np.ndarray]:
        """`[N, ...]` observations, one for each state and player."""
        tensors = list(map(self.tensor, states, players))
        return self.assemble(tensors, list(map(_legal_actions, states, players)), players)

    def tensor(self, state: Any, player: int) -> bytes:
        self._look(state, player)
        return self._tensor.tobytes()

    def assemble(
        self, tensors: Sequence[bytes], legal: Sequence[Sequence[int]], players: Sequence[int]
    ) -> dict[str, np.ndarray]:
        seen = np.frombuffer(b"".join(tensors), np.float32).reshape(-1, len(self._tensor))
        rows = np.repeat(np.arange(len(legal)), np.fromiter(map(len, legal), int))
        mask = np.zeros((len(legal), self._actions), np.int8)
        mask[rows, np.fromiter(itertools.chain.from_iterable(legal), int)] = 1
        observation = np.hstack([seen, self._seats[players]])
        if self._swapped is not None:
            second = np.flatnonzero(players)
            observation[second, : seen.shape[1]] = seen[second].take(self._swapped, 1)
        return {"observation": observation, "legal_actions": mask}


def has_open_board(game: Any) -> bool:
    return game.get_type().information == pyspiel.GameType.Information.PERFECT_INFORMATION


def is_turn_based(game: Any) -> bool:
    return game.get_type().dynamics == pyspiel.GameType.Dynamics.SEQUENTIAL


def _colours_swapped(game: Any) -> np.ndarray | None:
    """The order of features that trades the two seats' planes, in a game of placing pieces.

    Such a game shows both seats one board, and each first move adds to a plane of its own.
    """
    if not (has_open_board(game) and is_turn_based(game) and game.num_players() == 2):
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
