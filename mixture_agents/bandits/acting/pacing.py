"""Keeps decisions within the caps and the budget, and gives a scarce arm to those who gain most.

Each limit has a price, its Lagrange multiplier, which the sub-agents take off their scores. It is
found by dual descent as decisions are made (Balseiro, Lu and Mirrokni, arXiv:2011.10124). Each also
has a token bucket: an arm that would overdraw one is left to the exploration floor.

Both depend on earlier decisions alone, so a propensity is exact.
"""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mixture_agents.bandits.acting.rules import Rules, by_given
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture import routing
from mixture_agents.mixture.routing import Decision

_BUCKET = 24.0  # Plays of a capped arm, or of the dearest, that can be saved up.
# The prices aim to leave this share of each allowance unspent, up to half a bucket.
_RESERVE = 0.005
_HORIZON, _MEMORY = 200, 256  # Decisions: to make up the reserve in, and to scale a gradient by.
_STEP, _EARLY_STEPS = 0.015, 16.0  # The step size for a price's logarithm. Early steps are larger.
_LEAST_PRICE, _MOST_PRICE = 1e-3, 1e6  # In the rewards' standard deviations.
# What a floor that the bandit sets itself may take of a cap, and of the budget that is to spare.
_EXPLORED_OF_CAP, _EXPLORED_OF_BUDGET = 0.5, 0.02
_ROUNDING = 1e-9


class Usage(NamedTuple):
    """What a play of each of C candidates takes of J limits, and the most that it is explored."""

    amounts: np.ndarray  # `[..., C, J]`, from 0 to 1.
    most_explored: np.ndarray  # `[..., C]`.

    def take(self, index: Any) -> "Usage":
        return Usage(self.amounts[index], self.most_explored[index])


class Pacer:
    """The limits are the caps in order, and then any budget. Any thread may use it.

    Args:
      rules: Their caps, costs and budget.
      stored: What `get_state` gave. It is kept only if it was for the same limits.
    """

    def __init__(self, rules: Rules, stored: dict[str, Any] | None = None) -> None:
        self._rules, self._lock = rules, threading.Lock()
        self._cheapest = min(rules.costs.values(), default=0.0)
        self._span = max(rules.costs.values(), default=0.0) - self._cheapest or 1.0
        budget = [] if rules.budget is None else [(rules.budget - self._cheapest) / self._span]
        self._allowance = np.array([*rules.caps.values(), *budget])
        self._is_cap = np.arange(len(self._allowance)) < len(rules.caps)
        self._key = _limits(rules)
        is_same = stored is not None and stored["limits"] == self._key
        self._decisions = stored["decisions"] if stored and is_same else 0
        # For each limit: the credit, the price's logarithm, its squared gradient, and all use.
        sums = stored["sums"] if stored and is_same else np.zeros((4, len(self._allowance)))
        self._credit, self._log_price, self._noise, self._used = np.array(sums, float)

    def under(self, rules: Rules) -> "Pacer":
        """Returns this pacer if the rules have the same limits, and otherwise a new one."""
        return self if rules is self._rules or _limits(rules) == self._key else Pacer(rules)

    def renew_lock(self) -> None:
        """Replaces the lock after a fork, when another thread may have been holding it."""
        self._lock = threading.Lock()

    def get_state(self) -> dict[str, Any]:
        with self._lock:
            sums = np.array([self._credit, self._log_price, self._noise, self._used])
            return {"limits": self._key, "decisions": self._decisions, "sums": sums.tolist()}

    def spent(self, arms: Arms) -> dict[str, Any]:
        """Since the limits were set: the `decisions`, capped arms' `shares`, the mean `cost`."""
        with self._lock:
            decisions, means = self._decisions, (self._used / (self._decisions or 1)).tolist()
        has_cost = decisions and self._rules.budget is not None
        return {
            "decisions": decisions,
            "shares": by_given(dict(zip(self._rules.caps, means, strict=False)), arms),
            "cost": self._cheapest + self._span * means[-1] if has_cost else None,
        }

    def usage(self, ids: Sequence[str], arms: Arms, floor: float | None) -> Usage | None:
        """How much of each limit each arm would use, or None if there is no limit.

        An arm with no cost is taken to be the dearest. `floor` is one that the user has set.
        """
        if not self._rules.are_paced:
            return None
        rules, names = self._rules, np.asarray(ids, object)
        amounts = np.zeros((len(ids), len(self._allowance)))
        amounts[:, self._is_cap] = names[:, None] == np.array(list(rules.caps), object)
        most = np.where(amounts > 0, self._allowance, 2.0).min(1, initial=2.0)
        most *= _EXPLORED_OF_CAP if floor is None else 1
        if rules.budget is not None:
            dearest = max(rules.costs.values())
            extra = np.array([rules.costs.get(arm, dearest) for arm in ids]) - self._cheapest
            amounts[:, -1] = extra / self._span
            if floor is None:
                spare = _EXPLORED_OF_BUDGET * max(rules.budget - rules.least_cost(arms, None), 0)
                each = np.full(len(ids), np.inf)
                np.divide(spare / len(rules.costs), extra, out=each, where=extra > 0)
                most = np.minimum(most, each)
        return Usage(amounts, most)

    def decide(
        self,
        liked: np.ndarray,
        weights: np.ndarray,
        legal: np.ndarray,
        usage: Usage,
        floor: float,
        draws: np.ndarray | None,
    ) -> Decision:
        """One decision, which is greedy with no `draws`.

        Args:
          liked: `[K, C]`, the sub-agents' preferences.
          weights: `[K]`, their probabilities.
          legal: `[C]`.
          usage: The candidates'.
          floor: The probability of a random arm, less what the limits cannot afford.
          draws: Two uniform ones.
        """
        with self._lock:
            priced = liked - usage.amounts @ (_LEAST_PRICE * np.expm1(self._log_price))
            proposals = np.where(self._allowed(legal, usage.amounts), priced, -np.inf).argmax(1)
            explored = legal * np.minimum(floor / legal.sum(), usage.most_explored)
            if draws is None:
                agent, explored = routing.vote(xp, proposals[None], weights)[0], 0 * explored
                found = Decision(proposals[agent], np.float64(1), agent, False)
            else:
                found = _drawn(proposals, weights, explored, draws)
            wanted = (1 - explored.sum()) * weights @ usage.amounts[priced.argmax(1)]
            self._charge(usage.amounts[found.action], wanted + explored @ usage.amounts)
        return found

    def charge(self, amounts: np.ndarray) -> None:
        """Counts a decision that the pacer did not make, such as one for the holdout."""
        with self._lock:
            self._charge(amounts, amounts)

    def _allowed(self, legal: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        """Which legal arms fit the limits. If none does, those that come nearest.

        A cap may be passed by less than one play.
        """
        credit = self._credit + self._allowance
        short = np.where(self._is_cap, 2 * _ROUNDING - credit, amounts - credit) * (amounts > 0)
        short = np.maximum(short - _ROUNDING, 0)
        for part in (short[:, self._is_cap].sum(1), short[:, ~self._is_cap].sum(1)):
            legal = legal & (part <= part[legal].min())
        return legal

    def _charge(self, used: np.ndarray, wanted: np.ndarray) -> None:
        """Spends what was `used`, and moves the prices.

        The prices follow what the sub-agents `wanted`, whether or not the buckets allowed it.
        """
        self._decisions += 1
        self._used = self._used + used
        self._credit = np.minimum(self._credit + self._allowance - used, _BUCKET)
        reserve = np.minimum(_RESERVE * self._decisions * self._allowance, _BUCKET / 2)
        gradient = wanted - self._allowance - (self._credit - reserve) / _HORIZON
        self._noise = self._noise + (gradient**2 - self._noise) / min(self._decisions, _MEMORY)
        step = _STEP + _EARLY_STEPS / (self._decisions + _EARLY_STEPS)
        moved = self._log_price + step * gradient / np.sqrt(self._noise + _ROUNDING**2)
        self._log_price = np.minimum(np.maximum(moved, 0), np.log(_MOST_PRICE / _LEAST_PRICE))


def _limits(rules: Rules) -> list[Any]:
    """The caps, the costs and the budget, in the form that they have when read from JSON."""
    return [list(map(list, rules.caps.items())), dict(rules.costs), rules.budget]


def _drawn(
    proposals: np.ndarray, weights: np.ndarray, explored: np.ndarray, draws: np.ndarray
) -> Decision:
    """`routing.decide`, for a floor that gives each arm its own probability."""
    agent, edges = routing.draw(xp, weights[None], draws[:1])[0], explored.cumsum()
    is_explored = draws[1] < edges[-1]
    action = (edges > draws[1]).argmax() if is_explored else proposals[agent]
    chance = (1 - edges[-1]) * (weights @ (proposals == action)) + explored[action]
    return Decision(action, np.minimum(chance, 1), agent, is_explored)
