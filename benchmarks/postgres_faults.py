"""Kills servers, freezes the learner and restarts PostgreSQL, under load through nginx.

python -m benchmarks.postgres_faults [--faults 100]

Callers send a reward again until it is acknowledged, and give earlier decisions further events. In
the end the log must have each acknowledged decision with its total, and the checkpoint must have
learnt each stored decision once, with that total.
"""

import argparse
import asyncio
import collections
import itertools
import json
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.fleet import SERVE, Fleet
from benchmarks.serving import Client, Clients, RefusedError, rows_of
from benchmarks.serving_kills import learnt_rewards, logged_rewards
from benchmarks.tools import traffic as simulator
from tests.mixture_agents.serving.cluster import Cluster

CALLERS, PAUSE_SECONDS = 8, 0.1
FAULTS = "kill the learner", "kill another", "freeze the learner", "restart", "crash"


class Callers:
    def __init__(self, port, traffic):
        self.port, self.draw, self.is_over = port, random.Random(0), False
        self.contexts = itertools.cycle(rows_of(traffic.contexts(5000, np.random.default_rng(0))))
        self.ids, self.events, self.refusals = [], {}, collections.defaultdict(list)

    async def call(self):
        client = [await Client.to(self.port)]
        while not self.is_over:
            decision = await self._send(client, "/v1/decide", {"context": next(self.contexts)})
            self.ids.append(name := decision["decision_id"])
            self.events[name] = {}
            await asyncio.sleep(self.draw.uniform(0, 2 * PAUSE_SECONDS))
            later = self.draw.choice(self.ids[-2000:]), f"order {name}", self.draw.choice([2, -1])
            for own, event, reward in ((name, None, int(self.draw.random() < 0.3)), later):
                body = {"decision_id": own, "event_id": event, "reward": reward}
                await self._send(client, "/v1/reward", body)
                self.events[own][event] = reward

    async def _send(self, client, path, body):
        while True:
            started = time.monotonic()
            try:
                return await client[0].call(path, body)
            except RefusedError as refusal:
                if refusal.args[0] < 502:
                    raise
                self.refusals[refusal.args[0]].append(time.monotonic() - started)
            except (ConnectionError, asyncio.IncompleteReadError):
                client[0] = await Client.to(self.port)
            await asyncio.sleep(0.1)


def learning_among(fleet, ports):
    """Waits until one of those servers is the learner, and has published rows that are new."""
    first, turns = None, itertools.cycle(ports)
    while True:
        port = next(turns)
        if (status := fleet.status(port)) and status["learns"] and not status["faults"]:
            first = first or status["decisions"]
            if int(status["policy_version"][1:].partition("-")[0]) > first:
                return port
        time.sleep(0.05)


def cause_faults(cluster, fleet, count):
    """Returns, for each kind, the seconds until new rows were learnt and served again."""
    draw, seconds = random.Random(0), collections.defaultdict(list)
    for fault in draw.sample((FAULTS * count)[:count], count):
        while None in map(fleet.status, fleet.ports):
            time.sleep(0.1)
        learner = learning_among(fleet, fleet.ports)
        time.sleep(draw.uniform(0, 1))
        others = [port for port in fleet.ports if port != learner]
        port = draw.choice(others) if fault == "kill another" else learner
        if fault in ("restart", "crash"):
            cluster.stop("fast" if fault == "restart" else "immediate")
            time.sleep(draw.uniform(0, 3))
            cluster.start()
        else:
            fleet.servers[port].send_signal(signal.SIGSTOP if "freeze" in fault else signal.SIGKILL)
        started = time.monotonic()
        learning_among(fleet, others if "learner" in fault else fleet.ports)
        seconds[fault].append(time.monotonic() - started)
        if "freeze" in fault:
            fleet.servers[port].send_signal(signal.SIGCONT)
        elif "kill" in fault:
            fleet.servers[port].wait()
            fleet.start(port)
    return seconds


async def under_load(cluster, fleet, callers, count):
    calls = asyncio.gather(*(callers.call() for _ in range(CALLERS)))
    faults = asyncio.create_task(asyncio.to_thread(cause_faults, cluster, fleet, count))
    await asyncio.wait([calls, faults], return_when=asyncio.FIRST_COMPLETED)
    callers.is_over = True
    await calls
    return await faults


def main(cluster, folder, count):
    traffic = simulator.Clicks(0)
    command = [*SERVE, f"--store={cluster.url()}", f"--arms={','.join(traffic.arms[:5])}"]
    with Fleet(folder / "fleet", command) as fleet:
        callers = Callers(fleet.port, traffic)
        seconds = asyncio.run(under_load(cluster, fleet, callers, count))
        while None in map(fleet.status, fleet.ports):
            time.sleep(0.1)
        status = Clients(fleet.ports[0]).wait_until_learnt()
        for server in fleet.servers.values():
            server.terminate()
        ends = [server.wait() for server in fleet.servers.values()]
    for flag in (f"--write_log={folder}/log.jsonl", f"--write_run={folder}/run"):
        subprocess.run([*command, flag], check=True)
    stored = logged_rewards(folder / "log.jsonl")
    totals = {name: sum(events.values()) for name, events in callers.events.items()}
    learnt = learnt_rewards(folder / "run", list(stored))
    summary = json.loads((folder / "run" / "summary.json").read_text())
    steps = summary["environment_steps"]
    for fault, own in seconds.items():
        print(f"{fault}, {len(own)} times: median {np.median(own):.1f} s, most {max(own):.1f} s.")
    for code, own in callers.refusals.items():
        print(
            f"{len(own):,} of {code}: median {1e3 * np.median(own):.0f} ms, most {max(own):.1f} s."
        )
    print(
        f"Of {len(totals):,} acknowledged decisions with "
        f"{sum(map(len, callers.events.values())):,} rewards, "
        f"{len(totals.items() - stored.items())} are lost or have another total.\n"
        f"Of {len(stored):,} stored, with a sum of {sum(stored.values()):,.0f}, "
        f"{len(stored.items() - learnt.items())} are not learnt with their totals.\n"
        f"The run has learnt {steps:,} rows, with a sum of {steps * summary['mean_reward']:,.0f}.\n"
        f"The servers' statuses were {ends}, and their counts {status}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    given = parser.parse_args()
    with Cluster(fsync="on") as started, tempfile.TemporaryDirectory() as scratch:
        main(started, Path(scratch), given.faults)
