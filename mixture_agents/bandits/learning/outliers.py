"""The one rule for outlying rewards: none is learnt as over ten times the third largest.

So one or two faults, such as a million among clicks, do little harm. A third large reward shows
that such ones are real, and the first two are then corrected to their full size.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from multi_component.caching import cached_property

FEW, _TIMES = 2, 10.0
MOST = 1e15  # Sums of the squares of larger ones would overflow float32.


@dataclasses.dataclass(frozen=True)
class RewardScale:
    """What a run knows of its rewards.

    Attributes:
      largest: The three largest magnitudes that are not 0, or fewer; the largest first.
      origin: What a position's factor multiplies rewards from: 0, unless all are far from that.
      guess: An upper bound that stands in for the third largest while there is none. It is 1
        once the encoding is final. Before that, rows are relearnt, so no bound is needed.
    """

    largest: Sequence[float] = ()
    origin: float = 0.0
    guess: float = MOST

    @cached_property
    def limit(self) -> float:
        known = [*self.largest, self.guess] if len(self.largest) <= FEW else self.largest
        return min(_TIMES * min(known), MOST)

    def limited(self, rewards: np.ndarray) -> np.ndarray:
        return rewards.clip(-self.limit, self.limit)

    def counting(self, rewards: np.ndarray, counts: np.ndarray) -> "RewardScale":
        """Returns the scale after those rewards, each of which occurs `counts` times."""
        top = largest_of(rewards, FEW + 1)
        sizes = np.repeat(np.abs(rewards[top]), np.ceil(counts[top]).clip(1, FEW + 1).astype(int))
        largest = sorted([*self.largest, *sizes.tolist()], reverse=True)[: FEW + 1]
        return dataclasses.replace(self, largest=largest)

    def without(self, rewards: np.ndarray) -> "RewardScale":
        """Returns the scale without rewards that were corrected. The limit does not fall."""
        largest = list(self.largest)
        for size in np.abs(rewards[largest_of(rewards, FEW)]).tolist():
            if size in largest[:-1]:
                largest.remove(size)
                largest.append(largest[-1])
        return dataclasses.replace(self, largest=largest)


def largest_of(rewards: np.ndarray, count: int) -> np.ndarray:
    """The indices of the `count` largest magnitudes, among rewards that are neither 0 nor NaN."""
    (places,) = np.nonzero(np.abs(rewards) > 0)
    return places[np.argsort(-np.abs(rewards[places]), kind="stable")[:count]]
