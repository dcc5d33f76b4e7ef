import numpy as np
import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import StepType, TimeStep, time_step_spec

from mixture_agents.self_play.policy import SelfPlayPolicy
from multi_component.agents import stock
from multi_component.annealing import RunClock
from multi_component.policies.policy import ComponentPolicy

SPEC = time_step_spec(tf.TensorSpec([3]))
DISCRETE = BoundedTensorSpec((), tf.int64, 0, 4)
CONTINUOUS = BoundedTensorSpec((2,), tf.float32, -1, 1)
POLICIES = {
    "discrete": lambda: ComponentPolicy(SPEC, DISCRETE).greedy(),
    "multi-discrete": lambda: ComponentPolicy(SPEC, BoundedTensorSpec((2,), tf.int64, 0, [2, 3])),
    "continuous": lambda: ComponentPolicy(SPEC, CONTINUOUS),
    "recurrent": lambda: ComponentPolicy(SPEC, CONTINUOUS, memory_size=4),
    "stock DQN": lambda: stock.stock_dqn_agent(SPEC, DISCRETE, RunClock()).policy,
    "stock PPO": lambda: stock.stock_ppo_agent(SPEC, CONTINUOUS, RunClock()).policy,
}


def act(policy):
    seen = tf.random.stateless_normal([32, 3], [1, 2])
    time_step = TimeStep(tf.fill([32], StepType.MID), tf.zeros(32), tf.ones(32), seen)
    seed = tf.constant([3, 4]) if getattr(policy, "takes_stateless_seed", False) else None
    return policy.action(time_step, policy.get_initial_state(32), seed).action


@pytest.mark.parametrize("name", POLICIES)
def test_the_round_trip_is_exact_and_traces_once(name):
    original = POLICIES[name]()
    policy = SelfPlayPolicy(original)
    compiled = tf.function(lambda: act(policy), autograph=False)
    saved, before = policy.get_weights(), compiled().numpy()
    assert len(saved) == len(original.variables())
    np.testing.assert_allclose(before, act(original), atol=1e-6)

    for variable in original.variables():
        variable.assign_add(tf.random.uniform(variable.shape, 0, 0.3, variable.dtype))
    assert not np.allclose(before, act(original))
    np.testing.assert_array_equal(compiled(), before)

    policy.load_weights(original.variables())
    np.testing.assert_allclose(compiled(), act(original), atol=1e-5)
    policy.load_weights(saved)
    np.testing.assert_array_equal(compiled(), before)
    assert all(map(np.array_equal, policy.get_weights(), saved))
    assert compiled.experimental_get_tracing_count() == 1


def test_weights_are_copies_and_hold_the_normaliser():
    original = ComponentPolicy(SPEC, DISCRETE)
    original.reader.update(tf.fill([1, 2, 3], 7.0), tf.ones([1, 2]))
    policy = SelfPlayPolicy(original)
    weights = policy.get_weights()
    assert any(weight.tolist() == [7.0] * 3 for weight in weights)
    policy.load_weights(weights)
    for weight in weights:
        weight[...] = -1
    assert all(map(np.array_equal, policy.get_weights(), original.variables()))


@pytest.mark.parametrize(
    "spoil, message",
    [
        (lambda w: w[:-1], "has 9 weights; got 8"),
        (lambda w: [*w[:-1], np.zeros(77)], r"Weight 8 must be .* got float64\[77\]"),
        (lambda w: [*w[:-1], w[-1].astype(str)], "Weight 8 must be float"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(spoil, message):
    policy = SelfPlayPolicy(ComponentPolicy(SPEC, DISCRETE))
    saved = policy.get_weights()
    with pytest.raises(ValueError, match=message):
        policy.load_weights(spoil([weight + 1 for weight in saved]))
    assert all(map(np.array_equal, policy.get_weights(), saved))
