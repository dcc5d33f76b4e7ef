"""Slow and unreliable simulators, for measuring and testing workers."""

import contextlib
import os
import signal
import time
from pathlib import Path

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv


class SlowCartPole(CartPoleEnv):
    """Each step waits, or computes, for so many seconds."""

    def __init__(self, wait=0.0, work=0.0):
        super().__init__()
        self._wait, self._work = wait, work

    def step(self, action):
        time.sleep(self._wait)
        until = time.thread_time() + self._work
        while time.thread_time() < until:
            pass
        return super().step(action)


class DyingCartPole(CartPoleEnv):
    """Kills its process when an episode reaches its 60th step, if it can remove the file `fuse`."""

    def __init__(self, fuse):
        super().__init__()
        self._fuse, self._steps = Path(fuse), 0

    def reset(self, **keywords):
        self._steps = 0
        return super().reset(**keywords)

    def step(self, action):
        self._steps += 1
        if self._steps == 60:
            with contextlib.suppress(FileNotFoundError):  # Only one process can remove it.
                self._fuse.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


gymnasium.register("SlowCartPole-v0", SlowCartPole, max_episode_steps=500)
gymnasium.register("DyingCartPole-v0", DyingCartPole, max_episode_steps=500)
