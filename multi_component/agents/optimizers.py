"""The one place where optimisers are made."""

from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from multi_component.annealing import AnnealedValue, RunClock, check_number

OptimizerFactory = Callable[[Sequence[tf.Variable], RunClock], Any]


@gin.configurable(module="multi_component", denylist=["variables", "clock"])
def component_optimizer(
    variables: Sequence[tf.Variable],
    clock: RunClock,
    learning_rate: float | AnnealedValue = 1e-3,
    clip_norm: float | None = None,
    optimizer_class: Callable[..., Any] | None = None,
) -> Any:
    """Returns a Keras optimiser that is already built, so that a checkpoint can restore it.

    Agents call it in the gin scope of each component: `critic/component_optimizer.clip_norm = 1`.

    Args:
      variables: What it will train.
      clock: What an annealed learning rate follows.
      learning_rate: A number or an `AnnealedValue`.
      clip_norm: The largest norm of all the gradients together; None does not clip.
      optimizer_class: One of `tf.keras.optimizers`; Adam by default.
    """
    if clip_norm is not None:
        check_number("clip_norm", clip_norm, lowest=1e-12)
    optimizer = (optimizer_class or tf.keras.optimizers.Adam)(
        learning_rate=_FollowedRate(clock.follow("learning_rate", learning_rate)),
        global_clipnorm=clip_norm,
        jit_compile=False,
    )
    optimizer.build(list(variables))
    return optimizer


class Minimizer(tf.Module):
    """The optimiser of the component `name`, with the variables that it trains."""

    def __init__(
        self,
        name: str,
        variables: Sequence[tf.Variable],
        factory: OptimizerFactory,
        clock: RunClock,
    ) -> None:
        super().__init__()
        self._trained = list(variables)
        with gin.config_scope(name):
            self._optimizer = factory(list(variables), clock)

    def __call__(self, loss_fn: Callable[[], tf.Tensor]) -> tf.Tensor:
        """Takes one step and returns the loss: NaN if the step spoilt the weights."""
        variables = list(self._trained)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            loss = loss_fn()
        gradients = tape.gradient(loss, variables)
        self._optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return tf.where(tf.math.is_finite(tf.linalg.global_norm(gradients)), loss, np.nan)


class _FollowedRate(tf.keras.optimizers.schedules.LearningRateSchedule):
    """Keras would count updates, and would let a checkpoint overrule a new constant rate."""

    def __init__(self, rate: Callable[[], tf.Tensor]) -> None:
        self._rate = rate

    def __call__(self, step: Any) -> tf.Tensor:
        return self._rate()
