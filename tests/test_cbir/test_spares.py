"""The promise: deleting every spare file loses nothing."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from pictures import encoded, json_lines, taken_on, with_comment
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps
from scipy.fft import dctn

from cbir import Collection
from cbir.demo import bundled_photo
from cbir.duplicates.residual import residual
from cbir.features.sift.describe import mirroring
from cbir.features.sift.extract import sift

FILTER = Image.Resampling


def written(image, text, where=(20, 20), size=14, colour="black"):
    ImageDraw.Draw(image := image.copy()).text(where, text, colour, ImageFont.load_default(size))
    return image


def scaled(image, factor, method=FILTER.LANCZOS):
    return image.resize((round(image.width * factor), round(image.height * factor)), method)


def groups_in(folder, features="hsv", **options):
    collection = Collection(folder / "index.cbir")
    collection.update(folder, features=features)
    return collection.duplicates(**options)


def stems(paths):
    return sorted(Path(path).stem for path in paths)


def spares(groups):
    return {Path(group.keep).stem: stems(group.spare) for group in groups if group.spare}


def form():
    page = written(Image.new("RGB", (620, 877), "white"), "INVOICE", (50, 120), 30)
    ImageDraw.Draw(page).rectangle((0, 0, 620, 90), "navy")
    return page


def with_subject(number):
    scene = bundled_photo("coffee.png")
    ImageDraw.Draw(scene).ellipse((40 + 20 * number, 30, 48 + 20 * number, 38), "white")
    return scene


SERIES = {
    "digit": lambda number: written(form(), f"Total 10{'386'[number]}.50", (400, 500)),
    "subtitle": lambda number: written(
        bundled_photo("chelsea.png"), f"Line {number}", (180, 270), 14, "white"
    ),
    "colour": lambda number: ImageOps.colorize(form().convert("L"), (60 * number, 40, 90), "white"),
    "subject": with_subject,
    "dark": lambda number: with_subject(number).point(lambda value: value // 8),
}


@pytest.mark.parametrize("suffix, quality", [("png", 0), ("jpg", 92), ("jpg", 60), ("webp", 80)])
def test_no_picture_of_a_series_is_spare_but_a_copy_of_one_is(tmp_path, suffix, quality):
    for name, make in SERIES.items():
        for number in range(3):
            make(number).save(tmp_path / f"{name}{number}.{suffix}", quality=quality)
        scaled(Image.open(tmp_path / f"{name}1.{suffix}"), 0.8).save(tmp_path / f"{name}.jpg", quality=90)
    assert spares(groups_in(tmp_path, variants=False)) == {f"{name}1": [name] for name in SERIES}


def test_a_webp_is_not_spare_if_it_has_moved_or_shows_too_little(tmp_path):
    scene = bundled_photo("chelsea.png")
    scene.save(tmp_path / "shot.png")
    scene.save(tmp_path / "copy.webp", quality=80)
    moved = scene.transform(scene.size, Image.Transform.AFFINE, (1, 0, 0.3, 0, 1, 0), FILTER.BICUBIC)
    moved.save(tmp_path / "next.webp", quality=60)
    for seed, name in enumerate(["night.png", "later.webp"]):
        grain = np.random.default_rng(seed).normal(12, 1.5, (240, 320))
        Image.fromarray(grain.round().astype(np.uint8)).save(tmp_path / name)
    assert spares(groups_in(tmp_path, variants=False)) == {"shot": ["copy"]}


def test_a_copy_finds_its_own_original_in_a_crowd(tmp_path):
    for number in range(30):
        (page := written(form(), f"Account {number * 7919 + 100003}", (50, 300), 20)).save(
            tmp_path / f"{number}.png"
        )
        if number % 3 == 0:
            scaled(page, 0.5).save(tmp_path / f"small{number}.jpg", quality=80)
    groups = groups_in(tmp_path)
    assert spares(groups) == {str(number): [f"small{number}"] for number in range(0, 30, 3)}
    assert {group.kind for group in groups} == {"copy"}


@pytest.mark.parametrize("suffix", ["gif", "tif"])
def test_every_frame_counts(tmp_path, suffix):
    first, second = (
        bundled_photo(name).resize((120, 90)).quantize(64) for name in ("coffee.png", "chelsea.png")
    )
    for name, last in (("a", first.rotate(180)), ("b", second.rotate(180)), ("same", first.rotate(180))):
        comment = {"comment": name} if suffix == "gif" else {"description": name}
        first.save(tmp_path / f"{name}.{suffix}", save_all=True, append_images=[second, last], **comment)
    first.save(tmp_path / "still.png")
    assert [stems(group.paths) for group in groups_in(tmp_path)] == [["a", "same"]]


@pytest.mark.parametrize("quality", [70, 95])
def test_the_original_beats_every_copy_however_large(tmp_path, quality):
    bundled_photo("astronaut.png").save(tmp_path / "z.jpg", quality=quality)
    original = Image.open(tmp_path / "z.jpg")
    made = {
        "enlarged.jpg": (scaled(original, 2, FILTER.BICUBIC), 95),
        "enlarged_lossless.png": (scaled(original, 1.3), 0),
        "finer.jpg": (original, 98),
        "lossless.png": (original, 0),
        "rough.jpg": (original, 30),
        "small.jpg": (scaled(original, 0.9), 95),
        "web.webp": (scaled(original, 0.5, FILTER.BILINEAR), 80),
    }
    for name, (image, own_quality) in made.items():
        image.save(tmp_path / name, quality=own_quality)
    os.utime(tmp_path / "z.jpg", (2e9, 2e9))
    [group] = groups_in(tmp_path)
    assert spares([group]) == {"z": stems(made)} and group.paths[0] == group.keep


def test_variants_and_crops_are_listed_with_their_original_and_never_spare(tmp_path):
    (photo := bundled_photo("coffee.png")).save(tmp_path / "z.jpg", quality=95)
    variants = {
        "bordered": ImageOps.expand(photo, 40, "black"),
        "brighter": ImageEnhance.Brightness(photo).enhance(1.05),
        "grey": photo.convert("L"),
        "mirrored": ImageOps.mirror(photo),
        "sharpened": photo.filter(ImageFilter.UnsharpMask(1, 60, 0)),
        "tilted": photo.rotate(1, FILTER.BICUBIC),
        "watermarked": Image.blend(photo, written(photo, "SAMPLE", (120, 150), 90, "white"), 0.5),
    }
    for name, image in variants.items():
        image.save(tmp_path / f"{name}.png")
    photo.crop((100, 50, 480, 350)).save(tmp_path / "cut.png")
    found = [
        (group.kind, Path(group.keep).stem, stems(group.paths[1:]), group.spare)
        for group in groups_in(tmp_path, "default")
    ]
    assert found == [("variant", "z", sorted(variants), []), ("crop", "z", ["cut"], [])]


def test_a_collage_does_not_join_its_photos(tmp_path):
    collage = Image.new("RGB", (900, 300))
    for number, name in enumerate(["astronaut.png", "coffee.png", "ihc.png"]):
        (photo := ImageOps.fit(bundled_photo(name), (300, 300))).save(tmp_path / name)
        collage.paste(photo, (300 * number, 0))
    collage.save(tmp_path / "collage.jpg", quality=90)
    found = [[Path(path).stem for path in group.paths] for group in groups_in(tmp_path, "default")]
    assert found == [["astronaut", "collage"], ["coffee", "collage"], ["ihc", "collage"]]


def test_other_shots_and_other_small_photos_are_no_crops(tmp_path):
    scene = bundled_photo("astronaut.png")
    scene.resize((400, 400), box=(10, 10, 500, 500)).save(tmp_path / "first.jpg")
    scene.rotate(0.5, FILTER.BICUBIC).resize((400, 400), box=(25, 18, 490, 483)).save(tmp_path / "second.jpg")
    for name in ("coffee.png", "chelsea.png"):
        ImageOps.expand(bundled_photo(name).resize((120, 90)), 200, "black").save(tmp_path / name)
    assert groups_in(tmp_path, "default") == []


def test_a_flattened_picture_is_spare_and_never_its_transparent_original(tmp_path):
    cutout, mask = bundled_photo("chelsea.png"), Image.new("L", (451, 300))
    ImageDraw.Draw(mask).ellipse((100, 40, 350, 260), 255)
    Image.composite(cutout, Image.new("RGB", mask.size, "white"), mask).save(
        tmp_path / "flat.jpg", quality=92
    )
    cutout.putalpha(mask)
    cutout.save(tmp_path / "z.png")
    assert spares(groups_in(tmp_path)) == {"z": ["flat"]}


def test_a_file_that_holds_more_than_its_picture_is_not_spare(tmp_path):
    (photo := bundled_photo("coffee.png")).save(tmp_path / "still.jpg", quality=95)
    small = encoded(scaled(Image.open(tmp_path / "still.jpg"), 0.5), "JPEG")
    (tmp_path / "motion.jpg").write_bytes(small + b"\0\0\0\x18ftypmp42" + bytes(range(256)))
    (tmp_path / "live.jpg").write_bytes(with_comment(small, "live"))
    (tmp_path / "live.mov").write_bytes(b"its video")
    grey = np.asarray(photo.convert("L").rotate(180))
    Image.fromarray(grey).save(tmp_path / "shallow.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert spares(groups_in(tmp_path)) == {"deep": ["shallow"]}


def test_a_turned_tag_is_the_same_picture_and_another_date_is_not(tmp_path):
    photo, exif = bundled_photo("chelsea.png"), Image.Exif()
    exif[0x0112] = 6
    photo.save(tmp_path / "tagged.jpg", exif=exif, quality=90)
    ImageOps.exif_transpose(Image.open(tmp_path / "tagged.jpg")).save(tmp_path / "upright.jpg", quality=60)
    for second, quality in enumerate((95, 80)):
        bundled_photo("coffee.png").save(
            tmp_path / f"{second}.jpg", exif=taken_on(f"2020:01:01 10:00:0{second}"), quality=quality
        )
    assert spares(groups_in(tmp_path)) == {"tagged": ["upright"]}


def test_among_equals_metadata_then_folder_labels_age_and_name_decide(tmp_path):
    content = encoded(bundled_photo("coffee.png").reduce(4), "JPEG")
    names = ["rich.jpg", "preferred/a.jpg", "labelled.jpg", "older copy.jpg", "plain name.jpg", "a (1).jpg"]
    (tmp_path / "preferred").mkdir()
    for name in names:
        (tmp_path / name).write_bytes(with_comment(content, "rated") if name == names[0] else content)
        os.utime(tmp_path / name, (0, 1e9 if "older" in name else 1.5e9))
    groups_in(tmp_path)
    (collection := Collection(tmp_path / "index.cbir")).set_labels({tmp_path / "labelled.jpg": "x"})
    for name, word in zip(names, ["metadata", "preferred", "labels", "oldest", "name"], strict=False):
        [group] = collection.duplicates(prefer=tmp_path / "preferred")
        assert group.keep == str(tmp_path / name) and word in group.reason
        (tmp_path / name).unlink()


def test_bursts_put_the_sharpest_first_and_have_no_spare(tmp_path, cbir):
    scene = bundled_photo("astronaut.png")
    for number, (blur, second) in enumerate([(2, 0), (0, 1), (1, 2), (0, 50)]):
        shot = scene.crop((6 * number, 3 * number, 480 + 6 * number, 480 + 3 * number))
        date = taken_on(f"2020:01:01 10:00:{second:02}")
        shot.filter(ImageFilter.GaussianBlur(blur)).save(tmp_path / f"{number}.jpg", exif=date)
    bundled_photo("coffee.png").resize((480, 480)).save(
        tmp_path / "other.jpg", exif=taken_on("2020:01:01 10:00:01")
    )
    assert groups_in(tmp_path) == []
    [burst] = json_lines(cbir("duplicates", "--bursts", "--json"))
    assert [Path(path).stem for path in burst["paths"]] == ["1", "2", "0"]
    assert (burst["kind"], burst["keep"], burst["spare"]) == ("burst", burst["paths"][0], [])


def test_the_command_lists_spares_with_reasons(tmp_path, cbir):
    bundled_photo("coffee.png").save("best.jpg", quality=95)
    scaled(Image.open("best.jpg"), 0.5).save("small.jpg")
    shutil.copy("small.jpg", "again.jpg")
    groups_in(tmp_path)
    assert stems(cbir("duplicates", "--spare").stdout.splitlines()) == ["again", "small"]
    shown = cbir("duplicates", "--sheet", "sheet.png").stdout
    assert "keep best.jpg, as it has the most detail" in shown and "300 x 200" in shown


def test_the_residual_agrees_with_a_plain_transform():
    rng = np.random.default_rng(0)
    stored, predicted = rng.uniform(50, 200, (2, 16, 24))
    steps, slack = rng.uniform(4, 60, (2, 8, 8))
    allowance = steps / 2 + slack + 1
    allowance[0, 0] += 4
    found = residual(stored, predicted, steps, slack, 0.0)
    for number, (top, left) in enumerate(np.ndindex(2, 3)):
        block = np.s_[8 * top : 8 * top + 8, 8 * left : 8 * left + 8]
        gaps = np.abs(dctn(stored[block] - predicted[block], norm="ortho"))
        expected = (
            np.sqrt(np.mean((gaps - allowance).clip(min=0) ** 2)),
            np.sqrt(np.mean(gaps**2)),
            predicted[block].std(),
        )
        assert [values[number] for values in found[:3]] == pytest.approx(expected, rel=1e-3)


def test_a_jpeg_leaves_no_excess_over_its_source():
    grey = bundled_photo("camera.png").convert("L").crop((0, 0, 203, 301))
    saved = Image.open(io.BytesIO(encoded(grey, "JPEG", quality=30)))
    found = residual(
        np.asarray(saved), np.asarray(grey), np.reshape(saved.quantization[0], (8, 8)), np.zeros((8, 8)), 0.0
    )
    assert found.excess.max() < 0.5 < 5 < found.difference.max()


def test_mirroring_permutes_a_descriptor():
    pixels = np.asarray(bundled_photo("astronaut.png").crop((0, 0, 385, 385)))
    own, mirrored = (
        sift(np.ascontiguousarray(side)).descriptors.astype(float) for side in (pixels, pixels[:, ::-1])
    )
    gaps = np.abs(own[:100, None, mirroring(128)] - mirrored).mean(axis=2).min(axis=1)
    assert np.median(gaps) < 1
