"""Plays the league's games, and hands the learning team's moves to its learner."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixture_agents.self_play.actor import Actor
from mixture_agents.self_play.games.batch import GameBatch, Tick, each, no_actions
from mixture_agents.self_play.games.teams import Layout
from mixture_agents.self_play.league import LIVE, League
from mixture_agents.self_play.learner import Learner
from multi_component.python_state import PythonState


class Arena(PythonState):
    """Players are numbered through the batch: game * P + player.

    Its checkpoint holds the totals behind `measure`. Games under way are not kept.
    """

    def __init__(self, layout: Layout, league: League, learners: Sequence[Learner]) -> None:
        self._layout, self._league, self._learners = layout, league, learners
        shape = len(league.sides), len(layout.players)
        self._sides = np.array(layout.sides)
        self._behaviours = np.tile([layout.behaviour_of(side) for side in layout.sides], shape[0])
        self._first = np.ones(shape, bool)
        self._actors = [Actor(own.agent.collect_policy, self._first.size) for own in learners]
        self._totals: dict[str, float] = collections.defaultdict(float)

    def start(self, games: GameBatch, seed: Sequence[int]) -> None:
        self._games = games
        self._generator = np.random.default_rng([*seed, 1])
        self._take(games.reset())

    def step(self) -> int:
        """Makes the moves that are due in every game, and returns how many they were."""
        tick, league = self._tick, self._league
        is_learner = self._sides == league.sides[:, None]
        keys = np.where(is_learner, LIVE, league.opponents[:, None]).ravel()
        movers = np.flatnonzero(tick.to_move)
        actions = no_actions(self._layout, len(tick.over))
        for behaviour, chosen in enumerate(actions):
            own = movers[self._behaviours[movers] == behaviour]
            for key in np.unique(keys[own]).tolist():
                players = own[keys[own] == key]
                _by_player(chosen)[players] = self._act(behaviour, key, players)
        self._first[tick.to_move] = False
        self._take(self._games.step(actions))
        return len(movers)

    def measure(self) -> dict[str, float]:
        """Means over the games that ended since the last call."""
        totals = self._totals
        if not totals["games"]:
            return {}
        self._totals = collections.defaultdict(float)
        names = {"train_score": "score", "train_return": "return", "game_length": "moves"}
        return {name: totals[key] / totals["games"] for name, key in names.items()}

    def get_state(self) -> dict[str, float]:
        return self._totals

    def set_state(self, state: dict[str, float]) -> None:
        self._totals.update(state)

    def _act(self, behaviour: int, key: int, players: np.ndarray) -> np.ndarray:
        learner = self._learners[behaviour]
        weights = learner.weights() if key == LIVE else self._league.snapshots[key].weights
        seen = each(lambda array: _by_player(array)[players], self._tick.observation[behaviour])
        first = self._first.ravel()[players]
        seed = self._generator.integers(2**31, size=2, dtype=np.int32)
        step = self._actors[behaviour].act(weights, players, first, seen, seed)
        if key == LIVE:
            learner.streams.add(players, first, seen, step)
        return step.action

    def _take(self, tick: Tick) -> None:
        self._tick, league = tick, self._league
        has_left = tick.terminated | tick.truncated
        self._first |= has_left | tick.started[:, None]
        league.seat(np.flatnonzero(tick.started))
        players = len(self._sides)
        for learner, observation in zip(self._learners, tick.observation, strict=True):
            streams = learner.streams
            streams.drop(np.flatnonzero(tick.started.repeat(players)))  # Of abandoned games.
            streams.reward(tick.reward.ravel())
            if tick.over.any() or has_left.any():
                seen = each(_by_player, observation)
                streams.finish(np.flatnonzero(has_left), tick.terminated.ravel(), seen)
                streams.stop(np.flatnonzero(tick.over.repeat(players)))  # Of games cut short.
        if len(ended := np.flatnonzero(tick.over)):
            self._totals["games"] += len(ended)
            self._totals["moves"] += int(tick.moves[ended].sum())
            self._totals["score"] += float(league.record(ended, tick.score[ended]).sum())
            self._totals["return"] += float(tick.returns[ended, league.sides[ended]].sum())


def _by_player(array: np.ndarray) -> Any:
    return array.reshape(-1, *array.shape[2:])
