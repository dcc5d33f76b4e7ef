"""PPO and SAC through TF-Agents' own interface, with no harness."""

import functools
import math

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
from tf_agents.specs import BoundedTensorSpec, tensor_spec
from tf_agents.trajectories import StepType, time_step_spec

from multi_component import (
    AnnealedValue,
    ComponentPolicy,
    ComponentPpoAgent,
    ComponentRewards,
    ComponentSacAgent,
    component_optimizer,
)
from multi_component.agents.sac import SacComponent
from multi_component.agents.transitions import read_transitions
from multi_component.annealing import RunClock
from tests.multi_component import tasks

SPECS = time_step_spec(tf.TensorSpec([2])), BoundedTensorSpec([], tf.int32, 0, 1)
KINDS = {"F": StepType.FIRST, "M": StepType.MID, "L": StepType.LAST}


def experience(agent, kinds, reward=1.0, discount=1.0):
    rows = tensor_spec.zero_spec_nest(agent.collect_data_spec, [1, len(kinds)])
    ones = tf.ones([1, len(kinds)])
    return rows._replace(
        step_type=tf.constant([[int(KINDS[kind]) for kind in kinds]]),
        observation=tf.random.normal(rows.observation.shape),
        reward=reward * ones,
        discount=discount * ones,
    )


def values(variables):
    return [variable.numpy().tolist() for variable in variables]


def set_outputs(network, outputs):
    network._last.kernel.assign(0 * network._last.kernel)
    network._last.bias.assign(outputs)


@pytest.mark.parametrize("kind", [ComponentPpoAgent, ComponentSacAgent])
@pytest.mark.slow
def test_learns_in_a_plain_tf_agents_loop(kind):
    environment = tasks.Copy(64)
    fast = functools.partial(component_optimizer, learning_rate=0.01)
    agent = kind(environment.time_step_spec(), environment.action_spec(), optimizer=fast)
    agent.initialize()
    buffer = TFUniformReplayBuffer(agent.collect_data_spec, 64, 100)
    driver = DynamicStepDriver(environment, agent.collect_policy, [buffer.add_batch], num_steps=256)
    collect, train = tf.function(driver.run), tf.function(agent.train, reduce_retracing=True)
    for _ in range(12):
        collect()
        if kind is ComponentPpoAgent:
            train(buffer.gather_all())
            buffer.clear()
        else:
            batch, _ = buffer.get_next(512, 2)
            [train(batch) for _ in range(10)]
    time_step = environment.reset()
    assert np.mean(agent.policy.action(time_step).action == time_step.observation) > 0.9


@pytest.mark.parametrize(
    "kinds, weights, expected",
    [
        ("FMLFM", None, [1, 1, 0, 1]),
        ("FMFML", None, [1, 0, 1, 1]),
        ("FMMML", [[2, 2, 0, 2, 0]], [2, 0, 0, 2]),
        ("FMM", [3], [3, 3]),
    ],
)
def test_which_rows_are_transitions(kinds, weights, expected):
    rows = experience(ComponentPpoAgent(*SPECS), kinds)
    weights = None if weights is None else tf.constant(weights)
    assert read_transitions(rows, weights, False).weights.numpy().tolist() == [expected]


@pytest.mark.parametrize("kind", [ComponentPpoAgent, ComponentSacAgent])
def test_zero_weights_move_nothing(kind):
    gin.bind_parameter("ComponentPpoAgent.epochs", 1)
    agent = kind(*SPECS, rewards=ComponentRewards(curiosity=0.1))
    rows = experience(agent, "FMM")
    agent.train(rows)  # Gives Adam momentum.
    watched = [*agent.collect_policy.variables(), *agent.trainable_variables]
    before = values(watched)
    assert float(agent.train(rows, weights=tf.zeros([1, 3])).loss) == 0
    assert values(watched) == before


@pytest.mark.parametrize("discount, target", [(1.0, 6 + 0.5 * (3 + 2 * math.log(2))), (0.0, 6)])
def test_sac_losses_by_hand(discount, target):
    frozen = functools.partial(component_optimizer, learning_rate=0.0)
    rewards = ComponentRewards(extrinsic=2.0)
    agent = ComponentSacAgent(
        *SPECS, gamma=0.5, initial_temperature=2.0, rewards=rewards, optimizer=frozen
    )
    set_outputs(agent.collect_policy.network, [0.0, 0.0])
    networks = [*agent._critics, *agent._targets]
    for network, q_values in zip(networks, [[1.0, 2], [4.0, 6], [2.0, 4], [5.0, 5]], strict=True):
        set_outputs(network, q_values)
    found = agent.train(experience(agent, "ML", 3.0, discount)).extra
    assert float(found["critic"].loss) == pytest.approx(((1 - target) ** 2 + (4 - target) ** 2) / 2)
    assert float(found["actor"].loss) == pytest.approx(-(1.5 + 2 * math.log(2)))
    assert float(found["temperature"].loss) == pytest.approx(math.log(2) * 0.7 * math.log(2))
    np.testing.assert_allclose(agent._targets[0]._last.bias, [1.995, 3.99], 1e-6)


def test_each_sac_component_moves_only_its_own_part():
    agent = ComponentSacAgent(*SPECS, rewards=ComponentRewards(curiosity=1.0))
    parts = {
        SacComponent.CRITIC: agent._critics[1].variables,
        SacComponent.ACTOR: agent.collect_policy.trainable_variables,
        SacComponent.TEMPERATURE: [agent._log_temperature],
        SacComponent.TARGET: agent._targets[1].variables,
        SacComponent.CURIOSITY: agent._curiosity.model.variables,
    }
    assert list(agent.components) == list(parts)
    for component in parts:
        before = {part: values(variables) for part, variables in parts.items()}
        agent.train(experience(agent, "FMM"), component_id=component)
        assert [part for part in parts if values(parts[part]) != before[part]] == [component]


def test_a_component_has_its_own_optimizer_in_gin():
    gin.parse_config("actor/component_optimizer.learning_rate = 0.0")
    agent = ComponentPpoAgent(*SPECS, epochs=1)
    actor, critic = values(agent.policy.trainable_variables), values(agent._critic.variables)
    agent.train(experience(agent, "FMML"))
    assert values(agent.policy.trainable_variables) == actor
    assert values(agent._critic.variables) != critic


def test_entropy_bonus_follows_the_transitions_learnt_from():
    bonus = AnnealedValue(1.0, 0.0, steps=4)
    frozen = functools.partial(component_optimizer, learning_rate=0.0)
    agent = ComponentPpoAgent(*SPECS, epochs=1, entropy_bonus=bonus, optimizer=frozen)
    set_outputs(agent.collect_policy.network, [0.0, 0.0])
    # A lone transition's standardised advantage is 0, which leaves the entropy term.
    found = [float(agent.train(experience(agent, "FL"), component_id=0).loss) for _ in range(5)]
    np.testing.assert_allclose(found, -math.log(2) * np.array([0.75, 0.5, 0.25, 0, 0]), atol=1e-6)


def test_learning_rate_follows_environment_steps():
    steps, weight = tf.Variable(25), tf.Variable(0.0)
    clock = RunClock(steps.read_value, horizon=100)
    optimizer = component_optimizer(
        [weight], clock, AnnealedValue(1.0, 0.0), optimizer_class=tf.keras.optimizers.SGD
    )
    optimizer.apply_gradients([(tf.constant(-1.0), weight)])
    assert float(weight) == 0.75


@pytest.mark.parametrize(
    "kind, settings, message",
    [
        (ComponentPpoAgent, {"gamma": 2}, "gamma must be a number from 0 to 1"),
        (ComponentPpoAgent, {"rollout_steps": 0}, "interval of actor must be a whole number"),
        (ComponentPpoAgent, {"entropy_bonus": AnnealedValue(1, 0)}, "give AnnealedValue its steps"),
        (ComponentSacAgent, {"critic_sizes": 64}, "Layer sizes must be a list"),
        (ComponentSacAgent, {"initial_temperature": 0}, "initial_temperature must be"),
    ],
)
def test_bad_settings_are_named(kind, settings, message):
    with pytest.raises(ValueError, match=message):
        kind(*SPECS, **settings)


def test_a_policy_for_other_specs_is_refused():
    other = ComponentPolicy(time_step_spec(tf.TensorSpec([5])), SPECS[1])
    with pytest.raises(ValueError, match=r"policy has the specs .*\(5,\).* was given .*\(2,\)"):
        ComponentSacAgent(*SPECS, other)


@pytest.mark.parametrize("kind", [ComponentPpoAgent, ComponentSacAgent])
def test_loss_changes_nothing_and_a_nan_of_weight_zero_spoils_nothing(kind):
    agent = kind(*SPECS, **({"epochs": 1} if kind is ComponentPpoAgent else {}))
    rows, before = experience(agent, "FMMM"), values(agent.variables)
    rows = rows._replace(observation=rows.observation * [[1], [1], [1], [np.nan]])
    weights = tf.constant([[1.0, 1, 1, 0]])
    assert math.isfinite(agent.loss(rows, weights).loss)
    assert values(agent.variables) == before
    agent.train(rows, weights)
    assert values(agent.variables) != before
    assert all(np.isfinite(variable).all() for variable in agent.variables)


@pytest.mark.parametrize("log_barrier, comes_back", [(0.1, True), (0.0, False)])
def test_a_log_barrier_brings_back_an_action_that_the_entropy_cannot(log_barrier, comes_back):
    sgd = functools.partial(
        component_optimizer, learning_rate=1.0, optimizer_class=tf.keras.optimizers.SGD
    )
    settings = {"entropy_bonus": 0.1, "log_barrier": log_barrier, "optimizer": sgd, "epochs": 1}
    agent = ComponentPpoAgent(*SPECS, **settings)
    network = next(part for part in agent.collect_policy.submodules if hasattr(part, "_last"))
    set_outputs(network, [0.0, -30.0])
    agent.train(experience(agent, "FML", reward=0.0))
    assert float(network._last.bias[1]) == pytest.approx(-29.95 if comes_back else -30, abs=1e-4)
