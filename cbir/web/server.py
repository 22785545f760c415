"""Putting the API and the page together, and serving them."""

import contextlib
import mimetypes
import socket
import threading
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles

from cbir.collection import Collection
from cbir.errors import CbirError, GoneError, ImageError, UsageError
from cbir.web.api import routes
from cbir.web.api.messages import json_response
from cbir.web.guard import Guard, is_loopback

_SHORTEST_TOKEN = 8


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        return json_response({"detail": "; ".join(faults)}, 422)
    if isinstance(error, GoneError):
        return json_response({"detail": str(error)}, 410)
    return json_response({"detail": str(error)}, 400 if isinstance(error, UsageError | ImageError) else 500)


def create_app(
    collection: Collection, token: str | None = None, spares_folder: Path | None = None
) -> FastAPI:
    """Make the ASGI application."""
    # FastAPI's documentation pages load scripts from elsewhere; /openapi.json does not.
    app = FastAPI(title="etree-cbir", version=metadata.version("etree-cbir"), docs_url=None, redoc_url=None)
    app.add_middleware(Guard, token=token)
    for kind in (CbirError, OSError, RequestValidationError):
        app.add_exception_handler(kind, _explain)
    app.include_router(routes(collection, spares_folder))
    mimetypes.add_type("text/javascript", ".js")  # Windows' registry often says text/plain.
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _warm_up(collection: Collection) -> None:
    with contextlib.suppress(CbirError):  # A real request will report it.
        for first in collection.browse(limit=1):
            collection.search(first.item)
            collection.map()


def serve(
    collection: Collection,
    host: str,
    port: int,
    token: str | None,
    spares_folder: Path | None,
    announce: Callable[[str], None],
) -> None:
    """Serve until interrupted."""
    if token is None and not is_loopback(host):
        raise UsageError(f"serving on {host!r} would show your pictures to the network; give a --token")
    if token is not None and (len(token) < _SHORTEST_TOKEN or not token.isascii()):
        raise UsageError(f"a token needs at least {_SHORTEST_TOKEN} ASCII characters")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise CbirError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    with listener:
        # Connections inherit this. Without it, each reply's body waits 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        announce(
            f"Serving {len(collection):,} images at {address}{f'?token={quote(token)}' if token else ''}"
        )
        threading.Thread(target=_warm_up, args=(collection,), daemon=True).start()
        config = uvicorn.Config(
            create_app(collection, token, spares_folder), log_level="warning", timeout_graceful_shutdown=1
        )
        uvicorn.Server(config).run([listener])
