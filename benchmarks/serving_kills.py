"""Kills mixture-serve under load, amid corrections, changes of arms, rollbacks and erasures.

python -m benchmarks.serving_kills [--kills 30]

Callers send again whatever was not answered. In the end the log must have every acknowledged
decision with its total. The checkpoint must have each row that no rollback has dropped, once; and
every row since the last rollback, which is before the last third of the kills, with its total.
"""

import argparse
import asyncio
import collections
import itertools
import json
import random
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import mixture_agents
from benchmarks.serving import SERVE, Client, Clients, rows_of, started
from benchmarks.tools import traffic as simulator
from mixture_agents.bandits.bandit import learner_of

CALLERS = 8
_CUT_OFF = (ConnectionError, asyncio.IncompleteReadError)


class Mix:
    """What the callers and the operator have been told, and what they have yet to be."""

    def __init__(self):
        self.draw, traffic = random.Random(0), simulator.Clicks(0)
        self.contexts = itertools.cycle(rows_of(traffic.contexts(5000, np.random.default_rng(0))))
        self.all_arms, self.arms = traffic.arms, traffic.arms[:5]
        self.ids, self.events, self.done = [], collections.defaultdict(dict), collections.Counter()
        self.unanswered, self.order, self.version = [], None, None
        self.rolls_back, self.last_rollback = True, 0  # Later decisions must all be learnt.

    async def call(self, client):
        while True:
            if not self.unanswered:
                decision = await client.call(
                    "/v1/decide",
                    {"context": next(self.contexts) | {"user": f"u{len(self.ids) % 500}"}},
                )
                self.ids.append(name := decision["decision_id"])
                self.events[name] = {}
                earlier = self.draw.choice(self.ids[-2000:])
                event = f"order {len(self.ids)}", self.draw.choice([2, -1])
                self.unanswered += [(earlier, *event), (name, None, int(self.draw.random() < 0.3))]
            name, event, reward = given = self.unanswered.pop()
            try:
                await client.call(
                    "/v1/reward", {"decision_id": name, "event_id": event, "reward": reward}
                )
            except _CUT_OFF:
                self.unanswered.append(given)
                raise
            self.events[name][event] = reward
            self.done["corrections"] += bool(event)

    async def operate(self, client):
        if not self.order or self.order[0] != "arms":
            assert set((await client.call("/v1/arms"))["arms"]) == set(self.arms)
        while True:
            await asyncio.sleep(self.draw.uniform(0, 0.6))
            self.order = self.order or self._next_order()
            route, body, method = self.order
            answer = await client.call(f"/v1/{route}", body, method)
            self.order = None
            self.done[route.partition("/")[0]] += 1
            if route == "arms":
                self.arms = body["arms"]
            elif route == "versions":
                self.version = answer["policy_version"]
            elif route == "rollback":
                self.version, self.last_rollback = None, len(self.ids) + CALLERS

    def _next_order(self):
        if self.version:
            return "rollback", {"policy_version": self.version}, "POST"
        route = self.draw.choices(
            ["arms", "versions", "units/nobody"], [6, 2 * self.rolls_back, 1]
        )[0]
        body = {"arms": self.draw.sample(self.all_arms, 5)} if route == "arms" else {}
        return route, body, {"arms": "PUT", "versions": "POST"}.get(route, "DELETE")

    async def run(self, server, port):
        work = [self.operate, *[self.call] * CALLERS]
        tasks = [asyncio.create_task(each(await Client.to(port))) for each in work]
        await asyncio.sleep(self.draw.uniform(0.2, 5))
        server.kill()
        for error in await asyncio.gather(*tasks, return_exceptions=True):
            if not isinstance(error, _CUT_OFF):
                raise error


def logged_rewards(path):
    rows = map(json.loads, path.read_text().splitlines())
    return {row["decision_id"]: row["reward"] for row in rows}


def learnt_rewards(run, ids):
    """What the ledger says that each decision is learnt with; NaN if it is not learnt."""
    learner, (groups, _, numbers) = (
        learner_of(mixture_agents.load(run)),
        np.char.partition(ids, "-").T,
    )
    found = np.full(len(ids), np.nan)
    for group in set(groups.tolist()):
        own = groups == group
        found[own] = learner.ledger._past.find(group, numbers[own].astype(int))[0]
    return dict(zip(ids, found.tolist(), strict=True))


def main(folder, kills):
    mix, run = Mix(), Path(folder, "run")
    command = [*SERVE, f"--root_dir={run}", f"--arms={','.join(mix.arms)}", "--unit=user"]
    command += ["--save_every=1", "--stop_within=600"]
    for kill in range(kills):
        mix.rolls_back = kill < 2 * kills // 3
        with started(*command) as (server, port):
            asyncio.run(mix.run(server, port))
    with started(*command) as (_, port):
        clients = Clients(port)
        for name, event, reward in mix.unanswered:
            clients.send("/v1/reward", [{"decision_id": name, "event_id": event, "reward": reward}])
            mix.events[name][event] = reward
        status = clients.wait_until_learnt()
    subprocess.run([*command, f"--write_log={folder}/log.jsonl"], check=True)
    stored = logged_rewards(Path(folder, "log.jsonl"))
    totals = {name: sum(events.values()) for name, events in mix.events.items()}
    learnt, late = learnt_rewards(run, list(stored)), mix.ids[mix.last_rollback :]
    summary = json.loads((run / "summary.json").read_text())
    steps, rewards = summary["environment_steps"], np.array(list(learnt.values()))
    print(
        f"{kills} kills, with {dict(mix.done)}.\n"
        f"Of {len(totals):,} acknowledged decisions, {len(totals.items() - stored.items())} are "
        "lost or have another total.\n"
        f"Of the {len(late):,} since the last rollback, "
        f"{sum(learnt[name] != totals[name] for name in late)} are not learnt with their totals.\n"
        f"The run has learnt {steps:,} rows with a sum of {steps * summary['mean_reward']:,.0f}. "
        f"Its ledger has {np.isfinite(rewards).sum():,} with {np.nansum(rewards):,.0f}.\n"
        f"Of {len(stored):,} stored, {len(stored) - steps:,} are not in it, and "
        f"{status['rows_dropped']:,} are counted as dropped."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch, parser.parse_args().kills)
