"""Reviewing duplicates, and moving spares aside."""

import re

import pytest
from browsing import HOSTILE, button, card, names, notice, serving
from PIL import Image
from playwright.sync_api import expect

from cbir import Collection


@pytest.fixture
def copies(demo, tmp_path):
    (photos := tmp_path.resolve() / "photos").mkdir()
    photo = Image.open(demo.photo("coffee1"))
    photo.save(photos / "best.png")
    for name, factor in (("half.png", 2), (f"{HOSTILE}.png", 3)):
        photo.resize([side // factor for side in photo.size], Image.Resampling.LANCZOS).save(photos / name)
    (collection := Collection.create(tmp_path / "index", "hsv")).update(photos)
    return collection, photos


def test_a_group_is_compared_and_its_keeper_changed_but_nothing_moves_by_default(open_page, copies):
    with serving(copies[0]) as address:
        (page := open_page(address)).goto("#/duplicates")
        expect(page.locator(".group > p")).to_have_text("Keep the first, as it has the most detail.")
        expect(page.locator(".badge")).to_have_text(["Keep", "Spare", "Spare"])
        card(page, "half.png").locator("> a").click()
        expect(page.locator("figcaption")).to_have_text(
            [re.compile("Keep · best"), re.compile("Spare · half")]
        )
        page.locator("dialog").get_by_text("Keep instead").click()
        expect(page.locator("figcaption").first).to_contain_text("Keep · half")
        button(page, "Close").click()
        expect(card(page, "best.png")).to_contain_text("The better file")
        button(page, re.compile("Select 2 spares")).click()
        expect(page.locator(".selected .name")).to_have_text(["best.png", f"{HOSTILE}.png"])
        expect(button(page, "Move spares aside")).to_have_count(0)
        assert page.request.post("api/duplicates/move", data={"pictures": []}).status == 403


def test_spares_move_aside_and_come_back(open_page, copies, tmp_path):
    collection, photos = copies
    with serving(collection, spares_folder=tmp_path / "aside") as address:
        (page := open_page(address)).goto("#/duplicates")
        button(page, "Select all").click()
        button(page, "Move spares aside").click()
        expect(notice(page)).to_contain_text(re.compile("2 files moved aside.*1 file stayed.*not spare"))
        assert [path.name for path in photos.iterdir()] == ["best.png"]
        expect(names(page)).to_have_count(0)
        button(page, "Undo the last move").click()
        expect(names(page)).to_have_count(3)
        assert len(list(photos.iterdir())) == len(collection) == 3


def test_nothing_is_spare_once_its_keeper_has_gone(open_page, copies):
    with serving(copies[0]) as address:
        (page := open_page(address)).goto("#/duplicates")
        expect(names(page)).to_have_count(3)
        (copies[1] / "best.png").unlink()
        page.reload()
        expect(page.locator(".group > p")).to_contain_text("None is spare")
        expect(names(page)).to_have_count(2)
        expect(page.locator(".badge")).to_have_count(0)


def test_a_drive_that_is_away_is_no_proof_of_no_duplicates(open_page, copies, tmp_path):
    copies[1].rename(tmp_path / "away")
    with serving(copies[0]) as address:
        (page := open_page(address)).goto("#/duplicates")
        expect(page.get_by_role("alert")).to_contain_text("3 files could not be compared")
        expect(page.get_by_text("No duplicates")).to_have_count(0)
        (tmp_path / "away").rename(copies[1])
        page.reload()
        expect(names(page)).to_have_count(3)
