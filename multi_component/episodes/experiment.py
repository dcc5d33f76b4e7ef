"""One agent learning in one batch of environments."""

import contextlib
import dataclasses
import functools
import re
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin
import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.metrics.tf_metrics import EnvironmentSteps

from multi_component.agent import is_compilable
from multi_component.annealing import RunClock
from multi_component.environments import loading
from multi_component.environments.curriculum import Course, EnvironmentCurriculum
from multi_component.episodes import assembly, serving
from multi_component.episodes.collector import Collector
from multi_component.episodes.evaluation import Evaluator, score_until_interrupted
from multi_component.errors import UserError, check_count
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


@gin.configurable(module="multi_component", denylist=["setup"])
class EpisodicExperiment(Experiment):
    """Collects with the agent's `collect_policy`; evaluates and exports its `policy`.

    With a compilable agent and environment, a stretch is one XLA program. With a compilable agent
    alone, it is a graph that collects, and calls an XLA program to train. Otherwise it is a graph.

    An agent with metrics of its own gives `measure()`, and `figures` as `{metric: title}`.
    """

    takes_workers = True

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._settings = EpisodicSettings()
        self._curriculum = EnvironmentCurriculum()
        with contextlib.ExitStack() as stack:
            self._environment = _open(setup, self._settings.num_environments, stack, setup.workers)
            examined = _open_for_evaluation(setup, self._settings.eval_episodes, stack)
            self.metadata = {"specs": _describe(self._environment), "horizon": setup.horizon}
            self._assemble(setup.horizon)
            longest = self._settings.eval_max_episode_steps
            self._evaluator = Evaluator(examined, self.agent.policy, setup.seed, longest)
            self._opened = stack.pop_all()
        self._has_started = False
        self.figures = [
            Curves("Return in evaluation", "eval_return"),
            Curves("Return in training", "train_return"),
            Curves("Episode length in training", "episode_length"),
            *(Curves(title, key) for key, title in getattr(self.agent, "figures", {}).items()),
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
        self._course = Course(self._curriculum, self._setup.seed, horizon)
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
            self._run_stretch(int(min(to_step, self._course.next_stop(before))))
            self._course.review(before, self.steps)

    def measure(self) -> dict[str, float]:
        names = {"return": "train_return", "length": "episode_length"}
        metrics = {names[key]: mean for key, mean in self._collector.episodes.take().items()}
        if self._curriculum.lessons:
            parameters = self._course.parameters(self.steps)
            metrics |= {f"parameter/{name}": value for name, value in parameters.items()}
            metrics["lesson"] = self._course.lesson
        return metrics | getattr(self.agent, "measure", dict)() | self._stepper.measure()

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
    def evaluate_export(policy: Path, setup: Setup, episodes: int | None) -> dict[str, Any]:
        """Plays `episodes` episodes; with None, until interrupted."""
        with contextlib.ExitStack() as stack:
            environment = _open_for_evaluation(setup, episodes or _EVALUATION_BATCH, stack)
            longest = EpisodicSettings().eval_max_episode_steps
            evaluator = Evaluator(
                environment, tf.saved_model.load(str(policy)), setup.seed, longest
            )
            if episodes is None:
                setup.log("Playing until Ctrl-C; --episodes=N plays a set number.")
            return score_until_interrupted(evaluator.returns(episodes), setup.log)

    def _start_once(self) -> None:
        """Waits for the first step, for only then is it known whether a checkpoint was restored."""
        if not self._has_started and not (self.steps and "environment" in self.state):
            loading.seed(self._environment, self._setup.seed, 0, self.steps)
            self._collector.start(cut_short=self.steps > 0)
        self._has_started = True

    def _run_stretch(self, to_step: int) -> None:
        failures = []
        try:
            self._stepper.advance(to_step)
        except tf.errors.OpError as error:
            failures.append(f"The run failed by step {self.steps:,}: {_reason(error)}")
        except UserError as error:
            failures.append(str(error))
        # A stretch stops at a bad loss, so a bad number that was collected came first.
        if fault := self._collector.fault:
            failures.insert(0, f"The {fault} was not finite, by step {self.steps:,}.")
        if failures:
            raise UserError(" ".join(failures))


def _describe(environment: TFEnvironment) -> str:
    return assembly.describe(environment.observation_spec(), environment.action_spec())


def _load(env_id: str | None, batch_size: int) -> TFEnvironment:
    return loading.load(env_id, EpisodicSettings().environment, batch_size)


def _open(
    setup: Setup, batch_size: int, stack: contextlib.ExitStack, workers: int = 0
) -> TFEnvironment:
    if setup.problem.data or setup.problem.label:
        raise UserError("This method learns in an environment: give --env, not --data or --label.")
    load = functools.partial(_load, setup.problem.env)
    if workers:
        from multi_component.environments.remote import RemoteEnvironment  # Imports Ray.

        environment = TFPyEnvironment(RemoteEnvironment(load, batch_size, workers, setup.log))
    else:
        environment = load(batch_size)
    stack.callback(loading.close, environment)
    if setup.metadata and setup.metadata["specs"] != (offered := _describe(environment)):
        raise UserError(
            f"The agent has {setup.metadata['specs']}, and the environment has {offered}."
        )
    return environment


def _open_for_evaluation(setup: Setup, episodes: int, stack: contextlib.ExitStack) -> TFEnvironment:
    environment = _open(setup, min(episodes, _EVALUATION_BATCH), stack)
    loading.set_parameters(environment, EnvironmentCurriculum().final_parameters())
    return environment


def _reason(error: tf.errors.OpError) -> str:
    """The line of a graph's error that says what happened, as an environment or agent put it."""
    lines = re.findall(r"^\w+(?:Error|Exception): .*|^.*(?:inf or nan|NaN).*", error.message, re.M)
    line = lines[-1].strip() if lines else " ".join(error.message.split())[-300:]
    return line.removeprefix(f"{UserError.__name__}: ")
