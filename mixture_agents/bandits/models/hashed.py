"""A sparse linear model of what the other reward models miss, in a table of a fixed size.

A token has an effect that all arms share, in its bucket, and one for each arm, in the buckets after
that. Their posterior is diagonal, as in `effects`. Each group of tokens has a prior variance for
either kind of effect: the one that has best predicted rows that were not yet learnt.
"""

from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits.models import effects, scores
from mixture_agents.bandits.models.effects import INFORMATION, PRECISION
from mixture_agents.bandits.models.reward_model import Batch, RewardModel
from mixture_agents.data.features.tokens import BUCKETS, GROUPS

# The prior variances to try for one effect, as shares of the noise's variance.
_VARIANCES = np.geomspace(1e-4, 3, 10)
_LOG_PRIOR = -0.5 * np.arange(len(_VARIANCES))  # A token is taken to be noise until it shows more.
_MEMORY_SHARE = 0.5  # The predictions are judged over this share of the rows so far.
_MOST_FILLED = BUCKETS // 3


class _Cells(NamedTuple):
    """An `effects.Term` for N rows, of which M `amount`s are not 0.

    Attributes:
      row: `[M]`.
      cell: `[M]` indices into `beliefs`.
      beliefs: `[2, U, 1]`, about the buckets that these rows use.
    """

    rows: int
    row: np.ndarray
    cell: np.ndarray
    amount: np.ndarray
    beliefs: np.ndarray
    penalty: np.ndarray

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        return np.bincount(self.row, self.amount * coefficients[self.cell, 0], self.rows)

    def gradient(self, residual: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell, self.amount * residual[self.row])[:, None]

    def diagonal(self, curvature: np.ndarray) -> np.ndarray:
        return self._replace(amount=self.amount**2).gradient(curvature)


class HashedModel(RewardModel):
    """Learns the effects of hashed tokens on what the other models fail to predict.

    A batch's `reward` is measured from their prediction, and its `arm` may be -1.
    `parameters["beliefs"]` is the `[BUCKETS, 2]` table, once any token has come.

    Attributes:
      evidence: `[2 * GROUPS, V]` log likelihoods of the variances, times the noise's.
      errors: The faded sums of the squared errors and of their weights.
      filled: The buckets in use. Past a third, those that have had the fewest rows are emptied.
    """

    formula, builds_on_others = staticmethod(scores.hashed), True

    def __init__(self) -> None:
        super().__init__()
        self.evidence = np.zeros((2 * GROUPS, len(_VARIANCES)))
        self.rows, self.errors, self.filled = 0, np.zeros(2), 0
        self._publish(np.zeros((0, 2), np.float32))

    @property
    def reward_std(self) -> float:
        return 0.0

    def learn(self, batch: Batch) -> None:
        if batch.tokens is None or not batch.amounts.any():
            return
        table = self.parameters["beliefs"]
        table = table.copy() if len(table) else np.zeros((BUCKETS, 2), np.float32)
        buckets, kind, cells = self._cells(batch, table)
        error = batch.reward - cells.apply(means := effects.means(cells.beliefs, cells.penalty))
        self.filled += int((cells.beliefs[PRECISION] == 0).sum())
        if batch.change is not None:  # The rows are first taken back, and so is their evidence.
            rows = np.minimum(cells.diagonal(batch.weight), cells.beliefs[PRECISION])
            learnt = cells.gradient((error - batch.change) * batch.weight) + rows * means
            cells = cells._replace(beliefs=cells.beliefs - [rows, learnt * (rows > 0)])
            error = batch.reward - cells.apply(effects.means(cells.beliefs, cells.penalty))
            self._judge(cells, kind, error - batch.change, -batch.weight, 0)
        self._judge(cells, kind, error, batch.weight, cells.rows * (batch.change is None))
        [beliefs] = effects.updated([cells], error * batch.weight, batch.weight)
        table[buckets] = beliefs[:, :, 0].T
        if self.filled > _MOST_FILLED:
            rows = table[:, PRECISION]
            table[rows <= np.quantile(rows[rows > 0], 0.25)] = 0
            self.filled = np.count_nonzero(rows)
        self._publish(table)

    def erase(self, unit: int, tokens: np.ndarray, slots: int) -> None:
        if len(table := self.parameters["beliefs"].copy()):
            cells = (tokens[:, None] + np.arange(slots + 1)) % BUCKETS
            self.filled -= np.count_nonzero(table[cells, PRECISION])
            table[cells] = 0
            self._publish(table)

    def acting_arrays(self) -> list[np.ndarray]:
        """Returns the evidence in the place of the table: it changes with it, and is smaller."""
        return [self.evidence, self.errors, np.array(self.filled)]

    def _cells(self, batch: Batch, table: np.ndarray) -> tuple[np.ndarray, np.ndarray, _Cells]:
        """The `[U]` buckets, and each of the M amounts' index in `evidence`."""
        is_used = (batch.amounts != 0)[..., None] & (batch.arm[:, None, None] >= [-1, 0])
        row, place, is_own = np.nonzero(is_used)
        key = batch.tokens[row, place]
        bucket, kind = (key + is_own * (1 + batch.arm[row])) % BUCKETS, key // BUCKETS * 2 + is_own
        buckets, first, cell = np.unique(bucket, return_index=True, return_inverse=True)
        known = table[buckets].T[..., None].astype(float)
        penalty = self.parameters["penalties"].ravel()[kind[first], None].astype(float)
        amount = batch.amounts[row, place].astype(float)
        return buckets, kind, _Cells(len(batch.arm), row, cell, amount, known, penalty)

    def _judge(
        self, cells: _Cells, kind: np.ndarray, error: np.ndarray, weight: Any, new: int
    ) -> None:
        """Tries each variance for each kind of effect, with the other kinds as they are."""
        self.rows += new
        kept = np.exp(-new / (_MEMORY_SHARE * self.rows + 1))
        self.errors = kept * self.errors + [weight @ error**2, weight.sum()]
        known, (kinds, kind) = cells.beliefs[:, cells.cell], np.unique(kind, return_inverse=True)
        tried = known[INFORMATION] / (known[PRECISION] + 1 / _VARIANCES)
        change = cells.amount[:, None] * (tried - effects.means(known, cells.penalty[cells.cell]))
        change = effects.sums_by(kind * cells.rows + cells.row, change, len(kinds) * cells.rows)
        change = change.reshape(len(kinds), cells.rows, -1)
        self.evidence *= kept
        self.evidence[kinds] += weight @ (change * (error[:, None] - change / 2))

    def _publish(self, table: np.ndarray) -> None:
        noise = max(self.errors[0] / (self.errors[1] or 1), 0)
        odds = self.evidence / (noise or 1) + _LOG_PRIOR
        odds = np.exp(odds - odds.max(axis=1, keepdims=True))
        penalties = np.exp(-odds @ np.log(_VARIANCES) / odds.sum(axis=1))
        self.parameters = {
            "beliefs": table,
            "penalties": penalties.astype(np.float32).reshape(GROUPS, 2),
            "noise": np.array([noise], np.float32),
        }
