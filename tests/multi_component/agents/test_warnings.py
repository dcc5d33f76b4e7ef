"""Inside a user's `tf.function`, where AutoGraph is on, the agents log no warning."""

import logging

import pytest
import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

import multi_component as mc
from mixture_agents import SelfPlayPolicy


def model(specs):
    return mc.DynamicsEnsemble(specs[0].observation, specs[1], 2, 1, (4,))


def policy(specs, **settings):
    return mc.ComponentPolicy(*specs, (4,), **settings)


AGENTS = {
    "ppo": lambda specs: mc.ComponentPpoAgent(
        *specs, policy(specs, memory_size=2), sequence_length=2, rewards=mc.ComponentRewards(1, 1)
    ),
    "mbpo": lambda specs: mc.ComponentMbpoAgent(
        *specs, mc.ComponentSacAgent(*specs, policy(specs)), model(specs), rollouts=4
    ),
    "pets": lambda specs: mc.ComponentPetsAgent(*specs, mc.PlanningPolicy(*specs, model(specs))),
}


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.slow
def test_tracing_logs_no_warning(name, caplog, monkeypatch):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")  # A failure then raises.
    environment = mc.InGraphPendulum(2)
    agent = AGENTS[name]((environment.time_step_spec(), environment.action_spec()))
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 2, max_length=4)
    scheduler = mc.MultiComponentAgentTrainer().create_training_scheduler(agent, buffer)

    @tf.function
    def act(policy):
        environment.step(policy.action(environment.reset(), policy.get_initial_state(2)).action)

    act.get_concrete_function(agent.collect_policy)
    tf.function(lambda: list(scheduler.run_due(1).values())).get_concrete_function()
    opponent = SelfPlayPolicy(agent.policy)
    tf.function(opponent.load_weights).get_concrete_function(agent.policy.variables())
    act.get_concrete_function(opponent)
    assert [record.message for record in caplog.records if record.levelno >= logging.WARNING] == []
