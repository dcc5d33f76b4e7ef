"""Portfolios of real agents, in the harness."""

import json

import numpy as np
import pytest

from mixture_agents import load, train
from multi_component.harness import checkpoints, trackables
from tests.multi_component import tasks
from tests.multi_component.episodes.test_experiment import everything

pytestmark = pytest.mark.slow


def test_it_learns_past_a_diverged_member_and_resumes_exactly(tmp_path):
    settings = ["portfolio", tasks.Aim, "ppo/component_optimizer.learning_rate = 1e30"]
    settings += [
        "PortfolioAgent.members = {'ppo': @ppo/ComponentPpoAgent, 'sac': @ComponentSacAgent}",
        "PortfolioAgent.explorers = {'sac': 2}",
    ]
    whole = tasks.experiment(*settings)
    whole.advance(900)
    checkpoints.save(tmp_path / "half", whole, {})
    whole.advance(1800)
    assert whole.evaluate()["eval_return"] > 0.3  # Unlearnt, it is about 0.
    assert (whole.results()["exported_member"], whole.results()["retired"]) == ("sac", ["ppo"])
    expected = everything(whole, tmp_path / "a")
    trackables.restore(checkpoints.newest_sound(tmp_path / "half", print), whole)
    whole.advance(1800)
    np.testing.assert_equal(everything(whole, tmp_path / "b"), expected)


def test_ours_and_stock_agents_mix_and_the_best_is_exported(tmp_path, uncompiled):
    members = "{'ppo': @ppo/ComponentPpoAgent, 'dqn': @stock_dqn_agent, 'old': @stock_ppo_agent}"
    bindings = [*tasks.SMALL_PPO, f"PortfolioAgent.members = {members}", "PPOAgent.num_epochs = 1"]
    bindings += ["stock_dqn_agent.warmup_steps = 200", "stock_ppo_agent.rollout_steps = 256"]
    bindings += ["PortfolioAgent.explorers = None"]
    bindings += ["PortfolioAgent.exploration = 1.0", "EpisodicSettings.eval_episodes = 3"]
    summary = train(
        tmp_path, gin_file="portfolio.gin", env="CartPole-v1", steps=600, gin_param=bindings
    )
    assert list(summary["updates"]) == ["mixer", "dqn", "old", "ppo/actor", "ppo/critic"]
    assert min(summary["updates"].values()) >= 1
    row = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    scores = {name: row[f"member_eval_return/{name}"] for name in ("ppo", "dqn", "old")}
    assert summary["eval_return"] == scores[summary["exported_member"]] == max(scores.values())
    assert "share of episodes" in (tmp_path / "report.html").read_text()
    assert load(tmp_path).act(np.zeros(4)) in (0, 1)
