"""mbpo.gin and pets.gin through the harness, as the commands run them."""

import json

import gin
import numpy as np
import pytest
import tensorflow as tf

from mixture_agents import train
from multi_component.harness import commands
from multi_component.harness.run_directory import RunDirectory

BRIEF = [
    "DynamicsEnsemble.hidden_sizes = (32,)",
    "ComponentPolicy.hidden_sizes = (8,)",
    "DynamicsTrainer.max_updates = 200",
    "EpisodicSettings.eval_max_episode_steps = 3",
]


def check_curves(root):
    last_row = json.loads((root / "metrics.jsonl").read_text().splitlines()[-1])
    assert 0 < last_row["model_error/state"] < 0.8  # Untrained, it is above 1.
    assert "<figcaption>Held-out error of the model" in (root / "report.html").read_text()


@pytest.mark.slow
def test_mbpo(tmp_path, uncompiled):
    summary = train(tmp_path, gin_file="mbpo.gin", env="Pendulum-v1", steps=252, gin_param=BRIEF)
    sac = dict.fromkeys(["critic", "actor", "temperature", "target"], 30)
    assert summary["updates"] == {"model": 1, "rollout": 1} | sac
    check_curves(tmp_path)
    served = tf.saved_model.load(str(tmp_path / "policy")).signatures["serving_default"]
    assert served(observation=tf.zeros([7, 3]))["action"].shape == (7, 1)


@pytest.mark.slow
def test_pets_and_its_export_plans(tmp_path):
    summary = train(tmp_path, gin_file="pets.gin", env="Pendulum-v1", steps=202, gin_param=BRIEF)
    assert summary["updates"] == {"model": 1}
    check_curves(tmp_path)
    gin.clear_config()
    judged = commands.evaluate(RunDirectory(tmp_path), [], {}, 5)
    assert judged["eval_return"] == pytest.approx(summary["eval_return"])

    served = tf.saved_model.load(str(tmp_path / "policy")).signatures["serving_default"]
    planned = served(observation=tf.eye(2, 3), state=tf.zeros([2, 15, 1]))
    assert planned["action"].shape == (2, 1)
    assert np.all(planned["state"][:, :-1]) and not np.any(planned["state"][:, -1])
