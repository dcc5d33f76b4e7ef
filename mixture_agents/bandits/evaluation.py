"""Estimates from a log what a run's policies are worth, and says whether to ship."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from mixture_agents.bandits import counterfactual, intake, leakage, logged, verdict
from mixture_agents.bandits.counterfactual import LOGGING, MIXTURE, PolicyEvaluator
from mixture_agents.bandits.estimators import RunningSums
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.history import History
from mixture_agents.bandits.ledger import Ledger
from mixture_agents.bandits.logged import Decisions, LoggedDecisions
from mixture_agents.bandits.verdict import Lift, PolicyRows
from mixture_agents.data.source import Source
from mixture_agents.data.table_format import NO_PROPENSITY, LogColumns
from multi_component.errors import UserError

BASELINE = "baseline"
# A mean weight is far from 1 beyond the first of these, or beyond the second if that is no chance.
_FAR_WEIGHT, _BIASED_WEIGHT = 0.2, 0.05


class Trial:
    """One run's policies on one log, all of which it reads.

    Attributes:
      sums: By the policies' names.
      rewarded: For each, the sums of `|w r|` to the powers 0 to 2, over the rows where it is not 0.
      mixture: The greedy policy on each row that is used.
      reward: Those rows' rewards.
      is_learnt: Whether the run has learnt from each of them.
      places: Their places in the log.
      unknown: How many have an action that the run does not know.
    """

    def __init__(
        self, policy: BanditPolicy, source: Source, names: LogColumns, seeds: Callable[[], Any]
    ) -> None:
        self.policy, metadata = policy, policy.metadata
        self.log = LoggedDecisions(logged.read(source, names, metadata), metadata.arms, metadata)
        if self.log.log.stand_in == NO_PROPENSITY:
            raise UserError(
                f"Every estimate needs propensities, and {self.log.log.name} has none. If its arms "
                "were assigned at random, give --propensity=shares; otherwise, log exploring "
                "decisions."
            )
        self.found = found = intake.take_in(self.log, Ledger(metadata.ledger), metadata)
        if found.pending == source.rows:
            raise UserError(f"No row of {self.log.log.name} has a reward yet.")
        self.sample = self.log.sample()
        self.best_arms = counterfactual.arms_by_reward(self.sample)
        low, high = metadata.reward_range or (
            found.rewards.min(initial=0),
            found.rewards.max(initial=0),
        )
        first = int(0 not in found.positions.seen and 0 not in self.sample.position)
        evaluator = PolicyEvaluator(policy, (low, high), first, self.best_arms, seeds)
        self.sums: dict[str, RunningSums] = collections.defaultdict(RunningSums)
        self.rewarded: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3))
        self.unknown = 0
        parts = [
            (places, rows.reward, *self._add(rows, evaluator(rows))) for places, rows in self.used()
        ]
        self.places, self.reward, *evaluated = map(np.concatenate, zip(*parts, strict=True))
        self.mixture, self.is_learnt = PolicyRows(*evaluated), found.survey.learnt(self.places)

    def used(self) -> Iterator[tuple[np.ndarray, Decisions]]:
        """The rows that have a reward and repeat no other, with their places."""
        for decisions, keys in self.log.map(
            lambda *chunk: chunk, self.policy.encoder.encoding.width
        ):
            (rows,) = np.nonzero(keys.rewarded & ~self.found.survey.repeated(keys.places))
            if len(rows):
                yield keys.places[rows], decisions.take(rows)

    def outcomes_among_features(self) -> list[str]:
        used = self.policy.encoder.encoding.by_column
        return [text for name, text in leakage.warnings(self.sample) if used.get(name)]

    def _add(self, rows: Decisions, evaluated: dict[str, PolicyRows]) -> PolicyRows:
        self.unknown += int((rows.arm < 0).sum())
        for name, (weight, *model) in evaluated.items():
            self.sums[name].add(rows.reward, rows.propensity, weight * rows.propensity, *model)
            earned = np.abs(weight * rows.reward)
            self.rewarded[name] += verdict.moments(earned[earned > 0])[:3]
        return evaluated[MIXTURE]


@dataclasses.dataclass
class Evaluation:
    """The greedy policy of `trial` against that of `baseline`, or else against the logging one."""

    trial: Trial
    baseline: Trial | None = None

    def scores(self) -> dict[str, Any]:
        """The JSON of `mixture-eval --log`."""
        trial, sums, rewarded = self.trial, dict(self.trial.sums), dict(self.trial.rewarded)
        if self.baseline:
            sums[BASELINE], rewarded[BASELINE] = (
                self.baseline.sums[MIXTURE],
                self.baseline.rewarded[MIXTURE],
            )
        leaks = trial.outcomes_among_features()
        against = {"policy": MIXTURE, "baseline": BASELINE if self.baseline else LOGGING}
        found = verdict.decide(*self._compared, self.lift, list(self._doubts(sums, leaks)))
        return {
            "policy_version": trial.policy.version,
            "verdict": found | against,
            "rows": sums[LOGGING].rows,
            "rows_without_reward": trial.found.pending,
            "rows_with_unknown_action": trial.unknown,
            "rows_trained_on": trial.found.learnt,
            "estimates": {name: _estimates(own) for name, own in sums.items()},
            "effective_sample_size": {name: own.effective_rows for name, own in sums.items()},
            "rewarded_rows": {name: int(own[0]) for name, own in rewarded.items()},
            "mean_weight": {name: own.mean_weight.value for name, own in sums.items()},
            "best_arm": next(iter(trial.best_arms), None),
            "warnings": [*_about_the_log(trial), *_about_estimates(sums, rewarded), *leaks],
        }

    @functools.cached_property
    def lift(self) -> Lift:
        return verdict.paired(*self._compared)

    def history(self) -> History:
        """That of the log, with the lift's terms. It reads the log once more."""
        history, start = History(), 0
        terms = np.full(len(self.trial.places), np.nan)
        terms[self._rows] = self.lift.terms
        for places, rows in self.trial.used():
            history.add(rows, {BASELINE: terms[start : (start := start + len(places))]}, {})
        return history

    @functools.cached_property
    def _is_new(self) -> np.ndarray:
        """Which of the trial's rows neither run has learnt."""
        if not self.baseline:
            return ~self.trial.is_learnt
        unlearnt = self.baseline.places[~self.baseline.is_learnt]
        return ~self.trial.is_learnt & np.isin(self.trial.places, unlearnt)

    @functools.cached_property
    def _rows(self) -> np.ndarray:
        """Those that are compared: the new ones, if there are any."""
        shared = np.isin(self.trial.places, (self.baseline or self.trial).places)
        return np.flatnonzero(self._is_new if self._is_new.any() else shared)

    @functools.cached_property
    def _compared(self) -> tuple[np.ndarray, PolicyRows, PolicyRows]:
        rows, base = self._rows, PolicyRows.logging(len(self._rows))
        if self.baseline:
            base = self.baseline.mixture.take(
                np.searchsorted(self.baseline.places, self.trial.places[rows])
            )
        return self.trial.reward[rows], self.trial.mixture.take(rows), base

    def _doubts(self, sums: dict[str, RunningSums], leaks: list[str]) -> Iterator[str]:
        """What more rows of the same kind would not mend."""
        if not self._is_new.any():
            yield "Every row of the log has been learnt from. Use a later log."
        if not np.ptp(self._compared[0]):
            yield "Every reward is the same."
        if leaks:
            yield "A feature looks like an outcome."
        for own in (sums[name] for name in (MIXTURE, BASELINE) if name in sums):
            if _is_far_from_one(own):
                yield "The log seldom tried the policy's actions, or its propensities are wrong."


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
    if trial.found.learnt:
        yield (
            f"The run was trained on {trial.found.learnt:,} of this log's {logging.rows:,} rows, "
            "so the estimates flatter it. Use a later log."
        )
    if trial.unknown:
        yield f"{trial.unknown:,} rows have an action that the run does not know, and never plays."
    if logging.least_reward == logging.greatest_reward:
        yield f"Every reward is {logging.least_reward:g}, so the log cannot support a conclusion."
    if log.stand_in:
        yield intake.ASSUMPTIONS[log.stand_in].format(log.name).replace("Warning: the", "The")
    if trial.found.wild:
        yield f"{intake.describe_wild(trial.found, log)}. Such rows sway the estimates."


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
