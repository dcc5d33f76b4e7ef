"""mixture-serve on loopback: its speed, many bandits' memory, and its score with late rewards.

python -m benchmarks.serving speed|many|late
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

import mixture_agents
from benchmarks.tools import subscriptions
from benchmarks.tools import traffic as simulator

CLIENTS, TURN_SECONDS = 16, 5
SERVE = [sys.executable, "-m", "mixture_agents.bin.serve", "--port=0"]


class RefusedError(Exception):
    """Has the status and the body."""


class Client:
    """HTTP by hand, so that the clients take little of the CPU that the server is measured on."""

    @classmethod
    async def to(cls, port):
        client = cls()
        client.reader, client.writer = await asyncio.open_connection("127.0.0.1", port)
        return client

    async def call(self, path, value=None, method=None):
        body = b"" if value is None else json.dumps(value).encode()
        head = f"{method or ('POST' if body else 'GET')} {path} HTTP/1.1\r\nHost: localhost\r\n"
        self.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        head = await self.reader.readuntil(b"\r\n\r\n")
        body = await self.reader.readexactly(int(head.split(b"Length: ")[1].split()[0]))
        if head.split()[1] != b"200":
            raise RefusedError(int(head.split()[1]), body)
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
    from mixture_agents.serving.rewards import Reward
    from mixture_agents.serving.settings import ServiceSettings
    from mixture_agents.serving.sqlite.store import SqliteStore
    from mixture_agents.serving.store import Request

    store, ids = SqliteStore(ServiceSettings(Path(folder), store=Path(folder))), DecisionIds()
    fixed = {"action": "offer_0", "propensity": 1, "mixture_agent_id": 0, "policy_version": "v0"}

    async def decide(request):
        context, decision = (await request.json())["context"], fixed | {"decision_id": ids.one()}
        store.add([Request(context, [decision])])
        return web.json_response(decision)

    async def reward(request):
        given = await request.json()
        store.join([Reward(**given)])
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


async def load(port, traffic, seconds, callers=CLIENTS):
    """Each client decides and rewards in turn. Returns the latencies."""
    rng, latencies, is_over = np.random.default_rng(), [], False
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
            await timed(client, "/v1/reward", reward_for(decision, reward))

    clients = [asyncio.create_task(visit()) for _ in range(callers)]
    for failed in (await asyncio.wait(clients, timeout=seconds))[0]:
        failed.result()
    is_over = True
    await asyncio.gather(*clients)
    return latencies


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
            latencies[name] += asyncio.run(load(port, traffic, TURN_SECONDS))
        for name, own in latencies.items():
            (p50, p99), (cpu, peak) = 1e3 * np.quantile(own, [0.5, 0.99]), cost_of(servers[name][0])
            print(
                f"{name}: {len(own) / turns / TURN_SECONDS:,.0f} requests a second, "
                f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, "
                f"{1e6 * (cpu - before[name]) / len(own):.0f} µs of CPU each, {peak:.0f} MB"
            )
        [status] = Clients(servers["ours"][1]).send("/v1/status", [None])
        print(f"Learnt meanwhile: {status['rows_learnt']:,} of {status['decisions']:,} decisions")
        servers["ours"][0].kill()


def many(folder, given):
    """Each named bandit has 5 arms, and learns 2,000 rows."""
    traffic, rng = type("Small", (simulator.Clicks,), {"arm_count": 5})(0), np.random.default_rng(0)
    with started(*SERVE, f"--root_dir={folder}/run", "--candidates") as (server, port):
        clients = Clients(port)
        places = [f"/v1/bandits/b{number}" for number in range(given.bandits)]
        for at in places:
            clients.send(f"{at}/arms", [{"arms": traffic.arms}], "PUT")
        for _, at in itertools.product(range(4), places):
            contexts = traffic.contexts(500, rng)
            [answer] = clients.send(f"{at}/decide", [{"contexts": rows_of(contexts)}])
            pairs = zip(answer["decisions"], traffic.means(contexts, 0), strict=True)
            paid = [
                d for d, means in pairs if rng.random() < means[traffic.arms.index(d["action"])]
            ]
            clients.send(f"{at}/reward", [{"rewards": [reward_for(d, 1) for d in paid]}])
        rows = sum(clients.wait_until_learnt(at)["rows_learnt"] for at in places)
        cpu = cost_of(server)[0]
        time.sleep(10)
        idle, peak = cost_of(server)
        print(
            f"{given.bandits} bandits have learnt {rows:,} rows in {peak:.0f} MB. Idle, they take "
            f"{(idle - cpu) / 10:.1%} of a core."
        )
    print(f"It has stopped with the status {server.returncode}.")


class Clients:
    """Sends bodies through several connections at once, and gives their answers in order."""

    def __init__(self, port):
        self.loop = asyncio.new_event_loop()
        self.clients = [self.loop.run_until_complete(Client.to(port)) for _ in range(CLIENTS)]

    def send(self, path, bodies, method=None):
        answers, waiting = {}, enumerate(bodies)

        async def work(client):
            for index, body in waiting:
                answers[index] = await client.call(path, body, method)

        async def together():
            await asyncio.gather(*map(work, self.clients))

        self.loop.run_until_complete(together())
        return [answers[index] for index in range(len(bodies))]

    def wait_until_learnt(self, at="/v1"):
        while (status := self.send(f"{at}/status", [None])[0])["backlog"]:
            time.sleep(0.02)
        return status


def reward_for(decision, reward):
    return {"decision_id": decision["decision_id"], "reward": reward}


class InProcess:
    """A learner for `subscriptions.play`. It learns each decision with 0, and corrects it."""

    def __init__(self, arms):
        self.bandit, self.decisions = mixture_agents.Bandit(arms, unit="user_id"), []

    def decide(self, contexts):
        self.decisions += (new := self.bandit.decide(rows_of(contexts)))
        self.bandit.learn([row | {"reward": 0} for row in new])
        return [subscriptions.ARMS.index(row["action"]) for row in new]

    def paid(self, numbers):
        self.bandit.learn([self.decisions[number] | {"reward": 1} for number in numbers])


class ThroughHttp:
    """Likewise. With the `pace` "rounds", a round starts once the last one is learnt."""

    def __init__(self, port, pace):
        self.clients, self.pace, self.decisions = Clients(port), pace, []

    def decide(self, contexts):
        if self.pace == "flood":
            new = self.clients.send("/v1/decide", [{"context": row} for row in rows_of(contexts)])
        else:
            new = self.clients.send("/v1/decide", [{"contexts": rows_of(contexts)}])[0]["decisions"]
        self.decisions += new
        return [subscriptions.ARMS.index(decision["action"]) for decision in new]

    def paid(self, numbers):
        self.clients.send("/v1/reward", [reward_for(self.decisions[at], 1) for at in numbers])
        if self.pace == "rounds":
            self.clients.wait_until_learnt()


def late(folder, given):
    """`flood` and `batches` never wait for learning. The latter sends 500 contexts at a time."""
    flags = f"--arms={','.join(subscriptions.ARMS)}", "--unit=user_id"
    for pace in given.paces.split(","):
        scores = []
        for seed in map(int, given.seeds.split(",")):
            with contextlib.ExitStack() as stack:
                learner = InProcess(subscriptions.ARMS)
                if pace != "Bandit":
                    command = *SERVE, f"--root_dir={folder}/{pace}{seed}", *flags
                    server, port = stack.enter_context(started(*command))
                    stack.callback(server.kill)
                    learner = ThroughHttp(port, pace)
                scores.append(subscriptions.play(subscriptions.Subscribers(seed), learner))
        print(f"{pace}: {np.mean(scores):.3f}, the mean of {np.round(scores, 3)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "many", "late"])
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--bandits", type=int, default=50)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--paces", default="Bandit,rounds,flood,batches")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"speed": speed, "many": many, "late": late}[given.what](folder, given)


if __name__ == "__main__":
    main()
