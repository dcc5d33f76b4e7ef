"""An agent whose action is its one weight, which every update raises by 1."""

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, StepType

from mixture_agents.self_play.experiment import SelfPlayExperiment
from mixture_agents.self_play.settings import SelfPlaySettings
from multi_component.agent import Component
from multi_component.feeds import Consume
from multi_component.harness.experiment import Setup
from multi_component.harness.settings import Problem
from multi_component.trainer import WHOLE_AGENT
from tests.mixture_agents.self_play import scripted

NEVER = 10**9


class Constant(TFPolicy):
    def __init__(self, time_step_spec, action_spec):
        super().__init__(time_step_spec, action_spec)
        self.weight = tf.Variable(1.0)

    def _action(self, time_step, policy_state, seed=None):
        return PolicyStep(tf.fill(tf.shape(time_step.step_type), self.weight), (), ())


@gin.configurable(module="self_play_tests")
class RisingAgent(TFAgent):
    """`moves` holds (seen, action, reward, discount, next seen) of all that it was trained on."""

    def __init__(self, time_step_spec, action_spec, interval=1):
        policy = Constant(time_step_spec, action_spec)
        counter = tf.Variable(0, dtype=tf.int64)
        super().__init__(
            time_step_spec, action_spec, policy, policy, None, train_step_counter=counter
        )
        self.components = {WHOLE_AGENT: Component(interval, Consume(episodes=True))}
        moves = []
        self.moves = lambda: moves

    def _train(self, experience, weights=None):
        def note(kinds, seen, *rest):
            for slot, t in zip(*np.nonzero(kinds[:, :-1] != StepType.LAST), strict=True):
                values = (round(float(part[slot, t]), 3) for part in rest)
                self.moves().append((seen[slot, t].tolist(), *values, seen[slot, t + 1].tolist()))

        names = "step_type", "observation", "action", "reward", "discount"
        tf.numpy_function(note, [getattr(experience, name) for name in names], [])
        self.policy.weight.assign_add(1.0)
        return LossInfo(tf.zeros([]), ())


def experiment(scripts, interval=1, game=None, workers=0, **settings):
    """One game at a time, against a copy of the first weights, unless `settings` say otherwise."""
    periods = dict.fromkeys(["save_steps", "swap_steps", "team_change"], NEVER)
    arguments = {"scripts": scripts, **(game or {})}
    own = {"agent": RisingAgent, "num_games": 1, "game_arguments": arguments, **periods}
    own |= {"cooperative": False, "greedy": True}  # Random play would use up the scripts.
    gin.bind_parameter("RisingAgent.interval", interval)
    setup = Setup(Problem(env=scripted.NAME), seed=0, steps=1000, workers=workers)
    return SelfPlayExperiment(setup, SelfPlaySettings(**own | settings))


def started(*arguments, **settings):
    # Two games only show their spaces, so of two scripts the first is next.
    scripted.PLAYED.clear()
    built = experiment(*arguments, **settings)
    built.advance(0)
    scripted.PLAYED[:] = scripted.PLAYED[-len(built.league.sides) :]
    return built
