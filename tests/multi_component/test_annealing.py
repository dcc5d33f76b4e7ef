import pytest
import tensorflow as tf

from mixture_agents import PortfolioAgent
from multi_component import AnnealedValue, ComponentPpoAgent, InGraphCartPole
from multi_component.annealing import RunClock
from multi_component.episodes.assembly import build_agent

FALLING = AnnealedValue(1.0, 0.0)


def make(time_step_spec, action_spec):
    return ComponentPpoAgent(time_step_spec, action_spec, entropy_bonus=FALLING)


def make_portfolio(time_step_spec, action_spec):
    return PortfolioAgent(time_step_spec, action_spec, {"own": make})


@pytest.mark.parametrize("factory", [make, make_portfolio])
def test_an_agent_that_a_function_makes_without_the_clock_follows_the_run(factory):
    env, steps = InGraphCartPole(), tf.Variable(25)
    specs = env.time_step_spec(), env.action_spec()
    agent = build_agent(factory, *specs, RunClock(steps.read_value, horizon=100))
    clock = (agent if factory is make else agent.members["own"])._clock
    bonus = clock.follow("bonus", FALLING)
    clock.advance(10)  # The agent's own count gives way to the run's.
    assert float(bonus()) == 0.75
    steps.assign(100)
    assert float(bonus()) == 0


def test_the_clock_of_a_run_does_not_outlast_a_function_that_fails():
    with pytest.raises(KeyError), RunClock(lambda: 25, horizon=100).as_default():
        raise KeyError
    with pytest.raises(ValueError, match="give AnnealedValue its steps"):
        RunClock().follow("bonus", FALLING)


def test_a_power_spends_longer_near_the_end():
    steps = tf.Variable(50)
    rate = RunClock(steps.read_value, horizon=100).follow("rate", AnnealedValue(9.0, 1.0, power=2))
    assert float(rate()) == 3.0
    steps.assign(200)
    assert float(rate()) == 1.0
