"""Steps many games at once, as arrays. `B` counts games, `P` their players and `S` their sides."""

import abc
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from mixture_agents.self_play.games.teams import Roster
from multi_component.errors import UserError

NEEDS_PERFECT_INFORMATION = "Search needs turns and a game that hides nothing; here it would cheat."


class MultiAgentTimeStep(NamedTuple):
    """The games after a step.

    Attributes:
      observation: A nest of `[B, P, ...]` for each behaviour. It is filled in for the players
        that are to move or were truncated.
      to_move: `[B, P]`, the players whose actions the next step reads.
      reward: `[B, P]`, the reward earned since the last one was reported.
      terminated: `[B, P]`, the players that have just left the game for good.
      truncated: `[B, P]`, the players that a time limit has just stopped.
      started: `[B]`, whether a new game has begun. If the one before was never `over`, it is
        abandoned with no result, so the rows of any `reset` can replace games that were lost.
      over: `[B]`, whether the game has ended. The next step then starts a new one.
      standing: `[B, S]`. In a game that is over, a side has beaten those that stand lower.
      returns: `[B, S]`, the rewards of each side's average player since the game started.
      moves: `[B]`, the moves made since the game started.
    """

    observation: tuple[Any, ...]
    to_move: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    started: np.ndarray
    over: np.ndarray
    standing: np.ndarray
    returns: np.ndarray
    moves: np.ndarray


class SteppedGames(Protocol):
    """What training needs of a batch of games, in this process or in workers."""

    def reset(self) -> MultiAgentTimeStep: ...

    def step(self, actions: tuple[np.ndarray, ...]) -> MultiAgentTimeStep: ...

    def close(self) -> None: ...


class State(Protocol):
    """A position that a search can play on from. OpenSpiel's states have these methods."""

    def current_player(self) -> int:
        """The player to move. It is negative if the game is over."""

    def legal_actions(self) -> Sequence[int]: ...

    def returns(self) -> Sequence[float]:
        """Each player's rewards since the game started."""


class Simulator(Protocol):
    """The rules of a turn-based game that hides nothing."""

    def new_state(self) -> State: ...

    def child(self, state: Any, action: int) -> tuple[State, Hashable]:
        """The state after a move, and a key for what chance did then; None if it had no part."""

    def playout(self, state: Any) -> Sequence[float]:
        """The returns of one random game from this state on."""

    def observe(self, states: Sequence[Any]) -> Any:
        """A nest of `[N, ...]`: what the movers see, who are of one behaviour."""


class GameBatch(abc.ABC):
    """Call `reset`, then `step` for as long as you like, then `close`.

    Attributes:
      roster: The players, their sides and their behaviours.
      size: The number of games.
      has_imperfect_information: Whether the game hides information or has simultaneous moves.
        It is None if the game does not say.
      board_shape: The `[planes, rows, columns]` with which a flat observation begins, if any.
    """

    has_imperfect_information: bool | None
    board_shape: tuple[int, ...] | None = None

    def __init__(self, roster: Roster, size: int, max_moves: int) -> None:
        self.roster, self.size, self._max_moves = roster, size, max_moves
        members = np.equal.outer(roster.sides, range(len(roster.teams)))
        self._side_means = members / members.sum(0)
        self._returns = np.zeros((size, len(roster.players)))
        self._moves = np.zeros(size, np.int64)
        self._over = np.ones(size, bool)

    def reset(self) -> MultiAgentTimeStep:
        """Starts new games, and abandons any that are under way."""
        self._over[:] = True
        return self.step(no_actions(self.roster, self.size))

    def step(self, actions: tuple[np.ndarray, ...]) -> MultiAgentTimeStep:
        """Plays `[B, P, ...]` actions, one array for each behaviour."""
        time_step = self._blank_time_step()
        self._play(actions, time_step)
        if not np.isfinite(time_step.reward).all():
            raise UserError("The game gave a reward that is not finite.")
        self._returns[time_step.started], self._moves[time_step.started] = 0, 0
        self._returns += time_step.reward
        time_step.returns[:], time_step.moves[:] = self._returns @ self._side_means, self._moves
        too_long = self._moves >= self._max_moves
        time_step.over[too_long], time_step.to_move[too_long] = True, False
        self._moves += time_step.to_move.sum(1)
        is_unstated = np.isnan(time_step.standing)
        np.copyto(time_step.standing, time_step.returns.round(6), where=is_unstated)
        self._over = time_step.over.copy()
        return time_step

    @abc.abstractmethod
    def seed(self, seed: int | Sequence[int]) -> None:
        """Makes the games that follow the next `reset` repeatable."""

    @abc.abstractmethod
    def _play(self, actions: tuple[np.ndarray, ...], time_step: MultiAgentTimeStep) -> None:
        """Starts the games marked as `started`, moves in the others, and fills in `time_step`.

        A standing that is left NaN is the side's return.
        """

    @abc.abstractmethod
    def view(self, game: int, player: int) -> str | None:
        """Returns what the player may see, as text, or None if the game cannot render it."""

    @abc.abstractmethod
    def state(self, game: int) -> Any:
        """Returns a copy of a game under way, as its library's own object."""

    @abc.abstractmethod
    def simulator(self, generator: np.random.Generator) -> Simulator:
        """Returns the game's rules, or refuses if a search could not play it fairly."""

    def position(self, game: int) -> State:
        """Returns a game under way, for the simulator."""
        return self.state(game)

    def observations(self, game: int) -> Hashable:
        """What every player now observes. Only a game that does not state its secrets is asked."""
        raise NotImplementedError

    def as_given(self, observation: Any) -> Any:
        """Returns an observation without the mask that the batch has added to it."""
        return observation["observation"]

    def action_name(self, game: int, player: int, action: int) -> str:
        """Returns the game's own name for a discrete action."""
        return str(action)

    def close(self) -> None:  # noqa: B027 - some games hold nothing open.
        """Releases the games."""

    def _blank_time_step(self) -> MultiAgentTimeStep:
        shape = (self.size, len(self.roster.players))
        return MultiAgentTimeStep(
            observation=tuple(zeros(b.observation_space, shape) for b in self.roster.behaviours),
            to_move=np.zeros(shape, bool),
            reward=np.zeros(shape),
            terminated=np.zeros(shape, bool),
            truncated=np.zeros(shape, bool),
            started=self._over,
            over=np.zeros(self.size, bool),
            standing=np.full((self.size, len(self.roster.teams)), np.nan),
            returns=np.zeros((self.size, len(self.roster.teams))),
            moves=np.zeros(self.size, np.int64),
        )


def against_rivals(values: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """`[N, S - 1]`: by how much each game's given side exceeds each other in `[N, S]` values."""
    order = (sides[:, None] + np.arange(values.shape[1])) % values.shape[1]
    ordered = np.take_along_axis(values, order, 1)
    return ordered[:, :1] - ordered[:, 1:]


def scores(standing: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """`[N]`: the share of its rivals that each game's given side has beaten. A tie is a half."""
    return 0.5 + 0.5 * np.sign(against_rivals(standing, sides)).mean(1)


def no_actions(roster: Roster, size: int) -> tuple[np.ndarray, ...]:
    """Returns zeros in the form of `step`'s argument, to be filled in."""
    return tuple(zeros(b.action_space, (size, len(roster.players))) for b in roster.behaviours)


def zeros(space: Any, outer: tuple[int, ...]) -> Any:
    """Returns arrays of `[*outer, ...]`, nested as the space is."""
    if isinstance(space, spaces.Dict):
        return {key: zeros(part, outer) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(zeros(part, outer) for part in space)
    if space.shape is None or not np.issubdtype(np.result_type(space.dtype, 0), np.number):
        raise UserError(f"The space {space} has no fixed numeric shape, so no network can read it.")
    return np.zeros((*outer, *space.shape), space.dtype)


def as_bytes(nest: Any) -> bytes:
    parts: list[bytes] = []
    map_arrays(lambda leaf: parts.append(np.asarray(leaf).tobytes()), nest)
    return b"".join(parts)


def map_arrays(function: Callable[..., Any], nest: Any, *others: Any) -> Any:
    """Maps over the arrays of dicts and tuples. `others` may have lists, and more keys."""
    if isinstance(nest, Mapping):
        return {
            key: map_arrays(function, nest[key], *(other[key] for other in others)) for key in nest
        }
    if isinstance(nest, tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(nest, *others, strict=True))
    return function(nest, *others)
