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

_FAULTS = (None, "policy's action", "environment's reward", "environment's observation")


class Collector(tf.Module):
    """Steps a batch of environments with a policy. Its checkpoint holds the episodes under way.

    Args:
      environment: A batch of environments.
      policy: The policy that acts in them.
      store: Is called with each time step of experience, shaped `[B, ...]`.
      returns: Running means to which each finished episode's return is added, as "return".
      bandit: Whether each step ends an episode and starts the next, with no boundary between.
      adds_boundaries: Whether such steps are stored with one, for an agent that reads episodes.
    """

    def __init__(
        self,
        environment: TFEnvironment,
        policy: TFPolicy,
        store: Callable[[Trajectory], Any],
        returns: Sequence[Averages] = (),
        bandit: bool = False,
        adds_boundaries: bool = False,
    ) -> None:
        super().__init__()
        # Methods are kept, not objects: the learner and the environment are saved elsewhere.
        self._step, self._reset = environment.step, environment.reset
        self._action, self._is_seeded = policy.action, seeding.takes_stateless_seed(policy)
        self._store, self._is_bandit, self._adds_boundaries = store, bandit, adds_boundaries
        self._adders = tuple(averages.add for averages in returns)
        size = environment.batch_size
        self._specs = lambda: (policy.time_step_spec, policy.policy_state_spec)
        zeros = tf.nest.flatten(tensor_spec.zero_spec_nest(self._specs(), [size]))
        self._carried = [tf.Variable(value, trainable=False) for value in zeros]
        self._initial_state = lambda: policy.get_initial_state(size)
        self._totals = tf.Variable(tf.zeros([2, size], tf.float64), trainable=False)
        self._fault = tf.Variable(0, trainable=False)
        self.episodes = Averages(["return", "length"])

    @property
    def fault(self) -> str | None:
        """The source of the first number that was not finite, which would spoil a checkpoint."""
        return _FAULTS[int(self._fault)]

    def start(self, truncate: bool) -> None:
        """Starts new episodes. `truncate` first ends the stored ones, as a time limit does."""
        time_step = self._reset()
        self._check_finite((), (), time_step.observation)
        if truncate and not self._is_bandit:
            step = self._act(tf.constant([0, 0]))
            self._store(_transition(self._current()[0], step, _as_first(time_step)))
        self._carry(time_step, self._initial_state())
        self._totals.assign(tf.zeros_like(self._totals))

    def collect(self, seed: tf.Tensor) -> Trajectory:
        """Takes one step in each environment, and stores and returns it."""
        step = self._act(seed)
        next_time_step = self._step(step.action)
        self._check_finite((), next_time_step.reward, next_time_step.observation)
        transition = _transition(self._current()[0], step, next_time_step)
        self._store(transition)
        self._count_episodes(next_time_step)
        if self._is_bandit:
            last, next_time_step = next_time_step, _as_first(next_time_step)
            self._totals.assign(tf.zeros_like(self._totals))
            if self._adds_boundaries:
                self._store(from_transition(last, step, next_time_step))
        self._carry(next_time_step, step.state)
        return transition

    def _act(self, seed: tf.Tensor) -> PolicyStep:
        step = self._action(*self._current(), seed=seed if self._is_seeded else None)
        # A choice among NaN scores is a valid integer, so its log-probability is looked at too.
        info = step.info.get("log_probability", ()) if isinstance(step.info, dict) else ()
        self._check_finite((step.action, info))
        return step._replace(action=tf.nest.map_structure(_made_finite, step.action))

    def _check_finite(self, *nests: Any) -> None:
        """Records the first nest with a NaN or an infinity. They come in the order of `_FAULTS`."""
        fault = self._fault.read_value()
        for code, nest in enumerate(nests, 1):
            for value in (v for v in tf.nest.flatten(nest) if v.dtype.is_floating):
                is_known = (fault > 0) | tf.reduce_all(tf.math.is_finite(value))
                fault = tf.where(is_known, fault, code)
        self._fault.assign(fault, read_value=False)

    def _count_episodes(self, time_step: TimeStep) -> None:
        reward = tf.cast(time_step.reward, tf.float64)
        totals = self._totals + tf.stack([reward, tf.ones_like(reward)])
        totals = self._totals.assign(totals * tf.cast(~time_step.is_first(), tf.float64))
        ended = tf.cast(time_step.is_last() & ~self._current()[0].is_last(), tf.float64)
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
    """An episode that is cut off by a new one, as when a worker is lost, counts as truncated.

    A row that waits between episodes repeats LAST, and each repeat is stored as a boundary.
    """
    kind = tf.where(next_time_step.is_first(), StepType.LAST, time_step.step_type)
    next_kind = tf.where(time_step.is_last(), StepType.FIRST, next_time_step.step_type)
    next_time_step = next_time_step._replace(step_type=next_kind)
    return from_transition(time_step._replace(step_type=kind), step, next_time_step)


def _as_first(time_step: TimeStep) -> TimeStep:
    kind, reward, discount, observation = time_step
    first = tf.fill(tf.shape(kind), StepType.FIRST)
    return TimeStep(first, tf.zeros_like(reward), tf.ones_like(discount), observation)


def _made_finite(action: tf.Tensor) -> tf.Tensor:
    """The run is about to stop; until it does, a simulator must not be sent NaN."""
    if not action.dtype.is_floating:
        return action
    return tf.where(tf.math.is_finite(action), action, tf.zeros_like(action))
