"""A run on a table, one with labels or a log of decisions, as the harness drives it."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin

from mixture_agents.bandits import making
from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.evaluation import pages
from mixture_agents.bandits.evaluation.evaluation import Evaluation
from mixture_agents.bandits.evaluation.trial import Trial
from mixture_agents.bandits.learning import intake, labelled, log_training, opening
from mixture_agents.bandits.learning.features import Say
from mixture_agents.bandits.learning.labelled import TableTraining
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.settings import BanditSettings
from mixture_agents.bandits.storage import runs, state
from mixture_agents.data.columns import Table
from mixture_agents.data.logs import items
from mixture_agents.data.table_format import LogColumns, TableFormat, fold
from multi_component import installs
from multi_component.errors import UserError
from multi_component.harness import checkpoints, storage
from multi_component.harness.experiment import Setup
from multi_component.harness.run_directory import RunDirectory
from multi_component.harness.settings import Problem


@gin.configurable(module="mixture_agents", denylist=["setup", "form"])
class TableExperiment(runs.BanditRun):
    """Trains a mixture on `--data` or on `--log`, or starts one from `--items` alone.

    Args:
      setup: From the harness.
      sub_agents: Agent classes or functions, called with `time_step_spec` and `action_spec`.
      mixture: A mixture's class, called with `agents`. By default, `AdaptiveMixtureAgent`.
      batch_size: Decisions made at once. A log's batches start at this size.
      train_every_steps: With labels: decisions between updates; by default one batch.
      shuffle: With labels: whether rows come in a seeded random order or in the file's. The
        order repeats.
      max_log_batch_size: A log's batches grow with the run, up to this.
      serving_floor: The probability that an exploring decision is a uniformly random arm. With
        None the run sets it: it falls as rows come, and rises after a change.
      form: From the harness.
    """

    evaluated_with = (
        "TableFormat.",
        "RunProblem.action",
        "RunProblem.reward",
        "RunProblem.propensity",
        "RunProblem.weight",
        "RunProblem.unit",
    )
    default_parts = ("mixture.gin", ("TableExperiment.sub_agents", "TableExperiment.mixture"))

    def __init__(
        self,
        setup: Setup,
        sub_agents: Sequence[Callable[..., Any]] = gin.REQUIRED,
        mixture: Callable[..., Any] | None = None,
        batch_size: int = 32,
        train_every_steps: int | None = None,
        shuffle: bool = True,
        max_log_batch_size: int = 4096,
        serving_floor: float | None = None,
        *,
        form: TableFormat,
    ) -> None:
        problem = setup.problem
        if problem.items and (problem.data or problem.env):
            raise UserError("--items lists the arms of a log, and has no use with --data or --env.")
        self._mixture = mixture or gin.get_configurable("AdaptiveMixtureAgent")
        settings = BanditSettings(
            setup.seed,
            form,
            **making.parts(sub_agents or [], self._mixture, setup.seed),
            log_columns=log_columns(problem),
            batch_size=batch_size,
            max_log_batch_size=max_log_batch_size,
            serving_floor=serving_floor,
            unit=problem.unit,
        )
        learner, own = _starting_point(setup, settings)
        super().__init__(learner)
        self.own = own
        self._table: TableTraining | None = None
        self._log: log_training.LogTraining | None = None
        _check_not_ignored(self.bandit)
        played_no_table = setup.checkpoint and "table" not in self.bandit.progress
        has_no_table = played_no_table and not (problem.data or problem.env)
        with contextlib.ExitStack() as stack:
            if problem.log or problem.items or has_no_table:
                self._open_log(problem, stack)
            else:
                self._table = TableTraining(self.bandit, problem, train_every_steps, shuffle)
            self._opened, self._advance = stack.pop_all(), super().advance

    def last_step(self, requested: int | None) -> int:
        if self._table:
            end = self._begin_table(self._table, requested)
        else:
            end = self._begin_log(requested)
        if self.exports:
            from mixture_agents.bandits.tf import export

            export.tell_of_keywords(self.bandit.features.encoding, self.bandit.say)
        return end

    def advance(self, to_step: int) -> None:
        self._advance(to_step)
        self.bandit.record.check_loss(self.steps)

    def evaluate(self) -> dict[str, float]:
        return self._table.evaluate() if self._table else {}

    def results(self) -> dict[str, Any]:
        found = super().results() | (self._log.found.counts() if self._log else {})
        return {key: value for key, value in found.items() if not (self._table and key == "arms")}

    def sample(self) -> tuple[Requests, Table] | None:
        if self._table is None:
            return super().sample()
        return self.bandit.now().requests(contexts := self._table.sample(), None), contexts

    def close(self) -> None:
        self._opened.close()

    @staticmethod
    def evaluated(run: RunDirectory, is_best: bool) -> Path:
        return run.exported(best=True) if is_best else run.root

    @staticmethod
    def evaluate_export(
        directory: Path,
        setup: Setup,
        episodes: int | None,
        form: TableFormat,
        baseline: Path | None = None,
        report: Path | None = None,
    ) -> dict[str, Any]:
        """`baseline` is another run, and `report` the page to write. Both need a log."""
        problem = setup.problem
        roots = map(RunDirectory, filter(None, [directory, baseline]))
        learners = [opened(run, problem, form, setup.log, with_waiting=True) for run in roots]
        if not problem.log:
            if not problem.data and "table" not in learners[0].progress:
                raise UserError("This run has no table or log of its own: give --log or --data.")
            return labelled.evaluate(learners[0], problem, setup.seed, episodes)
        if episodes is not None:
            raise UserError("--episodes has no use with --log: every row is used.")
        with contextlib.ExitStack() as stack:
            trials = []
            for learner in learners:
                source = stack.enter_context(opening.opened(learner, problem.log))
                log = opening.as_log(learner, source, log_columns(problem), problem.weight)
                trials.append(Trial(learner, log, setup.seed))
            scores = (evaluation := Evaluation(*trials)).scores()
            if report:
                report.parent.mkdir(parents=True, exist_ok=True)
                storage.write_text(report, pages.of_verdict(evaluation, scores))
        for warning in scores["warnings"]:
            setup.log(f"Warning: {warning}")
        return scores

    def _open_log(self, problem: Problem, stack: contextlib.ExitStack) -> None:
        """Checks the whole log, and leaves it open on `stack`."""
        learner, log, form = self.bandit, None, self.bandit.settings.form
        arms, most = learner.arms, learner.most_arms
        if problem.log:
            source = stack.enter_context(opening.opened(learner, problem.log))
            log = opening.as_log(learner, source, learner.settings.log_columns, problem.weight)
            arms = intake.arms_after(arms, log, retires=True, most=most)
        if problem.items:
            listed = items.read_file(Path(problem.items), problem.action, form, arms.text_features)
            listed.warn(learner.say, arms.names)
            arms = arms.with_items(listed, form, most)
        if len(arms.names) < 2 and arms.catalogue is None:
            name, what = (problem.log, "different actions") if log else (problem.items, "arms")
            raise UserError(f"{name} has fewer than two {what}: there is no choice.")
        if log is None:
            learner.set_arms(arms)
            return
        self._log = log_training.LogTraining(learner, log, arms)
        is_new = not learner.arms.names and learner.arms.catalogue is None
        if is_new and self._log.found.pending == log.source.rows:
            raise UserError(f"No row of {log.name} has a reward yet.")

    def _begin_table(self, table: TableTraining, requested: int | None) -> int:
        if requested is None:
            raise UserError("These settings are for a log: give --log, or --steps for a table.")
        table.begin()
        self._advance = table.advance
        if installs.is_full():
            from mixture_agents.bandits.tf.compiled import CompiledPlay

            self._advance = (CompiledPlay.of(table, self._mixture) or table).advance
        return requested

    def _begin_log(self, requested: int | None) -> int:
        """Starts on the log, and returns the step at which the run ends.

        A requested total that the run has already reached belongs to an earlier log, and is
        ignored.
        """
        if self._log is None:
            live = len(self.bandit.arms.playable)
            self.bandit.say(f"No log is given. Arms that may be played: {live:,}")
            self.bandit.progress = {} if "table" in self.bandit.progress else self.bandit.progress
            return self.steps
        self._log.begin()
        self._advance = self._log.advance_by_batch
        began, end = self.steps - self._log.found.learnt, self.steps + self._log.left
        if requested is None or not began < requested < end:
            return end
        self.bandit.say(f"  stopping at {requested:,} steps, as set; the log ends at step {end:,}")
        return requested


def log_columns(problem: Problem) -> LogColumns:
    return LogColumns(problem.action, problem.reward, problem.propensity)


def opened(
    run: RunDirectory, problem: Problem, form: TableFormat, say: Say, with_waiting: bool = False
) -> Learner:
    """A run's learner, for a command that reads files in its own way.

    It is the one that decides, unless it is also to have the rows that were waiting for a batch.
    """
    stored = runs.read(runs.newest(run, say), say)
    learner = stored.with_all_rows() if with_waiting else stored.learner
    names, unit = log_columns(problem), problem.unit or learner.settings.unit
    learner.settings = dataclasses.replace(
        learner.settings, form=form, log_columns=names, unit=unit
    )
    return learner


def _check_not_ignored(learner: Learner) -> None:
    ignored = set(map(fold, learner.settings.form.ignore))
    for name in (name for name in learner.features.encoding.columns if fold(name) in ignored):
        raise UserError(
            f"The run has learnt from the column {name!r}: start a new one, with --force."
        )


def _starting_point(setup: Setup, settings: BanditSettings) -> tuple[Learner, dict[str, Any]]:
    """Returns the first learner, and the random state of a `Bandit` that it continues."""
    if setup.checkpoint is None:
        learner = Learner(settings, setup.log)
        learner.features.label = (setup.metadata or {}).get("label")
        return learner, {}
    stored = runs.read(setup.checkpoint, setup.log, settings, setup.resumed)
    if not setup.resumed:
        root, saved = setup.checkpoint.parents[1], checkpoints.notes_of(setup.checkpoint)["learner"]
        parts = stored.learner.mixture.parts
        if (new := [name for name in parts if name not in saved]) == parts:
            raise UserError(f"{root} has the parts {saved}, and this run has none of them.")
        setup.log(f"Starting from {root}" + (f"; new: {', '.join(new)}." if new else "."))
    learner = stored.with_all_rows()
    if not setup.resumed:
        state.start_counting(learner)
    return learner, stored.own | {"waiting": []} if setup.resumed else {}
