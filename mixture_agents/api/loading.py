"""Opens a finished run, whatever its kind."""

import importlib
import os
from typing import Any

from multi_component import installs, quiet
from multi_component.errors import UserError
from multi_component.harness import global_state
from multi_component.harness.run_directory import RunDirectory

# Each module has `load(run)`, and is imported only for a run of its own kind.
_LOADERS = {
    "TableExperiment": "mixture_agents.bandits.bandit",
    "SelfPlayExperiment": "mixture_agents.self_play.exported",
    "EpisodicExperiment": "multi_component.episodes.exported",
}


def load(root_dir: str | os.PathLike[str], *, best: bool = False) -> Any:
    """Loads what a run has learnt, ready to decide or act.

    A run directory holds programs, so load only runs that you trust.

    Args:
      root_dir: A run directory that `train`, `mixture-train` or `Bandit.save` wrote.
      best: For a run in an environment: the policy that was evaluated best, and not the last.

    Returns:
      A `Bandit`, for a run on a table or a log. For an environment or a game, a policy with
      `act(observation, legal_actions=None)` and `reset()`, on NumPy values.

    Raises:
      ValueError: The folder holds no run, or the run is damaged, is of a newer format, or has
        exported no policy yet.

    Example:
      >>> import mixture_agents
      >>> _ = mixture_agents.train("runs/dqn", gin_file="dqn.gin", env="CartPole-v1", steps=1100)
      >>> policy = mixture_agents.load("runs/dqn")
      >>> int(policy.act([0.0, 0.1, 0.02, -0.1])) in (0, 1)
      True
    """
    run = RunDirectory(os.fspath(root_dir))
    kind = run.metadata()["experiment"]
    if kind not in _LOADERS:
        raise UserError(
            f"{run.root} holds a run of {kind}, and load knows {', '.join(_LOADERS)}: open its "
            "policy folder with tf.saved_model.load."
        )
    if kind != "TableExperiment":
        installs.require_full("A run in an environment or a game")
    with global_state.logging_restored(), quiet.routine_logs_dropped():
        with global_state.environment_restored():
            loader = importlib.import_module(_LOADERS[kind])
        return loader.load(run, best=True) if best and run.exported(best) else loader.load(run)
