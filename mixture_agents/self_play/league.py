"""Who plays whom: the pools of snapshots, each game's opponent, and whose turn it is to learn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.self_play import ratings
from mixture_agents.self_play.payoffs import PayoffTable
from mixture_agents.self_play.settings import SelfPlaySettings
from multi_component.python_state import PythonState
from multi_component.schedule import TrainingDefinition

LIVE = -1  # In place of a snapshot's key: the learner as it is now.
_REMEMBERED_VERSIONS = 32  # For each behaviour, besides those of its pool.
_DRAWN_AT_ONCE = 4  # Each costs a call in every step, and so a larger pool costs no more.
_UNIFORM_SHARE = 0.1  # Keeps every payoff measured, whatever the matchmaking favours.


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Weights that never change, and the version whose results they answer for."""

    version: int
    weights: Sequence[tf.Tensor]


class League(PythonState):
    """Its components run between steps; the arena calls `seat` and `record` as games come and go.

    A snapshot lives while a pool or a game holds it. So there are never more than the pools, the
    few of the last swap, and one for each game under way.

    Args:
      settings: The periods and the matchmaking.
      weights: For each behaviour, a function that gives its learner's weights as they are now.
      steps: Gives the environment steps so far.
      seed: The run's.

    Attributes:
      learning_team: 0 or 1.
      snapshots: By key.
      pools: Each behaviour's keys, oldest first.
      learners: Each behaviour's version that is still learning.
      opponents: `[B]`, the key that each game under way faces.
      next_opponents: `[B]`, the key that the next game in its place will face.
      sides: `[B]`, the side on which the learner sits in each game.
    """

    def __init__(
        self,
        settings: SelfPlaySettings,
        weights: Sequence[Callable[[], Sequence[tf.Tensor]]],
        steps: Callable[[], int],
        seed: int,
    ) -> None:
        self._settings, self._weights, self._steps, self._seed = settings, weights, steps, seed
        self.table = PayoffTable()
        self.learning_team = 0
        self.snapshots: dict[int, Snapshot] = {}
        self.pools: list[list[int]] = [[] for _ in weights]
        self.learners = [
            self.table.add_version(b, float(settings.initial_elo)) for b in range(len(weights))
        ]
        self.opponents = np.full(settings.num_games, LIVE)
        self.next_opponents: np.ndarray = np.full(settings.num_games, LIVE)
        self.sides = (np.arange(settings.num_games) + 1) % 2
        self._swaps = 0

    @property
    def learning(self) -> int:
        """The behaviour that learns now."""
        return self.learning_team % len(self.pools)

    def definitions(self) -> dict[str, TrainingDefinition]:
        """When due together, the team's last work is saved, then the teams change, then swap."""
        settings = self._settings
        team_change = settings.team_change or 5 * settings.save_steps
        once: dict[str, Any] = {"catch_up": False, "first_step": 0}
        return {
            "snapshot": TrainingDefinition(settings.save_steps, self.take_snapshot, **once),
            "team_change": TrainingDefinition(team_change, self.change_team),
            "swap": TrainingDefinition(settings.swap_steps, self.swap, **once),
        }

    def take_snapshot(self) -> None:
        """Adds the learner to its pool, which the first time every behaviour's does."""
        self.table.settle()
        for behaviour, pool in enumerate(self.pools):
            if not self._is_resting(behaviour):
                pool.append(self._freeze(behaviour))
                del pool[: -self._settings.window]
                version = self.table.versions[self.learners[behaviour]]
                version.step = self._steps()
                self.learners[behaviour] = self.table.add_version(behaviour, version.rating)
                own = [n for n, v in self.table.versions.items() if v.behaviour == behaviour]
                for number in own[: -self._settings.window - _REMEMBERED_VERSIONS]:
                    self.table.forget(number)
        self._release()

    def change_team(self) -> None:
        """Games under way end as they began. The next ones need opponents from the other pool."""
        self.learning_team = 1 - self.learning_team
        if len(self.pools) > 1:
            self.swap()

    def swap(self) -> None:
        """Draws the opponent of the next game in each place."""
        settings, rival = self._settings, (self.learning + 1) % len(self.pools)
        is_live = settings.learn_from_both_seats and rival == self.learning
        generator = np.random.default_rng([self._seed, self._swaps])
        drawn = generator.choice(self.pools[rival], _DRAWN_AT_ONCE, p=self._matchmaking(rival))
        self.next_opponents = np.where(
            generator.random(settings.num_games) < settings.play_against_latest_model_ratio,
            LIVE if is_live else self._freeze(rival),
            generator.choice(drawn, settings.num_games),
        )
        self._swaps += 1
        self._release()

    def seat(self, games: np.ndarray) -> None:
        """Fixes the opponent and the sides of the games that start. Like teams swap seats."""
        self.opponents[games] = self.next_opponents[games]
        self.sides[games] = 1 - self.sides[games] if len(self.pools) == 1 else self.learning

    def record(self, games: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Enters side 0's scores in the games that ended, and returns the learner's."""
        sides = self.sides[games]
        scores = np.where(sides, 1 - scores, scores)
        pairs, which = np.unique(2 * self.opponents[games] + sides, return_inverse=True)
        outcomes = 3 * which + (2 - 2 * scores).astype(int)
        counts = np.bincount(outcomes, minlength=3 * len(pairs)).reshape(-1, 3)
        for pair, results in zip(pairs.tolist(), counts, strict=True):
            key, learner = pair // 2, self.learners[pair % 2 % len(self.pools)]
            opponent = learner if key == LIVE else self.snapshots[key].version
            self.table.record(learner, opponent, results)
        return scores

    def ratings(self) -> list[float]:
        """Each behaviour's learner's."""
        return [
            self.table.steadied(learner, self.snapshots[pool[-1]].version if pool else learner)
            for learner, pool in zip(self.learners, self.pools, strict=True)
        ]

    def versions(self, behaviour: int) -> list[int]:
        """Those of its pool, and last its learner's."""
        pooled = [self.snapshots[key].version for key in self.pools[behaviour]]
        return [*pooled, self.learners[behaviour]]

    def get_state(self) -> dict[str, Any]:
        """Games under way are not kept, so neither are the snapshots that only they face."""
        kept = {key: self.snapshots[key] for key in sorted(self._wanted())}
        return {
            "table": self.table.as_json(),
            "snapshots": [[key, s.version, list(s.weights)] for key, s in kept.items()],
            **{name: getattr(self, name) for name in _PLAIN_STATE},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.table.load(state["table"])
        self.snapshots = {
            key: Snapshot(version, [tf.constant(weight) for weight in weights])
            for key, version, weights in state["snapshots"]
        }
        for name in _PLAIN_STATE:
            setattr(self, name, state[name])
        # A resumed run may have another window, or another number of games.
        self.pools = [pool[-self._settings.window :] for pool in self.pools]
        self.next_opponents = np.resize(self.next_opponents, self._settings.num_games)
        self.sides = np.resize(self.sides, self._settings.num_games)

    def _matchmaking(self, rival: int) -> np.ndarray:
        """The chance of each snapshot in the rival's pool."""
        own, columns = self.versions(self.learning), self.versions(rival)[:-1]
        uniform = np.full(len(columns), 1 / len(columns))
        if self._settings.matchmaking == "uniform":
            return uniform
        scores = self.table.estimates(own, columns)
        if self._settings.matchmaking == "pfsp":
            favoured = ratings.prioritised(scores[-1])
        else:
            favoured = ratings.nash_mixture(scores[:-1])
        return (1 - _UNIFORM_SHARE) * favoured + _UNIFORM_SHARE * uniform

    def _freeze(self, behaviour: int) -> int:
        """A team that is not learning has changed little or not at all since its last snapshot."""
        version = self.versions(behaviour)[-2 if self._is_resting(behaviour) else -1]
        key = max(self.snapshots, default=-1) + 1
        self.snapshots[key] = Snapshot(version, self._weights[behaviour]())
        return key

    def _is_resting(self, behaviour: int) -> bool:
        return behaviour != self.learning and bool(self.pools[behaviour])

    def _wanted(self) -> set[int]:
        return set(self.next_opponents.tolist()).union(*self.pools) - {LIVE}

    def _release(self) -> None:
        held = self._wanted().union(self.opponents.tolist())
        self.snapshots = {key: snapshot for key, snapshot in self.snapshots.items() if key in held}


_PLAIN_STATE = ("learning_team", "pools", "learners", "next_opponents", "sides", "_swaps")
