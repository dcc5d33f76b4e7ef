"""Starts Ray on this machine, or joins a cluster. Ray is imported only from here on."""

import contextlib
import importlib.util
import logging
import os
import secrets
import signal
import subprocess
from collections.abc import Iterator
from typing import Any
from unittest import mock

from multi_component.errors import UserError, cause

_OBJECT_STORE_BYTES = 256 * 2**20  # It holds one step's observations at a time.


@contextlib.contextmanager
def connected(address: str | None, show_output: bool = False) -> Iterator[None]:
    """Inside the block Ray can be used. What it starts ends with the block, or with this process.

    Args:
      address: A cluster's, of which this machine is a node. None starts Ray here, on loopback.
      show_output: Whether what tasks and actors print is shown.
    """
    if importlib.util.find_spec("ray") is None:
        raise UserError("--workers and --seeds need Ray: install mixture-agents' `ray` extra.")
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system: loopback only.
        os.environ["RAY_AUTH_MODE"] = "token"  # Keeps out the machine's other users.
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    import ray

    if ray.is_initialized():  # As in one of the tasks of --seeds.
        yield
        return
    try:
        _start(address, logging_level=logging.ERROR, log_to_driver=show_output)
        with _agents_tied_to_this_process():
            yield
    finally:
        ray.shutdown(wait_for_processes=True)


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
        # Even with no dashboard and no usage reports, this server asks clouds' metadata addresses.
        no_server = mock.patch("ray._private.node.Node.start_api_server")
        with no_server, mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
            ray.init(
                "local",
                num_cpus=0,  # Workers then reserve none: see `Workers`.
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                **options,
            )
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        where = f"join the cluster at {address}" if address else "start"
        raise UserError(f"Ray could not {where}: {cause(error)}") from error
    finally:
        signal.signal(signal.SIGTERM, handler)  # Ray's own would exit without saving.
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
