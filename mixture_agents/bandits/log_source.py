"""A log file and an items file, as the source of a run's experience."""

import contextlib
from pathlib import Path
from typing import Any

from mixture_agents.bandits import catalogue, intake, logged, requests
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.catalogue import Catalogue
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.log_training import CheckedLog, LogTrainer
from mixture_agents.data import items
from mixture_agents.data.columns import Table
from multi_component.errors import UserError
from multi_component.harness.settings import Problem


class LoggedRows(LogTrainer):
    """An `ExperienceSource`. With no log, it has nothing to learn, and is ready to be saved."""

    _checked: CheckedLog | None = None
    _arms: Arms | Catalogue | None = None

    @classmethod
    def of_problem(
        cls, learner: Learner, problem: Problem, stack: contextlib.ExitStack
    ) -> "LoggedRows":
        """Checks the whole log, and leaves it open on `stack`."""
        rows, settings, stored = cls(learner), learner.settings, learner.metadata
        arms, log = stored.arms, None
        if problem.log:
            source = logged.open_file(
                Path(problem.log), settings.log_columns, stored, settings.form
            )
            stack.callback(source.close)
            log = logged.read(source, settings.log_columns, stored, problem.weight)
            arms = intake.arms_after(arms, log, retires=True, most=learner.most_arms)
        if problem.items:
            path, form = Path(problem.items), settings.form
            listed = items.read_file(path, problem.action, form, arms.text_features)
            listed.warn(learner.log, arms.names)
            arms = catalogue.with_items(arms, listed, form, learner.most_arms)
        learner.check_arms(arms)
        if len(arms.names) < 2 and isinstance(arms, Arms):
            name, what = (problem.log, "different actions") if log else (problem.items, "arms")
            raise UserError(f"{name} has fewer than two {what}: there is no choice.")
        rows._arms = arms
        if log is not None:
            rows._checked = rows.check(log, arms)
            if rows._checked.intake.pending == log.source.rows and not stored.width:
                raise UserError(f"No row of {log.name} has a reward yet.")
        return rows

    def start(self, requested: int | None) -> int:
        """The log's end. A total that the run had reached before this log is an earlier one's."""
        if self._checked is None:
            self.set_arms(self._arms or self.learner.arms)
            self.learner.log(
                f"No log is given. Arms that may be played: {len(self.learner.arms.playable):,}"
            )
            return self.stepper.steps
        self.begin(self._checked)
        end = self.stepper.steps + self.left
        began = self.stepper.steps - self._checked.intake.learnt
        if requested is None or not began < requested < end:
            return end
        self.learner.log(f"  stopping at {requested:,} steps, as set; the log ends at step {end:,}")
        return requested

    def sample(self) -> tuple[Table, Any] | None:
        rows = self.record.sample(len(self.learner.arms.names))
        return (rows.contexts, requests.of_logged(rows, self.learner.metadata)) if rows else None

    def evaluate(self) -> dict[str, float]:
        return {}

    def results(self) -> dict[str, Any]:
        arms = {"arms": len(self.learner.arms.playable)}
        return arms | (self._checked.intake.skipped() if self._checked else {})
