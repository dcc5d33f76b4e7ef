"""Plays the league's games, and hands the learning team's moves to its learner."""

import collections
import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixture_agents.self_play.bots.players import MoveRequest, Player, random_player, requests
from mixture_agents.self_play.games.batch import (
    GameBatch,
    MultiAgentTimeStep,
    SteppedGames,
    map_arrays,
    no_actions,
    scores,
)
from mixture_agents.self_play.league.league import FIRST_FIXED, LIVE, League
from mixture_agents.self_play.search.actor import SearchActor
from mixture_agents.self_play.search.agent import GumbelAlphaZeroAgent
from mixture_agents.self_play.training.actor import Actor
from mixture_agents.self_play.training.learner import BehaviourLearner
from mixture_agents.self_play.training.trajectories import PlayerTrajectories
from multi_component.errors import UserError
from multi_component.python_state import PythonState

_RANDOM = 2**62  # Stands in for a snapshot's key during a random opening.

PlayerFactory = Callable[[GameBatch, np.random.Generator], Player]


class Arena(PythonState):
    """The stepper's `HostCollector` for self-play.

    Players are numbered through the batch, as game * P + player. The checkpoint holds the totals
    behind `measure`, and not the games under way.

    Args:
      probe: Any batch of the game, which tells its players and their moves.
      league: The league, which chooses the opponents and gets the results.
      learners: A learner for each behaviour.
      open_games: A function that opens the batch of games from a seed.
      seed: The run's seed.
      fixed: What makes each of the league's fixed opponents, in its order.
      learns_from_pool: Whether games against the pool train the agent, as well as rate it.
      opening_moves: The mean number of random moves that start a game against the latest policy.
    """

    def __init__(
        self,
        probe: GameBatch,
        league: League,
        learners: Sequence[BehaviourLearner],
        open_games: Callable[[list[int]], SteppedGames],
        seed: int,
        fixed: Sequence[PlayerFactory] = (),
        learns_from_pool: bool = True,
        opening_moves: float = 0.0,
    ) -> None:
        self._probe, self._roster = probe, probe.roster
        self._league, self._learners = league, learners
        self._open_games, self._seed, self._factories = open_games, seed, fixed
        self._learns_from_pool, self._opening_moves = learns_from_pool, opening_moves
        self._openings = np.zeros(len(league.sides), int)
        self._first = np.ones((len(league.sides), len(self._roster.players)), bool)
        searches = {isinstance(own.agent, GumbelAlphaZeroAgent) for own in learners}
        if len(searches) > 1:
            raise UserError(
                "A search plays every side's moves, so all behaviours must search or none."
            )
        self.searches = True in searches
        policies = [] if self.searches else [own.agent.collect_policy for own in learners]
        self._actors = [Actor(policy, self._first.size) for policy in policies]
        self._totals: dict[str, float] = collections.defaultdict(float)
        self._opened = contextlib.ExitStack()

    def start(self, steps: int) -> None:
        """Opens the games. Their seed depends on `steps`, so that a resumed run plays new ones."""
        for learner in self._learners:
            learner.start()
        seed = [self._seed, 0, steps]
        games: Any = self._open_games(seed)  # A `GameBatch`, unless it is on workers.
        self._games = games
        self._opened.callback(self._games.close)
        self._generator = generator = np.random.default_rng([*seed, 1])
        self._fixed = [make(games, generator) for make in self._factories]
        self._random = random_player(self._probe, generator)
        agents = [own.agent for own in self._learners]
        self._searcher = SearchActor(agents, games, generator) if self.searches else None
        self._receive(self._games.reset())

    def collect(self) -> int:
        """Makes the moves that are due in every game, and returns how many they were."""
        time_step, keys = self._time_step, self._league.keys(self._roster.sides)
        keys[time_step.moves < self._openings] = _RANDOM
        actions = no_actions(self._roster, len(time_step.over))
        for key, request in requests(self._roster, time_step, keys, self._first):
            actions[request.behaviour][request.games, request.players] = self._act(key, request)
        self._first[time_step.to_move & (keys != _RANDOM)] = False
        self._receive(self._games.step(actions))
        return int(time_step.to_move.sum())

    def flush(self) -> None:
        """Lets the learning team train on its complete sequences."""
        for behaviour in self._league.learning_behaviours:
            self._learners[behaviour].train()

    def close(self) -> None:
        self._opened.close()

    def measure(self) -> dict[str, float]:
        """Returns the means over the games that ended since the last call."""
        totals = self._totals
        if not totals["games"]:
            return {}
        self._totals = collections.defaultdict(float)
        names = {"train_score": "score", "train_return": "return", "game_length": "moves"}
        if self._roster.is_cooperative:
            del names["train_score"]
        return {name: totals[key] / totals["games"] for name, key in names.items()}

    def get_state(self) -> dict[str, float]:
        return self._totals

    def set_state(self, state: dict[str, float]) -> None:
        self._totals.update(state)

    def _act(self, key: int, request: MoveRequest) -> np.ndarray:
        if key == _RANDOM:
            return self._random(request)
        if key <= FIRST_FIXED:
            return self._fixed[FIRST_FIXED - key](request)
        own, players = request.behaviour, request.games * self._first.shape[1] + request.players
        weights = [learner.weights() for learner in self._learners]
        if key != LIVE:
            weights[own] = list(self._league.snapshots[key].weights)
        if self._searcher:
            step = self._searcher.act(request, weights)
        else:
            seed = self._generator.integers(2**31, size=2, dtype=np.int32)
            seen = request.first, request.observation
            step = self._actors[own].act(weights[own], players, *seen, seed)
        if key == LIVE:
            self._learners[own].trajectories.add(players, request.first, request.observation, step)
        return step.action

    def _receive(self, time_step: MultiAgentTimeStep) -> None:
        self._time_step, league = time_step, self._league
        has_left = time_step.terminated | time_step.truncated
        self._first |= has_left | time_step.started[:, None]
        league.seat(started := np.flatnonzero(time_step.started))
        self._draw_openings(started)
        if self._searcher:
            self._searcher.start_games(started)
        is_dropped = time_step.started | (league.faces_pool & (not self._learns_from_pool))
        for learner, observation in zip(self._learners, time_step.observation, strict=True):
            learner.trajectories.drop(np.flatnonzero(is_dropped.repeat(has_left.shape[1])))
            _update_trajectories(learner.trajectories, time_step, observation, has_left)
        if len(ended := np.flatnonzero(time_step.over)):
            self._totals["games"] += len(ended)
            self._totals["moves"] += int(time_step.moves[ended].sum())
            league.record(ended, time_step.standing[ended], time_step.returns[ended])
            self._totals["score"] += float(scores(time_step.standing, league.sides)[ended].sum())
            self._totals["return"] += float(time_step.returns[ended, league.sides[ended]].sum())

    def _draw_openings(self, games: np.ndarray) -> None:
        """The pool and the fixed opponents give the ratings, so their games have no opening."""
        league = self._league
        lengths = self._generator.geometric(1 / (1 + self._opening_moves), len(games)) - 1
        is_latest = ~league.faces_pool[games] & (league.opponents[games] > FIRST_FIXED)
        self._openings[games] = lengths * is_latest


def _update_trajectories(
    trajectories: PlayerTrajectories,
    time_step: MultiAgentTimeStep,
    observation: Any,
    has_left: np.ndarray,
) -> None:
    """Adds the rewards, and ends the sequences of players that left."""
    players = has_left.shape[1]
    trajectories.reward(time_step.reward.ravel())
    if time_step.over.any() or has_left.any():
        last = map_arrays(_by_player, observation)
        trajectories.finish(np.flatnonzero(has_left), time_step.terminated.ravel(), last)
        trajectories.stop(np.flatnonzero(time_step.over.repeat(players)))  # These were cut short.


def _by_player(array: np.ndarray) -> Any:
    return array.reshape(-1, *array.shape[2:])
