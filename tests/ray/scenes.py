"""What the tests play out under Ray: python -m tests.ray.scenes NAME."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from mixture_agents import train
from multi_component.errors import UserError
from multi_component.harness import cluster, devices, loopback
from multi_component.harness.interrupts import StopRequest
from tests.process_state import process_state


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
            if fault == "fork and die":
                Path("child").touch()
            if fault == "fork and die" and not os.fork():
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
            return action.clip(0, 1, out=action).sum().item()

        def visible_gpus(self):
            return os.environ.get("CUDA_VISIBLE_DEVICES")

    seen = {"log": []}
    with cluster.connected(None):
        from multi_component.harness import sweep
        from multi_component.harness.workers import Workers

        devices.hide_gpus()  # After Ray has started, as on a cluster that is already running.
        workers = Workers(Share, 5, 2, seen["log"].append)
        seen["gpus"] = workers.call("visible_gpus", [(), ()])
        seen["before"] = workers.call("answer", [(), ()])
        seen["after"] = workers.call("answer", [("die",), ()], restart=lambda _: ("answer", ()))
        seen["children"] = workers.call("stop_children", [(), ()])
        seen["task's children"] = dict(sweep.run_all({"a": terminated_children}, StopRequest()))
        read_only = np.frombuffer(np.full(10**6, 2.0).tobytes())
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
    with loopback.only():
        import ray.cluster_utils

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


def library():
    """`train` with seeds, from a thread, and what it leaves in the process."""
    before = process_state()
    counting = ["import tests.multi_component.harness.counting"]
    counting += ["RunSettings.experiment = @CountingExperiment"]
    with ThreadPoolExecutor() as thread:
        flags = {"seeds": [4, 7], "gin_file": "dqn.gin", "gin_param": counting, "steps": 8}
        seen = {"seeds": thread.submit(train, "seeds", **flags).result()}
    seen["changed"] = [name for name, value in process_state().items() if value != before[name]]
    Path("seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    {"failures": failures, "two_nodes": two_nodes, "library": library}[sys.argv[1]]()
