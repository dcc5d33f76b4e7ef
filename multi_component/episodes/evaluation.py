"""Plays evaluation episodes with a policy or its export. It changes nothing that training reads."""

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.environments.tf_py_environment import TFPyEnvironment
from tf_agents.trajectories import StepType, TimeStep

from multi_component.demonstrations import steps
from multi_component.environments import loading
from multi_component.episodes.players import Rule
from multi_component.errors import UserError
from multi_component.tracing import own_function

_EVALUATION_STREAM = 1  # Keeps its episodes apart from those of training.


class Episode(NamedTuple):
    """Its return, and whether it succeeded, if the environment says; and its steps, if wanted."""

    total: float
    success: bool | None = None
    steps: Any = None


class NotFiniteError(UserError):
    """The policy's weights are spoilt."""


class Evaluator:
    """Scores a policy in an environment of its own. Every call plays the same starts.

    Args:
      environment: A batch of environments that nothing else steps.
      policy: A `TFPolicy`, a loaded export or a `Rule`.
      seed: Picks the starts.
      max_episode_steps: Where an episode is truncated, since a greedy policy may never end one.
      watch: Is called at each time step, an episode's first and last included.
    """

    def __init__(
        self,
        environment: TFEnvironment,
        policy: Any,
        seed: int,
        max_episode_steps: int,
        watch: Callable[[], None] = lambda: None,
    ) -> None:
        self._environment = environment
        self._policy = policy
        self._seed = seed
        self._max_episode_steps = max_episode_steps
        self._watch, self._successes = watch, loading.success_counter(environment)
        act = lambda *inputs: policy.action(*inputs)[:2]  # noqa: E731
        self._act = act if isinstance(policy, Rule) else own_function(act)
        if isinstance(environment, TFPyEnvironment):
            # Called directly, so Ctrl-C and the environment's own errors arrive as they are.
            self._reset, self._step = environment.pyenv.reset, environment.pyenv.step
        else:
            self._reset = environment.reset
            self._step = own_function(environment.step)

    def episodes(
        self,
        count: int | None,
        keeps_steps: bool = False,
        disturb: Callable[[TimeStep, Any], Any] = lambda _, action: action,
        stream: int = _EVALUATION_STREAM,
    ) -> Iterator[Episode]:
        """Plays so many; None goes on for ever. `disturb` gives the action that is taken.

        Each batch is seeded afresh, so that any two policies get the same episodes.
        """

        def play(number: int) -> list[Episode]:
            loading.seed(self._environment, self._seed, stream, number)
            return self._play_batch(keeps_steps, disturb)

        batches = map(play, itertools.count())
        return itertools.islice(itertools.chain.from_iterable(batches), count)

    def _play_batch(self, keeps_steps: bool, disturb: Callable[..., Any]) -> list[Episode]:
        """One episode in each environment. Taking the first to finish would favour short ones."""
        size = self._environment.batch_size
        time_step, state = self._reset(), self._policy.get_initial_state(size)
        started = np.asarray(time_step.step_type) != StepType.LAST  # Other rows are idle.
        started |= not started.any()
        returns, playing = np.zeros(size), started.copy()
        successes, lengths = 0 * self._successes(), np.zeros(size, int)
        history = [_copied(time_step)] if keeps_steps else []
        actions = []
        self._watch()
        for _ in range(self._max_episode_steps):
            action, state = self._act(time_step, state)
            action = tf.nest.map_structure(np.asarray, action)
            if not all(np.isfinite(part).all() for part in tf.nest.flatten(action)):
                raise NotFiniteError("The policy gave an action that is not finite, in evaluation.")
            time_step = self._step(taken := disturb(time_step, action))
            if keeps_steps:
                history.append(_copied(time_step))
                actions.append((taken, action))
            lengths += playing
            returns += np.where(playing, time_step.reward, 0.0)
            successes += playing[:, None] * self._successes()
            self._watch()
            playing &= np.asarray(time_step.step_type) != StepType.LAST
            if not playing.any():
                break
        outcomes = [bool(won) if known else None for won, known in successes]
        kept = _by_row(history, actions, lengths) if keeps_steps else [None] * size
        return list(itertools.compress(map(Episode, returns.tolist(), outcomes, kept), started))


def _copied(time_step: TimeStep) -> TimeStep:
    return tf.nest.map_structure(np.array, time_step)


def _by_row(history: list[TimeStep], actions: list[Any], lengths: np.ndarray) -> Iterator[Any]:
    """Each environment's episode, from the batch's time steps and its taken and chosen actions."""
    seen, acted = steps.stacked(history), steps.stacked(actions)
    for row, length in enumerate(lengths):
        own = steps.rows(seen, (np.arange(length + 1), row))
        taken, chosen = steps.rows(acted, (np.arange(length), row))
        episode = steps.episode(own.observation, taken, own.reward[1:], own.discount[-1] == 0)
        yield episode._replace(label=chosen)


def success_rate(episodes: Iterable[Episode]) -> dict[str, float]:
    """If any episode has an outcome, those that have none are failures."""
    outcomes = [episode.success for episode in episodes]
    is_known = any(outcome is not None for outcome in outcomes)
    return {"eval_success": outcomes.count(True) / len(outcomes)} if is_known else {}


def score_until_interrupted(
    episodes: Iterator[Episode], log: Callable[[str], None]
) -> dict[str, Any]:
    """Summarises the episodes that finish before the iterator does, or before Ctrl-C."""
    count, mean, squared_error, lowest, highest, next_log = 0, 0.0, 0.0, math.inf, -math.inf, 100
    outcomes = collections.Counter[bool | None]()
    with contextlib.suppress(KeyboardInterrupt):
        for value, success, _ in episodes:
            outcomes[success] += 1
            new_mean = mean + (value - mean) / (count + 1)
            squared_error += (value - mean) * (value - new_mean)
            count, mean = count + 1, new_mean
            lowest, highest = min(lowest, value), max(highest, value)
            if count == next_log:
                log(f"{count:,} episodes: mean return {mean:,.3f}")
                next_log *= 2
    if not count:
        raise KeyboardInterrupt
    return {
        "episodes": count,
        "eval_return": mean,
        "standard_error": math.sqrt(squared_error / (count - 1) / count) if count > 1 else None,
        "min_return": lowest,
        "max_return": highest,
        **success_rate(Episode(0, success) for success in outcomes.elements()),
    }
