"""A run meets a full disk, a move, or a crash between two renames."""

import errno
import json
import os
import signal
import subprocess
import sys
import time

import pytest

from multi_component.harness import storage
from multi_component.harness.run_directory import RunDirectory
from tests import offline
from tests.multi_component.harness.counting import CountingExperiment
from tests.multi_component.harness.test_commands import rows, train

FILL_THE_DISK = """
import json, os, pathlib, subprocess, sys
from multi_component.errors import UserError
from tests.multi_component.harness.test_commands import rows, train

disk, errors = pathlib.Path(sys.argv[1]), []
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
train(disk / "run", 20)
for pages in range(0, 24, 4):
    free = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes((free.f_bavail - pages) * free.f_bsize))
    try:
        train(disk / "run", 60 + 10 * pages, resume=True)
    except UserError as error:
        errors.append(str(error))
    (disk / "filler").unlink()
train(disk / "run", 400, resume=True)
print(json.dumps([errors, rows(disk / "run")]))
"""


@pytest.mark.slow
@pytest.mark.skipif(not offline.is_possible(), reason="Needs namespaces.")
def test_a_full_disk_is_explained_and_loses_nothing(tmp_path):
    words = ["unshare", "-rm", sys.executable, "-c", FILL_THE_DISK, tmp_path]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    errors, kept = json.loads(done.stdout)
    assert errors[0].endswith("on device). Make room, and --resume goes on from step 20.")
    assert all("is full" in line for line in errors)
    train(tmp_path / "whole", 400)
    assert kept == rows(tmp_path / "whole")


def test_other_failures_are_not_called_a_full_disk(tmp_path, mocker):
    mocker.patch.object(storage, "_flush", side_effect=OSError(errno.EIO, os.strerror(errno.EIO)))
    with pytest.raises(OSError, match="Input/output"):
        train(tmp_path, 20)


def test_init_from_survives_a_crash_before_the_first_save(tmp_path):
    train(tmp_path / "first", 20)
    with pytest.raises(ValueError, match="broken"):
        train(tmp_path / "second", 20, init_from=tmp_path / "first", fail_at=9)
    assert train(tmp_path / "second", 20, resume=True, fail_at=None)["updates"] == {"a": 40}


def test_a_signal_does_not_wait_for_an_evaluation(tmp_path, mocker):
    def endless(_):
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(600)

    mocker.patch.object(CountingExperiment, "evaluate", endless)
    summary = train(tmp_path, 100, "RunSettings.eval_every_steps = 12")
    assert (summary["stopped_by"], "score" in summary) == ("SIGTERM", False)
    assert (tmp_path / "policy" / "steps").read_text() == "12"


def test_a_mistyped_scope_is_refused(tmp_path):
    with pytest.raises(ValueError, match="Nothing uses the gin scope 'actr'"):
        train(tmp_path / "run", 20, "actr/CountingExperiment.batch = 2")
    assert list(tmp_path.iterdir()) == []
    scoped = [
        "RunSettings.experiment = @own/CountingExperiment",
        "own/CountingExperiment.batch = 7",
    ]
    assert train(tmp_path, 20, *scoped)["environment_steps"] == 21


@pytest.mark.parametrize("name", ["moved", "run *?", "é ü"])
def test_a_moved_run_resumes(tmp_path, name):
    train(tmp_path / "first", 20)
    (tmp_path / "first").rename(tmp_path / name)
    assert train(tmp_path / name, 40, resume=True)["updates"] == {"a": 40}
    assert [row["environment_steps"] for row in rows(tmp_path / name)] == [12, 20, 32, 40]


@pytest.mark.skipif(sys.platform != "linux", reason="Needs renameat2.")
def test_an_export_is_replaced_in_one_step(tmp_path, mocker):
    train(tmp_path, 20)
    mocker.patch("pathlib.Path.rename", side_effect=AssertionError)
    train(tmp_path, 40, resume=True)
    assert (tmp_path / "policy" / "steps").read_text() == "40"


def test_without_an_exchange_a_resume_puts_the_export_back(tmp_path, mocker):
    mocker.patch.object(storage, "_exchange", return_value=False)
    train(tmp_path, 20)
    train(tmp_path, 40, resume=True)
    (tmp_path / "policy").rename(tmp_path / storage.REPLACED.format("policy"))
    with RunDirectory(tmp_path).held(reuse=True):
        assert (tmp_path / "policy" / "steps").read_text() == "40"
