import pytest
import tensorflow as tf

from multi_component.agent import Component
from multi_component.episodes.assembly import are_alike, build_buffer
from multi_component.feeds import Consume, Everything, Sample

SPEC = tf.TensorSpec([254])  # With its id, a row is 1 KiB.


@pytest.mark.parametrize(
    "data, columns", [(None, 1), (Sample(), 25), (Everything(), 25), (Consume(), 8)]
)
def test_a_buffer_is_as_long_as_its_neediest_component(data, columns):
    assert build_buffer(SPEC, [Component(), Component(8, data)], 4, 100).capacity == 4 * columns


@pytest.mark.parametrize(
    "component, replay_steps, message",
    [
        (Component(1, Sample()), 2**45, "33,554,432.0 GiB, .* lower replay_steps"),
        (Component(2**45, Consume()), None, "GiB, .* lower the steps between updates"),
    ],
)
def test_a_buffer_larger_than_memory_is_refused(component, replay_steps, message):
    with pytest.raises(ValueError, match=message):
        build_buffer(SPEC, [component], 4, replay_steps)


def test_a_stored_bound_may_differ_by_its_rounding_and_no_more():
    stored = "actions float32[2] from [-0.10000000149011612, 0.0] to 1"
    assert are_alike(stored, stored.replace("0.10000000149011612", "0.09999999403953552"))
    assert not are_alike(stored, stored.replace("0.1000", "0.1001"))
    assert not are_alike(stored, stored.replace("[2]", "[3]"))
