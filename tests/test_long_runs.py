"""Eager TensorFlow keeps a tensor for each Python number that it converts, for ever."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import constant_op

from benchmarks import kinds
from mixture_agents.self_play.experiment import SelfPlayExperiment
from multi_component.schedule import TFTrainingScheduler, WindowedDefinition


@pytest.fixture
def kept(monkeypatch):
    numbers, convert = set(), constant_op.convert_to_eager_tensor

    def noting(value, *rest):
        if isinstance(value, int | float):
            numbers.add(value)
        return convert(value, *rest)

    monkeypatch.setattr(constant_op, "convert_to_eager_tensor", noting)
    tf.constant(12345)
    assert numbers == {12345}
    return numbers


def test_an_eager_schedule_leaves_no_number_behind(kept):
    total = tf.Variable(0, dtype=tf.int64)

    def add(window):
        total.assign_add(window.end - window.start)

    scheduler = TFTrainingScheduler(
        {"sum": WindowedDefinition(1, add), "also": WindowedDefinition(2, add)}
    )
    scheduler.maybe_train(10)
    kept.clear()
    for step in range(11, 41):
        scheduler.maybe_train(step)
    assert int(total) == 82
    assert kept <= {1}


@pytest.mark.slow
def test_a_run_leaves_no_number_behind(kept, tmp_path, monkeypatch):
    counts, measure = [], SelfPlayExperiment.measure

    def counting(experiment):
        counts.append(len(kept))
        return measure(experiment)

    monkeypatch.setattr(SelfPlayExperiment, "measure", counting)  # Every 256 steps.
    kinds.KINDS["self_play"].job(tmp_path, 4096, "SelfPlaySettings.export_average = 0.5").run()
    assert counts[-1] == counts[-5]
