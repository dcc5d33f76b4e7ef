"""Takes one step in every environment, and stores it."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tf_agents.environments import TFEnvironment
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, StepType, TimeStep, Trajectory, from_transition

from multi_component import seeding
from multi_component.harness.averages import Averages


class Collector(tf.Module):
    """Its checkpoint holds the episodes under way, as the policy sees them.

    Args:
      environment: A batch of environments.
      policy: Acts in them.
      store: Gets each column of experience.
      returns: Each gets the return of every finished episode, as "return".
    """

    def __init__(
        self,
        environment: TFEnvironment,
        policy: TFPolicy,
        store: Callable[[Trajectory], Any],
        returns: Sequence[Averages] = (),
    ) -> None:
        super().__init__()
        # Methods are kept, not objects: the learner and the environment are saved elsewhere.
        self._step, self._reset = environment.step, environment.reset
        self._action, self._is_seeded = policy.action, seeding.takes_stateless_seed(policy)
        self._store = store
        self._adders = tuple(averages.add for averages in returns)
        size = environment.batch_size
        self._specs = lambda: (policy.time_step_spec, policy.policy_state_spec)
        zeros = tf.nest.flatten(tensor_spec.zero_spec_nest(self._specs(), [size]))
        self._carried = [tf.Variable(value, trainable=False) for value in zeros]
        self._initial_state = lambda: policy.get_initial_state(size)
        self._totals = tf.Variable(tf.zeros([2, size], tf.float64), trainable=False)
        self._bad_actions = tf.Variable(False, trainable=False)
        self.episodes = Averages(["return", "length"])

    @property
    def saw_bad_action(self) -> bool:
        """Whether the policy has given a number that is not finite."""
        return bool(self._bad_actions)

    def start(self, cut_short: bool) -> None:
        """Starts new episodes. `cut_short` first ends the stored ones, as a time limit would."""
        time_step = self._reset()
        if cut_short:
            self._store(_transition(self._current()[0], self._act(tf.constant([0, 0])), time_step))
        self._carry(time_step, self._initial_state())
        self._totals.assign(tf.zeros_like(self._totals))

    def collect(self, seed: tf.Tensor) -> Trajectory:
        """One step of each environment."""
        step = self._act(seed)
        next_time_step = self._step(step.action)
        column = _transition(self._current()[0], step, next_time_step)
        self._store(column)
        self._carry(next_time_step, step.state)
        self._count_episodes(next_time_step)
        return column

    def _act(self, seed: tf.Tensor) -> PolicyStep:
        step = self._action(*self._current(), seed=seed if self._is_seeded else None)
        # A choice among NaN scores is a valid integer, so its log-probability is looked at too.
        info = step.info.get("log_probability", ()) if isinstance(step.info, dict) else ()
        floats = [v for v in tf.nest.flatten((step.action, info)) if v.dtype.is_floating]
        if floats:
            is_sound = tf.reduce_all([tf.reduce_all(tf.math.is_finite(v)) for v in floats])
            self._bad_actions.assign(self._bad_actions | ~is_sound)
        return step._replace(action=tf.nest.map_structure(_made_finite, step.action))

    def _count_episodes(self, time_step: TimeStep) -> None:
        reward = tf.cast(time_step.reward, tf.float64)
        totals = self._totals + tf.stack([reward, tf.ones_like(reward)])
        totals = self._totals.assign(totals * tf.cast(~time_step.is_first(), tf.float64))
        ended = tf.cast(time_step.is_last(), tf.float64)
        returns, lengths = tf.unstack(tf.reduce_sum(totals * ended, 1))
        count = tf.reduce_sum(ended)
        self.episodes.add("length", lengths, count)
        for add in (self.episodes.add, *self._adders):
            add("return", returns, count)

    def _current(self) -> tuple[TimeStep, Any]:
        return tf.nest.pack_sequence_as(self._specs(), [v.read_value() for v in self._carried])

    def _carry(self, time_step: TimeStep, state: Any) -> None:
        for variable, value in zip(self._carried, tf.nest.flatten((time_step, state)), strict=True):
            variable.assign(value)


def _transition(time_step: TimeStep, step: PolicyStep, next_time_step: TimeStep) -> Trajectory:
    """An episode that a new one breaks into, as when a worker is lost, ends as at a time limit."""
    kind = tf.where(next_time_step.is_first(), StepType.LAST, time_step.step_type)
    return from_transition(time_step._replace(step_type=kind), step, next_time_step)


def _made_finite(action: tf.Tensor) -> tf.Tensor:
    """The run is about to stop; until it does, a simulator must not be sent NaN."""
    if not action.dtype.is_floating:
        return action
    return tf.where(tf.math.is_finite(action), action, tf.zeros_like(action))
