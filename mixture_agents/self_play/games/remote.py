"""A batch of games that Ray workers step. The learner acts, so the data is on-policy."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from mixture_agents.self_play.games.batch import GameBatch, MultiAgentTimeStep, map_arrays
from mixture_agents.self_play.games.source import Game
from multi_component.harness.workers import Workers, seed_globals


class RemoteGames:
    """Steps as a `GameBatch` does. A lost worker's games are abandoned, and new ones start."""

    def __init__(
        self, game: Game, size: int, seed: Sequence[int], workers: int, log: Callable[[str], None]
    ) -> None:
        self._workers = Workers(functools.partial(_WorkerGames, game), size, workers, log)
        self._seeds = ([*seed, start] for start in itertools.count(1))

    def reset(self) -> MultiAgentTimeStep:
        starts = [self._start(index)[1] for index in range(len(self._workers.rows))]
        return _joined(self._workers.call("start", starts))

    def step(self, actions: tuple[np.ndarray, ...]) -> MultiAgentTimeStep:
        shares = [(tuple(part[rows] for part in actions),) for rows in self._workers.rows]
        return _joined(self._workers.call("step", shares, restart=self._start))

    def close(self) -> None:
        self._workers.close()

    def _start(self, _: int) -> tuple[str, tuple]:
        return "start", (next(self._seeds),)


class _WorkerGames:
    """The games that one worker steps."""

    def __init__(self, game: Game, size: int) -> None:
        self._open = functools.partial(game.open, size)
        self._games: list[GameBatch] = []

    def start(self, seed: Sequence[int]) -> MultiAgentTimeStep:
        self.close()
        seed_globals(seed)
        self._games = [self._open(seed)]
        return self._games[0].reset()

    def step(self, actions: tuple[np.ndarray, ...]) -> MultiAgentTimeStep:
        return self._games[0].step(actions)

    def close(self) -> None:
        while self._games:
            self._games.pop().close()


def _joined(parts: list[MultiAgentTimeStep]) -> MultiAgentTimeStep:
    return MultiAgentTimeStep(*map_arrays(lambda *arrays: np.concatenate(arrays), *parts))
