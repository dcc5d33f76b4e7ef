"""What a save leaves on disk. One that fails loses nothing, and can be tried again."""

import errno
import json
import os
import shutil

import numpy as np
import pytest

import mixture_agents
from mixture_agents import Bandit
from mixture_agents.bandits import bandit as bandit_module
from multi_component.harness import commands, export
from multi_component.harness.run_directory import RunDirectory
from tests.mixture_agents.bandits import worlds
from tests.mixture_agents.bandits.test_copies import play
from tests.multi_component.harness.test_replacement import contents
from tests.stored import make_bandits


@pytest.mark.slow
def test_a_full_disk_leaves_a_run_that_opens(tmp_path, mocker):
    def full_disk():
        error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return mocker.mock_module.patch.object(export.PolicySaver, "save", side_effect=error)

    old, new = Bandit(["a", "b"]), Bandit([1, 2])
    with full_disk(), pytest.raises(OSError, match="No space"):
        old.save(tmp_path)
    old.save(tmp_path)  # The checkpoint that it left is its own.
    before = contents(tmp_path)
    with full_disk(), pytest.raises(ValueError, match="The old run is as it was"):
        new.save(tmp_path, force=True)
    assert contents(tmp_path) == before
    new.save(tmp_path, force=True)
    assert mixture_agents.load(tmp_path).arms == [1, 2]


@pytest.mark.slow
def test_a_save_with_no_export_leaves_no_earlier_one(tmp_path):
    bandit = worlds.taught()
    bandit.save(tmp_path, export=False)
    assert not (tmp_path / "policy").exists()
    bandit.save(tmp_path)
    assert (tmp_path / "policy" / "saved_model.pb").exists()
    shutil.copytree(tmp_path, other := tmp_path / "other")
    bandit.learn(worlds.uniform_log(10, 1))
    bandit.save(tmp_path, export=False)
    Bandit([1, 2]).save(other, force=True, export=False)
    assert [path for path in tmp_path.rglob("*") if "policy" in path.name] == []
    assert repr(mixture_agents.load(tmp_path)) == repr(bandit)


def test_rows_that_wait_for_a_batch_are_saved_and_wait_on(tmp_path):
    bandit, log = worlds.taught(), tmp_path / "log.jsonl"
    early = play(bandit, 5)
    bandit.save(root := tmp_path / "run", export=False)
    loaded = mixture_agents.load(root)
    assert worlds.without_ids(play(loaded, 60, 2)) == worlds.without_ids(play(bandit, 60, 2))
    log.write_text("".join(json.dumps(row) + "\n" for row in early))
    scores = commands.evaluate(RunDirectory(root), [], {"RunProblem.log": str(log)}, None)
    assert scores == mixture_agents.load(root).evaluate(log)
    assert scores["rows_trained_on"] == 5


@pytest.mark.slow
def test_one_that_is_saved_and_loaded_each_day_goes_on_as_if_unbroken(tmp_path):
    """It has tokens, late rewards, an outlier, a new column, and at last unknown candidates."""
    bandits, due = [Bandit(make_bandits.ARMS, seed=0, unit="user") for _ in "12"], []
    for day in range(5):
        more = {2: {"shop": "north"}, 4: {"candidates": ["hat", "new"]}}.get(day, {})
        rows = [row | more for row in make_bandits.members(300, seed=day)]
        shown, again = (worlds.without_ids(each.decide(rows)) for each in bandits)
        assert shown == again
        shown = [row | {"decision_id": f"order-{day}-{n}"} for n, row in enumerate(shown)]
        counts = [each.learn(due + [row | {"reward": 0} for row in shown]) for each in bandits]
        assert counts[0] == counts[1]
        assert bool(counts[0]["rows_corrected"]) == (day > 0)
        due = list(map(make_bandits.bought, shown))
        due[0]["reward"] = 1e6
        bandit_module.save(bandits[1], tmp_path, force=False, export=False, is_whole=False)
        bandits[1] = mixture_agents.load(tmp_path)
    assert bandits[0].scores(rows) == bandits[1].scores(rows)


def test_a_run_on_disk_holds_no_pickle(tmp_path):
    worlds.taught().save(tmp_path, export=False)
    [saved] = tmp_path.glob("checkpoints/*")
    assert sorted(path.name for path in saved.iterdir()) == ["notes.json", "state.npz"]
    with np.load(saved / "state.npz", allow_pickle=False) as arrays:
        assert all(values.dtype != object for values in arrays.values())


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: b"", bytes.swapcase])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, tmp_path, caplog):
    bandit = Bandit(worlds.ARMS, seed=0)
    for seed in range(2):
        bandit.learn(worlds.uniform_log(50, seed))
        bandit_module.save(bandit, tmp_path, force=False, export=False, is_whole=False)
    newest = max(tmp_path.glob("checkpoints/*/state.npz"))
    newest.write_bytes(damage(newest.read_bytes()))
    assert "with 50 rows" in repr(mixture_agents.load(tmp_path))
    assert "is damaged" in caplog.text
