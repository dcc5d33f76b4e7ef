"""Runs that start from a rule or a log, and what `mixture-eval` records and compares."""

import json
import sys
from pathlib import Path

import gin
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from tf_agents.trajectories import Trajectory

import mixture_agents
from benchmarks.demonstrations import INVENTORY, REORDER
from multi_component import ComponentPolicy, ComponentPpoAgent, InGraphCartPole
from multi_component.errors import UserError
from multi_component.harness import commands, config, metrics
from multi_component.harness.run_directory import RunDirectory
from tests.mixture_agents.bin.test_commands import call, call_without_tensorflow
from tests.multi_component import tasks
from tests.multi_component.episodes.test_kinds_of_task import Shot

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]
for task in (tasks.Aim, tasks.Look, Shot):
    gin.external_configurable(task, f"Shown{task.__name__}")


def quick(updates, *bindings):
    own = [f"updates = {updates}", "rule_steps = 600", "batch_size = 64", "critic_sizes = (32, 32)"]
    return [*(f"DemonstrationSettings.{line}" for line in own), *bindings]


def on(task):
    return f"EpisodicSettings.environment = @Shown{task}"


def returns(root):
    return [
        row["eval_return"] for row in metrics.read_rows(RunDirectory(root)) if "eval_return" in row
    ]


def evaluate(root, episodes, **options):
    with config.isolated():
        return commands.evaluate(RunDirectory(root), [], {}, episodes, **options)


def alone(task, episodes, **options):
    with config.isolated():
        return commands.evaluate_alone("ppo.gin", [on(task)], {}, episodes, **options)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    bindings = ["RunSettings.eval_every_steps = 2048", "DemonstrationSettings.updates = 2000"]
    bindings += ["DemonstrationSettings.critic_sizes = (32, 32)"]
    flags = {"gin_file": "ppo.gin", "gin_param": bindings, "steps": 8192}
    return root, mixture_agents.train(root, env=INVENTORY, demonstrations=REORDER, **flags)


def test_ppo_starts_as_the_rule_and_keeps_it(shop):
    root, summary = shop
    rule, curve = summary["baseline_return"], returns(root)
    assert curve[0] == pytest.approx(rule, rel=0.03) and rule > 800  # From nothing, under 700.
    assert len(curve) >= 5 and min(curve) > 0.95 * rule
    assert f"the rule: {rule:,.3f}" in (root / "report.html").read_text("utf-8")


def test_a_baseline_plays_the_same_episodes(shop):
    root, summary = shop
    scores = evaluate(root, 20, baseline=REORDER)
    assert scores["baseline_return"] == pytest.approx(summary["baseline_return"])
    difference = scores["difference"]
    assert difference["value"] == pytest.approx(summary["eval_return"] - summary["baseline_return"])
    assert difference["low"] < difference["value"] < difference["high"]
    assert evaluate(root, 5, baseline=str(root))["difference"] == {"value": 0, "low": 0, "high": 0}


def test_the_command_records_a_rule_with_no_run(tmp_path):
    flags = [f"--env={INVENTORY}", f"--policy={REORDER}", f"--record={tmp_path}/rule.csv"]
    module = ["-m", "mixture_agents.bin.evaluate"]
    done = call(sys.executable, *module, *flags, "--episodes=3", "--baseline=random", cwd=ROOT)
    assert done.returncode == 0, done.stderr
    scores, rows = json.loads(done.stdout), pd.read_csv(tmp_path / "rule.csv")
    assert rows["reward"].sum() / 3 == pytest.approx(scores["eval_return"])
    assert (len(rows), rows["truncated"].sum(), scores["difference"]["low"] > 0) == (168, 3, True)
    assert "rule.csv exists" in call_without_tensorflow("evaluate", *flags).stderr


def test_sac_beats_a_random_log_and_goes_on_online_as_if_never_stopped(tmp_path):
    logged = alone("Aim", 1000, player="random", record_path=tmp_path / "log.parquet")
    bindings = tasks.bindings_for(
        "sac", quick(600, on("Aim"), "RunSettings.eval_every_steps = 100")
    )
    flags = {
        "gin_file": "sac.gin",
        "gin_param": bindings,
        "demonstrations": tmp_path / "log.parquet",
    }
    offline = mixture_agents.train(parts := tmp_path / "parts", steps=0, **flags)
    assert offline["demonstrations"]["mean_return"] == pytest.approx(logged["eval_return"])
    assert logged["eval_return"] < -1 and offline["eval_return"] > 0.6  # Its clone earns about 0.
    resumed = mixture_agents.train(parts, resume=True, steps=300)
    whole = mixture_agents.train(tmp_path / "whole", steps=300, **flags)
    assert resumed["eval_return"] == whole["eval_return"] != offline["eval_return"]
    assert min(returns(tmp_path / "whole")) > 0.6
    (tmp_path / "log.parquet").unlink()
    with pytest.raises(UserError, match="give --demonstrations again"):
        mixture_agents.train(parts, resume=True, steps=400)
    assert mixture_agents.train(tmp_path / "next", init_from=parts, steps=200)["eval_return"] > 0.6


def shoot(observation):
    return {"weapon": 2 + int(observation[0]), "aim": (2 + observation,)}


def test_every_member_of_a_portfolio_learns_a_rule_of_nested_mixed_actions(tmp_path):
    bindings = tasks.bindings_for("portfolio", quick(300, on("Shot")))
    flags = {"gin_file": "portfolio.gin", "gin_param": bindings, "steps": 600}
    summary = mixture_agents.train(tmp_path, demonstrations=f"{__name__}:shoot", **flags)
    assert summary["updates"]["sac/actor"] and summary["updates"]["ppo/actor"]
    assert min(summary["member_eval_return/ppo"], summary["member_eval_return/sac"]) > 0.8


def look(observation, legal_actions):
    assert legal_actions.tolist() == [1, 1, 1, 1, 0]
    return observation["image"][::2, 0, 0].argmax()


def forbidden(observation):
    return 4


def wordy(observation):
    return "left"


def failing(observation):
    return observation["nothing"]


@pytest.mark.parametrize(
    "rule, fault",
    [
        ("forbidden", "the mask forbids the action 4"),
        ("wordy", "gave 'left', and the environment has the actions int64"),
        ("failing", "failing failed with KeyError"),
        ("absent", "has no function absent"),
    ],
)
def test_a_faulty_rule_is_named(rule, fault):
    with pytest.raises(UserError, match=fault):
        alone("Look", 1, player=f"{__name__}:{rule}")


def test_a_rule_may_ask_for_the_mask():
    assert alone("Look", 10, player=f"{__name__}:look")["eval_return"] == 1


@pytest.mark.parametrize(
    "flags, fault",
    [
        ({"gin_file": "ppo.gin", "steps": 0}, "unless there are --demonstrations"),
        ({"gin_file": "dqn.gin", "demonstrations": "random"}, "cannot learn from --demonstrations"),
        ({"demonstrations": "random"}, "give --gin_file=ppo.gin"),
        ({"demonstrations": "absent.csv"}, "No such file: absent.csv"),
    ],
)
def test_what_cannot_use_demonstrations_is_refused(flags, fault, tmp_path):
    with pytest.raises(UserError, match=fault):
        mixture_agents.train(tmp_path, env="CartPole-v1", **flags)


@pytest.mark.parametrize("is_cloned", [True, False])
def test_the_first_update_keeps_a_policy_that_was_cloned_by_hand(is_cloned):
    """It was trained on raw observations, so the normaliser must not move. A new one's does."""
    env = InGraphCartPole(4)
    policy = ComponentPolicy(env.time_step_spec(), env.action_spec())
    seen, first = 30 + tf.random.stateless_normal([4, 9, 4], [0, 0]), tf.zeros([4, 9], tf.bool)
    if is_cloned:
        with tf.GradientTape() as tape:
            loss = -policy.unroll(seen, first)[0].log_prob(tf.zeros([4, 9, 1], tf.int32))
        trained = policy.network.trainable_variables
        for variable, gradient in zip(trained, tape.gradient(loss, trained), strict=True):
            variable.assign_sub(1e-3 * gradient)
    before, middle, ones = policy.reader(seen).vector, tf.ones([4, 9], tf.int32), tf.ones([4, 9])
    agent = ComponentPpoAgent(env.time_step_spec(), env.action_spec(), policy, epochs=1)
    info = {"draw": middle[..., None], "log_probability": -ones}
    action = tf.cast(middle, env.action_spec().dtype)
    agent.train(Trajectory(middle, seen, action, info, middle, ones, ones))
    assert np.allclose(policy.reader(seen).vector, before) == is_cloned
