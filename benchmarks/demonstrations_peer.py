"""d3rlpy's side of the offline benchmark. It runs in an environment of its own.

It reads one JSON job as its argument and prints one JSON result; `demonstrations.py` calls it.
"""

import json
import sys
import time

import gymnasium
import numpy as np

EPISODES, FIRST_SEED = 30, 5000


def score(act, task):
    """The mean return of a batched policy. Both libraries get the same starts."""
    envs = gymnasium.make_vec(task, EPISODES, "sync")
    observations, _ = envs.reset(seed=FIRST_SEED)
    returns, playing = np.zeros(EPISODES), np.ones(EPISODES, bool)
    while playing.any():
        observations, rewards, ended, cut, _ = envs.step(act(np.float32(observations)))
        returns += playing * rewards
        playing &= ~(ended | cut)
    return float(returns.mean())


def main():
    import d3rlpy
    import torch
    from d3rlpy import preprocessing

    job = json.loads(sys.argv[1])
    torch.set_num_threads(1)
    d3rlpy.seed(job["seed"])
    started, space = time.process_time(), gymnasium.make(job["task"]).action_space
    dataset = d3rlpy.dataset.MDPDataset(**np.load(job["arrays"]))
    # The paper's recipe for locomotion, with the observations and the actions scaled.
    # That recipe is for 500,000 steps, so the networks and the targets move faster here.
    iql = d3rlpy.algos.IQLConfig(
        actor_learning_rate=1e-3,
        critic_learning_rate=1e-3,
        tau=0.02,
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(
            lr_scheduler_factory=d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=job["updates"])
        ),
        observation_scaler=preprocessing.StandardObservationScaler(),
        action_scaler=preprocessing.MinMaxActionScaler(space.low, space.high),
        reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create(device="cpu:0")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    iql.fit(dataset, job["updates"], job["updates"], **quiet)
    seconds = time.process_time() - started
    print(json.dumps({"return": score(iql.predict, job["task"]), "cpu_seconds": seconds}))


if __name__ == "__main__":
    main()
