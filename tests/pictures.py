"""Pictures for tests, and small helpers."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

COUNTS = ("added", "changed", "moved", "unchanged", "missing", "skipped")


def blobs(seed, size=(64, 48)):
    """A smooth picture in its own colours."""
    rng = np.random.default_rng(seed)
    cells = rng.integers(0, 256, (3, 3))[rng.integers(3, size=(size[1] // 8, size[0] // 8))]
    return Image.fromarray(cells.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def write_blobs(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{seed}.png" for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        blobs(seed).save(path)
    return paths


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def names(hits):
    return [Path(hit.path).stem for hit in hits]


def subjects(hits):
    return [name.rstrip("0123456789") for name in names(hits)]


def counts(report):
    return {name: getattr(report, name) for name in COUNTS if getattr(report, name)}


def json_lines(result):
    return list(map(json.loads, result.stdout.splitlines()))


def with_comment(content, text):
    """Rewrite a JPEG's metadata alone."""
    return content[:2] + b"\xff\xfe" + (len(text) + 2).to_bytes(2, "big") + text.encode() + content[2:]


def taken_on(date):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = date
    return exif
