"""What a policy would have earned, estimated from the decisions that another one logged.

Every argument has one entry for each logged row, or is one number that stands for them all.

The importance weight is `w = probability / propensity`. A 95% interval is the normal one after
adding one more row: the least favourable plausible one for `low`, the most for `high`. Without
it, an interval is too narrow whenever the rows that matter most are too rare to have been seen.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mixture_agents.bandits.clusters import Clusters
from multi_component.errors import UserError

_Z = 1.959964
_ONE, _WEIGHT, _EARNED, _ROBUST = np.eye(4)  # Each picks a term of `RunningSums`.


class Estimate(NamedTuple):
    """The mean reward per decision, and its 95% confidence interval.

    Attributes:
      value: The estimate.
      low: The interval's lower end.
      high: Its upper end.

    Example:
      >>> from mixture_agents.bandits import estimators
      >>> value, low, high = estimators.ips([1, 0], [0.5, 0.5], [1, 0])
      >>> low < value < high
      True
    """

    value: float
    low: float
    high: float


def ips(rewards: ArrayLike, propensities: ArrayLike, probabilities: ArrayLike) -> Estimate:
    """Inverse propensity scoring, `mean(w r)`. Unbiased.

    Args:
      rewards: What each logged action earned.
      propensities: The probability with which the logging policy played it.
      probabilities: The probability with which the evaluated policy would have played it.

    Returns:
      An `Estimate`.

    Raises:
      ValueError: The lengths differ, or a number is not finite or is out of its range.

    Example:
      >>> from mixture_agents.bandits import estimators
      >>> estimators.ips([1, 0], [0.5, 0.5], [1, 0]).value
      1.0
    """
    return RunningSums().add(rewards, propensities, probabilities).ips()


def snips(rewards: ArrayLike, propensities: ArrayLike, probabilities: ArrayLike) -> Estimate:
    """Self-normalised IPS, `sum(w r) / sum(w)`. It stays within the rewards' range.

    Args:
      rewards: What each logged action earned.
      propensities: The probability with which the logging policy played it.
      probabilities: The probability with which the evaluated policy would have played it.

    Returns:
      An `Estimate`, whose value is NaN if every weight is 0.

    Raises:
      ValueError: The lengths differ, or a number is not finite or is out of its range.

    Example:
      >>> from mixture_agents.bandits import estimators
      >>> estimators.snips([1, 0, 0], [0.25, 0.5, 0.5], [1, 1, 1]).value
      0.5
    """
    return RunningSums().add(rewards, propensities, probabilities).snips()


def doubly_robust(
    rewards: ArrayLike,
    propensities: ArrayLike,
    probabilities: ArrayLike,
    predicted: ArrayLike,
    expected: ArrayLike,
) -> Estimate:
    """`mean(expected + w (r - predicted))`, with a model of the reward fitted on other rows.

    Args:
      rewards: What each logged action earned.
      propensities: The probability with which the logging policy played it.
      probabilities: The probability with which the evaluated policy would have played it.
      predicted: The model's reward for the logged action.
      expected: Its mean over the actions of the evaluated policy.

    Returns:
      An `Estimate`.

    Raises:
      ValueError: The lengths differ, or a number is not finite or is out of its range.

    Example:
      >>> from mixture_agents.bandits import estimators
      >>> estimators.doubly_robust([1, 0], 0.5, [1, 0], [0.75, 0.25], 0.75).value
      1.0
    """
    return (
        RunningSums().add(rewards, propensities, probabilities, predicted, expected).doubly_robust()
    )


def effective_rows(propensities: ArrayLike, probabilities: ArrayLike) -> float:
    """The effective sample size, `sum(w)^2 / sum(w^2)`.

    Args:
      propensities: The probability with which the logging policy played each action.
      probabilities: The probability with which the evaluated policy would have played it.

    Returns:
      The number of rows of equal weight that would tell as much.

    Raises:
      ValueError: The lengths differ, or a number is not finite or is out of its range.

    Example:
      >>> from mixture_agents.bandits import estimators
      >>> estimators.effective_rows([0.5, 0.5], [1, 0])
      1.0
    """
    return RunningSums().add(0, propensities, probabilities).effective_rows


class RunningSums:
    """The sums behind every estimate, so that a log can be added a part at a time.

    Example:
      >>> from mixture_agents.bandits import estimators
      >>> sums = estimators.RunningSums().add([1], [0.5], [1]).add([0], [0.5], [0])
      >>> sums.rows, sums.ips().value
      (2, 1.0)
    """

    def __init__(self) -> None:
        # The terms are 1, w, w r and the doubly robust one. They measure rewards from the first,
        # so that a large offset costs no precision.
        self._origin, self._totals, self._products = 0.0, np.zeros(4), np.zeros((4, 4))
        self._squared_weights = 0.0
        self._alike = np.zeros(2)  # Of 1 / propensity, and r / propensity.
        self._heaviest, self._rarest = 0.0, 1.0
        self._predictions: list[float] = []  # The least and the greatest for the policy.
        self.least_reward, self.greatest_reward = math.inf, -math.inf

    def add(
        self,
        rewards: ArrayLike,
        propensities: ArrayLike,
        probabilities: ArrayLike,
        predicted: ArrayLike = 0,
        expected: ArrayLike = 0,
        *,
        clusters: Clusters | None = None,
    ) -> "RunningSums":
        """Adds rows, and returns itself. The arguments and errors are those of `doubly_robust`.

        The rows are independent, unless `clusters` puts them in requests or gives them counts.
        """
        reward, logged, own, model, mean = _checked(
            rewards, propensities, probabilities, predicted, expected
        )
        clusters, weight = clusters or Clusters.independent(len(reward)), own / logged
        self._origin = self._origin if self._totals[0] else float(reward[0])
        robust = mean - self._origin + weight * (reward - model)
        terms = (1.0, weight, weight * (reward - self._origin), robust)
        sums = np.stack([clusters.sums(each) for each in terms])
        self._totals += sums @ clusters.draws
        self._products += (sums * clusters.draws) @ sums.T
        self._squared_weights += weight**2 @ clusters.count
        self._alike += (1 / logged) @ clusters.count, (reward / logged) @ clusters.count
        ends = [*self._predictions, mean.min(), mean.max()]
        self._predictions = [min(ends), max(ends)]
        self._heaviest = max(self._heaviest, weight.max())
        self._rarest = min(self._rarest, logged.min())
        self.least_reward = min(self.least_reward, float(reward.min()))
        self.greatest_reward = max(self.greatest_reward, float(reward.max()))
        return self

    @property
    def rows(self) -> int:
        """The rows added so far."""
        return round(self._totals[0])

    @property
    def effective_rows(self) -> float:
        """The effective sample size of the rows so far, `sum(w)^2 / sum(w^2)`."""
        return float(self._totals[1] ** 2 / (self._squared_weights or 1))

    @property
    def mean_weight(self) -> Estimate:
        """Near 1 if the propensities are right, and the log has every action the policy takes."""
        mean, squares = self._ratio(_WEIGHT, over=_ONE)
        margin = _Z * math.sqrt(squares) / float(self._totals[0])
        return Estimate(mean, mean - margin, mean + margin)

    def ips(self) -> Estimate:
        """The inverse propensity estimate for the rows so far."""
        value, squares = self._ratio(_EARNED + self._origin * _WEIGHT, over=_ONE)
        pushes = [weight * reward - value for weight, reward in self._unseen_rows()]
        return _interval(value, squares, pushes, self._totals[0])

    def snips(self) -> Estimate:
        """The self-normalised estimate for the rows so far."""
        if not self._totals[1]:
            return Estimate(math.nan, self.least_reward, self.greatest_reward)
        gain, squares = self._ratio(_EARNED, over=_WEIGHT)
        value = self._origin + gain
        pushes = [weight * (reward - value) for weight, reward in self._unseen_rows()]
        return _interval(value, squares, pushes, self._totals[1])

    def doubly_robust(self) -> Estimate:
        """The doubly robust estimate for the rows so far."""
        rows = itertools.product(self._unseen_rows(), self._predictions)
        pushes = [weight * (reward - predicted) for (weight, reward), predicted in rows]
        gain, squares = self._ratio(_ROBUST, over=_ONE)
        return _interval(self._origin + gain, squares, pushes, self._totals[0])

    def _ratio(self, term: np.ndarray, over: np.ndarray) -> tuple[float, float]:
        """The ratio m of two terms' sums, and the sum over requests of `(term - m over)^2`."""
        ratio = float(term @ self._totals / (over @ self._totals or 1))
        residual = term - ratio * over
        return ratio, max(float(residual @ self._products @ residual), 0.0)

    def _unseen_rows(self) -> list[tuple[float, float]]:
        """The weights and rewards of rows that the log might as well have had.

        One of typical weight may have any reward. The heaviest, which may be one that the
        weights' sum lacks, has a reward within a standard deviation of the policy's mean or of
        the mean of all actions alike: so rare clicks do not count as likely there.
        """
        least, greatest = self.least_reward, self.greatest_reward
        mean = self._origin + self._ratio(_EARNED, over=_WEIGHT)[0] if self._heaviest else 0.0
        heaviest = max(self._heaviest, min(self._totals[0] - self._totals[1], 1 / self._rarest))
        typical = self._squared_weights / self._totals[1] if self._heaviest else heaviest
        rows = [(typical, least), (typical, greatest)]
        for centre in (mean, self._alike[1] / self._alike[0]):
            spread = math.sqrt(max(0, (centre - least) * (greatest - centre)))  # At its largest.
            rows += [(heaviest, np.clip(centre + s, least, greatest)) for s in (-spread, spread)]
        return rows


__all__ = ["Estimate", "RunningSums", "doubly_robust", "effective_rows", "ips", "snips"]


def _interval(value: float, squares: float, pushes: list[float], total: float) -> Estimate:
    """`pushes` are how far one more row's term may lie from `value`."""
    down, up = (
        abs(push) + _Z * math.sqrt(squares + push**2) for push in (min(*pushes, 0), max(*pushes, 0))
    )
    return Estimate(value, float(value - down / total), float(value + up / total))


def _checked(*columns: ArrayLike) -> list[np.ndarray]:
    arrays = [np.asarray(column, np.float64) for column in columns]
    shapes = {array.shape for array in arrays} - {()}
    if len(shapes) != 1 or len(shape := min(shapes)) != 1 or not shape[0]:
        raise UserError(f"Give one entry for each row, and at least one row; got {sorted(shapes)}.")
    reward, logged, own, model, mean = arrays = [np.broadcast_to(a, shape) for a in arrays]
    for fault, sound in {
        "reward is not finite": np.isfinite(reward),
        "propensity is outside (0, 1]": (logged > 0) & (logged <= 1),
        "probability is outside [0, 1]": (own >= 0) & (own <= 1 + 1e-6),
        "prediction is not finite": np.isfinite(model) & np.isfinite(mean),
    }.items():
        if not sound.all():
            raise UserError(f"At index {np.argmin(sound)}, the {fault}.")
    return arrays
