"""The guards: on the flags, on requests, and on the names that callers may teach."""

import asyncio
import sqlite3

import pytest
from aiohttp.test_utils import TestClient, TestServer

from mixture_agents.serving import admission, routes
from mixture_agents.serving.settings import ServiceSettings
from mixture_agents.serving.store import Joined
from multi_component.errors import UserError

DECISION = dict.fromkeys(
    ["action", "propensity", "mixture_agent_id", "decision_id", "policy_version"], 1
)


async def decided(_):
    return [DECISION | {"city": "Oslo"}]


def post(path, bodies, answer=decided, token=None, headers=None):
    """Each body's status and answer. They are sent at once."""

    async def send(client, body):
        response = await client.post(path, data=body, headers=headers)
        return response.status, await response.json()

    async def serve():
        application = routes.Routes(answer, None, token).application()
        async with TestClient(TestServer(application, host="127.0.0.1")) as client:
            return await asyncio.gather(*(send(client, body) for body in bodies))

    return asyncio.run(serve())


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("decide", b'{"context": ', 400, "not valid JSON"),
        ("decide", b"\xff", 400, "not valid JSON"),
        ("decide", b"[" * 100_000, 400, "not valid JSON"),
        ("decide", b'{"context": {"age": NaN}}', 400, "give null"),
        ("decide", b'{"context": {"age": 1e999}}', 400, "not finite"),
        ("decide", b'{"context": [1]}', 400, "one object"),
        ("decide", b'{"city": "Oslo"}', 400, "the key 'city'"),
        ("decide", b'{"context": {"a": "%s"}}' % (b"x" * 2001), 400, "2,000 characters"),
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
    [(found, answer)] = post(f"/v1/{path}", [body])
    assert (found, cause in answer["error"]) == (status, True), answer


@pytest.mark.parametrize(("joined", "status"), [(Joined.UNKNOWN, 404), (Joined.LATE, 409)])
def test_a_reward_that_is_not_taken_is_not_acknowledged(joined, status):
    async def answer(_):
        return joined, None

    assert post("/v1/reward", [b'{"decision_id": "a", "reward": 1}'], answer)[0][0] == status


def test_a_full_disk_is_no_acknowledgement():
    async def answer(_):
        raise sqlite3.OperationalError("database or disk is full")

    [(status, answer)] = post("/v1/decide", [b"{}"], answer)
    assert (status, "disk is full" in answer["error"]) == (503, True)


def test_overload_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(routes, "MAX_IN_FLIGHT", 3)
    refusal, refused = routes._unavailable, asyncio.Event()
    monkeypatch.setattr(routes, "_unavailable", lambda cause: refused.set() or refusal(cause))

    async def answer(request):
        await refused.wait()
        return await decided(request)

    assert sorted(status for status, _ in post("/v1/decide", [b"{}"] * 4, answer))[2:] == [200, 503]


@pytest.mark.parametrize(("given", "status"), [("Bearer key", 200), ("Bearer no", 401), ("", 401)])
def test_a_token_is_checked(given, status):
    [(found, answer)] = post("/v1/decide", [b"{}"], token="key", headers={"Authorization": given})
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
    names = admission.Names(["reward"])
    rows = [{"reward": 1, "City": "Oslo", "age": 3, f"junk {n}": 1} for n in range(20)]
    assert names.admit(rows, ["city"], False) == [{"reward": 1, "city": "Oslo", "age": 3}] * 20
    assert names.left_out == 20
    wide = names.admit([{f"c{n}": 1 for n in range(900)}] * 20, ["city"], False)
    assert len(wide[0]) == admission.MAX_LEARNT_COLUMNS - 2
