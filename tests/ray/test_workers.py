import json
import os
import re
import signal
import sys

import pytest

from tests import offline
from tests.ray.sessions import TRAIN, finished, started, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Reads /proc.")]
SCENE = [sys.executable, "-m", "tests.ray.scenes"]


def read(path):
    return json.loads(path.read_text())


def test_workers_are_replaced_listen_on_loopback_and_die_with_a_killed_run(tmp_path):
    status, output = finished(tmp_path, *SCENE, "failures")
    assert status == -signal.SIGKILL, output
    seen = read(tmp_path / "seen.json")
    assert [size for size, _ in seen["after"]] == [2, 3]
    assert [a == b for a, b in zip(seen["before"], seen["after"], strict=True)] == [False, True]
    assert seen["log"][:2] == ["Warning: replacing worker 0, which failed: its process died."] * 2
    assert [*seen["children"], seen["task's children"]["a"]] == [[-signal.SIGTERM] * 2] * 3
    assert seen["clipped"] == [10**6, 10**6]
    assert seen["gpus"] == ["-1", "-1"]
    own_error = r"ConnectionError: no licence \(.*scenes.py, line \d+\)"
    assert re.fullmatch(f"Worker 1 keeps failing: {own_error}", seen["error"])
    if offline.is_possible():  # Else other programs' sockets are listed too.
        assert {address[-8:] for address in seen["listening"]} == {"0100007F"}


@pytest.mark.skipif(not offline.is_possible(), reason="Needs namespaces.")
def test_two_nodes_with_no_shared_folder_and_a_worker_killed(tmp_path):
    fuse = tmp_path / "fuse"
    fuse.touch()
    words = ["--gin_file=ppo.gin", "--env=benchmarks.simulators:DyingCartPole-v0", "--steps=8192"]
    words += [f"--gin_param=GymnasiumEnvironment.make_arguments={{'fuse': '{fuse}'}}"]
    status, output = finished(tmp_path, *SCENE, "two_nodes", TRAIN, "--workers=2", *words)
    assert (status, output.count("replacing worker")) == (0, 1), output
    assert len(set(read(tmp_path / "nodes.json"))) == 2
    summary = read(tmp_path / "run" / "summary.json")
    assert summary["updates"] == {"actor": 4, "critic": 4}
    assert 8192 <= summary["environment_steps"] < 8192 + 16
    assert summary["eval_return"] > 100  # Untrained, it is about 10.


def test_train_takes_seeds_and_leaves_the_process_as_it_was(tmp_path):
    status, output = finished(tmp_path, *SCENE, "library")
    assert status == 0, output
    seen = read(tmp_path / "seen.json")
    assert seen["seeds"] == {
        name: read(tmp_path / "seeds" / name / "summary.json") for name in ("seed_4", "seed_7")
    }
    assert seen["changed"] == []


def test_seeds_stop_on_a_signal_to_the_group_and_resume(tmp_path):
    (tmp_path / "count.gin").write_text(
        "import tests.multi_component.harness.counting\n"
        "RunSettings.experiment = @CountingExperiment\n"
    )
    words = [TRAIN, "--root_dir=runs", "--gin_file=count.gin", "--seeds=4,7"]
    roots = [tmp_path / "runs" / f"seed_{seed}" for seed in (4, 7)][: len(os.sched_getaffinity(0))]
    with started(tmp_path, *words, "--steps=1000000000") as process:
        logs = [root / "metrics.jsonl" for root in roots]
        wait_until(lambda: process.poll() or all(p.exists() and p.stat().st_size for p in logs))
        os.killpg(process.pid, signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM, (tmp_path / "output").read_text()
    stopped = [read(root / "summary.json")["environment_steps"] for root in roots]

    status, output = finished(tmp_path, *words)
    assert (status, "already holds a run" in output) == (1, True)
    status, output = finished(tmp_path, *words, "--resume", f"--steps={max(stopped) + 40}")
    assert status == 0, output
    for root in roots:
        assert read(root / "summary.json")["horizon"] == 10**9  # It did not start again.
        assert read(root / "summary.json")["updates"] == {"a": max(stopped) + 40}
        assert f"RunSettings.seed = {root.name[-1]}\n" in (root / "config.gin").read_text()
