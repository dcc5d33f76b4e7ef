"""A unit that is forgotten leaves nothing of its own, in memory or on disk."""

import pickle
import zipfile

import numpy as np
import pytest

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits.bandit import learner_of

ARMS = ["a", "b", "c"]


def favourites(ids, rows_each=30):
    """Each unit likes one arm, and the first two like the one that most others do not."""
    generator = np.random.default_rng(0)
    who = generator.permutation(np.repeat(np.arange(len(ids)), rows_each))
    liked = np.where(np.arange(len(ids)) % 4 == 0, 2, 0)
    liked[1] = 2
    played = generator.integers(3, size=len(who))
    log = {"User": [ids[at] for at in who], "x": generator.random(len(who)), "propensity": 1 / 3}
    return log | {"action": np.take(ARMS, played), "reward": 1.0 * (played == liked[who])}


def all_bytes(root):
    found = b""
    for path in (path for path in root.rglob("*") if path.is_file()):
        found += path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                found += b"".join(map(archive.read, archive.namelist()))
    return found


@pytest.mark.parametrize("ids", [[f"u{n}" for n in range(60)], list(range(2**53, 2**53 + 60))])
def test_its_own_effect_goes_and_those_of_others_stay(ids):
    bandit = Bandit(ARMS, unit="user", seed=0)
    bandit.learn(favourites(ids))

    def best(unit):
        return bandit.decide({"User": unit, "x": 0.5}, greedy=True)["action"]

    assert [best(ids[0]), best(ids[1])] == ["c", "c"]
    bandit.forget(ids[0])
    assert [best(ids[0]), best(ids[1])] == ["a", "c"]
    stranger = bandit.scores({"User": "nobody", "x": 0.5})
    assert bandit.scores({"User": ids[0], "x": 0.5}) == stranger
    trees = learner_of(bandit).mixture.models[3]
    assert len(trees.stored_rows().arm) == 59 * 30


@pytest.mark.parametrize("rows_each", [3, 120])
def test_its_id_goes_from_memory_and_from_every_checkpoint(tmp_path, rows_each):
    ids = [f"person{letter}" for letter in "abcdefghij"]
    bandit = Bandit(ARMS, unit="User", seed=0)
    bandit.learn(favourites(ids, rows_each))
    for _ in range(2):
        for unit in ids[:2] * 2:
            bandit.learn(bandit.decide({"User": unit, "x": 0.5}) | {"reward": 2})
        bandit.save(tmp_path, export=False)
    assert b"persona" in all_bytes(tmp_path)
    assert b"persona" not in (tmp_path / "report.html").read_bytes()
    bandit = mixture_agents.load(tmp_path)
    bandit.learn(bandit.decide({"User": "persona", "x": 0.5}) | {"reward": 1})
    bandit.forget("PersonA ")
    bandit.save(tmp_path, export=False)
    for stored in (all_bytes(tmp_path), pickle.dumps(bandit)):
        assert b"persona" not in stored
        assert b"personb" in stored
    assert mixture_agents.load(tmp_path).learn(favourites(ids))["rows_learnt"] == 300


def test_rewards_are_still_corrected_afterwards():
    bandit = Bandit(["a", "b"], unit="user", seed=0)
    log = bandit.decide({"user": ["gone", "kept"] * 20})
    bandit.learn(log | {"reward": 0})
    bandit.forget("gone")
    bandit.learn({name: values[1:2] for name, values in log.items()} | {"reward": 5})
    assert learner_of(bandit).window.reward.tolist() == [5] + [0] * 19


@pytest.mark.slow
@pytest.mark.parametrize("ids", [[f"person{n}x" for n in range(8)], list(range(70_001, 70_009))])
def test_a_column_that_is_named_only_later_loses_the_id_too(tmp_path, ids):
    bandit = Bandit(ARMS, seed=0)
    bandit.learn(favourites(ids, 150))
    bandit.save(tmp_path, export=False)
    mixture_agents.train(root_dir=tmp_path, resume=True, unit="user")
    bandit = mixture_agents.load(tmp_path)
    bandit.forget(ids[1])
    values = [feature.value for feature in learner_of(bandit).features.encoding.features]
    assert ids[1] not in values
    assert ids[2] in values
    bandit.save(tmp_path)
    assert bandit.decide({"User": ids[4], "x": 0.5}, greedy=True)["action"] == "c"


def test_what_cannot_be_meant_is_refused(caplog):
    with pytest.raises(ValueError, match="unit="):
        Bandit(ARMS).forget("u1")
    with pytest.raises(ValueError, match="text or a number"):
        Bandit(ARMS, unit="user").forget(None)
    with pytest.raises(ValueError, match="column of the context"):
        Bandit(ARMS, unit="reward")
    Bandit(ARMS, unit="usr").learn(favourites(range(40)))
    assert "no column 'usr'" in caplog.text


def test_saving_says_that_a_service_still_has_the_unit(tmp_path, caplog):
    bandit = Bandit(["a", "b"], unit="user", seed=0)
    bandit.save(tmp_path, export=False)
    (tmp_path / "serving").mkdir()
    bandit.forget("gone")
    bandit.save(tmp_path, export=False)
    assert "DELETE /v1/units/ID" in caplog.text
