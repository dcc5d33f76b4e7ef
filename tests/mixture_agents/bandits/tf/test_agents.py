"""The sub-agents as TF-Agents agents, and the default mixture of them."""

import functools
import subprocess
import sys

import gin
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from tf_agents.policies import PolicySaver
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import restart, time_step_spec, trajectory

import mixture_agents
from mixture_agents.bandits.models import scores, sub_agents
from mixture_agents.bandits.tf import adapters
from mixture_agents.bandits.tf.variables import Holder
from mixture_agents.mixture import arrays, mixers
from mixture_agents.mixture.tf.capabilities import RewardModel
from multi_component.harness import config
from tests.mixture_agents.fakes import played, values

MEMBERS = {
    each.name: functools.partial(
        getattr(mixture_agents, each.gin_name),
        **{key: value for key, value in vars(each).items() if value is not None},
    )
    for each in sub_agents.DEFAULTS
    if not each.builds_on_others  # Those are no TF-Agents agents.
}
every_member = pytest.mark.parametrize("name", MEMBERS)


def specs(arms=3, width=4, masked=False):
    observation = tf.TensorSpec([width])
    if masked:
        observation = (observation, BoundedTensorSpec([arms], tf.int32, 0, 1))
    return time_step_spec(observation), BoundedTensorSpec((), tf.int32, 0, arms - 1)


def contexts(seed, rows=64, width=4):
    """Two features are in use."""
    x = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    return restart(tf.constant(np.pad(x, [(0, 0), (0, width - 2)]), tf.float32), rows)


def player(agent):
    """Plays a batch in a graph. Arm 1 pays if the first feature is above -0.4, and else arm 2."""

    @tf.function
    def play(time_step, seed):
        step = agent.collect_policy.action(time_step, seed=seed)
        right = step.action == tf.where(time_step.observation[:, 0] > -0.4, 1, 2)
        agent.train(played(time_step, step, 500 + 20 * tf.cast(right, tf.float32)))
        return tf.reduce_mean(tf.cast(right, tf.float32))

    return lambda *seeds: [float(play(contexts(s), tf.constant([s, 0]))) for s in seeds]


def experience(x, arm, reward):
    x, reward = tf.constant([x], tf.float32), tf.constant([reward], tf.float32)
    return trajectory.single_step(x, tf.constant([arm], tf.int32), (), reward, 0 * reward)


@every_member
def test_it_learns_in_a_graph_and_acts_on_what_numpy_learnt(name):
    agent = MEMBERS[name](*specs())
    assert isinstance(agent, RewardModel)
    rewards = player(agent)(*range(12))
    assert np.mean(rewards[-4:]) > (0.6 if name == "context_free" else 0.88)
    x, model = contexts(99).observation, agent.model
    offset, scale = model.parameters["units"]
    expected, _ = model.formula(arrays, model.parameters, scores.Inputs(x.numpy()), 3)
    assert_allclose(agent.predicted_rewards(x), offset + scale * expected, atol=1e-2)
    assert_array_equal(
        agent.policy.action(contexts(99)).action, np.argmax(agent.predicted_rewards(x), 1)
    )


def test_the_kernel_expects_the_usual_click_rate_from_an_untried_arm():
    agent, x = MEMBERS["kernel"](*specs()), contexts(0, 600).observation
    clicks = np.random.default_rng(1).random(600) < 0.1
    agent.train(experience(x.numpy(), np.arange(600) % 2, 1.0 * clicks))
    assert_allclose(agent.predicted_rewards(x)[:, 2], clicks.mean())


@every_member
def test_it_explores_among_the_legal_arms_only(name):
    agent = MEMBERS[name](*specs(masked=True), observation_and_action_constraint_splitter=tuple)
    time_step = restart((tf.ones([200, 4]), tf.tile([[0, 1, 1]], [200, 1])), 200)
    assert set(agent.collect_policy.action(time_step, seed=1).action.numpy()) == {1, 2}
    assert set(agent.policy.action(time_step).action.numpy()) == {1}


@every_member
def test_rows_of_weight_zero_and_the_loss_change_nothing(name):
    agent, rows = MEMBERS[name](*specs()), experience(np.eye(4), [0, 1, 2, 1], [0, 1, 2, 1])
    agent.train(rows)
    before = agent._estimator.serialize(), values(agent.policy)
    agent.train(experience([[np.nan] * 4], [7], [np.nan]), weights=0.0)
    loss = agent.loss(rows).loss
    assert (agent._estimator.serialize(), values(agent.policy)) == before
    assert 0 < loss == agent.train(rows).loss


@pytest.mark.parametrize(
    ("x", "arm", "reward", "weight", "fault"),
    [
        (np.inf, 0, 0, 1, "an observation"),
        (0, 3, 0, 1, "an action"),
        (0, 0, np.nan, 1, "a reward"),
        (0, 0, 0, -1, "a weight"),
    ],
)
def test_a_bad_batch_is_refused_whole(x, arm, reward, weight, fault):
    agent = MEMBERS["linear"](*specs())
    with pytest.raises(ValueError, match=fault):
        agent.train(experience([[1] * 4, [x] * 4], [0, arm], [1, reward]), weights=[1, weight])
    assert agent.model.rows == 0


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("linear", {"alpha": -1}),
        ("linear", {"arm_features": np.ones((2, 1))}),
        ("trees", {"max_rows": 0}),
        ("kernel", {"max_points": 0}),
    ],
)
def test_bad_settings_are_named(name, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        MEMBERS[name](*specs(), **settings)


def test_too_many_features_are_refused():
    with pytest.raises(ValueError, match="too many"):
        MEMBERS["linear"](*specs(arms=1000)).describe_features(np.arange(400))


def test_any_nest_of_numbers_is_an_observation():
    spec = {"a": tf.TensorSpec([], tf.int64), "b": tf.TensorSpec([2, 2])}
    agent = MEMBERS["linear"](time_step_spec(spec), specs()[1])
    features = agent.policy.features({"a": tf.constant([7], tf.int64), "b": tf.ones([1, 2, 2])})
    assert features.numpy().tolist() == [[7, 1, 1, 1, 1]]


@every_member
def test_a_larger_agent_takes_over_all_that_was_learnt(name):
    small, large, x = MEMBERS[name](*specs()), MEMBERS[name](*specs(5, 8)), contexts(0, 300)
    arm = np.arange(300) % 3
    small.train(experience(x.observation.numpy(), arm, arm * x.observation.numpy()[:, 0] + arm))
    with (holder := Holder(large)).holding(holder.grown(Holder(small).changed(), (4, 8))):
        large.initialize()
    wide = contexts(0, 300, width=8)
    known = large.predicted_rewards(wide.observation)[:, :3]
    assert_allclose(known, small.predicted_rewards(x.observation), atol=0.05)
    assert large.collect_policy.action(wide, seed=0).action.shape == [300]


def test_new_features_go_before_a_bias():
    old, new = (tf.train.Checkpoint(v=tf.Variable(v)) for v in ([[1.0, 2.0, 9.0]], [[-1.0] * 5]))
    assert Holder(new).grown(Holder(old).changed(), (2, 4))["/v"].tolist() == [[1, 2, -1, -1, 9]]


def test_the_trees_give_the_rows_that_they_have_stored():
    agent = MEMBERS["trees"](*specs())
    assert agent.stored_rows() is None
    agent.train(experience(np.eye(4), [0, 1, 2, 1], [0, 1, 2, 1]))
    assert agent.stored_rows().arm.tolist() == [0, 1, 2, 1]


def test_the_seed_fixes_a_ridges_random_features():
    def frequencies(seed):
        return values(mixture_agents.RidgeBanditAgent(*specs(), random_features=2, seed=seed))

    assert frequencies(1) == frequencies(1) != frequencies(2)


def default_mixture():
    return mixture_agents.PredictiveMixtureAgent([make(*specs()) for make in MEMBERS.values()])


@pytest.mark.slow
def test_the_default_mixture_learns_and_resumes_bit_for_bit(tmp_path):
    unbroken, resumed = default_mixture(), default_mixture()
    play = player(unbroken)
    assert np.mean(play(*range(12))[-4:]) > 0.9
    tf.train.Checkpoint(unbroken).write(str(tmp_path / "saved"))
    tf.train.Checkpoint(resumed).read(str(tmp_path / "saved")).assert_consumed()
    resumed.initialize()
    assert player(resumed)(*range(12, 24)) == play(*range(12, 24))
    assert values(resumed) == values(unbroken)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Encoding a StructuredValue")
def test_a_saved_policy_needs_only_tensorflow(tmp_path):
    agent = default_mixture()
    player(agent)(*range(8))
    PolicySaver(agent.policy).save(str(tmp_path))
    script = f"""
import sys, tensorflow as tf, tensorflow_probability as tfp
tfp.distributions.Categorical
act = tf.saved_model.load({str(tmp_path)!r}).signatures["action"]
specs = act.structured_input_signature[1]
inputs = {{k: tf.zeros([2, *s.shape[1:]], s.dtype) for k, s in specs.items()}}
[observation] = [name for name in specs if "observation" in name]
inputs[observation] = tf.constant([[0.9, 0, 0, 0], [-0.9, 0, 0, 0]])
assert act(**inputs)["action"].numpy().tolist() == [1, 2]
assert not {{"lightgbm", "mixture_agents"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_gin_file_states_the_defaults():
    config.parse(["mixture.gin"], [], {})
    stated = adapters.settings_of(gin.config_str())
    assert stated.mixer == mixers.PredictiveMixer()
    for own, default in zip(stated.sub_agents, sub_agents.DEFAULTS, strict=True):
        assert type(own) is type(default)
        assert vars(own) | {"seed": None} == vars(default) | {"seed": None}
