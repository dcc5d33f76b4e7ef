"""The overview of a run, and the page of a verdict."""

import html
from typing import Any

import numpy as np

from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.evaluation import earnings, lift, sections, text
from mixture_agents.bandits.evaluation.counterfactual import requests_of
from mixture_agents.bandits.evaluation.evaluation import BASELINE, Evaluation
from mixture_agents.bandits.learning import units
from mixture_agents.bandits.learning.history import OVER_LOGGED, OVER_UNIFORM
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.data.columns import Table
from multi_component.harness import drawing

SAMPLE_ROWS = 1000


def overview(
    learner: Learner, sample: tuple[Requests, Table] | None, spent: dict[str, Any]
) -> tuple[str, str]:
    """The opening of a run's report, and its first figures.

    `sample` has recent requests and their contexts, and `spent` is as `Pacer.spent` gives it.
    """
    history, reasons = learner.record.history, sections.reasons(*sample) if sample else ""
    found = lift.of(learner) if history.rows and lift.can_be_measured(learner) else None
    rules = earnings.kept_to(learner.rules, spent, found)
    if not history.rows:
        return "", reasons + rules
    over_uniform = history, OVER_UNIFORM, "Lift of the logged decisions over uniform choice"
    figures = [
        earnings.over_time(learner, found) if found else sections.lift(*over_uniform),
        sections.arms(history),
        reasons,
        rules,
        sections.rewards(history),
        sections.changes(history),
        sections.lift(history, OVER_LOGGED, "What the new policy would have added"),
        sections.trust(history),
    ]
    return earnings.lead(found) if found else "", "".join(figures)


def of_verdict(evaluation: Evaluation, scores: dict[str, Any]) -> str:
    """The HTML page of `mixture-eval --report`, given the evaluation and its `scores`."""
    trial, history, paired = evaluation.trial, evaluation.history(), evaluation.lift
    headline, *rest = text.conclusion(scores)
    notes = "".join(f"<p>{html.escape(line)}</p>" for line in rest)
    warnings = "".join(f"<li>{html.escape(line)}</li>" for line in scores["warnings"])
    figures = [
        sections.lift(
            history,
            BASELINE,
            "The lift, with its 95% band",
            (paired.down, paired.up),
            scores["verdict"]["lift"].values(),
        ),
        drawing.captioned("Estimated reward per decision", drawing.table(*text.estimates(scores))),
        sections.rewards(history),
        sections.trust(trial.learner.record.history),
        sections.arms(history),
        sections.changes(history),
    ]
    if count := len(trial.sample):
        rows = trial.sample.take(np.random.default_rng(0).permutation(count)[:SAMPLE_ROWS])
        shown = units.without(rows.contexts, trial.learner.settings.unit)
        figures.append(sections.reasons(requests_of(trial.learner, rows)[0], shown))
    summary = f'<div class="lead {scores["verdict"]["decision"]}">{notes}<ul>{warnings}</ul></div>'
    return drawing.page(headline, f"{summary}\n<main>{''.join(figures)}</main>")
