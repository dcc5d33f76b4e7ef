"""A policy that plans in a dynamics ensemble, with the cross-entropy method."""

import copy
from collections.abc import Callable
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.trajectories import PolicyStep, TimeStep

from multi_component import seeding
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.vectors import fingerprint
from multi_component.annealing import check_number
from multi_component.errors import check_count
from multi_component.tracing import own_function

_INITIAL_STD = 0.7
_MOMENTUM = 0.1
_LARGEST_BOUND = 1e30


def cross_entropy_method(
    score: Callable[[tf.Tensor], tf.Tensor],
    mean: tf.Tensor,
    bounds: tuple[Any, Any],
    seed: tf.Tensor,
    candidates: int,
    survivors: int,
    iterations: int,
) -> tf.Tensor:
    """Maximises `score`, which maps `[candidates, *mean.shape]` to `[candidates]`, from `mean`.

    Each iteration samples from a diagonal Gaussian, clips to `bounds`, and refits the Gaussian to
    the best samples. A score of NaN is the worst. Returns the last mean.
    """

    def refine(done: tf.Tensor, mean: tf.Tensor, variance: tf.Tensor) -> tuple[tf.Tensor, ...]:
        noise = _normal([candidates, *mean.shape], seeding.derive(seed, done))
        samples = tf.clip_by_value(mean + tf.sqrt(variance) * noise, *bounds)
        scores = score(samples)
        best = tf.math.top_k(tf.where(tf.math.is_nan(scores), -np.inf, scores), survivors).indices
        pairs = zip((mean, variance), tf.nn.moments(tf.gather(samples, best), [0]), strict=True)
        return done + 1, *(_MOMENTUM * old + (1 - _MOMENTUM) * new for old, new in pairs)

    start = 0, mean, tf.fill(mean.shape, _INITIAL_STD**2)
    return tf.while_loop(lambda done, *_: done < iterations, refine, start)[1]


@gin.configurable(module="multi_component", denylist=["time_step_spec", "action_spec", "model"])
class PlanningPolicy(TFPolicy):
    """Model-predictive control: takes the first action of the best plan that it finds.

    Until the model is fitted it acts at random. Its state is the rest of the plan, scaled into
    [-1, 1], from which the next search starts.

    Args:
      time_step_spec: The environment's time step spec.
      action_spec: The environment's action spec. An unbounded action is searched for around 0, on
        a scale of 1.
      model: The ensemble to plan in.
      horizon: The steps of a plan.
      candidates: The plans tried in each iteration.
      iterations: The iterations of the cross-entropy method.
      survivor_share: The share of the candidates that the next iteration is fitted to.
      particles: The imagined episodes that score a plan. They are divided among the elites, and
        each keeps its elite for the whole plan.

    Raises:
      ValueError: If a setting is out of range, or the model has other specs.

    Example:
      >>> from multi_component import DynamicsEnsemble, InGraphPendulum, PlanningPolicy
      >>> env = InGraphPendulum()
      >>> model = DynamicsEnsemble(env.observation_spec(), env.action_spec(), hidden_sizes=(16,))
      >>> policy = PlanningPolicy(env.time_step_spec(), env.action_spec(), model, horizon=5)
      >>> step = policy.action(env.reset(), policy.get_initial_state(1))
      >>> step.action.shape, step.state.shape
      (TensorShape([1, 1]), TensorShape([1, 5, 1]))
    """

    takes_stateless_seed = True
    _enable_functions = False  # Otherwise a copy would act through the original.

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        model: DynamicsEnsemble,
        horizon: int = 15,
        candidates: int = 350,
        iterations: int = 5,
        survivor_share: float = 0.1,
        particles: int = 5,
    ) -> None:
        check_count("PlanningPolicy.horizon", horizon)
        check_count("PlanningPolicy.candidates", candidates)
        check_count("PlanningPolicy.iterations", iterations)
        check_count("PlanningPolicy.particles", particles)
        check_number("PlanningPolicy.survivor_share", survivor_share, highest=1.0)
        model.check_specs(time_step_spec, action_spec)
        super().__init__(time_step_spec, action_spec, tf.TensorSpec([horizon, model.actions.size]))
        self.model = model
        self._horizon, self._particles = horizon, particles
        self._search = candidates, max(round(survivor_share * candidates), 1), iterations
        self._centre, self._radius = _box(model.actions.low, model.actions.high)
        self._is_repeatable = False
        self._compiled_plan = _compiled(self._plan)

    def __deepcopy__(self, memo: dict[int, Any]) -> "PlanningPolicy":
        """Gives the copy a compiled search of its own, because a traced one cannot be copied."""
        twin = memo[id(self)] = copy.copy(self)
        memo[id(self._compiled_plan)] = _compiled(twin._plan)
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def repeatable(self) -> "PlanningPolicy":
        """Makes the deterministic version of this policy.

        Returns:
          A policy on the same model that ignores seeds: equal inputs give equal actions.
        """
        twin = copy.copy(self)
        twin._is_repeatable = True
        return twin

    @tf.autograph.experimental.do_not_convert
    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        model, shape = self.model, self.policy_state_spec.shape.as_list()
        states = model.states.flatten(time_step.observation)
        plans = tf.reshape(policy_state, [-1, *shape])
        if self._is_repeatable:
            keys = fingerprint(tf.concat([states, tf.reshape(plans, [-1, np.prod(shape)])], 1))
            seeds = tf.stack([keys, keys], 1)
        else:
            seeds = seeding.derive(seeding.resolve(seed), tf.range(tf.shape(states)[0])[:, None])
        # One search at a time stays in the cache, and is compiled once for every batch size.
        plans = tf.map_fn(
            lambda inputs: self._compiled_plan(*inputs),
            (states, plans, seeds),
            parallel_iterations=1,
            fn_output_signature=self.policy_state_spec,
        )
        plans = tf.reshape(plans, tf.shape(policy_state))
        rest = tf.concat([plans[..., 1:, :], tf.zeros_like(plans[..., :1, :])], -2)
        return PolicyStep(model.actions.unflatten(self._unscaled(plans[..., 0, :])), rest, ())

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        raise NotImplementedError("A planner has no distribution: call action().")

    def _plan(self, state: tf.Tensor, start: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        model = self.model

        def search() -> tf.Tensor:
            score = self._scorer(state, seeding.derive(seed, 0))
            limits = model.actions.low, model.actions.high
            low, high = (tf.constant((bound - self._centre) / self._radius) for bound in limits)
            own_seed = seeding.derive(seed, 1)
            return cross_entropy_method(score, start, (low, high), own_seed, *self._search)

        def random_plan() -> tf.Tensor:
            return tf.random.stateless_uniform(start.shape, seed, -1.0, 1.0)

        return tf.cond(model.is_fitted, search, random_plan)

    def _scorer(self, state: tf.Tensor, seed: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
        """Returns a function that scores plans by mean return, with common random numbers."""
        model, particles = self.model, self._particles
        simulate = model.simulator(
            tf.gather(model.elites, np.arange(particles) % model.elites.shape[0])
        )
        noise = _normal([self._horizon, particles, 1, model.states.size], seed)

        def score(plans: tf.Tensor) -> tf.Tensor:
            actions = tf.transpose(self._unscaled(plans), [1, 0, 2])
            rows = [particles, plans.shape[0]]

            def step(time: Any, states: Any, survival: Any, returns: Any) -> tuple[Any, ...]:
                action = tf.broadcast_to(tf.gather(actions, time), [*rows, model.actions.size])
                states, reward, p_terminal = simulate(states, action, tf.gather(noise, time))
                returns += tf.math.multiply_no_nan(reward, survival)
                return time + 1, states, survival * (1 - p_terminal), returns

            start = 0, tf.tile(state[None, None], [*rows, 1]), tf.ones(rows), tf.zeros(rows)
            returns = tf.while_loop(lambda time, *_: time < self._horizon, step, start)[-1]
            return tf.reduce_mean(returns, 0)

        return score

    def _unscaled(self, plans: tf.Tensor) -> tf.Tensor:
        return self._centre + self._radius * plans


def _compiled(function: Callable[..., tf.Tensor]) -> Any:
    return own_function(function, jit_compile=True)


def _box(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre and radius of each dimension; if it is unbounded, the point nearest 0, and 1."""
    is_bounded = np.maximum(np.abs(low), np.abs(high)) < _LARGEST_BOUND
    nearest = np.clip(np.float32(0), low, high)
    low, high = np.where(is_bounded, low, nearest - 1), np.where(is_bounded, high, nearest + 1)
    return (low + high) / 2, np.maximum((high - low) / 2, np.float32(1e-12))


def _normal(shape: list[int], seed: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_normal(shape, seed, alg="philox")
