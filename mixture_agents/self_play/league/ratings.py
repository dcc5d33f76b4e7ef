"""Ratings and matchmaking, as pure functions of a table of results."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

Z_95 = 1.959964  # Standard errors in the radius of a 95% interval.
_ELO_PER_NAT = 400 / math.log(10)
_NASH_TOLERANCE = 1e-7  # Without slack, the multipliers of a pure equilibrium are infinite.


def expected_score(ratings: np.ndarray, opponents: np.ndarray) -> np.ndarray:
    """1 / (1 + 10 ** ((opponent - rating) / 400)). A draw scores a half."""
    return special.expit((ratings - opponents) / _ELO_PER_NAT)


def fit_ratings(points: np.ndarray, start: np.ndarray, anchors: Sequence[int] = (0,)) -> np.ndarray:
    """The ratings under which the results are likeliest (Bradley and Terry), on the Elo scale.

    They do not depend on the order of the games, and need no K-factor.

    Args:
      points: `[N, N]`, what i scored against j in all. Any two must be linked by a chain of
        pairs in which both have scored.
      start: `[N]`, a guess.
      anchors: The players that keep their ratings, and so fix the scale.
    """
    games, free = points + points.T, np.setdiff1d(np.arange(len(start)), anchors)

    def negative_log_likelihood(ratings: np.ndarray) -> float:
        return -np.sum(points * special.log_expit((ratings[:, None] - ratings) / _ELO_PER_NAT))

    ratings = np.array(start, np.float64)
    for _ in range(100):  # Newton's method. It takes about five steps.
        expected = expected_score(ratings[:, None], ratings)
        spread = games * expected * expected.T
        curvature = np.diag(spread.sum(1)) - spread + 1e-12 * np.eye(len(ratings))
        excess = (points - games * expected).sum(1)
        step = np.zeros(len(ratings))
        step[free] = np.linalg.solve(curvature[np.ix_(free, free)], excess[free]) * _ELO_PER_NAT
        before = negative_log_likelihood(ratings)
        while np.abs(step).max() > 1e-3 and negative_log_likelihood(ratings + step) > before:
            step /= 2
        ratings += step
        if np.abs(step).max() <= 1e-3:
            break
    return ratings


def rating_errors(points: np.ndarray, ratings: np.ndarray) -> np.ndarray:
    """Each rating's standard error, given the others': 1 / sqrt(sum_j n_ij p_ij (1 - p_ij)).

    Draws only lower the variance, so with them it is cautious.
    """
    expected = expected_score(ratings[:, None], ratings)
    return _ELO_PER_NAT / np.sqrt(((points + points.T) * expected * expected.T).sum(1))


def prioritised(scores: np.ndarray) -> np.ndarray:
    """Fictitious self-play that favours hard opponents: p_j ~ (1 - the learner's score_j) ** 2."""
    weights = np.square(1 - scores) + 1e-12
    return weights / weights.sum()


def nash_mixture(scores: np.ndarray) -> np.ndarray:
    """Of the mixtures of columns that minimise max_i (S p)_i, that with the highest entropy.

    It is unique, and columns that are alike get equal shares (Balduzzi et al. 2018). Its form is
    softmax(-S'w), where w >= 0 are the multipliers of S p <= the game's value.
    """
    excess = scores - _value(scores) - _NASH_TOLERANCE

    def dual(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = -weights @ excess
        return special.logsumexp(logits), -excess @ special.softmax(logits)

    bounds, options = [(0, None)] * len(scores), {"ftol": 0, "gtol": _NASH_TOLERANCE}
    found = optimize.minimize(dual, np.zeros(len(scores)), jac=True, bounds=bounds, options=options)
    return special.softmax(-found.x @ excess)


def _value(scores: np.ndarray) -> float:
    rows, columns = scores.shape
    solution = optimize.linprog(
        c=np.append(np.zeros(columns), 1.0),
        A_ub=np.hstack([scores, -np.ones((rows, 1))]),
        b_ub=np.zeros(rows),
        A_eq=[np.append(np.ones(columns), 0.0)],
        b_eq=[1.0],
    )
    return solution.fun


def wilson_interval(score: float, games: int) -> tuple[float, float]:
    """95% limits of a mean score. Draws only lower its variance, so with them it is cautious."""
    pull = Z_95**2 / games
    radius = math.sqrt(pull * score * (1 - score) + pull**2 / 4)
    low, high = ((score + pull / 2 + sign * radius) / (1 + pull) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)
