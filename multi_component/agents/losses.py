"""The mathematics of PPO and SAC, as pure functions. Every array is `[B, T]` unless it says."""

import math

import tensorflow as tf

_LARGEST_LOG_RATIO = 20.0
_MOST_JOINT_ACTIONS = 512


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Returns 0 if all the weights are 0."""
    return tf.reduce_sum(values * tf.math.divide_no_nan(weights, tf.reduce_sum(weights)))


def standardized(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Whatever the values' scale. Those that differ only by rounding stay near 0."""
    mean = weighted_mean(values, weights)
    centred, tolerance = values - mean, 1e-10 * tf.square(mean) + 1e-36
    return centred * tf.math.rsqrt(weighted_mean(tf.square(centred), weights) + tolerance)


def explained_variance(values: tf.Tensor, returns: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """1 - Var(returns - values) / Var(returns), a scalar. It is 0 if the returns do not vary."""
    left, total = (
        weighted_mean(tf.square(each - weighted_mean(each, weights)), weights)
        for each in (returns - values, returns)
    )
    return tf.math.divide_no_nan(total - left, total)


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


def policy_change(log_ratios: tf.Tensor, clip: float) -> dict[str, tf.Tensor]:
    """For each row, `r - 1 - log r`, whose mean estimates the KL; and whether r is clipped."""
    excess = tf.exp(tf.minimum(log_ratios, _LARGEST_LOG_RATIO)) - 1
    return {"kl": excess - log_ratios, "clip_fraction": tf.cast(tf.abs(excess) > clip, tf.float32)}


def expected_minimum(q_values: list[tf.Tensor], probabilities: tf.Tensor) -> tf.Tensor:
    """E[min(Q_1, Q_2)], where a Q is a sum over independent branches. SAC adds alpha H to it.

    All are `[B, T, branches, choices]`. The minimum is the mean less half the absolute gap. With
    too many joint actions to list, that gap is a sum of many terms, and is taken to be Gaussian.
    """
    gaps, (branches, choices) = q_values[0] - q_values[1], probabilities.shape[-2:]
    mean = tf.reduce_sum(probabilities * (q_values[0] + q_values[1]), [-2, -1]) / 2
    if branches > 1 and choices**branches > _MOST_JOINT_ACTIONS:
        centres = tf.reduce_sum(probabilities * gaps, -1, keepdims=True)
        variance = tf.reduce_sum(probabilities * tf.square(gaps - centres), [-2, -1])
        gap, width = tf.reduce_sum(centres, [-2, -1]), tf.sqrt(2 * variance + 1e-12)
        spread = width / math.sqrt(math.pi) * tf.exp(-tf.square(gap / width))
        return mean - (spread + gap * tf.math.erf(gap / width)) / 2
    gap, joint = gaps[..., 0, :], probabilities[..., 0, :]
    for branch in range(1, branches):
        gap = tf.concat([gap + gaps[..., branch, c, None] for c in range(choices)], -1)
        joint = tf.concat([joint * probabilities[..., branch, c, None] for c in range(choices)], -1)
    return mean - tf.reduce_sum(joint * tf.abs(gap), -1) / 2


def soft_critic_loss(
    q_values: list[tf.Tensor], rewards: tf.Tensor, discounts: tf.Tensor, next_values: tf.Tensor
) -> tf.Tensor:
    """sum_i (Q_i - (r + d V'))^2 / 2 for each row."""
    targets = tf.stop_gradient(rewards + discounts * next_values)
    return 0.5 * tf.add_n([tf.square(q - targets) for q in q_values])


def temperature_loss(log_temperature: tf.Tensor, excess_entropy: tf.Tensor) -> tf.Tensor:
    """log(alpha) (H - target), a scalar: alpha falls while the entropy is above its target."""
    return log_temperature * tf.stop_gradient(excess_entropy)
