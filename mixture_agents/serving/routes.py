"""The HTTP routes, as `openapi.py` lists them. Every refusal is JSON, with its cause in `error`."""

import asyncio
import logging
import time
from typing import Any

from aiohttp import web

from mixture_agents.bandits.evaluation import lift
from mixture_agents.data.table_format import DECISION, REWARD
from mixture_agents.serving import access, bodies, openapi, orders
from mixture_agents.serving.access import Role
from mixture_agents.serving.faults import StoreError, UnavailableError, UnknownError, reason
from mixture_agents.serving.hosted import HostedBandit
from mixture_agents.serving.hosting import Hosting
from mixture_agents.serving.metrics import Metrics
from mixture_agents.serving.rewards import MAX_EVENTS, Joined, Reward
from mixture_agents.serving.settings import ServiceSettings
from multi_component.errors import UserError

Json = dict[str, Any]
MAX_IN_FLIGHT = 512  # For each bandit.
_READ_SECONDS = 10
_OF_A_PAGE = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}
_REFUSED_REWARDS = {
    Joined.UNKNOWN: (404, "The decision_id is unknown: it was not issued here, or is deleted."),
    Joined.LATE: (409, "The decision's reward window has closed, so its reward stays as it is."),
    Joined.TOO_LARGE: (
        400,
        f"A decision may have {MAX_EVENTS} events, whose total must be finite in float32.",
    ),
}


class Routes:
    """Each operation is the method of its name. One that returns a dict answers with that."""

    def __init__(self, settings: ServiceSettings, hosting: Hosting) -> None:
        self._settings, self._hosting, self._metrics = settings, hosting, Metrics()
        self._roles: dict[Any, Role] = {}

    def application(self) -> web.Application:
        @web.middleware
        async def guard(request: web.Request, handler: Any) -> web.StreamResponse:
            started, response = time.perf_counter(), await self._guarded(request, handler)
            resource = request.match_info.route.resource
            route = resource.canonical if resource else "other"
            self._metrics.observe(route, response.status, time.perf_counter() - started)
            return response

        application = web.Application(middlewares=[guard], client_max_size=bodies.MAX_BODY_BYTES)
        for path, operation in openapi.routes():
            handler = getattr(self, operation.name)
            self._roles[handler] = operation.role
            path = path.replace("{id}", "{id:.+}")  # An id may have braces.
            application.add_routes([web.route(operation.method, path, handler)])
        return application

    async def _guarded(self, request: web.Request, handler: Any) -> web.StreamResponse:
        role = self._roles.get(request.match_info.handler, Role.CALLER)
        if refused := access.refusal(request, role, self._settings):
            return _refusal(*refused, {"WWW-Authenticate": "Bearer"} if refused[0] == 401 else None)
        try:
            answer = await handler(request)
        except Exception as error:
            return _refusal_for(error, request)
        return web.json_response(answer) if isinstance(answer, dict) else answer

    async def _bandit(self, request: web.Request) -> HostedBandit:
        """A question is answered with what every server has done until now."""
        bandit = await self._hosting.find(request.match_info.get("name", ""))
        if request.method == "GET":
            await bandit.refresh()
        return bandit

    async def decide(self, request: web.Request) -> Json:
        with _Waiting(bandit := await self._bandit(request)):
            asked, is_batch = bodies.decide(await _body(request))
            decided = await bandit.decide(asked)
        answers = [each.decisions[0] if asked[0].top_k == 1 else each.decisions for each in decided]
        if is_batch:
            return {"decisions": answers}
        return answers[0] if isinstance(answers[0], dict) else {"decisions": answers[0]}

    async def reward(self, request: web.Request) -> Json | web.Response:
        with _Waiting(bandit := await self._bandit(request)):
            given, is_batch = bodies.reward(await _body(request))
            joined = await bandit.batcher.join(given)
        answers = [_joined(each, *own) for each, own in zip(given, joined, strict=True)]
        if is_batch:
            return {"rewards": answers}
        return _refusal(own["status"], own["error"]) if "error" in (own := answers[0]) else own

    async def get_arms(self, request: web.Request) -> Json:
        bandit = await self._bandit(request)
        return {"arms": bandit.arms(), "policy_version": bandit.status()["policy_version"]}

    async def set_arms(self, request: web.Request) -> Json:
        body = await _body(request.clone(client_max_size=bodies.MAX_ARMS_BYTES))
        given = await asyncio.to_thread(bodies.arms, body)
        return await self._hosting.set_arms(request.match_info.get("name", ""), *given)

    async def get_rules(self, request: web.Request) -> Json:
        return (await self._bandit(request)).rules()

    async def set_rules(self, request: web.Request) -> Json:
        await (bandit := await self._bandit(request)).order(bodies.rules(await _body(request)))
        return bandit.rules()

    async def get_lift(self, request: web.Request) -> Json:
        learner, over = (await self._bandit(request)).learner, request.query.get("over")
        return lift.for_json(await asyncio.to_thread(lift.of, learner, over))

    async def get_report(self, request: web.Request) -> web.Response:
        text = await asyncio.to_thread((await self._bandit(request)).page)
        return web.Response(text=text, content_type="text/html", headers=_OF_A_PAGE)

    async def list_versions(self, request: web.Request) -> Json:
        return {"versions": await asyncio.to_thread((await self._bandit(request)).versions)}

    async def keep_version(self, request: web.Request) -> Json:
        bodies.nothing(await _body(request))
        return await (await self._bandit(request)).order(orders.KeepVersion())

    async def roll_back(self, request: web.Request) -> Json:
        return await (await self._bandit(request)).order(bodies.rollback(await _body(request)))

    async def erase_unit(self, request: web.Request) -> Json:
        return await (await self._bandit(request)).order(orders.Erase(request.match_info["id"]))

    async def get_status(self, request: web.Request) -> Json:
        return (await self._bandit(request)).status()

    async def get_health(self, request: web.Request) -> Json:
        await self._probed(request)
        return {"status": "ok"}

    async def get_readiness(self, request: web.Request) -> Json:
        if not (faults := (await self._probed(request)).faults.by_part):
            return {"status": "ready"}
        parts = f"There is a fault in: {', '.join(faults)}. /v1/status has the cause."
        raise UnavailableError(" ".join(faults.values()) if self._is_caller(request) else parts)

    async def get_metrics(self, request: web.Request) -> web.Response:
        bandit = await self._bandit(request)
        if name := request.match_info.get("name"):
            bandits, broken = {name: bandit}, {}
        else:
            bandits, broken = dict(self._hosting.bandits), dict(self._hosting.broken)
        text = await asyncio.to_thread(self._metrics.text, bandits, broken)
        return web.Response(body=text, headers={"Content-Type": "text/plain; version=0.0.4"})

    async def list_bandits(self, _: web.Request) -> Json:
        await self._hosting.open_new()
        faults = {
            name: [*own.faults.by_part.values()] for name, own in self._hosting.bandits.items()
        }
        faults |= {name: [fault] for name, fault in self._hosting.broken.items()}
        listed = [{"name": name, "faults": faults[name]} for name in sorted(faults) if name]
        return {"bandits": listed, "limit": self._settings.max_bandits}

    async def get_openapi(self, _: web.Request) -> Json:
        return openapi.document()

    async def _probed(self, request: web.Request) -> HostedBandit:
        """A cause may quote a path or a value, so a caller with no token does not get it."""
        if request.match_info.get("name") in self._hosting.broken and not self._is_caller(request):
            raise UnavailableError("The bandit cannot be opened. /v1/bandits has the cause.")
        return await self._hosting.find(request.match_info.get("name", ""))

    def _is_caller(self, request: web.Request) -> bool:
        return not access.refusal(request, Role.CALLER, self._settings)


class _Waiting:
    """Counts a decision or a reward in flight. The other routes are needed most under overload."""

    def __init__(self, bandit: HostedBandit) -> None:
        self._bandit = bandit

    def __enter__(self) -> None:
        if self._bandit.in_flight >= MAX_IN_FLIGHT:
            raise UnavailableError(f"It is overloaded: {MAX_IN_FLIGHT} requests are waiting.")
        self._bandit.in_flight += 1

    def __exit__(self, *_: object) -> None:
        self._bandit.in_flight -= 1


def _joined(given: Reward, joined: Joined, total: float) -> Json:
    if refused := _REFUSED_REWARDS.get(joined):
        return {DECISION: given.decision_id, "status": refused[0], "error": refused[1]}
    return {DECISION: given.decision_id, REWARD: total, "repeat": joined is Joined.REPEAT}


async def _body(request: web.Request) -> bytes:
    if (size := request.content_length or 0) > request.client_max_size:
        raise web.HTTPRequestEntityTooLarge(request.client_max_size, size)
    if request.content.is_eof():
        return await request.read()
    return await asyncio.wait_for(request.read(), _READ_SECONDS)


def _refusal_for(error: Exception, request: web.Request) -> web.Response:
    if isinstance(error, UserError):
        return _refusal(404 if isinstance(error, UnknownError) else 400, str(error))
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        limit = bodies.MAX_ARMS_BYTES if request.method == "PUT" else bodies.MAX_BODY_BYTES
        return _refusal(413, f"The body is too large: the limit is {limit:,} bytes.")
    if isinstance(error, web.HTTPException):
        allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
        cause = f"{error.reason}: {request.method} {request.path[:80]}"
        return _refusal(error.status, cause, allowed)
    if isinstance(error, web.RequestPayloadError):
        return _refusal(400, "The body is damaged, or is not in its Content-Encoding.")
    if isinstance(error, asyncio.TimeoutError | ConnectionError):
        return _refusal(408, f"The body did not arrive whole within {_READ_SECONDS} seconds.")
    if isinstance(error, UnavailableError):
        return _unavailable(str(error))
    if isinstance(error, StoreError):
        return _unavailable(f"The store has a fault, so send the request again: {reason(error)}.")
    if isinstance(error, OSError):
        return _unavailable(f"The run could not be written: {reason(error)}. Send it again.")
    logging.getLogger("mixture_agents").error("A request failed.", exc_info=error)
    return _refusal(500, "The service has a fault, which is in its log.")


def _unavailable(cause: str) -> web.Response:
    return _refusal(503, cause, {"Retry-After": "1"})


def _refusal(status: int, cause: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": cause}, status=status, headers=headers)
