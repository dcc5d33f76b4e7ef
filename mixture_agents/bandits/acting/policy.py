"""One version of a mixture: it scores candidates and decides among them, and never changes."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mixture_agents.bandits.models import blas, scores
from mixture_agents.bandits.models.blend import BlendModel
from mixture_agents.bandits.models.reward_model import RewardModel
from mixture_agents.bandits.models.scores import Inputs, Scores
from mixture_agents.bandits.models.sub_agents import SHARED, ContextFree, SubAgent
from mixture_agents.mixture import arrays, routing
from mixture_agents.mixture.arrays import Array, Namespace
from mixture_agents.mixture.routing import Decision
from multi_component.caching import cached_property

_MANY_ARMS, _LEAST_WIDTH = 20, 2 / 3
_Part = Callable[[Namespace, Inputs], Scores]  # `[B, k * A]` for k sub-agents in a row.


class Policy:
    """Scores candidates and decides among them, with one fixed version of the models.

    Its methods take an array namespace, so a `Bandit` and the export run the same code.

    Args:
      sub_agents: Each sub-agent's settings.
      models: What each has learnt. They must not change afterwards.
      probabilities: The probability that the mixer gives each.
      may_rest: Which are left out while their probability is 0.
      slots: The number of arms that have a model of their own.
      reward_range: The rewards that the models see as 0 and 1.
      pending: For each model, the reward that its rows of each slot are still to earn; or 0.

    Attributes:
      asked: `[K]`, the sub-agents that take part. Scores have an axis for these.
      weights: `[K]`, their probabilities.
      units: The offset and the scale that turn any score into a reward as the models see it.
      most_trusted: Of those K, the likeliest one that predicts rewards; None if none does.
      shares_weights: Whether a model scores any candidate, with or without a slot.
    """

    def __init__(
        self,
        sub_agents: Sequence[SubAgent],
        models: Sequence[RewardModel],
        probabilities: np.ndarray,
        may_rest: np.ndarray,
        slots: int,
        reward_range: Sequence[float],
        pending: Sequence[Any],
    ) -> None:
        self.asked = np.flatnonzero((probabilities > 0) | ~may_rest)
        self.weights, self.slots, self._range = probabilities[self.asked], slots, reward_range
        self.models = [models[index] for index in self.asked]
        self._pending = [pending[index] for index in self.asked]
        own = [sub_agents[index] for index in self.asked]
        by_trust = np.argsort(-self.weights, kind="stable").tolist()
        self.most_trusted = next((k for k in by_trust if own[k].predicts), None)
        self._fallback = next((k for k in by_trust if self.models[k].shares_weights), None)
        self.shares_weights = self._fallback is not None
        self.own = [k for k, model in enumerate(self.models) if model.formula]
        is_part = np.array([each.predicts and not each.builds_on_others for each in own])
        has_varied = is_part & [bool(m.parameters.get("units", (0, 1))[1]) for m in self.models]
        # A model whose rewards have all been equal, as with a catalogue's first slots, is left out.
        self.is_blended = (has_varied if has_varied.any() else is_part).tolist()
        self._mixing = _mixing(self.models, self.asked, self.is_blended)
        if self._mixing is not None:
            arms = _MANY_ARMS if self.shares_weights else slots
            self._widening = _widening(self._mixing, own, self.own, arms)
        self._proposing = [k for k, settings in enumerate(own) if not settings.is_ours]
        self._bonus, self._spread = np.array([s.bonus_and_spread for s in own], "f").T[..., None]
        units = [model.parameters["units"] for model in self.models if "units" in model.parameters]
        self.units = max(units, key=lambda each: each[1] > 0, default=np.array([0.0, 1.0]))
        first = (m.parameters for m, s in zip(self.models, own, strict=True) if s != SHARED)
        self._limits = next((p["range"] for p in first if "range" in p), (-np.inf, np.inf))

    @property
    def reliance(self) -> np.ndarray:
        """`[K]`: each sub-agent's probability, plus its share of any blend's."""
        reliance = self.weights.copy()
        if self._mixing is not None:
            reliance[self.own] = self.weights @ self._mixing
        return reliance

    def blended(self, mean: np.ndarray, index: int) -> np.ndarray:
        """`[N]`, from `[N, K]` means: the part of model `index`'s that is blended from others."""
        return mean[:, self.own] @ (self._mixing[index] * np.array(self.is_blended)[self.own])

    def scores(self, xp: Namespace, inputs: Inputs) -> Scores:
        """`[B, K, C]` means and stds. A model with no slot for a candidate takes a shared one's."""
        count = xp.size(inputs.legal, 1)
        found = [part(xp, inputs) for _, part in self._parts]
        if inputs.slot is not None:
            found = self._among_candidates(xp, inputs, found)
        mean, std = found[0] if len(found) == 1 else (xp.concat(v, 1) for v in zip(*found))  # noqa: B905
        shape = [-1, len(self.own), count]
        mean, std = xp.reshape(mean, shape), xp.reshape(std, shape)
        if self._mixing is None:
            return mean, std
        return xp.matmul(self._mixing, mean), xp.matmul(self._widening, std)

    def preferences(self, xp: Namespace, inputs: Inputs, scored: Scores, noise: Array) -> Array:
        """`[B, K, C]` sampled scores, by which sub-agents rank; the means if `noise` is None."""
        found = scored[0]
        if noise is not None:
            found = scores.explored(*scored, self._bonus, self._spread, noise)
        if self._proposing:
            found = self._with_proposals(xp, inputs, scored[0], found, noise)
        return xp.where(inputs.legal[:, None], found, -np.inf)

    def decide(
        self, xp: Namespace, inputs: Inputs, floor: float, noise: Array, draws: Array
    ) -> Decision:
        """Explores, with `[B, K, C]` standard normal `noise` and `[3, B]` uniform `draws`."""
        proposals = xp.argmax(self.preferences(xp, inputs, self.scores(xp, inputs), noise), 2)
        return routing.decide(xp, proposals, self.weights, inputs.legal, floor, draws)

    def rank(
        self, xp: Namespace, inputs: Inputs, floor: float, noise: Array, draws: Array, top_k: int
    ) -> Decision:
        """`decide` for `[B, P]` places, with `[2 + C, B]` draws."""
        ranked = xp.largest(self.preferences(xp, inputs, self.scores(xp, inputs), noise), top_k)
        return routing.decide_ranking(xp, ranked, self.weights, inputs.legal, floor, draws)

    def best(self, xp: Namespace, inputs: Inputs, top_k: int = 1) -> Decision:
        """`[B, P]`: the ranking of a sub-agent whose first arm has the most weight behind it."""
        liked = self.preferences(xp, inputs, self.scores(xp, inputs), None)
        ranked = xp.argmax(liked, 2)[:, :, None] if top_k == 1 else xp.largest(liked, top_k)
        agent = routing.vote(xp, ranked[:, :, 0], self.weights)
        action = xp.take_each(ranked, agent)
        certain = xp.astype(action >= 0, xp.float32)
        return Decision(action, certain, agent[:, None] + 0 * action, action < 0)

    def predict(self, inputs: Inputs) -> np.ndarray:
        with blas.one_thread():
            return self.rewards(self.scores(arrays, inputs)[0])

    def rewards(self, mean: np.ndarray) -> np.ndarray:
        """`[B, C]` in the user's units, from the most trusted of `[B, K, C]` means; or 0."""
        if self.most_trusted is None:
            return np.zeros(mean[:, 0].shape)
        found = self.units[0] + self.units[1] * mean[:, self.most_trusted].astype(np.float64)
        return self._range[0] + (self._range[1] - self._range[0]) * found.clip(*self._limits)

    @cached_property
    def _parts(self) -> list[tuple[list[int], _Part]]:
        """Consecutive linear models are scored together, by one matrix product."""
        parts: list[tuple[list[int], _Part]] = []
        for stacks, run in itertools.groupby(
            self.own, lambda k: self.models[k].formula is scores.linear
        ):
            if stacks and self.slots:
                indices = list(run)
                known = scores.stacked([self._in_units(k) for k in indices], self.slots)
                parts.append(
                    (indices, functools.partial(_linear, known, len(indices) * self.slots))
                )
            else:
                parts += [([k], functools.partial(self._scores_of, k)) for k in run]
        return parts

    def _change_of_units(self, index: int) -> tuple[Any, float]:
        """The shift and the factor that bring one model's scores into the common units.

        A model whose rewards have not varied yet predicts the others' offset.
        """
        if self.models[index].builds_on_others:
            return 0.0, float(1 / (self.units[1] or 1))
        offset, scale = self.models[index].parameters.get("units", (0.0, 1.0))
        if not (scale and self.units[1]):
            return 0.0, 1.0
        shift = (offset + self._pending[index] - self.units[0]) / self.units[1]
        return np.float32(shift), float(scale / self.units[1])

    def _in_units(self, index: int) -> dict[str, np.ndarray]:
        known, (shift, factor) = self.models[index].parameters, self._change_of_units(index)
        weights = known["weights"] * factor
        weights[0] += shift
        return known | {"weights": weights, "roots": known["roots"] * factor}

    def _scores_of(self, index: int, xp: Namespace, inputs: Inputs) -> Any:
        model, (shift, factor) = self.models[index], self._change_of_units(index)
        if not (self.slots or model.shares_weights or model.builds_on_others):
            return None
        mean, std = model.formula(xp, model.parameters, inputs, self.slots)
        return mean * factor + shift, std * factor

    def _among_candidates(self, xp: Namespace, inputs: Inputs, found: list[Scores]) -> list[Scores]:
        """Turns scores for the slots into scores for the candidates."""
        parts = list(zip(self._parts, found, strict=True))
        fallback = next((own for (indices, _), own in parts if self._fallback in indices), None)
        slot = inputs.slot + 0 * xp.astype(inputs.legal, inputs.slot.dtype)
        listed: list[Any] = []
        for (indices, _), own in parts:
            model = self.models[indices[0]]
            if own is None or model.shares_weights or model.builds_on_others:
                listed.append(own or fallback)
                continue
            for place in range(len(indices)):
                at = xp.maximum(slot, 0) + place * self.slots
                pairs = zip(own, fallback or (0.0, 0.0), strict=True)
                listed.append([xp.where(slot < 0, b, xp.take_each(a, at)) for a, b in pairs])
        return listed

    def _with_proposals(
        self, xp: Namespace, inputs: Inputs, mean: Array, found: Array, noise: Array
    ) -> Array:
        """Adds the preferences of TF-Agents sub-agents, which each propose only one arm.

        That arm ranks first, and the others follow by their predicted rewards.
        """
        each = [found[:, k] for k in range(len(self.models))]
        slot = xp.arange(self.slots) if inputs.slot is None else inputs.slot
        for k in self._proposing:
            seed = None if noise is None else noise[0, k, 0]
            proposal = self.models[k].propose(xp, inputs, seed)
            is_proposed = xp.astype(slot, xp.int32) == proposal[:, None]
            each[k] = xp.where(is_proposed, np.inf, mean[:, self.most_trusted or 0])
        return xp.stack(each, 1)


def _mixing(models: Sequence[RewardModel], asked: np.ndarray, is_blended: Sequence[bool]) -> Any:
    """`[K, J]`: it turns the means, or the stds, of the J models that have a formula into all K.

    None if no model builds on the others. Until a blend has weights, they are equal.
    """
    if not any(builds := [model.builds_on_others for model in models]):
        return None
    fitted: Any = next((m.parameters["weights"] for m in models if isinstance(m, BlendModel)), [])
    weights = np.append(fitted[len(fitted) // 2 :], np.zeros(asked.max() + 1))[asked] * is_blended
    weights = weights if weights.any() else np.array(is_blended, float)
    mixing = np.eye(len(models)) + np.outer(builds, weights / (weights.sum() or 1))
    return np.float32(mixing[:, [bool(model.formula) for model in models]])


def _widening(
    mixing: np.ndarray, sub_agents: Sequence[SubAgent], scored: Sequence[int], arms: int
) -> np.ndarray:
    """`_mixing`, for the stds. A blend's also has the doubt about each arm's mean reward.

    As confidence bounds do, it shrinks with the root of the logarithm of the number of arms.
    """
    builds = np.array([each.builds_on_others for each in sub_agents])
    is_plain = [isinstance(sub_agents[k], ContextFree) for k in scored]
    factor = np.clip(np.sqrt(np.log(max(arms, 1)) / np.log(_MANY_ARMS)), _LEAST_WIDTH, 1)
    widened = (mixing + np.outer(builds, is_plain)) * np.where(builds, factor, 1)[:, None]
    return widened.astype(np.float32)


def _linear(known: scores.Parameters, arms: int, xp: Namespace, inputs: Inputs) -> Scores:
    return scores.linear(xp, known, inputs, arms)
