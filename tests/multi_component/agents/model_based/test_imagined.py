import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from multi_component.agents.model_based.batches import TransitionBatch
from multi_component.agents.model_based.imagined import ImaginedBuffer

FLAGS = st.lists(st.booleans(), min_size=3, max_size=3)


@given(st.lists(st.lists(FLAGS, max_size=2), min_size=1, max_size=5))
def test_holds_exactly_the_transitions_of_the_latest_generations(generations):
    buffer, kept, number = ImaginedBuffer(2, 1, generations=2, max_transitions=6), [], 0
    for generation in generations:
        buffer.begin()
        kept = [*kept[-1:], []]
        for flags in generation:
            names = np.float32(np.arange(3) + (number := number + 3))
            state = np.stack([names, -names], 1)
            buffer.add(
                TransitionBatch(state, names[:, None], names, names, 2 * state), tf.constant(flags)
            )
            kept[-1] += names[flags].tolist()
    expected = {name for generation in kept for name in generation}
    assert buffer.size == len(expected)
    if expected:
        transitions = buffer.sample(300, tf.constant([1, 2]))
        assert set(transitions.reward.numpy()) == expected
        np.testing.assert_array_equal(transitions.next_state[:, 1], -2 * transitions.action[:, 0])
