"""An experiment with no learning in it, for testing the loop."""

import os
from typing import ClassVar

import gin
import tensorflow as tf

from multi_component.harness.experiment import Curves, Experiment


@gin.configurable(module="tests")
class CountingExperiment(Experiment):
    calls: ClassVar[list] = []

    def __init__(
        self, setup, batch=4, fail_at=None, signal_at=None, signal=None, name="a", layers=2
    ):
        self._batch, self._fail_at, self._signal = batch, fail_at, (signal_at, signal)
        self._name = name
        self._steps, self._window = tf.Variable(0), tf.Variable(0)
        self.state = {"steps": self._steps, "window": self._window}
        self._weights = [tf.Variable(0) for _ in range(layers)]
        self.learner = {name: self._weights}
        self.metadata = setup.metadata or {"horizon": setup.steps}
        self.figures = [Curves(name, "window"), Curves("Shares", "share", stacked=True)]

    @property
    def steps(self):
        return int(self._steps)

    def advance(self, to_step):
        if self._fail_at is not None and to_step >= self._fail_at:
            raise ValueError("broken")
        while self.steps < to_step:
            for variable in (self._steps, self._window, self._weights[0]):
                variable.assign_add(self._batch)
            if self.steps == self._signal[0]:
                os.kill(os.getpid(), self._signal[1])

    def measure(self):
        window = int(self._window)
        self._window.assign(0)
        return {"window": window, f"share/{self._name}": 1} if window else {}

    def evaluate(self):
        self.calls.append(("evaluate", self.steps))
        return {"score": self.steps}

    def export(self, directory):
        directory.mkdir()
        (directory / "steps").write_text(str(self.steps))

    def results(self):
        return {"updates": {self._name: int(self._weights[0])}, **self.metadata}

    def close(self):
        self.calls.append("close")

    @staticmethod
    def evaluate_export(policy, setup, episodes):
        return {"steps": (policy / "steps").read_text()}
