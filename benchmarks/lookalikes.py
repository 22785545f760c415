"""Series of pictures that look alike and are all different, of many kinds."""

import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from scipy import ndimage

Rng = np.random.Generator
Series = Callable[[Image.Image, Rng, int], Image.Image | list[Image.Image]]  # (photo, rng, number)
WORDS = ["the", "a", "key", "door", "late", "early", "we", "you", "never", "look", "under", "mat", "rain"]


def written(image, where, text, size, colour="black"):
    image = image.copy()
    ImageDraw.Draw(image).text(where, text, colour, ImageFont.load_default(size))
    return image


def sentence(rng, length=6):
    return " ".join(rng.choice(WORDS, length))


def noisy(image, rng, deviation):
    pixels = np.asarray(image) + rng.normal(0, deviation, (image.height, image.width, 1))
    return Image.fromarray(pixels.clip(0, 255).round().astype(np.uint8))


def blank(size, colour="white"):
    return Image.new("RGB", size, colour)


def form():
    page = written(blank((827, 1169)), (70, 150), "INVOICE", 30)
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 827, 110), (20, 60, 120))
    for row in range(6):
        draw.rectangle((70, 370 + 38 * row, 760, 408 + 38 * row), outline="black")
    return page


def invoice(photo, rng, number):
    page = written(form(), (70, 220), f"Account {rng.integers(10**7, 10**8)}", 16)
    return written(page, (600, 620), f"Total due {rng.uniform(100, 999):.2f}", 18)


def one_digit(photo, rng, number):
    return written(form(), (70, 220), f"Receipt 2024-{number:04}", 13, "#444")


def scan(photo, rng, number):
    page = invoice(photo, rng, number).rotate(
        rng.normal(0, 0.05), Image.Resampling.BICUBIC, fillcolor="white"
    )
    return noisy(page.point(lambda value: 20 + value * 0.85), rng, 3)


def page_of_text(photo, rng, number):
    lines = [sentence(np.random.default_rng(line), 12) for line in range(30)]
    lines[number % 30] = sentence(rng, 12)
    return written(blank((620, 877)), (50, 60), "\n".join(lines), 15)


def payment(photo, rng, number):
    screen = blank((414, 896), "#f2f2f7")
    ImageDraw.Draw(screen).ellipse((157, 160, 257, 260), "#34c759")
    return written(written(screen, (120, 300), "Payment sent", 26), (150, 360), f"${number + 10}.50", 32)


def desktop(photo, rng, number):
    screen = ImageOps.fit(photo, (1024, 640))
    ImageDraw.Draw(screen).rectangle((760, 20, 1004, 70), "#eee")
    return written(screen, (770, 36), f"{number} {sentence(rng, 4)}", 13)


def terminal(photo, rng, number):
    screen = written(blank((800, 500), "#1e1e1e"), (10, 10), "$ make test\n" * 12, 14, "#ccc")
    return written(screen, (10, 260), f"{number} passed", 14, "#6a6")


def subtitle(photo, rng, number):
    return written(ImageOps.fit(photo, (854, 480)), (300, 430), f"{sentence(rng, 4)} {number}", 22, "white")


def clock(photo, rng, number):
    return written(
        ImageOps.fit(photo, (640, 480)), (8, 8), f"CAM 1  12:{number // 60:02}:{number % 60:02}", 12, "yellow"
    )


def shirt(photo, rng, number):
    image, colour = (
        blank((500, 500)),
        (40 + number % 6 * 35, 40 + number // 6 % 6 * 35, 40 + number // 36 * 45),
    )
    outline = [(190, 60), (310, 60), (450, 140), (355, 190), (355, 450), (145, 450), (145, 190), (50, 140)]
    ImageDraw.Draw(image).polygon(outline, colour)
    return image


def tripod(photo, rng, number):
    scene, x, y = ImageOps.fit(photo, (800, 600)), 30 + number % 30 * 24, 200 + number // 30 * 40
    ImageDraw.Draw(scene).ellipse((x, y, x + 9, y + 9), "#a33")
    return noisy(scene, rng, 1.5)


def hand_held(photo, rng, number):
    scene = ImageOps.fit(photo, (840, 630)).rotate(rng.normal(0, 0.4), Image.Resampling.BICUBIC)
    left, top = rng.uniform(10, 30, 2)
    return noisy(scene.resize((640, 480), box=(left, top, left + 780, top + 585)), rng, 2)


def slices(photo, rng, number):
    volume = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(160, 32, 32)), (3, 1, 1), mode="wrap"
    )
    tissue = ndimage.zoom(volume[number % 160], 8) / volume.std()
    inside = np.hypot(*(np.indices((256, 256)) - 128) / [[[100]], [[120]]]) < 1
    return Image.fromarray((inside * (120 + 50 * np.tanh(tissue))).astype(np.uint8))


def chart(photo, rng, number):
    image, heights = (
        written(blank((640, 480)), (250, 10), "Sales by month", 18),
        np.arange(12) * 17 % 200 + 120,
    )
    heights[number % 12] += 2 + 2 * (number // 12)
    for month, height in enumerate(heights):
        ImageDraw.Draw(image).rectangle((50 + 46 * month, 440 - height, 84 + 46 * month, 440), "steelblue")
    return image


def plot(photo, rng, number):
    image, curve = blank((640, 480)), 240 + 120 * np.sin(np.arange(56) / 7) + rng.normal(0, 2, 56)
    ImageDraw.Draw(image).rectangle((30, 30, 610, 450), outline="black")
    ImageDraw.Draw(image).line(list(zip(range(40, 600, 10), curve, strict=True)), "orange", 2)
    return image


def night_sky(photo, rng, number):
    sky = blank((640, 480), (4, 4, 9))
    for x, y in [*np.random.default_rng(0).uniform(0, 480, (40, 2)), *rng.uniform(0, 480, (2, 2))]:
        ImageDraw.Draw(sky).ellipse((x, y, x + 3, y + 3), (90, 90, 100))
    return noisy(sky.filter(ImageFilter.GaussianBlur(0.7)), rng, 1)


def dark_room(photo, rng, number):
    return noisy(tripod(photo, rng, number).point(lambda value: value // 8), rng, 1.5)


def small_on_black(photo, rng, number):
    image, (left, top) = blank((640, 480), "black"), rng.integers(0, 400, 2)
    image.paste(
        ImageOps.fit(photo, (640, 640)).crop((left, top, left + 240, top + 180)).reduce(2), (260, 195)
    )
    return image


def code(photo, rng, number):
    cells = np.random.default_rng(0).integers(2, size=(29, 29), dtype=np.uint8)
    cells[10 + number // 29, number % 29] ^= 1
    return Image.fromarray(255 * cells).resize((290, 290), Image.Resampling.NEAREST)


def frames(photo, rng, number):
    first = ImageOps.fit(photo, (200, 150))
    return [first, first.rotate(180), written(first, (20, 60), f"page {number}", 20, "red")]


KINDS: list[Series] = [
    invoice, one_digit, scan, page_of_text, payment, desktop, terminal, subtitle, clock, shirt, tripod,
    hand_held, slices, chart, plot, night_sky, dark_room, small_on_black, code, frames,
]  # fmt: skip
ENCODINGS = [("png", {}), ("jpg", {"quality": 92}), ("jpg", {"quality": 75}), ("webp", {"quality": 85})]


def write_lookalikes(folder: Path, photos: Sequence[str], count: int, seed: int) -> Iterator[Path]:
    """Write `count` of each kind, a quarter in each of four encodings."""
    rng = np.random.default_rng(seed)
    for kind in KINDS:
        photo = Image.open(io.BytesIO(Path(rng.choice(photos)).read_bytes())).convert("RGB")
        (folder / kind.__name__).mkdir(parents=True)
        for number in range(count):
            made, (suffix, options) = kind(photo, rng, number), ENCODINGS[number * len(ENCODINGS) // count]
            if isinstance(made, list):
                suffix = ("gif", "tif")[number % 2]
                made, options = made[0], {"save_all": True, "append_images": made[1:]}
            made.save(path := folder / kind.__name__ / f"{number:03}.{suffix}", **options)
            yield path
