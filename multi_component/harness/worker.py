"""One object that lives in a Ray actor, and the calls to it."""

import contextlib
import functools
import os
import pickle
import stat
from collections.abc import Callable
from typing import Any, Protocol

import ray
from ray import cloudpickle

from multi_component.errors import UserError, cause, located
from multi_component.harness import devices, interrupts
from multi_component.quiet import stderr_muted

_START_SECONDS = 300

# Ray's own format makes arrays read-only, and a simulator may clip its action in place.
_pack = functools.partial(pickle.dumps, protocol=4)


class Closable(Protocol):
    """What a worker holds. Its other methods are called by name."""

    def close(self) -> None:
        """Releases the environments."""


class WorkerError(Exception):
    """Says what a worker raised, or how it was lost."""


class Worker:
    """Call `wait_until_ready`, then `send` and `receive` in turn, and at last `close` and `kill`.

    Args:
      make: A picklable function that makes the object.
    """

    def __init__(self, make: Callable[[], Closable]) -> None:
        # Our own local Ray offers no CPUs, so workers that mostly wait may outnumber the cores.
        cpus = min(1, ray.cluster_resources().get("CPU", 0))
        self._actor = _RemoteHost.options(num_cpus=cpus, scheduling_strategy="SPREAD").remote()
        self._task = self._actor.build.remote(cloudpickle.dumps(make), devices.gpus_are_hidden())

    def wait_until_ready(self) -> None:
        _fetch(self._task, _START_SECONDS)

    def send(self, method: str, arguments: tuple) -> None:
        self._task = self._actor.call.remote(_pack((method, arguments)))

    def receive(self) -> Any:
        return _fetch(self._task)

    def close(self) -> Any:
        """Starts to close the object, and returns the Ray task that does it."""
        self.send("close", ())
        return self._task

    def kill(self) -> None:
        ray.kill(self._actor)


class _Host:
    """The actor, which holds the object."""

    _held: Closable

    def build(self, make: bytes, hide_gpus: bool) -> bytes:
        interrupts.unblock()  # The learner must save first, and it then closes its workers.
        _keep_ray_from_forks()
        if hide_gpus:
            devices.hide_gpus()
        return _attempt(lambda: setattr(self, "_held", _load_quietly(make)()))

    def call(self, request: bytes) -> bytes:
        method, arguments = pickle.loads(request)
        return _attempt(lambda: getattr(self._held, method)(*arguments))


# Recording an event for each call would slow every step.
_RemoteHost: Any = ray.remote(enable_task_events=False)(_Host)


def _keep_ray_from_forks() -> None:
    """Closes Ray's connections in any child that the simulator forks.

    A child that held them open would hide this process's death from Ray for six minutes.
    """
    connections = _open_sockets()

    def disconnect() -> None:
        with open(os.devnull, "rb") as nowhere:
            for descriptor, _ in connections & _open_sockets():
                os.dup2(nowhere.fileno(), descriptor)

    os.register_at_fork(after_in_child=disconnect)


def _open_sockets() -> set[tuple[int, int]]:
    """The descriptor and the inode of each, since a descriptor's number may be used again."""
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2 and stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                found.add((descriptor, status.st_ino))
    return found


def _load_quietly(packed: bytes) -> Any:
    """Unpickling imports TensorFlow, whose start-up messages every worker would repeat."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with stderr_muted():
        return pickle.loads(packed)


def _attempt(call: Callable[[], Any]) -> bytes:
    """An error travels as text, since the learner may lack the module that defines it."""
    try:
        return _pack(call())
    except Exception as error:
        return _pack(WorkerError(cause(error) if isinstance(error, UserError) else located(error)))


def _fetch(task: Any, seconds: float | None = None) -> Any:
    try:
        result = pickle.loads(ray.get(task, timeout=seconds))
    except ray.exceptions.GetTimeoutError as error:
        reason = f"it was not ready in {seconds} s. Each needs a free CPU of the cluster."
        raise WorkerError(reason) from error
    except ray.exceptions.RayActorError as error:
        raise WorkerError("its process died.") from error
    except ray.exceptions.RayError as error:
        raise WorkerError(cause(getattr(error, "cause", error))) from error
    if isinstance(result, WorkerError):
        raise result
    return result
