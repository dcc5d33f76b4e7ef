import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

from multi_component import GymnasiumEnvironment


class Task(gymnasium.Env):
    """Offers `mask` at one place, from the step `since`."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, action_space, mask=None, place="action_mask", since=0):
        self.action_space, self.mask, self.place, self.since = action_space, mask, place, since
        if place == "method":
            self.action_masks = lambda: mask if self.time >= since else None
        elif place == "attribute":
            self.action_masks = mask

    def reset(self, seed=None, options=None):
        self.time = -1
        return self.step(self.action_space.sample())[::4]

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        is_given = self.mask is not None and self.time >= self.since
        return (
            np.zeros(1, np.float32),
            0.0,
            False,
            False,
            {self.place: self.mask} if is_given else {},
        )


THREE, SOME = spaces.Discrete(3), np.int8([1, 0, 1])


@pytest.mark.parametrize("place", ["action_mask", "action_masks", "method", "attribute"])
@pytest.mark.parametrize(
    "space, mask, flags",
    [
        (THREE, [True, False, True], [1, 0, 1]),
        (spaces.MultiDiscrete([3, 2]), (SOME, np.int8([0, 1])), [1, 0, 1, 0, 1]),
        (spaces.MultiDiscrete([3, 2]), np.int8([1, 0, 1, 0, 1]), [1, 0, 1, 0, 1]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [1, 0, 0, 1, 1, 1]),
        (spaces.Tuple([spaces.Box(0, 1), THREE]), (None, SOME), [1, 0, 1]),
        (spaces.Dict(b=THREE, a=spaces.Discrete(2)), {"b": SOME, "a": None}, [1, 1, 1, 0, 1]),
    ],
)
def test_each_form_in_each_place_gives_the_same_flags(space, mask, flags, place):
    env = GymnasiumEnvironment(lambda: Task(space, mask, place), 2)
    assert env.reset().observation["legal_actions"].tolist() == [flags] * 2


@pytest.mark.parametrize(
    "place, since, masks", [("action_mask", 1, None), ("action_mask", 2, True), ("method", 2, None)]
)
def test_a_late_mask_is_obeyed_where_it_can_be(place, since, masks):
    env = GymnasiumEnvironment(lambda: Task(THREE, SOME, place, since), masks=masks)
    seen = [env.reset(), env.step([0]), env.step([0])]
    assert [step.observation["legal_actions"][0, 1] for step in seen] == [1, since == 2, 0]


def test_a_mask_that_comes_too_late_is_an_error():
    env = GymnasiumEnvironment(lambda: Task(THREE, SOME, since=2))
    env.reset()
    env.step([0])
    with pytest.raises(ValueError, match="had none at its start"):
        env.step([0])


def test_a_late_mask_that_is_turned_off_is_noticed():
    env = GymnasiumEnvironment(lambda: Task(THREE, SOME, since=2), masks=False)
    env.reset()
    assert [env.step([0]) and env.ignores_mask for _ in range(3)] == [False, True, True]


def test_rounding_does_not_take_an_action_out_of_a_float64_space():
    env = GymnasiumEnvironment(lambda: Task(spaces.Box(-0.1, 0.1, (1,), np.float64)))
    assert (
        -0.1 < float(env.action_spec().minimum) < 0.09999 < float(env.action_spec().maximum) < 0.1
    )
    env.reset()
    assert env.step(np.float32([[0.1]])).is_mid()  # The task checks the action.


TWO = spaces.Discrete(2)
PAD = spaces.Dict([("walk", THREE), ("duck", TWO)])
WALK, DUCK = SOME, np.int8([0, 1])


@pytest.mark.parametrize("place", ["action_mask", "method"])
@pytest.mark.parametrize(
    "space, mask, flags",
    [
        (PAD, [1, 0, 1, 0, 1], [0, 1, 1, 0, 1]),
        (PAD, (WALK, DUCK), [0, 1, 1, 0, 1]),
        (spaces.Tuple([TWO, PAD]), [1, 0, 1, 0, 1, 0, 1], [1, 0, 0, 1, 1, 0, 1]),
        (
            spaces.Dict([("z", TWO), ("m", spaces.Box(0, 1)), ("a", PAD)]),
            {"a": [1, 0, 1, 0, 1], "z": [1, 0]},
            [0, 1, 1, 0, 1, 1, 0],
        ),
    ],
)
def test_a_flat_mask_follows_the_order_of_the_spaces_keys(space, mask, flags, place):
    env = GymnasiumEnvironment(lambda: Task(space, mask, place))
    assert env.reset().observation["legal_actions"].tolist() == [flags]


@pytest.mark.parametrize(
    "space, mask",
    [
        (spaces.MultiBinary(5), np.hstack([WALK, DUCK])),
        (spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary(2)]), (WALK, DUCK)),
        (
            spaces.Dict(walk=spaces.MultiBinary(3), duck=spaces.MultiBinary(2)),
            {"walk": WALK, "duck": DUCK},
        ),
    ],
)
def test_so_does_one_in_the_observation(space, mask):
    def make():
        whole = spaces.Dict(seen=Task.observation_space, action_mask=space)
        return TransformObservation(Task(PAD), lambda o: {"seen": o, "action_mask": mask}, whole)

    flags = GymnasiumEnvironment(make).reset().observation["action_mask"]
    assert np.hstack(tf.nest.flatten(flags)).tolist() == [[0, 1, 1, 0, 1]]
