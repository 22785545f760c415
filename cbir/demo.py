"""A small labelled collection, made from the photos that come with scikit-image."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from cbir.errors import UsageError
from cbir.images.load import load
from cbir.labels.files import write_label_table

PHOTOS = {
    "astronaut.png": "person;space",
    "chelsea.png": "animal;cat",
    "coffee.png": "coffee;indoors",
    "rocket.jpg": "outdoors;rocket;space",
    "motorcycle_left.png": "indoors;motorcycle",
    "camera.png": "outdoors;person",
    "hubble_deep_field.jpg": "space;stars",
    "ihc.png": "medical;tissue",
    "retina.jpg": "eye;medical",
    "coins.png": "coins;indoors",
    "brick.png": "bricks;texture",
    "gravel.png": "gravel;texture",
}
_VIEWS = 6
_QUERIES = 4
_MARKER = ".cbir-demo"


def bundled_photo(name: str) -> Image.Image:
    """Load one of scikit-image's photos. It is part of that package, so nothing is downloaded."""
    import skimage.data

    return Image.fromarray(load(Path(skimage.data.data_dir, name)).pixels)


def random_view(photo: Image.Image, rng: np.random.Generator, zoom: float) -> Image.Image:
    """Photograph a photo again: closer by the factor `zoom`, a little askew, in other light."""
    width, height = photo.width / zoom, photo.height / zoom
    left, top = rng.uniform(0.3, 0.7, 2) * (photo.width - width, photo.height - height)
    turned = photo.rotate(rng.uniform(-8, 8), Image.Resampling.BICUBIC)
    view = turned.resize((400, round(400 * height / width)), box=(left, top, left + width, top + height))
    return ImageEnhance.Brightness(view).enhance(rng.uniform(0.85, 1.15))


def write_demo(folder: Path) -> list[Path]:
    """Write photos/, labels.csv and some unlabelled queries; return the queries."""
    if folder.exists() and not (folder / _MARKER).exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not the demo's; name a new folder")
    for name in ("photos", "queries"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).touch()
    rng, rows = np.random.default_rng(0), []
    queries: list[Path] = []
    for name, labels in PHOTOS.items():
        photo, stem = bundled_photo(name), Path(name).stem.partition("_")[0]
        for number in range(1, _VIEWS + 1):
            rows.append((f"photos/{stem}{number}.jpg", labels))
            random_view(photo, rng, rng.uniform(1.2, 1.7)).save(folder / rows[-1][0], quality=90)
        if len(queries) < _QUERIES:
            queries.append(folder / "queries" / f"{stem}.jpg")
            random_view(photo, rng, 2.4).save(queries[-1], quality=90)
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        write_label_table(file, rows, ("path", "labels"))
    return queries
