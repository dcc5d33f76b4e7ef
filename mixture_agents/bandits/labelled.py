"""A labelled table as a bandit: the row is the context, and the right label earns 1."""

import importlib.resources
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory, trajectory

from mixture_agents.bandits import table_export
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.learner import Learner, VotingPolicy, first_step
from mixture_agents.bandits.source import Source
from mixture_agents.data.encoding import Encoder
from mixture_agents.data.table import Table, arms_of, classes_of, read_table
from mixture_agents.data.table_format import TableFormat
from mixture_agents.mixture.policy import MIXTURE_AGENT_ID
from multi_component import feeds
from multi_component.agent import is_compilable
from multi_component.errors import UserError, check_count
from multi_component.harness.experiment import Setup
from multi_component.harness.stepper import Stepper
from multi_component.trainer import MultiComponentAgentTrainer

_EXAMPLE = (
    Path(str(importlib.resources.files("mixture_agents.data"))) / "example" / "pendigits.csv.gz"
)
_EVALUATION_ROWS = 1024


class LabelledRows(Source):
    """The mixture plays on each row, and sees only the reward of the arm that it played."""

    def __init__(
        self, setup: Setup, batch_size: int, train_every_steps: int | None, shuffle: bool
    ) -> None:
        self._batch_size = batch_size
        self._interval = batch_size if train_every_steps is None else train_every_steps
        check_count("TableExperiment.train_every_steps", self._interval)
        if self._interval < batch_size:
            raise UserError("TableExperiment.train_every_steps must be at least batch_size.")
        form, table = TableFormat(), _read(setup, setup.metadata or {})
        if setup.metadata:
            self.encoder, self.arms = Encoder(setup.metadata["encoding"]), Arms.of(setup.metadata)
        else:
            self.arms = Arms(classes_of(table.labels, form))
            self.encoder = Encoder.fit(table, bool(form.match_case))
        right = arms_of(table.labels, self.arms.names, form.match_case)
        for label in table.labels.take(np.flatnonzero(right < 0)[:1]):
            raise UserError(f"The label {label!r} is not among the earlier run's classes.")
        self._label = table.labels.name
        order = np.arange(table.rows)
        if shuffle:
            np.random.default_rng(setup.seed).shuffle(order)
        # Variables, so that a compiled stretch takes the table as an argument, not a constant.
        self._features = tf.Variable(self.encoder.encode_rows(table, order), trainable=False)
        self._right = tf.Variable(right[order], trainable=False)
        _describe(setup, table, len(self.arms.names))

    @property
    def metadata(self) -> dict[str, Any]:
        return {"label": self._label}

    def _make_stepper(self, learner: Learner) -> Stepper:
        self._agent, self._policy = learner.agent, VotingPolicy(learner)
        self._greedy = tf.function(self._greedy_reward, autograph=False)
        self._cursor = tf.Variable(0, dtype=tf.int64, trainable=False)
        columns = feeds.Consume().columns(self._interval, self._batch_size, boundaries=False)
        self._buffer = feeds.ReplayBuffer(self._agent.collect_data_spec, self._batch_size, columns)
        self.state |= {"buffer": self._buffer, "cursor": self._cursor}
        trainer = MultiComponentAgentTrainer({"mixture": self._interval})
        scheduler = trainer.create_training_scheduler(self._agent, self._buffer, fixed_shapes=True)
        return Stepper(self._collect, scheduler, jit_compile=is_compilable(self._agent))

    def evaluate(self) -> dict[str, float]:
        """The exported policy's reward on the rows that training reaches last."""
        return {"greedy_reward": float(self._greedy())}

    def _collect(self, seed: tf.Tensor) -> Trajectory:
        size = self._batch_size
        rows = (self._cursor.assign_add(size) + np.arange(-size, 0)) % self._right.shape[0]
        features = tf.gather(self._features, rows)
        step = self._agent.collect_policy.action(first_step(features), seed=seed)
        reward = tf.cast(step.action == tf.gather(self._right, rows), tf.float32)
        decisions = trajectory.single_step(features, step.action, step.info, reward, tf.zeros(size))
        self._buffer.add_batch(decisions)
        ids = step.info[MIXTURE_AGENT_ID]
        shares = [tf.math.count_nonzero(ids == k) for k in range(len(self._agent.sub_agents))]
        self._record(tf.reduce_sum(reward), shares, size)
        return decisions

    def _greedy_reward(self) -> tf.Tensor:
        step = self._policy.action(first_step(self._features[-_EVALUATION_ROWS:]))
        return tf.reduce_mean(tf.cast(step.action == self._right[-_EVALUATION_ROWS:], tf.float64))


def judge(policy: table_export.Shipped, setup: Setup, most_rows: int | None) -> dict[str, Any]:
    """Scores an export by its accuracy on the problem's table."""
    table, classes = _read(setup, policy.metadata), policy.arms.names
    rows = np.random.default_rng(setup.seed).permutation(table.rows)[:most_rows]
    arms = arms_of(table.labels, classes, TableFormat().match_case)[rows]
    right = np.array([text.encode() for text in classes], object)[arms]
    earned = (policy.labels(table, rows) == right) & (arms >= 0)
    return {
        "mean_reward": float(earned.mean()),
        "rows": len(rows),
        "rows_with_unknown_label": int((arms < 0).sum()),
        "rows_without_label": table.unlabelled,
    }


def _read(setup: Setup, metadata: dict[str, Any]) -> Table:
    """Reads the problem's table; as the earlier run did, if there are metadata of one."""
    problem = setup.problem
    if problem.env:
        raise UserError("This method learns from a table; for --env, try --gin_file=ppo.gin.")
    label = problem.label or metadata.get("label") or (None if problem.data else "label")
    if not label:
        raise UserError("--data needs --label, the column that holds the right action.")
    columns = metadata["encoding"]["columns"] if metadata else None
    return read_table(Path(problem.data or _EXAMPLE), label, TableFormat(), columns)


def _describe(setup: Setup, table: Table, classes: int) -> None:
    source = setup.problem.data or "The built-in pen digits (Alpaydin and Alimoglu, CC BY 4.0)"
    setup.log(f"{source}: {table.rows:,} rows, {classes} classes of {table.labels.name!r}")
    if table.unlabelled:
        setup.log(f"  skipped: {table.unlabelled:,} rows without a label")
