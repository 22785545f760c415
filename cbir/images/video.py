"""Key frames: one for each shot of a video."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from PIL import Image

from cbir.errors import CbirError, ImageError, import_extra
from cbir.images.load import PIXEL_BUDGET, Box, Picture, check_size, load
from etree.jit import Array

MAX_KEY_FRAMES = 10_000
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg"  # No playlists: they name other files.
_SKETCH = (32, 24)
_CUT = 0.06  # Mean change of a sketch between frames, on a scale of 1 ...
_JUMP = 3  # ... and as a multiple of the recent changes.
_DRIFT = 0.22  # Since the key frame: a long pan or a dissolve has become another shot.
_SHORTEST_SHOT = 0.25  # Seconds; anything briefer is a flash.
_LONGEST_WAIT = 2.0


def _frames(file: IO[bytes], start: float = 0.0) -> Iterator[tuple[float, Any]]:
    """Yield (seconds, frame) from about `start` on."""
    av = import_extra("av", "video", "Video")
    try:
        with av.open(
            file, "r", options={"format_whitelist": _CONTAINERS}, metadata_errors="replace"
        ) as container:
            if not container.streams.video:
                raise ImageError("the file has no video stream")
            stream = container.streams.video[0]
            check_size(stream.width, stream.height)
            origin = float((stream.start_time or 0) * stream.time_base)
            if start > _LONGEST_WAIT:
                container.seek(int((origin + start - _LONGEST_WAIT) / stream.time_base), stream=stream)
            for number, frame in enumerate(container.decode(stream)):
                untimed = number / float(stream.average_rate or 25)
                yield round(untimed if frame.time is None else frame.time - origin, 3), frame
    except CbirError:
        raise
    except (av.FFmpegError, AttributeError) as error:  # A stream with no decoder has no width.
        raise ImageError(f"damaged or unsupported video: {getattr(error, 'strerror', error)}") from error


def _picture(
    frame: Any, path: str, time: float, budget: int = PIXEL_BUDGET, box: Box | None = None
) -> Picture:
    upright = Image.fromarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
    return dataclasses.replace(load(upright, budget, box), path=path, time=time)


def _change(first: Array, second: Array) -> float:
    return float(np.abs(first - second).mean()) / 255


def _shots(
    frames: Iterator[tuple[float, Any]], keep_going: Callable[[], None]
) -> Iterator[tuple[float, Any]]:
    """Yield a frame from the middle of each shot, or from two seconds into a long one."""
    av = import_extra("av", "video", "Video")
    shrink = av.video.reformatter.VideoReformatter()
    began, recent, previous, n_shots = 0.0, 0.0, None, 0
    kept: list[tuple[float, Any, Array]] = []  # At doubling distances from the shot's start.
    for time, frame in frames:
        keep_going()
        sketch = shrink.reformat(frame, *_SKETCH, "rgb24", interpolation="AREA").to_ndarray().astype(np.int16)
        step = 0.0 if previous is None else _change(sketch, previous)
        is_cut = step > max(_CUT, _JUMP * recent)
        if kept and (is_cut or (time - began > 2 * _LONGEST_WAIT and _change(sketch, kept[-1][2]) > _DRIFT)):
            if time - began >= _SHORTEST_SHOT:
                n_shots += 1
                yield min(kept, key=lambda option: abs(option[0] - (began + time) / 2))[:2]
            kept = []
        if not kept:
            began = time
        if not kept or 2 * (kept[-1][0] - began) + 0.1 <= time - began <= _LONGEST_WAIT:
            kept.append((time, frame, sketch))
        previous, recent = sketch, 0.7 * recent + 0.3 * min(step, 2 * recent + _CUT)
    if kept and (time - began >= _SHORTEST_SHOT or not n_shots):
        yield min(kept, key=lambda option: abs(option[0] - (began + time) / 2))[:2]


def key_frames(file: IO[bytes], path: str, keep_going: Callable[[], None]) -> Iterator[Picture]:
    """Yield a picture for each shot. `keep_going` is called at every frame, and may raise."""
    count = 0
    for count, (time, frame) in enumerate(_shots(_frames(file), keep_going), 1):
        if count > MAX_KEY_FRAMES:
            raise ImageError(f"the video is over the limit of {MAX_KEY_FRAMES} shots")
        yield _picture(frame, path, time)
    if not count:
        raise ImageError("the video has no frames")


def picture_at(path: str, time: float | None, budget: int = PIXEL_BUDGET, box: Box | None = None) -> Picture:
    """Load an indexed item again: an image, or the frame of a video at that time."""
    if time is None:
        return load(path, budget, box)
    with open(path, "rb") as file:
        for shown, frame in _frames(file, time):
            if shown >= time:
                return _picture(frame, path, time, budget, box)
    raise ImageError(f"the video ends before {time} s")
