"""How a log's rows fall into independent draws, which is what an interval counts.

One draw settles all the places of a ranking, and one visitor sees them all, so a request's terms
are summed before their variance is taken. A counted row is the reverse: many draws in one row.
"""

import dataclasses
from typing import Any

import numpy as np

from multi_component.caching import cached_property


@dataclasses.dataclass(frozen=True)
class Clusters:
    """N rows in C clusters.

    Attributes:
      request: `[N]` integers, which the rows of one cluster have in common.
      count: `[N]`, the decisions that each row stands for.
      overlap: `[N]`. It is 1, unless the row's request is unknown. Then it is the size of one, all
        of whose terms are taken to move together: no request has a larger variance than that.
    """

    request: np.ndarray
    count: np.ndarray
    overlap: np.ndarray

    @classmethod
    def independent(cls, rows: int) -> "Clusters":
        return cls(np.arange(rows), np.ones(rows), np.ones(rows))

    def take(self, rows: Any) -> "Clusters":
        return Clusters(self.request[rows], self.count[rows], self.overlap[rows])

    @cached_property
    def index(self) -> np.ndarray:
        """`[N]`: each row's cluster, counting from 0 in the order of `request`."""
        return np.unique(self.request, return_inverse=True)[1]

    @cached_property
    def draws(self) -> np.ndarray:
        """`[C]`: how often each cluster was drawn."""
        return self.greatest(self.count / self.overlap)

    def greatest(self, values: np.ndarray) -> np.ndarray:
        """`[C]`: each cluster's largest value, for `[N]` values that are not negative."""
        found = np.zeros(self.index.max() + 1)
        np.maximum.at(found, self.index, values)
        return found

    def sums(self, terms: np.ndarray | float) -> np.ndarray:
        """`[C]`: the sum of `[N]` terms in one draw of each cluster."""
        return np.bincount(self.index, terms * self.count) / self.draws

    @property
    def mean_size(self) -> float:
        """The decisions in a draw."""
        return float(self.count.sum() / self.draws.sum())

    def mean(self, terms: np.ndarray) -> float:
        """The mean of `[N]` terms, weighted by the decisions that each row stands for."""
        return float(terms @ self.count / self.count.sum())

    def linearised(self, terms: np.ndarray) -> np.ndarray:
        """`[C]` independent terms whose mean over the draws is `mean(terms)`, with its variance.

        That mean is a ratio of two sums, so this is the delta method.
        """
        mean = self.mean(terms)
        return mean + self.sums(terms - mean) / self.mean_size

    def halved(self) -> np.ndarray:
        """`[N]`: the share of each row's count that falls in the first of two random halves."""
        rng, counts = np.random.default_rng(0), self.greatest(self.count)
        whole = np.floor(counts)
        first = rng.binomial(whole.astype(np.int64), 0.5)
        first = first + (counts - whole) * rng.integers(2, size=len(counts))
        return (first / counts)[self.index]


def resampled(count: np.ndarray, most: int) -> np.ndarray:
    """Indices of up to `most` evenly spread decisions, of rows that stand for `count` each."""
    ends = np.cumsum(count)
    size = int(min(most, max(round(ends[-1]), 1)))
    return np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)


def unrolled(count: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Cuts counted rows into pieces, in random order: each piece's row, and its own count.

    A piece is one decision, if that adds at most `most` to the rows. Every row has a piece.
    """
    pieces = np.ceil(count / max(1, count.sum() / most)).astype(int)
    row = np.random.default_rng(0).permutation(np.repeat(np.arange(len(count)), pieces))
    return row, (count / pieces)[row]


def moments(terms: np.ndarray, counts: np.ndarray | float = 1.0) -> np.ndarray:
    """The sums of the powers 0 to 3, with each term counted so many times."""
    once = counts * terms
    twice = once * terms
    return np.array(
        [np.broadcast_to(counts, terms.shape).sum(), once.sum(), twice.sum(), twice @ terms]
    )
