"""Three servers on PostgreSQL, behind nginx: their speed, their score, and the cost of each part.

python -m benchmarks.postgres speed|drift|costs
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import serving
from benchmarks.fleet import BARE, SERVE, Fleet
from benchmarks.serving import TURN_SECONDS, Clients, reward_for, rows_of
from benchmarks.tools import traffic as simulator
from mixture_agents.serving import starting
from mixture_agents.serving.batches import BatchLearner
from mixture_agents.serving.bodies import Decide
from mixture_agents.serving.postgres.store import BYTES
from mixture_agents.serving.rewards import Reward
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import CONSUMED
from tests.mixture_agents.serving.cluster import Cluster


def cpu_of(processes):
    """In seconds, with that of their children that have ended."""
    ticks = 0
    for process in processes:
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def ours(cluster, traffic):
    return [
        *SERVE,
        f"--store={cluster.url(cluster.new_schema())}",
        f"--arms={','.join(traffic.arms)}",
    ]


def speed(cluster, folder, given):
    """The two take turns of five seconds. Ours has learnt all its rows before the other's turn."""
    traffic = simulator.Clicks(0)
    cluster.execute(
        cluster.url(), "CREATE TABLE bare (id text PRIMARY KEY, record text, reward real)"
    )
    with (
        Fleet(folder / "bare", [*BARE, cluster.url()]) as bare,
        Fleet(folder / "ours", ours(cluster, traffic)) as fleet,
    ):
        for callers in map(int, given.callers.split(",")):
            stacks, turns = {"no model": bare, "ours": fleet}, given.seconds // TURN_SECONDS
            latencies, cpu = {name: [] for name in stacks}, dict.fromkeys(stacks, 0)
            for _, (name, own) in itertools.product(range(turns), stacks.items()):
                servers = [server.pid for server in own.servers.values()]
                cpu[name] -= np.array([cpu_of(servers), cpu_of(cluster.processes())])
                latencies[name] += asyncio.run(
                    serving.load(own.port, traffic, TURN_SECONDS, callers)
                )
                backlog = own.status(own.port).get("backlog")
                Clients(fleet.port).wait_until_learnt()
                cpu[name] += np.array([cpu_of(servers), cpu_of(cluster.processes())])
            for name, own in latencies.items():
                p50, p99 = 1e3 * np.quantile(own, [0.5, 0.99])
                servers, database = 1e6 * cpu[name] / len(own)
                print(
                    f"{callers} callers, {name}: {len(own) / turns / TURN_SECONDS:,.0f} requests a "
                    f"second, p50 {p50:.1f} ms, p99 {p99:.1f} ms. Each takes {servers:.0f} µs in "
                    f"the servers and {database:.0f} µs in PostgreSQL."
                )
            print(f"The backlog at the end of the last turn was {backlog:,}.", flush=True)


class ThroughHttp:
    """A learner for `traffic.play`. Each decision is a request, and no round waits for learning."""

    def __init__(self, port, arms):
        self.clients, self.arms = Clients(port), arms

    def decide(self, contexts):
        self.new = self.clients.send("/v1/decide", [{"context": row} for row in rows_of(contexts)])
        return [self.arms.index(decision["action"]) for decision in self.new]

    def learn(self, contexts, arms, rewards):
        pairs = zip(self.new, rewards.tolist(), strict=True)
        self.clients.send("/v1/reward", [reward_for(*pair) for pair in pairs if pair[1]])


def drift(cluster, folder, given):
    """The one server has SQLite, and is behind nginx too."""
    scores = {1: [], 3: []}
    for seed, servers in itertools.product(map(int, given.seeds.split(",")), scores):
        traffic, place = simulator.Drift(seed), folder / f"{servers}-{seed}"
        command = ours(cluster, traffic)
        command[-2] = command[-2] if servers > 1 else f"--root_dir={place}/run"
        with Fleet(place, command, servers) as fleet:
            started, learner = time.monotonic(), ThroughHttp(fleet.port, traffic.arms)
            scores[servers].append(simulator.play(traffic, learner))
        rate = 100_000 / (time.monotonic() - started)
        print(f"Seed {seed}, {servers}: {scores[servers][-1]:.3f}, at {rate:.0f}/s", flush=True)
    print({servers: round(float(np.mean(own)), 3) for servers, own in scores.items()})


def costs(cluster, folder, given):
    """The processor time for one row, in batches of 100, over 60,000 rows. No HTTP is in it."""
    traffic, rng, spent = simulator.Clicks(0), np.random.default_rng(0), {}
    settings = ServiceSettings(arms=traffic.arms, database=cluster.url())

    def clocks():
        """The scheduler's count is finer than the ticks of `cpu_of`."""
        backends = (Path(f"/proc/{each}/schedstat") for each in cluster.processes())
        database = sum(int(path.read_text().split()[0]) for path in backends) / 1e9
        return np.array([time.process_time(), database])

    def timed(name, function, *arguments):
        before, result = clocks(), function(*arguments)
        spent[name] = spent.get(name, 0) + clocks() - before
        return result

    def in_batches(function, rows):
        return [function(rows[at : at + 100]) for at in range(0, len(rows), 100)]

    with contextlib.closing(starting.home_of(settings)) as home:
        home.prepare(print)
        bandit = home.open(settings)
        store, policy, position = bandit.batcher.store, bandit.batcher.policy, 0
        learn, log = (
            BatchLearner(bandit._archive.newest().learner),
            "SELECT pg_current_wal_lsn() - '0/0'",
        )
        [(logged,)] = cluster.execute(settings.database, log)
        for _ in range(30):
            contexts = traffic.contexts(2000, rng)
            asked = list(map(Decide, rows_of(contexts)))
            decided = [*itertools.chain(*timed("decide", in_batches, policy.decide, asked))]
            timed("store a decision", in_batches, store.add, decided)
            arms = [traffic.arms.index(each.decisions[0]["action"]) for each in decided]
            paid = rng.random(2000) < traffic.means(contexts, 0)[np.arange(2000), arms]
            ids = (each.decisions[0]["decision_id"] for each in decided)
            given = list(map(Reward, ids, map(float, paid)))
            timed("store a reward", in_batches, store.join, given)
            rows, position = timed("read for learning", store.changes, position, {})
            timed("learn", learn, rows)
            policy.adopt(learn.learner)
        sizes = """SELECT pg_total_relation_size('mixture_1_decisions')
            + pg_total_relation_size('mixture_1_requests')"""
        [(size,)], [(later,)] = (cluster.execute(settings.database, q) for q in (sizes, log))
        print(
            f"A rewarded decision takes {size / 6e4:.0f} bytes, is counted as "
            f"{store.counts[BYTES] / 6e4:.0f}, and writes {(later - logged) / 60_000:.0f} of log."
        )
        bandit._tables.take_lease()
        store.note({CONSUMED: position})
        store._room, store._used_bytes = 1e9, lambda counts: 8e8 * bool(counts[BYTES])
        while store.counts["rows_pruned"] < 60_000:  # It seems crowded until it is empty.
            timed("prune", store.tidy)
    print(json.dumps({name: np.round(own / 0.06).tolist() for name, own in spent.items()}))
    print("Those are µs in the server and in PostgreSQL.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "drift", "costs"])
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--callers", default="16,64,256")
    parser.add_argument("--seeds", default="0,1,2")
    given = parser.parse_args()
    with Cluster(fsync="on") as cluster, tempfile.TemporaryDirectory() as folder:
        {"speed": speed, "drift": drift, "costs": costs}[given.what](cluster, Path(folder), given)


if __name__ == "__main__":
    main()
