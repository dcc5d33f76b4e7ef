"""The wins, draws, losses and returns between versions of the learners."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixture_agents.self_play.league import ratings

_SMOOTHING_GAMES = 200
_PAYOFF_SPREAD = 0.4  # The largest lead in returns counts as a score of 0.9.


@dataclasses.dataclass
class Version:
    """A behaviour's learner from one snapshot to the next, and then that next snapshot.

    Attributes:
      behaviour: The behaviour's index. Each fixed opponent has a negative one of its own.
      rating: Its rating at the last fit.
      step: The environment step of its snapshot; None while it still learns.
    """

    behaviour: int
    rating: float
    step: int | None = None


class PayoffTable:
    """Holds the results of each pair of versions. A version is known by a number.

    Attributes:
      versions: The versions by number, oldest first.
      results: `(learner, opponent)` to the learner's `[wins, draws, losses]`.
      returns: `(learner, opponent)` to `[games, the learner's total return, the opponent's]`.
      anchors: The versions whose ratings are fixed. With none, the oldest keeps its own.
      games: The count of all games recorded, with those of versions since forgotten.
    """

    def __init__(self) -> None:
        self.versions: dict[int, Version] = {}
        self.results: dict[tuple[int, int], np.ndarray] = {}
        self.returns: dict[tuple[int, int], np.ndarray] = {}
        self.anchors: list[int] = []
        self.games = 0
        self._stakes: list[float] = []  # The least and the most by which a game was won.
        self._has_stated_winners = False

    @property
    def is_always_tied(self) -> bool:
        """Whether games have paid something, and all sides always the same."""
        is_paid = any(totals[1] for totals in self.returns.values())
        return is_paid and not self._stakes

    @property
    def has_stakes(self) -> bool:
        """Whether wins differ in size and no winner is stated, so that returns count, not wins."""
        return not self._has_stated_winners and len(set(self._stakes)) > 1

    def add_version(self, behaviour: int, rating: float) -> int:
        number = max(self.versions, default=-1) + 1
        self.versions[number] = Version(behaviour, rating)
        return number

    def record(self, learner: int, opponent: int, counts: Sequence[int] | np.ndarray) -> None:
        """Adds the learner's wins, draws and losses."""
        if opponent in self.versions:
            before = self.results.get((learner, opponent), 0)
            self.results[learner, opponent] = before + np.array(counts, np.int64)

    def record_games(
        self, learner: int, opponent: int, leads: np.ndarray, own: np.ndarray, margins: np.ndarray
    ) -> None:
        """Adds `[N]` games. A game of more sides counts once against each rival.

        Args:
          learner: The learner's version.
          opponent: Its rivals' version.
          leads: `[N, rivals]`, how much higher than each rival the learner stood.
          own: `[N]`, the learner's returns.
          margins: `[N, rivals]`, how much more than each rival it earned.
        """
        self.games += len(own)
        self.record(learner, opponent, [np.sum(np.sign(leads) == sign) for sign in (1, 0, -1)])
        self._has_stated_winners |= not np.allclose(leads, margins, atol=1e-5)
        stakes = np.append(self._stakes, np.abs(leads[leads != 0]))
        self._stakes = [float(stakes.min()), float(stakes.max())] if len(stakes) else []
        if opponent in self.versions:
            totals = np.array([len(own), own.sum(), np.sum(own - margins.mean(1))])
            self.returns[learner, opponent] = self.returns.get((learner, opponent), 0) + totals

    def forget(self, number: int) -> None:
        del self.versions[number]
        self.results = {pair: n for pair, n in self.results.items() if number not in pair}
        self.returns = {pair: n for pair, n in self.returns.items() if number not in pair}

    def fit(self) -> dict[int, float]:
        """Returns each version's rating.

        Each also gets one draw with the version before it. So a new version starts where the last
        one stood, and one that has never lost has a finite rating.
        """
        numbers = list(self.versions)
        points = self._points(numbers, numbers)[0]
        latest: dict[int, int] = {}
        for index, version in enumerate(self.versions.values()):
            before = latest.get(version.behaviour, 0)
            points[index, before] += 0.5
            points[before, index] += 0.5
            latest[version.behaviour] = index
        start = np.array([version.rating for version in self.versions.values()])
        anchors = [numbers.index(number) for number in self.anchors] or [0]
        return dict(zip(numbers, ratings.fit_ratings(points, start, anchors).tolist(), strict=True))

    def smoothed_rating(self, learner: int, before: int) -> float:
        """A learner's rating, averaged with that of the version `before` it by their games.

        A few games say little, and are the shortest ones. The older version's count is capped, so
        that it soon gives way.
        """
        fitted, own, earlier = self.fit(), self._played(learner), self._played(before)
        share = own / max(own + min(earlier, _SMOOTHING_GAMES), 1)
        return fitted[before] + share * (fitted[learner] - fitted[before])

    def store_ratings(self) -> None:
        """Stores the ratings, which outlive the results of forgotten versions."""
        for number, rating in self.fit().items():
            self.versions[number].rating = rating

    def scores(self, rows: Sequence[int], columns: Sequence[int], fewest: int = 1) -> np.ndarray:
        """Each row's mean score against each column; NaN with fewer games than `fewest`."""
        points, games = self._points(rows, columns)
        return points / np.where(games >= fewest, games, np.nan)

    def estimates(self, rows: Sequence[int], columns: Sequence[int]) -> np.ndarray:
        """Returns `scores`, smoothed by one more game that goes as the ratings expect."""
        fitted = self.fit()
        own, other = (np.array([fitted[number] for number in side]) for side in (rows, columns))
        points, games = self._points(rows, columns)
        return (points + ratings.expected_score(own[:, None], other)) / (games + 1)

    def mean_returns(self, rows: Sequence[int], columns: Sequence[int]) -> np.ndarray:
        """Each row's mean return against each column; NaN with no game."""
        totals = np.zeros((2, len(rows), len(columns)))
        for (row, one), (column, other) in itertools.product(enumerate(rows), enumerate(columns)):
            totals[:, row, column] += self.returns.get((one, other), np.zeros(3))[[0, 1]]
            totals[:, row, column] += self.returns.get((other, one), np.zeros(3))[[0, 2]]
        return totals[1] / np.where(totals[0], totals[0], np.nan)

    def payoffs(self, rows: Sequence[int], columns: Sequence[int]) -> np.ndarray:
        """What matchmaking follows, from 0 to 1: `estimates`, or returns if wins vary in size."""
        if not self.has_stakes:
            return self.estimates(rows, columns)
        leads = np.nan_to_num(self.mean_returns(rows, columns) - self.mean_returns(columns, rows).T)
        return 0.5 + _PAYOFF_SPREAD * leads / (np.abs(leads).max() or 1)

    def as_json(self) -> dict[str, Any]:
        return {
            "versions": [[n, *dataclasses.astuple(v)] for n, v in self.versions.items()],
            "results": [[*pair, *counts.tolist()] for pair, counts in self.results.items()],
            "returns": [[*pair, *totals.tolist()] for pair, totals in self.returns.items()],
            "stakes": self._stakes,
            "has_stated_winners": self._has_stated_winners,
            "games": self.games,
        }

    def load(self, stored: dict[str, Any]) -> None:
        self.versions = {number: Version(*rest) for number, *rest in stored["versions"]}
        self.results = {(a, b): np.array(counts) for a, b, *counts in stored["results"]}
        self.returns = {(a, b): np.array(totals) for a, b, *totals in stored.get("returns", [])}
        self._stakes = stored.get("stakes", [])
        self._has_stated_winners = stored.get("has_stated_winners", False)
        self.games = stored["games"]

    def _played(self, learner: int) -> int:
        """Counts the games that a version played against others while it learnt."""
        return sum(int(n.sum()) for (a, b), n in self.results.items() if a == learner != b)

    def _points(self, rows: Sequence[int], columns: Sequence[int]) -> np.ndarray:
        """`[2, rows, columns]`: the row's points, and the games, whichever of them was learning."""
        row_of, column_of = ({number: i for i, number in enumerate(n)} for n in (rows, columns))
        totals = np.zeros((2, len(rows), len(columns)))
        for (learner, opponent), (wins, draws, losses) in self.results.items():
            for one, other, won in ((learner, opponent, wins), (opponent, learner, losses)):
                if one in row_of and other in column_of:
                    totals[:, row_of[one], column_of[other]] += (
                        won + draws / 2,
                        wins + draws + losses,
                    )
        return totals
