"""One run's policies on one log: what each would have played, and the sums of its estimates."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from mixture_agents.bandits.clusters import Clusters, moments
from mixture_agents.bandits.estimators import RunningSums
from mixture_agents.bandits.evaluation import best_arm, ranked_logs
from mixture_agents.bandits.evaluation.counterfactual import (
    BEST_ARM,
    HALVES,
    MIXTURE,
    PolicyEvaluator,
)
from mixture_agents.bandits.evaluation.verdict import PolicyRows
from mixture_agents.bandits.learning import intake, leakage, opening, units
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.lifts import Lifts
from mixture_agents.bandits.learning.logged import LoggedRows
from mixture_agents.bandits.settings import EVALUATING
from mixture_agents.data.logs.log import Log
from mixture_agents.data.table_format import NO_PROPENSITY
from multi_component.errors import UserError


class Trial:
    """It reads the whole log. The rows that are used have a reward, and repeat no other.

    The holdout's are not used, since they could never have got another arm.

    Attributes:
      places: Those rows' places in the log.
      reward: Their rewards.
      clusters: How they fall into units, or else into requests.
      is_learnt: Whether the run has learnt from each of them.
      first_half: The share of each that is in the first half of the log, of two random ones.
      best_arms: The best fixed choice on all of them: an arm for each place of a ranking.
      policies: On each of them: `MIXTURE`, `BEST_ARM`, and the best arm of each of the `HALVES`.
      sums: By the policies' names.
      rewarded: For each, the sums of `|w r|` to the powers 0 to 2, over the rows where it is not 0.
      unknown: How many have an action that the run does not know.
    """

    def __init__(self, learner: Learner, log: Log, seed: int) -> None:
        if log.stand_in == NO_PROPENSITY:
            raise UserError(
                f"Every estimate needs propensities, and {log.name} has none. If its arms were "
                "assigned at random, give --propensity=shares; otherwise, log exploring decisions."
            )
        self.log = opening.for_run(learner, log, learner.arms)
        self.found = found = intake.take_in(self.log, learner)
        self.version = learner.now().version
        if found.needs_shared_model and log.listed is not None:
            (learner := learner.copy()).share_weights()
        self.learner = learner
        if found.pending == log.source.rows:
            raise UserError(f"No row of {log.name} has a reward yet.")
        self.sample = self.log.sample.without_holdout()
        orders = self._choose_arms()
        self.best_arms = orders[BEST_ARM][: max(1, len(set(self.sample.position.tolist()) - {-1}))]
        self.is_learnt = found.scan.learnt(self.places)
        low, high = self.reward.min(), self.reward.max()
        first = int(0 not in found.positions.seen and 0 not in self.sample.position)
        self.sums: dict[str, RunningSums] = collections.defaultdict(RunningSums)
        self.rewarded: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3))
        generator = np.random.default_rng([seed, EVALUATING])
        evaluator = PolicyEvaluator(learner, (low, high), first, orders, generator)
        self.policies = _joined(self._add(*part) for part in self._whole_requests(evaluator))

    def used(self, with_holdout: bool = False) -> Iterator[tuple[np.ndarray, LoggedRows]]:
        """The rows that are used, a chunk at a time, with their places."""
        width = self.learner.features.encoding.width
        for decisions, keys in self.log.map(lambda *chunk: chunk, width):
            is_used = keys.rewarded & (with_holdout | ~decisions.held)
            (rows,) = np.nonzero(is_used & ~self.found.scan.repeated(keys.places))
            if len(rows):
                yield keys.places[rows], decisions.take(rows)

    def lifts(self) -> Lifts | None:
        """The lifts that the logged decisions earned; None unless our bandit made them."""
        found, sample = Lifts(), self.log.sample
        if sample.holdout is None and not (sample.agent >= 0).any():
            return None
        for places, rows in self.used(with_holdout=True):
            taught = self.learner.taught(dataclasses.replace(rows, step=places), None)
            found = found.with_rows(taught, rows.holdout is not None)
        return found if found.holdout or found.arms else None

    def outcomes_among_features(self) -> list[str]:
        used = self.learner.features.encoding.by_column
        return [text for name, text in leakage.warnings(self.sample) if used.get(name)]

    def _choose_arms(self) -> dict[str, list[str]]:
        """Reads the rows' outcomes, and orders the arms on all of them and on each half."""
        numbers: dict[str, int] = {}
        parts, self.unknown = [], 0
        for places, rows in self.used():
            arm = np.array([numbers.setdefault(name, len(numbers)) for name in rows.action])
            arm = np.where(rows.is_known & (rows.place >= 0), arm, -1)
            unit = units.keys(rows.contexts, self.learner.settings)
            parts.append((places, unit, rows.count, arm, rows.reward, rows.propensity))
            self.unknown += int((~rows.is_known).sum())
        if not parts:
            raise UserError(
                f"Every row of {self.log.log.name} is the holdout's, so it cannot judge a policy "
                "that plays other arms. Lower the holdout, and use a later log."
            )
        self.places, unit, count, *outcomes = map(np.concatenate, zip(*parts, strict=True))
        played, log = best_arm.Played(*outcomes), self.log.log
        self.reward, self._propensity = played.reward, played.propensity
        request, overlap = self.places, np.ones_like(count, float)
        if log.is_ranked:
            found = ranked_logs.requests(log.map(ranked_logs.Clues.of, 1))
            request, overlap = (values[self.places] for values in found)
        if unit.any() and not log.weight_column:
            request, overlap = np.where(unit, -1 - unit, request), np.where(unit, 1, overlap)
        self.clusters = Clusters(request, count, overlap)
        self.first_half = self.clusters.halved()
        shares = zip((BEST_ARM, *HALVES), (1, self.first_half, 1 - self.first_half), strict=True)
        names = np.array(list(numbers), object)
        return {k: names[best_arm.by_reward(played, count * share)].tolist() for k, share in shares}

    def _whole_requests(
        self, evaluator: PolicyEvaluator
    ) -> Iterator[tuple[slice, dict[str, PolicyRows]]]:
        """Yields the policies' results in runs of rows that never split a request."""
        clusters, held, start, stop = self.clusters, [], 0, 0
        last_of_request = clusters.greatest(np.arange(len(self.places)))[clusters.index]
        reach = np.maximum.accumulate(last_of_request)
        for places, rows in self.used():
            held.append(evaluator(rows))
            stop += len(places)
            if reach[stop - 1] < stop:
                yield slice(start, stop), _joined(held)
                held, start = [], stop

    def _add(self, rows: slice, policies: dict[str, PolicyRows]) -> dict[str, PolicyRows]:
        """Adds to the sums, and returns the policies that the verdict compares."""
        reward, propensity = self.reward[rows], self._propensity[rows]
        clusters = self.clusters.take(rows)
        for name, (weight, *model) in policies.items():
            if name not in HALVES:
                own = weight * propensity
                self.sums[name].add(reward, propensity, own, *model, clusters=clusters)
                earned = np.abs(weight * reward)
                self.rewarded[name] += moments(earned, clusters.count * (earned > 0))[:3]
        return {name: policies[name] for name in (MIXTURE, BEST_ARM, *HALVES)}


def _joined(parts: Iterable[dict[str, PolicyRows]]) -> dict[str, PolicyRows]:
    parts = list(parts)
    return {name: PolicyRows.joined(part[name] for part in parts) for name in parts[0]}
