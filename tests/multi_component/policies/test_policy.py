import copy
import math

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.trajectories import restart, time_step_spec, transition

from multi_component import ComponentPolicy
from multi_component.policies.distributions import Categoricals, Gaussian
from multi_component.policies.normalizer import RunningMoments
from multi_component.policies.observations import ObservationReader

VECTOR = tf.TensorSpec([3])
BOX = BoundedTensorSpec([2], tf.float32, [-1.0, 0.0], [3.0, 10.0])
BRANCHES = BoundedTensorSpec([4], tf.int64, 0, [2, 2, 2, 1])
CHOICE = BoundedTensorSpec([], tf.int32, 0, 3)


def make(observation, action, **settings):
    policy = ComponentPolicy(time_step_spec(observation), action, **settings)
    for variable in policy.trainable_variables:
        variable.assign_add(tf.random.normal(variable.shape, stddev=0.05))
    return policy


def start(size=5):
    return restart(tf.random.normal([size, 3]), size)


@pytest.mark.parametrize("action", [BOX, BRANCHES, CHOICE, tf.TensorSpec([2, 2])])
def test_log_probability_agrees_with_tensorflow_probability(action):
    policy, time_step = make(VECTOR, action), start()
    step = policy.action(time_step)
    expected = policy.distribution(time_step).action.log_prob(step.action)
    np.testing.assert_allclose(step.info["log_probability"], expected, atol=2e-3)


def test_squashed_log_probability_by_hand_and_where_tanh_saturates():
    gaussian = Gaussian(tf.constant([[0.0], [30.0]]), tf.zeros([2, 1]), True, math.log(2))
    # N(0) = -0.918939. The slope of 2 tanh(u) is 2 at 0, and 8 exp(-60) at 30.
    expected = [-0.918939 - math.log(2), -0.918939 - math.log(8) + 60]
    np.testing.assert_allclose(gaussian.log_prob(gaussian.mean), expected, 1e-6)


def test_every_legal_choice_is_taken_and_no_other():
    spec = {"observation": VECTOR, "legal_actions": tf.TensorSpec([11])}
    policy = make(spec, BRANCHES)
    mask = tf.tile([[1.0, 0, 1, 0, 1, 0, 1, 1, 1, 0, 1]], [2000, 1])
    seen = {"observation": tf.random.normal([2000, 3]), "legal_actions": mask}
    policy.reader.update(tf.nest.map_structure(lambda v: v[None], seen), tf.ones([1, 2000]))
    actions = policy.action(restart(seen, 2000)).action.numpy()
    assert [set(branch) for branch in actions.T] == [{0, 2}, {1}, {0, 1, 2}, {1}]
    policy.network._last.bias.assign_add(1e6 * (1 - mask[0]))
    greedy = policy.greedy().action(restart(seen, 2000)).action
    assert np.all(tf.gather(mask[0], greedy + tf.constant([0, 3, 6, 9], tf.int64)))


def test_choices_keep_their_offset():
    policy = make(VECTOR, BoundedTensorSpec([], tf.int64, -1, 1))
    assert set(policy.action(start(200)).action.numpy()) == {-1, 0, 1}


def test_a_copy_is_independent_and_its_variables_are_all_of_it():
    policy = make(VECTOR, BOX, memory_size=4, state_dependent_deviation=False)
    snapshot, time_step = copy.deepcopy(policy), start()

    def act(actor):
        return actor.action(time_step, actor.get_initial_state(5), seed=1).action.numpy().tolist()

    before = act(policy)
    policy.reader.update(tf.random.normal([2, 9, 3], 5.0), tf.ones([2, 9]))
    policy.network._last.bias.assign_add(tf.ones([2]))
    assert act(snapshot) == before != act(policy)
    for own, theirs in zip(snapshot.variables(), policy.variables(), strict=True):
        own.assign(theirs)
    assert act(snapshot) == act(policy)


def test_memory_is_wiped_when_an_episode_starts_and_unrolls_as_it_steps():
    policy = make(VECTOR, CHOICE, memory_size=4)
    seen, state, steps = tf.random.normal([1, 3]), policy.get_initial_state(1), []
    first, later = restart(seen, 1), transition(seen, tf.zeros([1]))
    for time_step in (first, later, first, later):
        steps.append(policy.action(time_step, state))
        state = steps[-1].state
    states = [step.state.numpy().tolist() for step in steps]
    assert states[0] == states[2] != states[1] == states[3]
    unrolled, _ = policy.unroll(tf.stack([seen] * 4, 1), tf.constant([[True, False] * 2]))
    info = tf.nest.map_structure(lambda *v: tf.stack(v, 1), *(step.info for step in steps))
    np.testing.assert_allclose(unrolled.log_prob(info["draw"]), info["log_probability"], 1e-5)


def test_reader_sorts_out_a_nest():
    spec = {
        "frames": tf.TensorSpec([4, 40, 36], tf.uint8),
        "kind": BoundedTensorSpec([], tf.int64, 1, 3),
        "place": (tf.TensorSpec([2], tf.float64), tf.TensorSpec([])),
    }
    seen = tensor_spec.zero_spec_nest(spec, [1])
    seen = seen | {"frames": seen["frames"] + 255, "kind": seen["kind"] + 2}
    inputs = ObservationReader(spec, True, True, False)(seen)
    assert inputs.vector.numpy().tolist() == [[0, 1, 0, 0, 0, 0]]
    assert (inputs.images[0].shape, np.max(inputs.images[0])) == ((1, 40, 36, 4), 1)
    assert make(spec, CHOICE).action(restart(seen, 1)).action.shape == (1,)


def test_running_moments_pool_batches_and_skip_weight_zero():
    moments = RunningMoments([])
    moments.update(tf.constant([[1.0, 3, 1e6]]), tf.constant([[1.0, 1, 0]]))
    moments.update(tf.constant([[7.0]]), tf.zeros([1, 1]))
    moments.update(tf.constant([[8.0]]), tf.ones([1, 1]))
    assert float(moments.mean) == 4
    assert float(moments.std) == pytest.approx(math.sqrt(26 / 3))


@pytest.mark.parametrize(
    "observation, action, message",
    [
        (tf.TensorSpec([], tf.string), CHOICE, "Observations must be numbers"),
        ({"x": VECTOR, "action_mask": VECTOR}, CHOICE, "mask needs 4 flags"),
        ({"x": VECTOR, "action_mask": VECTOR}, BOX, "mask needs discrete actions"),
    ],
)
def test_specs_that_cannot_work_are_refused(observation, action, message):
    with pytest.raises(ValueError, match=message):
        make(observation, action)


def test_stacked_colour_frames_are_an_image():
    spec = BoundedTensorSpec([4, 9, 8, 3], tf.uint8, 0, 255)
    frames = tf.fill([1, 2, 4, 9, 8, 3], np.uint8(255))
    (image,) = ObservationReader(spec, True, True, False)(frames).images
    assert (image.shape, np.max(image)) == ((1, 2, 9, 8, 12), 1)


def test_held_noise_repeats_for_its_mean_length_and_the_greedy_policy_has_no_state():
    policy, time_step, actions = make(VECTOR, BOX, noise_steps=4), start(2), []
    time_step = time_step._replace(step_type=tf.constant([0, 1]))  # One restarts at every step.
    act, state = tf.function(policy.action), policy.get_initial_state(2)
    for index in range(400):
        action, state, _ = act(time_step, state, tf.constant([index, 1]))
        actions.append(float(action[1, 0]))
    assert 80 < len(set(actions)) < 120
    assert policy.greedy().action(time_step).state == ()


def test_a_trunk_that_is_built_is_copied_with_its_weights():
    trunk = tf.keras.Sequential([tf.keras.layers.Dense(7, input_shape=[3])])
    policy = ComponentPolicy(time_step_spec(VECTOR), CHOICE, (), trunk=trunk)
    (kernel,) = (own for own in policy.trainable_variables if own.shape == (3, 7))
    assert kernel is not trunk.weights[0]
    np.testing.assert_array_equal(kernel, trunk.weights[0])


def test_the_log_barrier_is_a_mean_over_the_legal_choices_of_each_branch():
    logs = tf.math.log([[0.5, 0.5, 1e-30], [0.5, 0.25, 0.25]])
    legal = tf.constant([[True, True, False], [True, True, True]])
    assert float(Categoricals(logs, legal).log_barrier()) == pytest.approx(8 / 3 * math.log(2))
