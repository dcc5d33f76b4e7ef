"""A user's own mixer. Stored runs name it in their settings, so it must keep its name."""

import gin
import tensorflow as tf
import tensorflow_probability as tfp

from mixture_agents import MixtureAgent


@gin.configurable
class Tally(MixtureAgent):
    """Draws each sub-agent in proportion to the rewards of the actions that it has proposed."""

    def __init__(self, agents):
        self.earned = tf.Variable(tf.ones(len(agents)))
        shares = tfp.util.DeferredTensor(self.earned, tf.math.log)
        distribution = tfp.distributions.Categorical(logits=shares)
        super().__init__(distribution, agents, share_rows=True, emit_propensity=True)

    def _update_mixture_distribution(self, experience):
        proposed = tf.cast(experience.policy_info["proposed"], tf.float32)
        self.earned.assign_add(tf.reduce_sum(proposed * experience.reward[..., None], [0, 1]))
