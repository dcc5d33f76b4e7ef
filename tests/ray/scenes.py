"""What the tests play out under Ray: python -m tests.ray.scenes NAME."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path
from unittest import mock

import numpy as np

from multi_component.errors import UserError
from multi_component.harness import cluster
from multi_component.harness.interrupts import StopRequest


def terminated_children():
    """The exit statuses of a program and of a fork, each started as a simulator might."""
    started = multiprocessing.Event()
    fork = multiprocessing.Process(target=lambda: (started.set(), time.sleep(20)))
    fork.start()
    started.wait()
    program = subprocess.Popen(["sleep", "20"])
    fork.terminate()
    program.terminate()
    fork.join()
    return [program.wait(), fork.exitcode]


def failures():
    class Share:
        def __init__(self, size):
            self.size = size

        def answer(self, fault=None):
            if fault == "fork and die" and not os.fork():
                Path("child").touch()
                while Path("child").exists():
                    time.sleep(0.1)
            if fault in ("die", "fork and die"):
                os.kill(os.getpid(), signal.SIGKILL)
            if fault:
                raise ConnectionError(fault)
            return self.size, os.getpid()

        def stop_children(self):
            for number in (signal.SIGINT, signal.SIGTERM):
                os.kill(os.getpid(), number)
            return terminated_children()

        def clip(self, action):
            by_socket = any(frame.name == "serve" for frame in traceback.extract_stack())
            return action.clip(0, 1, out=action).sum().item(), by_socket

    seen = {"said": []}
    with cluster.connected(None):
        from multi_component.harness import sweep
        from multi_component.harness.workers import Workers

        workers = Workers(Share, 5, 2, seen["said"].append)
        seen["before"] = workers.call("answer", [(), ()])
        seen["after"] = workers.call("answer", [("die",), ()], restart=lambda _: ("answer", ()))
        seen["children"] = workers.call("stop_children", [(), ()])
        seen["task's children"] = dict(sweep.run_all({"a": terminated_children}, StopRequest()))
        read_only = np.frombuffer(np.full(10**6, 2.0).tobytes())  # It overfills a socket.
        tempfile.tempdir = tempfile.mkdtemp("too_long_for_a_socket" * 6, dir=".")
        workers.call("answer", [("fork and die",), ()], restart=lambda _: ("answer", ()))
        seen["clipped"] = workers.call("clip", [(read_only,)] * 2)
        Path("child").unlink()
        try:
            workers.call("answer", [(), ("no licence",)])
        except UserError as error:
            seen["error"] = str(error)
        tables = [Path("/proc/net", name).read_text().splitlines()[1:] for name in ("tcp", "tcp6")]
        sockets = [line.split() for table in tables for line in table]
        seen["listening"] = [row[1].partition(":")[0] for row in sockets if row[3] == "0A"]
        Path("seen.json").write_text(json.dumps(seen))
        os.kill(os.getpid(), signal.SIGKILL)


def two_nodes():
    """The run's folder and the temporary one are in a mount that only the command itself has."""
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    import ray.cluster_utils

    with mock.patch("ray._private.node.Node.start_api_server"):
        nodes = ray.cluster_utils.Cluster(enable_token_auth=False)
        for _ in range(2):
            nodes.add_node(num_cpus=1, include_dashboard=False)
    try:
        Path("private").mkdir()
        script = 'mount -t tmpfs none private && TMPDIR=$PWD/private "$@" && cp -r private/run .'
        where = ["--root_dir=private/run", f"--ray_address={nodes.address}"]
        subprocess.run(["unshare", "-m", "sh", "-c", script, "", *sys.argv[2:], *where], check=True)
        ray.init(nodes.address)
        actors = ray._private.state.actors().values()
        Path("nodes.json").write_text(json.dumps([a["Address"]["NodeID"] for a in actors]))
    finally:
        ray.shutdown()
        nodes.shutdown()


if __name__ == "__main__":
    {"failures": failures, "two_nodes": two_nodes}[sys.argv[1]]()
