"""The exploration floor that a bandit sets itself: it falls with the rows since the last change."""

import dataclasses

import numpy as np

from mixture_agents.bandits.models.forgetting import cusum

# At its least, each of up to 20 arms gets the 100 rows that a verdict needs in 200,000 decisions.
_MOST, _LEAST_PER_ARM, _MOST_AT_REST = 0.1, 0.0005, 0.01
_ALARM, _NOISE_ROWS = 15.0, 5000.0


@dataclasses.dataclass(frozen=True)
class Floor:
    """The state of the exploration floor, which rises again when the rewards change.

    It detects a change when the mean over the arms predicts rewards better than the played arm's
    own prediction does.

    Attributes:
      age: The rows since the last change, or since the start.
      alarm: The CUSUM statistic for that, a log likelihood ratio.
      noise: The recent mean squared error.
      arms: The candidates that a recent request had.
    """

    age: float = 0.0
    alarm: float = 0.0
    noise: float = 0.0
    arms: float = 0.0

    def value(self, arms: float) -> float:
        arms = self.arms or arms
        least = min(_LEAST_PER_ARM * max(arms, 2), _MOST_AT_REST)
        return float(f"{max(min(arms / max(self.age, 1), _MOST), least):.2g}")

    def after(self, error: np.ndarray, advantage: np.ndarray, arms: float) -> "Floor":
        """Returns the state after a batch, given the most trusted model's errors and advantages."""
        age, alarm = self.age + len(error), 0.0
        if self.noise:
            ratios = (error**2 - (error + advantage) ** 2) / (2 * self.noise)
            alarms = cusum(self.alarm, np.minimum(ratios, 1))
            age, alarm = (0.0, 0.0) if alarms.max() > _ALARM else (age, float(alarms[-1]))
        step = min(len(error) / min(self.age + len(error), _NOISE_ROWS), 1)
        return Floor(
            age, alarm, self.noise + step * (float(error @ error) / len(error) - self.noise), arms
        )
