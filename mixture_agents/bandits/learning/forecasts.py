"""The sub-agents' predictions for rows that they had not yet learnt: progressive validation."""

import dataclasses
from typing import Any

import numpy as np

from mixture_agents.bandits.models.reward_model import replaced


@dataclasses.dataclass(frozen=True)
class Forecasts:
    """For N rows and K sub-agents. Rewards are as models see them.

    Attributes:
      step: `[N]`, at which each row was learnt.
      slot: `[N]`, the played arm's, or -1.
      first: `[N]`, the reward that it was first learnt with.
      proposed: `[N, K]`, 1 for each that proposed the played arm.
      played: `[N, K]`, each one's prediction for it.
      usual: `[N, K]`, the mean of its predictions for all the candidates.
      is_asked: `[N, K]`, false for one that was resting.
    """

    step: np.ndarray
    slot: np.ndarray
    reward: np.ndarray
    first: np.ndarray
    weight: np.ndarray
    propensity: np.ndarray
    proposed: np.ndarray
    played: np.ndarray
    usual: np.ndarray
    is_asked: np.ndarray

    def take(self, rows: Any) -> "Forecasts":
        return Forecasts(*(values[rows] for values in vars(self).values()))

    def followed_by(self, other: "Forecasts") -> "Forecasts":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Forecasts(*map(np.concatenate, pairs))

    def corrected(self, step: np.ndarray, reward: np.ndarray) -> "Forecasts":
        return dataclasses.replace(self, reward=replaced(self.reward, self.step, step, reward)[0])
