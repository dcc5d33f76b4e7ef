"""The mathematics of comparing M reward models by their errors on rows that they have not learnt.

A model's prediction is a baseline, its mean over the arms, plus the played arm's advantage. Only
the advantages decide which arm is played. So each model's advantages are tried with every model's
baseline, and an effect that all arms share earns no model anything. These M x M experts have log
weights that follow their Gaussian likelihood, as in Hedge, but never fall far behind the leader:
one that starts to predict better leads soon, however long it was worse.
"""

import tensorflow as tf

_LEARNING_RATE = 1.5
MOST_BEHIND = 10.0


def squared_errors(
    predictions: tf.Tensor, arm: tf.Tensor, reward: tf.Tensor, weight: tf.Tensor
) -> tf.Tensor:
    """`[M, M]` weighted sums, by advantage and then baseline, for `[N, M, A]` predictions."""
    baseline = tf.reduce_mean(predictions, axis=2)
    advantage = tf.gather(predictions, arm, axis=2, batch_dims=1) - baseline
    errors = tf.expand_dims(tf.expand_dims(reward, 1) - advantage, 2) - tf.expand_dims(baseline, 1)
    weight = tf.reshape(weight, [-1, 1, 1])
    return tf.reduce_sum(tf.math.multiply_no_nan(tf.square(errors), weight), axis=0)


def of_leader(errors: tf.Tensor, log_weights: tf.Tensor, asked: tf.Tensor) -> tf.Tensor:
    """The errors of the leading expert among the `[M, M]` that were asked."""
    leader = tf.argmax(tf.reshape(tf.where(asked, log_weights, tf.float64.min), [-1]))
    return tf.gather(tf.reshape(errors, [-1]), leader)


def updated(log_weights: tf.Tensor, excess_errors: tf.Tensor, variance: tf.Tensor) -> tf.Tensor:
    """`[M, M]` log weights from `-MOST_BEHIND` to 0, after errors in noise of that variance."""
    log_weights -= _LEARNING_RATE / 2 * tf.math.divide_no_nan(excess_errors, variance)
    return tf.maximum(log_weights - tf.reduce_max(log_weights), -MOST_BEHIND)
