"""One budget for the pictures that all threads are decoding."""

import contextlib
import math
import threading
from collections.abc import Iterator

from PIL import Image

_BUDGET = 100_000_000  # Pixels. Each takes four bytes, and up to twice as many more while it is converted.
_HUGE = 32_000_000  # Pixels, above which copies of a whole picture are worth avoiding.
_STRIP = 64  # Rows of the result.

# Pillow's usual blocks are small enough for glibc to keep them, for each thread, after they are freed.
Image.core.set_block_size(256 << 20)  # type: ignore[attr-defined]

_in_use = 0
_freed = threading.Condition()


@contextlib.contextmanager
def room_for(n_pixels: int) -> Iterator[None]:
    """Wait until a picture fits beside the others. One that never could is decoded alone."""
    global _in_use
    share = min(n_pixels, _BUDGET)
    with _freed:
        _freed.wait_for(lambda: _in_use + share <= _BUDGET)
        _in_use += share
    try:
        yield
    finally:
        with _freed:
            _in_use -= share
            _freed.notify_all()


def reduced_if_huge(image: Image.Image) -> Image.Image:
    """Shrink a huge picture strip by strip, since Pillow would first copy a transparent one whole."""
    if image.width * image.height <= 2 * _HUGE or image.mode not in ("RGB", "RGBA", "L", "LA"):
        return image
    if "transparency" in image.info:  # One exact colour, which averaging would lose.
        return image
    factor = math.ceil(math.sqrt(image.width * image.height / _HUGE))
    small = Image.new(image.mode, (-(-image.width // factor), -(-image.height // factor)))
    for top in range(0, small.height, _STRIP):
        strip = image.crop((0, top * factor, image.width, min((top + _STRIP) * factor, image.height)))
        small.paste(strip.reduce(factor), (0, top))
    return small
