"""Settings that change as a run goes on, such as a learning rate or an entropy bonus."""

import contextlib
import contextvars
import dataclasses
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import gin
import tensorflow as tf

from multi_component.errors import UserError, check_count

_OF_THE_RUN: contextvars.ContextVar[tuple[Any, Any]] = contextvars.ContextVar(
    "clock", default=(None, None)
)


@gin.configurable(module="multi_component")
@dataclasses.dataclass(frozen=True)
class AnnealedValue:
    """A setting that goes from `start` to `end`, and then stays at `end`.

    Args:
      start: The value at environment step 0.
      end: The final value.
      steps: The environment steps that it takes. The default is the total that the run first
        started with, so outside a run it must be given.
      power: The distance to `end` shrinks as this power of the steps that are left. 1 is a straight
        line, and 2 spends longer near `end`.

    Raises:
      ValueError: If `start` or `end` is negative or not finite, `power` is not positive, or `steps`
        is not a positive whole number.

    Example:
      >>> from multi_component import AnnealedValue, ComponentPpoAgent, InGraphCartPole
      >>> env = InGraphCartPole()
      >>> bonus = AnnealedValue(start=0.01, end=0.0, steps=100_000)
      >>> agent = ComponentPpoAgent(env.time_step_spec(), env.action_spec(), entropy_bonus=bonus)
    """

    start: float
    end: float
    steps: int | None = None
    power: float = 1.0

    def __post_init__(self) -> None:
        check_number("AnnealedValue.start", self.start)
        check_number("AnnealedValue.end", self.end)
        check_number("AnnealedValue.power", self.power, lowest=1e-3)
        if self.steps is not None:
            check_count("AnnealedValue.steps", self.steps)


class RunClock(tf.Module):
    """The environment steps that annealed values follow.

    Args:
      steps: Returns the count, as `EnvironmentSteps().result` does. Without it, the clock follows
        the default one, if there is one. Otherwise the agent that holds it moves it as it trains.
      horizon: The steps of an `AnnealedValue` that gives none.
    """

    def __init__(
        self, steps: Callable[[], tf.Tensor] | None = None, horizon: int | None = None
    ) -> None:
        super().__init__()
        if steps is None and horizon is None:
            steps, horizon = _OF_THE_RUN.get()
        self._steps, self._horizon = steps, horizon
        self._own_steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    @contextlib.contextmanager
    def as_default(self) -> Iterator[None]:
        """In the block, agents that are given no clock follow this one."""
        token = _OF_THE_RUN.set((self._steps, self._horizon))
        try:
            yield
        finally:
            _OF_THE_RUN.reset(token)

    def now(self) -> tf.Tensor:
        return self._steps() if self._steps else self._own_steps

    def advance(self, steps: Any) -> None:
        """Counts `steps` more, unless the clock follows a count that is kept elsewhere."""
        if self._steps is None:
            self._own_steps.assign_add(tf.cast(steps, tf.int64))

    def follow(self, name: str, value: float | AnnealedValue) -> Callable[[], tf.Tensor]:
        """Returns a function that gives the value now. `name` is for error messages."""
        if not isinstance(value, AnnealedValue):
            check_number(name, value)
            return lambda: tf.constant(value, tf.float32)
        span = value.steps or self._horizon
        if span is None:
            raise UserError(f"{name} is annealed outside a run, so give AnnealedValue its steps.")

        def now() -> tf.Tensor:
            progress = tf.minimum(tf.cast(self.now(), tf.float32) / max(span, 1), 1.0)
            left = (1 - progress) ** value.power
            return left * value.start + (1 - left) * value.end

        return now


def check_number(name: str, value: Any, lowest: float = 0.0, highest: float = math.inf) -> None:
    """Refuses anything but a finite number in `[lowest, highest]`."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and math.isfinite(value) and lowest <= value <= highest):
        raise UserError(f"{name} must be a number from {lowest:g} to {highest:g}; got {value!r}.")
