"""Plays the league's games, and hands the learning team's moves to its learner."""

import collections
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixture_agents.self_play.games.batch import (
    MultiAgentTimeStep,
    SteppedGames,
    map_arrays,
    no_actions,
)
from mixture_agents.self_play.games.teams import Roster
from mixture_agents.self_play.league.league import LIVE, League
from mixture_agents.self_play.training.actor import Actor
from mixture_agents.self_play.training.learner import BehaviourLearner
from mixture_agents.self_play.training.trajectories import PlayerTrajectories
from multi_component.python_state import PythonState


class Arena(PythonState):
    """The stepper's `HostCollector` for self-play.

    Players are numbered through the batch, as game * P + player. The checkpoint holds the totals
    behind `measure`, and not the games under way.

    Args:
      roster: The players of one game.
      league: The league, which chooses the opponents and gets the results.
      learners: A learner for each behaviour.
      open_games: A function that opens the batch of games from a seed.
      seed: The run's seed.
    """

    def __init__(
        self,
        roster: Roster,
        league: League,
        learners: Sequence[BehaviourLearner],
        open_games: Callable[[list[int]], SteppedGames],
        seed: int,
    ) -> None:
        self._roster, self._league, self._learners = roster, league, learners
        self._open_games, self._seed = open_games, seed
        shape = len(league.sides), len(roster.players)
        self._sides = np.array(roster.sides)
        self._behaviours = np.tile([roster.behaviour_of(side) for side in roster.sides], shape[0])
        self._first = np.ones(shape, bool)
        self._actors = [Actor(own.agent.collect_policy, self._first.size) for own in learners]
        self._totals: dict[str, float] = collections.defaultdict(float)
        self._opened = contextlib.ExitStack()

    def start(self, steps: int) -> None:
        """Opens the games. Their seed depends on `steps`, so that a resumed run plays new ones."""
        for learner in self._learners:
            learner.start()
        seed = [self._seed, 0, steps]
        self._games = self._open_games(seed)
        self._opened.callback(self._games.close)
        self._generator = np.random.default_rng([*seed, 1])
        self._receive(self._games.reset())

    def collect(self) -> int:
        """Makes the moves that are due in every game, and returns how many they were."""
        time_step, league = self._time_step, self._league
        is_learner = self._sides == league.sides[:, None]
        keys = np.where(is_learner, LIVE, league.opponents[:, None]).ravel()
        movers = np.flatnonzero(time_step.to_move)
        actions = no_actions(self._roster, len(time_step.over))
        for behaviour, chosen in enumerate(actions):
            own = movers[self._behaviours[movers] == behaviour]
            for key in np.unique(keys[own]).tolist():
                players = own[keys[own] == key]
                _by_player(chosen)[players] = self._act(behaviour, key, players)
        self._first[time_step.to_move] = False
        self._receive(self._games.step(actions))
        return len(movers)

    def flush(self) -> None:
        """Lets the learning team train on its complete sequences."""
        self._learners[self._league.learning].train()

    def close(self) -> None:
        self._opened.close()

    def measure(self) -> dict[str, float]:
        """Returns the means over the games that ended since the last call."""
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
        observation = map_arrays(
            lambda array: _by_player(array)[players], self._time_step.observation[behaviour]
        )
        first = self._first.ravel()[players]
        seed = self._generator.integers(2**31, size=2, dtype=np.int32)
        step = self._actors[behaviour].act(weights, players, first, observation, seed)
        if key == LIVE:
            learner.trajectories.add(players, first, observation, step)
        return step.action

    def _receive(self, time_step: MultiAgentTimeStep) -> None:
        self._time_step, league = time_step, self._league
        has_left = time_step.terminated | time_step.truncated
        self._first |= has_left | time_step.started[:, None]
        league.seat(np.flatnonzero(time_step.started))
        for learner, observation in zip(self._learners, time_step.observation, strict=True):
            _update_trajectories(learner.trajectories, time_step, observation, has_left)
        if len(ended := np.flatnonzero(time_step.over)):
            self._totals["games"] += len(ended)
            self._totals["moves"] += int(time_step.moves[ended].sum())
            self._totals["score"] += float(league.record(ended, time_step.score[ended]).sum())
            self._totals["return"] += float(time_step.returns[ended, league.sides[ended]].sum())


def _update_trajectories(
    trajectories: PlayerTrajectories,
    time_step: MultiAgentTimeStep,
    observation: Any,
    has_left: np.ndarray,
) -> None:
    """Drops abandoned games, adds the rewards, and ends the sequences of players that left."""
    players = has_left.shape[1]
    trajectories.drop(np.flatnonzero(time_step.started.repeat(players)))
    trajectories.reward(time_step.reward.ravel())
    if time_step.over.any() or has_left.any():
        last = map_arrays(_by_player, observation)
        trajectories.finish(np.flatnonzero(has_left), time_step.terminated.ravel(), last)
        trajectories.stop(np.flatnonzero(time_step.over.repeat(players)))  # These were cut short.


def _by_player(array: np.ndarray) -> Any:
    return array.reshape(-1, *array.shape[2:])
