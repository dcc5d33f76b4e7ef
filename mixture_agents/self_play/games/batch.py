"""Many games at once, behind arrays. `B` counts games and `P` the players of one."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from mixture_agents.self_play.games.teams import Layout
from multi_component.errors import UserError


class Tick(NamedTuple):
    """The games after a step.

    Attributes:
      observation: A nest of `[B, P, ...]` for each behaviour. It is filled in for the players
        that are to move or were truncated.
      to_move: `[B, P]`, whose actions the next step reads.
      reward: `[B, P]`, earned since it was last reported.
      terminated: `[B, P]`, who has just left the game for good.
      truncated: `[B, P]`, who has just been stopped by a time limit.
      started: `[B]`, a new game. If the one before was never `over`, it is abandoned, with no
        result. So the rows of any `reset` can stand in for games that were lost.
      over: `[B]`. Nobody is to move, and the next step starts a new game.
      score: `[B]`, side 0's where the game is over: 1 for a win, 0.5 for a draw, 0 for a loss.
      returns: `[B, 2]`, the rewards of each side's average player since the game started.
      moves: `[B]`, made since the game started.
    """

    observation: tuple[Any, ...]
    to_move: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    started: np.ndarray
    over: np.ndarray
    score: np.ndarray
    returns: np.ndarray
    moves: np.ndarray


class GameBatch(abc.ABC):
    """Call `reset`, then `step` for as long as you like, then `close`.

    Attributes:
      layout: Who plays.
      size: The number of games.
      needs_bluffing: Whether moves are known to be simultaneous, or information hidden.
    """

    needs_bluffing: bool

    def __init__(self, layout: Layout, size: int, max_moves: int) -> None:
        self.layout, self.size, self._max_moves = layout, size, max_moves
        members = np.equal.outer(layout.sides, [0, 1])
        self._side_means = members / members.sum(0)
        self._returns = np.zeros((size, 2))
        self._moves = np.zeros(size, np.int64)
        self._over = np.ones(size, bool)

    def reset(self) -> Tick:
        """Starts new games, and abandons any that are under way."""
        self._over[:] = True
        return self.step(no_actions(self.layout, self.size))

    def step(self, actions: tuple[np.ndarray, ...]) -> Tick:
        """Plays `[B, P, ...]` actions, one array for each behaviour."""
        tick = self._blank_tick()
        self._play(actions, tick)
        if not np.isfinite(tick.reward).all():
            raise UserError("The game gave a reward that is not finite.")
        self._returns[tick.started], self._moves[tick.started] = 0, 0
        self._returns += tick.reward @ self._side_means
        tick.returns[:], tick.moves[:] = self._returns, self._moves
        too_long = self._moves >= self._max_moves
        tick.over[too_long], tick.to_move[too_long] = True, False
        self._moves += tick.to_move.sum(1)
        lead = np.round(self._returns[:, 0] - self._returns[:, 1], 6)
        np.copyto(tick.score, 0.5 + 0.5 * np.sign(lead), where=np.isnan(tick.score))
        self._over = tick.over.copy()
        return tick

    @abc.abstractmethod
    def _play(self, actions: tuple[np.ndarray, ...], tick: Tick) -> None:
        """Starts the games that `tick.started` marks, moves in the others, and fills in `tick`.

        A score that is left NaN goes to the side with the higher return.
        """

    @abc.abstractmethod
    def view(self, game: int, player: int) -> str | None:
        """What the player may see, as text; None if the game cannot say."""

    def action_name(self, game: int, player: int, action: int) -> str:
        """The game's own word for a discrete action."""
        return str(action)

    def close(self) -> None:  # noqa: B027 - some games hold nothing open.
        """Releases the games."""

    def _blank_tick(self) -> Tick:
        shape = (self.size, len(self.layout.players))
        return Tick(
            observation=tuple(zeros(b.observation_space, shape) for b in self.layout.behaviours),
            to_move=np.zeros(shape, bool),
            reward=np.zeros(shape),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            started=self._over,
            over=np.zeros(self.size, bool),
            score=np.full(self.size, np.nan),
            returns=np.zeros((self.size, 2)),
            moves=np.zeros(self.size, np.int64),
        )


def no_actions(layout: Layout, size: int) -> tuple[np.ndarray, ...]:
    """The argument of `step`, to be filled in."""
    return tuple(zeros(b.action_space, (size, len(layout.players))) for b in layout.behaviours)


def zeros(space: Any, outer: tuple[int, ...]) -> Any:
    """Arrays of `[*outer, ...]`, nested as the space is."""
    if isinstance(space, spaces.Dict):
        return {key: zeros(part, outer) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(zeros(part, outer) for part in space)
    if space.shape is None or not np.issubdtype(np.result_type(space.dtype, 0), np.number):
        raise UserError(f"The space {space} has no fixed numeric shape, so no network can read it.")
    return np.zeros((*outer, *space.shape), space.dtype)


def each(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Maps over the arrays of dicts and tuples. `others` may have lists, and more keys."""
    if isinstance(nest, Mapping):
        return {key: each(function, nest[key], *(other[key] for other in others)) for key in nest}
    if isinstance(nest, tuple):
        return tuple(each(function, *parts) for parts in zip(nest, *others, strict=True))
    return function(nest, *others)
