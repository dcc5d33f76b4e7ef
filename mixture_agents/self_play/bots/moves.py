"""Writes down a player's moves in matches, as the episodes that demonstrations are."""

import collections
import contextlib
import dataclasses
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents.self_play.bots.players import MoveRequest, Player
from mixture_agents.self_play.games.batch import MultiAgentTimeStep, map_arrays
from mixture_agents.self_play.games.teams import Roster
from multi_component.demonstrations import recording, steps
from multi_component.errors import UserError

_Seat = tuple[int, int]  # A game in the batch, and a player in it.


@dataclasses.dataclass
class _Move:
    behaviour: int
    observation: Any
    chosen: np.ndarray
    taken: Any = None
    reward: float = 0.0


class MoveLog:
    """Give `matches.play` a player from `noting`, and `watch`.

    An episode is one player's game. A move's reward is all that came before its next turn.

    Args:
      add: Gets the behaviour and the steps of each episode that ends.
      keeps_replaced: Whether a move counts although another was played in its place. If not, the
        episode starts after it, as after a random opening.
    """

    def __init__(
        self, add: Callable[[int, steps.Steps], Any], keeps_replaced: bool = False
    ) -> None:
        self._add, self._keeps_replaced = add, keeps_replaced
        self._asked: dict[_Seat, _Move] = {}
        self._moves = collections.defaultdict[_Seat, list[_Move]](list)

    def noting(self, player: Player) -> Player:
        def move(request: MoveRequest) -> np.ndarray:
            actions = player(request)
            for row, seat in enumerate(zip(request.games, request.players, strict=True)):
                seen = map_arrays(operator.itemgetter(row), request.observation)
                self._asked[seat] = _Move(request.behaviour, seen, np.array(actions[row]))
            return actions

        return move

    def watch(self, actions: tuple[np.ndarray, ...], after: MultiAgentTimeStep) -> None:
        """Takes each step's actions and its result. A reset has no actions."""
        if not actions:
            self._asked.clear()
            self._moves.clear()
        while self._asked:
            seat, move = self._asked.popitem()
            move.taken = actions[move.behaviour][seat]
            move.chosen = move.chosen.astype(move.taken.dtype).reshape(move.taken.shape)
            self._moves[seat].append(move)
            if not self._keeps_replaced and (move.taken != move.chosen).any():
                del self._moves[seat]
        for seat, moves in list(self._moves.items()):
            moves[-1].reward += after.reward[seat]
            if after.terminated[seat] or after.truncated[seat] or after.over[seat[0]]:
                self._end(seat, after)

    def _end(self, seat: _Seat, after: MultiAgentTimeStep) -> None:
        """Only a truncated player is shown a last observation, so the others' game is final."""
        moves = self._moves.pop(seat)
        last = map_arrays(operator.itemgetter(seat), after.observation[moves[0].behaviour])
        episode = steps.episode(
            steps.stacked([*(move.observation for move in moves), last]),
            np.stack([move.taken for move in moves]),
            [move.reward for move in moves],
            not after.truncated[seat],
        )
        self._add(moves[0].behaviour, episode._replace(label=np.stack([m.chosen for m in moves])))


@contextlib.contextmanager
def recorded(path: Path, roster: Roster, log: Callable[[str], None]) -> Iterator[MoveLog]:
    """Yields a log whose episodes go to a file of transitions."""
    check_one_behaviour(roster)
    with recording.recording(path, log) as add:
        yield MoveLog(lambda _, episode: add(episode))


def check_one_behaviour(roster: Roster) -> None:
    if len(roster.behaviours) > 1:
        names = " and ".join(behaviour.name for behaviour in roster.behaviours)
        raise UserError(
            f"A file of transitions is for one behaviour, and this game has {names}. It can start "
            "from a script or a run, as in --demonstrations=MODULE:FUNCTION."
        )
