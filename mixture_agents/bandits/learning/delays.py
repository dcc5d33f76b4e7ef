"""Exposure weighting: each arm's delays, and so the reward that its latest rows have yet to get.

A row is learnt at once, and corrected when its reward arrives. Left at that, an arm whose buyers
are slow would look poor (Chapelle 2014; Vernade et al. 2017). Ages are in rows, so need no clock.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from mixture_agents.bandits.models.reward_model import padded
from multi_component.caching import cached_property

# The edges of the ranges in which rewards arrive.
_AGES = np.append(0, 2.0 ** np.arange(4, 36, 0.5))
_MOST_SPANS, _PRIOR_ROWS, _LEAST_EXPOSED = 48, 10.0, 0.05
_JUDGED_WHEN_LEFT, _MOST_OF_RUN = 0.25, 0.25


@dataclasses.dataclass(frozen=True)
class Delays:
    """Index 0 is for all arms that have no slot, and index `1 + slot` for each other.

    Attributes:
      edges: `[T + 1]` steps, between which lie T spans. The older ones are the longer.
      plays: `[T, A]`, the weight of each arm's rows in each span.
      arrived: `[A, B]`, the sums of the corrections that came in each range of ages.
      prompt: The sum of the magnitudes of the rewards that rows first came with.
      deliveries: At how many different steps corrections have come, and the last of those.
    """

    edges: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1))
    plays: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 1)))
    arrived: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, len(_AGES) - 1)))
    prompt: float = 0.0
    deliveries: Sequence[float] = (0, -1)

    def with_rows(
        self, slot: np.ndarray, reward: np.ndarray, weight: np.ndarray, step: int
    ) -> "Delays":
        """Counts newly learnt rows. `step` is the step after them.

        The pieces of weighted rows may come in any order.
        """
        step = max(step, int(self.edges[-1]))
        new = np.bincount(slot + 1, weight, self.plays.shape[1])
        plays, edges = (
            np.vstack([padded(self.plays, 0, len(new)), new]),
            np.append(self.edges, step),
        )
        if len(plays) > _MOST_SPANS:
            at = int(np.argmin((edges[2:] - edges[:-2]) / (step - edges[:-2] + 1)))
            plays[at + 1] += plays[at]
            plays, edges = np.delete(plays, at, 0), np.delete(edges, at + 1)
        prompt = self.prompt + float(np.abs(reward) @ weight)
        return dataclasses.replace(self, edges=edges, plays=plays, prompt=prompt)

    def with_corrections(self, slot: np.ndarray, change: np.ndarray, age: np.ndarray) -> "Delays":
        """Counts rewards that have arrived late, by arm and by age.

        A row from before its arm had a slot counts under index 0, as its play did.
        """
        is_unplayed = padded(self.plays, 0, slot.max() + 2).cumsum(axis=0) == 0
        first = self.edges[is_unplayed.sum(axis=0)][slot + 1]
        slot = np.where(self.edges[-1] - age >= first, slot, -1)
        arrived = padded(self.arrived, slot.max() + 2).copy()
        np.add.at(arrived, (slot + 1, np.searchsorted(_AGES, age.clip(1, _AGES[-1])) - 1), change)
        (count, last), now = self.deliveries, float(self.edges[-1])
        return dataclasses.replace(self, arrived=arrived, deliveries=[count + (now != last), now])

    def pending(self, slots: int, memory: float) -> np.ndarray:
        """`[slots]`: each arm's mean reward still to come, if rows fade over `memory` steps.

        A few deliveries show no delays: one may well bring all that was owed, to rows of any age.
        """
        kept = self.plays * np.exp(-self._ages / memory)[:, None]
        owed = np.sum(kept * ((1 - _passed(self._ages)) @ self._rates.T), axis=0)
        owed *= (1 - 1 / max(self.deliveries[0], 1)) ** 2
        return padded(owed / (kept.sum(axis=0) + _PRIOR_ROWS), slots + 1)[1 : slots + 1]

    def exposure(self, slot: np.ndarray, age: np.ndarray) -> np.ndarray:
        """`[N]`: the share of their late rewards that rows of those ages have had."""
        rates = np.abs(padded(self._rates, slot.max() + 2))
        before = np.pad(rates.cumsum(axis=1), [(0, 0), (1, 0)]) + 1e-300
        at = np.searchsorted(_AGES, age.clip(0, _AGES[-1] - 1), "right") - 1
        part = ((age - _AGES[at]) / np.diff(_AGES)[at]).clip(0, 1)
        return (before[slot + 1, at] + part * rates[slot + 1, at]) / before[slot + 1, -1]

    @property
    def maturity(self) -> float:
        """The age by which most rewards have come, up to a part of the run; 0 for prompt ones."""
        return min(self._wait, _MOST_OF_RUN * float(self.edges[-1]))

    def settled_before(self, step: float) -> float:
        """The first step whose rewards are mostly still to come, when `step` is being learnt."""
        return self.as_of(step, self._wait) - self._wait if self._wait else np.inf

    def as_of(self, step: float, wait: float) -> float:
        """The step up to which ages are counted.

        Rewards may come in batches, so it is that of the last delivery, but at most `wait` before
        `step`.
        """
        return max(self.deliveries[1], step - wait)

    @cached_property
    def _wait(self) -> float:
        if not len(self.arrived):
            return 0.0
        late = self.plays.sum(axis=0) @ np.abs(self._rates)
        left = np.append(late[::-1].cumsum()[::-1], 0)
        age = np.interp(-_JUDGED_WHEN_LEFT * (self.prompt + left[0]), -left, _AGES, 0)
        return float(age) * bool(left[0])

    @cached_property
    def _ages(self) -> np.ndarray:
        return self.edges[-1] - (self.edges[1:] + self.edges[:-1]) / 2

    @cached_property
    def _rates(self) -> np.ndarray:
        """`[A, B]`: the mean reward in each range of ages, of rows that have passed it.

        Where few of an arm's rows have, as with a new arm, it is near that of all the arms.
        """
        exposed = self.plays.T @ _passed(self._ages)
        arrived = padded(self.arrived, len(exposed))[: len(exposed)]
        least = _PRIOR_ROWS + _LEAST_EXPOSED * self.plays.sum(axis=0)[:, None]
        usual = arrived.sum(axis=0) / np.maximum(exposed.sum(axis=0), least.max())
        unseen = np.maximum(least - exposed, 0)
        return (arrived + unseen * usual) / (exposed + unseen)


def _passed(age: np.ndarray) -> np.ndarray:
    """`[N, B]`: the share of each range that lies before each age."""
    return ((age[:, None] - _AGES[:-1]) / np.diff(_AGES)).clip(0, 1)
