"""Starts Ray on this machine, or joins a cluster. Ray is imported only from here on."""

import contextlib
import faulthandler
import functools
import importlib.util
import logging
import os
import random
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

from multi_component.errors import UserError, cause
from multi_component.harness import global_state, loopback

_OBJECT_STORE_BYTES = 256 * 2**20  # It holds one step's observations at a time.


@contextlib.contextmanager
def connected(address: str | None, show_output: bool = False) -> Iterator[None]:
    """Inside the block Ray can be used. What it starts ends with the block, or with this process.

    Args:
      address: The address of a cluster that has this machine as a node. With None, Ray starts
        here, on loopback.
      show_output: Whether what tasks and actors print is shown.
    """
    if importlib.util.find_spec("ray") is None:
        raise UserError('--workers and --seeds need an extra: pip install "mixture-agents[ray]"')
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():  # As in a task of --seeds.
        yield
        return
    with global_state.environment_restored(), _process_restored():
        _set_environment(is_local=address is None)
        import ray

        try:
            _start(address, logging_level=logging.ERROR, log_to_driver=show_output)
            with _agents_tied_to_this_process():
                yield
        finally:
            ray.shutdown(wait_for_processes=True)


def _set_environment(is_local: bool) -> None:
    """Ray reads these as it is imported, and its processes inherit them."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"  # It would outlast the connection.
    if is_local:
        os.environ["RAY_AUTH_MODE"] = "token"  # It keeps out the machine's other users.
        os.environ.setdefault("RAY_AUTH_TOKEN", _token())


@functools.cache
def _token() -> str:
    """One token serves the whole process, because Ray remembers the first that it reads."""
    return secrets.token_hex(32)


@contextlib.contextmanager
def _process_restored() -> Iterator[None]:
    """Undoes Ray's exception hook, its fault handler, its log level and its draws from `random`."""
    logger = logging.getLogger("ray")
    excepthook, had_fault_handler, level = sys.excepthook, faulthandler.is_enabled(), logger.level
    random_state = random.getstate()
    try:
        yield
    finally:
        random.setstate(random_state)
        sys.excepthook = excepthook
        logger.setLevel(level)
        if not had_fault_handler:
            faulthandler.disable()


@contextlib.contextmanager
def _agents_tied_to_this_process() -> Iterator[None]:
    """After a kill -9 a local node dies at once, but its agents would linger for a minute."""
    import psutil  # Ray brings its own.

    nodes = [child for child in psutil.Process().children() if child.name() == "raylet"]
    agents = [str(agent.pid) for node in nodes for agent in node.children()]
    watch = ["sh", "-c", 'trap "" INT TERM; read _; kill -9 "$@" 2>/dev/null', "sh", *agents]
    with subprocess.Popen(watch, stdin=subprocess.PIPE) as watcher:  # The pipe closes as we die.
        try:
            yield
        finally:
            watcher.kill()


def _start(address: str | None, **options: Any) -> None:
    import ray

    handler = signal.getsignal(signal.SIGTERM)
    # Ray's processes inherit the mask, so a SIGTERM to the whole group leaves time to save.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM] if address is None else [])
    try:
        if address is not None:
            ray.init(address, **options)
            return
        with loopback.only():
            ray.init(
                "local",
                num_cpus=0,  # Workers then reserve none: see `Worker`.
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                **options,
            )
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        where = f"join the cluster at {address}" if address else "start"
        raise UserError(f"Ray could not {where}: {cause(error)}") from error
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray's own would exit without saving.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
