"""What a mixer reads from experience: who is credited with each reward, and how likely it was."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tf_agents.bandits.agents.ranking_agent import CHOSEN_VALUE
from tf_agents.specs.bandit_spec_utils import REWARD_SPEC_KEY
from tf_agents.trajectories import Trajectory

from mixture_agents.mixture.mixers import LEAST_PROBABILITY, Feedback
from mixture_agents.mixture.tf import policy, rows

Scalarize = Callable[[Any], tf.Tensor]


def total_reward(reward: Any) -> tf.Tensor:
    """`[N]`: a dict's `reward` or `chosen_value` entry if it has one, summed over all else."""
    if isinstance(reward, Mapping):
        reward = reward.get(REWARD_SPEC_KEY, reward.get(CHOSEN_VALUE, reward))
    leaves = [tf.cast(leaf, tf.float64) for leaf in tf.nest.flatten(reward)]
    return tf.add_n([tf.reduce_sum(leaf, list(range(1, len(leaf.shape)))) for leaf in leaves])


def read(experience: Trajectory, current: tf.Tensor, scalarize: Scalarize | None) -> Feedback:
    """Experience that logs only the choice is taken to come from the `current` probabilities."""
    data = rows.flatten(experience)

    def logged(key: str, default: Any) -> tf.Tensor:
        return tf.cast(data.info.get(key, default), tf.float64)

    def probability(value: tf.Tensor) -> tf.Tensor:
        return tf.where(value >= LEAST_PROBABILITY, value, tf.cast(LEAST_PROBABILITY, tf.float64))

    drawn = tf.one_hot(data.info[policy.MIXTURE_AGENT_ID], current.shape[0], dtype=tf.float64)
    probabilities = probability(logged(policy.MIXTURE_PROBABILITIES, current) + 0 * drawn)
    reward = tf.cast((scalarize or total_reward)(data.reward), tf.float64)
    reward = tf.where(data.weight > 0, reward, tf.zeros_like(reward))
    weight, proposed = tf.cast(data.weight, tf.float64), logged(policy.PROPOSED, drawn)
    propensity = probability(logged(policy.PROPENSITY, tf.reduce_sum(drawn * probabilities, 1)))
    if policy.REPLAYED in data.info:
        return Feedback.of_log(reward, weight, proposed, propensity)
    chosen = drawn * (1 - logged(policy.EXPLORED, False))[..., None]
    return Feedback(reward, weight, chosen, proposed, probabilities, propensity)
