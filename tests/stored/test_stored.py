"""Runs that earlier releases stored are judged, compared and resumed."""

import tarfile
from pathlib import Path

import gin
import pytest

from multi_component.harness import commands, comparison, metrics, storage
from multi_component.harness.run_directory import FORMAT_VERSION, RunDirectory

SCORES = {"table": "mean_reward", "log": "estimates", "sac": "eval_return", "self_play": "score"}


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

    gin.clear_config()
    step = before[metrics.STEP]
    after = commands.train(run, [], flags={"RunSettings.steps": step + 512}, resume=True)
    assert f"at step {step:,}." in capsys.readouterr().err
    assert after[metrics.STEP] >= step + 512
    assert all(after["updates"][name] >= count for name, count in before["updates"].items())
    assert metrics.read_rows(run)[: len(rows) - 1] == rows[:-1]
