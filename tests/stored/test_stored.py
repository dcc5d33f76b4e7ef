"""Runs that earlier releases stored are judged, compared and resumed."""

import tarfile
from pathlib import Path

import gin
import pytest
import tensorflow as tf

from multi_component.harness import checkpoints, commands, comparison, loop, metrics, storage
from multi_component.harness.run_directory import FORMAT_VERSION, RunDirectory

SCORES = {"table": "mean_reward", "log": "estimates", "sac": "eval_return", "self_play": "score"}


def learner_values(folder):
    """Whatever their names, so that a migration may change those."""
    reader = tf.train.load_checkpoint(str(checkpoints.newest_first(folder)[0] / "state"))
    names = [name for name in reader.get_variable_to_shape_map() if name.startswith("learner/")]
    return sorted(reader.get_tensor(name).tobytes() for name in names)


@pytest.mark.parametrize("kind", SCORES)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_opens_whole(version, kind, tmp_path, monkeypatch, capsys):
    with tarfile.open(Path(__file__).with_name(f"format_{version}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    run = RunDirectory(kind)
    before, rows = storage.read_json(run.summary), metrics.read_rows(run)
    assert SCORES[kind] in commands.judge(run, [], {}, episodes=None if kind == "log" else 2)
    assert "<svg" in comparison.render([run])

    def checked_loop(run, experiment, *rest, run_loop=loop.run_loop):
        checkpoints.save(tmp_path / "restored", experiment, {})
        assert learner_values(tmp_path / "restored") == learner_values(run.checkpoints) != []
        return run_loop(run, experiment, *rest)

    monkeypatch.setattr(loop, "run_loop", checked_loop)
    gin.clear_config()
    step = before[metrics.STEP]
    after = commands.train(run, [], flags={"RunSettings.steps": step + 512}, resume=True)
    assert f"at step {step:,}." in capsys.readouterr().err
    assert after[metrics.STEP] >= step + 512
    assert all(after["updates"][name] >= count for name, count in before["updates"].items())
    assert after["updates"] != before["updates"]
    assert metrics.read_rows(run)[: len(rows) - 1] == rows[:-1]
