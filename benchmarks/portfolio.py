"""portfolio.gin beside each of its members alone, at equal environment steps.

  python -m benchmarks.portfolio run [--tasks=A,B] [--agents=portfolio,sac] [--seeds=0,1,2] > FILE
  python -m benchmarks.portfolio table < FILE

Each run is one line of JSON. Its CPU seconds cover building, compiling, training and evaluating.
Its return is that of the policy which would be exported, on episodes that played no part in that
choice.
"""

import argparse
import itertools
import json
import statistics
import sys
import time

import gymnasium
import pandas as pd

from mixture_agents.api import process

TASKS = "Pendulum-v1,Reacher-v5,CartPole-v1,MountainCarContinuous-v0"
_SAC = "EpisodicSettings.agent = @sac/ComponentSacAgent"
MEMBERS = {
    "sac": [_SAC],
    "sac_explorer": [_SAC, "sac/ComponentPolicy.noise_steps = 16"],
    "ppo": ["EpisodicSettings.agent = @ppo/ComponentPpoAgent"],
}
STEPS, CHOOSING_EPISODES, FRESH_EPISODES = 50_000, 20, 30


def run(task, agent, seed, bindings):
    from benchmarks import control

    started = time.process_time()
    job = {"algorithm": "portfolio", "env": task, "seed": seed, "steps": STEPS}
    experiment = control.build(job, [*MEMBERS.get(agent, ()), *bindings])
    experiment.advance(STEPS)
    scores, selection = experiment.evaluate(), experiment._selection
    seconds = time.process_time() - started
    played = selection._evaluator(selection.chosen).episodes(CHOOSING_EPISODES + FRESH_EPISODES)
    fresh = [episode.total for episode in played][CHOOSING_EPISODES:]
    metrics = {k: round(v, 2) for k, v in (experiment.measure() | scores).items() if "member" in k}
    experiment.close()
    return {
        "return": statistics.fmean(fresh),
        "cpu": seconds,
        "chosen": selection.chosen,
        **metrics,
    }


def random_return(task, episodes=100):
    environment, total = gymnasium.make(task), 0.0
    environment.action_space.seed(0)
    for seed in range(episodes):
        environment.reset(seed=seed)
        ended = ()
        while not any(ended):
            _, reward, *ended, _ = environment.step(environment.action_space.sample())
            total += reward
    return total / episodes


def table(lines):
    runs = pd.DataFrame(map(json.loads, lines))
    returns, cpu = (runs.pivot_table(key, "task", "agent") for key in ("return", "cpu"))
    lowest = pd.Series({task: random_return(task) for task in returns.index})
    scaled = returns.sub(lowest, axis=0).div(returns[list(MEMBERS)].max(axis=1) - lowest, axis=0)
    scaled.loc["mean"] = scaled.mean()
    cpu.loc["all"] = cpu.sum()
    cpu["ratio"] = cpu["portfolio"] / cpu[list(MEMBERS)].sum(axis=1)
    print(returns.assign(random=lowest).round(1), scaled.round(3), cpu.round(2), sep="\n\n")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("command", choices=["run", "table"])
    parser.add_argument("--tasks", default=TASKS)
    parser.add_argument("--agents", default=",".join(["portfolio", *MEMBERS]))
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--gin_param", action="append", default=[])
    given = parser.parse_args()
    if given.command == "table":
        table(sys.stdin)
        return
    process.start_tensorflow(gpu=False, verbose=False)
    choices = (own.split(",") for own in (given.seeds, given.tasks, given.agents))
    for seed, task, agent in itertools.product(*choices):
        result = run(task, agent, int(seed), given.gin_param)
        print(json.dumps({"task": task, "agent": agent, "seed": int(seed), **result}), flush=True)


if __name__ == "__main__":
    main()
