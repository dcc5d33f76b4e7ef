"""One agent learning in one batch of environments."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

import gin
import tensorflow as tf
from tf_agents.metrics.tf_metrics import EnvironmentSteps

from multi_component.agent import is_compilable
from multi_component.annealing import RunClock
from multi_component.demonstrations.pretraining import Pretraining
from multi_component.demonstrations.settings import DemonstrationSettings
from multi_component.environments import loading
from multi_component.environments.curriculum import CurriculumState, EnvironmentCurriculum
from multi_component.episodes import assembly, opening, scoring, teaching
from multi_component.episodes.collector import Collector
from multi_component.episodes.evaluation import Evaluator
from multi_component.episodes.selection import HasMembers, Selection
from multi_component.episodes.settings import EpisodicMetadata, EpisodicSettings
from multi_component.errors import UserError
from multi_component.harness.experiment import Curves, Experiment, Setup
from multi_component.harness.instruments import Instruments
from multi_component.harness.stepper import Stepper
from multi_component.trainer import MultiComponentAgentTrainer, reads_episodes


@runtime_checkable
class ReportsMetrics(Protocol):
    """An agent with metrics of its own."""

    def measure(self) -> dict[str, float]:
        """The metrics since the last call."""


@runtime_checkable
class HasFigures(Protocol):
    """An agent whose own metrics the report draws. `figures` maps a metric to its plot's title."""

    figures: Mapping[str, str]


@gin.configurable(
    module="multi_component", denylist=["setup", "settings", "curriculum", "demonstrations"]
)
class EpisodicExperiment(Experiment):
    """Collects with the agent's `collect_policy`; evaluates and exports its `policy`.

    With a compilable agent and environment, a chunk of steps is one XLA program. With a compilable
    agent alone, it is a graph that collects and calls an XLA program to train. Otherwise it is a
    graph.

    Args:
      setup: The problem, the seed and the run's length.
      settings: The agent, the environment and their sizes.
      curriculum: The lessons that set the environment's parameters.
      demonstrations: How it learns from the problem's demonstrations, if there are any.
    """

    takes_workers = takes_demonstrations = has_returns = True
    evaluated_with = tuple(
        f"EpisodicSettings.{own}"
        for own in ("environment", "num_environments", "eval_max_episode_steps")
    )
    configured_by: ClassVar = {
        "settings": EpisodicSettings,
        "curriculum": EnvironmentCurriculum,
        "demonstrations": DemonstrationSettings,
    }

    def __init__(
        self,
        setup: Setup,
        settings: EpisodicSettings,
        curriculum: EnvironmentCurriculum,
        demonstrations: DemonstrationSettings | None = None,
    ) -> None:
        self._setup, self._settings, self._curriculum = setup, settings, curriculum
        with contextlib.ExitStack() as stack:
            self._environment = opening.open_batch(
                setup, settings, settings.num_environments, stack, setup.workers
            )
            eval_environment = opening.for_evaluation(
                setup, settings, curriculum, settings.eval_episodes, stack
            )
            specs = opening.describe(self._environment)
            metadata = EpisodicMetadata(specs, setup.horizon, setup.is_guided)
            self.metadata = dataclasses.asdict(metadata)
            self._assemble(setup.horizon, demonstrations or DemonstrationSettings())
            self._eval_environment, self._shown = eval_environment, dict[str, Any]()
            self._selection = Selection(
                self.agent,
                lambda policy: Evaluator(
                    eval_environment, policy, setup.seed, settings.eval_max_episode_steps
                ),
                settings.eval_episodes,
                lambda: self.steps,
                loading.action_key_order(eval_environment),
            )
            self._opened = stack.pop_all()
        self._has_started = False
        self._warned: set[str] = set()
        self._successes = loading.success_counter(self._environment)
        self.export_follows_evaluation = isinstance(self.agent, HasMembers)
        own_figures = self.agent.figures if isinstance(self.agent, HasFigures) else {}
        self.figures = [
            Curves("Return in evaluation", "eval_return"),
            Curves("Return in training", "train_return"),
            Curves("Success in evaluation", "eval_success"),
            Curves("Success in training", "train_success"),
            Curves("Episode length in training", "episode_length"),
            Curves("Each member's return in evaluation", "member_eval_return"),
            *(Curves(title, key, stacked=key == "share") for key, title in own_figures.items()),
            Curves("Loss", "loss"),
            Curves("Updates", "updates"),
            Curves("Lesson", "lesson"),
            Curves("Environment parameters", "parameter"),
        ]

    def _assemble(self, horizon: int, demonstrations: DemonstrationSettings) -> None:
        settings, environment, steps = self._settings, self._environment, EnvironmentSteps()
        specs = environment.time_step_spec(), environment.action_spec()
        clock, is_bandit = RunClock(steps.result, horizon), loading.is_bandit(environment)
        self.agent = assembly.build_agent(settings.agent, *specs, clock, is_bandit)
        trainer, self.instruments = MultiComponentAgentTrainer(), Instruments()
        self._pretraining = None
        if self._setup.is_guided:
            self._pretraining = Pretraining(self.agent, demonstrations, clock, self._setup)
        components = trainer.components(self.agent).values()
        buffer = assembly.build_buffer(
            self.agent.collect_data_spec, components, environment.batch_size, settings.replay_steps
        )
        compiled = is_compilable(self.agent)
        whole = compiled and is_compilable(environment)
        scheduler = trainer.create_training_scheduler(
            self.agent, buffer, fixed_shapes=compiled, observer=self.instruments.observe
        )
        self._course = CurriculumState(self._curriculum, self._setup.seed, horizon)
        self._collector = Collector(
            environment,
            self.agent.collect_policy,
            buffer.add_batch,
            [self._course.returns] if self._curriculum.lessons else [],
            is_bandit,
            any(map(reads_episodes, components)),
        )
        self._stepper = Stepper(
            self._collector.collect,
            scheduler,
            whole,
            steps=steps,
            jit_training=compiled and not whole,
            rare_turns=True,
            train_every=assembly.train_every(components, settings.train_every_steps),
        )
        self.learner = {"agent": self.agent}
        self.state = {"stepper": self._stepper, "collector": self._collector}
        self.state |= {"buffer": buffer, "course": self._course}
        if is_compilable(environment):
            self.state["environment"] = environment
        if self._pretraining:
            self.state["demonstrations"] = self._pretraining.state

    def restored(self) -> None:
        if not self._pretraining:
            return
        self._shown = teaching.teach(
            self._pretraining, self._setup, self._settings, self._eval_environment
        )
        self.figures = [own.with_baseline(self._shown) for own in self.figures]

    @property
    def steps(self) -> int:
        return self._stepper.steps

    def advance(self, to_step: int) -> None:
        if to_step <= self.steps:
            self._stepper.advance(to_step)  # Traces, so that bad settings show before a run begins.
        while (before := self.steps) < to_step:
            loading.set_parameters(self._environment, self._course.parameters(before))
            self._start_once()
            self._run_chunk(int(min(to_step, self._course.next_stop(before))))
            self._course.review(before, self.steps)
            self._warn()

    def measure(self) -> dict[str, float]:
        names = {"return": "train_return", "length": "episode_length"}
        metrics = {names[key]: mean for key, mean in self._collector.episodes.take().items()}
        won, known = self._successes().sum(axis=0)
        metrics |= {"train_success": float(won / known)} if known else {}
        if self._curriculum.lessons:
            parameters = self._course.parameters(self.steps)
            metrics |= {f"parameter/{name}": value for name, value in parameters.items()}
            metrics["lesson"] = self._course.lesson
        if isinstance(self.agent, ReportsMetrics):
            metrics |= self.agent.measure()
        return metrics | self._stepper.measure()

    def evaluate(self) -> dict[str, float]:
        return self._selection.evaluate()

    def export(self, directory: Path) -> None:
        self._selection.export(directory)

    def snapshot(self) -> Callable[[Path], None]:
        return self._selection.snapshot()

    def score_export(self, directory: Path) -> float:
        return self._selection.score(tf.saved_model.load(str(directory)))

    def results(self) -> dict[str, Any]:
        results: dict[str, Any] = {"updates": self._stepper.update_counts()} | self._shown
        if isinstance(self.agent, HasMembers):
            results["exported_member"] = self._selection.chosen
            results |= {"retired": retired} if (retired := self.agent.retired()) else {}
        return results | ({"lesson": self._course.lesson} if self._curriculum.lessons else {})

    def close(self) -> None:
        self._opened.close()

    @staticmethod
    def evaluate_export(
        policy: Path,
        setup: Setup,
        episodes: int | None,
        settings: EpisodicSettings,
        curriculum: EnvironmentCurriculum,
        demonstrations: DemonstrationSettings | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Plays `episodes` episodes. With None, it plays until it is interrupted."""
        return scoring.score(policy, setup, episodes, settings, curriculum, **options)

    @staticmethod
    def earlier_defaults(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        is_masked = "legal_actions" in metadata["specs"]
        return assembly.EARLIER_DEFAULTS | {"GymnasiumEnvironment.masks": is_masked}

    def _warn(self) -> None:
        retired = self.agent.retired() if isinstance(self.agent, HasMembers) else []
        found = [f"{name} has diverged, and is retired" for name in retired]
        if loading.ignores_mask(self._environment):
            found.append("the action mask is ignored, as GymnasiumEnvironment.masks is False")
        for warning in (own for own in found if own not in self._warned):
            self._warned.add(warning)
            self._setup.log(f"Warning: by step {self.steps:,}, {warning}.")

    def _start_once(self) -> None:
        """Starts the episodes at the first step, by which time any checkpoint is restored."""
        if not self._has_started and not (self.steps and "environment" in self.state):
            loading.seed(self._environment, self._setup.seed, 0, self.steps)
            self._collector.start(truncate=self.steps > 0)
        self._has_started = True

    def _run_chunk(self, to_step: int) -> None:
        failures = []
        try:
            self._stepper.advance(to_step)
        except tf.errors.OpError as error:
            if reason := _reason(error):
                failures.append(f"The run failed by step {self.steps:,}: {reason}")
            elif not self._collector.fault:
                raise
        except UserError as error:
            failures.append(str(error))
        # A chunk stops at a bad loss, so a bad number that was collected came first.
        if fault := self._collector.fault:
            failures.insert(0, f"The {fault} was not finite, by step {self.steps:,}.")
        if failures:
            raise UserError(" ".join(failures))


def _reason(error: tf.errors.OpError) -> str | None:
    """What the environment raised, or the failed check of a number. None if it was neither."""
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return "there was not enough memory."
    lines = re.findall(r"^\w+(?:Error|Exception): .*|^.*(?:inf or nan|NaN).*", error.message, re.M)
    return lines[-1].strip().removeprefix(f"{UserError.__name__}: ") if lines else None
