"""The pools of snapshots, each game's opponent, and which team is learning."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mixture_agents.self_play.games.batch import against_rivals
from mixture_agents.self_play.games.teams import Roster
from mixture_agents.self_play.league import ratings
from mixture_agents.self_play.league.payoffs import PayoffTable
from mixture_agents.self_play.settings import SelfPlaySettings
from multi_component.python_state import PythonState
from multi_component.schedule import TrainingDefinition

LIVE = -1  # Stands in for a snapshot's key, and means the learner as it is now.
FIRST_FIXED = -2  # The keys of fixed opponents count down from here.
_MILESTONES = 6  # Old snapshots that are kept as levels of difficulty.
_REMEMBERED_VERSIONS = 32  # For each behaviour, besides those of its pool.
_LATEST_RATIO = 0.9
_UNIFORM_SHARE = 0.1  # Keeps every payoff measured, whatever the matchmaking favours.

# The attribute under each stored key.
_STORED = {
    "learning_team": "learning_team",
    "pools": "pools",
    "learners": "live_versions",
    "next_opponents": "next_opponents",
    "sides": "sides",
    "_swaps": "_swaps",
}


Milestone = tuple[int, Sequence[tf.Tensor]]


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Frozen weights, and the version to which their results are credited."""

    version: int
    weights: Sequence[tf.Tensor]


class League(PythonState):
    """Keeps the pools of snapshots, and chooses each game's opponent.

    Its components run between steps. The arena calls `seat` when games start, and `record` when
    they end.

    A snapshot lives while a pool or a game holds it. So there are never more than the pools, the
    copy of the last swap, and one for each game under way.

    Args:
      settings: The periods and the matchmaking.
      weights: For each behaviour, a function that gives its learner's weights as they are now.
      steps: Gives the environment steps so far.
      seed: The run's seed.
      roster: The game's sides. By default they are two rivals. Partners all learn at once.

    Attributes:
      learning_team: The side that learns now.
      milestones: Each behaviour's `(step, weights)` of a few snapshots from all through the run.
      fixed: The version of each fixed opponent, by name.
      snapshots: The snapshots, by key.
      pools: Each behaviour's keys, oldest first.
      live_versions: Each behaviour's version that is still learning.
      opponents: `[B]`, the key that each game under way faces.
      next_opponents: `[B]`, the key that the next game in its slot will face.
      faces_pool: `[B]`, whether each game under way began against a member of the pool.
      sides: `[B]`, the side on which the learner sits in each game.
    """

    def __init__(
        self,
        settings: SelfPlaySettings,
        weights: Sequence[Callable[[], Sequence[tf.Tensor]]],
        steps: Callable[[], int],
        seed: int,
        roster: Roster | None = None,
    ) -> None:
        self._teams = len(roster.teams) if roster else 2
        self._is_cooperative = bool(roster and roster.is_cooperative)
        self._all_learn = self._is_cooperative or settings.team_change == 0
        self._settings, self._weights, self._steps, self._seed = settings, weights, steps, seed
        self.table = PayoffTable()
        self.learning_team = 0
        self.snapshots: dict[int, Snapshot] = {}
        self.pools: list[list[int]] = [[] for _ in weights]
        self.live_versions = [
            self.table.add_version(b, float(settings.initial_elo)) for b in range(len(weights))
        ]
        self.opponents = np.full(settings.num_games, LIVE)
        self.next_opponents: np.ndarray = np.full(settings.num_games, LIVE)
        self.faces_pool = np.zeros(settings.num_games, bool)
        self.sides = (np.arange(settings.num_games) + 1) % self._teams
        self.milestones: list[list[Milestone]] = [[] for _ in weights]
        self.fixed: dict[str, int] = {}
        self._swaps = 0
        self._admit_fixed_opponents()

    @property
    def learning(self) -> int:
        """The behaviour that learns now."""
        return self.learning_team % len(self.pools)

    @property
    def opposing(self) -> int:
        """The behaviour whose pool the learner faces. Any others play their newest snapshots."""
        return (self.learning + 1) % len(self.pools)

    @property
    def learning_behaviours(self) -> Sequence[int]:
        return range(len(self.pools)) if self._all_learn else [self.learning]

    def keys(self, sides: Sequence[int]) -> np.ndarray:
        """`[B, P]`: who plays for the players of those sides, in each game under way."""
        keys = np.tile(self.opponents[:, None], len(sides))
        if len(self.pools) > 2:
            newest = np.array([pool[-1] for pool in self.pools])[list(sides)]
            is_third = (np.array(sides) != (self.sides[:, None] + 1) % self._teams) & (keys > LIVE)
            keys = np.where(is_third, newest, keys)
        return np.where(np.array(sides) == self.sides[:, None], LIVE, keys)

    def definitions(self) -> dict[str, TrainingDefinition]:
        """Returns the components. When due together they run as snapshot, team change, swap."""
        settings = self._settings
        team_change = settings.team_change or 5 * settings.save_steps
        if settings.team_change == 0:  # All learn, and take turns only to face the pool.
            team_change = settings.swap_steps
        once: dict[str, Any] = {"catch_up": False, "first_step": 0}
        return {
            "snapshot": TrainingDefinition(settings.save_steps, self.take_snapshot, **once),
            "team_change": TrainingDefinition(team_change, self.change_team),
            "swap": TrainingDefinition(settings.swap_steps, self.swap, **once),
        }

    def take_snapshot(self) -> None:
        """Adds each learning behaviour to its pool. The first call adds every behaviour."""
        self.table.store_ratings()
        for behaviour, pool in enumerate(self.pools):
            if not self._is_resting(behaviour):
                pool.append(self._freeze(behaviour))
                del pool[: -self._settings.window]
                version = self.table.versions[self.live_versions[behaviour]]
                version.step = self._steps()
                newest = version.step, self.snapshots[pool[-1]].weights
                self.milestones[behaviour] = _thinned([*self.milestones[behaviour], newest])
                self.live_versions[behaviour] = self.table.add_version(behaviour, version.rating)
                own = [n for n, v in self.table.versions.items() if v.behaviour == behaviour]
                for number in own[: -self._settings.window - _REMEMBERED_VERSIONS]:
                    self.table.forget(number)
        self._release()

    def change_team(self) -> None:
        """Games under way end as they began. The next ones need opponents from the other pool."""
        self.learning_team = (self.learning_team + 1) % self._teams
        if len(self.pools) > 1:
            self.swap()

    def swap(self) -> None:
        """Samples the opponent of the next game in each slot."""
        if self._is_cooperative:
            return
        settings, opposing = self._settings, self.opposing
        is_live = settings.learn_from_both_seats and opposing in self.learning_behaviours
        generator = np.random.default_rng([self._seed, self._swaps])
        ratio = settings.play_against_latest_model_ratio
        self.next_opponents = np.where(
            generator.random(settings.num_games) < (_LATEST_RATIO if ratio is None else ratio),
            LIVE if is_live else self._freeze(opposing),
            # Only one, because each snapshot in play costs a call of the network in every step.
            generator.choice(self.pools[opposing], p=self._matchmaking(opposing)),
        )
        if self.fixed:
            is_fixed = generator.random(settings.num_games) < settings.play_against_fixed_ratio
            chosen = generator.integers(len(self.fixed), size=settings.num_games)
            self.next_opponents[is_fixed] = FIRST_FIXED - chosen[is_fixed]
        self._swaps += 1
        self._release()

    def seat(self, games: np.ndarray) -> None:
        """Fixes the opponent and the sides of the games that start. Like teams swap seats."""
        self.opponents[games] = self.next_opponents[games]
        self.faces_pool[games] = np.isin(self.opponents[games], self.pools[self.opposing])
        is_shared = len(self.pools) == 1
        self.sides[games] = (self.sides[games] + 1) % self._teams if is_shared else self.learning

    def record(self, games: np.ndarray, standing: np.ndarray, returns: np.ndarray) -> None:
        """Enters the `[N, S]` standings and returns of the games that ended."""
        sides, keys = self.sides[games], self.opponents[games]
        own = returns[np.arange(len(games)), sides]
        results = against_rivals(standing, sides), own, against_rivals(returns, sides)
        for key, side in set(zip(keys.tolist(), sides.tolist(), strict=True)):
            learner, rows = (
                self.live_versions[side % len(self.pools)],
                (keys == key) & (sides == side),
            )
            live = self.live_versions[(side + 1) % len(self.pools)]
            opponent = live if key == LIVE else self._version(key)
            self.table.record_games(learner, opponent, *(part[rows] for part in results))

    def kept(self, behaviour: int) -> dict[int, Sequence[tf.Tensor]]:
        """The weights of a behaviour's milestones and pool, by step, oldest first."""
        pooled = [self.snapshots[key] for key in self.pools[behaviour]]
        steps = {self.table.versions[own.version].step or 0: own.weights for own in pooled}
        return dict(sorted((dict(self.milestones[behaviour]) | steps).items()))

    def ratings(self) -> list[float]:
        """Returns the rating of each behaviour's learner."""
        return [
            self.table.smoothed_rating(
                learner, self.snapshots[pool[-1]].version if pool else learner
            )
            for learner, pool in zip(self.live_versions, self.pools, strict=True)
        ]

    def versions(self, behaviour: int) -> list[int]:
        """Returns the versions in a behaviour's pool, and last that of its learner."""
        pooled = [self.snapshots[key].version for key in self.pools[behaviour]]
        return [*pooled, self.live_versions[behaviour]]

    def get_state(self) -> dict[str, Any]:
        """Games under way are not kept, so neither are the snapshots that only they face."""
        kept = {key: self.snapshots[key] for key in sorted(self._wanted())}
        return {
            "table": self.table.as_json(),
            "snapshots": [[key, s.version, list(s.weights)] for key, s in kept.items()],
            "milestones": [[[step, list(own)] for step, own in kept] for kept in self.milestones],
            "fixed": list(self.fixed.items()),
            **{key: getattr(self, name) for key, name in _STORED.items()},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.table.load(state["table"])
        self.snapshots = {
            key: Snapshot(version, [tf.constant(weight) for weight in weights])
            for key, version, weights in state["snapshots"]
        }
        for key, name in _STORED.items():
            setattr(self, name, state[key])
        self.milestones = [
            list(map(tuple, kept)) for kept in state.get("milestones", self.milestones)
        ]
        self.fixed = dict(state.get("fixed", []))
        # A resumed run may have another window, number of games, or list of opponents.
        self._admit_fixed_opponents()
        self.pools = [pool[-self._settings.window :] for pool in self.pools]
        self.next_opponents = np.resize(self.next_opponents, self._settings.num_games)
        self.sides = np.resize(self.sides, self._settings.num_games)

    def _admit_fixed_opponents(self) -> None:
        wanted, table, before = self._settings.fixed_ratings, self.table, self.fixed
        for name in before.keys() - wanted.keys():
            table.forget(before[name])
        self.fixed = {}
        for name, rating in wanted.items():
            if name not in before:
                behaviour = min(own.behaviour for own in table.versions.values()) - 1
                before[name] = table.add_version(behaviour, self._settings.initial_elo)
            self.fixed[name] = before[name]
            if rating is not None:
                table.versions[before[name]].rating = rating
        table.anchors = [self.fixed[name] for name in wanted if wanted[name] is not None]
        if (is_gone := self.next_opponents <= FIRST_FIXED - len(wanted)).any():
            self.next_opponents[is_gone] = self.pools[self.opposing][-1]

    def _version(self, key: int) -> int:
        is_fixed = key <= FIRST_FIXED
        return (
            list(self.fixed.values())[FIRST_FIXED - key]
            if is_fixed
            else self.snapshots[key].version
        )

    def _matchmaking(self, opposing: int) -> np.ndarray:
        """Returns the probability of each snapshot in the opposing behaviour's pool."""
        own, columns = self.versions(self.learning), self.versions(opposing)[:-1]
        uniform = np.full(len(columns), 1 / len(columns))
        if self._settings.matchmaking == "uniform":
            return uniform
        scores = self.table.payoffs(own, columns)
        if self._settings.matchmaking == "pfsp":
            favoured = ratings.prioritised(scores[-1])
        else:
            favoured = ratings.nash_mixture(scores[:-1])
        return (1 - _UNIFORM_SHARE) * favoured + _UNIFORM_SHARE * uniform

    def _freeze(self, behaviour: int) -> int:
        """Stores a behaviour's present weights, and returns their key.

        A team that is not learning has hardly changed since its last snapshot, so its results are
        credited to that version.
        """
        version = self.versions(behaviour)[-2 if self._is_resting(behaviour) else -1]
        key = max(self.snapshots, default=-1) + 1
        self.snapshots[key] = Snapshot(version, self._weights[behaviour]())
        return key

    def _is_resting(self, behaviour: int) -> bool:
        return behaviour not in self.learning_behaviours and bool(self.pools[behaviour])

    def _wanted(self) -> set[int]:
        return {key for key in self.next_opponents.tolist() if key > LIVE}.union(*self.pools)

    def _release(self) -> None:
        held = self._wanted().union(self.opponents.tolist())
        self.snapshots = {key: snapshot for key, snapshot in self.snapshots.items() if key in held}


def _thinned(milestones: list[Milestone]) -> list[Milestone]:
    """Drops the one whose neighbours are closest in ratio, for skill grows as the log of steps."""
    if len(milestones) <= _MILESTONES:
        return milestones
    steps = np.array([step for step, _ in milestones]) + 1
    dropped = 1 + np.argmin(steps[2:] / steps[:-2])
    return [own for index, own in enumerate(milestones) if index != dropped]
