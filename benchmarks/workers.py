"""PPO's steps a second with Ray workers, training included.

python -m tests.offline python -m benchmarks.workers {waiting,busy,instant} [--workers 1 4]
    [--environments 16]
"""

import argparse
import contextlib
import statistics
import time

import gin

from multi_component.harness import cluster, config
from multi_component.harness.experiment import Setup
from multi_component.harness.settings import Problem, RunSettings

SIMULATORS = {"waiting": {"wait": 0.005}, "busy": {"work": 0.005}, "instant": {}}
STEPS_AN_UPDATE = 2048
SPANS = 5


def one_update(experiment, to_step):
    before, started = experiment.steps, time.perf_counter()
    experiment.advance(to_step)
    return (experiment.steps - before) / (time.perf_counter() - started)


def measure(simulator, workers, environments):
    gin.clear_config()
    config.parse(["ppo.gin"], [f"GymnasiumEnvironment.make_arguments = {simulator}"], {})
    gin.bind_parameter("EpisodicSettings.num_environments", environments)
    problem = Problem(env="benchmarks.simulators:SlowCartPole-v0")
    setup = Setup(problem, seed=0, steps=10**6, workers=workers)
    with contextlib.closing(RunSettings().build_experiment(setup)) as experiment:
        experiment.advance(STEPS_AN_UPDATE)
        rates = [one_update(experiment, (2 + index) * STEPS_AN_UPDATE) for index in range(SPANS)]
    median, lowest, highest = statistics.median(rates), min(rates), max(rates)
    return f"{median:,.0f} steps a second ({lowest:,.0f} to {highest:,.0f})"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("simulator", choices=SIMULATORS)
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2, 4, 8])
    parser.add_argument("--environments", type=int, default=16)
    given = parser.parse_args()
    with cluster.connected(None):
        for count in given.workers:
            result = measure(SIMULATORS[given.simulator], count, given.environments)
            print(f"{given.simulator}, {count} workers: {result}", flush=True)


if __name__ == "__main__":
    main()
