"""Where a mixture's rows come from: a labelled table, or a log."""

import abc
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mixture_agents.bandits.arms import Arms
from mixture_agents.bandits.learner import Learner
from mixture_agents.data.encoding import Encoder
from multi_component.errors import UserError
from multi_component.harness.averages import Averages
from multi_component.harness.stepper import Stepper


class Source(abc.ABC):
    """Its constructor reads the file and sets `encoder` and `arms`. Then comes `attach`.

    A log's `state` is part of a table's, so a run on a table can be resumed on a log.
    """

    encoder: Encoder
    arms: Arms

    def attach(self, learner: Learner) -> None:
        """Sets `stepper`, which trains the learner, and `state`."""
        self._shares = [f"share/{name}" for name in learner.agent.sub_agents]
        self.recent = Averages(["reward", "estimated_reward", *self._shares])
        self.overall = Averages(["mean_reward"])
        self.state: dict[str, Any] = {"recent": self.recent, "overall": self.overall}
        self.stepper = self.state["stepper"] = self._make_stepper(learner)

    @property
    @abc.abstractmethod
    def metadata(self) -> dict[str, Any]:
        """What it adds to the run's metadata."""

    def advance(self, to_step: int) -> None:
        self.stepper.advance(to_step)

    def last_step(self, requested: int | None) -> int:
        if requested is None:
            raise UserError("These settings are for a log: give --log, or --steps for a table.")
        return requested

    def evaluate(self) -> dict[str, float]:
        return {}

    def results(self) -> dict[str, Any]:
        return {}

    def close(self) -> None:  # noqa: B027 - a table holds nothing open.
        """Releases the file."""

    @abc.abstractmethod
    def _make_stepper(self, learner: Learner) -> Stepper: ...

    def _record(self, reward: tf.Tensor, shares: Sequence[tf.Tensor], rows: Any) -> None:
        """Adds a batch's total reward, and each sub-agent's part of its rows."""
        self.recent.add("reward", reward, rows)
        self.overall.add("mean_reward", reward, rows)
        for name, share in zip(self._shares, shares, strict=True):
            self.recent.add(name, share, rows)
