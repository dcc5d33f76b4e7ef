import pytest
import tensorflow as tf
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import trajectory

from multi_component import TFTrainingScheduler, TrainingDefinition
from multi_component.harness.stepper import Stepper


class Collector:
    """Takes three steps at a time, and notes each call with the step count that it saw."""

    def __init__(self, loss):
        self.calls = []
        update = TrainingDefinition(
            5, lambda: self.note("update") or LossInfo(loss, ()), first_step=0
        )
        self.stepper = Stepper(self, TFTrainingScheduler({"part": update}), jit_compile=False)

    def note(self, name):
        self.calls.append(f"{name} {self.stepper.steps}")

    def start(self, steps):
        self.note("start")

    def collect(self):
        self.note("collect")
        return 3

    def flush(self):
        self.note("flush")


@pytest.mark.parametrize("stops", [[6], [0, 1, 2, 6]])
def test_a_host_collector_is_called_in_order_however_the_span_is_cut(stops):
    collector = Collector(loss=2.0)
    for stop in stops:
        collector.stepper.advance(stop)
    order = "update 0, start 0, collect 0, flush 3, collect 3, flush 6, update 6"
    assert ", ".join(collector.calls) == order
    assert collector.stepper.measure() == {"loss/part": 2.0, "updates/part": 2}


def test_a_loss_on_the_host_that_is_not_finite_is_named():
    with pytest.raises(ValueError, match="The loss of part became nan"):
        Collector(loss=float("nan")).stepper.advance(3)


def test_many_steppers_in_one_process_are_not_taken_for_retracing(caplog):
    def collect(seed):
        return trajectory.single_step((), (), (), tf.zeros([2]), tf.zeros([2]))

    for _ in range(6):
        update = TrainingDefinition(2, lambda: LossInfo(tf.zeros([]), ()))
        stepper = Stepper(collect, TFTrainingScheduler({"part": update}), jit_compile=False)
        stepper.advance(2)
        assert stepper.steps == 2
    assert "retracing" not in caplog.text
