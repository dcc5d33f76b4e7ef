import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec

from mixture_agents import MIXTURE_AGENT_ID, SUBPOLICY_INFO, MixturePolicy
from tests.mixture_agents.fakes import Always, categorical, contexts


def two_arms(**keywords):
    return MixturePolicy(categorical(0.25, 0.75), [Always(2), Always(3)], **keywords)


def test_rows_follow_the_distribution_and_get_their_sub_policy_s_action():
    step = two_arms().action(contexts(4000))
    assert set(step.info) == {MIXTURE_AGENT_ID, SUBPOLICY_INFO}
    np.testing.assert_array_equal(step.action, step.info[MIXTURE_AGENT_ID] + 2)
    assert np.mean(step.info[MIXTURE_AGENT_ID]) == pytest.approx(0.75, abs=0.03)


def test_vector_actions_stay_whole():
    spec = BoundedTensorSpec([2], tf.int32, 0, 30)
    policy = MixturePolicy(categorical(1, 0), [Always([10, 11], spec), Always([20, 21], spec)])
    assert policy.action(contexts(3)).action.numpy().tolist() == [[10, 11]] * 3
    assert policy.distribution(contexts(3)).action.sample().numpy().tolist() == [[10, 11]] * 3


@pytest.mark.parametrize(("other", "expected"), [(3, {2: 0.25, 3: 0.75}), (2, {2: 1.0})])
def test_the_propensity_sums_over_those_who_proposed_the_action(other, expected):
    policy = MixturePolicy(
        categorical(0.25, 0.75), [Always(2), Always(other)], emit_propensity=True
    )
    step = policy.action(contexts(100))
    assert dict(zip(step.action.numpy(), step.info["propensity"].numpy(), strict=True)) == expected


def test_the_floor_plays_only_legal_arms_as_often_as_it_logs():
    spec = time_step_spec((tf.TensorSpec([2]), tf.TensorSpec([4], tf.int32)))
    parts = [Always(arm, spec=spec, splitter=tuple) for arm in (2, 3)]
    policy = MixturePolicy(categorical(0.25, 0.75), parts, exploration_floor=0.3)
    rows = 20_000
    time_step = restart((tf.ones([rows, 2]), tf.tile([[1, 0, 1, 1]], [rows, 1])), batch_size=rows)
    step = policy.action(time_step)
    expected = np.array([0.1, 0, 0.7 * 0.25 + 0.1, 0.7 * 0.75 + 0.1])
    np.testing.assert_allclose(np.bincount(step.action) / rows, expected, atol=0.01)
    np.testing.assert_allclose(step.info["propensity"], expected[step.action], rtol=1e-6)
    np.testing.assert_allclose(policy.distribution(time_step).action.probs[0], expected, atol=1e-6)


@pytest.mark.parametrize("make_seed", [int, lambda n: tf.constant([n, 0])])
def test_a_seed_fixes_the_draws(make_seed):
    policy, time_step = two_arms(), contexts(64)
    one, again, other = (policy.action(time_step, seed=make_seed(n)).action for n in (1, 1, 2))
    assert all(one == again)
    assert any(one != other)


def test_an_integer_seed_in_a_graph_does_not_freeze_the_draws():
    act = tf.function(lambda policy=two_arms(): policy.action(contexts(64), seed=1).action)  # noqa: B008
    assert any(act() != act())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MixturePolicy(categorical(1), [Always(0), Always(1)]), "2 sub-policies"),
        (lambda: two_arms(exploration_floor=1.5), "between 0 and 1"),
        (
            lambda: MixturePolicy(
                categorical(1, 0), [Always(0), Always(0, BoundedTensorSpec((), tf.int32, 0, 9))]
            ),
            "Sub-policy 1 has the action_spec",
        ),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
