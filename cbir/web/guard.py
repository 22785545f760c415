"""Who may talk to the server, and how much they may send."""

import hmac
import ipaddress
from collections.abc import Callable
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 128 << 20
MAX_JSON_BYTES = 1 << 20
_COOKIE = "cbir_token"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def is_loopback(host: str) -> bool:
    """Say whether a name or address can only mean this machine."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _refusal(status: int, reason: str) -> Response:
    return JSONResponse({"detail": reason}, status)


class Guard:
    """Middleware that stands before every request.

    Without a token, the Host must be loopback, which stops DNS rebinding. With one, it must be
    presented. Either way, no other site's page may call.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    def _is_token(self, offered: str | None) -> bool:
        return bool(offered) and hmac.compare_digest(ascii(offered), ascii(self._token))

    def _check(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self._token and not is_loopback(name):
            return _refusal(403, "this server answers only to localhost")
        if request.headers.get("origin", f"//{host}").partition("//")[2] != host:
            return _refusal(403, "requests from other sites are refused")
        if not self._token:
            return None
        if self._is_token(request.query_params.get("token")):
            welcome = RedirectResponse("./", 303)  # Takes the token out of the address bar.
            welcome.set_cookie(_COOKIE, self._token, httponly=True, samesite="strict")
            return welcome
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if self._is_token(bearer) or self._is_token(request.cookies.get(_COOKIE)):
            return None
        return _refusal(401, "open /?token=YOUR_TOKEN, or send it as a bearer token")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse a request, or pass it on with a bounded body."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "http":
            request = Request(scope)
            limit = MAX_UPLOAD_BYTES if scope["path"].endswith("/uploads") else MAX_JSON_BYTES
            responder: Callable[..., Any] = self._check(request) or self._app
            await responder(scope, _bounded(request, receive, limit), send_with_headers)
        elif scope["type"] == "lifespan":
            await self._app(scope, receive, send)


def _bounded(request: Request, receive: Receive, limit: int) -> Receive:
    received, too_large = 0, HTTPException(413, f"the request is over the limit of {limit >> 20} MiB")

    async def bounded() -> Message:
        nonlocal received
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    return bounded
