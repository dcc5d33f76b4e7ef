"""A Gaussian process for each arm, on a bounded set of the rows that it predicted badly."""

from typing import Any

import numpy as np

from mixture_agents.bandits.models import linalg, scores
from mixture_agents.bandits.models.reward_model import (
    Batch,
    RewardModel,
    marks_of,
    padded,
    replaced,
    rows_by_arm,
)
from mixture_agents.mixture import arrays

_SURPRISE = 0.3  # A row is kept if its error is at least this many stds of the kept rewards.
_NOISES = (0.08, 3.0)  # Relative to the variance of the signal.
# The kernel's sharpness is this over the points' mean squared distance from their centre.
_SHARPNESS = 1.2
_MOST_POINTS_PER_ARM, _LEAST_POINTS, _MOST_FEATURE_VALUES = 512, 1024, 200_000
_RESCALE_GROWTH, _SOLVE_GROWTH, _IDLE_GROWTH, _CHEAP_POINTS = 0.5, 1 / 20, 1 / 6, 256
_PRIOR_QUANTILES = (0.02, 0.98)  # With little noise, the prior mean lies halfway between them.

# One arm's kernel matrix, standardised rewards and weights.
System = tuple[np.ndarray, np.ndarray, np.ndarray]


def solve(
    kernel: np.ndarray, targets: np.ndarray, weights: np.ndarray, noise: float
) -> tuple[np.ndarray, float]:
    """The coefficients `C^-1 targets` and `log det C`, for `C = kernel + noise / weights`."""
    root = np.linalg.cholesky(kernel + np.diag(noise / weights + 1e-6))
    return linalg.solve_by_root(root, targets), 2 * np.log(root.diagonal()).sum()


def log_evidence(systems: list[System], noise: float) -> float:
    """The log marginal likelihood of all arms' targets, up to a constant.

    The signal's variance is taken to be the one that maximises it.
    """
    fits = [(system[1], *solve(*system, noise)) for system in systems]
    count = sum(len(targets) for targets, _, _ in fits)
    squares = sum(targets @ coefficients for targets, coefficients, _ in fits)
    return -0.5 * float(count * np.log(squares / count) + sum(fit[2] for fit in fits))


def newest(arm: np.ndarray, most: int, most_per_arm: int) -> np.ndarray:
    """The rows to keep, by arm and then in order. The arms with the most give up their oldest."""
    age = np.zeros(len(arm), int)
    for _, rows in rows_by_arm(arm):
        age[rows] = np.arange(len(rows))[::-1]
    kept = np.argsort(age, kind="stable")[:most]
    kept = np.sort(kept[age[kept] < most_per_arm])
    return kept[np.argsort(arm[kept], kind="stable")]


class KernelModel(RewardModel):
    """The kept points are in `parameters`, measured from their `center`.

    The prior's mean and std, the kernel's width and the noise are set from the points, and from
    the errors on new rows, each time that their number has grown by half.

    With little noise, the prior mean is the middle of the rewards' range: an untried arm looks
    fair, and one row refutes that. With much noise it is the rewards' mean, since the middle is far
    above any arm's mean if rewards are sparse or skewed, and a blend would follow it there.

    Args:
      max_points: The most rows to keep, for all arms together. Wide rows allow fewer.

    Attributes:
      unsolved: The arm of each point that has come, or changed, since the last solve.
    """

    formula = staticmethod(scores.kernel)

    def __init__(self, max_points: int) -> None:
        super().__init__()
        self._max_points = max_points
        self.rewards: np.ndarray = np.zeros(0)
        self.weights: np.ndarray = np.zeros(0)
        self.noise = _NOISES[0]
        self.marks: np.ndarray = np.zeros((0, 2), np.int64)
        self.unsolved: np.ndarray = np.zeros(0, np.int64)
        self.scaled_points, self.new_points = 0, 0
        self.parameters = {
            "units": np.zeros(2),
            "sharpness": np.ones(1, np.float32),
            "center": np.zeros(0, np.float32),
            "points": np.zeros((0, 0), np.float32),
            "arm": np.zeros(0, np.int32),
            "coefficients": np.zeros(0, np.float32),
        }

    def learn(self, batch: Batch) -> None:
        batch = self.in_use(batch)
        self._update(
            center=padded(self.parameters["center"], self.width),
            points=padded(self.parameters["points"], 0, self.width),
        )
        error, std = batch.reward - batch.predicted, self.parameters["units"][1]
        # Choosing rows by their rewards would bias a fit to noisy ones, so then all are kept.
        surprising = batch.take(
            np.abs(error) >= _SURPRISE * std * (self.noise < 1 and not self._are_rewards_late)
        )
        if len(surprising.arm):
            self._keep(
                surprising._replace(features=surprising.features - self.parameters["center"])
            )

    def correct(self, batch: Batch) -> None:
        """Replaces the rewards of kept rows, and keeps any other row that is now surprising."""
        self.rewards, is_kept = replaced(
            self.rewards, self.marks[:, 0], batch.marks[:, 0], batch.reward
        )
        self.unsolved, self.new_points = (
            np.append(self.unsolved, batch.arm[is_kept]),
            self.new_points + int(is_kept.sum()),
        )
        self._solve_if_due()
        if self.noise < 1 and not self._are_rewards_late:
            self.learn(batch.take(~is_kept))

    def erase(self, unit: int, tokens: np.ndarray, slots: int) -> None:
        arms = self.parameters["arm"][is_its := self.marks[:, 1] == unit]
        self._take(np.flatnonzero(~is_its))
        self._solve(arms)

    def set_state(self, state: Any) -> None:
        """Restores the model, and sorts its points, which a TF-Agents checkpoint may not have."""
        super().set_state({"marks": np.tile([-1, 0], (len(state["rewards"]), 1))} | state)
        self._take(np.argsort(self.parameters["arm"], kind="stable"))

    def _take(self, kept: np.ndarray) -> None:
        self.rewards, self.weights, self.marks = (
            v[kept] for v in (self.rewards, self.weights, self.marks)
        )
        self._update(**{k: self.parameters[k][kept] for k in ("points", "arm", "coefficients")})

    def _keep(self, batch: Batch) -> None:
        """New points have coefficients of 0 until the next solve."""
        known, count = self.parameters, len(self.rewards) + len(batch.arm)
        self.rewards, self.weights = (
            np.append(self.rewards, batch.reward),
            np.append(self.weights, batch.weight),
        )
        self.marks, self.unsolved = (
            np.vstack([self.marks, marks_of(batch)]),
            np.append(self.unsolved, batch.arm),
        )
        self._update(
            points=np.vstack([known["points"], batch.features]),
            arm=np.append(known["arm"], batch.arm).astype(np.int32),
            coefficients=padded(known["coefficients"], count),
        )
        self._take(np.argsort(self.parameters["arm"], kind="stable"))
        self.new_points += len(batch.arm)
        self._solve_if_due()

    def _solve_if_due(self) -> None:
        arm, growth = self.parameters["arm"], _SOLVE_GROWTH if self._is_needed else _IDLE_GROWTH
        slack = int(growth * max(len(arm) - _CHEAP_POINTS, 0))
        if len(self.unsolved) <= slack and len(arm) <= self._max_points:
            return
        room = max(_MOST_FEATURE_VALUES // max(self.width, 1), _LEAST_POINTS)
        spare = int(_IDLE_GROWTH * max(self._max_points - _CHEAP_POINTS, 0))
        kept = newest(arm, min(self._max_points - spare, room), _MOST_POINTS_PER_ARM)
        changed, self.unsolved = np.append(self.unsolved, np.delete(arm, kept)), self.unsolved[:0]
        self._take(kept)
        unscaled = not self.parameters["units"][1] and np.ptp(self.rewards) > 0
        if unscaled or self.new_points >= _RESCALE_GROWTH * self.scaled_points:
            self._rescale()
            changed = arm
        self._solve(changed)

    def _solve(self, arms: np.ndarray) -> None:
        coefficients = self.parameters["coefficients"].copy()
        for index, rows in rows_by_arm(self.parameters["arm"]):
            if index in arms:
                coefficients[rows] = solve(*self._system(rows), self.noise)[0]
        self._update(coefficients=coefficients)

    def _rescale(self) -> None:
        points = self.parameters["points"]
        shift, spread = points.mean(axis=0), points.var(axis=0, dtype=np.float64).sum()
        std = self.rewards.std() if np.ptp(self.rewards) else 0.0
        self._update(
            units=np.array([np.quantile(self.rewards, _PRIOR_QUANTILES).mean(), std]),
            sharpness=np.array([_SHARPNESS / spread if spread > 1e-30 else 1], np.float32),
            center=self.parameters["center"] + shift,
            points=points - shift,
        )
        self.scaled_points, self.new_points = len(points), 0
        if std:
            systems = [self._system(rows) for _, rows in rows_by_arm(self.parameters["arm"])]
            self.noise = max(_NOISES, key=lambda noise: log_evidence(systems, noise))
            if self.noise > 1:
                self._update(units=np.array([np.average(self.rewards, weights=self.weights), std]))

    def _system(self, rows: np.ndarray) -> System:
        points = self.parameters["points"][rows].astype(np.float64)
        mean, std = self.parameters["units"]
        kernel = scores.similarity(arrays, points, points, self.parameters["sharpness"][0])
        return kernel, (self.rewards[rows] - mean) / (std or 1), self.weights[rows]

    def _update(self, **parameters: np.ndarray) -> None:
        self.parameters = self.parameters | parameters
