"""What a sub-agent may offer beyond TF-Agents' interface."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from mixture_agents.bandits.models.estimator import Batch
from mixture_agents.mixture.capabilities import RewardModel

__all__ = ["KeepsRows", "PerArm", "RewardModel", "SelfScaling", "TakesCandidates"]


class PerArm(NamedTuple):
    """The observation of B requests that each bring C candidates. An action is a place among them.

    Attributes:
      context: `[B, D]`.
      arm: `[B, C, F]`, the candidates' features. C and F may differ from one batch to the next.
      key: `[B, C]` int64, the same wherever an arm appears.
    """

    context: Any
    arm: Any
    key: Any


@runtime_checkable
class TakesCandidates(Protocol):
    """An agent that can be given `PerArm` observations, if its class sets `takes_candidates`."""

    takes_candidates: bool

    def retire(self, keys: np.ndarray) -> None:
        """Forgets what it has learnt of those arms alone. It is called outside any graph."""


@runtime_checkable
class KeepsRows(Protocol):
    """An agent that can hand its latest rows on to others."""

    def stored_rows(self) -> Batch | None:
        """Oldest first; None if it has none."""


@runtime_checkable
class SelfScaling(Protocol):
    """An agent that takes raw rewards of any scale and offset, and ignores unused features."""

    def describe_features(self, groups: np.ndarray) -> None:
        """Says which features belong together. Optional, and called outside any graph.

        Args:
          groups: An integer for each feature in use, equal for the features of one group, such
            as the indicators of one column's categories. Later calls may append features.
        """
