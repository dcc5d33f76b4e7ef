"""A Gaussian process for each arm, on a bounded set of the rows that surprised it."""

import numpy as np
from scipy import linalg

from mixture_agents.bandits.models.estimator import Batch, Estimator, padded, rows_by_arm

_SURPRISE = 0.3  # In stds of the kept rewards.
_NOISES = (0.08, 3.0)  # Relative to the variance of the signal.
_SHARPNESS = 1.2  # Over the points' mean squared distance from their centre.
_MOST_POINTS_PER_ARM, _LEAST_POINTS, _MOST_FEATURE_VALUES = 512, 1024, 200_000
_RESCALE_GROWTH = 0.5
_PRIOR_QUANTILES = (0.02, 0.98)  # The prior mean lies between them, so untried arms look fair.

# One arm's kernel matrix, standardised rewards and weights.
System = tuple[np.ndarray, np.ndarray, np.ndarray]


def similarity(one: np.ndarray, other: np.ndarray, sharpness: float) -> np.ndarray:
    """The `[N, M]` rational quadratic kernel `1 / (1 + sharpness * |x - y|^2)`."""
    distances = np.sum(one**2, axis=1)[:, None] + np.sum(other**2, axis=1) - 2 * one @ other.T
    return 1 / (1 + sharpness * np.maximum(distances, 0))


def solve(
    kernel: np.ndarray, targets: np.ndarray, weights: np.ndarray, noise: float
) -> tuple[np.ndarray, float]:
    """The coefficients `C^-1 targets` and `log det C`, for `C = kernel + noise / weights`."""
    root = linalg.cho_factor(kernel + np.diag(noise / weights + 1e-6), check_finite=False)
    return linalg.cho_solve(root, targets, check_finite=False), 2 * np.log(root[0].diagonal()).sum()


def log_evidence(systems: list[System], noise: float) -> float:
    """Of the arms' targets, up to a constant, at the signal's variance that suits them best."""
    fits = [(system[1], *solve(*system, noise)) for system in systems]
    count = sum(len(targets) for targets, _, _ in fits)
    squares = sum(targets @ coefficients for targets, coefficients, _ in fits)
    return -0.5 * float(count * np.log(squares / count) + sum(fit[2] for fit in fits))


def newest(arm: np.ndarray, most: int, most_per_arm: int) -> np.ndarray:
    """The rows to keep, in order: the arms with the most rows give up their oldest."""
    age = np.zeros(len(arm), int)
    for _, rows in rows_by_arm(arm):
        age[rows] = np.arange(len(rows))[::-1]
    kept = np.argsort(age, kind="stable")[:most]
    return np.sort(kept[age[kept] < most_per_arm])


class KernelEstimator(Estimator):
    """The kept points are in `parameters`, measured from their `center`.

    The prior's mean and std, the kernel's width and the noise are set from the points, and from
    the errors on new rows, each time that the points have been added to by a half.

    Args:
      max_points: The most rows to keep, for all arms together. Wide rows allow fewer.
    """

    def __init__(self, max_points: int) -> None:
        super().__init__()
        self._max_points = max_points
        self.rewards, self.weights = np.zeros(0), np.zeros(0)
        self.noise = _NOISES[0]
        self.scaled_points, self.new_points = 0, 0
        self.parameters = {
            "units": np.zeros(2),
            "sharpness": np.ones(1, np.float32),
            "center": np.zeros(0, np.float32),
            "points": np.zeros((0, 0), np.float32),
            "arm": np.zeros(0, np.int32),
            "coefficients": np.zeros(0, np.float32),
        }

    def resize(self, arms: int) -> None:
        """An arm without points needs no room."""

    def learn(self, batch: Batch) -> None:
        batch = self.in_use(batch)
        self._update(
            center=padded(self.parameters["center"], self.width),
            points=padded(self.parameters["points"], 0, self.width),
        )
        mean, std = self.parameters["units"]
        error = batch.reward - mean - std * self.predict(batch.features, batch.arm)
        # Choosing rows by their rewards would bias a fit to noisy ones, so then all are kept.
        surprising = batch.take(np.abs(error) >= _SURPRISE * std * (self.noise < 1))
        if len(surprising.arm):
            self._keep(
                surprising._replace(features=surprising.features - self.parameters["center"])
            )

    def predict(self, features: np.ndarray, arm: np.ndarray) -> np.ndarray:
        known, means = self.parameters, np.zeros(len(arm))
        for index, rows in rows_by_arm(arm):
            own, x = known["arm"] == index, features[rows] - known["center"]
            kernel = similarity(x, known["points"][own], known["sharpness"][0])
            means[rows] = kernel @ known["coefficients"][own]
        return means

    def _keep(self, batch: Batch) -> None:
        known = self.parameters
        old = Batch(known["points"], known["arm"], self.rewards, self.weights)
        both = Batch(*map(np.concatenate, zip(old, batch, strict=True)))
        room = max(_MOST_FEATURE_VALUES // max(self.width, 1), _LEAST_POINTS)
        kept = newest(both.arm, min(self._max_points, room), _MOST_POINTS_PER_ARM)
        points, arm, self.rewards, self.weights = both.take(kept)
        coefficients = padded(known["coefficients"], len(both.arm))[kept]
        self._update(points=points, arm=arm.astype(np.int32), coefficients=coefficients)
        changed = {*batch.arm.tolist(), *np.delete(both.arm, kept).tolist()}
        self.new_points += len(batch.arm)
        unscaled = not known["units"][1] and np.ptp(self.rewards) > 0
        if unscaled or self.new_points >= _RESCALE_GROWTH * self.scaled_points:
            self._rescale()
            changed = set(arm.tolist())
        for index, rows in rows_by_arm(arm):
            if index in changed:
                coefficients[rows] = solve(*self._system(rows), self.noise)[0]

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

    def _system(self, rows: np.ndarray) -> System:
        points = self.parameters["points"][rows].astype(np.float64)
        mean, std = self.parameters["units"]
        kernel = similarity(points, points, self.parameters["sharpness"][0])
        return kernel, (self.rewards[rows] - mean) / (std or 1), self.weights[rows]

    def _update(self, **parameters: np.ndarray) -> None:
        self.parameters = self.parameters | parameters
