"""Whether to ship a policy: its lift over a baseline, paired on the rows of one log."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits.clusters import Clusters, moments
from mixture_agents.bandits.estimators import Estimate

SHIP, KEEP, UNDECIDED = "ship", "keep", "undecided"
POLICY, SINGLE_ARM = "policy", "best_arm"
LEAST_EFFECTIVE_ROWS, LEAST_REWARDED_ROWS = 100, 10
_Z, _Z_POWER = 1.959964, 0.841621  # For a 95% interval, and for a power of 80%.
_MOST_GROWTH = 1e9
_SKEW_SHIFT = (2 * _Z**2 + 1) / 6


class PolicyRows(NamedTuple):
    """One policy on N logged rows.

    Attributes:
      weight: Its probability of the logged action, over the propensity.
      predicted: A model's reward for the logged action.
      expected: That model's mean reward for the policy.
    """

    weight: np.ndarray
    predicted: np.ndarray
    expected: np.ndarray

    @classmethod
    def logging(cls, rows: int) -> "PolicyRows":
        return cls(np.ones(rows), np.zeros(rows), np.zeros(rows))

    @classmethod
    def joined(cls, parts: Iterable["PolicyRows"]) -> "PolicyRows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Any) -> "PolicyRows":
        return PolicyRows(*(values[rows] for values in self))

    def values(self, reward: np.ndarray, with_model: bool, clusters: Clusters) -> np.ndarray:
        """Doubly robust terms, whose model is shifted to the log's mean."""
        residual = reward - self.predicted * with_model
        centre = clusters.mean(residual)
        return self.expected * with_model + centre + self.weight * (residual - centre)


class Lift(NamedTuple):
    """A term for each of the `clusters`, and how far one more row's might lie below and above."""

    terms: np.ndarray
    down: float
    up: float
    clusters: Clusters


def paired(
    reward: np.ndarray, new: PolicyRows, baseline: PolicyRows, clusters: Clusters | None = None
) -> Lift:
    """Where the policies agree, the reward's noise cancels. The models are used if they help."""
    own = clusters or Clusters.independent(len(reward))
    ways = (
        own.linearised(new.values(reward, each, own) - baseline.values(reward, each, own))
        for each in (False, True)
    )
    terms = min(ways, key=lambda way: (way - np.average(way, weights=own.draws)) ** 2 @ own.draws)
    difference, mean = new.weight - baseline.weight, own.mean(reward)
    sides = np.maximum(difference, 0), np.minimum(difference, 0)
    typical = [side**2 @ own.count / (side @ own.count or 1) for side in sides]
    unseen = np.outer(typical, [reward.min() - mean, reward.max() - mean]) / own.mean_size
    return Lift(terms, -float(unseen.min()), float(unseen.max()), own)


def interval(sums: Sequence[float] | np.ndarray, down: float = 0.0, up: float = 0.0) -> Estimate:
    """A mean and its 95% interval, from `moments`.

    The interval follows the terms' skew, as Wilson's does for a rate: rare clicks with large
    weights make a mean likelier to be too low than too high. The shift is Cornish and Fisher's.
    Each end also counts one unfavourable row, `down` or `up`, in the variance and the skew.
    """
    rows, mean, second, third = sums[0], *(each / sums[0] for each in sums[1:])
    squares = max(rows * (second - mean**2), 0.0)
    cubes = rows * (third - 3 * mean * second + 2 * mean**3)

    def margin(sign: float, push: float) -> float:
        spread = squares + push**2
        shift = _SKEW_SHIFT * (sign * cubes + push**3) / spread if spread else 0.0
        return (shift + math.sqrt(_Z**2 * spread + shift**2)) / rows

    return Estimate(float(mean), float(mean - margin(-1, down)), float(mean + margin(1, up)))


def effective(values: np.ndarray, clusters: Clusters) -> float:
    """The number of independent and equal values that would tell as much."""
    sums = clusters.sums(np.abs(values))
    return float((sums @ clusters.draws) ** 2 / (sums**2 @ clusters.draws or 1))


def decide(
    reward: np.ndarray, new: PolicyRows, baseline: PolicyRows, lift: Lift, doubts: Sequence[str]
) -> dict[str, Any]:
    """The verdict on one policy against a baseline. Any of `doubts` leaves it undecided."""
    clusters = lift.clusters
    rows, sums = round(clusters.count.sum()), moments(lift.terms, clusters.draws)
    found = interval(sums, lift.down, lift.up)
    base = clusters.mean(baseline.values(reward, False, clusters))
    base = float(np.clip(base, reward.min(), reward.max()))
    value, low, high = np.clip(found, reward.min() - base, reward.max() - base).tolist()
    effective_rows = min(effective(each.weight, clusters) for each in (new, baseline))
    rewarded = effective(new.weight * reward, clusters)
    shortfalls = [LEAST_EFFECTIVE_ROWS / max(effective_rows, 1)]
    shortfalls += [LEAST_REWARDED_ROWS / max(rewarded, 1)] * bool(value > 0 and reward.min() >= 0)
    decision = UNDECIDED
    if doubts:
        reason = doubts[0]
    elif shortfalls[0] > 1:
        reason = f"The log has only {effective_rows:.0f} effective rows for the comparison."
    elif max(shortfalls) > 1:
        reason = f"The policy's estimate rests on only {rewarded:.0f} effective rewarded rows."
    elif found.low > 0 and (untried := _decisive_untried_share(reward, new, baseline, clusters)):
        reason = f"The gain rests on {untried:.1%} of rows, where the log never tried its action."
    elif found.low > 0:
        decision, reason = SHIP, "The lift's 95% interval is above 0."
    elif found.high <= 0:
        decision, reason = KEEP, "The lift's 95% interval is not above 0 anywhere."
    else:
        reason = "The lift's 95% interval includes 0."
    more = None
    if decision == UNDECIDED and value:
        growth = max(_growth_needed(sums, lift), *shortfalls)
        more = int(float(f"{rows * (growth - 1):.2g}")) if growth > 1 else None
    ends = {"value": value, "low": low, "high": high}
    return {
        "decision": decision,
        "reason": reason,
        "lift": ends,
        "relative_lift": {key: end / base for key, end in ends.items()} if base > 0 else None,
        "baseline_reward": base,
        "rows": rows,
        "more_rows_needed": more,
    }


def worth_shipping(over_baseline: str, over_arm: str, arm_over_baseline: str) -> str | None:
    """Chooses `POLICY`, `SINGLE_ARM` or None. If both would do, the single arm wins."""
    if SHIP not in (over_baseline, arm_over_baseline):
        return None
    is_arm_enough = over_arm == KEEP or (over_arm == UNDECIDED and arm_over_baseline == SHIP)
    return SINGLE_ARM if is_arm_enough else POLICY


def _decisive_untried_share(
    reward: np.ndarray, new: PolicyRows, baseline: PolicyRows, clusters: Clusters
) -> float:
    """The share of the policy's actions that the log never tried, if that matters; or 0.

    It matters if it is beyond chance, and the lift might vanish were those actions to earn the
    least reward.
    """
    untried = 1 - clusters.mean(new.weight)
    error = math.sqrt((clusters.linearised(new.weight) - 1 + untried) ** 2 @ clusters.draws)
    terms = clusters.linearised((new.weight - baseline.weight) * (reward - reward.min()))
    worst = interval(moments(terms, clusters.draws))
    return untried if untried > 4 * error / clusters.draws.sum() and worst.low <= 0 else 0.0


def _growth_needed(sums: np.ndarray, lift: Lift) -> float:
    """How many times as many such rows would leave 0 outside the interval, with a power of 80%."""
    growth = 1.0
    while growth < _MOST_GROWTH:
        value, low, high = interval(growth * sums, lift.down, lift.up)
        error = math.sqrt(max(sums[2] / sums[0] - value**2, 0) / (growth * sums[0]))
        if max(low, -high) > _Z_POWER * error:
            break
        growth *= 1.05
    return growth
