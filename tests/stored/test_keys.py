"""Checkpoints are keyed by attribute paths, and `keys.json` lists those that were released.

A failure here means that a rename has changed the stored format.
"""

import json
import re
from pathlib import Path

import pytest
import tensorflow as tf
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import time_step_spec

import multi_component as mc

KEYS = Path(__file__).with_name("keys.json")
SPECS = time_step_spec(tf.TensorSpec([3])), BoundedTensorSpec([1], tf.float32, -1, 1)


def policy():
    """Has every optional part: convolutions, a normaliser, a GRU and a shared std."""
    observation = {"image": tf.TensorSpec([8, 8, 1]), "vector": tf.TensorSpec([3])}
    return mc.ComponentPolicy(
        time_step_spec(observation), SPECS[1], (4,), memory_size=2, state_dependent_deviation=False
    )


def curious(kind):
    own = policy()
    return kind(own.time_step_spec, SPECS[1], own, rewards=mc.ComponentRewards(curiosity=1.0))


PARTS = {
    "policy": policy,
    "ppo": lambda: curious(mc.ComponentPpoAgent),
    "sac": lambda: curious(mc.ComponentSacAgent),
    "mbpo": lambda: mc.ComponentMbpoAgent(*SPECS, rollouts=2),
    "pets": lambda: mc.ComponentPetsAgent(*SPECS),
    "environment": mc.InGraphPendulum,
    "scheduler": lambda: mc.TFTrainingScheduler({"actor": mc.TrainingDefinition(1, print)}),
}


def keys_of(part, folder):
    """List indices are shown as `*`."""
    path = tf.train.Checkpoint(part=part).write(str(folder / "state"))
    names = [name for name, _ in tf.train.list_variables(path) if name.startswith("part/")]
    return sorted({re.sub(r"/\d+", "/*", name[5:].partition("/.ATTRIBUTES")[0]) for name in names})


def weight_shapes():
    return [variable.shape.as_list() for variable in policy().variables()]


@pytest.mark.parametrize("name", PARTS)
def test_the_checkpoint_keys_are_the_released_ones(name, tmp_path):
    assert keys_of(PARTS[name](), tmp_path) == json.loads(KEYS.read_text())[name]


def test_a_policys_weights_keep_their_order():
    """A league's snapshots are lists in this order, which follows the attributes' names."""
    assert list(map(str, weight_shapes())) == json.loads(KEYS.read_text())["weight shapes"]
