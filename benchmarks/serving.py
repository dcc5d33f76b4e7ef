"""mixture-serve on loopback: its speed, kills under load, and drifting traffic through HTTP.

python -m benchmarks.serving speed|kills|drift
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.tools import traffic as simulator

CLIENTS, TURN_SECONDS = 16, 5
SERVE = [sys.executable, "-m", "mixture_agents.bin.serve", "--port=0"]


class Client:
    """HTTP by hand, so that the clients take little of the CPU that the server is measured on."""

    @classmethod
    async def to(cls, port):
        client = cls()
        client.reader, client.writer = await asyncio.open_connection("127.0.0.1", port)
        return client

    async def call(self, path, value=None):
        body = b"" if value is None else json.dumps(value).encode()
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        self.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        head = await self.reader.readuntil(b"\r\n\r\n")
        body = await self.reader.readexactly(int(head.split(b"Length: ")[1].split()[0]))
        assert head.split()[1] == b"200", body
        return json.loads(body)


@contextlib.contextmanager
def started(*command):
    """Yields the process and its port, and stops it with SIGTERM."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = next(line for line in server.stdout if "http://" in line)
            yield server, int(line.rpartition(":")[2])
        finally:
            server.terminate()


def bare_server(folder):
    """The same HTTP library and the same store, with a commit for each request, and no model."""
    from aiohttp import web

    from mixture_agents.bandits.acting.ids import DecisionIds
    from mixture_agents.serving.store import Request, Store

    store, ids = Store(Path(folder), 1e9), DecisionIds()
    fixed = {"action": "offer_0", "propensity": 1, "mixture_agent_id": 0, "policy_version": "v0"}

    async def decide(request):
        context, decision = (await request.json())["context"], fixed | {"decision_id": ids.one()}
        with store.transaction():
            store.add([Request(context, [decision])], time.time(), 600)
        return web.json_response(decision)

    async def reward(request):
        given = await request.json()
        with store.transaction():
            store.join(given["decision_id"], given["reward"], time.time())
        return web.json_response(given | {"repeat": False})

    async def serve():
        application = web.Application()
        application.add_routes([web.post("/v1/decide", decide), web.post("/v1/reward", reward)])
        await (runner := web.AppRunner(application, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        print(f"http://127.0.0.1:{runner.addresses[0][1]}", flush=True)
        await asyncio.Event().wait()

    asyncio.run(serve())


def rows_of(contexts):
    columns = [values.tolist() for values in contexts.values()]
    return [dict(zip(contexts, cells, strict=True)) for cells in zip(*columns, strict=True)]


async def load(port, traffic, seconds, interrupt=None):
    """Each client decides and rewards in turn. Returns the latencies, and the rewards by id."""
    rng, latencies, acknowledged, is_over = np.random.default_rng(), [], {}, False
    contexts = traffic.contexts(20_000, rng)
    visitors = itertools.cycle(zip(rows_of(contexts), traffic.means(contexts, 0), strict=True))

    async def timed(client, *request):
        started = time.perf_counter()
        answer = await client.call(*request)
        latencies.append(time.perf_counter() - started)
        return answer

    async def visit():
        client = await Client.to(port)
        for context, means in itertools.takewhile(lambda _: not is_over, visitors):
            decision = await timed(client, "/v1/decide", {"context": context})
            reward = float(rng.random() < means[traffic.arms.index(decision["action"])])
            await timed(
                client, "/v1/reward", {"decision_id": decision["decision_id"], "reward": reward}
            )
            acknowledged[decision["decision_id"]] = reward

    clients = [asyncio.create_task(visit()) for _ in range(CLIENTS)]
    for failed in (await asyncio.wait(clients, timeout=seconds))[0]:
        failed.result()
    is_over = True  # An open decision would hold up all learning after it.
    if interrupt:
        interrupt()
    await asyncio.gather(*clients, return_exceptions=bool(interrupt))
    return latencies, acknowledged


async def status_of(port):
    return await (await Client.to(port)).call("/v1/status")


def cost_of(server):
    """Its processor time in seconds, and its peak memory in MB."""
    folder = Path(f"/proc/{server.pid}")
    ticks = sum(map(int, (folder / "stat").read_text().rpartition(")")[2].split()[11:13]))
    peak = int((folder / "status").read_text().partition("VmHWM:")[2].split()[0])
    return ticks / os.sysconf("SC_CLK_TCK"), peak * 1024 / 1e6


def speed(folder, given):
    """The two take turns of five seconds, so that other work on the machine slows both alike."""
    traffic = type("Wide", (simulator.Clicks,), {"arm_count": 30})(0)
    bare = f"from benchmarks import serving; serving.bare_server({folder!r})"
    commands = {
        "no model": [sys.executable, "-c", bare],
        "ours": [*SERVE, f"--root_dir={folder}/run", f"--arms={','.join(traffic.arms)}"],
    }
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(started(*own)) for name, own in commands.items()}
        before = {name: cost_of(server)[0] for name, (server, _) in servers.items()}
        latencies, turns = {name: [] for name in servers}, max(given.seconds // TURN_SECONDS, 1)
        for _, (name, (_, port)) in itertools.product(range(turns), servers.items()):
            latencies[name] += asyncio.run(load(port, traffic, TURN_SECONDS))[0]
        for name, own in latencies.items():
            (p50, p99), (cpu, peak) = 1e3 * np.quantile(own, [0.5, 0.99]), cost_of(servers[name][0])
            print(
                f"{name}: {len(own) / turns / TURN_SECONDS:,.0f} requests a second, "
                f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, "
                f"{1e6 * (cpu - before[name]) / len(own):.0f} µs of CPU each, {peak:.0f} MB"
            )
        status = asyncio.run(status_of(servers["ours"][1]))
        print(f"Learnt meanwhile: {status['rows_learnt']:,} of {status['decisions']:,} decisions")


def kills(folder, given):
    """The kills fall at random, in the trainer's start, its learning and its saves."""
    traffic, rng, acknowledged = simulator.Clicks(0), np.random.default_rng(0), {}
    command = [*SERVE, f"--root_dir={folder}/run", f"--arms={','.join(traffic.arms)}"]
    command += ["--save_every=1", "--reward_window=1", "--stop_within=600"]
    for _ in range(given.kills):
        with started(*command) as (server, port):
            acknowledged |= asyncio.run(load(port, traffic, rng.uniform(0.5, 20), server.kill))[1]
    with started(*command):
        time.sleep(2)
    subprocess.run([*command, f"--write_log={folder}/log.jsonl"], check=True)
    rows = list(map(json.loads, Path(folder, "log.jsonl").read_text().splitlines()))
    stored = {row["decision_id"]: row["reward"] for row in rows}
    summary = json.loads(Path(folder, "run/summary.json").read_text())
    steps = summary["environment_steps"]
    print(
        f"{given.kills} kills: {len(acknowledged):,} rewards acknowledged, of which "
        f"{len(acknowledged.items() - stored.items())} are lost. Stored: {len(rows):,} "
        f"decisions, with {sum(stored.values()):,.0f} clicks. Learnt: {steps:,} rows, with "
        f"{summary['mean_reward'] * steps:,.0f} clicks."
    )


class ThroughHttp:
    """A learner for `traffic.play`. If it `waits`, a round starts once the last one is learnt."""

    def __init__(self, port, arms, waits):
        self.waits, self.rows = waits, 0
        self.arms, self.loop = arms, asyncio.new_event_loop()
        self.clients = [self.loop.run_until_complete(Client.to(port)) for _ in range(CLIENTS)]

    def decide(self, contexts):
        self.decisions = self._send("/v1/decide", [{"context": row} for row in rows_of(contexts)])
        return [self.arms.index(decision["action"]) for decision in self.decisions]

    def learn(self, contexts, arms, rewards):
        pairs = zip(self.decisions, rewards.tolist(), strict=True)
        self._send("/v1/reward", [{"decision_id": d["decision_id"], "reward": r} for d, r in pairs])
        self.rows += len(rewards)
        while self.waits and self._rows_in_policy() < self.rows:
            time.sleep(0.05)

    def _rows_in_policy(self):
        [status] = self._send("/v1/status", [None])
        return int(status["policy_version"][1:].partition("-")[0])

    def _send(self, path, bodies):
        answers, waiting = {}, enumerate(bodies)

        async def work(client):
            for index, body in waiting:
                answers[index] = await client.call(path, body)

        async def together():
            await asyncio.gather(*map(work, self.clients))

        self.loop.run_until_complete(together())
        return [answers[index] for index in range(len(bodies))]


def drift(folder, given):
    for seed in map(int, given.seeds.split(",")):
        traffic = simulator.Drift(seed)
        with started(*SERVE, f"--root_dir={folder}/{seed}", f"--arms={','.join(traffic.arms)}") as (
            _,
            port,
        ):
            score = simulator.play(traffic, ThroughHttp(port, traffic.arms, not given.flood))
        print(f"drift through HTTP, seed {seed}: {score:.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "kills", "drift"])
    parser.add_argument("--seconds", type=int, default=90)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--flood", action="store_true", help="drift: never wait for learning")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"speed": speed, "kills": kills, "drift": drift}[given.what](folder, given)


if __name__ == "__main__":
    main()
