"""Servers in processes of their own, with the default times, while they and the database fail."""

import contextlib
import itertools
import json
import signal
import subprocess
import sys
import time

import pytest

from tests.mixture_agents.serving.cluster import PASSWORD
from tests.mixture_agents.serving.running import learnt_of
from tests.mixture_agents.serving.test_service import FAULTY, PATIENT, Server

pytestmark = pytest.mark.slow


def learner_among(servers):
    for _, server in zip(range(4000), itertools.cycle(servers)):
        if server.call("/v1/status")["learns"]:
            return server
        time.sleep(0.05)
    raise AssertionError("No server learns.")


def command(*flags):
    return subprocess.run([*FAULTY, *flags], capture_output=True, text=True)


def test_learning_goes_on_when_its_server_freezes_or_dies(database, tmp_path):
    flags = f"--store={database}", "--arms=hat,cap", *PATIENT
    with contextlib.ExitStack() as stack:
        servers = [Server(stack, *flags, command=FAULTY) for _ in "ab"]  # They start at once.
        follower = Server(stack, *flags, "--learn=false", command=FAULTY)
        rewards = follower.visits(100)
        follower.wait_until_learnt()
        servers.remove(first := learner_among(servers))
        first.process.send_signal(signal.SIGSTOP)
        rewards |= follower.visits(100)
        follower.must("PUT", "/v1/arms", arms=["cap", "fez"])  # It waits for the next learner.
        first.process.send_signal(signal.SIGCONT)
        decided = first.decide([{}] * 100)
        assert {each["action"] for each in decided} <= {"cap", "fez"}
        rewards |= dict.fromkeys((each["decision_id"] for each in decided), 0)
        first.wait_for(lambda status: not status["learns"])

        servers[0].kill()
        rewards |= first.visits(20)
        status = follower.wait_until_learnt()
        assert (status["rows_learnt"], status["learns"], status["faults"]) == (320, False, [])
        assert (first.call("/v1/status")["learns"], first.stop(), follower.stop()) == (True, 0, 0)
    assert "320 rows" in command(flags[0], f"--write_run={tmp_path}/run").stdout
    assert learnt_of(tmp_path / "run") == (320, sum(rewards.values()))
    assert "already holds a run" in command(flags[0], f"--write_run={tmp_path}/run").stderr
    command(flags[0], f"--write_log={tmp_path}/log.jsonl").check_returncode()
    rows = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    assert {row["decision_id"]: row["reward"] for row in rows} == rewards


@contextlib.contextmanager
def crashed(cluster):
    cluster.stop("immediate")
    try:
        yield
    finally:
        cluster.start()


@contextlib.contextmanager
def read_only(cluster):
    def change(how):
        cluster.execute(cluster.url(), f"ALTER SYSTEM {how}")
        cluster.execute(cluster.url(), "SELECT pg_reload_conf()")

    change("SET default_transaction_read_only = on")
    try:
        yield
    finally:
        change("RESET default_transaction_read_only")


@pytest.mark.skipif(sys.platform != "linux", reason="It finds the database's processes in /proc.")
def test_it_refuses_while_the_database_is_down_or_frozen_and_then_recovers(
    database, cluster, tmp_path, capfd
):
    flags = f"--store={database}", "--arms=hat,cap", "--verbosity=1", *PATIENT
    with contextlib.ExitStack() as stack:
        server, said = Server(stack, *flags, command=FAULTY), []
        rewards = server.visits(20)
        for outage in (crashed(cluster), cluster.frozen(), read_only(cluster)):
            with outage:
                server.wait_for(lambda status: status["faults"])
                for path, body in [
                    ("/v1/decide", {"context": {}}),
                    ("/v1/reward", {"decision_id": min(rewards), "reward": rewards[min(rewards)]}),
                    ("/v1/versions", {}),
                    ("/v1/rollback", {"pin": False}),
                    ("/readyz", {}),
                ]:
                    said.append(server.call(path, **body)["error"])
                    assert server.status_code == 503, path
                assert server.call("/healthz") == {"status": "ok"}
                assert 'mixture_fault{part="store"} 1.0' in server.call("/metrics")
            server.wait_for(lambda status: not status["faults"])
            rewards |= server.visits(20)
        status = server.wait_until_learnt()
        assert (status["rows_learnt"], server.stop()) == (status["decisions"], 0)
    command(flags[0], f"--write_run={tmp_path}/run").check_returncode()
    assert learnt_of(tmp_path / "run") == (status["decisions"], sum(rewards.values()))
    wrong = command(flags[0].replace(PASSWORD, f"{PASSWORD}x"), *flags[1:2], "--port=0")
    assert ("authentication failed" in wrong.stderr, wrong.stderr.count("\n")) == (True, 1)
    mistyped = ["--store=", database], ["--port", flags[0]], [f"--root_dir={database}"]
    said += [command(*each).stderr for each in mistyped]
    assert PASSWORD not in "".join([*said, *capfd.readouterr(), wrong.stderr])
