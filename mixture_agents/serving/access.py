"""Who may call a route: anyone, a caller with the token, or an operator with the admin token."""

import enum
import functools
import hmac
import urllib.parse

from aiohttp import web

from mixture_agents.serving.settings import (
    ADMIN_TOKEN_VARIABLE,
    TOKEN_VARIABLE,
    ServiceSettings,
    is_loopback,
)


class Role(enum.Enum):
    ANYONE, CALLER, ADMIN = range(3)


def refusal(request: web.Request, role: Role, settings: ServiceSettings) -> tuple[int, str] | None:
    """The status and the cause, if the request may not have a route of that role."""
    if _bears(request, settings.admin_token):
        return None
    if not settings.token and (header := _foreign_header(request)):
        return 403, (
            f"The {header} {request.headers[header]!r:.80} is not this machine's own, so the "
            f"request may be a web page's. To serve other names, set {TOKEN_VARIABLE}."
        )
    is_caller = _bears(request, settings.token)
    if role is Role.ADMIN and settings.admin_token:
        cause = "This route needs the admin token, as Authorization: Bearer TOKEN."
        return 403 if is_caller else 401, cause
    if role is not Role.ANYONE and settings.token and not is_caller:
        return 401, "Give the service's token, as Authorization: Bearer TOKEN."
    if role is Role.ADMIN and (not is_loopback(settings.host) or _foreign_header(request)):
        return 403, (
            "Off loopback, this route needs an admin token: start the service with "
            f"{ADMIN_TOKEN_VARIABLE} set, or with --admin_token_file."
        )
    return None


def _bears(request: web.Request, token: str | None) -> bool:
    if not token:
        return False
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        given.strip().encode(errors="replace"), token.encode()
    )


def _foreign_header(request: web.Request) -> str | None:
    """Any web page can post to loopback, from its own origin or under a name that it rebinds."""
    for header, start in (("Host", "//"), ("Origin", "")):
        if not all(_is_local(start + value) for value in request.headers.getall(header, ())):
            return header
    return None


@functools.lru_cache(64)
def _is_local(url: str) -> bool:
    try:
        return is_loopback(urllib.parse.urlsplit(url).hostname or "")
    except ValueError:
        return False
