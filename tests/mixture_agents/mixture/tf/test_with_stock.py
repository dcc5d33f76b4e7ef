"""TF-Agents' own agents, drivers, buffers and savers, unchanged, with our mixtures."""

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.bandits import agents as stock
from tf_agents.bandits.agents import exp3_mixture_agent, ranking_agent, static_mixture_agent
from tf_agents.bandits.agents.examples.v2 import trainer
from tf_agents.bandits.environments import ranking_environment
from tf_agents.bandits.environments.stationary_stochastic_py_environment import (
    StationaryStochasticPyEnvironment,
)
from tf_agents.bandits.networks import global_and_arm_feature_network
from tf_agents.environments import TFPyEnvironment
from tf_agents.networks.encoding_network import EncodingNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.policies import PolicySaver
from tf_agents.specs import bandit_spec_utils
from tf_agents.trajectories import restart, time_step_spec

import mixture_agents.configurables  # noqa: F401
from mixture_agents import (
    MIXTURE_AGENT_ID,
    SUBPOLICY_INFO,
    AdaptiveMixtureAgent,
    Exp3MixtureAgent,
    RidgeBanditAgent,
    StaticMixtureAgent,
)
from tests.mixture_agents.fakes import ACTION, TIME_STEP, categorical, contexts, played, values

LinUCB = stock.lin_ucb_agent.LinearUCBAgent
EpsilonGreedy = stock.neural_epsilon_greedy_agent.NeuralEpsilonGreedyAgent


def adam():
    return tf.keras.optimizers.legacy.Adam(0.05)


def neural(kind=EpsilonGreedy, **keywords):
    network = QNetwork(TIME_STEP.observation, ACTION, fc_layer_params=(4,))
    return kind(TIME_STEP, ACTION, reward_network=network, optimizer=adam(), **keywords)


def one_batch(agent, time_step):
    step = agent.collect_policy.action(time_step)
    return played(time_step, step, tf.random.uniform(step.action.shape))


@pytest.mark.parametrize("graph", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_every_kind_of_stock_agent_learns_in_one_mixture(graph):
    encoder = EncodingNetwork(TIME_STEP.observation, fc_layer_params=(3,))
    counts = [tf.Variable(0, dtype=tf.int64) for _ in range(4)]
    agents = [
        LinUCB(TIME_STEP, ACTION, emit_policy_info=["predicted_rewards_mean"]),
        stock.linear_thompson_sampling_agent.LinearThompsonSamplingAgent(TIME_STEP, ACTION),
        stock.exp3_agent.Exp3Agent(TIME_STEP, ACTION, 0.1),
        stock.bernoulli_thompson_sampling_agent.BernoulliThompsonSamplingAgent(TIME_STEP, ACTION),
        neural(epsilon=0.1),
        neural(stock.neural_boltzmann_agent.NeuralBoltzmannAgent),
        neural(stock.neural_falcon_agent.NeuralFalconAgent, num_samples_list=counts),
        stock.dropout_thompson_sampling_agent.DropoutThompsonSamplingAgent(
            TIME_STEP, ACTION, adam(), 0.1, (4,)
        ),
        stock.neural_linucb_agent.NeuralLinUCBAgent(TIME_STEP, ACTION, encoder, 0, 3, adam()),
        Exp3MixtureAgent([RidgeBanditAgent(TIME_STEP, ACTION), neural(epsilon=0.1)]),
        static_mixture_agent.StaticMixtureAgent(categorical(1), [neural(epsilon=0.1)]),
    ]
    mixture = AdaptiveMixtureAgent(agents, exploration_floor=0.1)
    mixture.initialize()
    experience = one_batch(mixture, contexts(200))
    before = [values(agent.policy) for agent in agents]
    info = (tf.function(mixture.train) if graph else mixture.train)(experience)
    assert np.isfinite(info.loss)
    assert all(values(agent.policy) != old for agent, old in zip(agents, before, strict=True))
    shared = [int(info.extra[name].rows) == 200 for name in mixture.sub_agents]
    assert shared == [True, True, False] + [True] * 6 + [False, False]


@pytest.mark.parametrize("graph", [False, True])
def test_no_rows_or_zero_weights_leave_a_sub_agent_untouched(graph):
    agents = [LinUCB(TIME_STEP, ACTION, gamma=0.5), neural(epsilon=0.1), neural(epsilon=0.1)]
    mixture = Exp3MixtureAgent(agents)
    train = tf.function(mixture.train) if graph else mixture.train
    experience, ones = one_batch(mixture, contexts(30)), tf.ones([30, 1])
    train(experience, ones)
    before = values(mixture)
    assert train(experience, 0 * ones).loss == 0
    assert values(mixture) == before
    before = [values(agent.policy) for agent in agents]
    experience.policy_info[MIXTURE_AGENT_ID] = tf.fill([30, 1], 2)
    assert np.isfinite(train(experience, ones).loss)
    unchanged = [values(a.policy) == old for a, old in zip(agents, before, strict=True)]
    assert unchanged == [True, True, False]


def test_the_counter_counts_calls():
    mixture = Exp3MixtureAgent([LinUCB(TIME_STEP, ACTION), neural(epsilon=0.1)])
    for _ in range(3):
        mixture.train(one_batch(mixture, contexts(3)))
    assert int(mixture.train_step_counter) == 3


def test_policy_does_not_explore():
    mixture = StaticMixtureAgent(categorical(1), [neural(epsilon=1.0)], exploration_floor=0.5)
    time_step = restart(tf.ones([50, 2]), batch_size=50)
    assert len(set(mixture.policy.action(time_step).action.numpy())) == 1
    assert len(set(mixture.collect_policy.action(time_step).action.numpy())) == 4


def test_distribution_mixes_stock_distributions():
    agents = [LinUCB(TIME_STEP, ACTION), stock.exp3_agent.Exp3Agent(TIME_STEP, ACTION, 0.1)]
    step = StaticMixtureAgent(categorical(0.6, 0.4), agents).policy.distribution(contexts(2))
    np.testing.assert_allclose(step.action.probs, [[0.7, 0.1, 0.1, 0.1]] * 2, rtol=1e-6)


def test_masks_hold_for_sub_agents_and_the_floor():
    spec = time_step_spec((tf.TensorSpec([2]), tf.TensorSpec([4], tf.int32)))
    agents = [
        kind(spec, ACTION, observation_and_action_constraint_splitter=tuple)
        for kind in (LinUCB, RidgeBanditAgent)
    ]
    mixture = AdaptiveMixtureAgent(agents, exploration_floor=0.5)
    time_step = restart((tf.ones([99, 2]), tf.tile([[0, 1, 0, 1]], [99, 1])), batch_size=99)
    mixture.train(one_batch(mixture, time_step))
    assert set(mixture.collect_policy.action(time_step).action.numpy()) == {1, 3}


@pytest.mark.parametrize("drop_arms", [False, True])
def test_per_arm_agents_learn_from_the_played_arm_s_features(drop_arms):
    observation = bandit_spec_utils.create_per_arm_observation_spec(2, 1, 4)
    spec = time_step_spec(observation)
    network = global_and_arm_feature_network.create_feed_forward_common_tower_network(
        observation, (2,), (2,), (2,)
    )
    linear = LinUCB(spec, ACTION, accepts_per_arm_features=True)
    deep = EpsilonGreedy(spec, ACTION, network, adam(), 0.5, accepts_per_arm_features=True)
    mixture = AdaptiveMixtureAgent([linear, deep], exploration_floor=0.3)
    arms = tf.tile(tf.range(4.0)[None, :, None], [40, 1, 1])
    time_step = restart({"global": tf.ones([40, 2]), "per_arm": arms}, batch_size=40)
    experience = one_batch(mixture, time_step)
    if drop_arms:
        experience = bandit_spec_utils.drop_arm_observation(experience)
    tf.function(mixture.train)(experience)
    assert linear.cov_matrix[0][2, 2] == np.sum(experience.action**2)


def test_ranking_agents_mix():
    feature = lambda: np.random.rand(2).astype(np.float32)  # noqa: E731
    environment = TFPyEnvironment(
        ranking_environment.RankingPyEnvironment(feature, feature, 4, 2, np.eye(2), batch_size=16)
    )
    spec, action = environment.time_step_spec(), environment.action_spec()

    def ranker():
        network = global_and_arm_feature_network.create_feed_forward_common_tower_network(
            spec.observation, (2,), (2,), (2,)
        )
        return ranking_agent.RankingAgent(spec, action, network, adam())

    agents = [ranker(), ranker()]
    mixture, time_step = AdaptiveMixtureAgent(agents), environment.reset()
    before = [values(agent.policy) for agent in agents]
    step = mixture.collect_policy.action(time_step)
    # Stock rankers train on the items that were shown, in the order shown.
    shown = tf.gather(time_step.observation["per_arm"], step.action, batch_dims=1)
    time_step = time_step._replace(observation={**time_step.observation, "per_arm": shown})
    mixture.train(played(time_step, step, environment.step(step.action).reward))
    assert all(values(agent.policy) != old for agent, old in zip(agents, before, strict=True))


@pytest.mark.parametrize("mixer", [Exp3MixtureAgent, AdaptiveMixtureAgent])
@pytest.mark.slow
def test_the_stock_trainer_driver_buffer_and_saver(mixer, tmp_path):
    environment = TFPyEnvironment(
        StationaryStochasticPyEnvironment(
            lambda: np.random.randn(8, 2).astype(np.float32),
            [lambda x: x[0], lambda x: -x[0]],
            batch_size=8,
        )
    )
    specs = environment.time_step_spec(), environment.action_spec()
    mixture = mixer([LinUCB(*specs), RidgeBanditAgent(*specs)], exploration_floor=0.1)
    trainer.train(str(tmp_path), mixture, environment, 3, 2, save_policy=False)
    tf.summary.create_noop_writer().set_as_default()
    PolicySaver(mixture.policy).save(str(tmp_path / "saved"))
    time_step = restart(tf.constant([[3.0, 0], [-3, 0]]), batch_size=2)
    saved = tf.saved_model.load(str(tmp_path / "saved"))
    step = saved.action(time_step)
    assert step.action.numpy().tolist() == [0, 1]
    assert {MIXTURE_AGENT_ID, SUBPOLICY_INFO} <= set(step.info)


def test_stock_gin_names_still_resolve():
    registered = gin.config._REGISTRY.matching_selectors
    names = [name for name, _ in gin.config._REGISTRY.items()]
    ours = [name for name in names if name.startswith(("mixture_agents.", "multi_component."))]
    assert len(ours) > 10
    for name in ours:
        assert registered(name.rpartition(".")[2]) == [name]
    assert gin.get_configurable("Exp3MixtureAgent") is exp3_mixture_agent.Exp3MixtureAgent
