"""`--force` leaves the old run or the new one, whatever stops it."""

import contextlib
import errno
import json
import os
import shutil
import subprocess
import sys

import pytest

from multi_component.errors import UserError
from multi_component.harness import storage
from multi_component.harness.run_directory import RunDirectory
from tests import offline
from tests.multi_component.harness.counting import CountingExperiment
from tests.multi_component.harness.test_commands import train

FILL_THE_DISK = """
import json, os, pathlib, subprocess, sys
from multi_component.errors import UserError
from tests.multi_component.harness.test_commands import train
from tests.multi_component.harness.test_replacement import contents

disk, errors = pathlib.Path(sys.argv[1]), []
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
train(disk / "run", 20)
old = contents(disk / "run")
for pages in range(100):
    free = os.statvfs(disk)
    (disk / "filler").write_bytes(bytes((free.f_bavail - pages) * free.f_bsize))
    try:
        train(disk / "run", 8, force=True)
        break
    except UserError as error:
        errors.append(str(error))
        assert contents(disk / "run") == old
    (disk / "filler").unlink()
print(json.dumps([errors, (disk / "run" / "policy" / "steps").read_text()]))
"""


def contents(root, hidden=True):
    paths = {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}
    kept = [name for name in paths if name != ".run.lock" and (hidden or name[0] != ".")]
    return {name: paths[name].read_bytes() for name in kept}


def with_a_best_policy(root):
    record = RunDirectory(root).best_record
    record.parent.mkdir(parents=True)
    record.write_text("{}")


@contextlib.contextmanager
def copied_at_each_change(root, copies, mocker):
    """Each copy is what a kill just before a rename or a deletion would have left."""

    def copying(change):
        def call(*args, **options):
            if contents(root) != (contents(copies[-1]) if copies else None):
                copies.append(shutil.copytree(root, root.with_name(f"killed_{len(copies)}")))
            return change(*args, **options)

        return call

    changes = [(storage, "_exchange"), *((os, name) for name in ("rename", "replace", "unlink"))]
    with contextlib.ExitStack() as stack:
        for owner, name in changes:
            patch = mocker.mock_module.patch.object(owner, name, copying(getattr(owner, name)))
            stack.enter_context(patch)
        yield


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_any_moment_leaves_one_whole_run_and_the_users_files(
    tmp_path, mocker, can_exchange
):
    root, copies = tmp_path / "run", []
    if not can_exchange:
        mocker.patch.object(storage, "_exchange", return_value=False)
    train(root, 48)
    with_a_best_policy(root)
    (root / "serving").mkdir()
    for name in ("notes.txt", "serving/decisions"):
        (root / name).write_text("mine")
    old = contents(root)
    with copied_at_each_change(root, copies, mocker):
        train(root, 8, force=True)
    new = contents(root)
    assert new["policy/steps"] == b"8" and not any(name.startswith("best") for name in new)
    assert new["notes.txt"] == new["serving/decisions"] == b"mine"
    assert not any("/." in f"/{name}" for name in new)
    assert b"<title>run" in new["report.html"]
    horizons = []
    for copy in copies:
        if can_exchange and sys.platform == "linux":  # For those who read only the SavedModel.
            assert (copy / "policy" / "steps").read_text() in ("48", "8")
        horizons.append(RunDirectory(copy).metadata()["horizon"])
        assert contents(copy, hidden=False) == {48: old, 8: new}[horizons[-1]]
    assert horizons == sorted(horizons, reverse=True) and min(map(horizons.count, (48, 8))) > 8
    for index in (horizons.index(8) - 1, horizons.index(8)):
        assert train(copies[index], 60, resume=True)["horizon"] == horizons[index]
        assert [path.name for path in copies[index].glob(".*replacement*")] == []


def test_a_failure_before_the_first_save_changes_nothing(tmp_path):
    train(tmp_path, 48)
    old = contents(tmp_path)
    with pytest.raises(ValueError, match="broken"):
        train(tmp_path, 60, force=True, init_from=tmp_path, fail_at=12)
    assert contents(tmp_path) == old


def test_a_resume_goes_on_with_a_replacement_that_had_saved(tmp_path, capsys):
    train(tmp_path, 8)
    old = contents(tmp_path)
    with pytest.raises(ValueError, match="broken"):
        train(tmp_path, 60, force=True, fail_at=50, name="b")
    assert contents(tmp_path, hidden=False) == old
    summary = train(tmp_path, 60, resume=True, fail_at=None)
    assert (summary["horizon"], summary["updates"]) == (60, {"b": 60})
    assert "at step 40." in capsys.readouterr().err
    assert (tmp_path / "policy" / "steps").read_text() == "60"
    assert not (tmp_path / ".replacement").exists()


def test_a_full_disk_names_the_step_of_a_replacement_that_had_saved(tmp_path, mocker):
    train(tmp_path, 8)
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    mocker.patch.object(CountingExperiment, "export", side_effect=full)
    with pytest.raises(UserError, match="--resume goes on from step 32"):
        train(tmp_path, 32, force=True)
    assert (tmp_path / "policy" / "steps").read_text() == "8"


def test_a_best_policy_of_the_users_own_stays(tmp_path):
    train(tmp_path, 8)
    (tmp_path / "best_policy").mkdir()
    (tmp_path / "best_policy" / "mine").write_text("mine")
    run = RunDirectory(tmp_path)
    with run.held(reuse=True), run.begun({}) as new:
        assert new.has_users_best
    assert (tmp_path / "best_policy" / "mine").read_text() == "mine"


@pytest.mark.slow
@pytest.mark.skipif(not offline.is_possible(), reason="Needs namespaces.")
def test_a_disk_that_fills_at_any_point_leaves_the_old_run(tmp_path):
    words = ["unshare", "-rm", sys.executable, "-c", FILL_THE_DISK, tmp_path]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    errors, steps = json.loads(done.stdout)
    assert len(errors) > 5 and all("The old run is as it was" in line for line in errors)
    assert steps == "8"
