"""The guards: on the flags, on requests, and on the names that callers may teach."""

import asyncio
import gzip
import sqlite3

import pytest
from aiohttp.test_utils import TestClient, TestServer

from mixture_agents.serving import admission, routes
from mixture_agents.serving.faults import Faults
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import Joined, Request
from multi_component.errors import UserError

DECISION = dict.fromkeys(
    ["action", "propensity", "mixture_agent_id", "decision_id", "policy_version"], 1
)


async def decided(_):
    return Request({"city": "Oslo"}, [DECISION])


def with_client(use, answer=decided, token=None, faults=None):
    async def serve():
        served = routes.Routes(answer, lambda: {"decisions": 3}, faults or Faults(), token)
        async with TestClient(TestServer(served.application(), host="127.0.0.1")) as client:
            return await use(client)

    return asyncio.run(serve())


async def send(client, path, body=None, headers=None):
    response = await client.request("POST" if body else "GET", path, data=body, headers=headers)
    is_json = response.content_type == "application/json"
    return response.status, await (response.json() if is_json else response.text())


def post(path, body, headers=None, **service):
    return with_client(lambda client: send(client, path, body, headers), **service)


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
        ("other", b"{}", 404, "Not Found"),
        ("status", b"{}", 405, "Not Allowed"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
def test_a_bad_request_is_told_its_cause(path, body, status, cause):
    found, answer = post(f"/v1/{path}", body)
    assert (found, cause in answer["error"]) == (status, True), answer


@pytest.mark.parametrize(("joined", "status"), [(Joined.UNKNOWN, 404), (Joined.LATE, 409)])
def test_a_reward_that_is_not_taken_is_not_acknowledged(joined, status):
    async def answer(_):
        return joined, None

    assert post("/v1/reward", b'{"decision_id": "a", "reward": 1}', answer=answer)[0] == status


def test_a_full_disk_is_no_acknowledgement():
    async def answer(_):
        raise sqlite3.OperationalError("database or disk is full")

    status, answer = post("/v1/decide", b"{}", answer=answer)
    assert (status, "disk is full" in answer["error"]) == (503, True)


def test_overload_is_refused_at_once_and_can_be_watched(monkeypatch):
    monkeypatch.setattr(routes, "MAX_IN_FLIGHT", 3)
    done = asyncio.Event()

    async def answer(request):
        await done.wait()
        return await decided(request)

    async def overload(client):
        sent = [asyncio.create_task(send(client, "/v1/decide", b"{}")) for _ in range(4)]
        await asyncio.wait(sent, return_when="FIRST_COMPLETED")
        watched = [await send(client, p) for p in ("/metrics", "/v1/status", "/healthz", "/readyz")]
        done.set()
        return watched, await asyncio.gather(*sent)

    watched, answers = with_client(overload, answer)
    assert sorted(status for status, _ in answers) == [200, 200, 200, 503]
    assert [status for status, _ in watched] == [200] * 4
    assert 'seconds_count{route="/v1/decide",status="503"} 1.0' in watched[0][1]


@pytest.mark.parametrize(
    ("method", "path", "allowed"), [("GET", "/v1/decide", "POST"), ("POST", "/healthz", "GET,HEAD")]
)
def test_a_wrong_method_is_told_the_right_ones(method, path, allowed):
    response = with_client(lambda client: client.request(method, path))
    assert (response.status, response.headers["Allow"]) == (405, allowed)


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
def test_a_gzipped_body_is_checked(body, status):
    found, answer = post("/v1/decide", body, {"Content-Encoding": "gzip"})
    assert (found, "error" in answer) == (status, status != 200)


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
def test_with_no_token_a_foreign_page_is_refused(headers, status):
    assert post("/v1/decide", b"{}", headers | {"Content-Type": "text/plain"})[0] == status
    assert post("/v1/status", None, headers)[0] == status
    assert post("/v1/decide", b"{}", headers | {"Authorization": "Bearer k"}, token="k")[0] == 200


def test_a_fault_shows_in_every_view_and_its_cause_only_with_the_token():
    faults, key = Faults(), {"Authorization": "Bearer key"}
    service = {"token": "key", "faults": faults}
    assert post("/readyz", None, **service) == (200, {"status": "ready"})
    faults.note("trainer", "It has died.")
    assert post("/readyz", None, key, **service) == (503, {"error": "It has died."})
    status, answer = post("/readyz", None, **service)
    assert (status, "trainer" in answer["error"], "died" in answer["error"]) == (503, True, False)
    assert post("/healthz", None, **service)[0] == 200
    assert post("/v1/status", None, key, **service)[1]["faults"] == ["It has died."]
    lines = post("/metrics", None, key, **service)[1].splitlines()
    assert {'mixture_fault{part="trainer"} 1.0', 'mixture_fault{part="store"} 0.0'} <= set(lines)


@pytest.mark.parametrize(("given", "status"), [("Bearer key", 200), ("Bearer no", 401), ("", 401)])
def test_a_token_is_checked(given, status):
    found, answer = post("/v1/decide", b"{}", token="key", headers={"Authorization": given})
    assert (found, answer == DECISION) == (status, status == 200)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"host": "example.invalid"}, "needs a bearer token"),
        ({"host": ""}, "needs a bearer token"),
        ({"reward_window": 0}, "--reward_window must be above 0"),
        ({"default_reward": float("nan")}, "must be finite"),
        ({"arms": ["a", "b"], "candidates": True}, "at most one"),
        ({}, "holds no run"),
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
