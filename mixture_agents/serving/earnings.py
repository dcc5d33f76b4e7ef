"""What a served bandit has earned, as gauges and as a page. Each is worked out only when asked."""

import html
import threading
import time
from collections.abc import Iterator
from typing import Any

from mixture_agents.bandits.evaluation import lift, pages
from mixture_agents.bandits.learning.history import ARMS, REWARD
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.storage import runs
from multi_component.harness import drawing

GAUGES = {
    "mean_reward": "Per learnt decision.",
    "arm_share": "Of the learnt decisions, for the most played arms.",
    "lift": "value, low and high, as in /v1/lift.",
}
_MOST_ARMS, _FRESH_SECONDS = 32, 10.0
_HEALTH = ("decisions", "rows_learnt", "backlog", "rows_not_learnt", "late_rewards")
_DRAWING = threading.Lock()  # Matplotlib's settings are the process's.


def gauges(learner: Learner) -> Iterator[tuple[str, dict[str, str], float]]:
    """Each sample's name, labels and value."""
    history = learner.record.history
    for mean in learner.record.mean_reward.values():
        yield "mean_reward", {}, mean
    plays = {arm: history.series(ARMS, arm)[:, 0].sum() for arm in history.keys(ARMS)}
    for arm in sorted(plays, key=lambda arm: -plays[arm])[:_MOST_ARMS]:
        yield "arm_share", {"arm": arm}, plays[arm] / (history.series(REWARD)[:, 0].sum() or 1)
    if lift.can_be_measured(learner):
        found = lift.of(learner)
        yield from (("lift", {"over": found["over"], "end": end}, found[end]) for end in lift.ENDS)


class Page:
    """The run's report as it is now, with the service's health in place of the learners' curves.

    Drawing takes a second or two from the requests, so the figures are kept for a while.
    """

    def __init__(self, title: str) -> None:
        self._title, self._drawn, self._stale_at = title, ("", ""), 0.0

    def text(self, learner: Learner, spent: dict[str, Any], status: dict[str, Any]) -> str:
        with _DRAWING:
            if time.monotonic() >= self._stale_at:
                sample = (
                    runs.BanditRun(learner).sample()
                    if any(learner.mixture.roles.predicts)
                    else None
                )
                self._drawn = pages.overview(learner, sample, spent)
                self._stale_at = time.monotonic() + _FRESH_SECONDS * bool(learner.steps)
            lead, figures = self._drawn
        rows = [[name.replace("_", " ").capitalize(), f"{status[name]:,}"] for name in _HEALTH]
        faults = "".join(f"<p>{html.escape(fault)}</p>" for fault in status["faults"])
        table = drawing.table(["What", "Count"], rows) + (faults or "<p>There is no fault.</p>")
        health = drawing.captioned("The service's health", table)
        return drawing.page(self._title, f"{lead}\n<main>{figures}{health}</main>")
