"""Trains a mixture on logged decisions, through the stepper and the trainer."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.metrics.tf_metrics import EnvironmentSteps
from tf_agents.trajectories import Trajectory, trajectory

from mixture_agents.bandits.deciding import most_rows
from mixture_agents.bandits.model import MixtureModel
from mixture_agents.bandits.running_means import RunningMeans
from mixture_agents.bandits.settings import TRAINING, BanditSettings
from mixture_agents.mixture.policy import PROPOSED
from mixture_agents.mixture.rows import ROW_WEIGHT
from multi_component.agent import Component
from multi_component.feeds import Consume
from multi_component.harness.stepper import Stepper
from multi_component.seeding import SeedStream

# The mixer judges sub-agents on rows before they learn them, so a batch stays this many times
# smaller than the run so far. Later, large batches are much the faster.
_STEPS_PER_BATCH_ROW = 16


class EncodedDecisions(NamedTuple):
    """N rows. `reward` is in the user's units, and `target` in the sub-agents'.

    `importance` is `1 / propensity`, or 0 where the propensity is only a stand-in. `weight` is
    the examination of the row's position, by which `target` has been divided. `decisions` is how
    many the row stands for.
    """

    features: Any
    legal: Any
    arm: Any
    reward: Any
    target: Any
    propensity: Any
    importance: Any
    agent: Any
    weight: Any
    decisions: Any


class Replay:
    """`load` some rows, then advance `stepper`: a step is one row that is learnt from.

    It is the trainer's replay buffer too, and holds the batch that the stepper last collected.
    """

    def __init__(self, model: MixtureModel, settings: BanditSettings, means: RunningMeans) -> None:
        self.model, self._means, self._steps = model, means, EnvironmentSteps()
        features, legal, _ = model.specs
        largest = min(settings.max_log_batch_size, most_rows(legal.shape[1] or 0))
        self._sizes = settings.batch_size, max(settings.batch_size, largest)
        dtypes = tf.int32, tf.float64, tf.float32, tf.float32, tf.float64, tf.int32, tf.float32
        columns = (tf.TensorSpec([None], dtype) for dtype in (*dtypes, tf.float64))
        specs = EncodedDecisions(features, legal, *columns)
        self._rows = tf.nest.map_structure(_variable, specs)
        self._backing = _variable(tf.TensorSpec([None]))
        self._span, self._seed = (tf.Variable([0, 0], trainable=False) for _ in range(2))
        trainer = model.trainer(Component(1, Consume(), catch_up=False))
        scheduler = trainer.create_training_scheduler(model.agent, self)
        seeds = SeedStream(settings.key(TRAINING))
        self.stepper = Stepper(self._collect, scheduler, False, steps=self._steps, seeds=seeds)

    def load(self, rows: EncodedDecisions) -> None:
        for variable, values in zip(*map(tf.nest.flatten, (self._rows, rows)), strict=True):
            variable.assign(np.asarray(values, variable.dtype.as_numpy_dtype), read_value=False)
        self._backing.assign(np.zeros(0, np.float32), read_value=False)
        self._span.assign([0, 0], read_value=False)

    def backing(self, rows: int) -> np.ndarray:
        """For the latest rows, the mixture's weight behind the played arm before it learnt them."""
        return self._backing.numpy()[-rows:]

    def gather_all(self) -> Trajectory:
        """The batch as `[1, N]` experience, with what each sub-agent would have proposed."""
        agent, batch = self.model.agent, self._batch()
        time_step = self.model.time_step(batch.features, batch.legal)
        logged = (batch.arm, batch.propensity, batch.agent, self._seed.read_value())
        weight = batch.weight * tf.cast(batch.decisions, tf.float32)
        info = agent.collect_policy.replay(time_step, *logged) | {ROW_WEIGHT: weight}
        self._record(batch, info[PROPOSED], agent.mixture_probabilities())
        steps = trajectory.single_step(
            time_step.observation, batch.arm, info, batch.target, 0 * batch.target
        )
        return tf.nest.map_structure(lambda leaf: leaf[None], steps)

    def _batch(self) -> EncodedDecisions:
        start, stop = tf.unstack(self._span)
        return tf.nest.map_structure(lambda variable: variable.read_value()[start:stop], self._rows)

    def _collect(self, seed: tf.Tensor) -> Trajectory:
        """Takes the next batch. Its size depends on the step alone, so a resume changes nothing."""
        size = tf.clip_by_value(self._steps.result() // _STEPS_PER_BATCH_ROW, *self._sizes)
        start = self._span[1]
        stop = start + tf.cast(size, tf.int32)
        self._span.assign([start, stop])
        self._seed.assign(seed)
        reward = self._rows.target.read_value()[start:stop]
        return trajectory.single_step((), (), (), reward, 0 * reward)

    def _record(self, batch: EncodedDecisions, proposed: tf.Tensor, mixture: tf.Tensor) -> None:
        size = tf.reduce_sum(batch.decisions)
        shares = tf.unstack(mixture * tf.cast(size, tf.float32))
        self._means.add(tf.reduce_sum(batch.reward * batch.decisions), shares, size)
        backing = tf.reduce_sum(tf.where(proposed, mixture, 0.0), axis=1)
        self._backing.assign(tf.concat([self._backing, backing], axis=0))
        weight = tf.cast(backing, tf.float64) * batch.importance * batch.decisions
        total = tf.reduce_sum(weight * batch.reward)
        self._means.recent.add("estimated_reward", total, tf.reduce_sum(weight))


def _variable(spec: tf.TensorSpec) -> tf.Variable:
    """A variable for any number of rows."""
    empty = tf.zeros([size or 0 for size in spec.shape], spec.dtype)
    return tf.Variable(empty, shape=spec.shape, trainable=False)
