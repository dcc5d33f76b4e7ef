"""Each task has a best return of 1, and the untrained policy is shown to be far from it."""

import pytest

from multi_component.agents.actor_critic import ActorCriticAgent
from tests.multi_component import tasks

FAST = "component_optimizer.learning_rate = 5e-3"
MANY_EPISODES = "EpisodicSettings.eval_episodes = 100"
SPARING = [
    f"ComponentSacAgent.{name}_interval = 8"
    for name in ("critic", "actor", "temperature", "target")
]
STEPS = {"ppo": 8_000, "sac": 3_200}
both = pytest.mark.parametrize("method", ["ppo", "sac"])


@pytest.fixture
def without_xla(monkeypatch):
    """Compiling would take longer than these tasks do."""
    monkeypatch.setattr(ActorCriticAgent, "compilable", False)


def returns(method, task, *bindings, steps=None):
    """The return before training and after."""
    steps = steps or STEPS[method]
    bindings = (FAST, MANY_EPISODES, *SPARING, *bindings)
    experiment = tasks.experiment(method, task, *bindings, steps=steps)
    before = experiment.evaluate()["eval_return"]
    experiment.advance(steps)
    return before, experiment.evaluate()["eval_return"]


@pytest.mark.slow
def test_learns_continuous_actions():
    """SAC learns the same task in the portfolio's tests."""
    before, after = returns("ppo", tasks.Aim, steps=3 * STEPS["ppo"])
    assert before < 0.6 < 0.8 < after


@both
def test_learns_multi_discrete_actions(method, without_xla):
    before, after = returns(method, tasks.Copy)
    assert before < 0.6 < 0.8 < after


def test_learns_a_discrete_action_from_an_image_under_a_mask(without_xla):
    experiment = tasks.experiment("ppo", tasks.Look, FAST, MANY_EPISODES)
    assert experiment.evaluate()["eval_return"] < 0.7
    experiment.advance(3000)
    assert experiment.evaluate()["eval_return"] == 1
    assert experiment.measure()["train_return"] > 0.25  # One illegal action in 100 would undo it.


@pytest.mark.slow
@both
def test_memory_task_needs_recurrence(method, without_xla):
    assert returns(method, tasks.Recall, "ComponentPolicy.memory_size = 8")[1] == 1
    assert returns(method, tasks.Recall)[1] < 0.7


@pytest.mark.slow
@both
def test_sparse_task_needs_curiosity(method, without_xla):
    settings = [FAST, *SPARING, "EpisodicSettings.num_environments = 8"]
    settings += ["ComponentRewards.extrinsic = 10.0", "ComponentSacAgent.gamma = 0.9"]
    # Standardised, an untrained critic's noise would itself drive the policy to explore.
    settings += ["ComponentPpoAgent.normalize_advantages = False"]
    curious = tasks.experiment(method, tasks.Lock, *settings, "ComponentRewards.curiosity = 1.0")
    while curious.evaluate()["eval_return"] < 1:
        assert curious.steps < 40_000
        curious.advance(curious.steps + 1000)
    assert curious.results()["updates"]["curiosity"] == curious.results()["updates"]["critic"] > 0
    plain = tasks.experiment(method, tasks.Lock, *settings)
    plain.advance(curious.steps)
    assert plain.measure()["train_return"] == plain.evaluate()["eval_return"] == 0
