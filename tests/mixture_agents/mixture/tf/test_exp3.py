import numpy as np
import pytest
import tensorflow as tf

from mixture_agents import Exp3MixtureAgent, Exp3MixtureVariableCollection
from tests.mixture_agents.fakes import Recorder, fixed_arms, logged, simulator


def with_collection(**keywords):
    state = Exp3MixtureVariableCollection(2)
    return Exp3MixtureAgent([Recorder(), Recorder()], state, **keywords), state


def test_one_update_by_hand():
    agent, state = with_collection(forgetting=0.5)
    agent.train(logged([0, 1, 0, 1], [1, 0, 0.5, 0]))
    # Losses over probability 0.5: 1 and 4. Sums: 0.5 * (1 - 1) and 0.5 * (1 - 4). Divisor: 2.
    assert state.reward_aggregates.numpy().tolist() == [0, -1.5]
    assert float(agent.mixture_probabilities()[0]) == pytest.approx(1 / (1 + np.exp(-0.75)))


def test_older_rows_are_divided_by_their_logged_probability():
    agent, state = with_collection(forgetting=1.0)
    agent.train(logged([1], [0], mixture_probabilities=[[0.875, 0.125]]))
    assert state.reward_aggregates.numpy().tolist() == [1, -7]


@pytest.mark.parametrize(("cap", "expected"), [(2.0, 2), (1000.0, 3)])
def test_max_inverse_temperature_is_a_cap(cap, expected):
    agent, state = with_collection(max_inverse_temperature=cap)
    agent.train(logged([0] * 9, [1] * 9))
    assert float(state.inverse_temperature) == expected


def test_the_variable_collection_restores_the_probabilities(tmp_path):
    agent, state = with_collection()
    agent.train(logged([0, 1], [1, 0]))
    path = tf.train.Checkpoint(state=state).save(str(tmp_path / "c"))
    restored, state = with_collection()
    tf.train.Checkpoint(state=state).restore(path)
    assert restored.mixture_probabilities()[0] == agent.mixture_probabilities()[0] > 0.7


@pytest.mark.slow
def test_rare_clicks_stay_finite_and_are_learnt():
    run = simulator(Exp3MixtureAgent(fixed_arms(2)), batch=256)
    assert np.mean([run(50, [0.02, 0.04])[1] for _ in range(100)]) > 0.75


@pytest.mark.parametrize("forgetting", [0.999, 1.0])
def test_large_rewards_stay_finite(forgetting):
    run = simulator(Exp3MixtureAgent(fixed_arms(2), forgetting=forgetting))
    for scale in (100.0, -1e37):
        assert run(2000, [0.2, 0.8], scale).sum() == pytest.approx(1)
