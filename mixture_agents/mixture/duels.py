"""The mathematics of the adaptive mixer: sub-agents are compared in pairs, where they disagree.

A row on which two sub-agents proposed the same action says nothing about which is better, so
side (j, k) of a duel keeps only the rewards of actions that j proposed and k did not. Each side
is kept over several memories at once, and is judged on the longest that no shorter one
contradicts (Lepski's method). That is long enough for rare clicks, and short after a change.

Moments are `[L, K, K, 4]`: for each memory and side, the faded sums of w, w^2, w r and w r^2.
Rewards only ever enter as a difference over a standard deviation, so their scale is immaterial.
"""

from typing import NamedTuple

import tensorflow as tf

MEMORIES = tuple(64.0 * 4**power for power in range(7))  # In decisions.
_CONTRADICTION = 4.0  # Standard errors.
_EXPLORATION_RANGE = (0.01, 0.5)


class Summary(NamedTuple):
    mean: tf.Tensor
    variance: tf.Tensor
    count: tf.Tensor


def moments(reward: tf.Tensor, credit: tf.Tensor, proposed: tf.Tensor) -> tf.Tensor:
    """`[K, K, 4]` for `[N]` rewards. `credit[n, j]` weighs row n for j; 0 unless j proposed it."""
    weight = credit[:, :, None] * (1 - proposed)[:, None, :]
    reward = reward[:, None, None]
    terms = [weight, weight * weight, weight * reward, weight * reward * reward]
    return tf.reduce_sum(tf.stack(terms, axis=-1), axis=0)


def fading(before: tf.Tensor, added: tf.Tensor) -> tf.Tensor:
    """`[L]` factors for `added` decisions after `before`."""
    by_memory = tf.exp(-added / tf.constant(MEMORIES, tf.float64))
    return tf.minimum(by_memory, fading_by_age(before, added))


def fading_by_age(before: tf.Tensor, added: tf.Tensor) -> tf.Tensor:
    """No memory outlasts about half the run, since sub-agents improve and early rows mislead."""
    return tf.square(tf.math.divide_no_nan(before, before + added))


def summarize(sums: tf.Tensor) -> Summary:
    """The weighted mean and variance, and the effective number of rows."""
    weight, weight_squared, total, total_squared = tf.unstack(sums, axis=-1)
    mean = _divide(total, weight)
    variance = tf.maximum(_divide(total_squared, weight) - mean * mean, 0)
    return Summary(mean, variance, _divide(weight * weight, weight_squared))


def settled(sums: tf.Tensor, variance: tf.Tensor) -> Summary:
    """`[K, K]`: each side's estimate from its longest memory that no shorter one contradicts."""
    each = summarize(sums)
    # Axis 0 is the memory on trial, and axis 1 the witness.
    gap = tf.square(each.mean[:, None] - each.mean[None]) * each.count[None]
    allowed = _CONTRADICTION**2 * tf.maximum(variance, each.variance)[None]
    memory = tf.range(len(MEMORIES))
    shorter = (memory[None] < memory[:, None])[:, :, None, None]
    contradicted = tf.reduce_any((gap > allowed) & shorter, axis=1)
    first = tf.reduce_min(tf.where(contradicted, memory[:, None, None], len(MEMORIES)), axis=0)
    kept = tf.cast(memory[:, None, None] == first - 1, tf.float64)
    return Summary(*(tf.reduce_sum(kept * value, axis=0) for value in each))


def win_probabilities(sums: tf.Tensor) -> tf.Tensor:
    """`[K]`, summing to 1: in proportion to each one's probability of winning its hardest duel."""
    variance = summarize(sums[-1] + tf.transpose(sums[-1], [1, 0, 2])).variance
    side = settled(sums, variance)
    rival = Summary(*(tf.transpose(value) for value in side))
    count = _divide(side.count * rival.count, side.count + rival.count)
    variance = tf.maximum(variance, tf.maximum(side.variance, rival.variance))
    score = (side.mean - rival.mean) * tf.sqrt(_divide(count, variance))
    agents = sums.shape[1]
    hardest = tf.reduce_min(score + 1e9 * tf.eye(agents, dtype=tf.float64), axis=1)
    winning = tf.math.erfc(-hardest / 2**0.5) + 1e-30
    return winning / tf.reduce_sum(winning)


def with_exploration(best: tf.Tensor, need: tf.Tensor, decisions: tf.Tensor) -> tf.Tensor:
    """Gives sub-agent k at least `need[k] / sqrt(decisions)` of an equal share, within a range."""
    floor = tf.clip_by_value(need * tf.math.rsqrt(decisions), *_EXPLORATION_RANGE) / best.shape[0]
    return floor + (1 - tf.reduce_sum(floor)) * best


def _divide(numerator: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    """0 where the denominator has faded to nothing."""
    return tf.where(denominator > 1e-200, numerator / denominator, tf.zeros_like(numerator))
