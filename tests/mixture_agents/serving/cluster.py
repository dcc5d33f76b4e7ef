"""A real PostgreSQL of our own, on loopback, which can be stopped and frozen."""

import contextlib
import importlib.util
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

PASSWORD = "hunter2-s3cret"


def programs():
    """The folder with `initdb`, or None. Debian keeps it off the PATH."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    has_driver = importlib.util.find_spec("psycopg")
    return next((Path(path).resolve().parent for path in found if path and has_driver), None)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Cluster:
    """Use it in `with`. PostgreSQL refuses to run as root, so it then runs as `nobody`.

    Without `fsync`, a commit still outlasts a crash of PostgreSQL, and no slow disk holds it up.
    """

    def __init__(self, fsync="off"):
        self._fsync = fsync
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="postgres")), free_port()
        self._user, self._numbers = "nobody" if os.geteuid() == 0 else None, itertools.count()

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "-Uowner", "--pwfile=password", "-Ascram-sha-256", "-EUTF8", "-N")
        self.start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):  # It is stopped already.
            self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories="
        options += f" -c fsync={self._fsync}"
        self._run("pg_ctl", "start", "-w", "-t300", "-llog", "-o", options)

    def stop(self, mode="fast"):
        """With "immediate" it is as after a crash."""
        self._run("pg_ctl", "stop", "-w", "-t300", "-m", mode)

    def processes(self):
        main = (self.folder / "data" / "postmaster.pid").read_text().split()[0]
        children = Path(f"/proc/{main}/task/{main}/children").read_text().split()
        return list(map(int, [main, *children]))

    @contextlib.contextmanager
    def frozen(self):
        stopped = self.processes()
        try:
            yield _signal(stopped, signal.SIGSTOP)
        finally:
            _signal(stopped, signal.SIGCONT)

    def url(self, schema="public"):
        place = f"127.0.0.1:{self.port}/postgres"
        return f"postgresql://owner:{PASSWORD}@{place}?options=-csearch_path%3D{schema}"

    def new_schema(self):
        self.execute(self.url(), f"CREATE SCHEMA {(name := f'test_{next(self._numbers)}')}")
        return name

    @staticmethod
    def execute(url, query):
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall() if cursor.description else []

    def _run(self, program, *arguments):
        command = [programs() / program, "-Ddata", *arguments]
        subprocess.run(command, cwd=self.folder, user=self._user, check=True, capture_output=True)


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, number)
