"""Fits a dynamics ensemble: a held-out set, early stopping and the choice of elites."""

import math
from typing import Any

import gin
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from multi_component import seeding
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.moves import Moves, Subset, read_moves
from multi_component.agents.model_based.vectors import fingerprint
from multi_component.agents.optimizers import Minimizer, OptimizerFactory, component_optimizer
from multi_component.annealing import RunClock, check_number
from multi_component.errors import check_count

_UPDATES_PER_CHECK = 50
_CHECKED_MOVES = 1024
_LEAST_GAIN = 0.01


def gaussian_loss(miss: tf.Tensor, deviation: tf.Tensor) -> tf.Tensor:
    """The negative log-likelihood, times a deviation that has no gradient (Seitzer et al. 2022).

    Unweighted, it would give up on whatever it once found hard to predict.
    """
    likelihood = 0.5 * tf.square(miss / deviation) + tf.math.log(deviation)
    return likelihood * tf.stop_gradient(deviation)


def ranked_probability_score(miss: tf.Tensor, deviation: tf.Tensor) -> tf.Tensor:
    """The CRPS of a Gaussian: E|X - y| - E|X - X'| / 2. It is |miss| if the deviation is 0.

    It rewards the right deviation, as likelihood does, but one outlier cannot swamp it.
    """
    z = miss / (math.sqrt(2) * deviation)
    spread = (math.sqrt(2) * tf.exp(-z * z) - 1) / math.sqrt(math.pi)
    return miss * tf.math.erf(z) + deviation * spread


@gin.configurable(module="multi_component", denylist=["model", "clock"])
class DynamicsTrainer(tf.Module):
    """Each fit starts from the last one's weights, and leaves each member at its best.

    Args:
      model: What to fit.
      batch_size: Moves in each member's update. Each member draws its own.
      held_out_share: Of the moves. A hash of a move's observation and action decides, so a move
        that is held out once always is.
      patience: A fit stops after this many updates in which no member's held-out score gains 1%.
      max_updates: Or after this many in all. Both are rounded up to a multiple of 50.
      optimizer: Makes the optimiser, in the gin scope `model`; by default `component_optimizer`.
      clock: What an annealed learning rate follows.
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
        """Fits the moves in `[B, T]` experience, but for those of weight 0.

        Returns:
          The elites' held-out score: 0 if there was no move, and NaN if training diverged.
        """
        moves, weights = read_moves(experience, weights, self.model.states, self.model.actions)
        is_move = weights > 0
        return tf.cond(tf.reduce_any(is_move), lambda: self._fit(moves, is_move), lambda: 0.0)

    def held_out_errors(self) -> dict[str, float]:
        """The elites' mean squared errors at the last fit, for each thing that is learned.

        Those of `state` and `reward` are shares of the data's variance.
        """
        model = self.model
        is_learned = {"state": True, "reward": model.learns_reward}
        is_learned["termination"] = model.learns_termination
        errors = zip(is_learned, self._errors.numpy().tolist(), strict=True)
        return {name: error for name, error in errors if is_learned[name] and model.is_fitted}

    def _fit(self, moves: Moves, is_move: tf.Tensor) -> tf.Tensor:
        model = self.model
        is_training, is_held_out = self._split(moves, is_move)
        model.adapt(moves, tf.cast(is_move, tf.float32))
        rows = Subset.where(is_held_out).spread(_CHECKED_MOVES)
        held_out = moves.take(tf.stack([rows] * model.members))
        scores, is_finite = self._train_to_plateau(moves, Subset.where(is_training), held_out)
        best, elites = tf.math.top_k(-scores, model.elites.shape[0])
        model.elites.assign(elites)
        model.is_fitted.assign(True)
        self._errors.assign(tf.reduce_mean(tf.gather(self._squared_errors(held_out), elites), 0))
        return tf.where(is_finite, -tf.reduce_mean(best), math.nan)

    def _split(self, moves: Moves, is_move: tf.Tensor) -> list[tf.Tensor]:
        """With too few moves for two sets, one serves as both."""
        lots = fingerprint(tf.concat([moves.state, moves.action], -1)) % 1000
        is_held_out = lots < round(1000 * self._held_out_share)
        sets = is_move & ~is_held_out, is_move & is_held_out
        return [tf.where(tf.reduce_any(chosen), chosen, is_move) for chosen in sets]

    def _train_to_plateau(
        self, moves: Moves, training: Subset, held_out: Moves
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each member's best score, and whether every loss was finite."""
        variables = self.model.trainable_variables

        def go_on(done: tf.Tensor, idle: tf.Tensor, total: tf.Tensor, *_: Any) -> tf.Tensor:
            return (done < self._max_updates) & (idle < self._patience) & tf.math.is_finite(total)

        def train_and_check(done: Any, idle: Any, total: Any, best: Any, kept: Any) -> Any:
            total += self._train(moves, training)
            scores = self._scores(held_out)
            gained = scores < (1 - _LEAST_GAIN) * best
            pairs = zip(variables, kept, strict=True)
            kept = [tf.where(gained[:, None, None], now, before) for now, before in pairs]
            idle = tf.where(tf.reduce_any(gained), 0, idle + _UPDATES_PER_CHECK)
            return done + _UPDATES_PER_CHECK, idle, total, tf.where(gained, scores, best), kept

        start = (0, 0, 0.0, self._scores(held_out), [v.read_value() for v in variables])
        done, _, total, best, kept = tf.while_loop(
            go_on, train_and_check, start, parallel_iterations=1
        )
        for variable, weights in zip(variables, kept, strict=True):
            variable.assign(weights)
        self.updates.assign_add(tf.cast(done, tf.int64))
        return best, tf.math.is_finite(total)

    def _train(self, moves: Moves, training: Subset) -> tf.Tensor:
        """Makes the updates between two checks, and returns the sum of their losses."""
        shape = [self.model.members, self._batch_size]

        def update(done: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            batch = moves.take(training.sample(shape, self._seeds()))
            return done + 1, total + self._minimize(lambda: self._loss(batch))

        return tf.while_loop(
            lambda done, _: done < _UPDATES_PER_CHECK, update, (0, 0.0), parallel_iterations=1
        )[1]

    def _loss(self, batch: Moves) -> tf.Tensor:
        miss, deviation, logit = self.model.misses(batch)
        losses = tf.reduce_sum(gaussian_loss(miss, deviation), -1)
        if self.model.learns_termination:
            losses += tf.nn.sigmoid_cross_entropy_with_logits(1 - batch.discount, logit)
        return tf.reduce_mean(losses)

    def _scores(self, held_out: Moves) -> tf.Tensor:
        """`[members]`: the CRPS, averaged over outcomes. For a termination it is Brier's score."""
        miss, deviation, logit = self.model.misses(held_out)
        scores = [ranked_probability_score(miss, deviation)]
        if self.model.learns_termination:
            scores.append(_brier_score(logit, held_out)[..., None])
        return tf.reduce_mean(tf.concat(scores, -1), [1, 2])

    def _squared_errors(self, held_out: Moves) -> tf.Tensor:
        """`[members, 3]`: of the state, the reward and the termination."""
        miss, _, logit = self.model.misses(held_out)
        squares, size = tf.square(miss), self.model.states.size
        state, reward = tf.reduce_mean(squares[..., :size], -1), squares[..., -1]
        return tf.reduce_mean(tf.stack([state, reward, _brier_score(logit, held_out)], -1), 1)


def _brier_score(logit: tf.Tensor, moves: Moves) -> tf.Tensor:
    return tf.square(tf.sigmoid(logit) - (1 - moves.discount))
