"""The mixers, which learn how often to draw each of K sub-agents.

A mixer holds only its settings. Its state is a mapping of arrays, which pure functions turn into
the next one. A `Bandit` keeps that in NumPy, and a `MixtureAgent` in variables of the same names.
"""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from mixture_agents.mixture import duels, prediction_errors
from mixture_agents.mixture.arrays import Array, Namespace
from multi_component.errors import UserError

State = Mapping[str, Array]
LEAST_PROBABILITY = 1e-6  # Importance weights divide by probabilities; this keeps them finite.
FIRST_TRIAL, LATER_TRIALS, LONGEST_REST = 2048.0, 512.0, 65536.0  # In decisions.
_RARELY = 0.02
# A sub-agent that learns only from its own rows cannot improve unless it is given some.
_NEED_SHARING, _NEED_ALONE = 1.0, 4.0
# With this power, rewards outweigh any predictions at a difference of about 1.3 standard errors.
_DUEL_POWER = 5.0
# A log prior. A blend is seldom much worse than its best part, and a part often leads by chance.
_HEAD_START = 6.0
_NOISE_MEMORY = 20_000.0  # In decisions.
_RECENTRE_BEYOND, _LOWEST_AGGREGATE = 1e6, -1e30


class Roles(NamedTuple):
    """For each sub-agent: whether it is off-policy, predicts rewards, and is costly to ask.

    `idle` indexes those that have no input yet, and `relied_on` those that a blend needs awake.
    `blends` indexes those that build on the others' predictions.
    """

    off_policy: Sequence[bool]
    predicts: Sequence[bool]
    costly: Sequence[bool]
    idle: Sequence[int] = ()
    relied_on: Sequence[int] = ()
    blends: Sequence[int] = ()


class Feedback(NamedTuple):
    """N decisions, in float64. Those of weight 0 have reward 0.

    Attributes:
      reward: `[N]`.
      weight: `[N]`.
      chosen: `[N, K]`, 1 for the sub-agent that made the decision; none if the floor did.
      proposed: `[N, K]`, 1 for each sub-agent that proposed the played action.
      probabilities: `[N, K]`, the mixture when the decision was made.
      propensity: `[N]`, the probability of the played action.
      rows: For a mixer of the user's own: the contexts, the actions, the sub-agents drawn, and
        where the floor decided, which is None for a log.
    """

    reward: Array
    weight: Array
    chosen: Array
    proposed: Array
    probabilities: Array
    propensity: Array
    rows: Array = None

    @classmethod
    def of_log(cls, reward: Array, weight: Array, proposed: Array, propensity: Array) -> "Feedback":
        """Feedback from a log, in which no sub-agent was drawn.

        Each sub-agent that proposes the logged action is credited with the weight `1 / propensity`.
        """
        chosen = proposed / propensity[:, None]
        return cls(reward, weight, chosen, proposed, 0 * proposed + 1, propensity)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixer:
    """For each batch: `compare` the predictions while the rows are new, and then `update`."""

    gin_name: ClassVar[str]
    is_ours: ClassVar[bool] = True
    share_rows: bool = False
    exploration_floor: float = 0.0

    @property
    def title(self) -> str:
        """The name of its TF-Agents class."""
        return self.gin_name.removeprefix("Routed")

    def initial(self, roles: Roles) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def probabilities(self, xp: Namespace, state: State) -> Array:
        """`[K]` float32."""
        return state["probabilities"]

    def may_rest(self, roles: Roles) -> np.ndarray:
        """`[K]`: which sub-agents are neither asked nor trained while their probability is 0."""
        return np.zeros(len(roles.costly), bool)

    def compare(
        self, xp: Namespace, roles: Roles, state: State, *predictions_and_rewards: Array
    ) -> State:
        """Judges the sub-agents' predictions. This default ignores them.

        The last arguments are the last four of `prediction_errors.squared_errors`.
        """
        return state

    def update(self, xp: Namespace, roles: Roles, state: State, batch: Feedback) -> State:
        return state


@dataclasses.dataclass(frozen=True, kw_only=True)
class StaticMixer(Mixer):
    gin_name = "RoutedStaticMixtureAgent"
    mixture_distribution: Sequence[float]

    def initial(self, roles: Roles) -> dict[str, np.ndarray]:
        given, count = np.array(self.mixture_distribution, np.float32), len(roles.costly)
        if np.size(given) > count:
            raise UserError(f"Got {count} sub-agents and {np.size(given)} probabilities.")
        return {"probabilities": np.pad(given / given.sum(), (0, count - np.size(given)))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Exp3Mixer(Mixer):
    """Exp3 (Auer et al. 2002): `softmax(reward_aggregates / inverse_temperature)`."""

    gin_name = "RoutedExp3MixtureAgent"
    forgetting: float = 0.999
    max_inverse_temperature: float = 1000.0

    def __post_init__(self) -> None:
        if not 0 <= self.forgetting <= 1 or not self.max_inverse_temperature > 0:
            raise UserError("forgetting must be in [0, 1], and max_inverse_temperature above 0.")

    def initial(self, roles: Roles) -> dict[str, np.ndarray]:
        sums = np.zeros(len(roles.costly), np.float32)
        return {"reward_aggregates": sums, "inverse_temperature": np.zeros((), np.float32)}

    def logits(self, xp: Namespace, state: State) -> Array:
        sums, divisor = state["reward_aggregates"], state["inverse_temperature"]
        return xp.where(divisor > 0, (sums - xp.max(sums, 0)) / xp.maximum(divisor, 1e-6), 0.0)

    def probabilities(self, xp: Namespace, state: State) -> Array:
        return _softmax(xp, self.logits(xp, state))

    def update(self, xp: Namespace, roles: Roles, state: State, batch: Feedback) -> State:
        """`S_k = forgetting * (S_k + 1 - sum of (1 - reward) / p_k over the rows that k chose)`.

        Only differences matter, so the sums are moved back to 0 before float32 would blur them.
        """
        losses = (batch.weight * (1 - batch.reward))[:, None] * batch.chosen / batch.probabilities
        sums = xp.astype(state["reward_aggregates"], xp.float64) + 1 - xp.sum(losses, 0)
        best = xp.max(sums := self.forgetting * sums, 0)
        sums = xp.where(abs(best) > _RECENTRE_BEYOND, sums - best, sums)
        seen = xp.square(state["inverse_temperature"])
        seen = seen + xp.sum(xp.astype(batch.weight, xp.float32), 0)
        return {
            "reward_aggregates": xp.astype(xp.maximum(sums, _LOWEST_AGGREGATE), xp.float32),
            "inverse_temperature": xp.minimum(xp.sqrt(seen), float(self.max_inverse_temperature)),
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdaptiveMixer(Mixer):
    """Draws each sub-agent about as often as `duels` find it likely to be the best one now."""

    gin_name = "AdaptiveMixtureAgent"
    share_rows: bool = True

    def initial(self, roles: Roles) -> dict[str, np.ndarray]:
        count = len(roles.costly)
        return {
            "moments": np.zeros([len(duels.MEMORIES), count, count, 4]),
            "decisions": np.zeros(()),
            "origin": np.zeros(()),
            "probabilities": np.full(count, 1 / count, np.float32),
        }

    def update(self, xp: Namespace, roles: Roles, state: State, batch: Feedback) -> State:
        state = self._duelled(xp, state, batch)
        probabilities = self._exploring(
            xp, roles, state, duels.win_probabilities(xp, state["moments"])
        )
        return {**state, "probabilities": xp.astype(probabilities, xp.float32)}

    def _duelled(self, xp: Namespace, state: State, batch: Feedback) -> State:
        before, added = state["decisions"], xp.sum(xp.sign(batch.weight), 0)
        # Measured from the first reward seen, so that a large offset costs no precision.
        first = xp.take(batch.reward, xp.argmax(batch.weight, 0), 0)
        origin = xp.where(before > 0, state["origin"], first)
        # An action is played more when others propose it too. This weight undoes that, and
        # unlike 1 / propensity it is at most about 1.
        credit = batch.proposed * batch.probabilities * (batch.weight / batch.propensity)[:, None]
        is_asked = (batch.probabilities > LEAST_PROBABILITY) & (state["probabilities"] > 0)
        asked = xp.astype(is_asked, xp.float64)
        proposed = xp.maximum(batch.proposed, 1 - asked)
        moments = duels.fading(xp, before, added)[:, None, None, None] * state["moments"]
        moments = moments + duels.moments(xp, batch.reward - origin, credit * asked, proposed)
        return {**state, "moments": moments, "decisions": before + added, "origin": origin}

    def _exploring(self, xp: Namespace, roles: Roles, state: State, best: Array) -> Array:
        need = np.where(np.array(roles.off_policy) & self.share_rows, _NEED_SHARING, _NEED_ALONE)
        return duels.with_exploration(xp, best, need, state["decisions"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictiveMixer(AdaptiveMixer):
    """Also weighs `prediction_errors`, and rests a costly sub-agent while it is rarely drawn."""

    gin_name = "PredictiveMixtureAgent"

    def initial(self, roles: Roles) -> dict[str, np.ndarray]:
        count, models = len(roles.costly), sum(roles.predicts)
        return super().initial(roles) | {
            "log_weights": np.zeros([models, models, len(prediction_errors.SCALES)]),
            "noise": np.zeros(2),  # The leader's faded squared errors, and their weight.
            "usage": np.zeros(count),
            "rest_until": np.zeros(count),
        }

    def may_rest(self, roles: Roles) -> np.ndarray:
        return np.array(roles.costly) & (not all(roles.costly)) | ~_is_busy(roles)

    def compare(
        self, xp: Namespace, roles: Roles, state: State, *predictions_and_rewards: Array
    ) -> State:
        *rest, weight = predictions_and_rewards
        decisions, log_weights = state["decisions"], state["log_weights"]
        weight = weight * xp.sign(decisions)  # At first no model knows even the rewards' scale.
        errors = prediction_errors.squared_errors(xp, *rest, weight=weight)  # type: ignore[misc]
        asked = xp.take(state["probabilities"] > 0, np.flatnonzero(roles.predicts), 0)
        asked = (asked[:, None] & asked)[..., None]
        leader = prediction_errors.of_leader(xp, errors, log_weights, asked)
        added = xp.sum(xp.sign(weight), 0)
        kept = xp.minimum(xp.exp(-added / _NOISE_MEMORY), duels.fading_by_age(xp, decisions, added))
        noise = kept * state["noise"] + xp.stack([leader, xp.sum(weight, 0)], 0)
        excess, variance = (
            xp.where(asked, errors - leader, 0.0),
            duels.divide(xp, noise[0], noise[1]),
        )
        log_weights = prediction_errors.updated(xp, log_weights, excess, variance)
        return {**state, "log_weights": log_weights, "noise": noise}

    def update(self, xp: Namespace, roles: Roles, state: State, batch: Feedback) -> State:
        before, state = state["decisions"], self._duelled(xp, state, batch)
        best, decisions = duels.win_probabilities(xp, state["moments"]), state["decisions"]
        if sum(roles.predicts) > 1:
            placement = np.eye(len(roles.predicts))[:, np.array(roles.predicts)]
            by_model = xp.sum(xp.max(state["log_weights"], (1, 2)) * placement, 1)
            by_model -= np.where(_is_busy(roles), 0, np.inf)
            by_model += _HEAD_START * np.isin(range(len(roles.costly)), roles.blends)
            best = _softmax(xp, _DUEL_POWER * xp.log(best) + by_model)
        kept = duels.fading_by_age(xp, before, decisions - before)
        usage = kept * state["usage"] + (1 - kept) * best
        spared = [*roles.idle, *roles.relied_on]
        stays = ~self.may_rest(roles) | np.isin(range(len(roles.costly)), spared)
        needed = xp.maximum(usage, best) + 1.0 * stays
        until = rest_until(xp, state["rest_until"], decisions, needed)
        shares = xp.where(
            (decisions >= until) & _is_busy(roles), self._exploring(xp, roles, state, best), 0.0
        )
        probabilities = xp.astype(shares / xp.sum(shares, 0), xp.float32)
        return {**state, "usage": usage, "rest_until": until, "probabilities": probabilities}


MIXERS = (StaticMixer, Exp3Mixer, AdaptiveMixer, PredictiveMixer)


def distinct_names(given: Sequence[str]) -> tuple[str, ...]:
    """A repeated name gets `_2`, `_3` and so on."""
    names: list[str] = []
    for name in given:
        numbered = (f"{name}_{n}" for n in itertools.count(2))
        free = (other for other in numbered if other not in (*given, *names))
        names.append(next(free) if name in names else name)
    return tuple(names)


def rest_until(xp: Namespace, before: Array, decisions: Array, usage: Array) -> Array:
    """`[K]`: the number of decisions up to which each sub-agent rests, given that of `before`.

    One whose `usage` is small at the end of a trial rests until the run has doubled in length.
    """
    tried = decisions >= xp.maximum(before + LATER_TRIALS, FIRST_TRIAL)
    again = decisions + xp.minimum(decisions, LONGEST_REST)
    return xp.where(tried & (usage < _RARELY), again, before)


def _is_busy(roles: Roles) -> np.ndarray:
    return np.array([index not in roles.idle for index in range(len(roles.costly))])


def _softmax(xp: Namespace, logits: Array) -> Array:
    odds = xp.exp(logits - xp.max(logits, 0))
    return odds / xp.sum(odds, 0)
