"""Drives every view in Chromium, which is found on PATH."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pictures import blobs, write_blobs
from playwright.sync_api import expect, sync_playwright

from cbir import Collection

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
HOSTILE = "<img src=x onerror=alert(1)>"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need Chromium on PATH")
expect.set_options(timeout=60_000)  # A first request may compile.


@pytest.fixture(scope="module")
def site(demo, tmp_path_factory):
    (folder := tmp_path_factory.mktemp("site") / "photos").mkdir()
    for name in ("coffee1", "coffee2", "coffee3", "chelsea1", "chelsea2", "coins1", "brick1", "brick2"):
        shutil.copy(demo.photo(name), folder)
    shutil.copy(demo.photo("coins1"), folder / f"{HOSTILE}.jpg")
    shutil.copy(demo.queries[1], folder / "unlabelled.jpg")
    write_blobs(folder / "blobs", range(70))
    collection = Collection.create(folder / "index.cbir")
    collection.update(folder, shutil.copy(demo.folder / "labels.csv", folder))
    collection.add_labels({folder / "coins1.jpg": HOSTILE})
    with subprocess.Popen(
        [sys.executable, "-m", "cbir", "serve", "--index", collection.path, "--port", "0"],
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        yield re.search(r"http\S+", server.stderr.readline())[0], collection, folder
        server.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-background-networking"])


@pytest.fixture
def page(browser, site):
    page, faults = browser.new_page(base_url=site[0]), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(site[0]) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def open_picture(page, site, view, name):
    page.goto(f"#/{view}?image={site[1].lookup(site[2] / name).id}")


def first_name(page):
    return page.locator(".card .name").first


def test_browse_scroll_click_and_go_back(page):
    page.goto("")
    expect(page.locator(".card")).to_have_count(60)
    page.locator(".card").last.scroll_into_view_if_needed()
    expect(page.locator(".card")).to_have_count(80)
    page.get_by_alt_text("coffee1.jpg").click()
    expect(first_name(page)).to_contain_text("coffee")
    expect(page.locator(".card polygon")).to_have_count(2)
    expect(page.locator(".shares").first).to_have_attribute("title", re.compile(r"sift \d+%"))
    page.go_back()
    expect(page.locator("h1")).to_have_text("Pick a picture to search by")


@pytest.mark.parametrize("how", ["choose", "paste", "drop"])
def test_a_new_picture_searches(page, demo, how):
    page.goto("")
    if how == "choose":
        page.set_input_files("input[type=file]", demo.queries[2])
    else:
        expect(page.locator(".drop")).to_be_visible()
        page.evaluate(
            """([how, bytes]) => {
                const data = new DataTransfer();
                data.items.add(new File([new Uint8Array(bytes)], "x.jpg"));
                const kind = how === "drop" ? DragEvent : ClipboardEvent;
                dispatchEvent(new kind(how, {dataTransfer: data, clipboardData: data}));
            }""",
            [how, list(Path(demo.queries[2]).read_bytes())],
        )
    expect(page.locator("aside .name")).to_have_text("Your picture")
    expect(first_name(page)).to_contain_text("coffee")


def test_box_filter_and_feedback_by_keyboard(page, site):
    open_picture(page, site, "search", "coffee1.jpg")
    frame = page.locator(".query")
    frame.drag_to(frame, source_position={"x": 40, "y": 40}, target_position={"x": 240, "y": 180})
    expect(page.get_by_role("button", name="Whole picture")).to_be_visible()
    assert re.search(r"box=\d+%2C\d+%2C2\d\d%2C1\d\d", page.url)
    page.locator(".card a").first.focus()
    for key in ("+", "ArrowRight", "-"):
        page.keyboard.press(key)
    page.get_by_role("button", name="Refine with 2 marks").click()
    expect(page.locator(".chip.on")).to_contain_text("1 liked, 1 disliked")
    page.get_by_label("Filter by label").fill("bricks")
    page.keyboard.press("Enter")
    expect(page.locator(".card .name")).to_have_text([re.compile("brick")] * 2)


def test_the_map_goes_down_and_up(page):
    page.goto("#/map")
    expect(page.locator("h1")).to_have_text("80 pictures")
    size = page.locator(".branches strong").first.inner_text()
    page.locator(".mosaic").first.click()
    expect(page.locator("h1")).to_have_text(size)
    page.get_by_role("link", name="Everything").click()
    expect(page.locator("h1")).to_have_text("80 pictures")


def test_a_corrected_suggestion_is_saved(page, site):
    open_picture(page, site, "tag", "unlabelled.jpg")
    expect(page.locator("input[value=cat]")).to_be_checked()
    expect(page.locator(".voters img").first).to_have_attribute("alt", re.compile("chelsea"))
    assert site[1].labels(site[2] / "unlabelled.jpg") == []
    page.locator("input[value=animal]").uncheck()
    page.get_by_label("Add a label").fill("Chelsea")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#notice")).to_contain_text("Saved")
    assert site[1].labels(site[2] / "unlabelled.jpg") == ["Chelsea", "cat"]
    site[1].set_labels({site[2] / "unlabelled.jpg": []})


def test_duplicates_and_hostile_text(page):
    page.goto("#/duplicates")
    expect(page.locator(".group").first.locator(".name")).to_have_text(["coins1.jpg", f"{HOSTILE}.jpg"])
    expect(page.locator(".group").first).to_contain_text(re.compile(r"400 . 316 · \d+ kB"))
    page.get_by_role("link", name="Search").click()
    page.locator(".chip", has_text=HOSTILE).click()
    expect(page.locator(".card")).to_have_count(1)
    expect(page.locator(".card .faint")).to_contain_text(HOSTILE)


def test_errors_are_shown(page):
    page.goto("#/search?label=dog")
    expect(page.locator(".error")).to_contain_text("No image has the label 'dog'")
    page.set_input_files("input[type=file]", {"name": "x.jpg", "mimeType": "image/jpeg", "buffer": b"no"})
    expect(page.locator("#notice")).to_contain_text("Not a picture")


@pytest.mark.parametrize("view", ["search?image=3", "map", "tag?image=3"])
def test_a_dark_phone_needs_no_sideways_scrolling(page, view):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(f"#/{view}")
    expect(page.locator("h1")).to_be_attached()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 20, 23)")


def test_an_update_is_announced(page, site):
    page.goto("#/tag")
    expect(page.locator("#status")).to_have_text("80 pictures")
    blobs(99).save(site[2] / "later.png")
    site[1].update()
    expect(page.locator("#notice")).to_contain_text("The index was updated")
    (site[2] / "later.png").unlink()
    site[1].remove(site[2] / "later.png")
