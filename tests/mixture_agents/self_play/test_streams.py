"""However moves interleave, each reaches the lanes once, followed by its own player's next."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tf_agents.trajectories import PolicyStep, StepType, Trajectory

from mixture_agents.self_play.lanes import Lanes
from mixture_agents.self_play.streams import Streams

INTEGER, FLOAT = tf.TensorSpec([], tf.int32), tf.TensorSpec([])
SPEC = Trajectory(INTEGER, INTEGER, INTEGER, (), INTEGER, FLOAT, FLOAT)


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([1, 3, np.inf]))
def test_no_move_is_lost_repeated_or_mislinked(seed, width, horizon):
    generator, lanes = np.random.default_rng(seed), Lanes(SPEC, width, block=4)
    streams = Streams(SPEC, 9, horizon, lanes.put)
    seen, first = np.arange(9) * 1000, np.ones(9, bool)
    expected, taken = {}, []
    for tick in range(41):
        movers = np.flatnonzero(generator.random(9) < 0.6)
        streams.add(movers, first[movers], seen[movers], PolicyStep(-seen[movers], (), ()))
        streams.reward(np.isin(np.arange(9), movers) * 2.0)
        expected |= {int(number): 1.0 for number in seen[movers]}
        seen[movers] += 1
        first[movers] = False
        ending = np.flatnonzero(~first & (generator.random(9) < (0.15 if tick < 40 else 1)))
        streams.finish(ending, np.ones(9, bool), seen)
        expected |= {int(number) - 1: 0.0 for number in seen[ending]}
        first[ending] = True
        if count := min(len(lanes.moves()), int(generator.integers(5))):
            taken.append([leaf[:count].copy() for leaf in lanes.front()])
            lanes.discard(count)
        if tick == 20:
            lanes.deserialize(lanes.serialize())

    rest = lanes.get_state()
    kinds, seen, action, next_kinds, reward, discount = map(
        np.concatenate, zip(*taken, rest["rows"], strict=True)
    )
    is_filled = np.arange(len(kinds))[:, None] < len(kinds) - rest["ends"].max() + rest["ends"]
    t, lane = np.nonzero(is_filled & (kinds != StepType.LAST))
    found = zip(seen[t, lane].tolist(), discount[t, lane].tolist(), strict=True)
    assert sorted(found) == sorted(expected.items())
    assert (seen[t + 1, lane] == seen[t, lane] + 1).all()
    assert (next_kinds[t, lane] == kinds[t + 1, lane]).all()
    assert (action[t, lane] == -seen[t, lane]).all()
    assert (reward[t, lane] == 2).all()
