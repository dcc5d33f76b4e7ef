"""The mathematics of comparing M reward models by their errors on rows that they have not learnt.

A model's prediction is a baseline, its mean over the arms, plus the played arm's advantage. Only
the order of the advantages decides which arm is played. So each model's advantages are tried with
every model's baseline, and at S scales: an effect or a factor that all arms share, such as a quiet
season, earns no model anything. These M x M x S experts have log weights that follow their Gaussian
likelihood, as in Hedge, but never fall far behind the leader: one that starts to predict better
leads soon, however long it was worse.
"""

import tensorflow as tf

SCALES = (1.0, 0.5, 2.0)
_LEARNING_RATE = 1.5
MOST_BEHIND = 10.0


def squared_errors(
    predictions: tf.Tensor, arm: tf.Tensor, reward: tf.Tensor, weight: tf.Tensor
) -> tf.Tensor:
    """`[M, M, S]` weighted sums, by advantage, baseline and scale, for `[N, M, A]` predictions."""
    baseline = tf.reduce_mean(predictions, axis=2)
    advantage = tf.gather(predictions, arm, axis=2, batch_dims=1) - baseline
    scaled = advantage[:, :, None, None] * tf.constant(SCALES, advantage.dtype)
    errors = (reward[:, None] - baseline)[:, None, :, None] - scaled
    weight = tf.reshape(weight, [-1, 1, 1, 1])
    return tf.reduce_sum(tf.math.multiply_no_nan(tf.square(errors), weight), axis=0)


def of_leader(errors: tf.Tensor, log_weights: tf.Tensor, asked: tf.Tensor) -> tf.Tensor:
    """The errors of the leading expert among those that were asked."""
    leader = tf.argmax(tf.reshape(tf.where(asked, log_weights, tf.float64.min), [-1]))
    return tf.gather(tf.reshape(errors, [-1]), leader)


def updated(log_weights: tf.Tensor, excess_errors: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """Log weights from `-MOST_BEHIND` to 0, after errors in noise of that variance."""
    log_weights -= _LEARNING_RATE / 2 * tf.math.divide_no_nan(excess_errors, variance)
    return tf.maximum(log_weights - tf.reduce_max(log_weights), -MOST_BEHIND)
