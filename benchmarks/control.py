"""Benchmarks of PPO and SAC, beside Stable-Baselines3 and stock TF-Agents.

  python benchmarks/control.py speed  [--peer_python=PYTHON] [--only=NAME]...
  python benchmarks/control.py learn  [--peer_python=PYTHON] [--only=NAME]... [--seeds 0 1 2]
  python benchmarks/control.py memory

PYTHON is that of an environment with stable-baselines3. Each result is one line of JSON.
"""

import argparse
import json
import resource
import statistics
import subprocess
import time
from pathlib import Path

import gin

import multi_component.configurables  # noqa: F401
from multi_component import seeding
from multi_component.harness import config
from multi_component.harness.experiment import Setup
from multi_component.harness.settings import Problem, RunSettings

_PPO = {"algorithm": "ppo", "env": "CartPole-v1", "environments": 16, "width": 64, "seed": 0}
_SAC = {"algorithm": "sac", "env": "Pendulum-v1", "environments": 8, "width": 64, "seed": 0}
_TIMED_PPO = _PPO | {"epochs": 4, "minibatch_size": 512, "warmup_steps": 4096, "spans": 3}
_TIMED_SAC = _SAC | {"warmup_steps": 1024, "spans": 3}
SPEED = {
    "ppo": _TIMED_PPO | {"span_steps": 16384},
    "sac_64": _TIMED_SAC | {"span_steps": 240},
    "sac_256": _TIMED_SAC | {"span_steps": 96, "width": 256},
    "sac_64_one_environment": _TIMED_SAC | {"span_steps": 160, "environments": 1},
}
_CARTPOLE = {"epochs": 10, "minibatch_size": 256, "steps": 200_000, "target": 490}
LEARN = {
    "cartpole": _PPO | _CARTPOLE | {"eval_every_steps": 10_000},
    "pendulum": _SAC | {"steps": 20_000, "target": -170, "eval_every_steps": 2_000},
    "inverted_pendulum": _SAC
    | {"env": "InvertedPendulum-v5", "steps": 50_000, "target": 950, "eval_every_steps": 5_000},
}


def build(job, bindings=(), prefix=""):
    gin.clear_config()
    config.parse([f"{job['algorithm']}.gin"], bindings, {})
    seeding.seed_everything(job["seed"])
    setup = Setup(Problem(env=prefix + job["env"]), job["seed"], job.get("steps", 10**6))
    return RunSettings().build_experiment(setup)


def equal_settings(job, stock):
    sizes = (job["width"],) * 2
    bindings = [f"EpisodicSettings.num_environments = {job['environments']}"]
    bindings += [f"ComponentPolicy.hidden_sizes = {sizes}"]
    if job["algorithm"] == "ppo":
        bindings += [
            f"ComponentPpoAgent.{key} = {job[key]}" for key in ("epochs", "minibatch_size")
        ]
        bindings += [f"PPOAgent.num_epochs = {job['epochs']}", "PPOAgent.use_gae = True"]
        bindings += ["PPOAgent.importance_ratio_clipping = 0.2"]
    if stock:
        name = f"stock_{job['algorithm']}_agent"
        bindings += [f"EpisodicSettings.agent = @{name}", f"{name}.hidden_sizes = {sizes}"]
    return bindings


def timed(experiment, to_step):
    started = time.perf_counter()
    experiment.advance(to_step)
    return time.perf_counter() - started


def speed(job, variant):
    """The median steps a second of a few spans, and the seconds before the first."""
    started = time.perf_counter()
    bindings = equal_settings(job, stock=variant == "stock")
    if variant == "gymnasium_sync":
        bindings += ["GymnasiumEnvironment.vectorization_mode = 'sync'"]
    experiment = build(job, bindings, "ingraph:" if variant == "in_graph" else "")
    experiment.advance(job["warmup_steps"])
    compile_seconds, rates = time.perf_counter() - started, []
    for _ in range(job["spans"]):
        before = experiment.steps
        seconds = timed(experiment, before + job["span_steps"])
        rates.append((experiment.steps - before) / seconds)
    traces = experiment._stepper._run_chunk.experimental_get_tracing_count()
    return {"rates": rates, "compile_seconds": compile_seconds, "traces": traces}


def learn(job):
    """The shipped gin file, unchanged. Seconds include compiling and leave out evaluation."""
    started = time.perf_counter()
    experiment = build(job)
    seconds, reached = time.perf_counter() - started, None
    for step in range(job["eval_every_steps"], job["steps"] + 1, job["eval_every_steps"]):
        seconds += timed(experiment, step)
        if not reached and experiment.evaluate()["eval_return"] >= job["target"]:
            reached = {"steps": step, "seconds": seconds}
    final = statistics.fmean(e.total for e in experiment._selection._evaluator("").episodes(100))
    return {"reached": reached, "seconds": seconds, "return": final}


def memory():
    """Peak resident megabytes as SAC goes on long after its buffer has filled."""
    experiment, peaks = build(_SAC, ["EpisodicSettings.replay_steps = 2000"]), {}
    for step in (4_000, 8_000, 12_000, 16_000):
        experiment.advance(step)
        peaks[step] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return peaks


def peer(python, measure, job):
    script = Path(__file__).with_name("control_peer.py")
    command = [python, script, json.dumps(job | {"measure": measure, "eval_episodes": 20})]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def report(name, variant, result):
    if "rates" in result:
        result = {"steps_per_second": statistics.median(result["rates"]), **result}
    print(json.dumps({"benchmark": name, "variant": variant, **result}), flush=True)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("measure", choices=["speed", "learn", "memory"])
    parser.add_argument("--peer_python")
    parser.add_argument("--only", action="append", choices=[*SPEED, *LEARN])
    parser.add_argument("--variants", nargs="*", default=["in_graph", "gymnasium", "stock"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    if given.measure == "memory":
        report("memory", "gymnasium", {"megabytes_by_step": memory()})
        return
    for name, job in (SPEED if given.measure == "speed" else LEARN).items():
        if given.only and name not in given.only:
            continue
        for seed in given.seeds if given.measure == "learn" else [0]:
            job = job | {"seed": seed}
            if given.measure == "speed":
                for variant in given.variants:
                    report(name, variant, speed(job, variant))
            elif "gymnasium" in given.variants:
                report(name, "gymnasium", {"seed": seed, **learn(job)})
            if given.peer_python:
                report(name, "sb3", {"seed": seed, **peer(given.peer_python, given.measure, job)})


if __name__ == "__main__":
    main()
