"""Trains a mixture on a table: one with labels, or a log of decisions."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin
from tf_agents.agents import TFAgent

from mixture_agents.bandits import labelled, table_export
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.logs import evaluation
from mixture_agents.bandits.logs.replay import LogReplay
from mixture_agents.bandits.source import Source
from mixture_agents.mixture.adaptive import AdaptiveMixtureAgent
from mixture_agents.mixture.agent import MixtureAgent
from multi_component.errors import UserError, check_count
from multi_component.harness import export
from multi_component.harness.experiment import Curves, Experiment, Setup


@gin.configurable(module="mixture_agents", denylist=["setup"])
class TableExperiment(Experiment):
    """Trains a mixture on `--data` or on `--log`. A run may go from the first to the second.

    Args:
      setup: From the harness.
      sub_agents: Agent classes or functions, called with `time_step_spec` and `action_spec`.
      mixture: A mixture's class, called with `agents`.
      batch_size: Decisions made at once. A log's batches start at this size.
      train_every_steps: With labels: decisions between updates; by default one batch.
      shuffle: With labels: whether rows come in a seeded random order or in the file's. The
        order repeats.
      max_log_batch_size: A log's batches grow with the run, up to this.
      serving_floor: The chance that the export's `explore` plays a uniformly random arm.
    """

    figures = (
        Curves("Reward per decision", "reward"),
        Curves("The mixture's reward, estimated on rows not yet learnt", "estimated_reward"),
        Curves("Each sub-agent's share of the decisions", "share", stacked=True),
        Curves("Mean reward so far", "mean_reward"),
        Curves("Loss", "loss"),
    )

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
    ) -> None:
        check_count("TableExperiment.batch_size", batch_size)
        check_count("TableExperiment.max_log_batch_size", max_log_batch_size)
        if not 0 <= serving_floor <= 1:
            raise UserError(f"TableExperiment.serving_floor must be 0 to 1; got {serving_floor}.")
        self._earlier_metadata, self._serving_floor = setup.metadata or {}, serving_floor
        is_log = bool(setup.problem.log)
        if setup.problem.items and not is_log:
            raise UserError("--items describes the arms of a log: give --log too.")
        self._source: Source = (
            LogReplay(setup, batch_size, max_log_batch_size)
            if is_log
            else labelled.LabelledRows(setup, batch_size, train_every_steps, shuffle)
        )
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            build = functools.partial(Learner, sub_agents, mixture, self._source.encoder.width)
            self._learner = self._saved = build(self._source.arms, is_log)
            # A checkpoint fits the arms that it was saved with, so it is read into their learner.
            if setup.metadata and (earlier := Arms.of(setup.metadata)) != self._source.arms:
                self._saved = build(earlier, is_log)
            self._source.attach(self._learner)
            stack.pop_all()
        self.learner, self.state = self._saved.parts, self._source.state
        self._describe(setup.log)

    @property
    def metadata(self) -> dict[str, Any]:  # type: ignore[override]
        source = self._source
        own = {"encoding": source.encoder.spec, **source.arms.metadata, **source.metadata}
        return self._earlier_metadata | own

    def restored(self) -> None:
        self._saved.check_restored()
        if self._saved is not self._learner:
            self._learner.take_over(self._saved)
            self._saved, self.learner = self._learner, self._learner.parts

    def last_step(self, requested: int | None) -> int:
        return self._source.last_step(requested)

    @property
    def steps(self) -> int:
        return self._source.stepper.steps

    def advance(self, to_step: int) -> None:
        self._source.advance(to_step)

    def measure(self) -> dict[str, float]:
        return (
            self._source.recent.take()
            | self._source.overall.peek()
            | self._source.stepper.measure()
        )

    def evaluate(self) -> dict[str, float]:
        return self._source.evaluate()

    def export(self, directory: Path) -> None:
        metadata = self.metadata | {
            "steps": self.steps,
            "serving_floor": self._serving_floor,
            "sub_agents": list(self._learner.agent.sub_agents),
        }
        table_export.write(directory, self._learner, self._source.encoder, metadata)

    def results(self) -> dict[str, Any]:
        agent = self._learner.agent
        probabilities = agent.mixture_probabilities().numpy().tolist()
        return {
            "updates": self._source.stepper.update_counts(),
            **self._source.overall.peek(),
            "mixture_probabilities": dict(zip(agent.sub_agents, probabilities, strict=True)),
            **self._source.results(),
        }

    def close(self) -> None:
        self._source.close()

    @staticmethod
    def evaluate_export(policy: Path, setup: Setup, episodes: int | None) -> dict[str, Any]:
        judge = evaluation.judge if setup.problem.log else labelled.judge
        return judge(table_export.Shipped(policy), setup, episodes)

    def _describe(self, say: Callable[[str], None]) -> None:
        encoder = self._source.encoder
        for kind, names in encoder.describe().items():
            say(f"  {kind}: {', '.join(names)}")
        keywords = export.keywords(list(encoder.columns)).items()
        if changed := [f"{word} for {name!r}" for name, word in keywords if word != name]:
            say(f"  in Python, the export's keywords are {', '.join(changed)}")
