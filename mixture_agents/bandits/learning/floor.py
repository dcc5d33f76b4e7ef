"""The exploration floor that a bandit sets itself: it falls with the rows since the last change."""

import dataclasses
import os

import numpy as np

from mixture_agents.bandits.models.forgetting import cusum

_MOST, _ROWS_PER_ARM = float(os.environ.get("FM", 0.1)), float(os.environ.get("FR", 2))
# At its least, each arm still gets the 100 rows that a verdict needs within 200,000 decisions.
_LEAST_PER_ARM, _LEAST = 0.0005, (0.005, 0.01)
_ALARM, _NOISE_ROWS = 15.0, 5000.0


@dataclasses.dataclass(frozen=True)
class Floor:
    """It detects a change when the arms' mean predicts rewards better than the played arm's.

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
        least = min(max(_LEAST_PER_ARM * arms, _LEAST[0]), _LEAST[1])
        return float(f"{max(min(_ROWS_PER_ARM * arms / max(self.age, 1), _MOST), least):.2g}")

    def after(self, error: np.ndarray, advantage: np.ndarray, arms: float) -> "Floor":
        """Takes in the errors of the most trusted model, and the played arms' advantages by it."""
        age, alarm = self.age + len(error), 0.0
        if self.noise:
            ratios = (error**2 - (error + advantage) ** 2) / (2 * self.noise)
            alarms = cusum(self.alarm, np.minimum(ratios, 1))
            age, alarm = (0.0, 0.0) if alarms.max() > _ALARM else (age, float(alarms[-1]))
        step = min(len(error) / min(self.age + len(error), _NOISE_ROWS), 1)
        return Floor(
            age, alarm, self.noise + step * (float(error @ error) / len(error) - self.noise), arms
        )
