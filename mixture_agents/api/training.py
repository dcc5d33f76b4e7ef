"""Trains one run, or one for each seed. `train` and `mixture-train` share this code."""

import contextlib
import functools
import importlib
import os
import signal
from collections.abc import Iterator
from typing import Any

from mixture_agents.api import process, transitions
from mixture_agents.api.flags import TrainFlags
from multi_component import installs, quiet
from multi_component.errors import UserError
from multi_component.harness import cluster, config, devices, global_state
from multi_component.harness.interrupts import StopRequest
from multi_component.harness.run_directory import RunDirectory

Summary = dict[str, Any]


def train(root_dir: str | os.PathLike[str], **flags: Any) -> Summary:
    """Does what `mixture-train` does, in this process, and returns the run's summary.

    The run sees none of the caller's gin bindings. The bindings, the global seeds, the signal
    handlers, the logging set-up and the environment variables are as before when it returns.
    Calls from several threads take turns, because gin has one configuration for the process.

    Args:
      root_dir: The run directory, which is made if need be.
      **flags: The flags of `mixture-train`, by name. None means that a flag is not given.
        `data` with `label`, or `env`, or `log` with `action`, `reward`, `propensity`, `weight` and
        `items`, name the problem. `demonstrations` takes a path, a Minari id or "MODULE:FUNCTION".
        `gin_file`, `gin_param` and `ignore` each take a list, or one.
        `steps`, `seed` and `workers` take whole numbers, and `seeds` a list of them. `resume`,
        `force` and `gpu` take True or False. `init_from` takes a run directory, and `ray_address`
        a "HOST:PORT". `verbosity=1` lets all of the libraries' log messages through.
        `target_return` takes a number. `callbacks` takes functions, which get each row of metrics
        as a dict. If one returns True, the run ends there. If one raises, it is saved first.

    Returns:
      The contents of `summary.json`: `environment_steps`, `updates` for each component, and the
      results. With `seeds`, each run's summary by the name of its folder, such as `seed_1`.

    Raises:
      TypeError: A keyword is not the name of a flag.
      ValueError: A flag, a file or a setting is wrong, or training diverged. The message names
        the cause, and what the directory held is kept.
      KeyboardInterrupt: On Ctrl-C, once the run is saved and exported. `resume=True` continues
        it. SIGTERM also saves first, and then reaches the caller's own handler.

    Example:
      >>> import mixture_agents
      >>> summary = mixture_agents.train(
      ...     "runs/cartpole", gin_file="dqn.gin", env="CartPole-v1", steps=1100
      ... )
      >>> sorted(summary)
      ['best_policy', 'environment_steps', 'eval_return', 'format_version', 'updates']
    """
    given = TrainFlags.parse(root_dir, flags)
    with global_state.logging_restored(), quiet.routine_logs_dropped(given.verbosity <= 0):
        summary, stopped_by = _train_seeds(given) if given.seeds else _train_isolated(given)
    if stopped_by:
        signal.raise_signal(stopped_by)  # The run is saved, so the caller's handler has its turn.
    return summary


def run_one(flags: TrainFlags) -> Summary:
    """Trains one run. It changes gin's settings and the global seeds, and leaves them changed."""
    importlib.import_module("mixture_agents.configurables")
    from multi_component.harness import commands  # It imports TensorFlow.

    run = RunDirectory(flags.root_dir)
    default = "mixture.gin"
    if "log" in flags.problem or "items" in flags.problem:
        default = "mixture_from_logs.gin"
    source = RunDirectory(flags.init_from) if flags.init_from else None
    is_inherited = source and source.is_run and not flags.problem.keys() & {"data", "log", "items"}
    with run.held(reuse=flags.resume or flags.force):
        resume = flags.resume and run.config.exists()
        if flags.resume and not resume:
            commands.log(f"{run.root} holds no run to resume; starting one.")
        return commands.train(
            run,
            flags.gin_file or ([] if resume or is_inherited else [default]),
            flags.gin_param,
            flags.bindings(),
            resume=resume,
            init_from=source,
            workers=flags.workers,
            ray_address=flags.ray_address,
            callbacks=flags.callbacks,
            open_table=transitions.opened,
        )


def run_seeds(flags: TrainFlags, stop: StopRequest) -> Iterator[tuple[str, Summary | Exception]]:
    """Trains each seed in a Ray task. Yields its name and its summary, or its error, as it ends."""
    jobs = {name: functools.partial(_run_in_task, one) for name, one in flags.by_seed().items()}
    with cluster.connected(flags.ray_address, show_output=True), stop:
        from multi_component.harness import sweep  # It imports Ray.

        yield from sweep.run_all(jobs, stop)


def stop_signal(summary: Summary) -> signal.Signals | None:
    """The signal that cut the run short, if one did."""
    return signal.Signals[summary["stopped_by"]] if "stopped_by" in summary else None


def _train_isolated(flags: TrainFlags) -> tuple[Summary, signal.Signals | None]:
    with global_state.environment_restored():  # TensorFlow and Gym set variables as they load.
        importlib.import_module("mixture_agents.configurables")
    with config.isolated(), contextlib.ExitStack() as stack:
        if installs.is_full():
            stack.enter_context(importlib.import_module("multi_component.seeding").restored())
            stack.enter_context(devices.placed(flags.gpu))
        summary = run_one(flags)
    return summary, stop_signal(summary)


def _train_seeds(flags: TrainFlags) -> tuple[Summary, signal.Signals | None]:
    stop = StopRequest()
    outcomes = dict(run_seeds(flags, stop))
    for name, outcome in outcomes.items():
        if isinstance(outcome, UserError):
            raise UserError(f"{name}: {outcome}") from outcome
        if isinstance(outcome, Exception):
            raise outcome
    return {name: outcomes[name] for name in flags.by_seed() if name in outcomes}, stop.signal


def _run_in_task(flags: TrainFlags) -> Summary:
    process.start_tensorflow(flags.gpu, flags.verbosity > 0)
    return run_one(flags)
