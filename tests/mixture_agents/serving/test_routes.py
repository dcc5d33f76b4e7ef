"""The guards: on the flags, on requests, and on the names that callers may teach."""

import gzip
import threading
from concurrent import futures

import pytest

from mixture_agents.serving import admission, openapi, routes
from mixture_agents.serving.access import Role
from mixture_agents.serving.faults import StoreError
from mixture_agents.serving.settings import ServiceSettings
from multi_component.errors import UserError
from tests.mixture_agents.serving.running import Caller, Running


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Running(tmp_path_factory.mktemp("served") / "run", unit="user") as server:
        yield server


@pytest.fixture
def server(shared, monkeypatch):
    """`server.set` changes its flags for one test."""

    def change(**flags):
        for name, value in flags.items():
            monkeypatch.setitem(vars(shared.settings), name, value)

    shared.set, shared.token, shared.bandit = change, None, shared.hosting[""]
    return shared


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("decide", b'{"context": ', 400, "not valid JSON"),
        ("decide", b"\xff", 400, "not valid JSON"),
        ("decide", b"[" * 100_000, 400, "not valid JSON"),
        ("decide", b'{"context": {"age": NaN}}', 400, "give null"),
        ("decide", b'{"context": {"age": 1e999}}', 400, "not finite"),
        ("decide", b'{"context": [1]}', 400, "one object"),
        ("decide", b'{"context": {"availableActions": [], "available_actions": []}}', 400, "twice"),
        ("decide", b'{"city": "Oslo"}', 400, "the key 'city'"),
        ("decide", b'{"context": {"a": [1, 1e999]}}', 400, "not finite"),
        ("decide", b" " * (2**20 + 1), 413, "1,048,576 bytes"),
        ("reward", b'{"decision_id": "a", "reward": "1"}', 400, "finite number"),
        ("reward", b'{"reward": 1}', 400, "decision_id must be"),
        ("reward", b'{"decision_id": "a", "reward": 1}', 404, "is unknown"),
        ("reward", b'{"decision_id": "a", "reward": 1, "event_id": ""}', 400, "event_id must"),
        ("reward", b'{"rewards": [{"decision_id": "a", "reward": 1}, 1]}', 400, "rewards[1]: "),
        ("reward", b'{"rewards": [], "reward": 1}', 400, "both rewards and reward"),
        ("decide", b'{"contexts": [%s{}]}' % (b"{}," * 1000), 400, "1 to 1,000"),
        ("decide", b'{"context": {"mixture_time": 1}}', 400, "the key 'mixture_time'"),
        ("rollback", b"{}", 400, "policy_version must"),
        ("rollback", b'{"pin": true}', 400, "policy_version must"),
        ("versions", b'{"name": "good"}', 400, "no keys"),
        ("other", b"{}", 404, "Not Found"),
        ("status", b"{}", 405, "Not Allowed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_its_cause(server, path, body, status, cause):
    answer = server.send("POST", f"/v1/{path}", body)
    assert (server.status_code, cause in answer["error"]) == (status, True), answer


def test_a_reward_after_its_window_is_not_acknowledged(server):
    [decision] = server.decide([{}])
    server.set(reward_window=1e-3)
    server.wait_for(lambda status: status["default_rewards"])
    answer = server.call("/v1/reward", decision_id=decision["decision_id"], reward=1)
    assert (server.status_code, "has closed" in answer["error"]) == (409, True)


def test_a_full_disk_is_no_acknowledgement(server, monkeypatch):
    def add(*_):
        raise StoreError("database or disk is full")

    monkeypatch.setattr(server.bandit.batcher.store, "add", add)
    answer = server.call("/v1/decide", context={})
    assert (server.status_code, "disk is full" in answer["error"]) == (503, True)
    server.wait_for(lambda status: not status["faults"])


def test_overload_is_refused_at_once_and_can_be_watched(server, monkeypatch):
    monkeypatch.setattr(routes, "MAX_IN_FLIGHT", 3)
    done, decide = threading.Event(), server.bandit.batcher.policy.decide

    def send(path, body=None):
        (caller := Caller()).url = server.url
        caller.send("POST" if body else "GET", path, body)
        return caller.status_code

    monkeypatch.setattr(server.bandit.batcher.policy, "decide", lambda a: done.wait() and decide(a))
    with futures.ThreadPoolExecutor(4) as pool:
        sent = [pool.submit(send, "/v1/decide", b"{}") for _ in range(4)]
        futures.wait(sent, return_when="FIRST_COMPLETED")
        watched = list(map(send, ("/metrics", "/v1/status", "/healthz", "/readyz")))
        done.set()
    assert (sorted(each.result() for each in sent), watched) == ([200, 200, 200, 503], [200] * 4)
    assert 'seconds_count{route="/v1/decide",status="503"}' in server.call("/metrics")


@pytest.mark.parametrize(
    ("method", "path", "allowed"), [("GET", "/v1/decide", "POST"), ("POST", "/healthz", "GET,HEAD")]
)
def test_a_wrong_method_is_told_the_right_ones(server, method, path, allowed):
    server.send(method, path)
    assert (server.status_code, server.headers["Allow"]) == (405, allowed)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (gzip.compress(b"{}"), 200),
        (b"{}", 400),
        (gzip.compress(b'{"context": {}}')[:15], 400),
        (gzip.compress(b"{}")[:-8] + bytes(8), 400),
        (gzip.compress(b" " * 2**21), 413),
    ],
    ids=["sound", "plain", "cut short", "wrong checksum", "too large"],
)
def test_a_gzipped_body_is_checked(server, body, status):
    answer = server.send("POST", "/v1/decide", body, {"Content-Encoding": "gzip"})
    assert (server.status_code, "error" in answer) == (status, status != 200)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:8080", "Origin": "http://LOCALHOST:3000"}, 200),
        ({"Host": "[::1]:8080", "Origin": "http://127.0.0.1"}, 200),
        ({"Host": "shop.invalid:8080"}, 403),
        ({"Host": "localhost.shop.invalid"}, 403),
        ({"Host": "127.0.0.1.shop.invalid"}, 403),
        ({"Origin": "https://shop.invalid"}, 403),
        ({"Origin": "http://localhost@shop.invalid"}, 403),
        ({"Origin": "http://[::1"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_with_no_token_a_foreign_page_is_refused(server, headers, status):
    for request in [("POST", "/v1/decide", b"{}"), ("GET", "/v1/status", None)]:
        server.send(*request, headers | {"Content-Type": "text/plain"})
        assert server.status_code == status
    server.set(token="k")
    server.token = "k"
    assert "action" in server.send("POST", "/v1/decide", b"{}", headers)
    server.send("POST", "/v1/rollback", {"pin": False}, headers)  # It may come through a proxy.
    assert server.status_code == status


def test_a_fault_shows_in_every_view_and_its_cause_only_with_the_token(server):
    server.set(token="key")
    assert server.call("/readyz") == {"status": "ready"}
    server.bandit.faults.note("policy", "It has died.")
    error = server.call("/readyz")["error"]
    assert (server.status_code, "policy" in error, "died" in error) == (503, True, False)
    assert server.call("/healthz") == {"status": "ok"}
    server.token = "key"
    assert server.call("/readyz") == {"error": "It has died."}
    assert server.call("/v1/status")["faults"] == ["It has died."]
    lines = server.call("/metrics").splitlines()
    server.bandit.faults.note("policy", "")
    assert {'mixture_fault{part="policy"} 1.0', 'mixture_fault{part="store"} 0.0'} <= set(lines)


@pytest.mark.parametrize(
    ("flags", "token", "caller", "admin"),
    [
        ({}, None, None, None),
        ({"token": "key"}, "key", None, None),
        ({"token": "key"}, "no", 401, 401),
        ({"admin_token": "root"}, None, None, 401),
        ({"token": "key", "admin_token": "root"}, None, 401, 401),
        ({"token": "key", "admin_token": "root"}, "key", None, 403),
        ({"token": "key", "admin_token": "root", "host": "shop.invalid"}, "root", None, None),
        ({"token": "key", "host": "shop.invalid"}, "key", None, 403),
    ],
    ids=str,
)
def test_every_route_asks_for_its_token(server, flags, token, caller, admin):
    """The service listens on loopback, whatever its `host` is set to afterwards."""
    server.set(**flags)
    server.token, refusals = token, {Role.ANYONE: None, Role.CALLER: caller, Role.ADMIN: admin}
    for path, operation in openapi.routes():
        server.send(operation.method, path.format(name="none", id="%20"), b"[]")
        found = server.status_code if server.status_code in (401, 403) else None
        assert found == refusals[operation.role], path
    harmful = {each.name for each in openapi.OPERATIONS if each.role is Role.ADMIN}
    assert harmful == {"set_arms", "set_rules", "keep_version", "roll_back", "erase_unit"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"host": "example.invalid"}, "needs a bearer token"),
        ({"host": ""}, "needs a bearer token"),
        ({"reward_window": 0}, "--reward_window must be above 0"),
        ({"default_reward": float("nan")}, "must be finite"),
        ({"arms": ["a", "b"], "candidates": True}, "at most one"),
        ({"token": "key", "admin_token": "key"}, "must differ"),
    ],
)
def test_bad_flags_are_refused(flags, message, tmp_path):
    with pytest.raises(UserError, match=message):
        ServiceSettings(tmp_path, **flags).check()


def test_only_names_that_recur_are_learnt_and_only_so_many():
    names = admission.Names(["reward"], 256)
    rows = [{"reward": 1, "City": "Oslo", "age": 3, f"junk {n}": 1} for n in range(20)]
    assert names.admit(rows, ["city"], False) == [{"reward": 1, "city": "Oslo", "age": 3}] * 20
    assert names.left_out == 20
    wide = names.admit([{f"c{n}": 1 for n in range(900)}] * 20, ["city"], False)
    assert len(wide[0]) == 254
