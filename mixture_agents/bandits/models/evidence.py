"""Empirical Bayes for `pooled`: each fit moves the prior and the noise to raise the evidence."""

from typing import NamedTuple

import numpy as np

from mixture_agents.bandits.models import pooled, relevance
from mixture_agents.bandits.models.reward_model import padded

_LEAST_NOISE = 1e-3
_LEAST_EFFECT = 0.1  # A group is left out while its prior is this much narrower than its noise.
_DAMPING = 0.5
_FADED = 1e-20  # A group with a smaller sum of squares counts as never seen.
OWN, SHARED, BY_ARM_FEATURES = range(3)


class Design(NamedTuple):
    """What is known of the rows without their rewards. Feature 0 is a constant.

    Attributes:
      gram: `[A, D, D]` weighted sums of `x x^T`.
      arm_features: `[A, F]`, the z of `pooled`.
      groups: `[D]`, counting from 0. The constant is alone in group 0.
    """

    gram: np.ndarray
    arm_features: np.ndarray
    groups: np.ndarray

    @property
    def weight(self) -> float:
        return float(self.gram[:, 0, 0].sum())


class Target(NamedTuple):
    """The `[A, D]` weighted sums of `y * x`, and the weighted sum of `y^2`."""

    moment: np.ndarray
    squares: float

    def mean_and_std(self, count: float) -> tuple[float, float]:
        """A std that is only rounding error is 0."""
        mean, second = self.moment[:, 0].sum() / (count or 1), self.squares / (count or 1)
        variance = second - mean**2
        return float(mean), float(np.sqrt(variance)) if variance > 1e-12 * second else 0.0


class Prior(NamedTuple):
    """The hyperparameters, as shares of the target's variance.

    Attributes:
      shares: `[3, D]`: what each feature's group is expected to explain by the arms' `OWN`
        effects, by a `SHARED` effect, and `BY_ARM_FEATURES`.
      noise: What none explains.
    """

    shares: np.ndarray
    noise: float


class Fit(NamedTuple):
    """A posterior, for the target less its mean and over its std.

    Attributes:
      weights: `[A, D]` mean coefficients.
      root: `[A, D, K]`, where `root @ root.T` is the covariance of an arm's own effects.
      used: `[D]`, which features have any effect.
      prior: The hyperparameters for the next fit.
    """

    weights: np.ndarray
    root: np.ndarray
    used: np.ndarray
    prior: Prior


def first_prior() -> Prior:
    """For a model that has only the constant."""
    return Prior(np.array([[0.01], [1.0], [0.01]]), 1.0)


def fit(design: Design, target: Target, prior: Prior, steps: int) -> Fit:
    """Solves for the coefficients and moves the prior, `steps` times."""
    gram, z, groups = design
    mean, std = target.mean_and_std(design.weight)
    moment = (target.moment - mean * gram[:, 0]) / (std or 1)
    mass = np.bincount(groups, np.einsum("add->d", gram))[groups]
    unit = np.divide(design.weight, mass, out=np.ones_like(mass), where=mass > _FADED)
    prior = prior._replace(shares=padded(prior.shares, 3, len(groups)))
    for _ in range(steps):
        variances = _pruned(design, prior.shares * unit, prior.noise)
        shared = variances[np.minimum(np.arange(z.shape[1]) + SHARED, BY_ARM_FEATURES)]
        solved = pooled.posterior(gram, moment, prior.noise, z, variances[OWN], shared)
        if std:
            noise = pooled.residual_variance(solved, moment, design.weight, prior.noise)
            expected = _expected_shares(solved, variances, groups, unit)
            prior = Prior(
                prior.shares + _DAMPING * (expected - prior.shares), max(noise, _LEAST_NOISE)
            )
    root = np.zeros((*moment.shape, solved.root.shape[2]))
    root[:, variances[OWN] > 0] = solved.root
    return Fit(solved.weights, root, variances.max(axis=0) > 0, prior)


def _pruned(design: Design, variances: np.ndarray, noise: float) -> np.ndarray:
    """The `[3, D]` prior variances, with 0 for the groups whose coefficients would hardly move."""
    precision = np.einsum("add->ad", design.gram) / noise
    of_shared = design.arm_features.T**2 @ precision
    largest = [precision.max(axis=0), of_shared[0], of_shared[1:].max(axis=0, initial=0)]
    effects = np.zeros((design.groups.max() + 1, 3))
    np.maximum.at(effects, design.groups, (variances * largest).T)
    effects[0] = np.inf
    return np.where(effects[design.groups].T > _LEAST_EFFECT, variances, 0)


def _expected_shares(
    solved: pooled.Posterior, variances: np.ndarray, groups: np.ndarray, unit: np.ndarray
) -> np.ndarray:
    """`[3, D]`. A coefficient's variance is its group's share times its `[D]` `unit`."""
    (sparsity, quality), shares = solved.shared, np.zeros_like(variances)
    parts = [solved.own, (sparsity[:1], quality[:1]), (sparsity[1:], quality[1:])]
    trials, is_constant = unit[:, None] * relevance.SHARES, np.arange(groups.max() + 1) == 0
    for kind, part in enumerate(parts):
        if len(part[0]):
            each = relevance.log_evidence(*relevance.leave_out(*part, variances[kind]), trials)
            evidence = np.zeros((len(is_constant), len(relevance.SHARES)))
            np.add.at(evidence, groups, each)
            shares[kind] = relevance.expected_shares(evidence, is_constant)[groups]
    shares[SHARED, 0] = 1
    return shares
