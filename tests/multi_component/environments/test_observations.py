"""Observations that do not fit their space."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from multi_component import GymnasiumEnvironment
from multi_component.errors import UserError

BYTES, WEEK = spaces.Box(0, 1, (2,), np.uint8), spaces.Discrete(7)


class Showing(gymnasium.Env):
    """Starts within its space, and then shows `seen`."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, seen, ends):
        self.observation_space, self.seen, self.ends = space, seen, ends

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.seen, 0.0, self.ends, False, {}


def shown(space, seen, ends=False):
    env = GymnasiumEnvironment(lambda: Showing(space, seen, ends))
    env.reset()
    return env.step([0]).observation


@pytest.mark.parametrize(
    "space, seen, message",
    [
        (
            BYTES,
            np.float32([0, 0.9]),
            r"^observation .* Box.*uint8\): got the float32 value 0.9",
        ),
        (BYTES, [0, 300], "got the int64 value 300"),
        (BYTES, [0, np.nan], "got the float64 value nan"),
        (BYTES, [0, 1, 0], r"shape \(3,\), where its space has \(2,\)"),
        (BYTES, [0, [1]], r"got \[0, \[1\]\]"),
        (BYTES, None, "got None"),
        (spaces.Dict(day=WEEK), {"day": 1.5}, r"observation\['day'\] .* Discrete\(7\): got"),
        (spaces.Dict(day=WEEK), {"date": 1}, r"got the keys \['date'\]"),
        (spaces.Tuple([WEEK, WEEK]), (1,), r"got \(1,\)"),
        (spaces.Tuple([WEEK, WEEK]), (1, "2"), r"observation\[1\] .* got '2'"),
        (spaces.Dict(day=WEEK), {"day": 7}, r"observation\['day'\] must be from 0 to 6.* got 7"),
        (spaces.MultiDiscrete([3, 5]), [4, 4], "must be from 0 to 2"),
        (spaces.MultiBinary(2), [0, -1], "must be from 0 to 1"),
    ],
)
def test_the_part_and_its_space_are_named(space, seen, message):
    with pytest.raises(UserError, match=message):
        shown(space, seen)


@pytest.mark.parametrize(
    "space, seen",
    [
        (BYTES, [0.0, 1.0]),
        (WEEK, 3.0),
        (spaces.Box(0, 1, (2,)), [0, 5]),
        (spaces.Box(0, 10**6, (1,), np.int64), [-1]),
    ],
)
def test_what_loses_nothing_is_converted_and_a_measurement_may_pass_its_bounds(space, seen):
    assert shown(space, seen).tolist() == [seen]


def test_an_episodes_last_observation_may_be_past_the_end():
    assert shown(WEEK, 7, ends=True).tolist() == [7]
