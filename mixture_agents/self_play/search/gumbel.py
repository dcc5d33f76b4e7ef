"""The rules of Gumbel AlphaZero (Danihelka et al., ICLR 2022). Arrays are `[N, actions]`.

An action that does not exist has a logit of minus infinity, and no visits.
"""

import functools
import math

import numpy as np

MOST_CONSIDERED = 16
_VISIT_OFFSET, _VALUE_SCALE = 50, 0.3


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def completed_values(
    logits: np.ndarray, visits: np.ndarray, totals: np.ndarray, value: np.ndarray
) -> np.ndarray:
    """Each action's mean value. One with no visit gets the paper's mixed value (equation 33)."""
    means, count = totals / np.maximum(visits, 1), visits.sum(1)
    priors = np.where(visits > 0, np.exp(logits) + 1e-30, 0)
    visited = (priors * means).sum(1) / np.maximum(priors.sum(1), 1e-30)
    return np.where(visits > 0, means, ((value + count * visited) / (1 + count))[:, None])


def improved_logits(
    logits: np.ndarray, visits: np.ndarray, values: np.ndarray, span: float
) -> np.ndarray:
    """logits + (50 + max N) c q (equation 8), where q is in units of the returns' `span`."""
    lowest = values.min(1, keepdims=True)
    spans = np.maximum(values.max(1, keepdims=True) - lowest, span)
    scale = (_VISIT_OFFSET + visits.max(1, keepdims=True)) * _VALUE_SCALE / spans
    return logits + scale * (values - lowest)


def inner_action(improved: np.ndarray, visits: np.ndarray) -> np.ndarray:
    """The action whose share of the visits lags the improved policy most (equation 14)."""
    lag = softmax(improved) - visits / (1 + visits.sum(1, keepdims=True))
    return np.where(np.isfinite(improved), lag, -np.inf).argmax(1)


@functools.lru_cache(8)
def halving_schedule(simulations: int) -> np.ndarray:
    """`[considered, simulation]`: the visits that the root's next action must have so far.

    Always taking the best action with that many is Sequential Halving.
    """
    rows = []
    for considered in range(MOST_CONSIDERED + 1):
        row: list[int] = []
        left, visits = max(considered, 1), 0
        budget = simulations // max(1, math.ceil(math.log2(left)))
        while len(row) < simulations:
            rounds = max(1, budget // left)
            row += np.repeat(visits + np.arange(rounds), left).tolist()
            left, visits = max(min(left, 2), left // 2), visits + rounds
        rows.append(row[:simulations])
    return np.array(rows)
