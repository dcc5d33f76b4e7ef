"""Starts a run's agent from its demonstrations: stored ones, or those of a rule that it plays."""

import statistics
from typing import Any

import numpy as np
import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.trajectories import StepType, TimeStep

from multi_component.demonstrations import fitting, reading, steps
from multi_component.demonstrations.fitting import Spaces
from multi_component.demonstrations.pretraining import Pretraining
from multi_component.episodes import players
from multi_component.episodes.evaluation import Evaluator
from multi_component.episodes.settings import EpisodicSettings
from multi_component.harness import sources
from multi_component.harness.experiment import Setup

_MOST_RANDOM = 0.3
_STREAM = 2  # Keeps these episodes apart from those of training and of evaluation.


def teach(
    pretraining: Pretraining, setup: Setup, settings: EpisodicSettings, environment: TFEnvironment
) -> dict[str, Any]:
    """Returns entries for the summary."""
    if not (name := setup.problem.demonstrations):
        pretraining.hold()
        return {}
    spaces = Spaces.from_specs(environment.observation_spec(), environment.action_spec())
    if not sources.is_player(name):
        found = pretraining.learn(reading.read(name, spaces, setup), is_rule=False)
        return {"demonstrations": found}
    rule = players.find(name, environment, setup.seed)
    evaluator = Evaluator(environment, rule, setup.seed, settings.eval_max_episode_steps)
    score = statistics.fmean(own.total for own in evaluator.episodes(settings.eval_episodes))
    played = _play(evaluator, spaces, pretraining.settings.rule_steps, setup.seed)
    found = pretraining.learn(played, is_rule=True)
    return {"demonstrations": found, "baseline_return": score}


def _play(evaluator: Evaluator, spaces: Spaces, count: int, seed: int) -> steps.Steps:
    """Whole episodes with at least `count` steps, in which some of the actions are random.

    The clone thereby sees how the rule recovers from mistakes (Laskey et al. 2017), and the critic
    what other actions are worth. Their share differs between episodes, from none to `_MOST_RANDOM`.
    """
    generator, shares = np.random.default_rng([seed, _STREAM]), {}

    def disturb(time_step: TimeStep, action: Any) -> Any:
        action, time_step = tf.nest.map_structure(np.array, (action, time_step))
        for row, kind in enumerate(time_step.step_type):
            if kind == StepType.FIRST or row not in shares:
                shares[row] = _MOST_RANDOM * generator.random() ** 2
            if generator.random() < shares[row]:
                mask = fitting.flat_mask(steps.rows(time_step.observation, row))
                own = players.random_action(spaces, mask, generator)
                for batch, part in zip(*map(tf.nest.flatten, (action, own)), strict=True):
                    batch[row] = part
        return action

    played, episodes = [], evaluator.episodes(None, True, disturb, _STREAM)
    while count > 0:
        played.append(next(episodes).steps)
        count -= len(played[-1].ends)
    return steps.joined(played)
