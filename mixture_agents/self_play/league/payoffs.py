"""The wins, draws and losses between versions of the learners."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from mixture_agents.self_play.league import ratings

_SMOOTHING_GAMES = 200


@dataclasses.dataclass
class Version:
    """A behaviour's learner from one snapshot to the next, and then that next snapshot.

    Attributes:
      behaviour: The behaviour's index.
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
      games: The count of all games recorded, with those of versions since forgotten.
    """

    def __init__(self) -> None:
        self.versions: dict[int, Version] = {}
        self.results: dict[tuple[int, int], np.ndarray] = {}
        self.games = 0

    def add_version(self, behaviour: int, rating: float) -> int:
        number = max(self.versions, default=-1) + 1
        self.versions[number] = Version(behaviour, rating)
        return number

    def record(self, learner: int, opponent: int, counts: Sequence[int] | np.ndarray) -> None:
        """Adds the learner's wins, draws and losses."""
        self.games += int(np.sum(counts))
        if opponent in self.versions:
            self.results[learner, opponent] = self.results.get((learner, opponent), 0) + np.array(
                counts, np.int64
            )

    def forget(self, number: int) -> None:
        del self.versions[number]
        self.results = {pair: n for pair, n in self.results.items() if number not in pair}

    def fit(self) -> dict[int, float]:
        """Returns each version's rating. The oldest keeps the one it has.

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
        return dict(zip(numbers, ratings.fit_ratings(points, start).tolist(), strict=True))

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

    def as_json(self) -> dict[str, Any]:
        return {
            "versions": [[n, *dataclasses.astuple(v)] for n, v in self.versions.items()],
            "results": [[*pair, *counts.tolist()] for pair, counts in self.results.items()],
            "games": self.games,
        }

    def load(self, stored: dict[str, Any]) -> None:
        self.versions = {number: Version(*rest) for number, *rest in stored["versions"]}
        self.results = {(a, b): np.array(counts) for a, b, *counts in stored["results"]}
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
