"""The HTTP routes. Every refusal is JSON, with its cause under `error`."""

import asyncio
import hmac
import logging
import sqlite3
import time
import urllib.parse
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import prometheus_client
from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from mixture_agents.data.table_format import DECISION, REWARD
from mixture_agents.serving import bodies
from mixture_agents.serving.faults import PARTS, Faults
from mixture_agents.serving.settings import TOKEN_VARIABLE, is_loopback
from mixture_agents.serving.store import Joined
from multi_component.errors import UserError

MAX_IN_FLIGHT = 512
_READ_SECONDS = 10
_HEALTH, _READY = _PROBES = "/healthz", "/readyz"  # They need no token.
_REFUSED_REWARDS = {
    Joined.UNKNOWN: (
        404,
        "The decision_id is unknown: it was not issued here, or has been pruned.",
    ),
    Joined.LATE: (409, "The decision's reward window has closed, and it has the default reward."),
}


class Routes:
    """`answer` is `Batcher.answer`, and `status` gives most of the JSON of `/v1/status`."""

    def __init__(
        self,
        answer: Callable[[Any], Awaitable[Any]],
        status: Callable[[], dict[str, Any]],
        faults: Faults,
        token: str | None,
    ) -> None:
        self._answer, self._status, self._token, self._in_flight = answer, status, token, 0
        self._faults, self._registry = faults, prometheus_client.CollectorRegistry()
        self._seconds = prometheus_client.Histogram(
            "mixture_request_seconds",
            "Time to answer.",
            ["route", "status"],
            registry=self._registry,
        )

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Any) -> web.StreamResponse:
            started, response = time.perf_counter(), await self._guarded(request, handler)
            route = request.path if request.match_info.route.resource else "other"
            self._seconds.labels(route, response.status).observe(time.perf_counter() - started)
            return response

        application = web.Application(middlewares=[guard], client_max_size=bodies.MAX_BODY_BYTES)
        application.add_routes(
            [
                web.post("/v1/decide", self._decide),
                web.post("/v1/reward", self._reward),
                web.get("/v1/status", self._get_status),
                web.get(_HEALTH, self._health),
                web.get(_READY, self._ready),
                web.get("/metrics", self._metrics),
            ]
        )
        return application

    async def _guarded(self, request: web.Request, handler: Any) -> web.StreamResponse:
        if not self._token and (header := _foreign_header(request)):
            return _refusal(
                403,
                f"The {header} {request.headers[header]!r:.80} is not this machine's own, so the "
                f"request may be a web page's. To serve other names, set {TOKEN_VARIABLE}.",
            )
        if request.path not in _PROBES and not self._is_authorised(request):
            challenge = {"WWW-Authenticate": "Bearer"}
            return _refusal(
                401, "Give the service's token, as Authorization: Bearer TOKEN.", challenge
            )
        # The other routes wait for nothing, and are needed most under overload.
        if request.method == "POST" and self._in_flight >= MAX_IN_FLIGHT:
            return _unavailable(f"The service is overloaded: {MAX_IN_FLIGHT} requests are waiting.")
        self._in_flight += 1
        try:
            return await handler(request)
        except Exception as error:
            return _refusal_for(error, request)
        finally:
            self._in_flight -= 1

    def _is_authorised(self, request: web.Request) -> bool:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        return not self._token or (
            scheme.lower() == "bearer"
            and hmac.compare_digest(given.strip().encode(errors="replace"), self._token.encode())
        )

    async def _decide(self, request: web.Request) -> web.Response:
        asked = bodies.decide(await _body(request))
        decisions = (await self._answer(asked)).decisions
        return web.json_response(decisions[0] if asked.top_k == 1 else {"decisions": decisions})

    async def _reward(self, request: web.Request) -> web.Response:
        given = bodies.reward(await _body(request))
        joined, kept = await self._answer(given)
        if joined in _REFUSED_REWARDS:
            return _refusal(*_REFUSED_REWARDS[joined])
        return web.json_response(
            {DECISION: given.decision_id, REWARD: kept, "repeat": joined is Joined.REPEAT}
        )

    async def _get_status(self, _: web.Request) -> web.Response:
        return web.json_response(self._status() | {"faults": [*self._faults.by_part.values()]})

    async def _health(self, _: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def _ready(self, request: web.Request) -> web.Response:
        """A cause may quote a path or a value, so a caller with no token gets only its part."""
        if not (faults := self._faults.by_part):
            return web.json_response({"status": "ready"})
        parts = f"There is a fault in: {', '.join(faults)}. /v1/status has the cause."
        return _unavailable(" ".join(faults.values()) if self._is_authorised(request) else parts)

    async def _metrics(self, _: web.Request) -> web.Response:
        parts: list[Any] = [self._registry, _StatusMetrics(self._status(), self._faults.by_part)]
        text = b"".join(map(prometheus_client.generate_latest, parts))
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4"})


class _StatusMetrics:
    def __init__(self, status: dict[str, Any], faults: dict[str, str]) -> None:
        self._status, self._faults = status, faults

    def collect(self) -> Iterator[Any]:
        for name, value in self._status.items():
            if type(value) is int:
                yield CounterMetricFamily(f"mixture_{name}", f"{name}, as in /v1/status.", value)
        yield GaugeMetricFamily("mixture_faults", "As in /v1/status.", len(self._faults))
        by_part = GaugeMetricFamily("mixture_fault", "1 while the part has one.", labels=["part"])
        for part in PARTS:
            by_part.add_metric([part], part in self._faults)
        yield by_part


def _foreign_header(request: web.Request) -> str | None:
    """Any web page can post to loopback, from its own origin or under a name that it rebinds."""
    for header, start in (("Host", "//"), ("Origin", "")):
        for value in request.headers.getall(header, ()):
            try:
                host = urllib.parse.urlsplit(start + value).hostname
            except ValueError:
                host = None
            if not is_loopback(host or ""):
                return header
    return None


async def _body(request: web.Request) -> bytes:
    if (size := request.content_length or 0) > bodies.MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(bodies.MAX_BODY_BYTES, size)
    if request.content.is_eof():
        return await request.read()
    return await asyncio.wait_for(request.read(), _READ_SECONDS)


def _refusal_for(error: Exception, request: web.Request) -> web.Response:
    if isinstance(error, UserError):
        return _refusal(400, str(error))
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        return _refusal(
            413, f"The body is too large: the limit is {bodies.MAX_BODY_BYTES:,} bytes."
        )
    if isinstance(error, web.HTTPException):
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        cause = f"{error.reason}: {request.method} {request.path[:80]}"
        return _refusal(error.status, cause, allowed)
    if isinstance(error, web.RequestPayloadError):
        return _refusal(400, "The body is damaged, or is not in its Content-Encoding.")
    if isinstance(error, asyncio.TimeoutError | ConnectionError):
        return _refusal(408, f"The body did not arrive whole within {_READ_SECONDS} seconds.")
    if isinstance(error, sqlite3.Error):
        return _unavailable(f"Nothing was stored, since the store has a fault: {error}.")
    logging.getLogger("mixture_agents").error("A request failed.", exc_info=error)
    return _refusal(500, "The service has a fault, which is in its log. Nothing was stored.")


def _unavailable(cause: str) -> web.Response:
    return _refusal(503, cause, {"Retry-After": "1"})


def _refusal(status: int, cause: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": cause}, status=status, headers=headers)
