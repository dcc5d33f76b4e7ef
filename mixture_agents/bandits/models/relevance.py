"""Automatic relevance determination: each group of coefficients gets its prior variance from data.

A coefficient with the prior N(0, t) changes the log evidence by `(q^2 t / (1 + s t) - log(1 + s t))
/ 2`, where the sparsity s and the quality q are those of the model without it (Tipping and Faul
2003). A group's coefficients share t, which is 0 or else log-uniform: a spike and a slab.
"""

import numpy as np

# The shares of the rewards' variance that a group may explain.
SHARES = np.geomspace(3e-5, 3, 16)
_LEAST_LEFT = 1e-9


def leave_out(
    sparsity: np.ndarray, quality: np.ndarray, variance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's s and q, from their values in the model that has it with `variance`."""
    left = np.maximum(1 - variance * sparsity, _LEAST_LEFT)
    return np.maximum(sparsity, 0) / left, quality / left


def log_evidence(sparsity: np.ndarray, quality: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """`[D, V]` for `[D, V]` trial variances, summed over the N coefficients of `[N, D]` s and q."""
    spread = 1 + sparsity[..., None] * variances
    return 0.5 * np.sum(quality[..., None] ** 2 * variances / spread - np.log(spread), axis=0)


def expected_shares(evidence: np.ndarray, certain: np.ndarray) -> np.ndarray:
    """`[G]` posterior means, for each group's `[G, len(SHARES)]` log evidence.

    The share of groups that matter is estimated too, so the more useless columns there are, the
    more evidence each needs. The `[G]` `certain` groups have no spike.
    """
    peak = evidence.max(axis=1, keepdims=True)
    likelihood = np.exp(evidence - peak)
    slab = likelihood @ SHARES / likelihood.sum(axis=1)
    odds = np.exp(np.clip(peak[:, 0] + np.log(likelihood.mean(axis=1)), -50, 50))[~certain]
    rate = 0.5
    for _ in range(4):
        matters = rate * odds / (rate * odds + 1 - rate)
        rate = (matters.sum() + 0.5) / (len(odds) + 2)
    slab[~certain] *= matters
    return slab
