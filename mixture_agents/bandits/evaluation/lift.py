"""A run's lift as its owner reads it: per decision, as a percentage, in total and in a sentence."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mixture_agents.bandits.arms import given
from mixture_agents.bandits.evaluation.text import signed
from mixture_agents.bandits.learning import lifts, sequences
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.lifts import Bounds, Lifts
from mixture_agents.data.tables import memory
from multi_component.errors import UserError
from multi_component.harness.summaries import format_value

HOLDOUT, BEST_ARM, ARM = "holdout", "best_arm", "arm"
ENDS = ("value", "low", "high")


def of(learner: Learner, over: Any = None, tallied: Lifts | None = None) -> dict[str, Any]:
    """Computes `Bandit.lift`, from `tallied` if it is given and else from the run's rows."""
    tallied, arms, held = tallied or learner.lifts, learner.arms, 0.0
    if over is None and (learner.rules.holdout or tallied.holdout):
        kind, bounds, sizes_match = HOLDOUT, Bounds(), True
        if tallied.holdout:
            sums, bounds = tallied.holdout.sums(), lifts.over_holdout(tallied.holdout)
            sizes_match = not sequences.are_sizes_wrong(*sums)
            held = sums[1, :, sequences.COUNT].sum()
    else:
        kind, slots = _rivals(learner, learner.rules.control if over is None else over)
        bounds, sizes_match = (
            lifts.over_arms(tallied.arms, slots) if tallied.arms else Bounds(),
            True,
        )
        bounds = bounds._replace(slot=slots[0]) if kind == ARM else bounds
    ends = dict(zip(ENDS, map(float, bounds[:3]), strict=True))
    names = given.values(arms.slots, arms.number_type).tolist()
    found = ends | {
        "relative": _relative(bounds),
        "total": {key: end * float(bounds.decisions or 1) for key, end in ends.items()},
        "over": kind,
        "arm": None if bounds.slot is None else names[bounds.slot],
        "baseline_reward": float(bounds.baseline),
        "decisions": round(bounds.decisions),
        "holdout_decisions": round(held),
        "sizes_match": sizes_match,
    }
    is_real = kind == HOLDOUT or tallied.are_own
    warnings = list(_warnings(found, learner, tallied))
    return found | {"headline": _headline(found, is_real), "warnings": warnings}


def can_be_measured(learner: Learner) -> bool:
    has_arms = learner.lifts.arms is not None and not learner.mixture.shares_weights
    return bool(learner.rules.holdout or learner.lifts.holdout) or has_arms


def for_json(found: Any) -> Any:
    """With null for a value that is unknown, and for an end that is infinite."""
    if isinstance(found, dict):
        return {key: for_json(value) for key, value in found.items()}
    return None if isinstance(found, float) and not math.isfinite(found) else found


def rival(found: dict[str, Any]) -> str:
    if found["over"] == HOLDOUT:
        return "the holdout"
    if found["over"] == ARM:
        return f"always playing {found['arm']!r}"
    return "the best single arm" + f" ({found['arm']!r})" * (found["arm"] is not None)


def _rivals(learner: Learner, over: Any) -> tuple[str, np.ndarray]:
    arms = learner.arms
    if learner.mixture.shares_weights:
        raise UserError("With a catalogue or candidates, only a holdout can measure the lift.")
    name = BEST_ARM if over is None else memory.arm_name(over)
    if over is not None and (row := arms.indices([name], learner.settings.form)[0]) >= 0:
        return ARM, arms.slots_of([arms.names[row]])
    if name != BEST_ARM:
        raise UserError(f"The lift is over an arm, or over {BEST_ARM!r}; {name!r:.80} is neither.")
    return BEST_ARM, lifts.live_slots(arms)


def _relative(bounds: Bounds) -> dict[str, float] | None:
    """The lift and its interval as shares of the baseline; None unless that is positive.

    The baseline is uncertain too, so for each end it is moved by its share of the error.
    """
    if not bounds.baseline > 0:
        return None
    found = {}
    for key, end in zip(ENDS, map(float, bounds[:3]), strict=True):
        baseline = float(bounds.baseline + bounds.of_baseline * (bounds.value - end))
        found[key] = end / baseline if 0 < baseline < math.inf else math.copysign(math.inf, end)
    return found | {"value": float(bounds.value / bounds.baseline)}


def _headline(found: dict[str, Any], is_real: bool) -> str:
    """What was gained, over what, and how surely."""
    over, total, count = rival(found), found["total"], f"{found['decisions']:,} decisions"
    if not found["sizes_match"]:
        return "The lift over the holdout cannot be trusted: the two groups' sizes are wrong."
    if not math.isfinite(found["low"] + found["high"]):
        return f"Too few rewards have come, or differed, to measure a lift over {over}."
    if (relative := found["relative"]) and 0.002 < relative["high"] - relative["low"] < math.inf:
        value, low, high = (f"{end:+.1%}" for end in relative.values())
    else:
        value, low, high = (signed(found[key]) for key in ENDS)
    each = f"{value} a decision (95% interval {low} to {high})"
    if found["low"] <= 0 <= found["high"]:
        return f"No gain or loss over {over} is proven in {count}: the lift is {each}."
    who = "The bandit has earned" if is_real else "The policy would have earned"
    amount = abs(total["value"])
    shown = f"{amount:,.0f}" if 100 <= amount < 1e15 else format_value(amount)
    return f"{who} {shown} {'more' if found['low'] > 0 else 'less'} than {over} in {count}: {each}."


def _warnings(found: dict[str, Any], learner: Learner, tallied: Lifts) -> Iterator[str]:
    if tallied.unplaced:
        yield lifts.UNPLACED.format(tallied.unplaced)
    if found["over"] != HOLDOUT:
        if learner.steps and tallied.arms is None:
            yield (
                "No row counts so far: rankings, rows with no propensity, and those that an "
                "earlier release learnt give no such lift."
            )
        return
    if not found["sizes_match"]:
        yield (
            f"The holdout has {found['holdout_decisions']:,} decisions to the bandit's "
            f"{found['decisions']:,}, which is not its share. Rows of one group are being lost, as "
            "when only those with a reward are learnt, or one group's units come back more often."
        )
    if learner.rules.holdout == 1:
        yield "Every unit is in the holdout, so the bandit only watches. Lower it for a lift."
    if tallied.ungrouped:
        yield (
            f"{tallied.ungrouped:,} decisions are in neither group: their rows had no `holdout`, "
            "or could not play the control arm."
        )
    if tallied.without_unit and learner.settings.unit:
        yield (
            f"{tallied.without_unit:,} decisions had no {learner.settings.unit!r}, so each was "
            "assigned at random, and counts as a unit of its own."
        )
