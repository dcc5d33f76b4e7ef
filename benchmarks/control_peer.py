"""Stable-Baselines3's side of the control benchmarks. It runs in an environment of its own.

It reads one JSON job as its argument and prints one JSON result; `control.py` calls it.
"""

import json
import sys
import time

import torch
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def build(job):
    network = {"net_arch": [job["width"]] * 2}
    if job["algorithm"] == "sac":
        environment = make_vec_env(job["env"], job["environments"], seed=job["seed"])
        return SAC(
            "MlpPolicy",
            environment,
            learning_rate=1e-3,
            learning_starts=1000,
            batch_size=256,
            gradient_steps=-1,  # One for each environment step.
            policy_kwargs=network,
            seed=job["seed"],
        )
    return PPO(
        "MlpPolicy",
        make_vec_env(job["env"], job["environments"], seed=job["seed"]),
        learning_rate=lambda remaining: 1e-4 + 9e-4 * remaining,
        n_steps=128,
        batch_size=job["minibatch_size"],
        n_epochs=job["epochs"],
        ent_coef=0.005,  # It cannot anneal this, so it gets the mean of ours.
        policy_kwargs=network,
        seed=job["seed"],
    )


def speed(job):
    model = build(job)
    model.learn(job["warmup_steps"])
    rates = []
    for _ in range(job["spans"]):
        before, started = model.num_timesteps, time.perf_counter()
        model.learn(job["span_steps"], reset_num_timesteps=False)
        rates.append((model.num_timesteps - before) / (time.perf_counter() - started))
    return {"rates": rates}


class UntilTarget(BaseCallback):
    """Evaluates on a period, off the clock, and stops training at the target return."""

    def __init__(self, job):
        super().__init__()
        self.job = job
        self.judge = make_vec_env(job["env"], 10, seed=job["seed"] + 1000)
        self.started = time.perf_counter()
        self.reached = None

    def _on_step(self):
        if self.num_timesteps % self.job["eval_every_steps"]:
            return True
        paused = time.perf_counter()
        score, _ = evaluate_policy(self.model, self.judge, self.job["eval_episodes"])
        if score >= self.job["target"]:
            self.reached = {"steps": self.num_timesteps, "seconds": paused - self.started}
        self.started += time.perf_counter() - paused
        return self.reached is None


def learn(job):
    callback = UntilTarget(job)
    build(job).learn(job["steps"], callback)
    return {"reached": callback.reached}


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    torch.set_num_threads(given.get("threads") or torch.get_num_threads())
    print(json.dumps({"speed": speed, "learn": learn}[given["measure"]](given)))
