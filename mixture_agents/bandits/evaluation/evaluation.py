"""Estimates from a log what a run's policies are worth, and says whether to ship."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mixture_agents.bandits.clusters import Clusters
from mixture_agents.bandits.estimators import RunningSums
from mixture_agents.bandits.evaluation import lift as logged_lift
from mixture_agents.bandits.evaluation import text, verdict
from mixture_agents.bandits.evaluation.counterfactual import BEST_ARM, HALVES, LOGGING, MIXTURE
from mixture_agents.bandits.evaluation.trial import Trial
from mixture_agents.bandits.evaluation.verdict import SHIP, Lift, PolicyRows
from mixture_agents.bandits.learning import remarks, units
from mixture_agents.bandits.learning.history import History
from multi_component.caching import cached_property

BASELINE = "baseline"
# A mean weight is far from 1 beyond the first of these, or beyond the second if that is no chance.
_FAR_WEIGHT, _BIASED_WEIGHT = 0.2, 0.05
# Where the policy has not won, the best arm is a second try at beating the baseline. Its lift must
# then be this many of its margins, which is a 99% interval.
_SECOND_TRY = 2.576 / 1.96
_NO_POSITIONS = "The log's rows are places in rankings, but it has lost their column `position`."


@dataclasses.dataclass
class Evaluation:
    """The greedy policy of `trial` against that of `baseline`, or else against the logging one.

    Both are also set against the best single arm. That is cross-fitted: each of two random halves
    of the log gets the arm that is best in the other, so no row has a say in its own arm.
    """

    trial: Trial
    baseline: Trial | None = None

    def scores(self) -> dict[str, Any]:
        """The JSON of `mixture-eval --log`."""
        trial, sums, rewarded = self.trial, self._sums, dict(self.trial.rewarded)
        lifts = trial.lifts()
        if self.baseline:
            rewarded[BASELINE] = self.baseline.rewarded[MIXTURE]
        return {
            "policy_version": trial.version,
            "verdict": self._verdict(),
            "logged_lift": lifts
            and logged_lift.for_json(logged_lift.of(trial.learner, None, lifts)),
            "rows": len(trial.places),
            "decisions": sums[LOGGING].rows,
            "rows_without_reward": trial.found.pending,
            "rows_with_unknown_action": trial.unknown,
            "rows_trained_on": int(trial.is_learnt.sum()),
            "estimates": {name: _estimates(own) for name, own in sums.items()},
            "effective_sample_size": {name: own.effective_rows for name, own in sums.items()},
            "rewarded_rows": {name: round(own[0]) for name, own in rewarded.items()},
            "mean_weight": {name: own.mean_weight.value for name, own in sums.items()},
            "best_arm": next(iter(trial.best_arms), None),
            "warnings": [*_about_the_log(trial), *_about_estimates(sums, rewarded), *self._leaks],
        }

    @cached_property
    def lift(self) -> Lift:
        """The policy's lift over the baseline, paired by row."""
        return verdict.paired(*self._compared, self.trial.clusters.take(self._rows))

    def history(self) -> History:
        """Reads the log again, and sums it by period for the report.

        Each request's term of the lift is counted at its first row.
        """
        history, start, clusters = History(), 0, self.lift.clusters
        first = self._rows[np.unique(clusters.index, return_index=True)[1]]
        terms = np.zeros((2, len(self.trial.places)))
        unit = self.trial.learner.settings.unit
        terms[:, first] = self.lift.terms, clusters.draws
        for places, rows in self.trial.used():
            rows = dataclasses.replace(rows, contexts=units.without(rows.contexts, unit))
            history.add(rows, {BASELINE: terms[:, start : (start := start + len(places))]}, {})
        return history

    def _verdict(self) -> dict[str, Any]:
        found = verdict.decide(*self._compared, self.lift, self._doubts(MIXTURE, BASELINE))
        over_arm, of_arm = self._with_the_best_arm(found["decision"] == SHIP)
        found |= {
            "policy": MIXTURE,
            "baseline": BASELINE if self.baseline else LOGGING,
            "over_best_arm": over_arm | {"arms": self.trial.best_arms},
            "best_arm_over_baseline": of_arm,
            "worth_shipping": verdict.worth_shipping(
                *(each["decision"] for each in (found, over_arm, of_arm))
            ),
        }
        return found | {"headline": text.headline(found)}

    def _with_the_best_arm(self, policy_wins: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """Compares the policy with the best arm, and the best arm with the baseline."""
        trial, (reward, policy, base) = self.trial, self._compared
        clusters, first = self.lift.clusters, trial.first_half[self._rows]
        halves = [np.flatnonzero(first > 0), np.flatnonzero(first < 1)]
        arm = PolicyRows.joined(
            trial.policies[other].take(self._rows[rows])
            for rows, other in zip(halves, reversed(HALVES), strict=True)
        )
        rows, is_second = np.concatenate(halves), np.repeat([0, 1], list(map(len, halves)))
        count = clusters.count[rows] * np.abs(is_second - first[rows])
        split = Clusters(2 * clusters.index[rows] + is_second, count, clusters.overlap[rows])

        def compare(new: PolicyRows, old: PolicyRows, doubts: list[str]) -> dict[str, Any]:
            lift = verdict.paired(reward[rows], new, old, split)
            return verdict.decide(reward[rows], new, old, lift, doubts)

        over_arm = compare(policy.take(rows), arm, self._doubts(MIXTURE, BEST_ARM))
        if over_arm["decision"] == SHIP:  # Half of a log may have picked a poor arm.
            named = reward, policy, trial.policies[BEST_ARM].take(self._rows)
            if verdict.decide(*named, verdict.paired(*named, clusters), [])["decision"] != SHIP:
                doubt = "The gain is not clear over the arm that is best on the whole log."
                over_arm = compare(policy.take(rows), arm, [doubt])
        of_arm = compare(arm, base.take(rows), self._doubts(BEST_ARM, BASELINE))
        value, low, _ = of_arm["lift"].values()
        if of_arm["decision"] == SHIP and not policy_wins and value < _SECOND_TRY * (value - low):
            of_arm = compare(arm, base.take(rows), ["One arm of several may lead so by chance."])
        return over_arm, of_arm

    @cached_property
    def _sums(self) -> dict[str, RunningSums]:
        return self.trial.sums | ({BASELINE: self.baseline.sums[MIXTURE]} if self.baseline else {})

    @cached_property
    def _leaks(self) -> list[str]:
        return self.trial.outcomes_among_features()

    @cached_property
    def _is_new(self) -> np.ndarray:
        """Which of the trial's rows neither run has learnt."""
        if not self.baseline:
            return ~self.trial.is_learnt
        unlearnt = self.baseline.places[~self.baseline.is_learnt]
        return ~self.trial.is_learnt & np.isin(self.trial.places, unlearnt)

    @cached_property
    def _rows(self) -> np.ndarray:
        """The rows to compare: those that neither run has learnt, or all if there are none."""
        shared = np.isin(self.trial.places, (self.baseline or self.trial).places)
        return np.flatnonzero(self._is_new if self._is_new.any() else shared)

    @cached_property
    def _compared(self) -> tuple[np.ndarray, PolicyRows, PolicyRows]:
        rows, base = self._rows, PolicyRows.logging(len(self._rows))
        if self.baseline:
            base = self.baseline.policies[MIXTURE].take(
                np.searchsorted(self.baseline.places, self.trial.places[rows])
            )
        return self.trial.reward[rows], self.trial.policies[MIXTURE].take(rows), base

    def _doubts(self, *policies: str) -> list[str]:
        """The reasons to distrust a comparison of those policies that more rows would not mend."""
        is_far = any(_is_far_from_one(self._sums[name]) for name in policies if name in self._sums)
        doubts = {
            "Every row of the log has been learnt from. Use a later log.": not self._is_new.any(),
            "Every reward is the same.": not np.ptp(self._compared[0]),
            _NO_POSITIONS: self.trial.log.log.lacks_positions,
            "A feature looks like an outcome.": self._leaks,
            "The log seldom tried the policy's actions, or its propensities are wrong.": is_far,
        }
        return [doubt for doubt, applies in doubts.items() if applies]


def _estimates(sums: RunningSums) -> dict[str, dict[str, float | None]]:
    """Cut to the rewards' range, outside which the truth cannot be."""
    estimates = {"ips": sums.ips(), "snips": sums.snips(), "dr": sums.doubly_robust()}

    def bounded(value: float) -> float | None:
        return (
            None if math.isnan(value) else min(max(value, sums.least_reward), sums.greatest_reward)
        )

    return {
        name: {k: bounded(v) for k, v in own._asdict().items()} for name, own in estimates.items()
    }


def _about_the_log(trial: Trial) -> Iterator[str]:
    log, logging = trial.log.log, trial.sums[LOGGING]
    yield from log.source.sample.row_warnings
    yield from log.weight_hints.values()
    if log.lacks_positions:
        yield f"{_NO_POSITIONS} Each is judged as if it had been shown first."
    if (size := trial.clusters.overlap.max()) > 1:
        yield (
            "The log does not say which rows were shown together, so the intervals allow for the "
            f"worst, and may be {math.sqrt(size):.1f} times too wide. Add a column request_id."
        )
    if learnt := int(trial.is_learnt.sum()):
        yield (
            f"The run was trained on {learnt:,} of this log's {len(trial.places):,} "
            "rows, so the estimates flatter it. Use a later log."
        )
    if (unit := trial.learner.settings.unit) and not units.name_among(log.sample.by_name(), unit):
        yield f"The log has no column {unit!r}, so each row is taken for another unit's."
    if trial.unknown:
        yield f"{trial.unknown:,} rows have an action that the run does not know, and never plays."
    if logging.least_reward == logging.greatest_reward:
        yield f"Every reward is {logging.least_reward:g}, so the log cannot support a conclusion."
    if log.stand_in:
        yield remarks.ASSUMPTIONS[log.stand_in].format(log.name).removeprefix("Warning: ")
    if trial.found.outlier_rows:
        yield f"{remarks.describe_outliers(trial.found, log)}. Such rows sway the estimates."


def _about_estimates(
    sums: dict[str, RunningSums], rewarded: dict[str, np.ndarray]
) -> Iterator[str]:
    rows = {name: own.effective_rows for name, own in sums.items()}
    if few := [f"{n} ({v:.0f})" for n, v in rows.items() if v < verdict.LEAST_EFFECTIVE_ROWS]:
        yield f"The log has too few effective rows to support a conclusion about {', '.join(few)}."
    rows = {name: total**2 / (squares or 1) for name, (_, total, squares) in rewarded.items()}
    few = [f"{n} ({v:.0f})" for n, v in rows.items() if v < verdict.LEAST_REWARDED_ROWS]
    if few and sums[LOGGING].least_reward == 0 < sums[LOGGING].greatest_reward:
        yield f"Few effective rewarded rows are behind the estimates of {', '.join(few)}."
    if far := [
        f"{n} ({own.mean_weight.value:.2f})" for n, own in sums.items() if _is_far_from_one(own)
    ]:
        yield (
            f"The mean importance weight is far from 1 for {', '.join(far)}, so the log cannot "
            "support a conclusion: its propensities are wrong, or it seldom or never tried their "
            "actions."
        )


def _is_far_from_one(sums: RunningSums) -> bool:
    mean, low, _ = sums.mean_weight
    return abs(mean - 1) > min(_FAR_WEIGHT, max(_BIASED_WEIGHT, 2 * (mean - low)))
