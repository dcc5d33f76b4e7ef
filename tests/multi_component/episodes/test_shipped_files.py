"""ppo.gin, sac.gin and dqn.gin, through `train` and `load`."""

import json

import gymnasium
import pytest
import tensorflow as tf

from mixture_agents import load, train
from multi_component.harness import checkpoints, commands
from multi_component.harness.run_directory import RunDirectory


@pytest.mark.parametrize(
    "name, env, steps, components",
    [
        ("ppo.gin", "CartPole-v1", 2100, ["actor", "critic"]),
        ("sac.gin", "Pendulum-v1", 1016, ["critic", "actor", "temperature", "target"]),
        ("dqn.gin", "CartPole-v1", 1016, ["agent"]),
    ],
)
@pytest.mark.slow
def test_trains_reports_exports_and_is_evaluated(tmp_path, name, env, steps, components):
    summary = train(tmp_path, gin_file=name, env=env, steps=steps)
    assert list(summary["updates"]) == components
    assert min(summary["updates"].values()) >= 1
    last_row = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last_row["eval_return"] == summary["eval_return"]
    page = (tmp_path / "report.html").read_text()
    assert all(f"<figcaption>{title}" in page for title in ("Return in eval", "Loss", "Updates"))

    with gymnasium.make(env) as single:
        observation, _ = single.reset(seed=0)
        action = load(tmp_path).act(observation)
        assert single.action_space.contains(action)
    serve = tf.saved_model.load(str(tmp_path / "policy")).signatures["serving_default"]
    actions = serve(observation=tf.stack([observation] * 7))["action"].numpy()
    assert (len(actions), actions[6]) == (7, pytest.approx(action, abs=1e-5))
    scores = commands.evaluate(RunDirectory(tmp_path), [], {}, 20)
    assert scores["episodes"] == 20
    assert scores["eval_return"] == pytest.approx(summary["eval_return"])
    with pytest.raises(ValueError, match=r"agent has observations .* environment has .*\[6\]"):
        train(tmp_path, env="Acrobot-v1", steps=2 * steps, resume=True)


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(tmp_path):
    bindings = ["RunSettings.save_every_steps = 500", "component_optimizer.learning_rate = 1e30"]
    bindings += ["stock_dqn_agent.warmup_steps = 600", "RunSettings.eval_every_steps = 552"]
    with pytest.raises(ValueError, match="inf or nan"):
        train(tmp_path, gin_file="dqn.gin", env="CartPole-v1", steps=1400, gin_param=bindings)
    assert [checkpoints.step_of(p) // 100 for p in (tmp_path / "checkpoints").iterdir()] == [5]
    assert load(tmp_path, best=True).act([0, 0, 0, 0]) in (0, 1)


def test_a_table_or_a_game_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"give --gin_file=self_play\.gin"):
        train(tmp_path, gin_file="ppo.gin", env="pettingzoo:tictactoe_v3")
    with pytest.raises(ValueError, match="give --env, not --data"):
        train(tmp_path, gin_file="ppo.gin", data=__file__)


def test_the_experiments_scope_reaches_its_settings(tmp_path):
    bindings = ["RunSettings.experiment = @own/EpisodicExperiment"]
    bindings += ["own/EpisodicSettings.num_environments = 0"]
    with pytest.raises(ValueError, match="num_environments must be"):
        train(tmp_path, gin_file="ppo.gin", env="CartPole-v1", gin_param=bindings)
