"""The service against its OpenAPI description. schemathesis does not install beside TF-Agents."""

import contextlib
import importlib.util
import subprocess
import sys

import pytest

from tests.mixture_agents.serving.test_service import PATIENT, Server

# A name that is a bandit's for most requests, so that they get past the 404.
_CONFIG = """
[dictionaries.names]
values = ["mail"]
[parameters]
"path.name" = { dictionary = "names", probability = 0.8 }
"""


@pytest.mark.skipif(
    not importlib.util.find_spec("schemathesis"), reason="`make test-light` runs it."
)
def test_every_route_answers_as_it_is_described(tmp_path):
    """A request that fits the schema may still not fit the run, as with an unknown arm."""
    flags = f"--root_dir={tmp_path}/run", "--arms=hat,cap", "--unit=user", "--max_bandits=3"
    (tmp_path / "schemathesis.toml").write_text(_CONFIG)
    with contextlib.ExitStack() as stack:
        server = Server(stack, *flags, *PATIENT)
        server.must("PUT", "/v1/bandits/mail/arms", arms=["short", "long"])
        server.visits(10)
        options = ["--checks=all", "--exclude-checks=positive_data_acceptance", "--seed=0"]
        options += [
            "--phases=examples,coverage,fuzzing",
            "--max-examples=5",
            "--request-timeout=120",
        ]
        options += ["--generation-database=none", "--suppress-health-check=all"]
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        done = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "Tested: " in done.stdout) == (0, True), done.stdout + done.stderr
        for at in ("/v1", "/v1/bandits/mail"):
            status = server.wait_until_learnt(at)
            assert (status["decisions"] > 0, status["trainer_failures"], status["faults"]) == (
                True,
                0,
                [],
            )
