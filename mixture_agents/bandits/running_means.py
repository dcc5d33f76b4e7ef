"""The curves of a run on a table or a log."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from multi_component.harness.averages import Averages


class RunningMeans:
    """The reward and each sub-agent's share, since they were last measured and over the run."""

    def __init__(self, sub_agents: Iterable[str]) -> None:
        self._shares = [f"share/{name}" for name in sub_agents]
        self.recent = Averages(["reward", "estimated_reward", *self._shares])
        self.overall = Averages(["mean_reward"])

    @property
    def state(self) -> dict[str, Any]:
        return {"recent": self.recent, "overall": self.overall}

    def add(self, reward: tf.Tensor, shares: Sequence[tf.Tensor], rows: Any) -> None:
        """Adds a batch's total reward, and each sub-agent's part of its rows."""
        self.recent.add("reward", reward, rows)
        self.overall.add("mean_reward", reward, rows)
        for name, share in zip(self._shares, shares, strict=True):
            self.recent.add(name, share, rows)

    def measure(self) -> dict[str, float]:
        return self.recent.take() | self.overall.peek()
