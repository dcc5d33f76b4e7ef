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
from multi_component.agent import Component
from multi_component.feeds import Consume
from multi_component.harness.stepper import Stepper
from multi_component.seeding import SeedStream

# The mixer judges sub-agents on rows before they learn them, so a batch stays this many times
# smaller than the run so far. Later, large batches are much the faster.
_STEPS_PER_BATCH_ROW = 16


class EncodedDecisions(NamedTuple):
    """N rows. `reward` is in the user's units, and `target` in the sub-agents'.

    `importance` is `1 / propensity`, or 0 where the propensity is only a stand-in.
    """

    features: Any
    legal: Any
    arm: Any
    reward: Any
    target: Any
    propensity: Any
    importance: Any
    agent: Any


class Replay:
    """`load` some rows, then advance `stepper`: a step is one row that is learnt from.

    It is the trainer's replay buffer too, and holds the batch that the stepper last collected.
    """

    def __init__(self, model: MixtureModel, settings: BanditSettings, means: RunningMeans) -> None:
        self.model, self._means, self._steps = model, means, EnvironmentSteps()
        largest = min(settings.max_log_batch_size, most_rows(len(model.arms.names)))
        self._sizes = settings.batch_size, max(settings.batch_size, largest)
        self._rows = EncodedDecisions(
            _variable(tf.float32, None),
            _variable(tf.bool, len(model.arms.names)),
            *map(_variable, (tf.int32, tf.float64, tf.float32, tf.float32, tf.float64, tf.int32)),
        )
        self._span, self._seed = (tf.Variable([0, 0], trainable=False) for _ in range(2))
        trainer = model.trainer(Component(1, Consume(), catch_up=False))
        scheduler = trainer.create_training_scheduler(model.agent, self)
        seeds = SeedStream(settings.key(TRAINING))
        self.stepper = Stepper(self._collect, scheduler, False, steps=self._steps, seeds=seeds)

    def load(self, rows: EncodedDecisions) -> None:
        for variable, values in zip(self._rows, rows, strict=True):
            variable.assign(np.asarray(values, variable.dtype.as_numpy_dtype), read_value=False)
        self._span.assign([0, 0], read_value=False)

    def gather_all(self) -> Trajectory:
        """The batch as `[1, N]` experience, with what each sub-agent would have proposed."""
        agent, batch = self.model.agent, self._batch()
        time_step = self.model.time_step(batch.features, batch.legal)
        logged = (batch.arm, batch.propensity, batch.agent, self._seed.read_value())
        info = agent.collect_policy.replay(time_step, *logged)
        self._record(batch, info[PROPOSED], agent.mixture_probabilities())
        steps = trajectory.single_step(
            time_step.observation, batch.arm, info, batch.target, 0 * batch.target
        )
        return tf.nest.map_structure(lambda leaf: leaf[None], steps)

    def _batch(self) -> EncodedDecisions:
        start, stop = tf.unstack(self._span)
        return EncodedDecisions(*(variable.read_value()[start:stop] for variable in self._rows))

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
        size = tf.size(batch.arm)
        shares = tf.unstack(mixture * tf.cast(size, tf.float32))
        self._means.add(tf.reduce_sum(batch.reward), shares, size)
        backing = tf.reduce_sum(tf.where(proposed, mixture, 0.0), axis=1)
        weight = tf.cast(backing, tf.float64) * batch.importance
        total = tf.reduce_sum(weight * batch.reward)
        self._means.recent.add("estimated_reward", total, tf.reduce_sum(weight))


def _variable(dtype: tf.DType, *inner: int | None) -> tf.Variable:
    """A variable for any number of rows."""
    empty = tf.zeros([0, *(size or 0 for size in inner)], dtype)
    return tf.Variable(empty, shape=[None, *inner], trainable=False)
