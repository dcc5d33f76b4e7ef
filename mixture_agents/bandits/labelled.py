"""A labelled table as a bandit: the row is the context, and the right label earns 1."""

import functools
import importlib.resources
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory, trajectory

from mixture_agents.bandits import deciding, transfer
from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.export import BanditPolicy
from mixture_agents.bandits.learner import Learner
from mixture_agents.bandits.metadata import BanditMetadata
from mixture_agents.bandits.model import first_step
from mixture_agents.bandits.requests import ArmRequests
from mixture_agents.bandits.running_means import RunningMeans
from mixture_agents.bandits.settings import TRAINING
from mixture_agents.data import near_misses
from mixture_agents.data.columns import Table
from mixture_agents.data.table import LabelledTable, arms_of, classes_of, read_table
from mixture_agents.data.table_format import TableFormat
from mixture_agents.mixture.policy import MIXTURE_AGENT_ID
from multi_component import feeds
from multi_component.agent import Component, is_compilable
from multi_component.errors import UserError, check_count
from multi_component.harness.settings import Problem
from multi_component.harness.stepper import Stepper
from multi_component.seeding import SeedStream

_EXAMPLE = Path(str(importlib.resources.files("mixture_agents.data") / "example/pendigits.csv.gz"))
_EXAMPLE_TITLE = "The built-in pen digits (Alpaydin and Alimoglu, CC BY 4.0)"
_EVALUATION_ROWS = 1024


class LabelledRows:
    """An `ExperienceSource`: the mixture plays each row, and sees only that arm's reward."""

    def __init__(
        self, learner: Learner, problem: Problem, train_every_steps: int | None, shuffle: bool
    ) -> None:
        self.learner, settings, stored = learner, learner.settings, learner.metadata
        self._interval = settings.batch_size if train_every_steps is None else train_every_steps
        check_count("TableExperiment.train_every_steps", self._interval)
        if self._interval < settings.batch_size:
            raise UserError("TableExperiment.train_every_steps must be at least batch_size.")
        if not isinstance(stored.arms, Arms):
            raise UserError("A run with a catalogue learns from logs, not from a table's labels.")
        self._table = table = _read(problem, stored, settings.form)
        if not stored.arms.names:
            learner.set_arms(Arms(classes_of(table.labels, settings.form)))
        self._right = arms_of(table.labels, learner.arms.names, settings.form.match_case)
        for label in table.labels.values[self._right < 0][:1]:
            raise UserError(f"The label {label!r} is not among the earlier run's classes.")
        self._order = np.arange(table.contexts.rows)
        if shuffle:
            np.random.default_rng(settings.seed).shuffle(self._order)
        self._has_place = stored.plays_table
        learner.update(label=table.labels.name, plays_table=True, window=None)
        self._describe(problem.data or _EXAMPLE_TITLE)
        self._player: _Player | None = None

    @functools.cached_property
    def means(self) -> RunningMeans:
        return RunningMeans(self.learner.model.agent.sub_agents)

    @property
    def stepper(self) -> Stepper:
        return self._current_player().stepper

    @property
    def state(self) -> dict[str, Any]:
        """A run that comes from logs has no buffer and no place in a table to restore."""
        own = self._current_player().state if self._has_place else {"stepper": self.stepper}
        return self.means.state | own

    @property
    def metadata(self) -> BanditMetadata:
        return self.learner.metadata

    def start(self, requested: int | None) -> int:
        if requested is None:
            raise UserError("These settings are for a log: give --log, or --steps for a table.")
        contexts, self._has_place = self._table.contexts, True
        if self.learner.metadata.encoding is None:
            self.learner.fit_encoding(contexts, is_final=True)
        elif self.learner.metadata.table != _fingerprint(contexts):
            self.learner.extend_encoding(contexts)
        self.learner.update(table=_fingerprint(contexts))
        features = self.learner.encoder.encode(contexts.take(self._order))
        self._current_player().load(features, self._right[self._order])
        return requested

    def advance(self, to_step: int) -> None:
        self.stepper.advance(to_step)

    def evaluate(self) -> dict[str, float]:
        """The greedy policy's reward on the rows that training reaches last."""
        player = self._current_player()
        features, right = (v[-_EVALUATION_ROWS:].numpy() for v in (player.features, player.right))
        arm = _best_arms(player.model.decider(True), features, self.learner.metadata)
        return {"greedy_reward": float(np.mean(arm == right))}

    def sample(self) -> tuple[Table, Any]:
        contexts = self._table.contexts.take(self._order[-_EVALUATION_ROWS:])
        return contexts, _live(self.learner.metadata, contexts.rows)

    def results(self) -> dict[str, Any]:
        return {}

    def _current_player(self) -> "_Player":
        """That of the learner's model, which goes on from where an earlier model's stopped."""
        earlier = self._player
        if earlier is not None and earlier.model is self.learner.model:
            return earlier
        self._player = _Player(self.learner, self.means, self._interval)
        if earlier is not None:
            self._player.go_on_from(earlier)
        return self._player

    def _describe(self, source: str) -> None:
        table, log, classes = self._table, self.learner.log, len(self.learner.arms.names)
        log(f"{source}: {table.contexts.rows:,} rows, {classes} classes of {table.labels.name!r}")
        if table.unlabelled:
            log(f"  skipped: {table.unlabelled:,} rows without a label")
        for name, reason in table.unused.items():
            log(f"Warning: the column {name!r} is not used: {reason}")
        for warning in table.warnings:
            log(f"Warning: {warning}")
        for line in near_misses.of_arms(
            source, "label", table.labels.name, self.learner.arms.names
        ):
            log(line)


class _Player:
    """Plays one model on the rows, a batch at a time. `load` them before the first step."""

    features: tf.Variable
    right: tf.Variable

    def __init__(self, learner: Learner, means: RunningMeans, interval: int) -> None:
        self.model, self._means, self._size = learner.model, means, learner.settings.batch_size
        agent = self.model.agent
        self._cursor = tf.Variable(0, dtype=tf.int64, trainable=False)
        length = feeds.Consume().max_time_steps(interval, self._size, boundaries=False)
        self._buffer = feeds.ReplayBuffer(agent.collect_data_spec, self._size, length)
        trainer = self.model.trainer(Component(interval, feeds.Consume()))
        scheduler = trainer.create_training_scheduler(agent, self._buffer, fixed_shapes=True)
        seeds = SeedStream(learner.settings.key(TRAINING))
        self.stepper = Stepper(self._collect, scheduler, is_compilable(agent), seeds=seeds)
        self.state = {"stepper": self.stepper, "buffer": self._buffer, "cursor": self._cursor}

    def load(self, features: np.ndarray, right: np.ndarray) -> None:
        # Variables, so that a compiled chunk takes the table as an argument, not as a constant.
        self.features, self.right = (tf.Variable(v, trainable=False) for v in (features, right))

    def go_on_from(self, earlier: "_Player") -> None:
        for name, part in self.state.items():
            transfer.copy(earlier.state[name], part, (earlier.model.width, self.model.width))

    def _collect(self, seed: tf.Tensor) -> Trajectory:
        size, agent = self._size, self.model.agent
        rows = (self._cursor.assign_add(size) + np.arange(-size, 0)) % self.right.shape[0]
        padding = [[0, 0], [0, self.model.width - self.features.shape[1]]]
        features = tf.pad(tf.gather(self.features, rows), padding)
        step = agent.collect_policy.action(first_step(features), seed=seed)
        reward = tf.cast(step.action == tf.gather(self.right, rows), tf.float32)
        decisions = trajectory.single_step(features, step.action, step.info, reward, tf.zeros(size))
        self._buffer.add_batch(decisions)
        ids = step.info[MIXTURE_AGENT_ID]
        shares = [tf.math.count_nonzero(ids == k) for k in range(len(agent.sub_agents))]
        self._means.add(tf.reduce_sum(reward), shares, size)
        return decisions


def evaluate(
    policy: BanditPolicy,
    problem: Problem,
    form: TableFormat,
    seed: int,
    most_rows: int | None,
    log: Callable[[str], None],
) -> dict[str, Any]:
    """Scores a policy by its accuracy on the problem's table."""
    table, arms = _read(problem, policy.metadata, form), policy.metadata.arms
    for warning in table.warnings:
        log(f"Warning: {warning}")
    rows = np.random.default_rng(seed).permutation(table.contexts.rows)[:most_rows]
    right = arms_of(table.labels, arms.names, form.match_case)[rows]
    features = policy.encoder.encode(table.contexts.take(rows))
    arm = _best_arms(deciding.Decider(policy.proposer, True, 0.0), features, policy.metadata)
    return {
        "mean_reward": float(np.mean(arm == right)),
        "rows": len(rows),
        "rows_with_unknown_label": int((right < 0).sum()),
        "rows_without_label": table.unlabelled,
    }


def _best_arms(decide: deciding.Decider, features: np.ndarray, run: BanditMetadata) -> np.ndarray:
    legal = _live(run, len(features))
    batches = ArmRequests(features, legal, np.array(run.arms.names, object)).batches()
    return decide(batches, lambda: np.zeros(2, np.int32)).arm


def _live(run: BanditMetadata, rows: int) -> np.ndarray:
    if not isinstance(run.arms, Arms):
        raise UserError("A run with a catalogue is judged on a log: give --log.")
    return np.broadcast_to(run.arms.legal, (rows, len(run.arms.names)))


def _fingerprint(table: Table) -> int:
    """Tells the table that was encoded from another, which may have something new."""
    digest = 0
    for column in table.columns:
        values = column.distinct if column.codes is None else column.codes
        texts = [] if column.codes is None else column.distinct.tolist()
        digest = zlib.crc32(
            values.tobytes(), zlib.crc32(repr([column.name, texts]).encode(), digest)
        )
    return digest


def _read(problem: Problem, stored: BanditMetadata, form: TableFormat) -> LabelledTable:
    """Reads the problem's table; as the run did before, if it has read one."""
    if problem.env:
        raise UserError("This method learns from a table; for --env, try --gin_file=ppo.gin.")
    label = problem.label or stored.label or (None if problem.data else "label")
    if not label:
        raise UserError("--data needs --label, the column that holds the right action.")
    known = stored.encoding.types if stored.encoding else None
    return read_table(Path(problem.data or _EXAMPLE), label, form, known)
