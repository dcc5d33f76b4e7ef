import copy

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, TimeStep, time_step_spec

from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.planning import PlanningPolicy, cross_entropy_method


def test_the_cross_entropy_method_finds_a_bounded_optimum_among_nans():
    def score(plans):
        closeness = -tf.reduce_sum(tf.square(plans - [0.6, -0.3, 5.0]), 1)
        return tf.where(plans[:, 1] > 0.3, np.nan, closeness)

    best = cross_entropy_method(score, tf.zeros(3), (-1.0, 1.0), tf.constant([1, 2]), 200, 20, 8)
    np.testing.assert_allclose(best, [0.6, -0.3, 1.0], atol=0.02)


class Cliff(DynamicsEnsemble):
    """An action of 0 to 2 moves that far. A step pays the place it starts at; past 3 is the end.

    Of two steps from 0 the best first is 2. From 2 it is 1: any more loses the second step's pay.
    Only the elite, member 1, knows all this.
    """

    def __init__(self):
        super().__init__(tf.TensorSpec([1]), BoundedTensorSpec([], tf.float32, 0, 2), 2, 1)
        self.elites.assign([1])

    def simulator(self, members):
        def simulate(state, action, noise):
            after = state + action * tf.cast(members, tf.float32)[:, None, None]
            return after, state[..., 0], tf.cast(after[..., 0] > 3, tf.float32)

        return simulate


def planner(**settings):
    model = Cliff()
    return PlanningPolicy(time_step_spec(model.states.spec), model.actions.spec, model, **settings)


def at(*places, kind=StepType.MID):
    ones = tf.ones(len(places))
    return TimeStep(tf.fill([len(places)], kind), ones, ones, tf.constant(places)[:, None])


@pytest.fixture(scope="module")
def policy():
    return planner(horizon=2)


def test_acts_at_random_until_the_model_is_fitted_and_then_finds_the_optimum(policy):
    policy.model.is_fitted.assign(False)
    actions = policy.action(at(*[0.0] * 100), policy.get_initial_state(100)).action.numpy()
    assert 0 <= actions.min() < 0.2 and 1.8 < actions.max() <= 2

    policy.model.is_fitted.assign(True)
    step = policy.action(at(0.0, 2.0), policy.get_initial_state(2))
    np.testing.assert_allclose(step.action, [2, 1], atol=0.02)
    assert policy._compiled_plan.experimental_get_tracing_count() == 1


def test_the_repeatable_twin_ignores_seeds_and_its_neighbours(policy):
    policy.model.is_fitted.assign(True)
    twin, state = policy.repeatable(), policy.get_initial_state(1)
    alone = twin.action(at(2.0), state, seed=1).action[0]
    assert twin.action(at(0.0, 2.0), twin.get_initial_state(2), seed=2).action[1] == alone
    assert policy.action(at(2.0), state, seed=1).action != policy.action(at(2.0), state, 2).action


def test_a_deep_copy_plans_in_a_model_of_its_own(policy):
    policy.model.is_fitted.assign(True)
    policy.action(at(0.0), policy.get_initial_state(1))
    snapshot = copy.deepcopy(policy)
    policy.model.is_fitted.assign(False)
    step = snapshot.action(at(0.0, 2.0), snapshot.get_initial_state(2))
    np.testing.assert_allclose(step.action, [2, 1], atol=0.02)


def test_a_search_starts_from_the_rest_of_the_last_plan():
    policy = planner(horizon=3, candidates=400, iterations=1, survivor_share=1.0)
    policy.model.is_fitted.assign(True)  # Every draw survives, so the search stays near its start.
    state = tf.constant([[[0.5], [-0.5], [0.5]]])
    step = policy.action(at(0.0), state)
    np.testing.assert_allclose(step.action, [1.5], atol=0.15)
    np.testing.assert_allclose(step.state, [[[-0.5], [0.5], [0]]], atol=0.15)
    new_episode = policy.action(at(0.0, kind=StepType.FIRST), state)
    np.testing.assert_allclose(new_episode.state, np.zeros([1, 3, 1]), atol=0.15)


def test_unbounded_and_fixed_actions_stay_finite_and_legal():
    spec = BoundedTensorSpec([3], tf.float32, [-np.inf, 5, 7], [np.inf, np.inf, 7])

    def reward(before, action, after):
        return -tf.reduce_sum(tf.square(action - [-1.5, 0, 0]), 1)

    model = DynamicsEnsemble(tf.TensorSpec([1]), spec, 1, 1, (2,), reward_fn=reward)
    model.is_fitted.assign(True)
    policy = PlanningPolicy(time_step_spec(model.states.spec), spec, model, horizon=1)
    action = policy.action(at(0.0), policy.get_initial_state(1)).action
    np.testing.assert_allclose(action, [[-1.5, 5, 7]], atol=0.05)
