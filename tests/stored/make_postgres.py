"""Stores a service's database in today's schema, unless that version is stored already."""

import lzma
import re
import subprocess
import tempfile

from mixture_agents.serving.postgres.schema import MIGRATIONS
from tests.mixture_agents.serving.cluster import Cluster, programs
from tests.mixture_agents.serving.running import Running
from tests.stored import archives


def make():
    """It has format 4's service, with its open decisions and its version, and has been served."""
    target, schema = archives.dump_of(len(MIGRATIONS)), f"stored_{len(MIGRATIONS)}"
    if target.exists():
        print(f"{target.name} is stored already, and must never be remade.")
        return
    with Cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        cluster.execute(cluster.url(), f"CREATE SCHEMA {schema}")
        with Running(archives.unpack(4, "service", folder), database=cluster.url(schema)) as server:
            server.wait_until_learnt()
        command = [programs() / "pg_dump", "--inserts", "-O", f"-n{schema}", cluster.url()]
        dump = subprocess.check_output(command, text=True)
    target.write_bytes(lzma.compress(re.sub(r"(?m)^(\\|--).*\n", "", dump).encode()))
