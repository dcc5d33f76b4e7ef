"""Benchmarks of MBPO and PETS.

  python -m benchmarks.model_based learn [--only NAME...] [--seeds 0 1 2]
  python -m benchmarks.model_based planning

Each result is one line of JSON.
"""

import argparse
import json
import statistics
import sys
import time
import timeit

import tensorflow as tf

from benchmarks.control import build

# Both baselines keep the rest of mbpo.gin: one environment, the warm-up and the networks.
_SAC = "EpisodicSettings.agent = @ComponentSacAgent"
METHODS = {
    "mbpo": [],
    "sac_as_many_updates": [_SAC],
    "sac": [_SAC, "ComponentSacAgent.updates_per_turn = 1"],
}
TASKS = {
    "pendulum": {"env": "Pendulum-v1", "target": -200, "every": 250, "steps": 15_000},
    "inverted": {"env": "InvertedPendulum-v5", "target": 950, "every": 500, "steps": 30_000},
}
LEARN = {
    f"{task}_{method}": job | {"algorithm": "mbpo", "bindings": bindings, "held": 3}
    for task, job in TASKS.items()
    for method, bindings in METHODS.items()
}
LEARN["pendulum_pets"] = TASKS["pendulum"] | {
    "algorithm": "pets",
    "bindings": [],
    "every": 600,
    "steps": 1_800,
    "held": 1,  # An evaluation plans 1,000 steps, and so costs more than the training.
}


def learn(job):
    """Runs until the target is met by `held` evaluations in a row. Seconds include everything."""
    started, cpu_started, returns, streak = time.perf_counter(), time.process_time(), {}, []
    experiment = build(job, job["bindings"])
    for step in range(job["every"], job["steps"] + 1, job["every"]):
        experiment.advance(step)
        returns[step] = round(experiment.evaluate()["eval_return"], 1)
        print(f"step {step}: {returns[step]}", file=sys.stderr, flush=True)
        streak = [*streak, step] if returns[step] >= job["target"] else []
        if len(streak) == job["held"]:
            break
    experiment.close()
    return {
        "first_reached": next((s for s, value in returns.items() if value >= job["target"]), None),
        "held_from": streak[0] if streak else None,
        "seconds": round(time.perf_counter() - started),
        "cpu_seconds": round(time.process_time() - cpu_started),
        "returns": returns,
    }


def median_seconds(function, repeats):
    function()
    return statistics.median(timeit.repeat(function, number=1, repeat=repeats))


def matmul_rate():
    """The best rate of large float32 products, in operations a second."""
    rates = []
    for side in (1024, 2048):
        square = tf.random.normal([side, side])
        rates.append(2 * side**3 / median_seconds(lambda m=square: (m @ m).numpy(), 15))
    return max(rates)


def planning(hidden_sizes):
    """Times `action` of the fitted policy. Only the network's matrix products count as work."""
    horizon, candidates, iterations, particles = 15, 350, 5, 5
    settings = {"horizon": horizon, "candidates": candidates, "iterations": iterations}
    bindings = [
        f"PlanningPolicy.{k} = {v}" for k, v in (settings | {"particles": particles}).items()
    ]
    bindings += [
        f"DynamicsEnsemble.hidden_sizes = {hidden_sizes}",
        "DynamicsTrainer.max_updates = 50",
    ]
    experiment = build({"algorithm": "pets", "env": "Pendulum-v1", "seed": 0}, bindings)
    experiment.advance(200)
    policy, model = experiment.agent.policy, experiment.agent.model
    assert model.is_fitted
    inputs = experiment._environment.current_time_step(), policy.get_initial_state(1)
    act = tf.function(policy.action)
    seconds = median_seconds(lambda: act(*inputs).action.numpy(), 40)
    weights = sum(kernel.shape[1] * kernel.shape[2] for kernel, _ in model._layers)
    rate = 2 * weights * horizon * candidates * iterations * particles / seconds
    best = matmul_rate()
    return {
        "milliseconds": round(1e3 * seconds, 1),
        "gflops": round(rate / 1e9, 1),
        "matmul_gflops": round(best / 1e9, 1),
        "share": round(rate / best, 2),
    }


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measure", choices=["learn", "planning"])
    parser.add_argument("--only", nargs="+", choices=list(LEARN), default=list(LEARN))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    if given.measure == "planning":
        for sizes in [(64, 64, 64), (128, 128), (200, 200, 200, 200)]:
            print(json.dumps({"hidden_sizes": sizes, **planning(sizes)}), flush=True)
        return
    for name in given.only:
        for seed in given.seeds:
            result = learn(LEARN[name] | {"seed": seed})
            print(json.dumps({"benchmark": name, "seed": seed, **result}), flush=True)


if __name__ == "__main__":
    main()
