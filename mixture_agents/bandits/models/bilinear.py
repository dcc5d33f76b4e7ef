"""A reward model for catalogues: what it costs follows the candidates, not the number of arms.

The predictor is `[1, x] W [1, f] + bias[arm] + slopes[arm] x`, for a context x and an arm's
features f. The evidence gives each pair of a context's column and an arm's its own prior variance.
"""

import dataclasses
from typing import Any

import numpy as np

from mixture_agents.bandits.models import effects, scores
from mixture_agents.bandits.models.effects import PRECISION, Term
from mixture_agents.bandits.models.held_rows import HeldRows
from mixture_agents.bandits.models.link import Link
from mixture_agents.bandits.models.own_effects import OwnEffects, find
from mixture_agents.bandits.models.reward_model import Batch, RewardModel, padded

_FIRST_SHARE, _FIRST_MAIN_SHARE, _CONSTANT_SHARE = 1e-3, 0.03, 10.0
_LEAST_SLOPE_SHARE = 1e-3  # Slopes that explain less are not acted on.
_PRIOR_GROWTH, _MOST_ROWS_UNFITTED, _MOST_ARMS_FITTED = 1 / 10, 4096, 8192
_LEAST_MEMORY, _MOST_MEMORY = 500.0, 2.0  # In rows, and as a multiple of the rows seen.
_MEMORY_STEP, _TREND_ROWS = 0.15, 0.2  # The second is a share of the memory.


class BilinearModel(RewardModel):
    """It knows an arm by the hash of its id, and needs no slot for it.

    Args:
      uses_context: Whether the context is learnt from.
      forgets: Whether rows fade, over a memory that is chosen as in `ForgettingModel`.

    Attributes:
      arm_groups: As `groups`, for the arms' features.
      shared: `[2, 1 + D, 1 + F]` beliefs about W, for the features in use.
      squares: The weighted sums of squares of the `[1 + D]` and the `[1 + F]` features.
      variances: The prior's, as shares of `Link.spread`: of W, the biases and the `[D]` slopes.
      used: The context's features whose slopes are acted on.
    """

    formula, shares_weights = staticmethod(scores.bilinear), True

    def __init__(self, uses_context: bool = True, forgets: bool = False) -> None:
        super().__init__()
        self._uses_context, self._forgets = uses_context, forgets
        self._link, self._own = Link(), OwnEffects()
        self.arm_groups = self.groups
        self.rows, self.unfitted = 0, 0
        self._held = HeldRows()
        self._start()
        self._publish()

    def describe(self, groups: np.ndarray, arm_groups: np.ndarray) -> None:
        self.groups, self.arm_groups = groups, arm_groups

    def recent_plays(self, keys: np.ndarray) -> np.ndarray:
        return np.append(self._own.rows, 0)[find(self._own.keys, keys)]

    def retire(self, keys: np.ndarray) -> None:
        """Forgets what belongs to those arms alone."""
        self._own.keep(~np.isin(self._own.keys, keys))
        self._publish()

    def learn(self, batch: Batch) -> None:
        if self._held or (batch.marks is not None and batch.marks[-1, 0] >= self._settled_before):
            self._held.add(batch)
            self._learn_settled()
        else:
            self._learn(batch)

    def erase(self, unit: int, tokens: np.ndarray, slots: int) -> None:
        self._held.erase(unit)

    def _learn_settled(self) -> None:
        for batch in self._held.release(self._settled_before):
            self._learn(batch)

    def _learn(self, batch: Batch) -> None:
        if self._link.observe(batch.reward, batch.weight):
            self._start()
        self.rows += len(batch.arm)
        if self._link.scale:
            self._update(batch)
        self._publish()

    def correct(self, batch: Batch) -> None:
        if not (is_held := self._held.correct(batch)).all() and self.rows:
            self._correct(batch.take(~is_held))
        self._learn_settled()

    def _correct(self, batch: Batch) -> None:
        """One Newton step, on the difference between the gradients at the new and old rewards."""
        weight = batch.weight * np.exp(-batch.age / self.memory * self._forgets)
        both = np.append(batch.reward, batch.reward - batch.change)
        if self._link.observe(both, np.append(batch.weight, -batch.weight)):
            self._start()
        elif self._link.scale:
            self._update(batch._replace(weight=weight))
        self._publish()

    @property
    def reward_std(self) -> float:
        return self._link.scale * self._link.relative_variance**0.5

    def get_state(self) -> Any:
        parts = {"link": dataclasses.asdict(self._link), "arms": self._own.get_state()}
        own = super().get_state() | {"parameters": {}, "held": self._held.get_state()}
        return {"own": own, **parts}

    def set_state(self, state: Any) -> None:
        self._held = HeldRows((own := dict(state["own"])).pop("held", None))
        super().set_state(own)
        self._link = Link(**state["link"])
        vars(self._own).update(state["arms"])
        self._publish()

    def _start(self) -> None:
        self._own = OwnEffects()
        self.shared, self.squares = np.zeros((2, 1, 1)), [np.zeros(1), np.zeros(1)]
        self.variances = [
            np.full((1, 1), _CONSTANT_SHARE),
            np.full(1, _FIRST_MAIN_SHARE),
            np.zeros(0),
        ]
        self.used: np.ndarray = np.zeros(0, np.int64)
        self.memory, self.trailing, self.lag = _LEAST_MEMORY, np.zeros((1, 1)), np.zeros(2)

    def _update(self, batch: Batch) -> None:
        context, arm = self._sides(batch)
        self._own.admit(batch.arm, self.rows, context.shape[1] - 1)
        self.squares = [
            padded(before, side.shape[1]) + batch.weight @ side**2
            for before, side in zip(self.squares, (context, arm), strict=True)
        ]
        if self.variances[0].shape != self.shared.shape[1:]:
            self._extend_prior()
        terms, biases, slopes = self._terms(context, arm, batch.arm)
        residual, curvature = self._link.newton(
            predictor := _predictor(terms), batch.reward, batch.weight
        )
        if batch.change is not None:
            earlier = self._link.newton(predictor, batch.reward - batch.change, -batch.weight)
            residual, curvature = residual + earlier[0], np.maximum(curvature + earlier[1], 0)
        if self._forgets:
            self._watch(terms[0], residual, curvature)
        new = effects.updated(terms, residual, curvature)
        self.shared, self._own.biases[:, biases], self._own.slopes[:, slopes] = new
        self.unfitted += len(batch.arm)
        if self.unfitted >= min(self.rows * _PRIOR_GROWTH, _MOST_ROWS_UNFITTED):
            self._fit_prior()
            self._own.age(self.unfitted, self.rows)
            if self._forgets:
                self._forget(self.unfitted)
            self.unfitted = 0

    def _sides(self, batch: Batch) -> list[np.ndarray]:
        """`[N, 1 + D]` and `[N, 1 + F]`. Features that are not 0 come into use."""
        sides = [batch.features[:, : None if self._uses_context else 0], batch.arm_features]
        ends = [2 + np.flatnonzero(side.any(axis=0)).max(initial=-1) for side in sides]
        self.shared = padded(self.shared, 2, *ends)
        return [
            np.pad(padded(side, 0, size)[:, : size - 1], [(0, 0), (1, 0)], constant_values=1)
            for side, size in zip(sides, self.shared.shape[1:], strict=True)
        ]

    def _terms(
        self, context: np.ndarray, arm: np.ndarray, keys: np.ndarray
    ) -> tuple[list[Term], np.ndarray, np.ndarray]:
        """The predictor's three terms, and the places of the arms that the last two are about."""
        own, penalties = self._own, self._penalties()
        terms, places = [Term(context, arm, self.shared, penalties[0])], []
        for known, beliefs, features, penalty in [
            (own.keys, own.biases, context[:, :1], penalties[1]),
            (own.slope_keys, own.slopes, context[:, 1:], penalties[2]),
        ]:
            found = find(known, keys)
            places.append(used := np.unique(found[found >= 0]))
            terms.append(Term(find(used, found), features, beliefs[:, used], penalty))
        return terms, places[0], places[1]

    def _penalties(self) -> list[np.ndarray]:
        ratio = self._link.noise / self._link.spread
        return [ratio / np.maximum(variance, 1e-12) for variance in self.variances]

    def _groups_and_units(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each side's features: the group, and the variance with which it would explain 1."""
        sides, described = [], (self.groups, self.arm_groups)
        for known, squares in zip(described, self.squares, strict=True):
            known = known[: len(squares) - 1]
            alone = known.max(initial=0) + 1 + np.arange(len(squares) - 1 - len(known))
            groups = np.append(0, 1 + np.unique(np.append(known, alone), return_inverse=True)[1])
            mass = np.bincount(groups, squares)[groups]
            sides.append((groups, squares[0] / np.where(mass > 0, mass, squares[0])))
        return sides

    def _extend_prior(self) -> None:
        (_, by_context), (_, by_arm) = self._groups_and_units()
        shares = np.full(self.shared.shape[1:], _FIRST_SHARE)
        shares[0], shares[:, 0] = _FIRST_MAIN_SHARE, _FIRST_MAIN_SHARE
        shared, bias, slopes = self.variances
        first = shares * np.outer(by_context, by_arm)
        first[: len(shared), : shared.shape[1]] = shared
        self.variances = [
            first,
            bias,
            np.append(slopes, _FIRST_SHARE * by_context[1 + len(slopes) :]),
        ]

    def _fit_prior(self) -> None:
        (rows, by_context), (columns, by_arm) = self._groups_and_units()
        own, spread = self._own, self._link.spread
        whitening = np.array([spread, spread**0.5])[:, None, None] / self._link.noise
        unit, groups = np.outer(by_context, by_arm), rows[:, None] * (columns.max() + 1) + columns
        flat = whitening * self.shared.reshape(2, 1, -1)
        shared = unit * effects.fitted_shares(flat, unit.ravel(), groups.ravel()).reshape(
            unit.shape
        )
        shared[0, 0] = _CONSTANT_SHARE
        biases = whitening * own.biases[:, :: 1 + len(own.keys) // _MOST_ARMS_FITTED]
        bias = effects.fitted_shares(biases, np.ones(1), np.zeros(1, int))
        slopes = self.variances[2]
        if len(own.slope_keys):
            beliefs = whitening * np.pad(own.slopes, [(0, 0), (0, 0), (1, 0)])
            shares = effects.fitted_shares(beliefs, by_context, rows)[1:]
            slopes, self.used = by_context[1:] * shares, np.flatnonzero(shares > _LEAST_SLOPE_SHARE)
        self.variances = [shared, bias, slopes]

    def _watch(self, shared: Term, residual: np.ndarray, curvature: np.ndarray) -> None:
        moved = effects.means(shared.beliefs, shared.penalty)
        movement = shared.apply(moved - padded(self.trailing, *moved.shape))
        self.lag += [residual @ movement, curvature @ movement**2]

    def _forget(self, added: int) -> None:
        along, squares = self.lag
        score = np.clip(along / np.sqrt(squares * self._link.noise), -4, 4) if squares else 0.0
        memory = self.memory * np.exp(-_MEMORY_STEP * score) + added
        self.memory = float(max(min(memory, _MOST_MEMORY * self.rows), _LEAST_MEMORY))
        weights = effects.means(self.shared, self._penalties()[0])
        self.trailing, self.lag = padded(self.trailing, *weights.shape), np.zeros(2)
        self.trailing -= np.expm1(-added / (_TREND_ROWS * self.memory)) * (weights - self.trailing)
        self.shared *= (factor := np.exp(-added / self.memory))
        self._own.fade(factor)

    def _publish(self) -> None:
        """An arm that is not among the keys has the last row of their table, which is the prior."""
        link, own, (shared, bias, slopes) = self._link, self._own, self._penalties()

        def posterior(beliefs: np.ndarray, penalty: np.ndarray) -> np.ndarray:
            variance = link.noise / (beliefs[PRECISION] + penalty)
            return np.stack([effects.means(beliefs, penalty), variance], -2).astype(np.float32)

        weights = posterior(self.shared, shared)
        weights[:, 1, 0] = 0  # What all candidates share is no reason to try one.
        used = self.used
        with_blank = padded(own.slopes, 2, len(own.slope_keys) + 1, len(slopes))
        self.parameters = {
            "units": np.array([link.offset, link.scale]),
            "range": np.array([link.low, link.high]),
            "is_log": np.array([link.is_log]),
            "weights": weights,
            "keys": np.append(own.keys, np.iinfo(np.int64).max),
            "biases": posterior(padded(own.biases, 2, len(own.keys) + 1), bias),
            "used": used,
            "slope_keys": np.append(own.slope_keys, np.iinfo(np.int64).max),
            "slopes": posterior(with_blank[:, :, used], slopes[used]),
        }


def _predictor(terms: list[Term]) -> np.ndarray:
    return np.array([t.apply(effects.means(t.beliefs, t.penalty)) for t in terms], float).sum(0)
