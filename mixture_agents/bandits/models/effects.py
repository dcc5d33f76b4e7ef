"""A diagonal Gaussian posterior over a linear model's coefficients: an online Laplace fit.

A batch moves the means by one Newton step on its own likelihood and the beliefs so far, and adds
the diagonal of its curvature to their precisions (Chapelle and Li 2011). The likelihood's terms
are stored without the prior, so that the prior can still be fitted by empirical Bayes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits.models import linalg, relevance

PRECISION, INFORMATION = range(2)  # Along the first axis of an array of beliefs.
_MOST_ITERATIONS = 5


class Term(NamedTuple):
    """One term of the predictor for N rows, `sum((left @ W) * right)`, with `[I, J]` coefficients.

    Attributes:
      left: `[N, I]`; or `[N]` indices, where a row is all 0 but for one 1, and -1 for all 0.
      right: `[N, J]`.
      beliefs: `[2, I, J]`, the precision and the information, both times the noise's variance.
      penalty: The noise's variance over the prior's, which broadcasts to `[I, J]`.
    """

    left: Any
    right: np.ndarray
    beliefs: np.ndarray
    penalty: np.ndarray

    def apply(self, coefficients: np.ndarray) -> np.ndarray:
        coefficients = coefficients.astype(np.float32)
        if self.left.ndim == 2:
            chosen = self.left @ coefficients
        else:
            chosen = np.concatenate([coefficients, np.zeros_like(self.right[:1])])[self.left]
        # Not `np.einsum`: over an empty axis, it reads past its operands and can return NaN.
        return (chosen * self.right).sum(axis=1)

    def gradient(self, residual: np.ndarray) -> np.ndarray:
        weighted = self.right * residual.astype(np.float32)[:, None]
        if self.left.ndim == 2:
            return self.left.T @ weighted
        return sums_by(self.left, weighted, self.beliefs.shape[1])

    def diagonal(self, curvature: np.ndarray) -> np.ndarray:
        left = self.left**2 if self.left.ndim == 2 else self.left
        return self._replace(left=left, right=self.right**2).gradient(curvature)


def means(beliefs: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    return beliefs[INFORMATION] / (beliefs[PRECISION] + penalty)


def updated(terms: Sequence[Any], residual: np.ndarray, curvature: np.ndarray) -> list[np.ndarray]:
    """Each term's beliefs after N rows, given the slope and curvature of their log likelihoods."""
    shapes = [term.beliefs.shape[1:] for term in terms]
    edges = np.cumsum([np.prod(shape) for shape in shapes])[:-1]

    def joined(parts: Any) -> np.ndarray:
        return np.concatenate([part.ravel() for part in parts], dtype=np.float64)

    def split(flat: np.ndarray) -> list[np.ndarray]:
        return [p.reshape(shape) for p, shape in zip(np.split(flat, edges), shapes, strict=True)]

    before = joined(term.beliefs[PRECISION] + term.penalty for term in terms)
    added = joined(term.diagonal(curvature) for term in terms)
    scale = (before + added) ** -0.5

    def hessian(flat: np.ndarray) -> np.ndarray:
        moved = sum(t.apply(own) for t, own in zip(terms, split(scale * flat), strict=True))
        return scale * (
            before * scale * flat + joined(t.gradient(curvature * moved) for t in terms)
        )

    slope = scale * joined(term.gradient(residual) for term in terms)
    step = scale * linalg.conjugate_gradients(hessian, slope, min(_MOST_ITERATIONS, len(residual)))
    information = (joined(means(t.beliefs, t.penalty) for t in terms) + step) * (before + added)
    return [
        np.stack([term.beliefs[PRECISION] + precision, own])
        for term, precision, own in zip(terms, split(added), split(information), strict=True)
    ]


def fitted_shares(beliefs: np.ndarray, unit: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`[J]`: what each coefficient's group is expected to explain. Group 0 is sure to matter.

    Args:
      beliefs: `[2, I, J]`, for noise of variance 1, of I sets of J coefficients.
      unit: `[J]`, a coefficient's variance if its group explains everything.
      groups: `[J]`, counting from 0.
    """
    each = relevance.log_evidence(
        beliefs[PRECISION], beliefs[INFORMATION], unit[:, None] * relevance.SHARES
    )
    evidence = sums_by(groups, each, groups.max() + 1)
    return relevance.expected_shares(evidence, np.arange(len(evidence)) == 0)[groups]


def sums_by(index: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    """`[size, J]`: the sums of `[N, J]` rows by their index. Those with -1 are left out."""
    kept, width = index >= 0, rows.shape[1]
    cells = (index[kept, None] * width + np.arange(width)).ravel()
    return np.bincount(cells, rows[kept].ravel(), size * width).reshape(size, width)
