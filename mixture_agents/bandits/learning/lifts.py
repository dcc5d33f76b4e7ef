"""What a run's decisions have earned over its holdout's, and over each single arm's."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning import sequences
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.learning.outliers import MOST
from mixture_agents.bandits.learning.sequences import ALPHA, COUNT
from mixture_agents.bandits.learning.tally import Entries, Tally
from mixture_agents.bandits.models.reward_model import padded
from mixture_agents.data.logs.log import NO_POSITION

# How late rewards come is known only roughly, so an end allows for this many times what is owed.
_OWED_TWICE = 2.0
_FIRST_POINT, _BETWEEN_POINTS = 100, 1.1
_MOST_CHANGES = 512  # At most this many changes of the live arms are remembered.
UNPLACED = (
    "The lift still has the earlier rewards of {:,} corrected rows, which lacked `holdout` or "
    "`mixture_agent_id`. Give a correction every column of its decision."
)


class Bounds(NamedTuple):
    """A lift per decision.

    Attributes:
      value: By the rewards so far. NaN, with infinite ends, if nothing can be compared yet.
      baseline: The rival's mean reward.
      of_baseline: The share of the uncertainty that is the rival's.
      decisions: The bandit's own, on which the lift was earned.
      slot: The rival's, if it is an arm.
    """

    value: float = np.nan
    low: float = -np.inf
    high: float = np.inf
    baseline: float = np.nan
    of_baseline: float = np.nan
    decisions: float = 0.0
    slot: int | None = None


class Taught(NamedTuple):
    """Rows that are learnt.

    Attributes:
      units: Their keys.
      proposal_probability: That the policy, before it learnt each row, would have played its arm.
        None if that or the propensity is unknown.
      arms: The run's; None if the rows have lost some of their candidates.
    """

    rows: LoggedRows
    units: np.ndarray
    proposal_probability: np.ndarray | None
    arms: Arms | None


@dataclasses.dataclass(frozen=True, eq=False)
class Lifts:
    """The running sums from which the lifts are computed. In each, group 0 is the bandit.

    Attributes:
      holdout: Group 1 is the holdout. A row's weight is the probability of the other group, so the
        two weigh each period alike, however the share has changed.
      arms: Group `1 + slot` plays that arm where it may, and otherwise what the bandit does. Its
        count is of the latter rows.
      are_own: Whether `arms` has the bandit's own decisions. Until there are any, it has what the
        policy would have earned on other logs.
      ungrouped: The bandit's decisions that were in neither group, since the holdout began.
      without_unit: Those of the two groups that had no unit.
      changed_at: `[T]`, the steps from which other arms were live.
      was_live: `[T, A]`, which slots those were. A correction counts where its row first did.
      unplaced: The corrections that were left out, since their rows did not say their groups.
    """

    holdout: Tally | None = None
    arms: Tally | None = None
    are_own: bool = False
    ungrouped: int = 0
    without_unit: int = 0
    changed_at: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))
    was_live: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0), bool))
    unplaced: int = 0

    def with_rows(self, taught: Taught, has_holdout: bool) -> "Lifts":
        rows, found = taught.rows, self
        is_own, is_grouped = rows.agent >= 0, _is_grouped(rows)
        if not self.are_own and (is_own & (rows.position == NO_POSITION)).any():
            found = dataclasses.replace(self, arms=None, are_own=True)
        if taught.arms:
            found = found._with_arms(taught.arms, rows.step)
        holdout, arms = found.holdout, found.arms
        if (entries := _of_groups(taught)) is not None:
            holdout = (holdout or Tally.starting(entries[1], 2)).with_rows(entries[1])
            holdout = _with_point(holdout, over_holdout)
        if taught.arms and (entries := _of_arms(taught, taught.arms, found)) is not None:
            groups, live = 1 + len(taught.arms.slots), live_slots(taught.arms)
            arms = (arms or Tally.starting(entries[1], groups)).with_groups(groups)
            arms = _with_point(arms.with_rows(entries[1]), lambda own: over_arms(own, live))
        return dataclasses.replace(
            found,
            holdout=holdout,
            arms=arms,
            ungrouped=self.ungrouped + int(np.sum(is_own & ~is_grouped)) * has_holdout,
            without_unit=self.without_unit + int(np.sum(is_grouped & (taught.units == 0))),
        )

    def with_corrections(self, taught: Taught, earlier: np.ndarray, clock: int) -> "Lifts":
        holdout, arms, earlier = self.holdout, self.arms, earlier.clip(-MOST, MOST)
        if holdout and (found := _of_groups(taught)) is not None:
            holdout = holdout.with_corrections(found[1], earlier[found[0]], clock)
        if arms and taught.arms and (found := _of_arms(taught, taught.arms, self)):
            arms = arms.with_groups(1 + len(taught.arms.slots))
            arms = arms.with_corrections(found[1], earlier[found[0]], clock)
        return dataclasses.replace(self, holdout=holdout, arms=arms)

    def with_unplaced(self, rows: LoggedRows) -> "Lifts":
        """Counts those corrections of a bandit's decisions that lack a column which it wrote."""
        is_lost = np.zeros(len(rows), bool)
        if self.holdout and rows.holdout is None and not self.ungrouped:
            is_lost = rows.step >= self.holdout.since
        elif self.arms and self.are_own and not self.holdout:
            is_lost = (rows.step >= self.arms.since) & ~(rows.agent >= 0) & ~rows.held
        lost = int(np.sum(is_lost & (rows.position == NO_POSITION)))
        return dataclasses.replace(self, unplaced=self.unplaced + lost)

    def without(self, unit: int) -> "Lifts":
        holdout, arms = (tally and tally.without(unit) for tally in (self.holdout, self.arms))
        return dataclasses.replace(self, holdout=holdout, arms=arms)

    def _with_arms(self, arms: Arms, steps: np.ndarray) -> "Lifts":
        live = arms.live_places(arms.slots) >= 0
        if not len(steps) or np.array_equal(self.was_live[-1:], [live]):
            return self
        return dataclasses.replace(
            self,
            changed_at=np.append(self.changed_at, steps.min())[-_MOST_CHANGES:],
            was_live=np.vstack([padded(self.was_live, 0, len(live)), live])[-_MOST_CHANGES:],
        )


def over_holdout(tally: Tally) -> Bounds:
    own, held = tally.sums()
    value, margin, baseline, of_baseline = sequences.between_groups(own, held)
    if np.isnan(value):
        return Bounds(decisions=own[:, COUNT].sum())
    low, high = _ends(value, margin, *tally.delays.pending(2, np.inf))
    found = value, low, high, tally.origin + baseline, of_baseline, own[:, COUNT].sum()
    return Bounds._make([*map(float, found), None])


def over_arms(tally: Tally, slots: np.ndarray) -> Bounds:
    """Over the best of those arms, on the rows that could have played it.

    The lift is above 0 only if it is over each arm, so the lower end needs no allowance for their
    number. The upper end has Bonferroni's.
    """
    sums = tally.with_groups(2 + slots.max(initial=0)).sums()
    own, decisions = sums[0], sums[0, :, COUNT].sum()
    offered = 1 - sums[1 + slots, :, COUNT].sum(1) / (decisions or 1)
    slots, offered = slots[offered > 1e-9], offered[offered > 1e-9]
    if not decisions or not len(slots):
        return Bounds(decisions=decisions)
    pending = tally.delays.pending(len(sums), np.inf)
    found, wide = (
        sequences.between_policies(own, sums[1 + slots], alpha)
        for alpha in (ALPHA, ALPHA / len(slots))
    )
    low = _ends(found.value, found.margin, pending[0], pending[1 + slots])[0] / offered
    high = _ends(wide.value, wide.margin, pending[0], pending[1 + slots])[1] / offered
    at = np.lexsort([found.value, high])[0]
    value, mean = found.value[at] / offered[at], tally.origin + found.baseline[at] + found.value[at]
    rest = mean - value, found.of_baseline[at], decisions * offered[at], int(slots[at])
    return Bounds(value, low.min(), high[at], *rest)


def decisions_in(tally: Tally) -> float:
    return float(tally.shared[0, :, COUNT].sum() + tally.own[0, :, COUNT].sum())


def live_slots(arms: Arms) -> np.ndarray:
    return np.flatnonzero(arms.live_places(arms.slots) >= 0)


def _ends(value: np.ndarray, margin: np.ndarray, own: np.ndarray, rival: np.ndarray) -> tuple:
    """The ends of an interval that covers the lift both now and once late rewards have come."""
    owed, is_known = _OWED_TWICE * (own - rival), ~np.isnan(value + margin)
    low, high = value - margin + np.minimum(owed, 0), value + margin + np.maximum(owed, 0)
    return np.where(is_known, low, -np.inf), np.where(is_known, high, np.inf)


def _with_point(tally: Tally, measure: Callable[[Tally], Bounds]) -> Tally:
    decisions = decisions_in(tally)
    if decisions < _BETWEEN_POINTS * tally.curve[:, 0].max(initial=_FIRST_POINT):
        return tally
    point = decisions, *measure(tally)[:3]
    return dataclasses.replace(tally, curve=np.vstack([tally.curve, point]))


def _is_grouped(rows: LoggedRows) -> np.ndarray:
    return np.zeros(len(rows), bool) if rows.holdout is None else ~np.isnan(rows.holdout)


def _of_groups(taught: Taught) -> tuple[np.ndarray, Entries] | None:
    """The entries for the comparison with the holdout.

    Rows from a time when the holdout was 0 or 1 are left out, since there was only one group.
    """
    if (share := taught.rows.holdout) is None:
        return None
    (row,) = np.nonzero((share > 0) & (share < 1))
    is_held = taught.rows.is_held[row]
    weight = np.where(is_held, 1 - share[row], share[row])
    return _entries(taught, row, is_held.astype(int), weight, np.ones(len(row), bool))


def _of_arms(taught: Taught, arms: Arms, lifts: Lifts) -> tuple[np.ndarray, Entries] | None:
    rows, slot, are_own = taught.rows, arms.slots_of(taught.rows.action), lifts.are_own
    if not are_own and taught.proposal_probability is None:
        return None
    is_used = (rows.position == NO_POSITION) & ~rows.held & ((rows.agent >= 0) == are_own)
    own = np.ones(len(rows)) if are_own else taught.proposal_probability / rows.propensity
    is_barred = _barred(rows, arms, lifts) & is_used[:, None]
    (used,), (barred, other) = np.nonzero(is_used), np.nonzero(is_barred)
    played = used[(slot[used] >= 0) & ~is_barred[used, slot[used]]]
    row = np.concatenate([used, barred, played])
    group = np.concatenate([0 * used, 1 + other, 1 + slot[played]])
    weight = np.concatenate([own[used], own[barred], 1 / rows.propensity[played]])
    return _entries(taught, row, group, weight, np.arange(len(row)) < len(used) + len(barred))


def _barred(rows: LoggedRows, arms: Arms, lifts: Lifts) -> np.ndarray:
    """`[N, A]`: the slots that each row could not have played, when it was first learnt."""
    if not len(lifts.changed_at):
        lifts = lifts._with_arms(arms, rows.step)
    then = (lifts.changed_at.searchsorted(rows.step, "right") - 1).clip(0)
    was_not_live = ~padded(lifts.was_live, 0, len(arms.slots))[then]
    if rows.candidates is None:
        return was_not_live
    entries, is_real = rows.candidates.entries()
    barred = np.ones((len(rows), len(arms.slots) + 1), bool)
    barred[np.nonzero(is_real)[0], arms.slots_of(rows.candidates.ids)[entries[is_real]]] = False
    if rows.lists_none is None:
        return barred[:, :-1]
    return np.where(rows.lists_none[:, None], was_not_live, barred[:, :-1])


def _entries(
    taught: Taught, row: np.ndarray, *rest: np.ndarray
) -> tuple[np.ndarray, Entries] | None:
    """Builds the `Entries` of those rows, and returns them with their row numbers."""
    rows, (group, weight, is_counted) = taught.rows, rest
    known = taught.units[row], rows.step[row], rows.count[row]
    reward = rows.reward[row].clip(-MOST, MOST)
    return (row, Entries(*known, group, weight, reward, is_counted)) if len(row) else None
