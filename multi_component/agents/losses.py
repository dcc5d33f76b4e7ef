"""The mathematics of PPO and SAC, as pure functions. Every array is `[B, T]` unless it says."""

import tensorflow as tf

_LARGEST_LOG_RATIO = 20.0


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns 0 if all the weights are 0."""
    return tf.reduce_sum(values * tf.math.divide_no_nan(weights, tf.reduce_sum(weights)))


def standardized(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    centred = values - weighted_mean(values, weights)
    return centred * tf.math.rsqrt(weighted_mean(tf.square(centred), weights) + 1e-12)


def generalized_advantages(
    rewards: tf.Tensor,
    discounts: tf.Tensor,
    values: tf.Tensor,
    is_transition: tf.Tensor,
    lambda_: float,
) -> tf.Tensor:
    """A_t = r_t + d_t V_{t+1} - V_t + lambda d_t A_{t+1} (Schulman et al. 2016).

    `values` is `[B, T + 1]`. A_t is 0 where `is_transition` is false, so nothing crosses a
    boundary, and the transition before one still bootstraps from the boundary's value.
    """
    errors = tf.where(is_transition, rewards + discounts * values[:, 1:] - values[:, :-1], 0.0)
    carried = tf.where(is_transition, lambda_ * discounts, 0.0)
    advantages = tf.scan(
        lambda later, now: now[0] + now[1] * later,
        (tf.transpose(errors), tf.transpose(carried)),
        tf.zeros_like(errors[:, 0]),
        reverse=True,
    )
    return tf.transpose(advantages)


def clipped_surrogate_loss(log_ratios: tf.Tensor, advantages: tf.Tensor, clip: float) -> tf.Tensor:
    """-min(r A, clip(r, 1 - e, 1 + e) A) for each row (Schulman et al. 2017)."""
    ratios = tf.exp(tf.minimum(log_ratios, _LARGEST_LOG_RATIO))
    clipped = tf.clip_by_value(ratios, 1 - clip, 1 + clip)
    return -tf.minimum(ratios * advantages, clipped * advantages)


def soft_values(q_values: list[tf.Tensor], entropy: tf.Tensor, temperature: tf.Tensor) -> tf.Tensor:
    """V = min_i Q_i + alpha H (Haarnoja et al. 2018). SAC's actor maximises it."""
    return tf.minimum(*q_values) + temperature * entropy


def soft_critic_loss(
    q_values: list[tf.Tensor], rewards: tf.Tensor, discounts: tf.Tensor, next_values: tf.Tensor
) -> tf.Tensor:
    """sum_i (Q_i - (r + d V'))^2 / 2 for each row."""
    targets = tf.stop_gradient(rewards + discounts * next_values)
    return 0.5 * tf.add_n([tf.square(q - targets) for q in q_values])


def temperature_loss(log_temperature: tf.Tensor, excess_entropy: tf.Tensor) -> tf.Tensor:
    """log(alpha) (H - target), a scalar: alpha falls while the entropy is above its target."""
    return log_temperature * tf.stop_gradient(excess_entropy)
