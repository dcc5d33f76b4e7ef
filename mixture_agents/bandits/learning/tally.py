"""Sums by unit for a comparison of groups, in bounded memory."""

import dataclasses
from typing import NamedTuple

import numpy as np

from mixture_agents.bandits.learning import sequences
from mixture_agents.bandits.learning.delays import Delays
from mixture_agents.bandits.learning.sequences import BUCKETS

_TERMS = 5
_MOST_OWN_SUMS, _LEAST_OWN_UNITS = 32_768, 1024  # Units times groups; and units.
_GOLDEN = (5**0.5 - 1) / 2


class Entries(NamedTuple):
    """E pairs of a row and a group that it counts in.

    Attributes:
      unit: The row's key, or 0.
      step: That at which the row was first learnt.
      decisions: How many it stands for.
      is_counted: Whether those add to the group's count, as well as to its weight.
    """

    unit: np.ndarray
    step: np.ndarray
    decisions: np.ndarray
    group: np.ndarray
    weight: np.ndarray
    reward: np.ndarray
    is_counted: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Tally:
    """Each unit has sums of its own, which can be erased, until there are too many units.

    From then on there are only those of the buckets, which hold no key and mix many units.

    Attributes:
      since: The step of its first row.
      origin: Rewards are measured from it, so that a large offset costs no precision.
      shared: `[G, BUCKETS, 5]`, as in `sequences`.
      units: `[U]` keys, in order.
      own: `[G, U, 5]`.
      delays: How late each group's rewards come.
      curve: `[T, 4]`: the decisions, and the lift with its two ends, as they were at T times.
    """

    since: int
    origin: float
    shared: np.ndarray
    units: np.ndarray
    own: np.ndarray
    is_pooled: bool = False
    delays: Delays = dataclasses.field(default_factory=Delays)
    curve: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 4)))

    @classmethod
    def starting(cls, first: Entries, groups: int) -> "Tally":
        sums = np.zeros((groups, BUCKETS, _TERMS))
        units = np.zeros(0, np.int64)
        return cls(int(first.step.min()), float(first.reward[0]), sums, units, sums[:, :0])

    def sums(self) -> np.ndarray:
        """`[G, BUCKETS, 5]`."""
        group, unit = np.indices(self.own.shape[:2]).reshape(2, -1)
        return _added(
            self.shared, group, self.units[unit] % BUCKETS, self.own.reshape(-1, _TERMS).T
        )

    def with_groups(self, groups: int) -> "Tally":
        """Adds groups. Each new one starts with a copy of group 0's sums."""
        if groups <= len(self.shared):
            return self
        index = np.where(np.arange(groups) < len(self.shared), np.arange(groups), 0)
        return dataclasses.replace(self, shared=self.shared[index], own=self.own[index])

    def with_rows(self, rows: Entries) -> "Tally":
        now, weight = int(rows.step.max()) + 1 - self.since, rows.decisions * rows.weight
        delays = self.delays.with_rows(rows.group, rows.reward, weight, now)
        terms = sequences.terms(rows.decisions, rows.weight, rows.reward - self.origin)
        terms[sequences.COUNT] *= rows.is_counted
        return dataclasses.replace(self._with_units(rows.unit)._plus(rows, terms), delays=delays)

    def with_corrections(self, rows: Entries, earlier: np.ndarray, clock: int) -> "Tally":
        """Leaves out rows that it never had, and those of a unit that has been erased."""
        is_known = self.is_pooled | (rows.unit == 0) | np.isin(rows.unit, self.units)
        if not (kept := is_known & (rows.step >= self.since)).any():
            return self
        rows, earlier = Entries(*(values[kept] for values in rows)), earlier[kept]
        change = (rows.reward - earlier) * rows.decisions * rows.weight
        delays = self.delays.with_corrections(rows.group, change, clock - rows.step)
        now, before = (
            sequences.terms(rows.decisions, rows.weight, reward - self.origin)
            for reward in (rows.reward, earlier)
        )
        return dataclasses.replace(self._plus(rows, now - before), delays=delays)

    def without(self, unit: int) -> "Tally":
        kept = self.units != unit
        return dataclasses.replace(self, units=self.units[kept], own=self.own[:, kept])

    def _with_units(self, keys: np.ndarray) -> "Tally":
        if self.is_pooled or not keys.any():
            return self
        new = np.setdiff1d(keys[keys != 0], self.units)
        if len(self.units) + len(new) > max(_MOST_OWN_SUMS // len(self.shared), _LEAST_OWN_UNITS):
            none = {"units": self.units[:0], "own": self.own[:, :0]}
            return dataclasses.replace(self, shared=self.sums(), is_pooled=True, **none)  # type: ignore[arg-type]
        at = self.units.searchsorted(new)
        units, own = np.insert(self.units, at, new), np.insert(self.own, at, 0, axis=1)
        return dataclasses.replace(self, units=units, own=own)

    def _plus(self, rows: Entries, terms: np.ndarray) -> "Tally":
        """Adds the terms to their units' sums, or to their buckets'.

        A decision with no unit counts as a unit of its own. A row that stands for many such
        decisions is spread evenly over the buckets.
        """
        has_unit, own, shared = rows.unit != 0, self.own, self.shared
        is_own, is_spread = has_unit & (not self.is_pooled), ~has_unit & (rows.decisions > 1)
        if is_own.any():
            at = self.units.searchsorted(rows.unit[is_own])
            own = _added(own, rows.group[is_own], at, terms[:, is_own])
        if is_spread.any():
            evenly = terms * is_spread / BUCKETS
            shared = shared + _added(0 * shared[:, :1], rows.group, 0 * rows.group, evenly)
        bucket = np.where(has_unit, rows.unit % BUCKETS, rows.step * _GOLDEN % 1 * BUCKETS)
        shared = _added(shared, rows.group, bucket.astype(int), terms * ~(is_own | is_spread))
        return dataclasses.replace(self, shared=shared, own=own)


def _added(sums: np.ndarray, group: np.ndarray, at: np.ndarray, terms: np.ndarray) -> np.ndarray:
    cells = (group * sums.shape[1] + at) * _TERMS + np.arange(_TERMS)[:, None]
    return sums + np.bincount(cells.ravel(), terms.ravel(), sums.size).reshape(sums.shape)
