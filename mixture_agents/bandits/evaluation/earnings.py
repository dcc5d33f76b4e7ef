"""The parts of a run's report that its owner shows: what was gained, and the rules. All is HTML."""

import html
from typing import Any

import numpy as np

from mixture_agents.bandits.acting.rules import Rules
from mixture_agents.bandits.evaluation import lift
from mixture_agents.bandits.learning import lifts
from mixture_agents.bandits.learning.learner import Learner
from multi_component.harness import drawing
from multi_component.harness.summaries import format_value

_SETTLED = 0.15  # The share of the decisions after which a band sets the plot's range.


def lead(found: dict[str, Any]) -> str:
    """The box that opens the report, with the headline and the warnings of `lift.of`."""
    kind = "ship" if found["low"] > 0 else "keep" if found["high"] < 0 else "undecided"
    warnings = "".join(f"<li>{html.escape(line)}</li>" for line in found["warnings"])
    headline = f"<p><strong>{html.escape(found['headline'])}</strong></p>"
    kind = kind if found["sizes_match"] else "undecided"
    return f'<div class="lead {kind}">{headline}<ul>{warnings}</ul></div>'


def over_time(learner: Learner, found: dict[str, Any]) -> str:
    """The lift as it would have been read at each time."""
    tally = learner.lifts.holdout if found["over"] == lift.HOLDOUT else learner.lifts.arms
    if tally is None:
        return ""
    if found["over"] == lift.ARM:  # The curve is kept for the best arm alone.
        found = lift.of(learner, lift.BEST_ARM)
    now = lifts.decisions_in(tally), *(found[end] for end in lift.ENDS)
    points = np.vstack([tally.curve[tally.curve[:, 0] < now[0]], now])
    if not len(points := points[np.isfinite(points).all(axis=1)]):
        return ""
    count, value, low, high = points.T

    def draw(axes: Any) -> dict[str, Any]:
        axes.fill_between(count, low, high, alpha=0.25, linewidth=0)
        axes.plot(count, value)
        axes.errorbar(
            count[-1], value[-1], [[value[-1] - low[-1]], [high[-1] - value[-1]]], fmt="oC0"
        )
        axes.axhline(0, color="#555", linewidth=0.8)
        settled = count >= _SETTLED * count[-1]
        bottom, top = min(0, low[settled].min()), max(0, high[settled].max())
        if top > bottom:
            axes.set_ylim(bottom - (top - bottom) / 20, top + (top - bottom) / 20)
        return {}

    title = f"Lift per decision over {lift.rival(found)}, with a 95% band that holds at all times"
    return drawing.plot(title, draw, "decisions")


def kept_to(rules: Rules, spent: dict[str, Any], found: dict[str, Any] | None) -> str:
    """Each rule beside what has come of it. `spent` is as `Pacer.spent` gives it."""
    rows, is_known = [], spent["decisions"] > 0
    if rules.holdout and found:
        held, arm = (
            found["holdout_decisions"],
            repr(rules.control) if rules.control else "its default",
        )
        share = f"{held / (held + found['decisions']):.1%}" if held else ""
        rows.append([f"The holdout gets {arm}", f"{rules.holdout:.1%} of units", share])
    for (arm, cap), used in zip(rules.caps.items(), spent["shares"].values(), strict=True):
        rows.append([f"The share of {arm!r}", f"at most {cap:.1%}", f"{used:.1%}" * is_known])
    if rules.budget is not None:
        cost = format_value(spent["cost"]) if is_known else ""
        rows.append(["The mean cost", f"at most {format_value(rules.budget)}", cost])
    table = drawing.table(["Rule", "Set to", "Of the decisions so far"], rows)
    return drawing.captioned("The holdout, the caps and the budget", table) if rows else ""
