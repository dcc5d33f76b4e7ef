"""Keeps the statistics of `pooled`, and refits it, with its prior and its noise, as rows come."""

from typing import Any

import numpy as np

from mixture_agents.bandits.models import pooled, relevance
from mixture_agents.bandits.models.estimator import Batch, Estimator, padded, rows_by_arm

_REFIT_GROWTH, _MOST_ROWS_UNFITTED = 1 / 20, 4096
_LEAST_NOISE = 1e-3  # As a share of the rewards' variance.
_LEAST_EFFECT = 0.1  # A group that would move by less of its least-squares fit is left out.
_DAMPING = 0.5
_ROOT_RANK = 8
_OWN, _SHARED, _BY_ARM_FEATURES = range(3)


class PooledEstimator(Estimator):
    """The features are a constant, then the context's. Rewards are measured from `origin`.

    Args:
      arm_features: `[A, F]`, or None.
      seed: For the projection that keeps the posterior's covariance small.

    Attributes:
      gram: `[A, D, D]` weighted sums of `x x^T`.
      moment: `[A, D]` weighted sums of `reward * x`.
      squares: The weighted sum of squared rewards.
      shares: `[3, D]`: how much of the rewards' variance each feature's group is expected to
        explain by the arms' own effects, by a shared effect, and by the arms' features.
      noise: The residual variance, as a share of the rewards' variance.
      weights: `[A, D]` coefficients, in the rewards' units.
    """

    def __init__(self, arm_features: np.ndarray | None, seed: int) -> None:
        super().__init__()
        self._arm_features = arm_features
        self.seed = seed
        self.design = np.zeros((0, 1))
        self.origin: float | None = None
        self.gram, self.moment = np.zeros((0, 1, 1)), np.zeros((0, 1))
        self.squares, self.weights = 0.0, np.zeros((0, 1))
        self.shares, self.noise = np.array([[0.01], [1.0], [0.01]]), 1.0
        self.rows, self.unfitted, self.fits = 0.0, 0, 0

    def resize(self, arms: int) -> None:
        design = _design(arms, self._arm_features)
        if not np.array_equal(design, self.design):
            self.design = design
            self._pad()
            self.refit()

    def learn(self, batch: Batch) -> None:
        self.add(self.prepared(batch))
        if self.unfitted >= min(self.rows * _REFIT_GROWTH, _MOST_ROWS_UNFITTED):
            self.refit()

    def predict(self, features: np.ndarray, arm: np.ndarray) -> np.ndarray:
        weights = self.parameters["weights"]
        means = weights[0] + features[:, self.parameters["used"]] @ weights[1:]
        return means[np.arange(len(arm)), arm]

    def prepared(self, batch: Batch) -> Batch:
        """The batch in float64, with the constant feature, and rewards measured from `origin`."""
        batch = self.in_use(batch)
        self._pad()
        if self.origin is None:
            self.origin = float(np.median(batch.reward))
        features = np.ones((len(batch.arm), self.width + 1))
        features[:, 1:] = batch.features
        return batch._replace(features=features, reward=batch.reward - self.origin)

    def add(self, batch: Batch) -> None:
        """Adds prepared rows to the statistics."""
        root = np.sqrt(batch.weight)
        features, reward = batch.features * root[:, None], batch.reward * root
        for arm, rows in rows_by_arm(batch.arm):
            own = features[rows]
            self.gram[arm] += own.T @ own
            self.moment[arm] += reward[rows] @ own
        self.squares += float(reward @ reward)
        self.rows += len(reward)
        self.unfitted += len(reward)

    def refit(self) -> None:
        """Solves for the coefficients, and takes one step for the prior and the noise.

        It steps again while the prior still moves a long way, as it does after a large batch.
        """
        count = float(self.gram[:, 0, 0].sum())
        mean, variance = _mean_and_variance(count, self.moment[:, 0].sum(), self.squares)
        std = np.sqrt(variance)
        moment = (self.moment - mean * self.gram[:, 0]) / (std or 1)
        groups = np.concatenate([[0], self.feature_groups() + 1])
        mass = np.einsum("add->d", self.gram)
        unit = np.bincount(groups, mass)[groups] / (count or 1)
        unit = np.divide(1, unit, out=np.zeros_like(unit), where=unit > 0)
        unit[0] = 1
        for _ in range(1 + int(5 * self.unfitted / max(self.rows, self.unfitted, 1))):
            variances = self._variances(groups, unit)
            shared = variances[np.minimum(np.arange(self.design.shape[1]) + 1, _BY_ARM_FEATURES)]
            fit = pooled.posterior(
                self.gram, moment, self.noise, self.design, variances[_OWN], shared
            )
            if variance:
                self._update_shares(fit, variances, groups, unit)
                noise = pooled.residual_variance(fit, moment, count, self.noise)
                self.noise = max(noise, _LEAST_NOISE)
        self.weights = fit.weights * std
        self.weights[:, 0] += mean
        self.unfitted, self.fits = 0, self.fits + 1
        self._publish(fit, variances, mean, std)

    def _variances(self, groups: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """`[3, D]` prior variances, 0 for the groups that would hardly move."""
        precision = np.einsum("add->ad", self.gram) / self.noise
        pooled_precision = self.design.T**2 @ precision
        largest = [precision.max(0), pooled_precision[0], pooled_precision[1:].max(0, initial=0)]
        variances = self.shares * unit
        effects = np.zeros((groups.max() + 1, 3))
        np.maximum.at(effects, groups, (variances * largest).T)
        effects[0] = np.inf
        return np.where(effects[groups].T > _LEAST_EFFECT, variances, 0)

    def _update_shares(
        self, fit: pooled.Posterior, variances: np.ndarray, groups: np.ndarray, unit: np.ndarray
    ) -> None:
        sparsity, quality = fit.shared
        parts = [fit.own, (sparsity[:1], quality[:1]), (sparsity[1:], quality[1:])]
        trials, is_constant = unit[:, None] * relevance.SHARES, np.arange(groups.max() + 1) == 0
        for kind, part in enumerate(parts):
            if len(part[0]):
                each = relevance.log_evidence(*relevance.leave_out(*part, variances[kind]), trials)
                evidence = np.zeros((len(is_constant), len(relevance.SHARES)))
                np.add.at(evidence, groups, each)
                expected = relevance.expected_shares(evidence, is_constant)[groups]
                self.shares[kind] = _DAMPING * self.shares[kind] + (1 - _DAMPING) * expected
        self.shares[_SHARED, 0] = 1

    def _publish(
        self, fit: pooled.Posterior, variances: np.ndarray, mean: float, std: float
    ) -> None:
        own, root = np.flatnonzero(variances[_OWN]), fit.root
        if len(own) > _ROOT_RANK:
            rng = np.random.default_rng([self.seed, self.fits])
            root = root @ (rng.choice([-1, 1], (len(own), _ROOT_RANK)) / np.sqrt(_ROOT_RANK))
        used = np.flatnonzero(variances.any(axis=0))
        roots = np.zeros((root.shape[2], len(root), len(used)), np.float32)
        roots[..., np.searchsorted(used, own)] = root.transpose(2, 0, 1)
        self.parameters = {
            "units": np.array([(self.origin or 0) + mean, std]),
            "used": used[1:] - 1,
            "weights": np.ascontiguousarray(fit.weights.T[used], np.float32),
            "roots": roots.reshape(-1, len(used)),
        }

    def _pad(self) -> None:
        arms, size = len(self.design), self.width + 1
        self.gram = padded(self.gram, arms, size, size)
        self.moment, self.weights = (padded(v, arms, size) for v in (self.moment, self.weights))
        self.shares = padded(self.shares, 3, size)

    def get_state(self) -> Any:
        """Half of each symmetric matrix is enough."""
        rows, columns = np.tril_indices(self.width + 1)
        return super().get_state() | {"gram": self.gram[:, rows, columns].T}

    def set_state(self, state: Any) -> None:
        super().set_state(state)
        rows, columns = np.tril_indices(self.width + 1)
        self.gram = np.zeros((len(self.design), self.width + 1, self.width + 1))
        self.gram[:, rows, columns] = self.gram[:, columns, rows] = state["gram"].T


class ContextFreeEstimator(PooledEstimator):
    """Has only the constant feature."""

    def in_use(self, batch: Batch) -> Batch:
        return batch._replace(features=batch.features[:, :0])


def _design(arms: int, arm_features: np.ndarray | None) -> np.ndarray:
    """z of `pooled`: a constant, then the features' principal components, of mean square 1."""
    if arm_features is None:
        return np.ones((arms, 1))
    left, lengths, _ = np.linalg.svd(arm_features - arm_features.mean(axis=0), full_matrices=False)
    kept = lengths > 1e-9 * np.abs(arm_features).max(initial=0)
    components = left[:, kept] * lengths[kept] * np.sqrt(arms) / (np.linalg.norm(lengths) or 1)
    return np.column_stack([np.ones(arms), components])


def _mean_and_variance(count: float, total: float, squares: float) -> tuple[float, float]:
    """A variance that is only rounding error is 0."""
    mean, second = total / (count or 1), squares / (count or 1)
    return float(mean), second - mean**2 if second - mean**2 > 1e-12 * second else 0.0
