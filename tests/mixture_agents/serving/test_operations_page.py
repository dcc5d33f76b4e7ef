"""Runs the commands of the page on operations, and checks the output that it shows."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mixture_agents.serving.hosted import COUNTS, FLAGS, GAUGES
from tests.mixture_agents.serving import faulty

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/bandits/operations.md").read_text("utf-8")


@pytest.mark.slow
@pytest.mark.skipif(not all(map(shutil.which, ["curl", "jq"])), reason="It needs curl and jq.")
def test_the_commands_print_what_the_page_shows(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    commands = "".join(re.findall(r"^```sh\n(.*?)^```", PAGE, re.M | re.S)).replace("8080", port)
    script = re.sub(r"^# .*", "echo; echo SHOWN", commands, flags=re.M)
    (serve := tmp_path / "mixture-serve").write_text(  # It writes no export, which is slow.
        f'#!/bin/sh\nexec "{sys.executable}" -m {faulty.__name__} --stop_within=300 "$@"\n'
    )
    serve.chmod(0o755)
    paths = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT), "no_proxy": "*"}
    printed = subprocess.check_output(
        ["bash", "-ec", f"set -o pipefail; trap 'kill -9 $!' EXIT\n{script}"],
        cwd=tmp_path,
        env=os.environ | paths,
        text=True,
    )
    shown = re.findall(r"^# (.*)", commands, re.M)
    for expected, part in zip(shown, printed.split("\nSHOWN")[:-1], strict=True):
        assert re.search(rf"(^|[\n}}]){re.escape(expected)}(\.0)?\n?$", part), part
    assert (tmp_path / "policy-backup" / "run.json").exists()


def test_the_pages_name_only_metrics_that_exist_and_every_count():
    known = {*(f"{name}_total" for name in COUNTS), *GAUGES, *FLAGS, "fault"}
    assert set(re.findall(r"`mixture_(\w+)`", PAGE)) - known == {"request_seconds_count"}
    serving = (ROOT / "docs/bandits/serving.md").read_text("utf-8")
    assert [name for name in (*COUNTS, *GAUGES) if f"`{name}`" not in serving] == []
