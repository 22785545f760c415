import shutil

import pytest
from browsing import CHROMIUM, HOSTILE, PATIENCE, Site, serving
from pictures import write_blobs
from playwright.sync_api import sync_playwright

from cbir import Collection


@pytest.fixture(scope="session")
def _library(demo, tmp_path_factory):
    (photos := tmp_path_factory.mktemp("library").resolve() / "photos").mkdir()
    for name in ("coffee1", "coffee2", "coffee3", "chelsea1", "chelsea2", "coins1", "brick1", "brick2"):
        shutil.copy(demo.photo(name), photos)
    shutil.copy(demo.photo("coins1"), photos / f"{HOSTILE}.jpg")
    shutil.copy(demo.queries[1], photos / "unlabelled.jpg")
    write_blobs(photos / "blobs", range(70))
    collection = Collection.create(photos.with_name("index.cbir"))
    collection.update(photos, shutil.copy(demo.folder / "labels.csv", photos.parent))
    collection.add_labels({photos / "coins1.jpg": HOSTILE})
    return photos.parent


@pytest.fixture
def site(_library, tmp_path):
    """Eighty pictures, nine with labels, which the test may change."""
    folder = shutil.copytree(_library, tmp_path.resolve() / "library")
    (collection := Collection.open(folder / "index.cbir")).update()
    with serving(collection) as address:
        yield Site(address, collection, folder / "photos")


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("the browser tests need Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser):
    """Open pages, and fail if one has a fault, shows a dialog or calls another host."""
    faults, contexts = [], []

    def opened(address, **options):
        contexts.append(browser.new_context(base_url=address, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.text.startswith("TypeError") and faults.append(line.text))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        own = ("http://127.0.0.1:", "https://127.0.0.1:", "http://localhost:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        return page

    yield opened
    for context in contexts:
        context.close()
    assert not faults


@pytest.fixture
def page(browser, site, open_page):
    return open_page(site.address)
