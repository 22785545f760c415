"""Searching, filtering, marking and walking the map."""

import os
import re
from pathlib import Path

import pytest
from browsing import HOSTILE, button, card, names, notice, serving
from pictures import blobs
from PIL import Image
from playwright.sync_api import expect
from worlds import Scenes, texture, write_scenes

from cbir import Collection


def test_back_returns_to_the_same_place_in_a_long_list(page):
    page.set_viewport_size({"width": 800, "height": 500})
    page.goto("")
    expect(page.locator("h1")).to_contain_text("80 pictures")
    last = page.locator('.card[data-at="79"]')
    while not last.count():
        page.mouse.wheel(0, 1500)
        page.wait_for_timeout(50)
    last.scroll_into_view_if_needed()
    assert page.locator(".card").count() < 40
    name, place = last.locator(".name").inner_text(), last.bounding_box()
    last.get_by_title("Find similar").click()
    expect(page.locator("aside .name")).to_have_text(name)
    page.go_back()
    expect(last.locator(".name")).to_have_text(name)
    assert last.bounding_box() == place


def test_hits_say_why_they_have_an_outline_or_none(page, site):
    page.goto(f"#/search?image={site.key('coffee1.jpg')}")
    expect(names(page).first).to_contain_text("coffee")
    expect(page.locator(".card polygon")).to_have_count(2)
    expect(page.locator(".why").first).to_have_text(re.compile(r"\d+ points line up"))
    expect(page.locator(".why").nth(3)).to_have_attribute("title", re.compile("too few points line up"))
    frame = page.locator(".query")
    frame.drag_to(frame, source_position={"x": 40, "y": 40}, target_position={"x": 240, "y": 180})
    expect(button(page, "Whole picture")).to_be_visible()
    assert re.search(r"box=\d+%2C\d+%2C2\d\d%2C\d{3}", page.url)
    page.get_by_role("link", name="Only outlined").click()
    expect(names(page)).to_have_text([re.compile("coffee")] * 2)


@pytest.mark.parametrize("how", ["choose", "paste", "drop", "heic"])
def test_a_new_picture_searches(page, demo, how, tmp_path):
    page.goto("")
    expect(page.locator(".drop")).to_be_visible()
    path = demo.queries[2]
    if how == "heic":
        pytest.importorskip("pillow_heif").from_pillow(Image.open(path)).save(path := tmp_path / "x.heic")
    if how in ("choose", "heic"):
        page.set_input_files("input[type=file]", path)
    else:
        page.evaluate(
            """([how, bytes]) => {
                const data = new DataTransfer();
                data.items.add(new File([new Uint8Array(bytes)], "x.jpg"));
                const kind = how === "drop" ? DragEvent : ClipboardEvent;
                dispatchEvent(new kind(how, {dataTransfer: data, clipboardData: data}));
            }""",
            [how, list(Path(path).read_bytes())],
        )
    expect(page.locator("aside .name")).to_have_text("Your picture")
    expect(names(page).first).to_contain_text("coffee")
    expect(page.locator(".query img")).not_to_have_js_property("naturalWidth", 0)


def test_filters_stay_and_counts_are_those_of_the_results(page, site):
    for number in range(3):
        os.utime(site.photos / f"blobs/{number}.png", (1e9, 1e9))
    site.collection.update()
    site.collection.add_labels({site.photos / f"blobs/{number}.png": "blob" for number in (0, 1, 5)})
    page.goto("")
    page.get_by_label("Folder").fill(str(site.photos / "blobs"))
    expect(page.locator("#folders option")).to_have_count(2)
    page.get_by_label("Until").fill("2001")
    button(page, "Filter").click()
    expect(names(page)).to_have_count(3)
    expect(page.locator(".counts .chip")).to_have_text(["blob 2"])
    card(page, "0.png").get_by_title("Find similar").click()
    expect(names(page)).to_have_count(2)
    expect(page.locator(".counts .chip")).to_have_text(["blob 1"])
    page.get_by_role("link", name="until 2001").click()
    expect(page.locator(".counts .chip")).to_have_text([re.compile("blob [12]")])
    expect(page.locator(".active .chip")).to_have_count(1)


def test_marks_last_and_are_taken_off_singly(page, site):
    page.goto(f"#/search?image={site.key('chelsea1.jpg')}")
    expect(names(page).first).to_contain_text("jpg")
    liked = names(page).first.inner_text()
    page.locator(".card > a").first.focus()
    for key in ("+", "ArrowRight", "Control+-", "ArrowRight", "-"):
        page.keyboard.press(key)
    marks = page.locator(".marked .photo")
    expect(marks).to_have_count(2)
    page.get_by_label("Filter by label").fill("bricks")
    button(page, "Not").click()
    expect(page.locator(".active .chip")).to_have_text("not bricks ×")
    expect(marks).to_have_count(2)
    page.go_back()
    expect(page.locator(".active .chip")).to_have_count(0)
    expect(card(page, liked).get_by_title("More like this")).to_have_attribute("aria-pressed", "true")
    page.locator(".card > a").first.focus()
    for key in ("Shift+Tab", "Enter"):  # Refine is one step from the cards.
        page.keyboard.press(key)
    expect(card(page, liked)).to_contain_text("You liked this")
    marks.last.click()
    button(page, "Refine").click()
    expect(page).to_have_url(re.compile(r"image=[^&]*&like=[^&]*$"))
    site.collection.remove(site.photos / liked)
    page.reload()
    expect(page.locator(".legend")).to_contain_text("1 marked picture left the index")
    expect(names(page).first).to_be_visible()


def test_words_find_pictures(open_page, tmp_path):
    (collection := Collection.create(tmp_path / "index", [Scenes()])).update(
        write_scenes(tmp_path / "scenes", 2)
    )
    with serving(collection) as address:
        (page := open_page(address)).goto("")
        page.get_by_label("Search by words").fill("cow")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_contain_text("Most similar")
        expect(names(page).nth(7)).to_contain_text("cow")


def test_a_video_hit_shows_its_frame_and_gives_its_file(open_page, tmp_path):
    av = pytest.importorskip("av")
    with av.open(str(video := tmp_path / "film.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", 5, width=128, height=128)
        for number in range(30):
            container.mux(stream.encode(av.VideoFrame.from_image(texture(number // 10 * 3, 0, 128))))
        container.mux(stream.encode())
    (collection := Collection.create(tmp_path / "index", "hsv")).update(video)
    texture(6, 0, 128).save(tmp_path / "query.png")
    with serving(collection) as address:
        (page := open_page(address)).goto("")
        page.set_input_files("input[type=file]", tmp_path / "query.png")
        expect(page.locator("aside .name")).to_have_text("Your picture")
        expect(names(page).first).to_have_text(re.compile("film.mp4 at 0:0[45]"))
        page.locator(".card > a").first.click()
        expect(page.locator(".stage img").last).to_have_js_property("naturalWidth", 128)
        with page.expect_download() as download:
            page.get_by_role("link", name="Original file").click()
        assert Path(download.value.path()).read_bytes() == video.read_bytes()


def test_the_map_goes_down_and_up_and_an_old_branch_is_not_shown(page, site):
    page.goto("#/map")
    expect(page.locator("h1 small")).to_have_text("80 pictures")
    size = page.locator(".branches strong").first.inner_text()
    page.locator(".mosaic").first.click()
    expect(page.locator("h1 small")).to_have_text(size)
    branch = page.url
    page.get_by_role("link", name="Everything").click()
    expect(page.locator("h1 small")).to_have_text("80 pictures")
    site.collection.remove(site.photos / "blobs/3.png")
    page.goto(branch)
    expect(page.locator("h1")).to_have_text("Everything 79 pictures")


def test_a_list_goes_on_when_its_last_picture_has_gone(page, site):
    page.set_viewport_size({"width": 500, "height": 400})
    page.goto("")
    expect(names(page).first).to_be_visible()
    site.collection.remove(site.collection.browse(offset=59, limit=1)[0].path)
    button(page, "Select all").click()
    expect(page.locator(".selection strong")).to_have_text("80 selected")


def test_hostile_text_stays_text(page):
    page.goto("")
    page.locator(".chip", has_text=HOSTILE).click()
    expect(names(page)).to_have_text(["coins1.jpg"])
    expect(page.locator(".card .labels")).to_contain_text(HOSTILE)


def test_an_update_is_announced(page, site):
    page.goto("#/tag")
    expect(page.locator("#status")).to_have_text("80 pictures")
    blobs(99).save(site.photos / "later.png")
    site.collection.update()
    expect(notice(page)).to_contain_text("The index was updated")
    button(page, "Refresh").click()
    expect(page.locator("h1 small")).to_have_text("73 pictures")
