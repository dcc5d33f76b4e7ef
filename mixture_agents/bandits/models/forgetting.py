"""A pooled regression that chooses how many rows to remember."""

import numpy as np

from mixture_agents.bandits.models.pooled_model import PooledModel
from mixture_agents.bandits.models.reward_model import Batch, padded, replaced

_ALARM = 12.0  # A log likelihood ratio.
_KEPT_AT_RESTART, _FADED = 0.005, 1e-9
_LEAST_MEMORY, _MOST_MEMORY = 200.0, 2.0  # In rows, and as a multiple of the rows seen.
_MEMORY_STEP = 0.15
_TREND_ROWS = 0.4  # As a share of the rows remembered.
_MOST_COUNTED_ROWS = 16_384


def cusum(start: float, increments: np.ndarray) -> np.ndarray:
    """Page's CUSUM statistic after each increment: `S = max(S + increment, 0)`."""
    totals = start + np.cumsum(increments)
    return totals - np.minimum(np.minimum.accumulate(totals), 0)


class ForgettingModel(PooledModel):
    """Rows fade with age, and nearly all are dropped after an abrupt change.

    Both are judged on rows that have not been learnt yet. If their errors go on in the direction
    in which the coefficients have lately moved, the model lags, and the memory is shortened;
    otherwise it is lengthened. If the mean over the arms predicts them better than the played
    arm's model does, what was learnt is worthless, and learning starts again.

    Attributes:
      trailing: A moving average of `weights`.
      lag: The sums of `error * movement` and of `movement^2` since the last fit.
      alarm: The CUSUM statistic of an abrupt change.
      clock: The step after that of the latest row.
      fades: `[F, 2]`: the clock at each discounting, and the weight left to rows before it.
      counted: `[2, R]`: the steps of the latest rows that came in shuffled pieces, as weighted ones
        do, and the weight left to each.
    """

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.memory, self.seen, self.fades = _LEAST_MEMORY, 0, np.zeros((0, 2))
        self.clock = 0
        self.counted: np.ndarray = np.zeros((2, 0))
        self.trailing, self.lag, self.alarm = np.zeros((0, 1)), np.zeros(2), 0.0

    @property
    def span(self) -> float:
        return min(self.memory, self.rows + 1)

    def add(self, batch: Batch) -> None:
        if self.parameters["units"][1]:
            self._watch(batch)
        self.seen += len(batch.arm)
        if batch.marks is not None:
            self._note_steps(batch.marks[:, 0], batch.weight)
        super().add(batch)

    def replace(self, batch: Batch) -> None:
        step = batch.marks[:, 0]
        later = self.fades[:, 0].searchsorted(step, "right")
        weight = batch.weight * np.append(self.fades[:, 1], 1)[later]
        if self.counted.size:
            weight, _ = replaced(weight, step, *self.counted)
        if self.parameters["units"][1]:
            self.lag[0] += batch.change / self.parameters["units"][1] @ self._movement(batch)
        super().replace(batch._replace(weight=weight))

    def notice_change(self) -> None:
        self._fade(_KEPT_AT_RESTART)
        self.alarm, self.lag = 0.0, np.zeros(2)

    def refit(self) -> None:
        added, (along, squares) = self.unfitted, self.lag
        if not added:
            super().refit()
            return
        score = np.clip(along / np.sqrt(squares * self.noise), -4, 4) if squares else 0.0
        memory = self.memory * np.exp(-_MEMORY_STEP * score) + added
        self.memory = float(max(min(memory, _MOST_MEMORY * self.seen), _LEAST_MEMORY))
        self.lag = np.zeros(2)
        super().refit()
        step = -np.expm1(-added / (_TREND_ROWS * self.rows)) if self.rows else 1
        self.trailing = padded(self.trailing, *self.weights.shape)
        self.trailing += step * (self.weights - self.trailing)
        self._fade(np.exp(-added / self.memory))

    def _note_steps(self, step: np.ndarray, weight: np.ndarray) -> None:
        if step[0] < self.clock or (step[1:] <= step[:-1]).any():
            known, left = np.hstack([self.counted, [step, weight]])
            known, row = np.unique(known, return_inverse=True)
            self.counted = np.array([known, np.bincount(row, left)])[:, -_MOST_COUNTED_ROWS:]
        self.clock = max(self.clock, int(step.max()) + 1)

    def _watch(self, batch: Batch) -> None:
        error = batch.reward / self.parameters["units"][1] - self._played(batch, self.weights)
        movement = self._movement(batch)
        self.lag += [error @ movement, movement @ movement]
        if self._are_rewards_late:
            return
        advantage = self._played(batch, self.weights - self.weights.mean(axis=0))
        ratios = (error**2 - (error + advantage) ** 2) / (2 * self.noise)
        alarms = cusum(self.alarm, np.minimum(ratios, 1))
        self.alarm = float(alarms[-1])
        if alarms.max() > _ALARM:
            self.notice_change()

    def _movement(self, batch: Batch) -> np.ndarray:
        moved = self.weights - padded(self.trailing, *self.weights.shape)
        return self._played(batch, moved - moved.mean(axis=0))

    def _played(self, batch: Batch, weights: np.ndarray) -> np.ndarray:
        return (batch.features * weights[batch.arm]).sum(axis=1) / self.parameters["units"][1]

    def _fade(self, factor: float) -> None:
        self.gram *= factor
        self.moments *= factor
        self.squares *= factor
        self.rows *= factor
        self.counted = self.counted * [[1], [factor]]
        fades = np.vstack([self.fades, [self.clock, 1]]) * [1, factor]
        self.fades = fades[max(np.sum(fades[:, 1] < _FADED) - 1, 0) :]
