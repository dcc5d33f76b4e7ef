"""The loaded policy, on exports of a policy whose actions show what it was given."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.policies import TFPolicy
from tf_agents.specs import BoundedTensorSpec
from tf_agents.trajectories import PolicyStep, time_step_spec

from multi_component.episodes import serving
from multi_component.episodes.exported import ExportedPolicy
from multi_component.errors import UserError

MASK = BoundedTensorSpec([3], tf.int32, 0, 1)
SPECS = {
    "plain": tf.TensorSpec([2]),
    "wrapped": {"observation": BoundedTensorSpec([], tf.int64, 0, 9), "legal_actions": MASK},
    "nested": {"class": (tf.TensorSpec([]), tf.TensorSpec([2])), "action_mask": MASK},
}


class Summing(TFPolicy):
    """Its action is the sum of all observations so far, and the first legal move."""

    def __init__(self, spec):
        action = {"total": tf.TensorSpec([]), "move": BoundedTensorSpec([], tf.int64, 0, 2)}
        super().__init__(time_step_spec(spec), action, tf.TensorSpec([]), clip=False)

    def _action(self, time_step, policy_state, seed=None):
        seen = time_step.observation
        seen = dict(seen) if isinstance(seen, dict) else {"all": seen}
        mask = seen.pop("legal_actions", seen.pop("action_mask", policy_state[:, None]))
        rows = [tf.reshape(part, [tf.shape(part)[0], -1]) for part in tf.nest.flatten(seen)]
        total = policy_state + sum(tf.reduce_sum(tf.cast(row, tf.float32), 1) for row in rows)
        return PolicyStep({"total": total, "move": tf.argmax(mask, 1)}, total)


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    policies = {}
    for name, spec in SPECS.items():
        serving.export(folder := tmp_path_factory.mktemp(name), Summing(spec))
        policies[name] = ExportedPolicy(folder)
    return policies


@pytest.fixture
def policies(exports):
    for policy in exports.values():
        policy.reset()
    return exports


def test_the_state_lasts_until_a_reset(policies):
    policy = policies["plain"]
    assert [policy.act(seen)["total"] for seen in ([1, 2], np.array([0.5, 0.5]))] == [3, 4]
    policy.reset()
    action = policy.act((1, 1))
    assert (action["total"], type(action["total"]), type(action["move"])) == (
        2,
        np.float32,
        np.int64,
    )


@pytest.mark.parametrize(
    ("name", "observation", "legal", "move"),
    [
        ("wrapped", 7, [False, False, True], 2),
        ("wrapped", 7, ([0], [1, 1]), 1),
        ("wrapped", np.int8(7), None, 0),
        ("wrapped", {"observation": 7, "action_mask": [0, 1, 0]}, None, 1),
        ("nested", {"class": (1, [2, 4]), "action_mask": [0, 1, 0], "extra": "text"}, None, 1),
        ("nested", {"class": [1, [2, 4]], "action_mask": [0, 1, 0]}, np.array([0, 0, 1]), 2),
    ],
)
def test_a_mask_is_given_apart_or_in_the_observation(policies, name, observation, legal, move):
    assert policies[name].act(observation, legal) == {"total": 7, "move": move}


@pytest.mark.parametrize(
    ("name", "observation", "legal", "message"),
    [
        ("plain", [1, 2, 3], None, r"observation must have the shape \(2,\); got \(3,\)\.$"),
        ("plain", [[1, 2]], None, "no batch dimension"),
        ("plain", [1, [2]], None, "must be an array of shape"),
        ("plain", ["a", "b"], None, "must hold numbers"),
        ("plain", [1, np.nan], None, "not finite"),
        ("plain", [1, 2], [1, 1, 1], "takes no legal_actions"),
        ("wrapped", 1.5, None, "whole numbers"),
        ("wrapped", 10, None, r"observation\['observation'\] must be from 0 to 9, .* got 10"),
        ("wrapped", -1, None, "must be from 0 to 9"),
        ("wrapped", 1, [0, 2], r"legal_actions must have .* the shape \(3,\)"),
        ("wrapped", 1, [0, 1, 2], "a 0 or 1 for each action"),
        ("wrapped", 1, [0, 0, 0], "at least one 1"),
        ("nested", [1, 2], None, "must be a dict with the keys"),
        ("nested", {"other": 1}, None, "must be a dict with the keys"),
        ("nested", {"class": (1,)}, None, r"observation\['class'\] must be a tuple of 2"),
    ],
)
def test_a_wrong_input_is_named(policies, name, observation, legal, message):
    with pytest.raises(UserError, match=message):
        policies[name].act(observation, legal)


def test_a_damaged_export_is_explained(tmp_path):
    (tmp_path / "saved_model.pb").write_text("cut off")
    with pytest.raises(UserError, match="is damaged"):
        ExportedPolicy(tmp_path)
