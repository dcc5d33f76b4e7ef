"""`mixture-serve`, with a trainer that can be told to fail, and no slow export at a stop."""

import os
import signal
import time
from pathlib import Path

from mixture_agents.bandits.bandit import Bandit
from mixture_agents.bin import launch, serve
from mixture_agents.serving import batcher
from multi_component import installs

FATAL_NEED = "a kill"


def main():
    learn = Bandit.learn

    def obeying(bandit, rows):
        """The orders are files in the run's folder."""
        root = Path(launch.ROOT_DIR.value or os.devnull)
        while rows and (root / "freeze").exists():
            time.sleep(0.05)
        if (root / "raise").exists():
            raise KeyError("as told")
        if any(row.get("need") == FATAL_NEED for row in rows):
            os.kill(os.getpid(), signal.SIGKILL)
        return learn(bandit, rows)

    Bandit.learn, installs.is_full, batcher.FULL_SECONDS = obeying, lambda: False, 0.5
    serve.main()


if __name__ == "__main__":
    main()
