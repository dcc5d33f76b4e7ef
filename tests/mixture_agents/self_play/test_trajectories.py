"""However moves interleave, each reaches the packer once, followed by its own player's next."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tf_agents.trajectories import PolicyStep, StepType, Trajectory

from mixture_agents.self_play.training.packer import SequencePacker
from mixture_agents.self_play.training.trajectories import PlayerTrajectories

INTEGER, FLOAT = tf.TensorSpec([], tf.int32), tf.TensorSpec([])
SPEC = Trajectory(INTEGER, INTEGER, INTEGER, (), INTEGER, FLOAT, FLOAT)


@given(st.integers(0, 999), st.integers(1, 5), st.sampled_from([1, 3, np.inf]))
def test_no_move_is_lost_repeated_or_mislinked(seed, width, horizon):
    generator, packer = np.random.default_rng(seed), SequencePacker(SPEC, width, block=4)
    trajectories = PlayerTrajectories(SPEC, 9, horizon, packer.put)
    seen, first = np.arange(9) * 1000, np.ones(9, bool)
    expected, taken = {}, []
    for step in range(41):
        movers = np.flatnonzero(generator.random(9) < 0.6)
        trajectories.add(movers, first[movers], seen[movers], PolicyStep(-seen[movers], (), ()))
        trajectories.reward(np.isin(np.arange(9), movers) * 2.0)
        expected |= {int(number): 1.0 for number in seen[movers]}
        seen[movers] += 1
        first[movers] = False
        ending = np.flatnonzero(~first & (generator.random(9) < (0.15 if step < 40 else 1)))
        trajectories.finish(ending, np.ones(9, bool), seen)
        expected |= {int(number) - 1: 0.0 for number in seen[ending]}
        first[ending] = True
        if count := min(len(packer.step_counts()), int(generator.integers(5))):
            taken.append([leaf[:count].copy() for leaf in packer.front()])
            packer.discard(count)
        if step == 20:
            packer.deserialize(packer.serialize())

    rest = packer.get_state()
    kinds, seen, action, next_kinds, reward, discount = map(
        np.concatenate, zip(*taken, rest["rows"], strict=True)
    )
    is_filled = np.arange(len(kinds))[:, None] < len(kinds) - rest["ends"].max() + rest["ends"]
    t, slot = np.nonzero(is_filled & (kinds != StepType.LAST))
    found = zip(seen[t, slot].tolist(), discount[t, slot].tolist(), strict=True)
    assert sorted(found) == sorted(expected.items())
    assert (seen[t + 1, slot] == seen[t, slot] + 1).all()
    assert (next_kinds[t, slot] == kinds[t + 1, slot]).all()
    assert (action[t, slot] == -seen[t, slot]).all()
    assert (reward[t, slot] == 2).all()
