"""A labelled table as a bandit: the row is the context, and the right label earns 1."""

import importlib.resources
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents import TFAgent
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import Trajectory, time_step_spec, trajectory

from mixture_agents.bandits import table_export
from mixture_agents.bandits.encoding import Encoder
from mixture_agents.bandits.table import Table, arms_of, classes_of, read_table
from mixture_agents.bandits.table_file import TableFormat
from mixture_agents.mixture.adaptive import AdaptiveMixtureAgent
from mixture_agents.mixture.agent import MixtureAgent
from mixture_agents.mixture.policy import MIXTURE_AGENT_ID
from multi_component import feeds
from multi_component.agent import is_compilable
from multi_component.errors import UserError, check_count
from multi_component.harness import export
from multi_component.harness.averages import Averages
from multi_component.harness.experiment import Curves, Experiment, Setup
from multi_component.harness.stepper import Stepper
from multi_component.trainer import MultiComponentAgentTrainer

_EXAMPLE = Path(str(importlib.resources.files(__package__))) / "example" / "pendigits.csv.gz"
_EVALUATION_ROWS = 1024


@gin.configurable(module="mixture_agents", denylist=["setup"])
class TableExperiment(Experiment):
    """Trains a mixture on a table, seeing only the reward of the arm that it played.

    Args:
      setup: From the harness.
      sub_agents: Agent classes or functions, called with `time_step_spec` and `action_spec`.
      mixture: A mixture's class, called with `agents`.
      batch_size: Decisions made at once.
      train_every_steps: Decisions between updates; by default one batch.
      shuffle: Whether rows come in a seeded random order or in the file's. The order repeats.
    """

    def __init__(
        self,
        setup: Setup,
        sub_agents: Sequence[Callable[..., TFAgent]] = gin.REQUIRED,
        mixture: Callable[..., MixtureAgent] = AdaptiveMixtureAgent,
        batch_size: int = 32,
        train_every_steps: int | None = None,
        shuffle: bool = True,
    ) -> None:
        check_count("TableExperiment.batch_size", batch_size)
        self._batch_size = batch_size
        self._load(setup, shuffle)
        specs = {
            "time_step_spec": time_step_spec(tf.TensorSpec(self._features.shape[1:])),
            "action_spec": BoundedTensorSpec((), tf.int32, 0, len(self._classes) - 1),
        }
        self._agent = mixture(agents=[make(**specs) for make in sub_agents])
        self._agent.initialize()
        names = list(self._agent.sub_agents)
        self._policy = table_export.VotingPolicy(self._agent)
        self._greedy = tf.function(self._greedy_reward, autograph=False)
        self._cursor = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._recent = Averages(["reward", *(f"share/{name}" for name in names)])
        self._overall = Averages(["mean_reward"])
        self._stepper = self._make_stepper(train_every_steps)

        # The mixer's state fits only these sub-agents in this order, so its name lists them.
        mixer = f"{type(self._agent).__name__} of {', '.join(names)}"
        self.learner = {**self._agent.sub_agents, mixer: self._agent}
        self.state = {
            "stepper": self._stepper,
            "buffer": self._buffer,
            "cursor": self._cursor,
            "recent": self._recent,
            "overall": self._overall,
        }
        self.figures = [
            Curves("Reward per decision", "reward"),
            Curves("Each sub-agent's share of the decisions", "share", stacked=True),
            Curves("Mean reward so far", "mean_reward"),
            Curves("Loss", "loss"),
        ]

    def _load(self, setup: Setup, shuffle: bool) -> None:
        form, table = TableFormat(), _read(setup)
        if setup.facts:
            self._encoder, self._classes = Encoder(setup.facts["encoding"]), setup.facts["classes"]
        else:
            self._classes = classes_of(table.labels, form)
            self._encoder = Encoder.fit(table, bool(form.match_case))
        arms = arms_of(table.labels, self._classes)
        for label in table.labels.take(np.flatnonzero(arms < 0)[:1]):
            raise UserError(f"The label {label!r} is not among the earlier run's classes.")
        self.facts = {
            "label": table.labels.name,
            "classes": self._classes,
            "encoding": self._encoder.spec,
        }
        order = np.arange(table.rows)
        if shuffle:
            np.random.default_rng(setup.seed).shuffle(order)
        # Variables, so that a compiled stretch takes the table as an argument, not a constant.
        self._features = tf.Variable(self._encoder.encode_rows(table, order), trainable=False)
        self._arms = tf.Variable(arms[order], trainable=False)
        _describe(setup, table, self._encoder, len(self._classes))

    def _make_stepper(self, train_every_steps: int | None) -> Stepper:
        interval = self._batch_size if train_every_steps is None else train_every_steps
        check_count("TableExperiment.train_every_steps", interval)
        if interval < self._batch_size:
            raise UserError("TableExperiment.train_every_steps must be at least batch_size.")
        columns = feeds.Consume().columns(interval, self._batch_size, boundaries=False)
        self._buffer = feeds.ReplayBuffer(self._agent.collect_data_spec, self._batch_size, columns)
        scheduler = MultiComponentAgentTrainer({"mixture": interval}).create_training_scheduler(
            self._agent, self._buffer, fixed_shapes=True
        )
        return Stepper(self._collect, scheduler, jit_compile=is_compilable(self._agent))

    def _collect(self, seed: tf.Tensor) -> Trajectory:
        size = self._batch_size
        rows = (self._cursor.assign_add(size) + np.arange(-size, 0)) % self._arms.shape[0]
        features = tf.gather(self._features, rows)
        step = self._agent.collect_policy.action(table_export.first_step(features), seed=seed)
        reward = tf.cast(step.action == tf.gather(self._arms, rows), tf.float32)
        decisions = trajectory.single_step(features, step.action, step.info, reward, tf.zeros(size))
        self._buffer.add_batch(decisions)
        self._recent.add("reward", tf.reduce_sum(reward), size)
        self._overall.add("mean_reward", tf.reduce_sum(reward), size)
        for index, name in enumerate(self._agent.sub_agents):
            chosen = tf.math.count_nonzero(step.info[MIXTURE_AGENT_ID] == index)
            self._recent.add(f"share/{name}", chosen, size)
        return decisions

    def _greedy_reward(self) -> tf.Tensor:
        step = self._policy.action(table_export.first_step(self._features[-_EVALUATION_ROWS:]))
        return tf.reduce_mean(tf.cast(step.action == self._arms[-_EVALUATION_ROWS:], tf.float64))

    @property
    def steps(self) -> int:
        return self._stepper.steps

    def advance(self, to_step: int) -> None:
        self._stepper.advance(to_step)

    def measure(self) -> dict[str, float]:
        return self._recent.take() | self._overall.peek() | self._stepper.measure()

    def evaluate(self) -> dict[str, float]:
        """The exported policy's reward on the rows that training reaches last."""
        return {"greedy_reward": float(self._greedy())}

    def export(self, directory: Path) -> None:
        table_export.write(directory, self._policy, self._encoder, self._classes)

    def results(self) -> dict[str, Any]:
        probabilities = self._agent.mixture_probabilities().numpy().tolist()
        return {
            "updates": self._stepper.update_counts(),
            **self._overall.peek(),
            "mixture_probabilities": dict(zip(self._agent.sub_agents, probabilities, strict=True)),
        }

    @staticmethod
    def judge(policy: Path, setup: Setup, episodes: int | None) -> dict[str, Any]:
        assert setup.facts is not None
        table, classes = _read(setup), setup.facts["classes"]
        rows = np.random.default_rng(setup.seed).permutation(table.rows)[:episodes]
        arms = arms_of(table.labels, classes)[rows]
        right = np.array([text.encode() for text in classes], object)[arms]
        earned = (table_export.predict(policy, table, rows) == right) & (arms >= 0)
        return {
            "mean_reward": float(earned.mean()),
            "rows": len(rows),
            "rows_with_unknown_label": int((arms < 0).sum()),
            "rows_without_label": table.unlabelled,
        }


def _read(setup: Setup) -> Table:
    """Reads the problem's table; as the earlier run did, if there is one."""
    problem, facts = setup.problem, setup.facts or {}
    if problem.env:
        raise UserError("This method learns from a table; for --env, try --gin_file=ppo.gin.")
    label = problem.label or facts.get("label") or (None if problem.data else "label")
    if not label:
        raise UserError("--data needs --label, the column that holds the right action.")
    columns = facts["encoding"]["columns"] if facts else None
    return read_table(Path(problem.data or _EXAMPLE), label, TableFormat(), columns)


def _describe(setup: Setup, table: Table, encoder: Encoder, classes: int) -> None:
    source = setup.problem.data or "The built-in pen digits (Alpaydin and Alimoglu, CC BY 4.0)"
    setup.say(f"{source}: {table.rows:,} rows, {classes} classes of {table.labels.name!r}")
    if table.unlabelled:
        setup.say(f"  skipped: {table.unlabelled:,} rows without a label")
    for kind, names in encoder.describe().items():
        setup.say(f"  {kind}: {', '.join(names)}")
    for name, keyword in export.keywords(list(encoder.columns)).items():
        if keyword != name:
            setup.say(f"  in Python, the export's keyword for {name!r} is {keyword}")
