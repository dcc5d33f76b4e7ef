"""The mathematics of comparing M reward models by their errors on rows that they have not learnt.

A model's prediction is a baseline, its mean over the arms, plus the played arm's advantage. Only
the order of the advantages decides which arm is played. So each model's advantages are tried with
every model's baseline, and at S scales: an effect or a factor that all arms share, such as a quiet
season, earns no model anything. These M x M x S experts have log weights that follow their Gaussian
likelihood, as in Hedge, but never fall far behind the leader: one that starts to predict better
leads soon, however long it was worse.
"""

import numpy as np

from mixture_agents.mixture.arrays import Array, Namespace
from mixture_agents.mixture.duels import divide

SCALES = np.array([1.0, 0.5, 2.0])
_LEARNING_RATE = 1.5
MOST_BEHIND = 10.0


def squared_errors(
    xp: Namespace, baseline: Array, advantage: Array, reward: Array, weight: Array
) -> Array:
    """`[M, M, S]` weighted sums, by advantage, baseline and scale, for `[N, M]` predictions."""
    error, weighted = reward[:, None] - baseline, xp.transpose(advantage) * weight
    of_baseline = xp.sum(error * error * weight[:, None], 0)[None, :, None]
    of_advantage = xp.sum(weighted * xp.transpose(advantage), 1)[:, None, None]
    return of_baseline - (weighted @ error)[:, :, None] * (2 * SCALES) + of_advantage * SCALES**2


def of_leader(xp: Namespace, errors: Array, log_weights: Array, asked: Array) -> Array:
    """The errors of the leading expert among those that were asked."""
    leader = xp.argmax(xp.reshape(xp.where(asked, log_weights, -np.inf), [-1]), 0)
    return xp.take(xp.reshape(errors, [-1]), leader, 0)


def updated(xp: Namespace, log_weights: Array, excess_errors: Array, variance: Array) -> Array:
    """Log weights from `-MOST_BEHIND` to 0, after errors in noise of that variance."""
    log_weights = log_weights - _LEARNING_RATE / 2 * divide(xp, excess_errors, variance)
    return xp.maximum(log_weights - xp.max(log_weights, None), -MOST_BEHIND)
