"""What a run records beside its losses: the scalars of each `LossInfo.extra`, time and speed."""

import time
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tf_agents.agents.tf_agent import LossInfo

from multi_component import loss_info
from multi_component.harness.experiment import Curves

TIMINGS = {"wall_time_seconds": "Seconds so far", "steps_per_second": "Steps a second"}
_TITLES = {"kl": "KL from the policy that collected", "q_value": "Q-value"}
_TAKEN = ("loss", "updates")


class Instruments:
    """Keeps means since the last row, as `NAME/COMPONENT`.

    The names are known only once training is traced, so the sums are saved as JSON, and not as
    variables of the checkpoint. Call `set_state` before that.
    """

    def __init__(self) -> None:
        self._sums: dict[tuple[str, ...], tf.Variable] = {}
        self._restored: dict[str, list[float]] = {}
        self._started, self._steps, self._seconds = time.monotonic(), 0, 0.0

    def observe(self, component: str, info: LossInfo | None) -> None:
        """Adds one training step's scalars, unless it was skipped. It works under XLA."""
        found = loss_info.scalars(getattr(info, "extra", ()))
        skipped = found.pop(loss_info.SKIPPED, 0.0)
        if found:
            keys = tuple(f"{'extra_' * (n in _TAKEN)}{n}/{component}" for n in found)
            values = tf.stack(list(found.values()))
            counts = tf.math.is_finite(values) & tf.equal(skipped, 0.0)
            parts = tf.stack([tf.where(counts, values, 0.0), tf.cast(counts, tf.float32)], 1)
            self._variable(keys).assign_add(tf.cast(parts, tf.float64), read_value=False)

    def count(self, steps: int, seconds: float) -> None:
        """Adds a chunk of collecting and training."""
        self._steps, self._seconds = self._steps + steps, self._seconds + seconds

    def take(self) -> dict[str, float]:
        """The metrics since the last call. The speed leaves out evaluating and saving."""
        means = {key: total / count for key, (total, count) in self._totals().items() if count}
        for variable in self._sums.values():
            variable.assign(np.zeros(variable.shape), read_value=False)
        means["wall_time_seconds"] = round(time.monotonic() - self._started, 3)
        if self._steps:
            means["steps_per_second"] = round(self._steps / self._seconds, 1)
        self._steps, self._seconds = 0, 0.0
        return means

    def figures(self) -> list[Curves]:
        """A plot for each metric, with a line for each component."""
        names = dict.fromkeys(key.partition("/")[0] for key in self._totals())
        titles = {name: _TITLES.get(name, name.replace("_", " ").capitalize()) for name in names}
        return [Curves(title, key) for key, title in (titles | TIMINGS).items()]

    def get_state(self) -> dict[str, Any]:
        return {"sums": self._totals(), "seconds": time.monotonic() - self._started}

    def set_state(self, state: dict[str, Any]) -> None:
        self._restored, self._started = state["sums"], time.monotonic() - state["seconds"]

    def _totals(self) -> dict[str, list[float]]:
        own = (zip(keys, sums.numpy().tolist(), strict=True) for keys, sums in self._sums.items())
        return {key: pair for pairs in own for key, pair in pairs}

    def _variable(self, keys: tuple[str, ...]) -> tf.Variable:
        if keys not in self._sums:
            start = np.array([self._restored.pop(key, [0.0, 0.0]) for key in keys])
            with tf.init_scope():
                # `tf.Variable` would have the function that is being traced traced again.
                self._sums[keys] = ResourceVariable(start, trainable=False)
        return self._sums[keys]
