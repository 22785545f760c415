"""The large view, selections, and labels that must reach the picture that was shown."""

import csv
import re
import shutil
import zipfile
from pathlib import Path

import pytest
from browsing import button, card, label_selection, names, notice, serving
from playwright.sync_api import expect

from cbir import Collection, Filters


def add_label(page, label):
    page.get_by_label("Add a label").fill(label)
    page.keyboard.press("Enter")


def test_the_large_view_zooms_steps_and_edits(page, site):
    page.goto("#/search?label=coffee")
    expect(names(page)).to_have_count(3)
    first, second, _ = names(page).all_inner_texts()
    page.locator(".card > a").first.click()
    expect(page.locator("dl")).to_contain_text(
        re.compile(rf"{re.escape(str(site.photos))}Modified20.*\d+ kB")
    )
    width = page.locator(".pane .photo").bounding_box()["width"]
    page.keyboard.press("+")
    expect(page.locator(".pane img").last).to_have_attribute("src", re.compile("size=full"))
    assert page.locator(".pane .photo").bounding_box()["width"] == 2 * width > 1500
    page.keyboard.press("ArrowRight")
    expect(page.locator(".bar h2")).to_have_text(second)
    button(page, "Remove coffee").click()
    expect(notice(page)).to_contain_text("Removed coffee")
    assert "coffee" not in site.labels(second) and "coffee" in site.labels(first)
    expect(page.locator(".suggestions")).not_to_contain_text("coffee")
    with page.expect_download() as download:
        page.get_by_role("link", name="Original file").click()
    assert Path(download.value.path()).read_bytes() == (site.photos / second).read_bytes()
    page.keyboard.press("Escape")
    expect(card(page, second).locator("> a")).to_be_focused()
    assert "open=" not in page.url


def test_a_selection_is_labelled_and_that_is_undone(page, site):
    def carriers():
        return len(site.collection.browse(limit=99, filters=Filters(label="mine")))

    page.goto("")
    page.locator(".card input").nth(1).click()
    page.locator(".card > a").nth(5).click(modifiers=["Shift"])
    page.locator(".card > a").nth(3).click()
    label_selection(page, "mine")
    expect(notice(page)).to_contain_text("Added mine (4 pictures)")
    button(page, "Select all").click()
    expect(page.locator(".selection strong")).to_have_text("80 selected")
    label_selection(page, "mine")
    expect(notice(page)).to_contain_text("Added mine (76 pictures)")
    label_selection(page, "mine", "Remove")
    expect(notice(page)).to_contain_text("Removed mine (80 pictures)")
    button(page, "Undo").click()
    expect(notice(page)).to_contain_text("Undone. Added")
    assert carriers() == 80
    page.keyboard.press("Control+z")
    expect(notice(page)).to_contain_text("Undone. Removed mine (76 pictures)")
    assert carriers() == 4


def test_a_selection_is_taken_away(open_page, site):
    site.collection.add_labels({site.photos / "blobs/1.png": "coffee", site.photos / "coffee1.jpg": "=cmd"})
    (page := open_page(site.address, permissions=["clipboard-read"])).goto("#/search?label=coffee")
    button(page, "Select all").click()
    button(page, "Copy paths").click()
    paths = page.evaluate("navigator.clipboard.readText()").splitlines()
    assert sorted(Path(path).name for path in paths) == ["1.png", "coffee1.jpg", "coffee2.jpg", "coffee3.jpg"]
    with page.expect_download() as download:
        button(page, "CSV").click()
    rows = list(csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines()))
    assert [row["path"] for row in rows] == paths and any(row["labels"].startswith("'=cmd") for row in rows)
    (site.photos / "coffee2.jpg").write_bytes(b"another")
    with page.expect_download() as download:
        button(page, "Files").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert sorted(archive.namelist()) == ["LEFT OUT.txt", "blobs/1.png", "coffee1.jpg", "coffee3.jpg"]
        assert archive.read("coffee1.jpg") == (site.photos / "coffee1.jpg").read_bytes()
        assert b"coffee2.jpg has changed" in archive.read("LEFT OUT.txt")


@pytest.mark.parametrize("change", ["overwrite", "swap", "afresh"])
def test_a_label_reaches_the_picture_that_was_shown_or_none(page, site, change):
    first, second = site.photos / "blobs/1.png", site.photos / "blobs/2.png"
    shown = first.read_bytes()
    page.goto(f"#/tag?open={site.key('blobs/1.png')}")
    expect(page.locator(".stage img").last).not_to_have_js_property("naturalWidth", 0)
    if change == "afresh":
        page.wait_for_load_state("networkidle")  # Until then, the server writes to its cache.
        shutil.rmtree(site.collection.path)
        Collection.create(site.collection.path, "hsv").update(site.photos / "blobs")
    else:
        first.write_bytes(
            second.read_bytes() if change == "swap" else (site.photos / "brick1.jpg").read_bytes()
        )
        if change == "swap":
            second.write_bytes(shown)
        site.collection.update()
    add_label(page, "mine")
    expect(notice(page)).to_contain_text("Not saved" if change == "overwrite" else "Added mine")
    labelled = [hit for hit in site.collection.browse(limit=99) if "mine" in hit.labels]
    assert [Path(hit.path).read_bytes() for hit in labelled] == [shown] * (change != "overwrite")


def test_a_changed_file_is_never_shown_under_the_old_name(page, site):
    key = site.key("blobs/1.png")
    shutil.copy(site.photos / "blobs/2.png", site.photos / "blobs/1.png")
    page.goto(f"#/tag?open={key}")
    expect(page.locator(".stage .broken")).to_have_count(2)


def test_a_label_from_elsewhere_survives_a_save(page, site):
    page.goto(f"#/search?open={site.key('blobs/1.png')}")
    expect(page.locator(".saved")).to_have_text("None yet")
    site.collection.add_labels({site.photos / "blobs/1.png": "theirs"})
    add_label(page, "mine")
    expect(page.locator(".saved .chip")).to_have_text(["mine ×", "theirs ×"])
    assert site.labels("blobs/1.png") == ["mine", "theirs"]


def test_tagging_goes_through_a_list_once_and_labels_nothing_unseen(page, site, demo):
    (site.photos / "new").mkdir()
    for name in ("chelsea3", "chelsea4", "chelsea5"):
        shutil.copy(demo.photo(name), site.photos / "new")
    site.collection.update()
    page.goto(f"#/tag?folder={site.photos / 'new'}")
    expect(names(page)).to_have_count(3)
    first, second, third = names(page).all_inner_texts()
    button(page, "Label one by one").click()
    accept = button(page, re.compile("Accept .*cat"))
    expect(accept).to_be_enabled()
    expect(page.locator(".saved")).to_have_text("None yet")
    accept.click()
    expect(page.locator(".bar h2")).to_have_text(second)
    button(page, re.compile("Accept")).dispatch_event("click")  # The second half of a slow double click.
    button(page, "Skip").click()
    expect(page.locator(".bar h2")).to_have_text(third)
    button(page, "Skip").click()
    expect(notice(page)).to_contain_text("That was the last picture")
    expect(names(page)).to_have_text([first, second, third])
    assert ["cat" in site.labels(f"new/{name}") for name in (first, second, third)] == [True, False, False]


def test_an_upload_gets_suggestions(page, demo):
    page.goto("#/tag")
    page.set_input_files("input[type=file]", demo.queries[1])
    expect(page.locator(".upload .suggestions")).to_contain_text("cat")
    expect(page.locator(".voters img").first).to_have_attribute("alt", re.compile("chelsea"))


def test_the_audit_mends_a_label_in_one_click(open_page, textures):
    collection, kinds = textures
    wrong = next(iter(kinds))
    collection.set_labels(kinds | {wrong: "kind7"})
    with serving(collection) as address:
        (page := open_page(address)).goto("#/audit?problem=wrong-label")
        button(page, "Change to kind0").click()
        expect(card(page, Path(wrong).name)).to_contain_text("Done")
        assert collection.labels(wrong) == ["kind0"]
        button(page, "Audit again").click()
        expect(card(page, Path(wrong).name)).to_have_count(0)
        expect(button(page, "Audit again")).to_be_visible()
        assert not card(page, Path(wrong).name).count()


def test_all_of_a_ranking_means_what_was_seen(page, site):
    page.goto(f"#/search?image={site.key('coffee1.jpg')}")
    button(page, "Select all seen").click()
    expect(page.locator(".selection strong")).to_have_text(re.compile(r"^1\d selected"))


def test_the_large_view_survives_a_reload_far_down_and_back_returns_to_its_card(page, site):
    seventieth, next_one = site.collection.browse(offset=70, limit=2)
    page.goto(f"#/search?open={seventieth.id}-{seventieth.content}")
    expect(button(page, "Next picture")).to_be_enabled()
    add_label(page, "mine")
    button(page, "Remove mine").click()
    expect(button(page, "Remove mine")).to_have_count(0)
    page.keyboard.press("ArrowRight")
    expect(page.locator(".bar h2")).to_have_text(Path(next_one.path).name)
    page.keyboard.press("Escape")
    expect(page.locator('.card[data-at="71"] > a')).to_be_focused()
    page.keyboard.press("Enter")
    button(page, "Next picture").click()
    expect(page.locator(".bar h2")).not_to_have_text(Path(next_one.path).name)
    page.go_back()
    expect(page.locator('.card[data-at="72"] > a')).to_be_focused()
