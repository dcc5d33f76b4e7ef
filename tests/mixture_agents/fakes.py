"""Sub-agents with known behaviour, and short ways to make experience."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, restart, time_step_spec, trajectory

from mixture_agents import MIXTURE_AGENT_ID, SUBPOLICY_INFO

TIME_STEP = time_step_spec(tf.TensorSpec([2]))
ACTION = BoundedTensorSpec((), tf.int32, 0, 3)


def categorical(*probabilities):
    return tfp.distributions.Categorical(probs=list(map(float, probabilities)))


class Always(TFPolicy):
    takes_stateless_seed = True

    def __init__(self, action, action_spec=ACTION, spec=TIME_STEP, splitter=None):
        super().__init__(spec, action_spec, observation_and_action_constraint_splitter=splitter)
        self._constant = action

    def _action(self, time_step, policy_state, seed=None):
        shape = tf.concat([tf.shape(time_step.discount), tf.shape(self._constant)], 0)
        return PolicyStep(tf.broadcast_to(self._constant, shape))

    def _distribution(self, time_step, policy_state):
        return PolicyStep(tfp.distributions.Deterministic(self._action(time_step, ()).action))


class Recorder(TFAgent):
    """Always plays one arm. Its loss is the sum of its rewards."""

    def __init__(self, arm=0, off_policy=False, spec=TIME_STEP, compilable=False):
        policy = Always(arm, spec=spec)
        super().__init__(spec, ACTION, policy, policy, None)
        self.off_policy, self.compilable, self.seen = off_policy, compilable, []
        self.rows = tf.Variable(0.0)

    def _loss(self, experience, weights=None, training=False):
        reward = tf.nest.flatten(experience.reward)[0]
        return LossInfo(tf.reduce_sum(reward * (1.0 if weights is None else weights)), ())

    def _train(self, experience, weights=None):
        if tf.executing_eagerly():
            self.seen.append((experience, weights))
        every = tf.ones_like(experience.discount)
        self.rows.assign_add(tf.reduce_sum(every if weights is None else weights))
        return self._loss(experience, weights)

    def rewards(self):
        return [experience.reward.numpy().tolist() for experience, _ in self.seen]


def contexts(rows):
    return restart(tf.random.normal([rows, 2]), batch_size=rows)


def logged(ids, rewards, actions=None, info=(), **more):
    """`[N, 1]` experience, or `[B, T]` for nested lists, with only the keys given."""
    ids = np.array(ids, np.int32)
    ids = ids.reshape(len(ids), -1)
    shaped = lambda values: tf.constant(np.reshape(values, ids.shape))  # noqa: E731
    more = {k: tf.constant(v)[:, None] for k, v in more.items()}
    return trajectory.single_step(
        tf.ones([*ids.shape, 2]),
        shaped(np.int32(ids if actions is None else actions)),
        {MIXTURE_AGENT_ID: tf.constant(ids), SUBPOLICY_INFO: info, **more},
        shaped(np.float32(rewards)),
        tf.ones(ids.shape),
    )


def played(time_step, step, reward):
    """`[N, 1]` experience of one batch of decisions."""
    rows = trajectory.single_step(
        time_step.observation, step.action, step.info, reward, time_step.discount
    )
    return tf.nest.map_structure(lambda leaf: leaf[:, None], rows)


def values(module):
    variables = module.variables() if callable(module.variables) else module.variables
    return [variable.numpy().tolist() for variable in variables]


def simulator(agent, batch=32):
    """`run(batches, chances, scale, shift)` plays arms that pay with those chances."""
    count = tf.Variable(0)

    def once(chances, scale, shift):
        seed = tf.stack([7, count.assign_add(1)])
        time_step = restart(tf.ones([batch, 2]), batch_size=batch)
        step = agent.collect_policy.action(time_step, seed=seed)
        wins = tf.random.stateless_uniform([batch], seed + 1000) < tf.gather(chances, step.action)
        agent.train(played(time_step, step, tf.cast(wins, tf.float32) * scale + shift))

    @tf.function(jit_compile=True)
    def loop(batches, *arguments):
        for _ in tf.range(batches):
            once(*arguments)

    def run(batches, chances, scale=1.0, shift=0.0):
        loop(*map(tf.constant, (batches, chances, scale, shift)))
        return agent.mixture_probabilities().numpy()

    return run


def fixed_arms(count, **keywords):
    return [Recorder(arm, compilable=True, **keywords) for arm in range(count)]
