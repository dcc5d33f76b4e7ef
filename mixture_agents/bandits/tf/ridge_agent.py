"""LinUCB and linear Thompson sampling, in fixed shapes that XLA compiles."""

from collections.abc import Sequence
from typing import Any

import gin
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo, TFAgent
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from mixture_agents.bandits.tf import ridge
from mixture_agents.bandits.tf.ridge_policy import RidgeModel, RidgePolicy
from mixture_agents.mixture.tf import rows
from multi_component.errors import UserError, check_count

_absorb = tf.function(ridge.absorb, jit_compile=True, autograph=False, reduce_retracing=True)
# Conjugate gradient steps for the arms' shared weights. Each update goes on from the last.
_STEPS_PER_UPDATE, _STEPS_AT_FIRST = 8, 200


@gin.configurable(module="mixture_agents")
class RidgeBanditAgent(TFAgent):
    """A ridge regression of the reward for each arm. `policy` is greedy on its mean.

    Arguments that stock `LinearUCBAgent` has keep its names, defaults and meaning.

    Args:
      time_step_spec: Observations may be any nest of numbers; rewards are scalars.
      action_spec: One integer that counts from 0.
      exploration: "ucb" or "thompson", for `collect_policy`.
      alpha: The exploration bonus or noise, in standard deviations.
      gamma: Forgetting: earlier rows' weights are multiplied by it at each update.
      tikhonov_weight: The ridge penalty.
      add_bias: Whether to add a constant feature.
      random_features: How many random Fourier features to add, for a non-linear model.
      length_scale: The distance between observations over which those features vary.
      arm_features: `[arms, F]` numbers, with a mean squared length near 1. Arms with similar
        features then share what they learn, and one with no rows is judged by its features.
      emit_policy_info: Any of `predicted_rewards_mean`, `_optimistic` and `_sampled`.
      observation_and_action_constraint_splitter: Splits an observation into context and mask.
      name: The module's name, which a mixture reports it under.
      seed: For the random features. By default they follow TensorFlow's global seed.

    Raises:
      ValueError: If a spec or a setting is not valid, or the model would be too large.

    Example:
      >>> from mixture_agents import RidgeBanditAgent
      >>> import tensorflow as tf
      >>> from tf_agents.specs import BoundedTensorSpec
      >>> from tf_agents.trajectories import restart, time_step_spec, trajectory
      >>> specs = time_step_spec(tf.TensorSpec([2])), BoundedTensorSpec((), tf.int32, 0, 1)
      >>> agent = RidgeBanditAgent(*specs, exploration="thompson")
      >>> x, arm, reward = tf.eye(2)[None], tf.constant([[1, 0]]), tf.ones([1, 2])
      >>> _ = agent.train(trajectory.single_step(x, arm, (), reward, 0 * reward))
      >>> agent.policy.action(restart(tf.eye(2), batch_size=2)).action.numpy().tolist()
      [1, 0]
    """

    compilable = True
    off_policy = True

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        exploration: str = "ucb",
        alpha: float = 1.0,
        gamma: float = 1.0,
        tikhonov_weight: float = 1.0,
        add_bias: bool = False,
        random_features: int = 0,
        length_scale: float = 1.0,
        arm_features: Any = None,
        emit_policy_info: Sequence[str] = (),
        observation_and_action_constraint_splitter: Any = None,
        name: str | None = None,
        seed: int | None = None,
    ) -> None:
        tf.Module.__init__(self, name=name)
        time_step_spec, action_spec = tensor_spec.from_spec((time_step_spec, action_spec))
        check_count("random_features", random_features, minimum=0)
        for rule, holds in {
            'exploration must be "ucb" or "thompson"': exploration in ("ucb", "thompson"),
            "alpha must be 0 or more": 0 <= alpha < float("inf"),
            "gamma must be above 0 and at most 1": 0 < gamma <= 1,
            "tikhonov_weight must be above 0": 0 < tikhonov_weight < float("inf"),
            "length_scale must be above 0": length_scale > 0,
            "the reward must be one number": getattr(time_step_spec.reward, "shape", None) == (),
        }.items():
            if not holds:
                raise UserError(f"RidgeBanditAgent: {rule}.")
        self._gamma = gamma
        self._tikhonov_weight = tikhonov_weight
        scale = length_scale if random_features else 1.0
        self._fixed = (("tikhonov_weight", tikhonov_weight), ("length_scale", scale))
        fixed = [float(value) for _, value in self._fixed]
        self._learnt_with = tf.Variable(fixed, dtype=tf.float64, trainable=False)
        self._model = RidgeModel(
            time_step_spec,
            action_spec,
            tikhonov_weight=tikhonov_weight,
            add_bias=bool(add_bias),
            random_features=random_features,
            length_scale=length_scale,
            splitter=observation_and_action_constraint_splitter,
            arm_features=arm_features,
            seed=seed,
        )
        policy, collect_policy = (
            RidgePolicy(time_step_spec, action_spec, self._model, each, alpha, emit_policy_info)
            for each in (None, exploration)
        )
        super().__init__(
            time_step_spec,
            action_spec,
            policy,
            collect_policy,
            train_sequence_length=None,
            train_step_counter=tf.Variable(0, dtype=tf.int64, trainable=False),
        )

    def predicted_rewards(self, observation: Any) -> tf.Tensor:
        """`[B, arms]` float64: the mean that `policy` is greedy on."""
        return self._model.means(self._model.features(observation))

    def check_restored(self) -> None:
        """Refuses weights from a checkpoint that were learnt under other fixed settings."""
        for (setting, now), saved in zip(self._fixed, self._learnt_with.numpy(), strict=True):
            if now != saved:
                raise UserError(
                    f"{self.name} has learnt with {setting} = {saved:g}, which cannot change: set "
                    "it back or, with --init_from, give the sub-agent a new name."
                )

    def _initialize(self) -> None:
        self._model.fit_shared(_STEPS_AT_FIRST)

    def _loss(self, experience: Any, weights: Any = None, training: bool = False) -> LossInfo:
        data = rows.flatten(rows.as_trajectory(experience), weights)
        return LossInfo(self._squared_error(*self._weighted(data)), ())

    def _train(self, experience: Any, weights: Any = None) -> LossInfo:
        data = rows.flatten(rows.as_trajectory(experience), weights)
        data, refusal = rows.screen(data, arms=self._model.arms)
        x, arm, reward, used = self._weighted(data)
        loss = self._squared_error(x, arm, reward, used)
        inverse, sums = self._model.inverse.read_value(), self._model.sums.read_value()
        active = tf.reduce_any(used)
        if self._gamma < 1:
            faded = ridge.forget(inverse, self._gamma, self._tikhonov_weight)
            inverse = tf.where(active, faded, inverse)
            sums = tf.where(active, self._gamma * sums, sums)
        if x.shape[0] is None:
            self._model.inverse.assign(ridge.absorb_by_arm(inverse, x, arm))
        else:
            self._model.inverse.assign(_absorb(inverse, _padded(x), _padded(arm), tf.size(arm)))
        by_arm = tf.one_hot(arm, self._model.arms, dtype=tf.float64) * reward[:, None]
        self._model.sums.assign(sums + tf.matmul(by_arm, x, transpose_a=True))
        self._model.fit_shared(tf.where(active, _STEPS_PER_UPDATE, 0))
        self.train_step_counter.assign_add(tf.cast(active, tf.int64))
        return LossInfo(loss + refusal, ())

    def _weighted(
        self, data: rows.FlatExperience
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]:
        """Features, arms and rewards, scaled by the weights' roots, and which rows count."""
        used, root = data.weight > 0, tf.sqrt(tf.cast(data.weight, tf.float64))
        zero = tf.zeros([], tf.float64)
        x = tf.where(used[:, None], root[:, None] * self._model.features(data.observation), zero)
        reward = tf.where(used, root * tf.cast(data.reward, tf.float64), zero)
        return x, tf.where(used, tf.cast(data.action, tf.int32), 0), reward, used

    def _squared_error(
        self, x: tf.Tensor, arm: tf.Tensor, reward: tf.Tensor, used: tf.Tensor
    ) -> tf.Tensor:
        means = self._model.means(x)
        error = tf.reduce_sum(means * tf.one_hot(arm, self._model.arms, dtype=x.dtype), 1) - reward
        count = tf.maximum(tf.reduce_sum(tf.cast(used, tf.float64)), 1)
        return tf.cast(tf.reduce_sum(error * error) / count, tf.float32)


def _padded(values: tf.Tensor) -> tf.Tensor:
    """Pads the rows to a power of two, so that XLA compiles for few shapes."""
    count = values.shape[0]
    size = 1 << max(count - 1, 0).bit_length()
    return tf.pad(values, [[0, size - count]] + [[0, 0]] * (len(values.shape) - 1))
