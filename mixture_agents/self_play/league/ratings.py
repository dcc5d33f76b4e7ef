"""Ratings and matchmaking, as pure functions of a table of results."""

import math

import numpy as np
from scipy import optimize, special

_ELO_PER_NAT = 400 / math.log(10)


def expected_score(ratings: np.ndarray, opponents: np.ndarray) -> np.ndarray:
    """1 / (1 + 10 ** ((opponent - rating) / 400)). A draw scores a half."""
    return special.expit((ratings - opponents) / _ELO_PER_NAT)


def fit_ratings(points: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The ratings under which the results are likeliest (Bradley and Terry), on the Elo scale.

    They do not depend on the order of the games, and need no K-factor.

    Args:
      points: `[N, N]`, what i scored against j in all. Any two must be linked by a chain of
        pairs in which both have scored.
      start: `[N]`, a guess. The first player keeps its rating, and so fixes the scale's zero.
    """
    games = points + points.T

    def negative_log_likelihood(ratings: np.ndarray) -> float:
        return -np.sum(points * special.log_expit((ratings[:, None] - ratings) / _ELO_PER_NAT))

    ratings = np.array(start, np.float64)
    for _ in range(100):  # Newton's method. It takes about five steps.
        expected = expected_score(ratings[:, None], ratings)
        spread = games * expected * expected.T
        curvature = np.diag(spread.sum(1)) - spread + 1e-12 * np.eye(len(ratings))
        excess = (points - games * expected).sum(1)
        step = np.append(0.0, np.linalg.solve(curvature[1:, 1:], excess[1:]) * _ELO_PER_NAT)
        before = negative_log_likelihood(ratings)
        while np.abs(step).max() > 1e-3 and negative_log_likelihood(ratings + step) > before:
            step /= 2
        ratings += step
        if np.abs(step).max() <= 1e-3:
            break
    return ratings


def prioritised(scores: np.ndarray) -> np.ndarray:
    """Fictitious self-play that favours hard opponents: p_j ~ (1 - the learner's score_j) ** 2."""
    weights = np.square(1 - scores) + 1e-12
    return weights / weights.sum()


def nash_mixture(scores: np.ndarray) -> np.ndarray:
    """The mixture of columns against which the best row scores least: argmin_p max_i (S p)_i."""
    rows, columns = scores.shape
    solution = optimize.linprog(
        c=np.append(np.zeros(columns), 1.0),
        A_ub=np.hstack([scores, -np.ones((rows, 1))]),
        b_ub=np.zeros(rows),
        A_eq=[np.append(np.ones(columns), 0.0)],
        b_eq=[1.0],
    )
    mixture = np.maximum(solution.x[:-1], 0)
    return mixture / mixture.sum()


def wilson_interval(score: float, games: int) -> tuple[float, float]:
    """95% limits of a mean score. Draws only lower its variance, so with them it is cautious."""
    pull = 1.959964**2 / games
    radius = math.sqrt(pull * score * (1 - score) + pull**2 / 4)
    low, high = ((score + pull / 2 + sign * radius) / (1 + pull) for sign in (-1, 1))
    return max(0.0, low), min(1.0, high)
