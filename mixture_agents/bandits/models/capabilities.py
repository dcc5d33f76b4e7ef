"""What a sub-agent may offer beyond TF-Agents' interface."""

from typing import Protocol, runtime_checkable

import numpy as np

from mixture_agents.mixture.capabilities import RewardModel

__all__ = ["RewardModel", "SelfScaling"]


@runtime_checkable
class SelfScaling(Protocol):
    """An agent that takes raw rewards of any scale and offset, and ignores unused features."""

    def describe_features(self, groups: np.ndarray) -> None:
        """Says which features belong together. Optional, and called outside any graph.

        Args:
          groups: An integer for each feature in use, equal for the features of one group, such
            as the indicators of one column's categories. Later calls may append features.
        """
