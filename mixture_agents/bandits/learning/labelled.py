"""A labelled table as a bandit: the row is the context, and the right label earns 1."""

import zlib
from pathlib import Path
from typing import Any

import numpy as np

from mixture_agents import data
from mixture_agents.bandits.acting import snapshot as acting
from mixture_agents.bandits.acting.snapshot import Requests
from mixture_agents.bandits.arms.arms import Arms
from mixture_agents.bandits.learning import teaching
from mixture_agents.bandits.learning.learner import Learner
from mixture_agents.bandits.learning.mixture import MIXTURE
from mixture_agents.bandits.models import blas
from mixture_agents.bandits.settings import TRAINING
from mixture_agents.data.columns import Table
from mixture_agents.data.features import near_misses
from mixture_agents.data.features.encoder import Encoded
from mixture_agents.data.tables.labelled import LabelledTable, arms_of, classes_of, read_table
from mixture_agents.mixture import arrays as xp
from mixture_agents.mixture import routing
from multi_component.errors import UserError, check_count
from multi_component.harness.settings import Problem

_EXAMPLE = Path(data.__file__).with_name("example") / "pendigits.csv.gz"
_EXAMPLE_TITLE = "The built-in pen digits (Alpaydin and Alimoglu, CC BY 4.0)"
_EVALUATION_ROWS = 1024


class TableTraining:
    """The mixture decides for a batch of rows, sees only those arms' rewards, and learns.

    Attributes:
      batch_size: The decisions between updates.
      features: The rows', in the order of play, once it has begun.
      right: `[N]`, the index in the arms' names of each one's label.
    """

    def __init__(
        self, learner: Learner, problem: Problem, train_every_steps: int | None, shuffle: bool
    ) -> None:
        self.learner, settings = learner, learner.settings
        interval = settings.batch_size if train_every_steps is None else train_every_steps
        check_count("TableExperiment.train_every_steps", interval)
        if interval < settings.batch_size:
            raise UserError("TableExperiment.train_every_steps must be at least batch_size.")
        if learner.mixture.shares_weights:
            raise UserError("A run with a catalogue learns from logs, not from a table's labels.")
        self.batch_size = interval
        self._table = table = _read(problem, learner)
        if not learner.arms.names:
            classes = classes_of(table.labels, settings.form)
            learner.set_arms(Arms(classes, slots=classes))
        self._order = np.arange(table.contexts.rows)
        if shuffle:
            np.random.default_rng(settings.seed).shuffle(self._order)
        right = arms_of(table.labels, learner.arms.names, settings.form.match_case)
        for label in table.labels.values[right < 0][:1]:
            raise UserError(f"The label {label!r} is not among the earlier run's classes.")
        self.right, learner.features.label = right[self._order], table.labels.name
        self._describe(problem.data or _EXAMPLE_TITLE)

    def begin(self) -> None:
        learner, contexts, checksum = (
            self.learner,
            self._table.contexts,
            _checksum(self._table.contexts),
        )
        if not learner.features.is_fitted:
            learner.fit_features(contexts, is_final=True)
        elif learner.progress.get("table") != checksum:
            learner.extend_features(contexts)
        learner.window, learner.is_provisional = None, False
        learner.rewards = learner.rewards.counting(np.ones(1), np.full(1, contexts.rows))
        learner.progress = {"table": checksum, "cursor": learner.progress.get("cursor", 0)}
        self.features = learner.features.encoder(contexts.take(self._order))

    def advance(self, to_step: int) -> None:
        learner, size = self.learner, self.batch_size
        with blas.one_thread():
            while learner.steps < to_step:
                rows = (learner.progress["cursor"] + np.arange(size)) % len(self.right)
                self._play(Requests(learner.now(), self.features[rows], None), self.right[rows])

    def count(self, steps: int, reward: float, drawn: np.ndarray, loss: float, *more: str) -> None:
        """Takes in so many decisions, of which each sub-agent has made its entry of `drawn`."""
        learner, shares = self.learner, (drawn / steps).tolist()
        learner.record.add_rewards(
            reward, steps, dict(zip(learner.mixture.names, shares, strict=True))
        )
        learner.record.add_update(loss, [MIXTURE, *more], steps // self.batch_size)
        learner.progress = learner.progress | {"cursor": learner.progress["cursor"] + steps}
        learner.steps += steps

    def evaluate(self) -> dict[str, float]:
        """The greedy policy's reward on the rows that training reaches last."""
        last = slice(-_EVALUATION_ROWS, None)
        return {"greedy_reward": _accuracy(self.learner, self.features[last], self.right[last])}

    def sample(self) -> Table:
        return self._table.contexts.take(self._order[-_EVALUATION_ROWS:])

    def _play(self, asked: Requests, right: np.ndarray) -> None:
        learner, policy, mixture = self.learner, asked.snapshot.policy, self.learner.mixture
        generator = np.random.default_rng([learner.settings.seed, TRAINING, learner.steps])
        legal = np.broadcast_to(asked.snapshot.live_slots, (len(right), policy.slots))
        inputs = acting.inputs_of(asked.features, legal)
        noise, draws = (
            acting.noise_for(policy, inputs, generator),
            generator.random((3, len(right)), "f"),
        )
        scored = policy.scores(xp, inputs)
        proposals = policy.preferences(xp, inputs, scored, noise).argmax(2)
        drawn = routing.decide(
            xp, proposals, policy.weights, legal, learner.settings.mixer.exploration_floor, draws
        )
        reward, agent = 1.0 * (drawn.action == right), policy.asked[drawn.agent]
        marks = np.outer(learner.clock + np.arange(len(right)), [1, 0])
        outcomes = teaching.Outcomes(
            drawn.action, reward, 1 + 0 * reward, drawn.propensity, agent, marks
        )
        _, loss = teaching.learn(mixture, inputs, outcomes, scored, proposals, drawn.explored)
        trained = mixture.run_due(learner.steps, learner.steps + len(right))
        self.count(
            len(right), reward.sum(), np.bincount(agent, None, len(mixture.models)), loss, *trained
        )

    def _describe(self, source: str) -> None:
        table, say, classes = self._table, self.learner.say, self.learner.arms.names
        rows, label = table.contexts.rows, table.labels.name
        say(f"{source}: {rows:,} rows, {len(classes)} classes of {label!r}")
        if table.unlabelled:
            say(f"  skipped: {table.unlabelled:,} rows without a label")
        for name, reason in table.unused.items():
            say(f"Warning: the column {name!r} is not used: {reason}")
        for warning in table.warnings:
            say(f"Warning: {warning}")
        for line in near_misses.of_arms(source, "label", table.labels.name, classes):
            say(line)


def evaluate(
    learner: Learner, problem: Problem, seed: int, most_rows: int | None
) -> dict[str, Any]:
    """Scores a run by its accuracy on the problem's table."""
    if learner.arms.catalogue is not None:
        raise UserError("A run with a catalogue is judged on a log: give --log.")
    table = _read(problem, learner)
    for warning in table.warnings:
        learner.say(f"Warning: {warning}")
    rows = np.random.default_rng(seed).permutation(table.contexts.rows)[:most_rows]
    right = arms_of(table.labels, learner.arms.names, learner.settings.form.match_case)[rows]
    features = learner.features.encoder(table.contexts.take(rows))
    return {
        "mean_reward": _accuracy(learner, features, right),
        "rows": len(rows),
        "rows_with_unknown_label": int((right < 0).sum()),
        "rows_without_label": table.unlabelled,
    }


def _accuracy(learner: Learner, features: Encoded, right: np.ndarray) -> float:
    asked = Requests(learner.now(), features, None)
    return float(
        np.mean(learner.arms.rows_of(asked.ids)[asked.decide(None, 0.0, 1).entry] == right)
    )


def _checksum(table: Table) -> int:
    """Tells the table that was encoded from another, which may have something new."""
    digest = 0
    for column in table.columns:
        values = column.distinct if column.codes is None else column.codes
        texts = [] if column.codes is None else column.distinct.tolist()
        digest = zlib.crc32(
            values.tobytes(), zlib.crc32(repr([column.name, texts]).encode(), digest)
        )
    return digest


def _read(problem: Problem, learner: Learner) -> LabelledTable:
    """Reads the problem's table; as the run did before, if it has read one."""
    if problem.env:
        raise UserError("This method learns from a table; for --env, try --gin_file=ppo.gin.")
    features = learner.features
    if not (label := problem.label or features.label or (None if problem.data else "label")):
        raise UserError("--data needs --label, the column that holds the right action.")
    known = features.encoding.types if features.is_fitted else None
    return read_table(Path(problem.data or _EXAMPLE), label, learner.settings.form, known)
