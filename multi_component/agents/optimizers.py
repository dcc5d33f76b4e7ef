"""The one place where optimisers are made."""

from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo

from multi_component.annealing import AnnealedValue, RunClock, check_number

OptimizerFactory = Callable[[Sequence[tf.Variable], RunClock], Any]
STATISTICS = ("gradient_norm", "learning_rate")  # The norm is that before clipping.


@gin.configurable(module="multi_component", denylist=["variables", "clock"])
def component_optimizer(
    variables: Sequence[tf.Variable],
    clock: RunClock,
    learning_rate: float | AnnealedValue = 1e-3,
    clip_norm: float | None = None,
    optimizer_class: Callable[..., Any] | None = None,
) -> Any:
    """Makes the optimiser of one component.

    Agents call it in the gin scope of each component: `critic/component_optimizer.clip_norm = 1`.
    From Python, give an agent a `functools.partial` of it.

    Args:
      variables: The variables that it will train.
      clock: What an annealed learning rate follows. The agent supplies it.
      learning_rate: A number or an `AnnealedValue`.
      clip_norm: The largest global norm of the gradients. None does not clip.
      optimizer_class: One of `tf.keras.optimizers`. The default is Adam.

    Returns:
      A Keras optimiser that is already built, so that a checkpoint can restore it.

    Raises:
      ValueError: If `learning_rate` is negative, or `clip_norm` is not positive.

    Example:
      >>> import functools
      >>> from multi_component import ComponentSacAgent, InGraphPendulum, component_optimizer
      >>> env = InGraphPendulum()
      >>> optimizer = functools.partial(component_optimizer, learning_rate=3e-4, clip_norm=1.0)
      >>> agent = ComponentSacAgent(env.time_step_spec(), env.action_spec(), optimizer=optimizer)
    """
    if clip_norm is not None:
        check_number("clip_norm", clip_norm, lowest=1e-12)
    return plain_optimizer(variables, clock, learning_rate, clip_norm, optimizer_class)


def plain_optimizer(
    variables: Sequence[tf.Variable],
    clock: RunClock,
    learning_rate: float | AnnealedValue,
    clip_norm: float | None = None,
    optimizer_class: Callable[..., Any] | None = None,
) -> Any:
    """As `component_optimizer`, whatever gin has bound."""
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

    @property
    def has_stepped(self) -> tf.Tensor:
        return self._optimizer.iterations > 0

    def __call__(self, loss_fn: Callable[[], LossInfo]) -> LossInfo:
        """Takes one step. The loss is NaN if it spoilt the weights. `extra` gains `STATISTICS`."""
        variables, optimizer = list(self._trained), self._optimizer
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            loss, extra = loss_fn()
        gradients = tape.gradient(loss, variables, unconnected_gradients="zero")
        optimizer.apply_gradients(zip(gradients, variables, strict=True))
        norm, rate = tf.linalg.global_norm(gradients), optimizer.learning_rate
        rate = tf.cast(rate(optimizer.iterations) if callable(rate) else rate, tf.float32)
        own = dict(zip(STATISTICS, (norm, rate), strict=True))
        return LossInfo(tf.where(tf.math.is_finite(norm), loss, np.nan), dict(extra) | own)


class _FollowedRate(tf.keras.optimizers.schedules.LearningRateSchedule):
    """A learning rate that follows the run's clock.

    Keras's own schedules count updates, and a checkpoint would overrule a new constant rate.
    """

    def __init__(self, rate: Callable[[], tf.Tensor]) -> None:
        self._rate = rate

    def __call__(self, step: Any) -> tf.Tensor:
        return self._rate()
