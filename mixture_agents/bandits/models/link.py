"""The link function of a linear predictor: log for sparse rewards, and otherwise identity."""

import dataclasses

import numpy as np

from mixture_agents.bandits.models.reward_model import Copyable

MOST_LOG = 20.0
_NOISE_ROWS = 20_000.0
_LEAST_NOISE = 1e-3
# Under a log link, negative rewards may add up to this share of the positive ones.
_MOST_NEGATIVE = 0.2


@dataclasses.dataclass
class Link(Copyable):
    """A reward's mean is `offset + scale * exp(predictor)`, or `offset + scale * predictor`.

    The first is quasi-Poisson regression, which suits clicks and revenue. It is chosen if, when
    the rewards first vary, most are 0. Until then `scale` is 0, and `offset` is their one value.

    Attributes:
      low: The least reward so far.
      high: The greatest.
      sums: Over all rows: the weights, and the weighted rewards, squares and negative rewards.
      errors: The faded sums of squared errors and of their expected sizes, in `scale`'s units.
    """

    is_log: bool = False
    offset: float = 0.0
    scale: float = 0.0
    low: float = 0.0
    high: float = 0.0
    sums: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(4))
    errors: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(2))

    def observe(self, reward: np.ndarray, weight: np.ndarray) -> bool:
        """Takes in rewards. Returns whether the link has changed, so that learning starts again."""
        earlier = self.sums[0]
        if not earlier:
            self.offset = self.low = self.high = float(reward[0])
        self.low, self.high = min(self.low, reward.min()), max(self.high, reward.max())
        shifted = reward - self.offset
        self.sums += np.stack([shifted**0, shifted, shifted**2, np.minimum(reward, 0)]) @ weight
        total, gain, _, loss = self.sums
        if self.low == self.high or (self.scale and not self.is_log):
            return False
        if self.scale and -loss <= _MOST_NEGATIVE * (gain - loss):
            return False
        zeros = weight[reward == 0].sum() + earlier * (self.offset == 0)
        self.is_log = not self.scale and self.low == 0 and 2 * zeros > total
        mean, std = self.offset + gain / total, self._std()
        self.offset, self.scale = (0.0, mean) if self.is_log else (mean, std)
        centre = mean - self.offset
        self.sums[1:3] = total * centre, total * (std**2 + centre**2)
        self.errors = np.array([(std / self.scale) ** 2, 1.0]) * min(total, _NOISE_ROWS)
        return True

    def means(self, predictor: np.ndarray) -> np.ndarray:
        """The expected rewards for those predictors, in units of `scale`."""
        return np.exp(np.minimum(predictor, MOST_LOG)) if self.is_log else predictor

    def newton(
        self, predictor: np.ndarray, reward: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slope and curvature of each row's log likelihood, times `noise`, which it updates.

        Under a log link the curvature is that halfway to the reward, so no step passes 2.
        """
        mean, target = self.means(predictor), (reward - self.offset) / self.scale
        size = (mean + np.abs(target)) / 2 if self.is_log else np.ones(len(mean))
        seen = min(self.sums[0], _NOISE_ROWS)
        self.errors *= np.exp(-2 * weight.sum() / seen)
        self.errors += np.stack([(target - mean) ** 2, size]) @ weight
        return weight * (target - mean), weight * size

    @property
    def noise(self) -> float:
        """The variance of a row of curvature 1."""
        return max(float(self.errors[0] / self.errors[1]), _LEAST_NOISE * self.spread)

    @property
    def spread(self) -> float:
        """The predictor's variance. Prior variances are stated as shares of it."""
        return 1.0 if self.is_log else self.relative_variance

    @property
    def relative_variance(self) -> float:
        """The variance of the rewards, in units of `scale`."""
        return (self._std() / self.scale) ** 2 if self.scale else 1.0

    def _std(self) -> float:
        mean, second = self.sums[1:3] / self.sums[0]
        return float(np.sqrt(max(second - mean**2, 1e-12 * second)))
