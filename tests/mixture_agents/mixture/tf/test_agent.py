import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tf_agents.trajectories import StepType, time_step_spec

from mixture_agents import (
    AdaptiveMixtureAgent,
    Exp3MixtureAgent,
    MixtureAgent,
    RidgeBanditAgent,
    StaticMixtureAgent,
)
from tests.mixture_agents.fakes import (
    ACTION,
    TIME_STEP,
    Recorder,
    categorical,
    contexts,
    logged,
    played,
    values,
)

LEARNING_MIXERS = [Exp3MixtureAgent, AdaptiveMixtureAgent]


def static(agents, **keywords):
    return StaticMixtureAgent(categorical(*[1 / len(agents)] * len(agents)), agents, **keywords)


def test_partitions_are_single_steps_and_losses_are_summed():
    agents = [Recorder(), Recorder()]
    info = static(agents).train(logged([0, 1, 0], [1, 2, 3]))
    assert [agent.rewards() for agent in agents] == [[[[1, 3]]], [[[2]]]]
    experience, weights = agents[0].seen[0]
    assert weights is None
    assert experience.step_type.numpy().tolist() == [[StepType.FIRST] * 2]
    assert experience.next_step_type.numpy().tolist() == [[StepType.LAST] * 2]
    assert experience.discount.numpy().tolist() == [[0, 0]]
    assert info.loss == 6
    assert info.extra == {"Recorder": (4, 2), "Recorder_2": (2, 1)}


@given(st.lists(st.lists(st.integers(0, 2), min_size=2, max_size=2), min_size=1, max_size=4))
def test_every_row_reaches_exactly_its_own_sub_agent(ids):
    agents, flat = [Recorder() for _ in range(3)], np.ravel(ids)
    static(agents).train(logged(ids, np.arange(flat.size)))
    for index, agent in enumerate(agents):
        own = np.flatnonzero(flat == index).tolist()
        assert agent.rewards() == ([[own]] if own else [])


def test_a_subclass_gets_the_whole_experience_once_after_the_sub_agents():
    calls, agents = [], [Recorder(), Recorder()]

    class Mine(MixtureAgent):
        def _update_mixture_distribution(self, experience):
            calls.append((experience, len(agents[1].seen), self._mixture_distribution))

    distribution, experience = categorical(0.5, 0.5), logged([0, 1, 0], [1, 2, 3])
    Mine(distribution, agents).train(experience)
    [(whole, trained, own)] = calls
    assert (whole is experience, trained, own is distribution) == (True, 1, True)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [(2.0, [2] * 4), ([1, 3], [1, 1, 3, 3]), ([[1, 2], [0, 4]], [1, 2, 4]), ([1, 0, 3, 0], [1, 3])],
)
def test_weights_arrive_flat_and_without_the_zeros(weights, expected):
    agent = Recorder()
    static([agent]).train(logged([[0, 0], [0, 0]], [1, 2, 3, 4]), tf.constant(weights))
    assert agent.seen[0][1].numpy().tolist() == expected


def test_only_off_policy_sub_agents_share_rows():
    agents = [Recorder(off_policy=True), Recorder()]
    static(agents, share_rows=True).train(logged([0, 1, 0], [1, 2, 3]))
    assert [agent.rewards() for agent in agents] == [[[[1, 2, 3]]], [[[2]]]]


def test_on_policy_sub_agents_do_not_learn_from_the_floor_s_actions():
    agents = [Recorder(off_policy=True), Recorder()]
    static(agents).train(logged([0, 1, 1], [1, 2, 3], explored=[True, True, False]))
    assert [agent.rewards() for agent in agents] == [[[[1]]], [[[3]]]]


def test_the_step_between_episodes_is_not_a_decision():
    agent, experience = Recorder(), logged([0, 0], [1, 2])
    experience = experience._replace(
        step_type=tf.constant([[0], [2]]), next_step_type=tf.constant([[2], [0]])
    )
    static([agent]).train(experience)
    assert agent.rewards() == [[[1]]]


def test_loss_trains_nothing():
    agents = [Recorder(), Recorder()]
    assert static(agents).loss(logged([0, 1, 0], [1, 2, 3])).loss == 6
    assert [agent.seen for agent in agents] == [[], []]


@pytest.mark.parametrize("mixer", LEARNING_MIXERS)
def test_weight_0_hides_a_row_from_the_mixer(mixer):
    weighted, plain = (mixer([Recorder(), Recorder()]) for _ in range(2))
    weighted.train(logged([0, 1, 0, 1], [1, 0, 0.5, np.nan]), tf.constant([1.0, 1, 1, 0]))
    plain.train(logged([0, 1, 0], [1, 0, 0.5]))
    assert values(weighted.policy) == values(plain.policy)
    assert values(plain.policy) != values(mixer([Recorder(), Recorder()]).policy)


@pytest.mark.parametrize("mixer", LEARNING_MIXERS)
@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
def test_a_nan_reward_is_refused_and_nothing_changes(mixer, mode):
    agent = mixer([RidgeBanditAgent(TIME_STEP, ACTION, gamma=0.5) for _ in range(2)])
    train = agent.train if mode == "eager" else tf.function(agent.train, jit_compile=mode == "xla")
    time_step = contexts(2)
    step = agent.collect_policy.action(time_step)
    train(played(time_step, step, tf.constant([1.0, 0.0])))
    before, bad = values(agent), played(time_step, step, tf.constant([1.0, np.nan]))
    if mode == "xla":
        assert np.isnan(train(bad).loss)
    else:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="reward is not fin"):
            train(bad)
    assert values(agent) == before


@pytest.mark.parametrize(
    ("experience", "weights", "message"),
    [
        (lambda: logged([0, 2], [1, 1]), None, "mixture_agent_id is out of range"),
        (lambda: logged([0, 1], [1, 1]), [1.0, -1.0], "weight is negative"),
        (lambda: logged([0, 1], [1, 1]), [1.0, 1.0, 1.0], "do not fit"),
        (lambda: logged([0], [1])._replace(policy_info=()), None, "needs the keys"),
    ],
)
def test_bad_experience(experience, weights, message):
    agents = [Recorder(), Recorder()]
    with pytest.raises(ValueError, match=message):
        static(agents).train(experience(), weights)
    assert [agent.seen for agent in agents] == [[], []]


@pytest.mark.parametrize("mixer", LEARNING_MIXERS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda r: tf.stack([r, r], -1) / 2,
        lambda r: {"reward": r, "constraint": (1 - r[..., None]) * 9},
    ],
)
def test_vector_and_dict_rewards(mixer, wrap):
    experience = logged([0, 1] * 8, [0, 1] * 8)
    experience = experience._replace(reward=wrap(experience.reward))
    reward = tf.nest.map_structure(lambda r: tf.TensorSpec(r.shape[2:]), experience.reward)
    spec = time_step_spec(TIME_STEP.observation, reward)
    agent = mixer([Recorder(spec=spec), Recorder(spec=spec)])
    agent.train(experience)
    assert agent.mixture_probabilities()[1] > 0.6


def test_names_are_distinct_even_beside_a_numbered_one():
    agents = [RidgeBanditAgent(TIME_STEP, ACTION, name=name) for name in ("a", "a", "a_2")]
    assert list(static(agents).sub_agents) == ["a", "a_3", "a_2"]


def test_a_user_s_mixer_stays_out_of_xla():
    class Mine(StaticMixtureAgent):
        def _update_mixture_distribution(self, experience):
            pass

    ridge = RidgeBanditAgent(TIME_STEP, ACTION)
    assert static([ridge]).compilable
    assert not static([ridge, Recorder()]).compilable
    assert not Mine(categorical(1), [ridge]).compilable


def test_a_list_of_probabilities_must_sum_to_one():
    with pytest.raises(ValueError, match="sum to 1"):
        StaticMixtureAgent([0.5, 0.6], [Recorder(), Recorder()])


@pytest.mark.slow
def test_autograph_converts_the_training_of_a_mixture(monkeypatch):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")  # A warning for the user then raises.
    mixture = static([RidgeBanditAgent(TIME_STEP, ACTION)])
    time_step = contexts(4)
    experience = played(time_step, mixture.collect_policy.action(time_step), tf.ones(4))
    tf.function(lambda: mixture.train(experience).loss)()
    assert mixture.train_step_counter.numpy() == 1
