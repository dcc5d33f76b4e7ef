"""Runs several jobs as Ray tasks on this machine, where their run directories are."""

import contextlib
import math
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from multi_component.errors import UserError, cause
from multi_component.harness.interrupts import StopRequest, unblock

_POLL_SECONDS = 0.2


def run_all(jobs: Mapping[str, Callable[[], Any]], stop: StopRequest) -> Iterator[tuple[str, Any]]:
    """Yields each job's name with its result, or its error, as it ends. One runs for each core.

    A stop request reaches the running jobs as Ctrl-C, and no more are started.
    """
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # One call for each process, since gin and TensorFlow keep global state.
    task = ray.remote(max_calls=1, max_retries=0, num_cpus=0, scheduling_strategy=here)(_run)
    waiting, is_stopping = list(jobs), False
    running: dict[Any, str] = {}
    while running or (waiting and not stop.signal):
        while waiting and not stop.signal and len(running) < _cores():
            name = waiting.pop(0)
            running[task.options(name=name).remote(jobs[name], os.getcwd(), sys.path)] = name
        if stop.signal and not is_stopping:
            is_stopping = True
            for reference in running:
                ray.cancel(reference, recursive=False)
        for reference in ray.wait(list(running), timeout=_POLL_SECONDS)[0]:
            name = running.pop(reference)
            with contextlib.suppress(ray.exceptions.TaskCancelledError):  # It had not begun.
                yield name, _outcome(reference)


def _cores() -> int:
    """The cores that this process may use, which a batch system may limit."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _run(job: Callable[[], Any], folder: str, import_path: list[str]) -> Any:
    unblock(ignoring=(signal.SIGTERM,))  # `ray.cancel` needs SIGINT's handler.
    StopRequest.echo_seconds = math.inf  # A signal to the group comes again as `ray.cancel`.
    os.chdir(folder)
    sys.path[:] = import_path
    try:
        return job()
    except (UserError, OSError) as error:
        return UserError(cause(error))
    except Exception:  # It travels as text, since the caller may lack the module that defines it.
        return RuntimeError(f"The run failed in its Ray task.\n{traceback.format_exc()}")


def _outcome(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except ray.exceptions.TaskCancelledError:
        raise
    except ray.exceptions.RayError as error:
        return UserError(cause(getattr(error, "cause", error)))
