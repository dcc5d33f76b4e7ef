"""What a business asks of a bandit's decisions: a holdout, caps on arms' shares, and a budget."""

import dataclasses
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any

from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.arms.given import values as given_values
from mixture_agents.data.logs.holdouts import DEFAULT_ACTION, HOLDOUT
from mixture_agents.data.table_format import TableFormat, fold
from mixture_agents.data.tables import memory
from multi_component.errors import UserError

NAMES = ("control", "holdout", "caps", "costs", "budget")
_ROUNDING = 1e-9


@dataclasses.dataclass(frozen=True)
class Rules:
    """`Bandit` describes these. Arms are in the run's spelling."""

    control: str | None = None
    holdout: float | None = None
    caps: Mapping[str, float] = dataclasses.field(default_factory=dict)
    costs: Mapping[str, float] = dataclasses.field(default_factory=dict)
    budget: float | None = None

    def __bool__(self) -> bool:
        """Whether any rule is set that can change a decision."""
        return self.holdout is not None or self.are_paced

    @property
    def are_paced(self) -> bool:
        return bool(self.caps) or self.budget is not None

    @property
    def in_force(self) -> list[str]:
        binding = {"holdout": self.holdout, "caps": self.caps, "budget": self.budget is not None}
        return [name for name, binds in binding.items() if binds]

    def as_given(self, arms: Arms) -> dict[str, Any]:
        """The rules as a dict. Arms that the caller gave as numbers are numbers again."""
        control = self.control and next(iter(by_given({self.control: 0}, arms)))
        caps, costs = by_given(self.caps, arms), by_given(self.costs, arms)
        return vars(self) | {"control": control, "caps": caps, "costs": costs}

    def changed(self, given: Mapping[str, Any], arms: Arms, form: TableFormat) -> "Rules":
        """With a caller's values, each of which is checked. None removes a rule."""
        found: dict[str, Any] = {}
        for name, value in given.items():
            if name not in NAMES:
                raise UserError(f"There is no rule {name!r}; there are {', '.join(NAMES)}.")
            most = 1.0 if name in ("holdout", "caps") else math.inf
            if name in ("caps", "costs"):
                found[name] = _by_arm(name, {} if value is None else value, most, arms, form)
            elif name == "control":
                found[name] = None if value is None else _arm(name, value, arms, form)
            else:
                found[name] = None if value is None else _number(name, value, most)
        if found.get("holdout"):
            found["holdout"] = float(f"{found['holdout']:g}")  # As `policy_version` has it.
        elif found.get("holdout", 0) is None and self.holdout is not None:
            found["holdout"] = 0.0  # Rewards are still to come, and their rows have its columns.
        return dataclasses.replace(self, **found)

    def check(self, arms: Arms, floor: float | None, features: Collection[str]) -> None:
        """Refuses rules that cannot all hold, with those arms and a `floor` that the user set."""
        for name in features if self.holdout is not None else ():
            if fold(name) in (HOLDOUT, DEFAULT_ACTION):
                raise UserError(
                    f"The run has learnt {name!r} as a column of the context, and a holdout needs "
                    "that name for itself: start a new run."
                )
        if self.holdout and self.control in arms.retired:
            raise UserError(f"The control arm {self.control!r} is not among the arms to play.")
        if self.budget is not None:
            if not self.costs:
                raise UserError("A budget needs costs: give one for each arm.")
            for arm in (arm for arm in arms.playable if arm not in self.costs):
                raise UserError(f"A budget needs each arm's cost, and costs has none for {arm!r}.")
        if not self.are_paced or not arms.playable:
            return
        if (total := sum(self.caps.get(arm, 1.0) for arm in arms.playable)) < 1 - _ROUNDING:
            raise UserError(
                f"The caps add up to {total:g}, and some arm has to be played: raise one."
            )
        due, why = self._due(arms, floor), "the holdout and the exploration floor"
        why = why if self.holdout and floor else "the exploration floor" if floor else "the holdout"
        for arm in (arm for arm in due if due[arm] > self.caps.get(arm, 1) + _ROUNDING):
            raise UserError(
                f"The cap on {arm!r} is {self.caps[arm]:g}, but it gets {due[arm]:.3g} of the "
                f"decisions by {why}."
            )
        if self.budget is not None:
            least = self.least_cost(arms, floor)
            if least > self.budget * (1 + _ROUNDING):
                causes = ["the caps"] * bool(self.caps) + [why] * bool(self.holdout or floor)
                given = f", given {' and '.join(causes)}" * bool(causes)
                raise UserError(
                    f"The budget is {self.budget:g}, but a decision costs at least {least:.6g} on "
                    f"average{given}."
                )

    def least_cost(self, arms: Arms, floor: float | None) -> float:
        """The mean cost if the cheapest arms get all the decisions that they may."""
        dearest, shares = max(self.costs.values()), self._due(arms, floor)
        left = 1 - sum(shares.values())
        for arm in sorted(shares, key=lambda arm: self.costs.get(arm, dearest)):
            more = max(min(left, self.caps.get(arm, 1.0) - shares[arm]), 0.0)
            shares[arm], left = shares[arm] + more, left - more
        spent = sum(share * self.costs.get(arm, dearest) for arm, share in shares.items())
        return spent + left * min(self.costs.values())

    def _due(self, arms: Arms, floor: float | None) -> dict[str, float]:
        """The share of the decisions that each arm gets from the floor and the holdout."""
        held = self.holdout or 0.0
        due = dict.fromkeys(arms.playable, (1 - held) * (floor or 0) / (len(arms.playable) or 1))
        if self.control in due:
            due[self.control] += held
        return due


def by_given(values: Mapping[str, float], arms: Arms) -> dict[Any, float]:
    names = given_values(list(values), arms.number_type).tolist()
    return dict(zip(names, values.values(), strict=True))


def _by_arm(rule: str, given: Any, most: float, arms: Arms, form: TableFormat) -> dict[str, float]:
    if not isinstance(given, Mapping):
        raise UserError(f"{rule} must map arms to numbers; got {given!r:.80}.")
    found: dict[str, float] = {}
    for key, value in given.items():
        if (arm := _arm(rule, key, arms, form)) in found:
            raise UserError(f"{rule} names the arm {arm!r} twice.")
        found[arm] = _number(f"{rule}[{key!r}]", value, most)
    return found


def _arm(rule: str, given: Any, arms: Arms, form: TableFormat) -> str:
    """Returns the run's spelling of an arm that a rule names, and refuses an unknown one.

    A run with no arms of its own takes any name, since its requests list their candidates.
    """
    if (row := arms.indices([name := memory.arm_name(given)], form)[0]) >= 0:
        return arms.names[row]
    if arms.playable:
        shown = ", ".join(map(repr, arms.playable[:10])) + ", ..." * (len(arms.playable) > 10)
        raise UserError(f"{rule} names {name!r:.80}, which is no arm; the arms are {shown}.")
    return name


def _number(name: str, value: Any, most: float) -> float:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_real or not 0 <= value <= most or not value < 1e300:
        span = "from 0 to 1" if most == 1 else "of 0 or more"
        raise UserError(f"{name} must be a number {span}; got {value!r:.80}.")
    return float(value)
