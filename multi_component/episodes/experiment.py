"""One agent learning in one batch of environments."""

import contextlib
import dataclasses
import functools
import re
import statistics
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

import gin
import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.metrics.tf_metrics import EnvironmentSteps

from multi_component.agent import is_compilable
from multi_component.annealing import RunClock
from multi_component.environments import loading
from multi_component.environments.curriculum import CurriculumState, EnvironmentCurriculum
from multi_component.episodes import assembly, serving
from multi_component.episodes.collector import Collector
from multi_component.episodes.evaluation import Evaluator, score_until_interrupted
from multi_component.errors import UserError, check_count
from multi_component.harness import storage
from multi_component.harness.experiment import Curves, Experiment, Setup
from multi_component.harness.stepper import Stepper
from multi_component.trainer import MultiComponentAgentTrainer

_EVALUATION_BATCH = 10


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class EpisodicSettings:
    """What an `EpisodicExperiment` is made of.

    Attributes:
      agent: Makes any `TFAgent` from `(time_step_spec, action_spec)`, and `clock` if it takes one.
      environment: Makes a TF-Agents or Gymnasium environment; None looks up the problem's id.
      num_environments: Episodes that run side by side.
      replay_steps: Rows kept for components that sample; by default a million, or 1 GiB.
      eval_episodes: Episodes in each evaluation during a run.
      eval_max_episode_steps: Where evaluation cuts an episode that has not ended.
    """

    agent: Any = None
    environment: Callable[..., Any] | None = None
    num_environments: int = 1
    replay_steps: int | None = None
    eval_episodes: int = 20
    eval_max_episode_steps: int = 10_000

    def __post_init__(self) -> None:
        for name in ("num_environments", "eval_episodes", "eval_max_episode_steps"):
            check_count(f"EpisodicSettings.{name}", getattr(self, name))
        if self.replay_steps is not None:
            check_count("EpisodicSettings.replay_steps", self.replay_steps)


@dataclasses.dataclass(frozen=True)
class EpisodicMetadata:
    """What an episodic run stores about itself. The fields' names are the stored JSON keys.

    Attributes:
      specs: The environment's observations and actions, as `assembly.describe` gives them.
      horizon: The environment steps that annealing spans.
    """

    specs: str
    horizon: int

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "EpisodicMetadata":
        return cls(stored["specs"], stored["horizon"])


@runtime_checkable
class ReportsMetrics(Protocol):
    """An agent with metrics of its own."""

    def measure(self) -> dict[str, float]:
        """The metrics since the last call."""


@runtime_checkable
class HasFigures(Protocol):
    """An agent whose own metrics the report draws. `figures` maps a metric to its plot's title."""

    figures: Mapping[str, str]


@gin.configurable(module="multi_component", denylist=["setup", "settings", "curriculum"])
class EpisodicExperiment(Experiment):
    """Collects with the agent's `collect_policy`; evaluates and exports its `policy`.

    With a compilable agent and environment, a chunk of steps is one XLA program. With a compilable
    agent alone, it is a graph that collects and calls an XLA program to train. Otherwise it is a
    graph.

    Args:
      setup: The problem, the seed and the run's length.
      settings: The agent, the environment and their sizes.
      curriculum: The lessons that set the environment's parameters.
    """

    takes_workers = True
    configured_by: ClassVar = {"settings": EpisodicSettings, "curriculum": EnvironmentCurriculum}

    def __init__(
        self, setup: Setup, settings: EpisodicSettings, curriculum: EnvironmentCurriculum
    ) -> None:
        self._setup, self._settings, self._curriculum = setup, settings, curriculum
        with contextlib.ExitStack() as stack:
            self._environment = _open(
                setup, settings, settings.num_environments, stack, setup.workers
            )
            eval_environment = _open_for_evaluation(
                setup, settings, curriculum, settings.eval_episodes, stack
            )
            metadata = EpisodicMetadata(_describe(self._environment), setup.horizon)
            self.metadata = dataclasses.asdict(metadata)
            self._assemble(setup.horizon)
            self._evaluator = Evaluator(
                eval_environment, self.agent.policy, setup.seed, settings.eval_max_episode_steps
            )
            self._opened = stack.pop_all()
        self._has_started = False
        own_figures = self.agent.figures if isinstance(self.agent, HasFigures) else {}
        self.figures = [
            Curves("Return in evaluation", "eval_return"),
            Curves("Return in training", "train_return"),
            Curves("Episode length in training", "episode_length"),
            *(Curves(title, key) for key, title in own_figures.items()),
            Curves("Loss", "loss"),
            Curves("Updates", "updates"),
            Curves("Lesson", "lesson"),
            Curves("Environment parameters", "parameter"),
        ]

    def _assemble(self, horizon: int) -> None:
        settings, environment, steps = self._settings, self._environment, EnvironmentSteps()
        specs = environment.time_step_spec(), environment.action_spec()
        self.agent = assembly.build_agent(settings.agent, *specs, RunClock(steps.result, horizon))
        trainer = MultiComponentAgentTrainer()
        buffer = assembly.build_buffer(
            self.agent.collect_data_spec,
            trainer.components(self.agent).values(),
            environment.batch_size,
            settings.replay_steps,
        )
        compiled = is_compilable(self.agent)
        whole = compiled and is_compilable(environment)
        scheduler = trainer.create_training_scheduler(self.agent, buffer, fixed_shapes=compiled)
        self._course = CurriculumState(self._curriculum, self._setup.seed, horizon)
        self._collector = Collector(
            environment,
            self.agent.collect_policy,
            buffer.add_batch,
            [self._course.returns] if self._curriculum.lessons else [],
        )
        self._stepper = Stepper(
            self._collector.collect,
            scheduler,
            whole,
            steps=steps,
            jit_training=compiled and not whole,
            rare_turns=True,
        )
        self.learner = {"agent": self.agent}
        self.state = {"stepper": self._stepper, "collector": self._collector}
        self.state |= {"buffer": buffer, "course": self._course}
        if is_compilable(environment):
            self.state["environment"] = environment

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

    def measure(self) -> dict[str, float]:
        names = {"return": "train_return", "length": "episode_length"}
        metrics = {names[key]: mean for key, mean in self._collector.episodes.take().items()}
        if self._curriculum.lessons:
            parameters = self._course.parameters(self.steps)
            metrics |= {f"parameter/{name}": value for name, value in parameters.items()}
            metrics["lesson"] = self._course.lesson
        if isinstance(self.agent, ReportsMetrics):
            metrics |= self.agent.measure()
        return metrics | self._stepper.measure()

    def evaluate(self) -> dict[str, float]:
        returns = self._evaluator.returns(self._settings.eval_episodes)
        return {"eval_return": statistics.fmean(returns)}

    def export(self, directory: Path) -> None:
        serving.export(directory, self.agent.policy)

    def results(self) -> dict[str, Any]:
        lesson = {"lesson": self._course.lesson} if self._curriculum.lessons else {}
        return {"updates": self._stepper.update_counts(), **lesson}

    def close(self) -> None:
        self._opened.close()

    @staticmethod
    def evaluate_export(
        policy: Path,
        setup: Setup,
        episodes: int | None,
        settings: EpisodicSettings,
        curriculum: EnvironmentCurriculum,
    ) -> dict[str, Any]:
        """Plays `episodes` episodes. With None, it plays until it is interrupted."""
        with contextlib.ExitStack() as stack:
            size = episodes or _EVALUATION_BATCH
            environment = _open_for_evaluation(setup, settings, curriculum, size, stack)
            model = storage.read_whole(policy, lambda folder: tf.saved_model.load(str(folder)))
            evaluator = Evaluator(environment, model, setup.seed, settings.eval_max_episode_steps)
            if episodes is None:
                setup.log("Playing until Ctrl-C; --episodes=N plays a set number.")
            return score_until_interrupted(evaluator.returns(episodes), setup.log)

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


def _describe(environment: TFEnvironment) -> str:
    return assembly.describe(environment.observation_spec(), environment.action_spec())


def _load_in_worker(env_id: str | None, batch_size: int) -> TFEnvironment:
    """A factory that gin has wrapped cannot be pickled, so a worker reads it from its own gin."""
    return loading.load(env_id, EpisodicSettings().environment, batch_size)


def _open(
    setup: Setup,
    settings: EpisodicSettings,
    batch_size: int,
    stack: contextlib.ExitStack,
    workers: int = 0,
) -> TFEnvironment:
    if setup.problem.data or setup.problem.label:
        raise UserError("This method learns in an environment: give --env, not --data or --label.")
    if workers:
        from multi_component.environments.remote import RemoteEnvironment  # It imports Ray.

        load = functools.partial(_load_in_worker, setup.problem.env)
        environment = TFPyEnvironment(RemoteEnvironment(load, batch_size, workers, setup.log))
    else:
        environment = loading.load(setup.problem.env, settings.environment, batch_size)
    stack.callback(loading.close, environment)
    if setup.metadata:
        stored, offered = EpisodicMetadata.from_json(setup.metadata), _describe(environment)
        if stored.specs != offered:
            raise UserError(f"The agent has {stored.specs}, and the environment has {offered}.")
    return environment


def _open_for_evaluation(
    setup: Setup,
    settings: EpisodicSettings,
    curriculum: EnvironmentCurriculum,
    episodes: int,
    stack: contextlib.ExitStack,
) -> TFEnvironment:
    environment = _open(setup, settings, min(episodes, _EVALUATION_BATCH), stack)
    loading.set_parameters(environment, curriculum.final_parameters())
    return environment


def _reason(error: tf.errors.OpError) -> str | None:
    """What the environment raised, or the failed check of a number. None if it was neither."""
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return "there was not enough memory."
    lines = re.findall(r"^\w+(?:Error|Exception): .*|^.*(?:inf or nan|NaN).*", error.message, re.M)
    return lines[-1].strip().removeprefix(f"{UserError.__name__}: ") if lines else None
