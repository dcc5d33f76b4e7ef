"""A probabilistic ensemble of dynamics models (Chua et al. 2018), as one stacked network."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gin
import tensorflow as tf

from multi_component import seeding
from multi_component.agents.model_based.batches import TransitionBatch
from multi_component.agents.model_based.vectors import Vectors
from multi_component.agents.transitions import check_specs
from multi_component.errors import UserError, cause, check_count
from multi_component.policies.networks import Architecture
from multi_component.tracing import own_function

# In standard deviations of the data.
_LARGEST_INPUT = 10.0
_MIN_LOG_STD, _MAX_LOG_STD = -6.0, 1.0

Rule = Callable[[Any, Any, Any], tf.Tensor]
Simulator = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor, tf.Tensor]]


class Prediction(NamedTuple):
    """`[members, N, outcomes]` Gaussians, and `[members, N]` log-odds that the episode terminates.

    The outcomes are the change in each number of the observation and then, if learned, the reward.
    """

    mean: tf.Tensor
    std: tf.Tensor
    termination_logit: tf.Tensor


class _Scale(tf.Module):
    """The mean and standard deviation of each column of the data last fitted."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean = tf.Variable(tf.zeros([size]), trainable=False)
        self.deviation = tf.Variable(tf.ones([size]), trainable=False)  # The stored key of `std`.

    @property
    def std(self) -> tf.Variable:
        return self.deviation

    def fit(self, values: tf.Tensor, weights: tf.Tensor) -> None:
        values = tf.where(weights[:, None] > 0, values, 0.0)
        mean, variance = tf.nn.weighted_moments(values, [0], weights[:, None])
        self.mean.assign(mean)
        # The floor is above the rounding error of a column that never varies.
        self.std.assign(tf.maximum(tf.sqrt(variance), 1e-6 * tf.abs(mean) + 1e-8))


@gin.configurable(module="multi_component", denylist=["observation_spec", "action_spec"])
class DynamicsEnsemble(tf.Module):
    """A probabilistic model of what an action leads to. A `DynamicsTrainer` fits it.

    Args:
      observation_spec: The spec of an array of floats, or of a nest of them.
      action_spec: The spec of an array of floats, or of a nest of them.
      members: The number of networks.
      elites: How many of them, those with the least held-out error, make imagined steps.
      hidden_sizes: The units of each hidden layer.
      reward_fn: A function from `[N, ...]` observations, actions and next observations to `[N]`
        rewards, in TensorFlow ops that XLA can compile. With None, the reward is learnt.
      termination_fn: A function of the same kind, to `[N]` booleans. With None, it is learnt
        when episodes terminate.

    Attributes:
      elites: The elites' positions among the members, best first.
      is_fitted: Whether it has been fitted yet.

    Raises:
      ValueError: If a spec is discrete or an image, there are more elites than members, or a given
        function cannot be compiled.

    Example:
      >>> import tensorflow as tf
      >>> from multi_component import DynamicsEnsemble, InGraphPendulum
      >>> env = InGraphPendulum(batch_size=2)
      >>> model = DynamicsEnsemble(env.observation_spec(), env.action_spec(), hidden_sizes=(16,))
      >>> prediction = model.predict(env.reset().observation, tf.zeros([2, 1]))
      >>> prediction.mean.shape  # Members, rows, and three changes with the reward.
      TensorShape([7, 2, 4])
    """

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        members: int = 7,
        elites: int = 5,
        hidden_sizes: Sequence[int] = (64, 64, 64),
        reward_fn: Rule | None = None,
        termination_fn: Rule | None = None,
    ) -> None:
        super().__init__()
        check_count("DynamicsEnsemble.elites", elites)
        check_count("DynamicsEnsemble.members, which include the elites,", members, elites)
        self.states = Vectors(observation_spec, "observations")
        self.actions = Vectors(action_spec, "actions")
        self.members = members
        self.learns_reward, self.learns_termination = reward_fn is None, termination_fn is None
        self._reward_fn = self._checked("reward_fn", reward_fn)
        self._termination_fn = self._checked("termination_fn", termination_fn)
        inputs = self.states.size + self.actions.size
        self._outcomes = self.states.size + self.learns_reward
        sizes = [inputs, *Architecture(hidden_sizes).hidden_sizes, 2 * self._outcomes + 1]
        self._layers = [_layer(members, *shape) for shape in itertools.pairwise(sizes)]
        self._input_scale, self._outcome_scale = _Scale(inputs), _Scale(self._outcomes)
        self._has_terminated = tf.Variable(False, trainable=False)
        self.elites = tf.Variable(tf.range(elites), trainable=False)
        self.is_fitted = tf.Variable(False, trainable=False)

    def check_specs(self, time_step_spec: Any, action_spec: Any) -> None:
        """Raises `ValueError` unless the given specs are the model's own."""
        check_specs("model", (self.states.spec, self.actions.spec), time_step_spec, action_spec)

    @tf.autograph.experimental.do_not_convert
    def predict(self, observation: Any, action: Any) -> Prediction:
        """Asks every member what will follow.

        Args:
          observation: `[N, ...]` observations.
          action: `[N, ...]` actions.

        Returns:
          A named tuple. Its `mean` and `std` are `[members, N, outcomes]`, in the data's units: the
          change in each number of the observation and then, if it is learnt, the reward. Its
          `termination_logit` is `[members, N]`.
        """
        flat = self.states.flatten(observation), self.actions.flatten(action)
        return self._predict(self._layers, *(tf.stack([part] * self.members) for part in flat))

    def simulator(self, members: tf.Tensor) -> Simulator:
        """Makes a function that steps `[M, N, size]` states and actions.

        Args:
          members: `[M]` positions. Row `m` is stepped by the member `members[m]`.

        Returns:
          A function of the states, the actions, and standard normal noise that broadcasts to the
          states. It returns the next states, and the `[M, N]` expected rewards and probabilities
          of termination.
        """
        layers = [[tf.gather(weights, members) for weights in layer] for layer in self._layers]
        return functools.partial(self._simulate, layers)

    def adapt(self, transitions: TransitionBatch, weights: tf.Tensor) -> None:
        """Fits the scales of the inputs and outcomes to `[N]` weighted transitions."""
        self._input_scale.fit(tf.concat([transitions.state, transitions.action], -1), weights)
        self._outcome_scale.fit(self._outcomes_of(transitions), weights)
        terminated = tf.reduce_any((weights > 0) & (transitions.discount < 1))
        self._has_terminated.assign(self._has_terminated | terminated)

    def residuals(self, transitions: TransitionBatch) -> Prediction:
        """Predicts `[members, N]` transitions, with standardised errors in place of the means."""
        mean, std, logit = self._standardized(self._layers, transitions.state, transitions.action)
        truth = (
            self._outcomes_of(transitions) - self._outcome_scale.mean
        ) / self._outcome_scale.std
        return Prediction(mean - truth, std, logit)

    def _outcomes_of(self, transitions: TransitionBatch) -> tf.Tensor:
        change = transitions.next_state - transitions.state
        return (
            tf.concat([change, transitions.reward[..., None]], -1) if self.learns_reward else change
        )

    def _standardized(self, layers: Any, state: tf.Tensor, action: tf.Tensor) -> Prediction:
        inputs = tf.concat([state, action], -1) - self._input_scale.mean
        inputs *= 1 / self._input_scale.std
        hidden = tf.clip_by_value(inputs, -_LARGEST_INPUT, _LARGEST_INPUT)
        for kernel, bias in layers[:-1]:
            hidden = tf.matmul(hidden, kernel) + bias
            hidden *= tf.sigmoid(hidden)
        kernel, bias = layers[-1]
        sizes = [self._outcomes, self._outcomes, 1]
        mean, raw_std, logit = tf.split(tf.matmul(hidden, kernel) + bias, sizes, -1)
        span = _MAX_LOG_STD - _MIN_LOG_STD
        std = tf.exp(_MIN_LOG_STD + span * tf.sigmoid(raw_std + 1.0))
        return Prediction(mean, std, logit[..., 0])

    def _predict(self, layers: Any, state: tf.Tensor, action: tf.Tensor) -> Prediction:
        mean, std, logit = self._standardized(layers, state, action)
        scale = self._outcome_scale
        # Where rewards are negative, an agent would seek out a termination that was made up.
        logit = tf.where(self._has_terminated, logit, -math.inf)
        return Prediction(scale.mean + scale.std * mean, scale.std * std, logit)

    def _simulate(
        self, layers: Any, state: tf.Tensor, action: tf.Tensor, noise: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        mean, std, logit = self._predict(layers, state, action)
        size = self.states.size
        after = state + mean[..., :size] + std[..., :size] * noise
        after = tf.clip_by_value(after, self.states.low, self.states.high)
        transition = (state, action, after)
        reward = self._apply(self._reward_fn, *transition) if self._reward_fn else mean[..., size]
        if self._termination_fn:
            return after, reward, self._apply(self._termination_fn, *transition)
        return after, reward, tf.sigmoid(logit)

    def _apply(self, rule: Rule, *transition: tf.Tensor) -> tf.Tensor:
        rows = [tf.reshape(part, [-1, part.shape[-1]]) for part in transition]
        kinds = self.states, self.actions, self.states
        values = rule(*(kind.unflatten(part) for kind, part in zip(kinds, rows, strict=True)))
        return tf.reshape(tf.cast(values, tf.float32), tf.shape(transition[0])[:-1])

    def _checked(self, name: str, rule: Rule | None) -> Rule | None:
        """Compiles a given rule now, so that a mistake in it is not buried in a compiled run."""
        if rule is None:
            return None
        state, action = tf.zeros([2, 3, self.states.size]), tf.zeros([2, 3, self.actions.size])
        try:
            own_function(self._apply, jit_compile=True)(rule, state, action, state)
        except Exception as error:  # The user's own code may raise anything.
            raise UserError(
                f"{name} must map N observations, actions and next observations to N values, with "
                f"TensorFlow ops that XLA can compile: {cause(error)[:300]}"
            ) from error
        return rule


def _layer(members: int, inputs: int, outputs: int) -> tuple[tf.Variable, tf.Variable]:
    bound = math.sqrt(3 / inputs)
    kernel = tf.random.stateless_uniform([members, inputs, outputs], seeding.fresh(), -bound, bound)
    return tf.Variable(kernel), tf.Variable(tf.zeros([members, 1, outputs]))
