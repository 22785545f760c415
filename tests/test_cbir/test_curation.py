import csv
import io
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pictures import blobs, json_lines, taken_on, write_blobs
from PIL import Image, ImageFilter
from worlds import scan, texture

from cbir import CbirError, Collection, Filters
from cbir.curation.split import stratify
from cbir.images import quality
from cbir.images.load import load
from cbir.indexing import extract

SPOILT = {
    "blurry": lambda image: image.filter(ImageFilter.GaussianBlur(2.5)),
    "dark": lambda image: image.point(lambda level: level // 6),
    "bright": lambda image: image.point(lambda level: 205 + level // 6),
    "blank": lambda image: Image.new("RGB", image.size, "teal"),
    "outlier": lambda image: scan(image.tobytes()[0]),
}


def problems(audit):
    return {(Path(finding.path).stem, finding.problem) for finding in audit}


@pytest.mark.parametrize("shape", [(40, 23), (5, 1), (4, 9), (1, 1)])
def test_the_sharpness_kernel_equals_plain_differences(shape):
    levels = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    x = levels.astype(float)
    for sums, lines in zip(quality._fourth_powers(levels), (x, x.T), strict=True):
        start, second, centre, end = lines[:-4], lines[1:-3], lines[2:-2], lines[4:]
        differences = (end - start, start - 2 * second + centre, start - 2 * centre + end)
        np.testing.assert_allclose(sums, [(one**4).sum() for one in differences], rtol=1e-4)
    assert quality.measure(load(levels)).mean == pytest.approx(x.mean(), abs=0.01)


def test_the_audit_finds_what_was_planted_and_changes_nothing(cbir, textures, tmp_path):
    collection, kinds = textures
    planted = {("2-1", "wrong-label"), ("3-1", "missing-label")}
    for kind, (problem, spoil) in enumerate(SPOILT.items()):
        spoil(texture(kind, 50)).save(tmp_path / "photos" / f"{problem}.png")
        planted.add((problem, problem))
    photos = tmp_path.resolve() / "photos"
    shutil.copy(photos / "5-5.png", photos / "twin.png")
    (photos / "broken.jpg").write_bytes(b"no picture")
    collection.update()
    collection.set_labels(kinds | {str(photos / "2-1.png"): "kind7", str(photos / "3-1.png"): []})
    before, audit = collection.info(), collection.audit()
    assert planted <= problems(audit) and len({name for name, _ in problems(audit) - planted}) <= 15
    wrong = audit.findings[0]
    assert (wrong.label, wrong.suggested) == ("kind7", "kind2") and {
        kinds[path] for path in wrong.voters
    } == {"kind2"}
    assert [audit.summary[name] for name in ("pictures", "duplicates", "unreadable", "blank")] == [
        306,
        1,
        1,
        1,
    ]
    assert audit.summary["without-keypoints"] >= 1 and collection.info() == before

    listed = [(line["path"], line["problem"]) for line in json_lines(cbir("audit", "--json"))]
    table = csv.DictReader(io.StringIO(cbir("audit", "--csv").stdout))
    assert (
        listed
        == [(row["path"], row["problem"]) for row in table]
        == [(one.path, one.problem) for one in audit]
    )
    assert json_lines(cbir("audit", "--summary", "--json")) == [audit.summary]
    assert "kind2" in cbir("audit", "--sheet", "sheet.jpg").stdout and Image.open("sheet.jpg").height > 1000
    assert cbir("audit", "--problem", "blank", "--paths").stdout.strip() == str(photos / "blank.png")
    assert "choose from" in cbir("audit", "--problem", "ugly", code=2).stderr


def test_one_of_several_labels_can_be_wrong_or_missing(textures):
    collection, kinds = textures
    labels = {path: [kind, "odd" if int(kind[-1]) % 2 else "even"] for path, kind in kinds.items()}
    first, second = list(kinds)[:41:40]
    collection.set_labels(labels | {first: ["kind0", "odd"], second: ["kind1"]})
    found = {(one.path, one.problem, one.label, one.suggested) for one in collection.audit() if one.suggested}
    assert found == {(first, "wrong-label", "odd", "even"), (second, "missing-label", None, "odd")}


def test_dark_pictures_are_normal_among_dark_ones_and_few_labels_miss_none(tmp_path):
    for seed in range(40):
        SPOILT["dark"](texture(seed % 2, seed)).save(tmp_path / f"{seed}.png")
    (collection := Collection.create(tmp_path / "index", "hsv")).update(tmp_path)
    collection.set_labels({tmp_path / f"{seed}.png": f"kind{seed % 2}" for seed in range(12)})
    assert not {problem for _, problem in problems(collection.audit())} - {"outlier"}


def test_quality_is_stored_while_indexing_or_else_read(tmp_path, monkeypatch):
    paths = write_blobs(tmp_path / "photos", range(8))
    Image.new("RGB", (30, 30)).save(tmp_path / "photos" / "black.png")
    (new := Collection.create(tmp_path / "new", "hsv")).update(paths[0].parent)
    monkeypatch.setattr(extract, "measure", lambda picture: quality.Quality())
    (old := Collection.create(tmp_path / "old", "hsv")).update(paths[0].parent)
    expected = problems(old.audit())
    shutil.rmtree(paths[0].parent)
    assert ("black", "blank") in expected == problems(new.audit())


@pytest.mark.parametrize("count", [0, 1, 2, 12])
@pytest.mark.parametrize("features", ["default", "sift"])
def test_tiny_collections(tmp_path, count, features):
    collection = Collection.create(tmp_path / "index", features)
    if paths := write_blobs(tmp_path / "photos", range(count)):
        collection.update(paths)
        assert collection.export(tmp_path / "all.csv") == collection.export(tmp_path / "all.csv") == count
    assert len(collection.sample(5)) == min(count, 5) and len(collection.vectors()[1]) == count
    assert sum(map(len, collection.split())) == count
    collection.set_labels(dict.fromkeys(paths, "same"))
    assert collection.audit().summary["pictures"] == count and not collection.sample(5)


def test_a_sample_covers_the_kinds_that_have_no_label(cbir, textures):
    collection, kinds = textures
    assert len({kinds[hit.path] for hit in collection.sample(20)}) == 10
    collection.set_labels({path: kind for path, kind in kinds.items() if kind < "kind6" and path[-5] == "1"})
    chosen = [line["path"] for line in json_lines(cbir("sample", 6, "--json"))]
    assert len(set(chosen)) == 6 and not any(map(collection.labels, chosen))
    assert {kinds[path] for path in chosen} >= {"kind6", "kind7", "kind8", "kind9"}
    assert len(cbir("sample", 999).stdout.splitlines()) == 300 - 18


@pytest.mark.parametrize("seed", range(5))
def test_every_label_gets_its_share_of_the_test_side(seed):
    rng = np.random.default_rng(seed)
    share, frequencies = rng.uniform(0.1, 0.5), np.array([0.5, 0.2, 0.05, 0.01])
    families = [
        [["abcd"[at] for at in np.flatnonzero(rng.random(4) < frequencies)]] * rng.geometric(0.7)
        for _ in range(900)
    ]
    is_test = stratify(families, share, seed)
    everyone, tested = (
        Counter(
            name
            for family, chosen in zip(families, mask, strict=True)
            if chosen
            for names in family
            for name in [*names, "all"]
        )
        for mask in (np.ones(900), is_test)
    )
    assert all(abs(tested[name] - share * count) <= 1.5 + 0.01 * count for name, count in everyone.items())


def test_a_split_keeps_copies_crops_and_bursts_together(cbir, demo, tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name in ("coffee", "chelsea", "astronaut", "coins"):
        photo = Image.open(demo.photo(f"{name}1"))
        photo.save(folder / f"{name}-0.png")
        shutil.copy(folder / f"{name}-0.png", folder / f"{name}-1.png")
        photo.resize((photo.width // 2, photo.height // 2)).save(folder / f"{name}-2.jpg")
        photo.crop((20, 20, photo.width * 4 // 5, photo.height * 4 // 5)).save(
            folder / f"{name}-3.jpg", quality=95
        )
    for shot in range(3):
        moved = blobs(7, (640, 480)).crop((8 * shot, 0, 600 + 8 * shot, 480))
        moved.save(folder / f"burst-{shot}.jpg", exif=taken_on(f"2024:07:31 18:30:0{shot}"))
    write_blobs(folder, range(20, 41))
    cbir("index", "photos")
    for seed in range(4):
        lines = json_lines(cbir("split", "--test", 0.4, "--seed", seed, "--json"))
        sides = {(Path(line["path"]).stem.partition("-")[0], line["split"]) for line in lines}
        assert len(sides) == 26 and Counter(line["split"] for line in lines) == {"train": 24, "test": 16}
    assert "between 0 and 1" in cbir("split", "--test", 20, code=2).stderr
    os.remove(folder / "20.png")
    assert "cbir index" in cbir("split", code=2).stderr


def test_exports_hold_the_vectors_and_never_replace_another_file(cbir, own_demo, tmp_path):
    collection = own_demo.collection
    collection.add_labels({own_demo.photo("astronaut1"): "=1+1"})
    paths, matrix = collection.vectors("vlad")
    assert paths == sorted(paths) and np.allclose(np.linalg.norm(matrix, axis=1), 1)
    best = collection.search(paths[0], 1, features="vlad")[0].path
    assert paths[np.argsort(matrix @ matrix[0])[-2]] == best
    for name in ("all.npz", "all.csv", "all.jsonl") * 2:
        assert cbir("export", name, "-k", 3, "--index", collection.path).stdout == "72 exported\n"
    with np.load("all.npz") as arrays:
        assert arrays["paths"].tolist() == paths and np.array_equal(arrays["vlad"], matrix)
        nearest, labels = arrays["paths"][arrays["neighbours"][:, 0]].tolist(), arrays["labels"].tolist()
    assert (
        np.mean(
            [Path(one).stem[:-1] == Path(other).stem[:-1] for one, other in zip(paths, nearest, strict=True)]
        )
        > 0.9
    )
    rows = list(csv.DictReader(Path("all.csv").read_text().splitlines()))
    lines = list(map(json.loads, Path("all.jsonl").read_text().splitlines()))
    assert [row["neighbour_1"] for row in rows] == [line["neighbours"][0] for line in lines] == nearest
    assert labels[0].startswith("=1+1;") and rows[0]["labels"] == "'" + labels[0]
    np.testing.assert_allclose(
        [[float(row["vlad_5"]) for row in rows], [line["vlad"][5] for line in lines]],
        [matrix[:, 5]] * 2,
        atol=1e-6,
    )
    assert len(collection.vectors("hsv", filters=Filters(label="cat"))[0]) == 6
    for target, reason in {own_demo.folder / "labels.csv": "no export", paths[0]: "must end in"}.items():
        with pytest.raises(CbirError, match=reason):
            collection.export(target)
    with pytest.raises(CbirError, match="keypoints"):
        collection.vectors("sift")


def test_rows_left_empty_in_a_sample_erase_nothing(cbir, tmp_path):
    paths = write_blobs(tmp_path / "photos", range(3))
    cbir("index", "photos", "--features", "hsv")
    form = cbir("sample", 3, "--csv").stdout
    for path in paths[:2]:  # Two people each fill in a part.
        Path("part.csv").write_text(form.replace(f"{path.name},", f"{path.name},by {path.stem}"))
        cbir("index", "--labels", "part.csv")
    assert Collection.open("index.cbir").info().labels == {"by 0": 1, "by 1": 1}
