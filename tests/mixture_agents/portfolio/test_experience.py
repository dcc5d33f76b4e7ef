import numpy as np
import tensorflow as tf
from tf_agents.trajectories import Trajectory

from mixture_agents.portfolio import experience


def rows(*kinds):
    """F, M and L are step types. The observation counts the rows."""
    types = np.int32([["FML".index(kind) for kind in own] for own in kinds])
    seen = np.arange(types[:, 1:].size, dtype=np.float32).reshape(len(kinds), -1)
    fields = types[:, :-1], seen, seen, (), types[:, 1:], seen, seen
    return tf.nest.map_structure(tf.constant, Trajectory(*fields))


def test_an_episode_ends_once_in_windows_that_overlap():
    given = rows("FMLFML")
    ends = [
        experience.episode_ends(given, tf.constant([w], tf.float32), True)
        for w in ([1, 1, 0, 0, 0], [0, 1, 1, 1, 1])
    ]
    assert np.int32(ends)[:, 0].tolist() == [[0, 0, 0, 0, 0], [0, 1, 0, 0, 0]]


def test_packing_keeps_own_rows_in_order_and_pads_on_the_left():
    weights = tf.constant([[1.0, 1, 0, 0, 2], [0, 0, 0, 0, 0], [0, 0, 1, 1, 0]])
    packed, weights = experience.packed(rows(*["FLFLFM"] * 3), weights)
    assert packed.observation.numpy().tolist() == [[0, 1, 4], [12, 12, 13]]
    assert weights.numpy().tolist() == [[1, 1, 2], [0, 1, 1]]
    assert packed.is_boundary().numpy().tolist() == [[False, True, False], [True, False, True]]


def test_windows_weigh_as_their_lightest_row():
    cut, weights = experience.windows(rows("FMMM"), tf.constant([[1.0, 2, 0]]), 2)
    assert (cut.observation.numpy().tolist(), weights.numpy().tolist()) == (
        [[0, 1], [1, 2]],
        [1, 0],
    )
