"""A hierarchical Bayesian regression of the reward, from each arm's sufficient statistics.

Arm a's coefficients are `sum_f z[a, f] W[f] + u[a]`. `z[:, 0]` is 1, so `W[0]` is the effect that
all arms share; the rest of z holds the arms' features; `u[a]` is the arm's own effect. W and u have
Gaussian priors with a variance for each of the D features. Those of variance 0 cost no solve.
"""

from typing import NamedTuple

import numpy as np

from mixture_agents.bandits.models import linalg


class Posterior(NamedTuple):
    """The posterior for A arms, of which K features have an effect of their own.

    Attributes:
      weights: `[A, D]` mean coefficients.
      root: `[A, K, K]`, where `root @ root.T` is the covariance of an arm's own effects.
      own: `[A, D]` sparsity and quality of u, as `relevance` defines them.
      shared: `[F, D]` sparsity and quality of W.
      freedom: The effective number of coefficients.
    """

    weights: np.ndarray
    root: np.ndarray
    own: tuple[np.ndarray, np.ndarray]
    shared: tuple[np.ndarray, np.ndarray]
    freedom: float


def posterior(
    gram: np.ndarray,
    moment: np.ndarray,
    noise: float,
    z: np.ndarray,
    own_variance: np.ndarray,
    shared_variance: np.ndarray,
) -> Posterior:
    """Integrates out each arm's own effects, and solves their Schur complement for the rest.

    Args:
      gram: `[A, D, D]` sums of `x x^T`.
      moment: `[A, D]` sums of `reward * x`.
      noise: The variance of the rewards around their means.
      z: `[A, F]`.
      own_variance: `[D]`, the prior of u.
      shared_variance: `[F, D]`, the prior of W.
    """
    own, shared = np.flatnonzero(own_variance), np.flatnonzero(shared_variance.any(axis=0))
    own_rows = gram[:, own] / noise
    root = covariance_root(own_rows[:, :, own], own_variance[own])
    explained = root.transpose(0, 2, 1) @ own_rows
    by_own = (moment[:, None, own] / noise) @ root
    target = moment / noise - (by_own @ explained)[:, 0]
    schur = gram[:, shared] / noise
    schur -= explained[:, :, shared].transpose(0, 2, 1) @ explained
    diagonal = np.einsum("add->ad", gram) / noise - _squared_norms(explained)

    blocks = np.tensordot(z.T**2, schur, 1)
    shared_root = covariance_root(blocks[:, :, shared], shared_variance[:, shared])
    prior_means = z @ _solve_shared(
        schur[:, :, shared], target[:, shared], z, shared_variance[:, shared], shared_root
    )
    quality = target - (prior_means[:, None] @ schur)[:, 0]
    weights = own_variance * quality
    weights[:, shared] += prior_means
    # Between the rows of W, the sparsities neglect the posterior's covariance.
    own_sparsity = diagonal - _squared_norms(shared_root[0].T @ schur)
    shared_sparsity = z.T**2 @ diagonal - _squared_norms(shared_root.transpose(0, 2, 1) @ blocks)
    freedom = np.sum(own_sparsity * own_variance) + np.sum(shared_sparsity * shared_variance)
    return Posterior(
        weights, root, (own_sparsity, quality), (shared_sparsity, z.T @ quality), float(freedom)
    )


def residual_variance(fit: Posterior, moment: np.ndarray, count: float, noise: float) -> float:
    """MacKay's estimate of the noise, for `count` rewards of variance 1 that gave `fit` by `noise`.

    One imagined row of variance 1 keeps it defined when there are few.
    """
    residual = count - np.sum(fit.weights * (moment + fit.own[1] * noise))
    return float(max(residual, 0) + 1) / (max(count - fit.freedom, 0) + 1)


def covariance_root(precision: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """R with `R R^T = (precision + diag(1 / variance))^-1`, for `[N, K, K]` precisions."""
    std = np.sqrt(variance)[..., None]
    whitened = precision * std * np.swapaxes(std, -1, -2) + np.eye(precision.shape[-1])
    return std * linalg.inverse_of_lower(np.linalg.cholesky(whitened)).transpose(0, 2, 1)


def _solve_shared(
    schur: np.ndarray, target: np.ndarray, z: np.ndarray, variance: np.ndarray, root: np.ndarray
) -> np.ndarray:
    """`[F, K]` means of W, by conjugate gradients in the coordinates that `root` whitens."""
    inverse_variance = np.divide(1, variance, out=np.zeros_like(variance), where=variance > 0)

    def unwhitened(flat: np.ndarray) -> np.ndarray:
        return (root @ flat.reshape(*variance.shape, 1))[..., 0]

    def whitened(gradient: np.ndarray) -> np.ndarray:
        return (gradient[:, None] @ root).ravel()

    def curvature(flat: np.ndarray) -> np.ndarray:
        means = unwhitened(flat)
        return whitened(z.T @ (schur @ (z @ means)[..., None])[..., 0] + inverse_variance * means)

    solution = whitened(z.T @ target)
    if z.shape[1] > 1:  # Otherwise the whitened system is the identity.
        solution = linalg.conjugate_gradients(curvature, solution, 100, tolerance=1e-4)
    return unwhitened(solution)


def _squared_norms(columns: np.ndarray) -> np.ndarray:
    return np.square(columns).sum(axis=1)
