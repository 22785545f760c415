"""What the tests of the page share. Chromium is found on PATH."""

import contextlib
import shutil
import socket
import threading
from typing import NamedTuple

import uvicorn
from playwright.sync_api import expect

from cbir import Collection
from cbir.web.server import create_app

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
HOSTILE = "<img src=x onerror=alert(1)>"
PATIENCE = 60_000  # Milliseconds. A first request may compile.
expect.set_options(timeout=PATIENCE)


@contextlib.contextmanager
def serving(collection, **options):
    """Yield the address of a server on a thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        config = uvicorn.Config(
            create_app(collection, **options), log_level="critical", timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Site(NamedTuple):
    address: str
    collection: Collection
    photos: object

    def key(self, name):
        hit = self.collection.lookup(self.photos / name)
        return f"{hit.id}-{hit.content}"

    def labels(self, name):
        return self.collection.labels(self.photos / name)


def button(page, name):
    return page.get_by_role("button", name=name, exact=isinstance(name, str))


def card(page, name):
    return page.locator(".card", has=page.get_by_text(name, exact=True))


def names(page):
    return page.locator(".card .name")


def notice(page):
    return page.locator(".notice")


def label_selection(page, label, how="Add"):
    page.locator(".selection").get_by_label("Label").fill(label)
    button(page, how).click()
