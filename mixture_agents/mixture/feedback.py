"""What a mixer reads from experience: who is credited with each reward, and how likely it was."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from tf_agents.bandits.agents.ranking_agent import CHOSEN_VALUE
from tf_agents.specs.bandit_spec_utils import REWARD_SPEC_KEY
from tf_agents.trajectories import Trajectory

from mixture_agents.mixture import policy, rows

Scalarize = Callable[[Any], tf.Tensor]

# Importance weights divide by logged probabilities; this keeps them finite.
LEAST_PROBABILITY = 1e-6


class Feedback(NamedTuple):
    """N decisions among K sub-agents, in float64. FlatExperience of weight 0 have reward 0.

    In a replayed log no sub-agent was drawn. Each that proposes the played action counts as
    chosen `1 / propensity` times, and the probabilities are all 1.

    Attributes:
      reward: `[N]`.
      weight: `[N]`.
      chosen: `[N, K]`, 1 for the sub-agent that made the decision; none if the floor did.
      proposed: `[N, K]`, 1 for each sub-agent that proposed the played action.
      probabilities: `[N, K]`, the mixture when the decision was made.
      propensity: `[N]`, the probability of the played action.
    """

    reward: tf.Tensor
    weight: tf.Tensor
    chosen: tf.Tensor
    proposed: tf.Tensor
    probabilities: tf.Tensor
    propensity: tf.Tensor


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
    batch = Feedback(
        reward=tf.where(data.weight > 0, reward, tf.zeros_like(reward)),
        weight=tf.cast(data.weight, tf.float64),
        chosen=drawn * (1 - logged(policy.EXPLORED, False))[..., None],
        proposed=logged(policy.PROPOSED, drawn),
        probabilities=probabilities,
        propensity=probability(logged(policy.PROPENSITY, tf.reduce_sum(drawn * probabilities, 1))),
    )
    if policy.REPLAYED in data.info:
        chosen = batch.proposed / batch.propensity[:, None]
        return batch._replace(chosen=chosen, probabilities=tf.ones_like(chosen))
    return batch
