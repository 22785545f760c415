"""Who may talk to the server, and how much they may send."""

import hashlib
import hmac
import html
import ipaddress
from collections.abc import Callable
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 128 << 20
MAX_JSON_BYTES = 1 << 20
MAX_SELECTION_BYTES = 32 << 20  # About 300,000 pictures.
_TAKING_SELECTIONS = ("/api/labels", "/api/downloads", "/api/lookup", "/api/duplicates/move")
_REFUSAL_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><title>etree-cbir</title>
<main><h1>These pictures are private</h1>{}</main></html>"""
_TOKEN_FORM = """<p>Open the address that <code>cbir serve</code> printed, or enter its token.</p>
<form><label>Token <input name="token" type="password" autofocus></label> <button>Open</button></form>"""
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


def _refusal(request: Request, status: int, reason: str) -> Response:
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": reason}, status)
    advice = _TOKEN_FORM if status == 401 else f"<p>{html.escape(reason.capitalize())}.</p>"
    return HTMLResponse(_REFUSAL_PAGE.format(advice), status)


def _is_from_elsewhere(request: Request) -> bool:
    """Say whether another site's page is calling the API.

    A proxy may have changed the Host. But another site could add a header of its own only with a
    leave that this server never gives.
    """
    headers = request.headers
    if "/api/" not in request.scope["path"] or "origin" not in headers or "x-requested-with" in headers:
        return False
    hosts = headers.get("host"), headers.get("x-forwarded-host")
    return (
        headers["origin"].partition("//")[2] not in hosts and headers.get("sec-fetch-site") != "same-origin"
    )


class Guard:
    """Middleware that stands before every request.

    Without a token, the Host must be loopback, which stops DNS rebinding. With one, it must be
    presented. Either way, no other site's page may call.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        # Cookies know no ports, so two servers on one machine need two names.
        self._cookie = f"cbir_{hashlib.sha256((token or '').encode()).hexdigest()[:8]}"

    def _is_token(self, offered: str | None) -> bool:
        return bool(offered) and hmac.compare_digest(ascii(offered), ascii(self._token))

    def _check(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self._token and not is_loopback(name):
            return _refusal(request, 403, "this server answers only to localhost")
        if self._token and self._is_token(request.headers.get("authorization", "").removeprefix("Bearer ")):
            return None
        if _is_from_elsewhere(request):
            return _refusal(request, 403, "requests from other sites are refused")
        if not self._token:
            return None
        if self._is_token(request.query_params.get("token")):
            welcome = RedirectResponse("./", 303)  # Takes the token out of the address bar.
            is_secure = request.headers.get("x-forwarded-proto", request.url.scheme) == "https"
            # A strict cookie would be withheld after a link from another site.
            welcome.set_cookie(self._cookie, self._token, secure=is_secure, httponly=True, samesite="lax")
            return welcome
        if self._is_token(request.cookies.get(self._cookie)):
            return None
        return _refusal(request, 401, "open /?token=YOUR_TOKEN, or send it as a bearer token")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse a request, or pass it on with a bounded body."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        if scope["type"] == "http":
            request = Request(scope)
            responder: Callable[..., Any] = self._check(request) or self._app
            await responder(scope, _bounded(request, receive), send_with_headers)
        elif scope["type"] == "lifespan":
            await self._app(scope, receive, send)


def _limit_of(path: str) -> int:
    if path.endswith("/uploads"):
        return MAX_UPLOAD_BYTES
    return MAX_SELECTION_BYTES if path.endswith(_TAKING_SELECTIONS) else MAX_JSON_BYTES


def _bounded(request: Request, receive: Receive) -> Receive:
    limit = _limit_of(request.scope["path"])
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
