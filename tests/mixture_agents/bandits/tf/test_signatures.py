"""Any column name works in the export."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import mixture_agents
from multi_component.harness.export import keywords

pytestmark = pytest.mark.usefixtures("uncompiled")

NAMES = ["self", "self_", "class", "None", "args", "kwargs", "name", "unknown", "_x", "arg__x", "1"]
NAMES += ["a b", "a-b", "a_b", "a/b:0", 'q"\\', "größe", "年齢", "कि", "की", "ำ", "m²", "€", "$"]
NAMES += ["serving_input_0000001", "candidates.id", "candidates.id_", "candidates.self"]


def test_every_name_gets_a_keyword_of_its_own():
    words = keywords(["", *NAMES])
    assert len(set(words.values())) == len(words)
    assert all(word.isidentifier() for word in words.values())
    assert [words[name] for name in ("", "self", "a_b", "größe")] == [
        "arg_",
        "self_",
        "a_b",
        "größe",
    ]


@pytest.mark.slow
def test_each_input_reaches_its_own_column_whatever_its_name(tmp_path):
    rng = np.random.default_rng(0)
    ids = [f"item{n}" for n in range(300)]
    items = {"sku": ids, "id": rng.random(300).tolist(), "self": rng.random(300).tolist()}
    sub_agents = [mixture_agents.PooledLinearBanditAgent]
    bandit = mixture_agents.Bandit(items, seed=0, sub_agents=sub_agents)
    signs = rng.choice([-1.0, 1.0], (1200, len(NAMES)))
    rows = [dict(zip(NAMES, row, strict=True)) | {"candidates": ids[:2]} for row in signs.tolist()]
    played, lead = rng.integers(2, size=1200), signs @ rng.normal(size=len(NAMES))
    outcomes = zip(rows, played.tolist(), (lead * (2 * played - 1)).tolist(), strict=True)
    log = [row | {"action": ids[n], "propensity": 0.5, "reward": r} for row, n, r in outcomes]
    bandit.learn(log)
    bandit.save(tmp_path)
    expected = [row["action"].encode() for row in bandit.decide(rows[:200], greedy=True)]
    assert len(set(expected)) == 2

    columns = dict(zip(NAMES, signs[:200].T.astype(np.float32), strict=True))
    moved = {"candidates.id": "candidates.id__", "candidates.id_": "candidates.id___"}
    moved["candidates.self"] = "candidates.self_"
    gaps = np.full((200, 2), np.nan, np.float32)
    lists = {"candidates.id": [ids[:2]] * 200, "candidates.id_": gaps, "candidates.self": gaps}
    calls = {
        "serving_available": columns | {"available_actions": [ids[:2]] * 200},
        "serving_candidates": {moved.get(n, n): v for n, v in columns.items()} | lists,
    }
    loaded = tf.saved_model.load(str(tmp_path / "policy")).signatures
    stated = SavedModel.FromString((tmp_path / "policy/saved_model.pb").read_bytes()).meta_graphs[0]
    assert set(stated.signature_def["serving_default"].inputs) == set(NAMES)
    for name, inputs in calls.items():
        assert set(stated.signature_def[name].inputs) == set(inputs)
        given = {word: tf.constant(inputs[n]) for n, word in keywords(list(inputs)).items()}
        assert loaded[name](**given)["action"].numpy().tolist() == expected
