import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, Trajectory

from multi_component import seeding
from multi_component.agents.model_based import fitting
from multi_component.agents.model_based.batches import flatten_transitions
from multi_component.agents.model_based.ensemble import DynamicsEnsemble
from multi_component.agents.model_based.environment import DynamicsEnvironment
from multi_component.agents.model_based.fitting import DynamicsTrainer

SPECS = tf.TensorSpec([2]), BoundedTensorSpec([1], tf.float32, -1, 1)
# A linear system whose second number is on an awkward scale.
A, B, NOISE = np.array([[0.9, 0.2], [-0.3, 0.8]]), np.array([[0.5, -0.4]]), np.array([0.05, 0.2])
ORIGIN, UNIT = np.array([0.0, 500.0]), np.array([1.0, 100.0])


def draw(count, seed, reach=1.0):
    """Observations and actions, with the mean next observation and the reward."""
    random = np.random.default_rng(seed)
    state, action = random.uniform(-reach, reach, (count, 2)), random.uniform(-1, 1, (count, 1))
    after, reward = state @ A + action @ B, 3 * state[:, 0] - action[:, 0]
    return [np.float32(v) for v in (ORIGIN + UNIT * state, action, ORIGIN + UNIT * after, reward)]


def episodes(count=3000):
    """Episodes of one transition, end to end, so every other pair of rows crosses a boundary.

    One terminates if its action is above 0.5. The others meet a time limit.
    """
    state, action, after, reward = draw(count, 0)
    after += UNIT * NOISE * np.random.default_rng(1).normal(size=after.shape)

    def rows(first, last):
        both = np.stack([first, np.broadcast_to(last, np.shape(first))], 1)
        return tf.constant(both.reshape(1, -1, *both.shape[2:]), first.dtype)

    kinds = rows(np.full(count, StepType.FIRST), StepType.LAST)
    discount = rows(np.float32(action[:, 0] <= 0.5), 1)
    return Trajectory(
        kinds, rows(state, after), rows(action, 0), (), 2 - kinds, rows(reward, np.nan), discount
    )


@pytest.fixture(scope="module")
def trainer():
    gin.clear_config()
    gin.bind_parameter("model/component_optimizer.learning_rate", 1e-2)
    seeding.seed_everything(0)
    model = DynamicsEnsemble(*SPECS, members=4, elites=3, hidden_sizes=(24, 24))
    trainer = DynamicsTrainer(model, max_updates=5000)
    assert trainer.held_out_errors() == {}
    assert 0 < trainer.fit(episodes()) < 0.2
    return trainer


def test_recovers_a_linear_system_and_its_noise(trainer):
    state, action, after, reward = draw(500, 2, reach=0.9)
    mean, std, logit = map(np.array, trainer.model.predict(state, action))
    assert np.all(np.abs(state + mean[..., :2] - after).mean(1) < 0.3 * UNIT * NOISE)
    np.testing.assert_allclose(std[..., :2].mean(1) / (UNIT * NOISE), 1, atol=0.15)
    assert np.abs(mean[..., 2] - reward).mean() < 0.06 > std[..., 2].mean()
    assert np.mean((logit > 0) == (action[:, 0] > 0.5)) > 0.97

    noise_share = np.mean(NOISE**2 / (NOISE**2 + ((after - state) / UNIT).var(0)))
    errors = trainer.held_out_errors()
    assert errors["state"] == pytest.approx(noise_share, rel=0.35)
    assert max(errors["reward"], errors["termination"]) < 0.02


def test_members_disagree_away_from_the_data(trainer):
    def disagreement(reach):
        return np.std(trainer.model.predict(*draw(500, 3, reach)[:2]).mean, 0).mean(0)

    assert np.all(disagreement(6.0) > 5 * disagreement(1.0))


def test_stops_early_and_picks_the_best_members(trainer):
    assert 200 <= trainer.updates < 5000
    model = trainer.model
    transitions, weights = flatten_transitions(episodes(), None, model.states, model.actions)
    rows = np.flatnonzero(trainer._split(transitions, weights > 0)[1])
    rows = rows[np.arange(1024) * len(rows) // 1024]
    ranked = np.argsort(trainer._scores(transitions.take(np.stack([rows] * 4))))
    assert model.elites.numpy().tolist() == ranked[:3].tolist()


def test_a_transition_that_is_held_out_stays_so_as_data_comes_and_goes(trainer):
    transitions, weights = flatten_transitions(
        episodes(), None, trainer.model.states, trainer.model.actions
    )
    training, held_out = map(np.array, trainer._split(transitions, weights > 0))
    assert not np.any(training & held_out)
    assert (training | held_out).sum() == 3000
    assert held_out.sum() == pytest.approx(300, rel=0.15)
    later = np.arange(1000, 5000, 2)[::-1]
    _, still = trainer._split(transitions.take(later), tf.ones(len(later), tf.bool))
    np.testing.assert_array_equal(still, held_out[later])
    assert np.all(trainer._split(transitions.take([0]), tf.constant([True])))


def test_a_stock_driver_rolls_out_in_it(trainer):
    environment = DynamicsEnvironment(trainer.model, batch_size=2000, max_episode_steps=1)
    environment.start_from(np.stack([ORIGIN, 9 * ORIGIN]), weights=[1, 0])
    policy, seen = RandomTFPolicy(environment.time_step_spec(), environment.action_spec()), []
    end, _ = DynamicStepDriver(environment, policy, [seen.append], num_steps=2000).run(
        environment.reset()
    )
    action = seen[0].action.numpy()
    assert np.all(seen[0].observation == ORIGIN) and np.all(end.is_last())
    noise = (end.observation.numpy() - ORIGIN) / UNIT - action @ B
    np.testing.assert_allclose(noise.std(0), NOISE, rtol=0.2)
    np.testing.assert_allclose(end.reward, -action[:, 0], atol=0.2)
    assert np.mean(end.discount == (action[:, 0] <= 0.5)) > 0.95


def test_given_rules_replace_learned_ones_and_see_the_nest():
    spec = {"place": BoundedTensorSpec([], tf.float64, -0.01, 0.01), "rest": tf.TensorSpec([2, 2])}
    model = DynamicsEnsemble(
        spec,
        SPECS[1],
        reward_fn=lambda before, action, after: after["rest"][:, 1, 0] - before["rest"][:, 1, 0],
        termination_fn=lambda before, action, after: action[:, 0] > 0,
    )
    environment = DynamicsEnvironment(model, batch_size=3)
    step = environment.step(tf.constant([[-1.0], [1.0], [-1.0]]))
    np.testing.assert_array_equal(step.reward, step.observation["rest"][:, 1, 0])
    assert step.discount.numpy().tolist() == [1, 0, 1]
    assert step.observation["place"].dtype == tf.float64
    assert np.abs(step.observation["place"]).max() <= 0.01


def test_nothing_terminates_until_the_data_has():
    environment = DynamicsEnvironment(DynamicsEnsemble(*SPECS), batch_size=50)
    assert np.all(environment.step(tf.ones([50, 1])).is_mid())


def test_no_data_changes_nothing_and_bad_data_is_reported():
    trainer = DynamicsTrainer(DynamicsEnsemble(*SPECS, 1, 1, (4,)))
    experience = episodes(20)
    assert trainer.fit(experience, tf.zeros([1])) == 0
    assert not trainer.model.is_fitted and trainer.updates == 0
    assert np.isnan(
        trainer.fit(experience._replace(reward=experience.reward * np.nan), tf.ones([1]))
    )


def test_scores_have_their_textbook_values():
    scores = fitting.ranked_probability_score(tf.constant([0.0, 2, -3]), tf.constant([1, 2, 1e-4]))
    np.testing.assert_allclose(scores, [0.233695, 1.204883, 3], rtol=1e-4)
    assert float(fitting.gaussian_loss(4.0, 2.0)) == pytest.approx(2 * (2 + np.log(2)))
