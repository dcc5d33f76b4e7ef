"""RuleFit for a bandit (Friedman and Popescu 2008): boosted trees give features to `pooled`.

The trees only find the interactions and thresholds. What each is worth, to which arm and how
surely, is left to the regression, which goes on learning from every row between the trees' fits.
"""

from typing import Any

import numpy as np

from mixture_agents.bandits.models import rules, scores
from mixture_agents.bandits.models.pooled_model import PooledModel
from mixture_agents.bandits.models.reward_model import Batch, RewardModel, padded, rows_by_arm
from mixture_agents.bandits.models.row_store import RowStore

_FIRST_FIT_ROWS, _REFIT_GROWTH = 64, 0.5
_CHEAP_ROWS, _IDLE_GROWTH = 4096, 2.0  # Past those rows, trees that are not needed wait longer.
_MOST_STORES = 8  # However long the run, the rows between refits are at most so many half stores.
_SAMPLE_ROWS = 12_000
_SHARED_TREES, _TREES_PER_ARM, _ARMS_WITH_TREES, _LEAST_ARM_ROWS = 4, 3, 10, 8
_MOST_RULES, _MOST_KEPT_RULES, _MOST_LINEAR_FEATURES = 48, 24, 32
_KEPT_EVIDENCE = 20.0  # The squared error that a rule must explain, in variances of the rewards.
_CHUNK_ROWS = 8192


def inclusion_probabilities(reward: np.ndarray, size: int) -> np.ndarray:
    """Probabilities that sample about `size` rows, and favour rare rewards such as clicks."""
    if len(reward) <= size:
        return np.ones(len(reward))
    distance = np.abs(reward - reward.mean())
    return np.minimum((2 * distance / distance.mean() + 1) / 3 * size / len(reward), 1)


def linear_features(groups: np.ndarray, found: list[rules.Rule], most: int) -> np.ndarray:
    """Whole groups of features, `most` in all: first the small ones, and those that rules use."""
    sizes = np.bincount(groups)
    used = [groups[condition.feature] for rule in found for condition in rule]
    uses = np.bincount(np.array(used, int), minlength=len(sizes))
    chosen, room = [], most
    for group in np.argsort(sizes / (uses + 0.25), kind="stable"):
        if sizes[group] <= room:
            chosen.append(group)
            room -= sizes[group]
    return np.flatnonzero(np.isin(groups, chosen))


class TreesModel(RewardModel):
    """The regression's features are those of `linear`, then one for each of `rules`.

    Args:
      seed: For the rows that the trees see.
      max_rows: The most rows to store.

    Attributes:
      first_step: That of the oldest row that the regression has.
    """

    formula = staticmethod(scores.linear)

    def __init__(self, seed: int, max_rows: int) -> None:
        super().__init__()
        self._store = RowStore(max_rows)
        self._regression = PooledModel(seed)
        self.rules: list[rules.Rule] = []
        self.linear: np.ndarray = np.zeros(0, np.int64)
        self.fitted_rows, self.new_rows, self.fits, self.first_step = 0, 0, 0, 0

    def resize(self, arm_features: np.ndarray) -> None:
        self._regression.resize(arm_features)
        self._publish()

    def learn(self, batch: Batch) -> None:
        batch = self.in_use(batch)
        self._store.add(batch)
        self.new_rows += len(batch.arm)
        self._regression.set_needed(self._is_needed)
        self._regression.learn(self._encoded(batch))
        if not self._regression.unfitted:
            self._publish()

    def correct(self, batch: Batch) -> None:
        is_learnt = self._store.correct(batch) & (batch.marks[:, 0] >= self.first_step)
        if is_learnt.any():
            fits = self._regression.fits
            self._regression.correct(self._encoded(self.in_use(batch.take(is_learnt))))
            if self._regression.fits > fits:
                self._publish()

    def erase(self, unit: int, tokens: np.ndarray, slots: int) -> None:
        self._store.erase(unit)

    def stored_rows(self) -> Batch | None:
        return self._store.copy().rows() if self._store else None

    def drop_rows(self) -> None:
        self._store.set_state(None)

    def refit(self) -> None:
        """Grows new trees and starts the regression again on the store, if enough rows are new."""
        growth = (
            _REFIT_GROWTH if self._is_needed or self.fitted_rows < _CHEAP_ROWS else _IDLE_GROWTH
        )
        if self.new_rows < max(_FIRST_FIT_ROWS, growth * self.fitted_rows) or not self._store:
            return
        stored = self._store.rows()
        seen = min(self.fitted_rows + self.new_rows, _MOST_STORES * len(stored.arm))
        self.fitted_rows, self.new_rows, self.fits = seen, 0, self.fits + 1
        if not self.width or np.ptp(stored.reward) == 0:
            return
        self.rules = list(dict.fromkeys(self._proven_rules() + self._new_rules(stored)))
        del self.rules[_MOST_RULES:]
        groups = self.feature_groups()
        self.linear = linear_features(groups, self.rules, _MOST_LINEAR_FEATURES)
        regression = PooledModel(self._regression.seed)
        regression.groups = groups[self.linear]
        regression.take_arms(self._regression.components)
        for start in range(0, len(stored.arm), _CHUNK_ROWS):
            chunk = stored.take(slice(start, start + _CHUNK_ROWS))
            regression.add(regression.prepared(self._encoded(chunk)))
        regression.refit()
        self._regression, self.first_step = regression, int(stored.marks[:, 0].min())
        self._publish()

    def _encoded(self, batch: Batch) -> Batch:
        return batch._replace(features=rules.encode(batch.features, self.linear, self.rules))

    def _proven_rules(self) -> list[rules.Rule]:
        shares = self._regression.priors[0].shares[:, 1 + len(self.linear) :].sum(axis=0)
        best = np.argsort(-shares, kind="stable")[:_MOST_KEPT_RULES]
        return [self.rules[i] for i in best if shares[i] * self.fitted_rows > _KEPT_EVIDENCE]

    def _new_rules(self, stored: Batch) -> list[rules.Rule]:
        """Fits trees to what the arms share, and to each of the most played arms' own part."""
        rng = np.random.default_rng([self._regression.seed, self.fits])
        included = inclusion_probabilities(stored.reward, _SAMPLE_ROWS)
        rows = np.flatnonzero(rng.random(len(included)) < included)
        sample = stored.take(rows)
        weight = sample.weight / sample.weight.mean() / included[rows]
        encoded = self._regression.prepared(self._encoded(sample))
        weights = padded(self._regression.weights, 0, encoded.features.shape[1])
        shared = encoded.features @ weights.mean(axis=0)
        error = encoded.reward - (encoded.features * weights[sample.arm]).sum(axis=1)

        def noise_std(rows: Any) -> float:
            """It includes the noise of sampling, and is never 0."""
            variance = np.sum((weight * error)[rows] ** 2) / weight[rows].sum()
            return float(np.sqrt(variance) + 1e-3 * stored.reward.std())

        everything = np.arange(len(rows))
        common = noise_std(everything)
        tasks = [rules.Task(everything, (error + shared) / common, _SHARED_TREES)]
        by_arm = sorted((own for _, own in rows_by_arm(sample.arm)), key=len, reverse=True)
        for own in by_arm[:_ARMS_WITH_TREES]:
            if len(own) >= _LEAST_ARM_ROWS:
                target = (encoded.reward - shared)[own] / max(common, noise_std(own))
                tasks.append(rules.Task(own, target, _TREES_PER_ARM))
        return rules.find(sample.features, weight, tasks)

    def _publish(self) -> None:
        """Keeps only the features and rules that the regression uses."""
        used, count = self._regression.parameters["used"], len(self.linear)
        kept = rules.as_arrays([self.rules[index - count] for index in used[used >= count]])
        linear = {"used": self.linear[used[used < count]]}
        self.parameters = self._regression.parameters | kept | linear

    def get_state(self) -> Any:
        parts = {"store": self._store.get_state(), "regression": self._regression.get_state()}
        return {"own": super().get_state(), **parts}

    def set_state(self, state: Any) -> None:
        super().set_state(state["own"])
        self.rules = [tuple(rules.Condition(*each) for each in rule) for rule in self.rules]
        self._store.set_state(state["store"])
        self._regression.set_state(state["regression"])
