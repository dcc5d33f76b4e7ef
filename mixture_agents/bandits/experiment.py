"""A run on a table, one with labels or a log of decisions, as the harness drives it."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import gin
from tf_agents.agents import TFAgent

from mixture_agents.bandits import export, labelled, logged
from mixture_agents.bandits.deciding import Seeds
from mixture_agents.bandits.evaluation import Evaluation
from mixture_agents.bandits.history import History
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.log_source import LoggedRows
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.reporting import pages
from mixture_agents.bandits.running_means import RunningMeans
from mixture_agents.bandits.settings import EVALUATING, BanditSettings, derived_key
from mixture_agents.bandits.trial import Trial
from mixture_agents.data.columns import Table
from mixture_agents.data.table_format import LogColumns, TableFormat
from mixture_agents.mixture.adaptive import AdaptiveMixtureAgent
from mixture_agents.mixture.agent import MixtureAgent
from multi_component.errors import UserError
from multi_component.harness import storage
from multi_component.harness.experiment import Curves, Experiment, Overview, Setup
from multi_component.harness.export import keywords
from multi_component.harness.settings import Problem
from multi_component.harness.stepper import Stepper

_SHOWN_BY_PERIOD = ("reward", "estimated_reward", "share", "mean_reward")


class ExperienceSource(Protocol):
    """Where a learner's rows come from. `state` is restored, then `start` is called, then the rest.

    A log's `state` is a part of a table's, so a run can go from either to the other.
    """

    learner: Learner

    @property
    def means(self) -> RunningMeans: ...

    @property
    def stepper(self) -> Stepper: ...

    @property
    def state(self) -> dict[str, Any]: ...

    @property
    def metadata(self) -> BanditMetadata: ...

    def start(self, requested: int | None) -> int:
        """Makes room for the rows' arms and values, and returns the step at which they end."""

    def advance(self, to_step: int) -> None: ...

    def sample(self) -> tuple[Table, Any] | None:
        """Recent contexts and the arms that they offered, if there are any, for the report."""

    def evaluate(self) -> dict[str, float]: ...

    def results(self) -> dict[str, Any]: ...


class BanditRun(Experiment):
    """The experiment of any source. `Bandit.save` writes a run directory through it too."""

    figures = (
        Curves("Reward per decision", "reward"),
        Curves("The mixture's reward, estimated on rows not yet learnt", "estimated_reward"),
        Curves("Each sub-agent's share of the decisions", "share", stacked=True),
        Curves("Mean reward so far", "mean_reward"),
        Curves("Loss", "loss"),
    )
    configured_by: ClassVar[Mapping[str, Callable[[], Any]]] = {"form": TableFormat}

    def __init__(self, source: ExperienceSource) -> None:
        self._source, self._learner = source, source.learner

    @property
    def learner(self) -> dict[str, Any]:  # type: ignore[override]
        return self._learner.model.parts

    @property
    def state(self) -> dict[str, Any]:  # type: ignore[override]
        return self._source.state

    @property
    def metadata(self) -> dict[str, Any]:  # type: ignore[override]
        return self._source.metadata.to_json()

    @property
    def public_metadata(self) -> dict[str, Any]:  # type: ignore[override]
        """A run that has no checkpoint starts again from its file, and needs no more than this."""
        stored = self._learner.metadata
        return BanditMetadata(label=stored.label, plays_table=stored.plays_table).to_json()

    @property
    def steps(self) -> int:
        return self._source.stepper.steps

    def restored(self) -> None:
        self._learner.restored()

    def last_step(self, requested: int | None) -> int:
        end = self._source.start(requested)
        words = keywords(list(self._learner.encoder.inputs)).items()
        if changed := [f"{word} for {name!r}" for name, word in words if word != name]:
            self._learner.log(f"  in Python, the export's keywords are {', '.join(changed)}")
        return end

    def advance(self, to_step: int) -> None:
        self._source.advance(to_step)

    def measure(self) -> dict[str, float]:
        return self._source.means.measure() | self._source.stepper.measure()

    def evaluate(self) -> dict[str, float]:
        return self._source.evaluate()

    def export(self, directory: Path) -> None:
        export.write(directory, self._learner, self._source.metadata, self.steps)

    def results(self) -> dict[str, Any]:
        return {
            "updates": self._source.stepper.update_counts(),
            **self._source.means.overall.peek(),
            "mixture_probabilities": self._learner.model.trust(),
            **self._source.results(),
        }

    def overview(self) -> Overview:
        policy = export.live_policy(self._learner, self._source.metadata, self.steps)
        sample = self._source.sample() if self._learner.model.predicts_rewards else None
        replaced = _SHOWN_BY_PERIOD if History(policy.metadata.history).rows else ()
        return Overview(
            pages.overview(policy, sample), () if policy.metadata.plays_table else replaced
        )

    @staticmethod
    def evaluate_export(
        directory: Path,
        setup: Setup,
        episodes: int | None,
        form: TableFormat,
        baseline: Path | None = None,
        report: Path | None = None,
    ) -> dict[str, Any]:
        """`baseline` is another run's export, and `report` the page to write. Both need a log."""
        policy, problem = export.read(directory), setup.problem
        if not problem.log:
            if not problem.data and not policy.metadata.plays_table:
                raise UserError("This run has no table or log of its own: give --log or --data.")
            return labelled.evaluate(policy, problem, form, setup.seed, episodes, setup.log)
        if episodes is not None:
            raise UserError("--episodes has no use with --log: every row is used.")
        names, trials = log_columns(problem), []
        with contextlib.ExitStack() as stack:
            for each in [policy, *([export.read(baseline)] if baseline else [])]:
                source = logged.open_file(Path(problem.log), names, each.metadata, form)
                stack.callback(source.close)
                log = logged.read(source, names, each.metadata, problem.weight)
                trials.append(Trial(each, log, Seeds(derived_key(setup.seed, EVALUATING))))
            scores = (evaluation := Evaluation(*trials)).scores()
            if report:
                report.parent.mkdir(parents=True, exist_ok=True)
                storage.write_text(report, pages.of_verdict(evaluation, scores))
        for warning in scores["warnings"]:
            setup.log(f"Warning: {warning}")
        return scores


@gin.configurable(module="mixture_agents", denylist=["setup", "form"])
class TableExperiment(BanditRun):
    """Trains a mixture on `--data` or on `--log`, or starts one from `--items` alone.

    Args:
      setup: From the harness.
      sub_agents: Agent classes or functions, called with `time_step_spec` and `action_spec`.
      mixture: A mixture's class, called with `agents`.
      batch_size: Decisions made at once. A log's batches start at this size.
      train_every_steps: With labels: decisions between updates; by default one batch.
      shuffle: With labels: whether rows come in a seeded random order or in the file's. The
        order repeats.
      max_log_batch_size: A log's batches grow with the run, up to this.
      serving_floor: The probability that an exploring decision is a uniformly random arm.
      form: From the harness.
    """

    evaluated_with = (
        "TableFormat.",
        "RunProblem.action",
        "RunProblem.reward",
        "RunProblem.propensity",
        "RunProblem.weight",
    )
    default_parts = ("mixture.gin", ("TableExperiment.sub_agents", "TableExperiment.mixture"))

    def __init__(
        self,
        setup: Setup,
        sub_agents: Sequence[Callable[..., TFAgent]] = gin.REQUIRED,
        mixture: Callable[..., MixtureAgent] = AdaptiveMixtureAgent,
        batch_size: int = 32,
        train_every_steps: int | None = None,
        shuffle: bool = True,
        max_log_batch_size: int = 4096,
        serving_floor: float = 0.05,
        *,
        form: TableFormat,
    ) -> None:
        problem, stored = setup.problem, BanditMetadata.from_json(setup.metadata)
        if problem.items and (problem.data or problem.env):
            raise UserError("--items lists the arms of a log, and has no use with --data or --env.")
        own = (batch_size, max_log_batch_size, serving_floor)
        settings = BanditSettings(sub_agents, mixture, setup.seed, form, log_columns(problem), *own)
        has_no_table = setup.resumed and not (problem.data or problem.env or stored.plays_table)
        is_log = bool(problem.log or problem.items or has_no_table)
        learner = Learner(settings, stored, is_log, setup.log)
        with contextlib.ExitStack() as stack:
            super().__init__(
                LoggedRows.of_problem(learner, problem, stack)
                if is_log
                else labelled.LabelledRows(learner, problem, train_every_steps, shuffle)
            )
            self._opened = stack.pop_all()

    def close(self) -> None:
        self._opened.close()


def log_columns(problem: Problem) -> LogColumns:
    return LogColumns(problem.action, problem.reward, problem.propensity)
