import enum

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tf_agents.agents.tf_agent import LossInfo

from multi_component import TFTrainingScheduler, TrainingDefinition
from multi_component.loss_info import skipped_unless


class Part(enum.Enum):
    ONE = 1
    TWO = 2
    THREE = 3


def recording(intervals, **keywords):
    calls = []

    def step(name):
        return lambda: calls.append(name) or LossInfo(tf.constant(1.0), name)

    definitions = {n: TrainingDefinition(i, step(n), **keywords) for n, i in intervals.items()}
    return TFTrainingScheduler(definitions), calls


def in_graph(clocks):
    """A scheduler that writes the order of its updates into a variable, one digit for each."""
    trace, cursor = tf.Variable(tf.zeros(400, tf.int64)), tf.Variable(0, dtype=tf.int64)

    def step(digit):
        def train():
            trace.scatter_nd_update([[cursor]], [digit])
            cursor.assign_add(1)
            return LossInfo(tf.constant(float(digit)), ())

        return train

    definitions = {
        part: TrainingDefinition(train_step=step(part.value), **clock)
        for part, clock in zip(Part, clocks, strict=True)
    }
    return TFTrainingScheduler(definitions), lambda: trace.numpy()[: int(cursor)].tolist()


def test_missed_updates_run_in_the_order_they_fell_due():
    scheduler, calls = recording({"a": 2, "b": 3})
    assert {k: v.extra for k, v in scheduler.maybe_train(6).items()} == {"a": "a", "b": "b"}
    assert "".join(calls) == "abaab"


@given(st.lists(st.integers(1, 12), min_size=1, max_size=3), st.sampled_from([4, 64]))
def test_the_sequence_does_not_depend_on_the_stride(intervals, stride):
    sequences = []
    for each in (1, stride):
        scheduler, calls = recording(dict(zip("abc", intervals, strict=False)))
        for step in range(0, 65, each):
            scheduler.maybe_train(step)
        sequences.append(calls)
    assert sequences[0] == sequences[1]
    assert sequences[0].count("a") == 64 // intervals[0]


def test_the_remainder_is_kept():
    scheduler, _ = recording({"a": 10})
    assert [s for s in range(0, 44, 4) if scheduler.maybe_train(s)] == [12, 20, 32, 40]


def test_a_checkpoint_carries_the_sequence_on(tmp_path):
    intervals = {Part.ONE: 2, Part.TWO: 5}
    whole, expected = recording(intervals)
    whole.maybe_train(23)
    first, before = recording(intervals)
    first.maybe_train(9)
    path = tf.train.Checkpoint(scheduler=first).save(str(tmp_path / "c"))
    second, after = recording(intervals)
    tf.train.Checkpoint(scheduler=second).restore(path).assert_consumed()
    second.maybe_train(23)
    assert before + after == expected
    assert second.update_counts() == {"one": 11, "two": 4}


@pytest.mark.parametrize(
    ("keywords", "calls_by_step"),
    [
        ({"repeats": 3}, {4: 3, 9: 6}),
        ({"first_step": 0}, {0: 1, 3: 1, 4: 2}),
        ({"first_step": 10}, {9: 0, 10: 1, 13: 1, 14: 2}),
        ({"catch_up": False}, {19: 1, 20: 2, 23: 2}),
    ],
)
def test_keywords(keywords, calls_by_step):
    scheduler, calls = recording({"a": 4}, **keywords)
    for step, count in calls_by_step.items():
        scheduler.maybe_train(step)
        assert len(calls) == count


@pytest.mark.parametrize("result", [None, LossInfo(None, ())])
def test_a_component_without_a_loss_runs_but_is_not_returned(result):
    scheduler = TFTrainingScheduler({"a": TrainingDefinition(1, lambda: result)})
    assert scheduler.maybe_train(2) == {}
    assert scheduler.update_counts() == {"a": 2}


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize(
    "clocks",
    [
        [{"interval": 2}, {"interval": 2, "repeats": 2}, {"interval": 3, "first_step": 7}],
        [{"interval": 3, "catch_up": False}, {"interval": 1}, {"interval": 100}],
        [{"interval": 2}] * 3,
    ],
)
def test_graphs_run_the_same_sequence(clocks, jit_compile):
    eager, expected = in_graph(clocks)
    scheduler, actual = in_graph(clocks)
    run_due = tf.function(lambda s: list(scheduler.run_due(s).values()), jit_compile=jit_compile)
    for step in (0, 1, 8, 9, 30):
        seen = len(expected())
        eager.maybe_train(step)
        for digit, (loss, runs) in enumerate(run_due(tf.constant(step)), 1):
            assert runs == expected()[seen:].count(digit)
            assert loss == (digit if runs else 0)
    assert actual() == expected()


@pytest.mark.parametrize("interval", [0, -1, 1.5, "2", True])
def test_bad_intervals_are_refused(interval):
    with pytest.raises(ValueError, match="interval must be a whole number"):
        TrainingDefinition(interval, lambda: None)


def test_a_graph_returns_its_progress_by_enum_members():
    part = enum.Enum("Part", ["B", "A"])
    scheduler = TFTrainingScheduler(
        {own: TrainingDefinition(own.value, lambda: None) for own in part}
    )
    progress = tf.function(scheduler.run_due)(tf.constant(4))
    assert [(key, int(own.runs)) for key, own in progress.items()] == [(part.B, 4), (part.A, 2)]


@pytest.mark.parametrize("in_graph", [False, True])
def test_skipped_turns_are_not_counted(in_graph):
    calls = tf.Variable(0)

    def step():
        return skipped_unless(calls.assign_add(1) % 3 == 0, lambda: LossInfo(1.0, ()))

    scheduler = TFTrainingScheduler({"a": TrainingDefinition(1, step, repeats=2)})
    (tf.function(scheduler.run_due) if in_graph else scheduler.maybe_train)(5)
    assert scheduler.update_counts() == {"a": 3}
