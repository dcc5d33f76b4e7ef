"""One object in a Ray actor, and the way that calls reach it.

A Ray call costs milliseconds of CPU, which every step would pay. So an actor on this machine is
called over a Unix socket, and only one that cannot reach the socket is called through Ray.
"""

import contextlib
import functools
import os
import pickle
import tempfile
from collections.abc import Callable
from multiprocessing import connection
from typing import Any

import ray
from ray import cloudpickle

from multi_component.errors import UserError, cause, located
from multi_component.harness import interrupts
from multi_component.quiet import stderr_muted

_START_SECONDS = 300
_DIED = "its process died."

# Under protocol 5 a read-only array stays so, and a simulator may clip its action in place.
_pack = functools.partial(pickle.dumps, protocol=4)


class WorkerError(Exception):
    """Says what a worker raised, or how it was lost."""


class Worker:
    """Call `wait_until_ready`, then `send` and `receive` in turn, and at last `kill`.

    Args:
      make: Picklable. Makes the object, which has `close()`.
    """

    def __init__(self, make: Callable[[], Any]) -> None:
        # Our own local Ray offers no CPUs, so workers that mostly wait may outnumber the cores.
        cpus = min(1, ray.cluster_resources().get("CPU", 0))
        self._actor = _RemoteHost.options(num_cpus=cpus, scheduling_strategy="SPREAD").remote()
        self._task = self._actor.build.remote(cloudpickle.dumps(make))
        self._socket: connection.Connection | None = None

    def wait_until_ready(self) -> None:
        _unpack(_fetch(self._task, _START_SECONDS))
        # Only this account can enter the folder, and it is gone once the actor has dialled.
        with (
            contextlib.suppress(OSError),  # As when the path is too long for a socket.
            tempfile.TemporaryDirectory() as folder,
            connection.Listener(f"{folder}/s") as door,
        ):
            if _fetch(self._actor.dial.remote(door.address)):
                self._socket = door.accept()
                self._actor.serve.remote()

    def send(self, method: str, arguments: tuple) -> None:
        request = _pack((method, arguments))
        if self._socket is None:
            self._task = self._actor.answer.remote(request)
            return
        with contextlib.suppress(ConnectionError):  # `receive` reports it.
            self._socket.send_bytes(request)

    def receive(self) -> Any:
        if self._socket is None:
            return _unpack(_fetch(self._task))
        try:
            reply = self._socket.recv_bytes()
        except (EOFError, OSError) as error:
            raise WorkerError(_DIED) from error
        return _unpack(reply)

    def close(self) -> Any:
        """Starts to close the object, and returns the Ray task that does it."""
        self._hang_up()
        return self._actor.answer.remote(_pack(("close", ())))

    def kill(self) -> None:
        self._hang_up()
        ray.kill(self._actor)

    def _hang_up(self) -> None:
        if self._socket is not None:
            self._socket.close()


class _Host:
    """The actor's side."""

    _held: Any

    def build(self, make: bytes) -> bytes:
        interrupts.unblock()  # The learner must save first, and then it closes us.
        return _attempt(lambda: setattr(self, "_held", _load_quietly(make)()))

    def answer(self, request: bytes) -> bytes:
        method, arguments = pickle.loads(request)
        return _attempt(lambda: getattr(self._held, method)(*arguments))

    def dial(self, path: str) -> bool:
        try:
            self._socket = connection.Client(path)
        except OSError:
            return False
        os.register_at_fork(after_in_child=self._socket.close)  # Or a child would hide our death.
        return True

    def serve(self) -> None:
        with self._socket, contextlib.suppress(EOFError, ConnectionError):
            while True:
                self._socket.send_bytes(self.answer(self._socket.recv_bytes()))


_RemoteHost: Any = ray.remote(_Host)


def _load_quietly(packed: bytes) -> Any:
    """Loading imports TensorFlow, whose greetings every worker would repeat."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with stderr_muted():
        return pickle.loads(packed)


def _attempt(call: Callable[[], Any]) -> bytes:
    """An error travels as text, since the learner may lack the module that defines it."""
    try:
        return _pack(call())
    except Exception as error:
        return _pack(WorkerError(cause(error) if isinstance(error, UserError) else located(error)))


def _unpack(reply: bytes) -> Any:
    if isinstance(result := pickle.loads(reply), WorkerError):
        raise result
    return result


def _fetch(task: Any, seconds: float | None = None) -> Any:
    try:
        return ray.get(task, timeout=seconds)
    except ray.exceptions.GetTimeoutError as error:
        words = f"it was not ready in {seconds} s. Each needs a free CPU of the cluster."
        raise WorkerError(words) from error
    except ray.exceptions.RayActorError as error:
        raise WorkerError(_DIED) from error
    except ray.exceptions.RayError as error:
        raise WorkerError(cause(getattr(error, "cause", error))) from error
