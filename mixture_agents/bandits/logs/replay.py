"""Trains a mixture on the rows of a log that it has not yet learnt from."""

import contextlib
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.metrics.tf_metrics import EnvironmentSteps
from tf_agents.trajectories import Trajectory, trajectory

from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.learner import Learner, most_rows
from mixture_agents.bandits.logs import intake
from mixture_agents.bandits.logs.ledger import Keys, Ledger
from mixture_agents.bandits.source import Source
from mixture_agents.data.encoding import Encoder
from mixture_agents.data.log_file import Log
from mixture_agents.data.stream import Chunk
from mixture_agents.mixture.policy import PROPOSED, UNNAMED
from multi_component.harness.experiment import Setup
from multi_component.harness.stepper import Stepper
from multi_component.schedule import TFTrainingScheduler, TrainingDefinition

# The mixer judges sub-agents on rows before they learn them, so a batch stays this many times
# smaller than the run so far. Later, large batches are much the faster.
_STEPS_PER_BATCH_ROW = 16


class _Rows(NamedTuple):
    features: Any
    legal: Any
    arm: Any
    reward: Any
    propensity: Any
    agent: Any


class LogReplay(Source):
    """Checks the whole log when it is built. A step is one row that is learnt from."""

    def __init__(self, setup: Setup, batch_size: int, max_batch_size: int) -> None:
        metadata, self._say = setup.metadata or {}, setup.log
        earlier = Arms.of(metadata)
        self._log = Log(
            setup.problem, metadata["encoding"]["columns"] if metadata else None, earlier
        )
        with contextlib.ExitStack() as stack:
            stack.callback(self.close)
            self.arms = intake.arms_after(earlier, self._log, setup.problem)
            self._ledger = Ledger(metadata.get("ledger"))
            self._intake = intake.survey(self._log, self.arms, self._ledger, first=not metadata)
            if metadata:
                self.encoder = Encoder(metadata["encoding"])
            else:
                self.encoder = Encoder.fit(
                    self._log.contexts_sample, bool(self._log.form.match_case)
                )
            stack.pop_all()
        # A run that began on a table has learnt from rewards of 0 and 1.
        self._range = (
            metadata.get("reward_range", [0, 1]) if metadata else self._intake.reward_range
        )
        self._sizes = (
            batch_size,
            max(batch_size, min(max_batch_size, most_rows(len(self.arms.names)))),
        )
        self._left, self._waiting = self._intake.fresh, Keys(*np.zeros((5, 0), int))
        intake.describe(self._intake, self._log, earlier, self.arms, metadata, setup.log)

    @property
    def metadata(self) -> dict[str, Any]:
        return {
            "ledger": self._ledger.stored,
            "reward_range": self._range,
            "unfinished": {"log": str(self._log.path), "rows": self._left} if self._left else None,
        }

    def last_step(self, requested: int | None) -> int:
        """The log's end. A total that the run had reached before this log is an earlier one's."""
        end, began = self.stepper.steps + self._left, self.stepper.steps - self._intake.learnt
        if requested is None or not began < requested < end:
            return end
        self._say(f"  stopping at {requested:,} steps, as set; the log ends at step {end:,}")
        return requested

    def advance(self, to_step: int) -> None:
        self.stepper.advance(self.stepper.steps)  # Compiles, even if there is nothing to learn.
        while self._left and (before := self.stepper.steps) < to_step:
            if not len(self._waiting.places):
                self._load_chunk()
            self.stepper.advance(min(to_step, before + len(self._waiting.places)))
            taken = self.stepper.steps - before
            self._ledger.add(self._waiting.take(slice(taken)))
            self._waiting, self._left = self._waiting.take(slice(taken, None)), self._left - taken

    def results(self) -> dict[str, Any]:
        return {
            "arms": int(self.arms.legal.sum()),
            "rows_without_reward": self._intake.pending,
            "rows_already_learnt": self._intake.learnt + self._intake.repeated,
        }

    def close(self) -> None:
        self._log.close()

    def _make_stepper(self, learner: Learner) -> Stepper:
        self._learner, self._steps = learner, EnvironmentSteps()
        width = max(learner.width, len(self.arms.names))
        self._chunks = filter(None, self._log.map(self._fresh_rows, width))
        self._chunk = _Rows(
            _store(tf.float32, learner.width),
            _store(tf.bool, len(self.arms.names)),
            *map(_store, (tf.int32, tf.float32, tf.float32, tf.int32)),
        )
        self._window, self._seed = (tf.Variable([0, 0], trainable=False) for _ in range(2))
        scheduler = TFTrainingScheduler(
            {"mixture": TrainingDefinition(1, self._train, catch_up=False)}
        )
        return Stepper(self._collect, scheduler, jit_compile=False, steps=self._steps)

    def _fresh_rows(self, chunk: Chunk) -> tuple[Keys, _Rows] | None:
        rows = np.flatnonzero(self._intake.to_learn.has(chunk.places))
        if not len(rows):
            return None
        log, (low, high) = self._log.read(chunk, self.arms), self._range
        named = np.isin(log.agent, range(len(self._learner.agent.sub_agents)))
        reward, agent = (log.reward - low) / (high - low), np.where(named, log.agent, UNNAMED)
        rest = (values[rows] for values in (log.offered, log.arm, reward, log.propensity, agent))
        return log.keys.take(rows), _Rows(self.encoder.encode_rows(log.contexts, rows), *rest)

    def _load_chunk(self) -> None:
        self._waiting, rows = next(self._chunks)
        for variable, values in zip(self._chunk, rows, strict=True):
            variable.assign(values.astype(variable.dtype.as_numpy_dtype, copy=False))
        self._window.assign([0, 0])

    def _batch(self) -> _Rows:
        start, stop = tf.unstack(self._window)
        return _Rows(*(variable.read_value()[start:stop] for variable in self._chunk))

    def _collect(self, seed: tf.Tensor) -> Trajectory:
        """Moves the window on. Its size depends on the step alone, so a resume changes nothing."""
        size = tf.clip_by_value(self._steps.result() // _STEPS_PER_BATCH_ROW, *self._sizes)
        start = self._window[1]
        self._window.assign([start, start + tf.cast(size, tf.int32)])
        self._seed.assign(seed)
        batch = self._batch()
        return trajectory.single_step(batch.features, batch.arm, (), batch.reward, 0 * batch.reward)

    def _train(self) -> LossInfo:
        agent, batch = self._learner.agent, self._batch()
        time_step = self._learner.time_step(batch.features, batch.legal)
        logged = (batch.arm, batch.propensity, batch.agent, self._seed.read_value())
        info = agent.collect_policy.replay(time_step, *logged)
        probabilities, (low, high) = agent.mixture_probabilities(), self._range
        reward, size = low + (high - low) * tf.cast(batch.reward, tf.float64), tf.size(batch.arm)
        shares = tf.unstack(probabilities * tf.cast(size, tf.float32))
        self._record(tf.reduce_sum(reward), shares, size)
        chance = tf.reduce_sum(tf.where(info[PROPOSED], probabilities, 0.0), axis=1)
        weight = tf.cast(chance, tf.float64) / tf.cast(batch.propensity, tf.float64)
        self.recent.add("estimated_reward", tf.reduce_sum(weight * reward), tf.reduce_sum(weight))
        steps = trajectory.single_step(
            time_step.observation, batch.arm, info, batch.reward, 0 * batch.reward
        )
        return agent.train(tf.nest.map_structure(lambda leaf: leaf[None], steps))


def _store(dtype: tf.DType, *inner: int) -> tf.Variable:
    """A variable for any number of rows."""
    return tf.Variable(tf.zeros([0, *inner], dtype), shape=[None, *inner], trainable=False)
