"""Fits a dynamics ensemble: a held-out set, early stopping and the choice of elites."""

import math
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import Trajectory

from multi_component import seeding
from multi_component.agents.model_based.batches import Subset, TransitionBatch, flatten_transitions
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.vectors import fingerprint
from multi_component.agents.optimizers import Minimizer, OptimizerFactory, component_optimizer
from multi_component.annealing import RunClock, check_number
from multi_component.errors import check_count

_UPDATES_PER_CHECK = 50
_MAX_HELD_OUT = 1024
_MIN_IMPROVEMENT = 0.01


def gaussian_loss(residual: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
    """The negative log-likelihood, times a std that has no gradient (Seitzer et al. 2022).

    Without that weight, the model would give up on whatever it once found hard to predict.
    """
    likelihood = 0.5 * tf.square(residual / std) + tf.math.log(std)
    return likelihood * tf.stop_gradient(std)


def ranked_probability_score(residual: tf.Tensor, std: tf.Tensor) -> tf.Tensor:
    """The CRPS of a Gaussian: E|X - y| - E|X - X'| / 2. It is |residual| if the std is 0.

    It rewards a calibrated std, as the likelihood does, but one outlier cannot dominate it.
    """
    z = residual / (math.sqrt(2) * std)
    spread = (math.sqrt(2) * tf.exp(-z * z) - 1) / math.sqrt(math.pi)
    return residual * tf.math.erf(z) + std * spread


@gin.configurable(module="multi_component", denylist=["model", "clock"])
class DynamicsTrainer(tf.Module):
    """Fits a `DynamicsEnsemble`, with a held-out set and early stopping.

    Each fit starts from the last one's weights, and leaves each member at its best.

    Args:
      model: The ensemble to fit.
      batch_size: The transitions in each gradient step. Each member samples its own.
      held_out_share: The share of the transitions that is held out. A hash of the observation and
        the action decides, so a transition that is held out once always is.
      patience: A fit stops after this many gradient steps in which no member's held-out score
        gains 1%. It is rounded up to a multiple of 50.
      max_updates: The most gradient steps in one fit, also rounded up to a multiple of 50.
      optimizer: The function that makes the optimiser, in the gin scope `model`. The default is
        `component_optimizer`.
      clock: What an annealed learning rate follows.

    Raises:
      ValueError: If a count is not positive, or `held_out_share` is not from 0 to 0.9.

    Example:
      >>> from multi_component import DynamicsEnsemble, DynamicsTrainer, InGraphPendulum
      >>> from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
      >>> from tf_agents.policies.random_tf_policy import RandomTFPolicy
      >>> from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
      >>> env = InGraphPendulum(batch_size=50)
      >>> policy = RandomTFPolicy(env.time_step_spec(), env.action_spec())
      >>> buffer = TFUniformReplayBuffer(policy.trajectory_spec, env.batch_size)
      >>> _ = DynamicStepDriver(env, policy, [buffer.add_batch], num_steps=200).run()
      >>> model = DynamicsEnsemble(env.observation_spec(), env.action_spec(), hidden_sizes=(16,))
      >>> trainer = DynamicsTrainer(model, max_updates=50)
      >>> _ = trainer.fit(buffer.gather_all())
      >>> sorted(trainer.held_out_errors())
      ['reward', 'state', 'termination']
    """

    def __init__(
        self,
        model: DynamicsEnsemble,
        batch_size: int = 128,
        held_out_share: float = 0.1,
        patience: int = 150,
        max_updates: int = 1000,
        optimizer: OptimizerFactory | None = None,
        clock: RunClock | None = None,
    ) -> None:
        super().__init__()
        check_count("DynamicsTrainer.batch_size", batch_size)
        check_count("DynamicsTrainer.patience", patience)
        check_count("DynamicsTrainer.max_updates", max_updates)
        check_number("DynamicsTrainer.held_out_share", held_out_share, highest=0.9)
        self.model = model
        self._batch_size, self._held_out_share = batch_size, held_out_share
        self._patience, self._max_updates = patience, max_updates
        self._minimize = Minimizer(
            "model",
            model.trainable_variables,
            optimizer or component_optimizer,
            clock or RunClock(),
        )
        self._seeds = seeding.SeedStream()
        self._errors = tf.Variable(tf.zeros([3]), trainable=False)
        self.updates = tf.Variable(0, dtype=tf.int64, trainable=False)

    @tf.function(autograph=False, reduce_retracing=True)
    def fit(self, experience: Trajectory, weights: Any = None) -> tf.Tensor:
        """Fits the model, and chooses its elites.

        Args:
          experience: A `[B, T]` trajectory.
          weights: None, a scalar, `[B]` or `[B, T]`. Rows of weight 0 are left out.

        Returns:
          The elites' held-out CRPS: 0 if there was no transition, and NaN if training diverged.

        Raises:
          ValueError: If the experience is not `[B, T]` with T of 2 or more.
        """
        transitions, weights = flatten_transitions(
            experience, weights, self.model.states, self.model.actions
        )
        is_transition = weights > 0
        return tf.cond(
            tf.reduce_any(is_transition), lambda: self._fit(transitions, is_transition), lambda: 0.0
        )

    def loss(self, experience: Trajectory, weights: Any = None) -> tf.Tensor:
        """Scores the model, and changes nothing.

        Args:
          experience: As in `fit`.
          weights: As in `fit`.

        Returns:
          The elites' CRPS on up to 1,024 of the transitions, or 0 if there is none.
        """
        model = self.model
        transitions, weights = flatten_transitions(experience, weights, model.states, model.actions)
        rows = Subset.where(weights > 0).spread(_MAX_HELD_OUT)
        scores = self._scores(transitions.take(tf.stack([rows] * model.members)))
        return tf.where(
            tf.reduce_any(weights > 0), tf.reduce_mean(tf.gather(scores, model.elites)), 0.0
        )

    def held_out_errors(self) -> dict[str, float]:
        """Reports the elites' mean squared errors at the last fit.

        Returns:
          The errors of those of `state`, `reward` and `termination` that are learnt. The first two
          are shares of the data's variance. The dict is empty before the first fit.
        """
        model = self.model
        is_learned = {"state": True, "reward": model.learns_reward}
        is_learned["termination"] = model.learns_termination
        errors = zip(is_learned, self._errors.numpy().tolist(), strict=True)
        return {name: error for name, error in errors if is_learned[name] and model.is_fitted}

    def _fit(self, transitions: TransitionBatch, is_transition: tf.Tensor) -> tf.Tensor:
        model = self.model
        is_training, is_held_out = self._split(transitions, is_transition)
        model.adapt(transitions, tf.cast(is_transition, tf.float32))
        rows = Subset.where(is_held_out).spread(_MAX_HELD_OUT)
        held_out = transitions.take(tf.stack([rows] * model.members))
        scores, is_finite = self._train_to_plateau(transitions, Subset.where(is_training), held_out)
        best, elites = tf.math.top_k(-scores, model.elites.shape[0])
        model.elites.assign(elites)
        model.is_fitted.assign(True)
        self._errors.assign(tf.reduce_mean(tf.gather(self._squared_errors(held_out), elites), 0))
        return tf.where(is_finite, -tf.reduce_mean(best), math.nan)

    def _split(self, transitions: TransitionBatch, is_transition: tf.Tensor) -> list[tf.Tensor]:
        """Returns the training and held-out flags. If either set is empty, it is all the data."""
        buckets = fingerprint(tf.concat([transitions.state, transitions.action], -1)) % 1000
        is_held_out = buckets < round(1000 * self._held_out_share)
        sets = is_transition & ~is_held_out, is_transition & is_held_out
        return [tf.where(tf.reduce_any(chosen), chosen, is_transition) for chosen in sets]

    def _train_to_plateau(
        self, transitions: TransitionBatch, training: Subset, held_out: TransitionBatch
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each member's best score, and whether every loss was finite."""
        variables = self.model.trainable_variables

        def should_continue(
            done: tf.Tensor, idle: tf.Tensor, total: tf.Tensor, *_: Any
        ) -> tf.Tensor:
            return (done < self._max_updates) & (idle < self._patience) & tf.math.is_finite(total)

        def train_and_check(done: Any, idle: Any, total: Any, best: Any, kept: Any) -> Any:
            total += self._train(transitions, training)
            scores = self._scores(held_out)
            gained = scores < (1 - _MIN_IMPROVEMENT) * best
            pairs = zip(variables, kept, strict=True)
            kept = [tf.where(gained[:, None, None], now, before) for now, before in pairs]
            idle = tf.where(tf.reduce_any(gained), 0, idle + _UPDATES_PER_CHECK)
            return done + _UPDATES_PER_CHECK, idle, total, tf.where(gained, scores, best), kept

        start = (0, 0, 0.0, self._scores(held_out), [v.read_value() for v in variables])
        done, _, total, best, kept = tf.while_loop(
            should_continue, train_and_check, start, parallel_iterations=1
        )
        for variable, weights in zip(variables, kept, strict=True):
            variable.assign(weights)
        self.updates.assign_add(tf.cast(done, tf.int64))
        return best, tf.math.is_finite(total)

    def _train(self, transitions: TransitionBatch, training: Subset) -> tf.Tensor:
        """Makes the updates between two checks, and returns the sum of their losses."""
        shape = [self.model.members, self._batch_size]

        def update(done: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            batch = transitions.take(training.sample(shape, self._seeds()))
            return done + 1, total + self._minimize(lambda: LossInfo(self._loss(batch), ())).loss

        return tf.while_loop(
            lambda done, _: done < _UPDATES_PER_CHECK, update, (0, 0.0), parallel_iterations=1
        )[1]

    def _loss(self, batch: TransitionBatch) -> tf.Tensor:
        residual, std, logit = self.model.residuals(batch)
        losses = tf.reduce_sum(gaussian_loss(residual, std), -1)
        if self.model.learns_termination:
            losses += tf.nn.sigmoid_cross_entropy_with_logits(1 - batch.discount, logit)
        return tf.reduce_mean(losses)

    def _scores(self, held_out: TransitionBatch) -> tf.Tensor:
        """Returns each member's CRPS, averaged over outcomes, with Brier's for termination."""
        residual, std, logit = self.model.residuals(held_out)
        scores = [ranked_probability_score(residual, std)]
        if self.model.learns_termination:
            scores.append(_brier_score(logit, held_out)[..., None])
        return tf.reduce_mean(tf.concat(scores, -1), [1, 2])

    def _squared_errors(self, held_out: TransitionBatch) -> tf.Tensor:
        """Returns `[members, 3]` errors: of the state, the reward and the termination."""
        residual, _, logit = self.model.residuals(held_out)
        squares, size = tf.square(residual), self.model.states.size
        state, reward = tf.reduce_mean(squares[..., :size], -1), squares[..., -1]
        return tf.reduce_mean(tf.stack([state, reward, _brier_score(logit, held_out)], -1), 1)


def _brier_score(logit: tf.Tensor, transitions: TransitionBatch) -> tf.Tensor:
    return tf.square(tf.sigmoid(logit) - (1 - transitions.discount))
