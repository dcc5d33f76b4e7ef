"""Acting on a ridge model: greedily, by upper confidence bound, or by Thompson sampling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tf_agents.policies import TFPolicy
from tf_agents.policies.utils import InfoFields, PolicyInfo, get_num_actions_from_tensor_spec
from tf_agents.trajectories import PolicyStep, TimeStep

from mixture_agents.bandits.models.size_limit import check_model_size
from mixture_agents.bandits.tf import ridge
from multi_component import seeding
from multi_component.errors import UserError

_SCORES = (
    InfoFields.PREDICTED_REWARDS_MEAN,
    InfoFields.PREDICTED_REWARDS_OPTIMISTIC,
    InfoFields.PREDICTED_REWARDS_SAMPLED,
)


class RidgeModel(tf.Module):
    """The features and the state of `ridge`. `RidgeBanditAgent` describes the arguments."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        tikhonov_weight: float,
        add_bias: bool,
        random_features: int,
        length_scale: float,
        splitter: Any,
        arm_features: Any,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        self.splitter = splitter
        self.arms = int(get_num_actions_from_tensor_spec(action_spec))
        self._add_bias = add_bias
        specs = tf.nest.flatten(self.split(time_step_spec.observation)[0])
        self._sizes = tuple(math.prod(spec.shape) for spec in specs)
        pairs = -(-random_features // 2)
        size = sum(self._sizes) + add_bias + 2 * pairs
        check_model_size("ridge", self.arms, size)
        prior = tf.eye(size, batch_shape=[self.arms], dtype=tf.float64) / tikhonov_weight
        self.inverse = tf.Variable(prior, trainable=False, name="inverse")
        self.sums = tf.Variable(tf.zeros_like(prior[:, 0]), trainable=False, name="sums")
        self._frequencies = None
        if pairs:
            shape = [sum(self._sizes), pairs]
            if seed is None:
                draws = tf.random.normal(shape, dtype=tf.float64)
            else:
                draws = np.random.default_rng(seed).normal(size=shape)
            self._frequencies = tf.Variable(
                draws / length_scale, trainable=False, name="frequencies"
            )
        self._penalty, self._arm_features = tikhonov_weight, None
        if arm_features is not None:
            z = np.asarray(arm_features, np.float64)
            if z.ndim != 2 or len(z) != self.arms or not np.isfinite(z).all():
                raise UserError(f"arm_features must be finite, [{self.arms}, F]; got {z.shape}.")
            self._arm_features = np.pad(z, [(0, 0), (1, 0)], constant_values=1)
            shared = tf.zeros([z.shape[1] + 1, size], tf.float64)
            self._shared = tf.Variable(shared, trainable=False, name="shared")

    def targets(self) -> tf.Tensor:
        """`b` of `ridge`, plus the pull of each arm's prior mean if arms have features."""
        if self._arm_features is None:
            return self.sums
        return self.sums + self._penalty * tf.matmul(self._arm_features, self._shared)

    def fit_shared(self, steps: Any) -> None:
        """Moves the arms' prior means towards what the rows so far suggest."""
        if self._arm_features is not None:
            state = (self.inverse, self.sums, self._arm_features, self._shared.read_value())
            self._shared.assign(ridge.fit_shared(*state, self._penalty, steps))

    def means(self, x: tf.Tensor) -> tf.Tensor:
        """`[N, A]` expected rewards for `[N, D]` features."""
        return ridge.means(self.inverse, self.targets(), x)

    def split(self, observation: Any) -> tuple[Any, Any]:
        """The context, and the mask of legal arms or None."""
        return self.splitter(observation) if self.splitter else (observation, None)

    def features(self, observation: Any) -> tf.Tensor:
        """`[N, D]` for a batch of observations."""
        leaves = zip(tf.nest.flatten(self.split(observation)[0]), self._sizes, strict=True)
        x = tf.concat([tf.reshape(tf.cast(v, tf.float64), [-1, n]) for v, n in leaves], axis=1)
        parts = [x, tf.ones_like(x[:, :1])] if self._add_bias else [x]
        if self._frequencies is not None:
            parts.append(ridge.fourier_features(x, self._frequencies))
        return tf.concat(parts, axis=1)


class RidgePolicy(TFPolicy):
    """Plays the legal arm with the best score. `exploration` is "ucb", "thompson" or None."""

    takes_stateless_seed = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        model: RidgeModel,
        exploration: str | None,
        alpha: float,
        emit_policy_info: Sequence[str],
    ) -> None:
        if unknown := set(emit_policy_info) - set(_SCORES):
            raise UserError(f"emit_policy_info takes {', '.join(_SCORES)}; got {sorted(unknown)}.")
        self._model = model
        self._exploration = exploration
        self._alpha = alpha
        self._emitted = tuple(emit_policy_info)
        super().__init__(
            time_step_spec,
            action_spec,
            info_spec=PolicyInfo(**dict.fromkeys(self._emitted, tf.TensorSpec([model.arms]))),
            clip=False,
            observation_and_action_constraint_splitter=model.splitter,
        )

    def _action(self, time_step: TimeStep, policy_state: Any, seed: Any = None) -> PolicyStep:
        model, x = self._model, self._model.features(time_step.observation)
        if self._exploration is None and set(self._emitted) <= {_SCORES[0]}:
            mean = optimistic = sampled = model.means(x)
        else:
            mean, std = ridge.predict(model.inverse, model.targets(), x)
            optimistic = sampled = mean + self._alpha * std
            if self._exploration == "thompson" or _SCORES[2] in self._emitted:
                noise = tf.random.stateless_normal(tf.shape(mean), seeding.resolve(seed))
                sampled = mean + self._alpha * std * tf.cast(noise, tf.float64)
        score = {None: mean, "ucb": optimistic, "thompson": sampled}[self._exploration]
        mask = model.split(time_step.observation)[1]
        if mask is not None:
            score = tf.where(tf.cast(mask, tf.bool), score, tf.float64.min)
        scores = dict(zip(_SCORES, (mean, optimistic, sampled), strict=True))
        info = PolicyInfo(**{name: tf.cast(scores[name], tf.float32) for name in self._emitted})
        return PolicyStep(tf.argmax(score, 1, self.action_spec.dtype), policy_state, info)

    def _distribution(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        """As in the stock policies, Thompson sampling gives the distribution for one draw."""
        step = self._action(time_step, policy_state)
        return step._replace(action=tfp.distributions.Deterministic(step.action))
