"""How much of an arm's reward is left in each position: the position-based click model.

A reward's mean is the arm's own times the position's `examination`. Arms are compared with
themselves across positions, with importance weights, so that neither a better arm nor a better
context passes for a better position (Agarwal et al. 2019).
"""

import dataclasses
import math

import numpy as np

from mixture_agents.data.logs.log import NO_POSITION

STRATA = 64  # Arms beyond these share one.
_PRIOR_REWARDS = 2.0  # Pseudo-counts, which shrink a position towards the one before it.
_LEAST, _MOST = 0.02, 10.0
_MOST_ITERATIONS = 500


@dataclasses.dataclass(frozen=True)
class Positions:
    """What a run's logs have shown. Positions are indexed by their number in the logs.

    Attributes:
      sums: `[4, STRATA, P]`: of the weights w, `w^2`, `w |r|` and `w r^2`.
      examination: `[P]`, relative to the first position that has rows.
      rows: How many there were.
    """

    sums: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((4, STRATA, 0)))
    examination: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(0))
    rows: int = 0

    @property
    def seen(self) -> list[int]:
        return np.flatnonzero(self.sums[0].sum(axis=0)).tolist()

    def of(self, position: np.ndarray) -> np.ndarray:
        """Each row's examination. A position past all that are known is as the last of them."""
        if not self.rows:
            return np.ones(len(position))
        return np.where(position == NO_POSITION, 1.0, self.examination.take(position, mode="clip"))

    def with_rows(
        self,
        position: np.ndarray,
        stratum: np.ndarray,
        reward: np.ndarray,
        propensity: np.ndarray,
        count: np.ndarray | float = 1.0,
    ) -> "Positions":
        """Importance weights are clipped at `sqrt(rows)`, so the bias vanishes as rows come."""
        rows = self.rows + math.ceil(np.broadcast_to(count, position.shape).sum())
        size = max(len(self.examination), position.max() + 1)
        weight = np.minimum(1 / propensity, rows**0.5)
        sums = np.pad(self.sums, [(0, 0), (0, 0), (0, size - len(self.examination))])
        terms = [weight, weight**2, weight * np.abs(reward), weight * reward**2]
        for own, term in zip(sums, terms, strict=True):
            np.add.at(own, (stratum, position), term * count)
        sums = sums.clip(0)
        start = np.pad(self.examination, (0, size - len(self.examination)), constant_values=1)
        return Positions(sums, examination(sums, start), rows)

    def corrected(
        self, position: np.ndarray, stratum: np.ndarray, *outcomes: np.ndarray
    ) -> "Positions":
        """Replaces the rewards of rows that were counted.

        `outcomes` are the new rewards, the earlier rewards, the propensities and the counts.
        """
        reward, earlier, propensity, count = outcomes
        both = np.tile(position, 2), np.tile(stratum, 2)
        rest = np.append(reward, earlier), np.tile(propensity, 2), np.append(count, -count)
        found = self.with_rows(*both, *rest)
        return dataclasses.replace(found, rows=self.rows)


def examination(sums: np.ndarray, start: np.ndarray) -> np.ndarray:
    """`[P]`: the Poisson fit of `mean[stratum, position] = quality[stratum] * result[position]`."""
    (seen,) = np.nonzero(sums[0].sum(axis=0))
    weight, squares, total, total_squares = sums[:, :, seen]
    if not total.any():
        return np.ones(len(start))
    rows = np.divide(weight**2, squares, out=np.zeros_like(weight), where=weight > 0)
    events = rows * total / np.maximum(weight, 1e-300) * total.sum() / total_squares.sum()
    fitted = start[seen]
    for _ in range(_MOST_ITERATIONS):
        quality = events.sum(axis=1) / np.maximum(rows @ fitted, 1e-300)
        before, prior = fitted, np.append(fitted[0], fitted[:-1])
        fitted = (events.sum(axis=0) + _PRIOR_REWARDS) / (quality @ rows + _PRIOR_REWARDS / prior)
        fitted = np.clip(fitted / fitted[0], _LEAST, _MOST)
        if np.abs(fitted - before).max() < 1e-4:
            break
    return np.interp(np.arange(len(start)), seen, fitted)
