"""When a mixture stops asking a costly sub-agent, and when it tries it again."""

import tensorflow as tf

FIRST_TRIAL, LATER_TRIALS, LONGEST_REST = 2048.0, 512.0, 65536.0  # In decisions.
_RARELY = 0.02


def rest_until(before: tf.Tensor, decisions: tf.Tensor, usage: tf.Tensor) -> tf.Tensor:
    """`[K]`: the number of decisions up to which each rests, given that of `before`.

    One whose `usage` is small at the end of a trial rests for as long again as the run so far.
    """
    tried = decisions >= tf.maximum(before + LATER_TRIALS, FIRST_TRIAL)
    again = decisions + tf.minimum(decisions, LONGEST_REST)
    return tf.where(tried & (usage < _RARELY), again, before)
