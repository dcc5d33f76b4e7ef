"""The policy that PPO and SAC share."""

import copy
from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, StepType, TimeStep

from multi_component import seeding
from multi_component.errors import check_count
from multi_component.policies.actions import actions_for
from multi_component.policies.distributions import Distribution
from multi_component.policies.networks import Architecture, Network
from multi_component.policies.observations import ObservationReader, split_mask
from multi_component.policies.trunks import TrunkSource

_FIRST_OUTPUT_GAIN = 0.01  # A new policy is close to uniform.


@gin.configurable(module="multi_component", denylist=["time_step_spec", "action_spec"])
class ComponentPolicy(TFPolicy):
    """A stochastic neural policy. It needs no agent, and acting changes none of its variables.

    Its info holds the action's `log_probability`; `draw`, which is the pre-tanh sample or the
    choice's index; and, if it is recurrent, the `memory` that the step began with.

    Args:
      time_step_spec: The environment's time step spec. Observations may be vectors, categories,
        images, or any nest of them. A dict's entry `legal_actions` or `action_mask` is a mask.
      action_spec: The spec of a continuous, discrete or multi-discrete array, or a nest of them.
      hidden_sizes: The units of each hidden layer.
      activation: "relu", "tanh", "elu" or "swish".
      memory_size: The units of a GRU that is reset when an episode starts. 0 means no GRU.
      normalize_observations: Whether to standardise by running statistics, which agents update.
      state_dependent_deviation: Whether a continuous action's standard deviation depends on the
        observation.
      trunk: A Keras layer or model that maps a batch of observations to features, or a function
        that makes one. The hidden layers, which may then be none, read those. An agent's critics
        each get a trunk of their own.
      noise_steps: For how many steps in a row, on average, sampling uses the same random numbers.
        Above 1, exploration is correlated in time, and the state gains those numbers' `seed`.
      stacked_frames: Whether an array such as `[4, height, width, 3]` is an image, or a vector.
      bounds_by_dimension: Whether each dimension of an action that has finite bounds is scaled to
        them. Otherwise none is, if any bound is infinite.

    Raises:
      ValueError: If the observations or the actions are not numeric, the mask does not fit the
        action, or a size, the activation or the trunk is not valid.

    Example:
      >>> from multi_component import ComponentPolicy, InGraphPendulum
      >>> env = InGraphPendulum(batch_size=3)
      >>> policy = ComponentPolicy(env.time_step_spec(), env.action_spec(), hidden_sizes=(32,))
      >>> step = policy.action(env.reset())
      >>> step.action.shape, sorted(step.info)
      (TensorShape([3, 1]), ['draw', 'log_probability'])
    """

    takes_stateless_seed = True
    # Otherwise `action` calls a closure over this object, and a deep copy acts with the original.
    _enable_functions = False

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        hidden_sizes: Sequence[int] = (64, 64),
        activation: str = "relu",
        memory_size: int = 0,
        normalize_observations: bool = True,
        state_dependent_deviation: bool = True,
        *,
        trunk: TrunkSource | None = None,
        noise_steps: int = 1,
        stacked_frames: bool = True,
        bounds_by_dimension: bool = True,
    ) -> None:
        observation_spec = tensor_spec.from_spec(time_step_spec.observation)
        architecture = Architecture(hidden_sizes, activation, memory_size, trunk)
        actions = actions_for(
            tensor_spec.from_spec(action_spec),
            split_mask(observation_spec)[1],
            state_dependent_deviation,
            bounds_by_dimension,
        )
        info_spec = {"draw": actions.sample_spec, "log_probability": tf.TensorSpec([])}
        if memory_size:
            info_spec["memory"] = tf.TensorSpec([memory_size])
        super().__init__(
            time_step_spec, action_spec, _state_spec(info_spec, noise_steps), info_spec
        )
        self._noise_steps = noise_steps
        self._action_fn = None
        self._is_greedy = False
        self.architecture = architecture
        self.actions = actions
        self.reader = ObservationReader(
            observation_spec, normalize_observations, stacked_frames, trunk is not None
        )
        self.network = Network(
            self.reader.shapes, architecture, actions.outputs, _FIRST_OUTPUT_GAIN
        )

    def greedy(self) -> "ComponentPolicy":
        """Makes the deterministic version of this policy.

        Returns:
          A policy on the same variables that takes the likeliest choice, or the Gaussian's mean.
        """
        twin = self.with_noise_steps(1)
        twin._is_greedy = True
        return twin

    def with_noise_steps(self, noise_steps: int) -> "ComponentPolicy":
        """Makes a version of this policy that explores differently.

        Args:
          noise_steps: As in the constructor.

        Returns:
          A policy on the same variables.
        """
        shared = {id(part): part for part in (self.actions, self.reader, self.network)}
        twin = copy.deepcopy(self, shared)
        if noise_steps != self._noise_steps:
            twin._noise_steps = noise_steps
            twin._policy_state_spec = _state_spec(self.info_spec, noise_steps)
            twin._setup_specs()
        return twin

    @tf.autograph.experimental.do_not_convert
    def unroll(
        self, observation: Any, first: tf.Tensor, memory: tf.Tensor | None = None
    ) -> tuple[Distribution, tf.Tensor | None]:
        """Runs the policy over sequences of observations, as training does.

        Args:
          observation: `[B, T, ...]` observations, as the environment gave them.
          first: `[B, T]` booleans, true where an episode starts.
          memory: The `[B, memory_size]` state before the first step. The default is zeros.

        Returns:
          The `[B, T]` distributions, whose `log_prob` takes the info's `draw`, and the memory after
          the last step.
        """
        outputs, memory = self.network(self.reader(observation), first, memory)
        return self.actions.distribution(outputs, split_mask(observation)[1]), memory

    @tf.autograph.experimental.do_not_convert
    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        if self._noise_steps == 1:
            return self._sample(time_step, policy_state, seed)
        copies = policy_state["seed"]
        seed = seeding.held(copies, seeding.resolve(seed), self._noise_steps)
        step = self._sample(time_step, policy_state["memory"], seed)
        return step._replace(state={"memory": step.state, "seed": tf.zeros_like(copies) + seed})

    def _sample(self, time_step: TimeStep, memory: Any, seed: Any) -> PolicyStep:
        distribution, state = self._one_step(time_step, memory)
        sample = (
            distribution.mode() if self._is_greedy else distribution.sample(seeding.resolve(seed))
        )
        info = self._info(distribution, sample, memory)
        return PolicyStep(self.actions.action(sample), state, info)

    @tf.autograph.experimental.do_not_convert
    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """The info describes the mode, because no action has been sampled."""
        memory = policy_state if self._noise_steps == 1 else policy_state["memory"]
        distribution, state = self._one_step(time_step, memory)
        state = state if self._noise_steps == 1 else {**policy_state, "memory": state}
        mode = distribution.mode()
        if self._is_greedy:
            action = tf.nest.map_structure(
                tfp.distributions.Deterministic, self.actions.action(mode)
            )
        else:
            action = self.actions.as_tfp(distribution)
        return PolicyStep(action, state, self._info(distribution, mode, memory))

    def _one_step(self, time_step: TimeStep, state: Any) -> tuple[Any, Any]:
        outer = tf.shape(time_step.step_type)
        rank = len(time_step.step_type.shape)

        def as_sequences(value: Any) -> tf.Tensor:
            return tf.reshape(value, [-1, 1, *value.shape[rank:]])

        def as_given(rows: tf.Tensor) -> tf.Tensor:
            return tf.reshape(rows, tf.concat([outer, [rows.shape[-1]]], 0))

        size = self.architecture.memory_size
        outputs, memory = self.network(
            self.reader(tf.nest.map_structure(as_sequences, time_step.observation)),
            as_sequences(time_step.step_type) == StepType.FIRST,
            tf.reshape(state, [-1, size]) if size else None,
        )
        mask = split_mask(time_step.observation)[1]
        return self.actions.distribution(as_given(outputs), mask), as_given(memory) if size else ()

    def _info(self, distribution: Any, sample: tf.Tensor, state: Any) -> dict[str, tf.Tensor]:
        info = {"draw": sample, "log_probability": distribution.log_prob(sample)}
        return info | {"memory": state} if self.architecture.memory_size else info


def _state_spec(info_spec: Any, noise_steps: int) -> Any:
    check_count("noise_steps", noise_steps)
    memory = info_spec.get("memory", ())
    return {"memory": memory, "seed": tf.TensorSpec([2], tf.int32)} if noise_steps > 1 else memory
