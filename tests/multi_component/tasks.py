"""Tiny in-graph tasks, and a way to run any gin file on one without the binaries."""

import gin
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec

import mixture_agents.configurables  # noqa: F401
from multi_component import InGraphEnvironment, seeding
from multi_component.harness import config
from multi_component.harness.experiment import Setup
from multi_component.harness.settings import Problem, RunSettings

SMALL_PPO = [
    "ComponentPpoAgent.rollout_steps = 256",
    "ComponentPpoAgent.minibatch_size = 128",
    "ComponentPpoAgent.epochs = 4",
    "ComponentPpoAgent.sequence_length = 4",
]
SMALL_SAC = [
    "EpisodicSettings.num_environments = 4",
    "EpisodicSettings.replay_steps = 8000",
    "ComponentSacAgent.warmup_steps = 64",
    "ComponentSacAgent.batch_size = 48",
    "ComponentSacAgent.sequence_length = 3",
    "ComponentSacAgent.initial_temperature = 0.1",
    "ComponentSacAgent.tau = 0.05",
]
SMALL = {"ppo": SMALL_PPO, "sac": SMALL_SAC, "dqn": [], "portfolio": SMALL_PPO + SMALL_SAC}


def bindings_for(method, bindings=()):
    return [*SMALL[method], "ComponentPolicy.hidden_sizes = (32,)", *bindings]


def experiment(method, problem, *bindings, steps=10_000, seed=0):
    """`problem` is an id or an environment's factory."""
    gin.clear_config()
    config.parse([f"{method}.gin"], bindings_for(method, bindings), {})
    if not isinstance(problem, str):
        gin.bind_parameter("EpisodicSettings.environment", problem)
    seeding.seed_everything(seed)
    env = problem if isinstance(problem, str) else None
    return RunSettings().build_experiment(Setup(Problem(env=env), seed, steps))


def coin(seed, shape, sides=2):
    return tf.cast(tf.random.stateless_uniform(shape, seed, 0, sides, tf.int32), tf.float32)


class Aim(InGraphEnvironment):
    """One step. The observation, on an awkward scale, tells the best action in [10, 14]."""

    def __init__(self, batch_size):
        action = BoundedTensorSpec([2], tf.float32, 10.0, 14.0)
        super().__init__(tf.TensorSpec([2]), action, batch_size, 1)

    def _start(self, seed):
        return tf.random.stateless_uniform([self.batch_size, 2], seed, -1, 1)

    def _move(self, state, action):
        reward = 1 - tf.reduce_mean(tf.abs(action - 12 - state), 1) * 2
        return state, reward, tf.ones_like(reward, tf.bool)

    def _observe(self, state):
        return 1000 + 100 * state


class Copy(InGraphEnvironment):
    """One step. Each branch of a [3, 3, 3, 2] action should repeat what is observed."""

    def __init__(self, batch_size):
        spec = BoundedTensorSpec([4], tf.int32, 0, [2, 2, 2, 1])
        super().__init__(spec, spec, batch_size, 1)

    def _start(self, seed):
        return tf.cast(coin(seed, [self.batch_size, 4], 6), tf.int32) % [3, 3, 3, 2]

    def _move(self, state, action):
        reward = tf.reduce_mean(tf.cast(state == action, tf.float32), 1)
        return state, reward, tf.ones_like(reward, tf.bool)

    def _observe(self, state):
        return state


class Look(InGraphEnvironment):
    """One step. Name the bright band of an image; action 4, which is illegal, would cost 100."""

    def __init__(self, batch_size):
        seen = {
            "image": BoundedTensorSpec([8, 8, 1], tf.uint8, 0, 255),
            "legal_actions": tf.TensorSpec([5], tf.bool),
        }
        super().__init__(seen, BoundedTensorSpec([], tf.int64, 0, 4), batch_size, 1)

    def _start(self, seed):
        return tf.cast(coin(seed, [self.batch_size], 4), tf.int64)

    def _move(self, state, action):
        reward = tf.where(action == 4, -100.0, tf.cast(state == action, tf.float32))
        return state, reward, tf.ones_like(reward, tf.bool)

    def _observe(self, state):
        rows = tf.repeat(tf.one_hot(state, 4), 2, axis=1)
        image = tf.cast(255 * rows[:, :, None, None] * tf.ones([8, 1]), tf.uint8)
        legal = tf.tile([[True, True, True, True, False]], [self.batch_size, 1])
        return {"image": image, "legal_actions": legal}


class Recall(InGraphEnvironment):
    """A cue is shown at the first step only, and the third action should repeat it."""

    def __init__(self, batch_size):
        super().__init__(tf.TensorSpec([2]), BoundedTensorSpec([], tf.int32, 0, 1), batch_size, 3)

    def _start(self, seed):
        return coin(seed, [self.batch_size, 1]) * [1.0, 0.0]

    def _move(self, state, action):
        cue, time = tf.unstack(state, axis=1)
        is_right = (time == 2) & (tf.cast(action, tf.float32) == cue)
        return state + tf.constant([0.0, 1.0]), tf.cast(is_right, tf.float32), time == 2

    def _observe(self, state):
        cue, time = tf.unstack(state, axis=1)
        return tf.stack([tf.where(time == 0, 2 * cue - 1, 0.0), time], 1)


class Lock(InGraphEnvironment):
    """Only the right one of 4 actions, 9 times running, pays: 1 random episode in 262,144.

    A wrong one goes back to the start and ends nothing, so no bonus is earned by merely lasting.
    """

    DEPTH = 9

    def __init__(self, batch_size):
        place = BoundedTensorSpec([], tf.int32, 0, self.DEPTH)
        super().__init__(place, BoundedTensorSpec([], tf.int32, 0, 3), batch_size, self.DEPTH)

    def _start(self, seed):
        return tf.zeros([self.batch_size], tf.int32)

    def _move(self, state, action):
        is_right = action == (3 * state + 1) % 4
        state = tf.where(is_right, state + 1, 0)
        return state, tf.cast(state == self.DEPTH, tf.float32), state == self.DEPTH

    def _observe(self, state):
        return state
