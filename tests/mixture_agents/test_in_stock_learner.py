"""Every agent of ours trains in `tf_agents.train.Learner`, from a stock buffer's dataset."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.train import Learner
from tf_agents.trajectories import StepType, from_transition, time_step_spec

import mixture_agents as ma
import multi_component as mc
from mixture_agents.self_play.search.agent import GumbelAlphaZeroAgent
from multi_component.agents import stock

SEEN = time_step_spec(tf.TensorSpec([3]))
BOARD = time_step_spec(
    {"observation": tf.TensorSpec([3]), "legal_actions": BoundedTensorSpec([2], tf.int32, 1, 1)}
)
CHOICE, PUSH = BoundedTensorSpec((), tf.int32, 0, 1), BoundedTensorSpec([1], tf.float32, -1, 1)
SUB_AGENTS = [
    ma.ContextFreeBanditAgent,
    ma.PooledLinearBanditAgent,
    ma.BoostedTreesBanditAgent,
    ma.KernelBanditAgent,
    ma.RidgeBanditAgent,
]


def small(kind, *specs, **settings):
    return kind(*specs, mc.ComponentPolicy(*specs, (4,)), **settings)


def model():
    return mc.DynamicsEnsemble(SEEN.observation, PUSH, members=2, elites=1, hidden_sizes=(4,))


def mixture(kind):
    return kind([ma.RidgeBanditAgent(SEEN, CHOICE), ma.BoostedTreesBanditAgent(SEEN, CHOICE)])


AGENTS = {
    "ppo": lambda: small(mc.ComponentPpoAgent, SEEN, CHOICE),
    "sac": lambda: small(
        mc.ComponentSacAgent, SEEN, PUSH, rewards=mc.ComponentRewards(curiosity=1)
    ),
    "mbpo": lambda: mc.ComponentMbpoAgent(SEEN, PUSH, model=model(), rollouts=2),
    "pets": lambda: mc.ComponentPetsAgent(
        SEEN, PUSH, mc.PlanningPolicy(SEEN, PUSH, model(), 2, 10, 1)
    ),
    "alpha_zero": lambda: GumbelAlphaZeroAgent(BOARD, CHOICE),
    "portfolio": lambda: ma.PortfolioAgent(
        SEEN,
        CHOICE,
        [
            small(mc.ComponentPpoAgent, SEEN, CHOICE),
            small(mc.ComponentSacAgent, SEEN, CHOICE),
            stock.stock_dqn_agent,
        ],
    ),
    **{kind.__name__: functools.partial(kind, SEEN, CHOICE) for kind in SUB_AGENTS},
    "static": lambda: mixture(functools.partial(ma.StaticMixtureAgent, [0.5, 0.5])),
    "exp3": lambda: mixture(ma.Exp3MixtureAgent),
    "adaptive": lambda: mixture(ma.AdaptiveMixtureAgent),
    "predictive": lambda: mixture(ma.PredictiveMixtureAgent),
}


def filled_buffer(agent, size=8):
    """One step of the agent's own, with other rewards in each of four rows."""
    step = tensor_spec.sample_spec_nest(agent.time_step_spec, 0, (size,), minimum=0, maximum=1)
    step = step._replace(step_type=tf.fill([size], StepType.MID))
    policy = agent.collect_policy
    row = from_transition(step, policy.action(step, policy.get_initial_state(size)), step)
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, size, max_length=4)
    for rewards in np.random.default_rng(0).random((4, size), np.float32):
        buffer.add_batch(row._replace(reward=tf.constant(rewards)))
    return buffer


@pytest.mark.slow
@pytest.mark.parametrize("name", AGENTS)
def test_it_trains_and_is_checkpointed(name, tmp_path):
    agent = AGENTS[name]()
    dataset = functools.partial(filled_buffer(agent).as_dataset, 16, 2)
    learner = Learner(
        str(tmp_path), agent.train_step_counter, agent, dataset, checkpoint_interval=1
    )
    info = learner.run(iterations=2)
    assert all(np.isfinite(value).all() for value in tf.nest.flatten(info))
    assert learner.train_step_numpy >= 2
    assert tf.train.latest_checkpoint(tmp_path / "train" / "checkpoints")
    assert np.isfinite(learner.loss().loss)
