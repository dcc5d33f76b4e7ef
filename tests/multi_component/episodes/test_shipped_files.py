"""ppo.gin, sac.gin and dqn.gin through the harness, as the commands run them."""

import json

import gin
import pytest
import tensorflow as tf

import multi_component.configurables  # noqa: F401
from multi_component.harness import checkpoints, commands
from multi_component.harness.run_directory import RunDirectory


def train(root, name, env, steps, *bindings, resume=False, **more_flags):
    gin.clear_config()
    flags = {"RunProblem.env": env, "RunSettings.steps": steps, **more_flags}
    run = RunDirectory(root)
    with run.held(reuse=resume):
        return commands.train(run, [name], bindings, flags, resume=resume)


@pytest.mark.parametrize(
    "name, env, steps, components",
    [
        ("ppo.gin", "CartPole-v1", 2100, ["actor", "critic"]),
        ("sac.gin", "Pendulum-v1", 1016, ["critic", "actor", "temperature", "target"]),
        ("dqn.gin", "CartPole-v1", 1016, ["agent"]),
    ],
)
def test_trains_reports_exports_and_is_judged(tmp_path, name, env, steps, components):
    summary = train(tmp_path, name, env, steps)
    assert list(summary["updates"]) == components
    assert min(summary["updates"].values()) >= 1
    last_row = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert last_row["eval_return"] == summary["eval_return"]
    page = (tmp_path / "report.html").read_text()
    assert all(f"<figcaption>{title}" in page for title in ("Return in eval", "Loss", "Updates"))

    policy = tf.saved_model.load(str(tmp_path / "policy"))
    observations = tf.zeros([7, 4 if "Cart" in env else 3])
    assert len(policy.signatures["serving_default"](observation=observations)["action"]) == 7
    gin.clear_config()
    judged = commands.evaluate(RunDirectory(tmp_path), [], {}, 20)
    assert judged["episodes"] == 20
    assert judged["eval_return"] == pytest.approx(summary["eval_return"])
    with pytest.raises(ValueError, match=r"agent has observations .* environment has .*\[6\]"):
        train(tmp_path, name, "Acrobot-v1", 2 * steps, resume=True)


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(tmp_path):
    bindings = ["RunSettings.save_every_steps = 500", "component_optimizer.learning_rate = 1e30"]
    with pytest.raises(ValueError, match="inf or nan"):
        train(
            tmp_path, "dqn.gin", "CartPole-v1", 1400, *bindings, "stock_dqn_agent.warmup_steps=600"
        )
    assert [checkpoints.step_of(p) // 100 for p in (tmp_path / "checkpoints").iterdir()] == [5]


def test_a_table_or_a_game_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"give --gin_file=self_play\.gin"):
        train(tmp_path, "ppo.gin", "pettingzoo:tictactoe_v3", 10)
    with pytest.raises(ValueError, match="give --env, not --data"):
        train(tmp_path, "ppo.gin", None, 10, **{"RunProblem.data": "table.csv"})
