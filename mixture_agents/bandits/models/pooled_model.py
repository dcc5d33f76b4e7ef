"""Keeps the sufficient statistics of a pooled regression, and refits it as the rows grow."""

from typing import Any

import numpy as np

from mixture_agents.bandits.models import evidence, hurdle, scores
from mixture_agents.bandits.models.reward_model import Batch, RewardModel, padded, rows_by_arm
from mixture_agents.bandits.models.size_limit import check_model_size

_REFIT_GROWTH, _IDLE_GROWTH, _MOST_ROWS_UNFITTED = 1 / 20, 1 / 5, 16_384
_CHEAP_ROWS = 4096  # Past these, a model that is not needed is refitted less often.
_MOST_STEPS = 6  # The steps of evidence maximisation in a fit whose rows are all new.
_ROOT_RANK = 8
_MOST_COMPONENTS = 64  # The arms' features are reduced to at most this many principal components.


class PooledModel(RewardModel):
    """The features are a constant, then the context's. Rewards are measured from `origin`.

    Args:
      seed: For the projection that keeps the posterior's covariance small.

    Attributes:
      gram: `[A, D, D]` weighted sums of `x x^T`.
      moments: `[A, D, 2]` weighted sums of `reward * x` and of `(reward != 0) * x`.
      squares: The weighted sum of squared rewards.
      priors: The hyperparameters of each part of `hurdle.split`.
      weights: `[A, D]` coefficients, in the rewards' units.
      noise: The residual variance, as a share of the rewards' variance.
      corrected: How many rows the corrections since the last fit are worth.
    """

    formula = staticmethod(scores.linear)

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed
        self.components = np.zeros((0, 1))
        self.origin: float | None = None
        self.gram, self.moments, self.squares = np.zeros((0, 1, 1)), np.zeros((0, 1, 2)), 0.0
        self.priors = [evidence.first_prior(), evidence.first_prior()]
        self.weights, self.noise = np.zeros((0, 1)), 1.0
        self.rows, self.unfitted, self.corrected, self.fits = 0.0, 0, 0.0, 0

    def resize(self, arm_features: np.ndarray) -> None:
        self.take_arms(principal_components(arm_features))

    def take_arms(self, components: np.ndarray) -> None:
        if not np.array_equal(components, self.components):
            self.components = components
            self._pad()
            self.refit()

    def check_size(self, arms: int, features: int) -> None:
        check_model_size("linear", arms, features + 1)

    def learn(self, batch: Batch) -> None:
        self.add(self.prepared(batch))
        self._refit_if_due()

    def correct(self, batch: Batch) -> None:
        if self.origin is not None:
            self.replace(self.prepared(batch))
            self._refit_if_due()

    def replace(self, batch: Batch) -> None:
        """Replaces the rewards of `prepared` rows. It is exact, since `x x^T` does not change."""
        earlier, zero = batch.reward - batch.change, -(self.origin or 0)
        events = 1.0 * (batch.reward != zero) - (
            np.abs(earlier - zero) > 1e-9 * np.abs(batch.change)
        )
        targets = batch.weight[:, None] * np.column_stack([batch.change, events])
        for arm, rows in rows_by_arm(batch.arm):
            self.moments[arm] += batch.features[rows].T @ targets[rows]
        variance = (
            self.parameters["units"][1] ** 2 * max(self.gram[:, 0, 0].sum(), 1) / max(self.rows, 1)
        )
        self.corrected += float(targets[:, 0] @ batch.change) / (variance or 1e-100)
        self.squares += float(targets[:, 0] @ (batch.reward + earlier))

    def _refit_if_due(self) -> None:
        growth = _REFIT_GROWTH if self._is_needed or self.rows < _CHEAP_ROWS else _IDLE_GROWTH
        if max(self.unfitted, self.corrected) >= min(self.rows * growth, _MOST_ROWS_UNFITTED):
            self.refit()

    def prepared(self, batch: Batch) -> Batch:
        """The batch in float64, with the constant feature, and rewards measured from `origin`."""
        batch = self.in_use(batch)
        self._pad()
        if self.origin is None:
            self.origin = float(np.median(batch.reward))
        features = np.empty((len(batch.arm), self.width + 1))
        features[:, 0], features[:, 1:] = 1, batch.features
        return batch._replace(features=features, reward=batch.reward - self.origin)

    def add(self, batch: Batch) -> None:
        """Adds prepared rows to the statistics."""
        root = np.sqrt(batch.weight)[:, None]
        targets = root * np.column_stack([batch.reward, batch.reward != -(self.origin or 0)])
        for arm, rows in rows_by_arm(batch.arm):
            own = batch.features[rows] * root[rows]
            self.gram[arm] += own.T @ own
            self.moments[arm] += own.T @ targets[rows]
        self.squares += float(batch.weight @ batch.reward**2)
        self.rows += len(batch.arm)
        self.unfitted += len(batch.arm)

    def refit(self) -> None:
        """Solves for the coefficients. The more rows are new, the further the prior moves."""
        groups = np.append(0, self.feature_groups() + 1)
        design = evidence.Design(self.gram, self.components, groups)
        whole = evidence.Target(self.moments[..., 0], self.squares)
        mean, std = whole.mean_and_std(design.weight)
        new = max(self.unfitted, self.corrected)
        steps = 1 + int((_MOST_STEPS - 1) * new / max(self.rows, new, 1))
        parts = hurdle.split(design, whole, self.origin or 0, self.moments[..., 1])
        scaled = []
        for index, part in enumerate(parts):
            fit = evidence.fit(design, part, self.priors[index], steps)
            self.priors[index] = fit.prior
            scaled.append((part.mean_and_std(design.weight)[1] / std if std else 1.0, fit))
        weights = np.sum([scale * fit.weights for scale, fit in scaled], axis=0)
        self.noise = sum(scale**2 * fit.prior.noise for scale, fit in scaled)
        self.weights = weights * std
        self.weights[:, 0] += mean
        self.unfitted, self.corrected, self.fits = 0, 0.0, self.fits + 1
        used = np.flatnonzero(np.any([fit.used for _, fit in scaled], axis=0))
        root = np.concatenate([scale * fit.root[:, used] for scale, fit in scaled], axis=2)
        self.parameters = {
            "units": np.array([(self.origin or 0) + mean, std]),
            "used": used[1:] - 1,
            "weights": np.ascontiguousarray(weights.T[used], np.float32),
            "roots": self._projected(root).reshape(-1, len(used)),
        }

    def _projected(self, root: np.ndarray) -> np.ndarray:
        """`[M, A, U]` for an `[A, U, K]` root, with the same covariance on average."""
        if root.shape[2] > _ROOT_RANK:
            rng = np.random.default_rng([self.seed, self.fits])
            root = root @ (rng.choice([-1, 1], (root.shape[2], _ROOT_RANK)) / np.sqrt(_ROOT_RANK))
        return np.ascontiguousarray(root.transpose(2, 0, 1), np.float32)

    def _pad(self) -> None:
        arms, size = len(self.components), self.width + 1
        self.gram = padded(self.gram, arms, size, size)
        self.moments, self.weights = (padded(v, arms, size) for v in (self.moments, self.weights))

    def get_state(self) -> Any:
        """Returns the state, with only the lower half of each symmetric Gram matrix."""
        rows, columns = np.tril_indices(self.width + 1)
        return super().get_state() | {"gram": np.ascontiguousarray(self.gram[:, rows, columns].T)}

    def set_state(self, state: Any) -> None:
        super().set_state(state)
        self.priors = [evidence.Prior(*prior) for prior in self.priors]
        rows, columns = np.tril_indices(self.width + 1)
        self.gram = np.zeros((len(self.components), self.width + 1, self.width + 1))
        self.gram[:, rows, columns] = self.gram[:, columns, rows] = state["gram"].T


class ContextFreeModel(PooledModel):
    """Has only the constant feature."""

    def check_size(self, arms: int, features: int) -> None:
        """Its Gram matrices are 1 by 1, so any size fits."""

    def in_use(self, batch: Batch) -> Batch:
        return batch._replace(features=batch.features[:, :0])


def principal_components(arm_features: np.ndarray) -> np.ndarray:
    """The z of `pooled`: a constant, then the features' components, of mean squared length 1."""
    arms, arm_features = len(arm_features), arm_features.astype(np.float64)
    if not arm_features.size:
        return np.ones((arms, 1))
    left, lengths, _ = np.linalg.svd(arm_features - arm_features.mean(axis=0), full_matrices=False)
    kept = np.flatnonzero(lengths > 1e-9 * np.abs(arm_features).max(initial=0))[:_MOST_COMPONENTS]
    components = left[:, kept] * lengths[kept] * np.sqrt(arms) / (np.linalg.norm(lengths) or 1)
    return np.column_stack([np.ones(arms), components])
