"""Key frames: one for each shot of a video."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import IO, Any, NamedTuple

import numpy as np

from cbir.errors import CbirError, ImageError, import_extra
from cbir.images.files import open_regular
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
_FIRST_LEAD = 2.0  # Seconds before a wanted frame at which to look for a place to start decoding.


class _Frame(NamedTuple):
    decoded: Any
    pixel_aspect: float  # DVD, DV and HDV pixels are not square.
    taken: datetime | None


def _date_recorded(metadata: dict[str, str]) -> datetime | None:
    """An iPhone records the clock of the place. Other cameras give UTC, shown here as local time."""
    with contextlib.suppress(KeyError, ValueError):
        return datetime.fromisoformat(metadata["com.apple.quicktime.creationdate"]).replace(tzinfo=None)
    with contextlib.suppress(KeyError, ValueError, OverflowError, OSError):
        return datetime.fromisoformat(metadata["creation_time"]).astimezone().replace(tzinfo=None)
    return None


def _frames(file: IO[bytes], start: float = 0.0) -> Iterator[tuple[float, _Frame]]:
    """Yield (seconds, frame) from the beginning, or from an intra frame before or after `start`."""
    av = import_extra("av", "video", "Video")
    file.seek(0)
    # Old videos have titles that are not UTF-8. From PyAV 19 on that does no harm, and this option is gone.
    lenient = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        # As plain `options`, the whitelist crashes PyAV 14 on MPEG program streams.
        with av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}, **lenient) as container:
            if not container.streams.video:
                raise ImageError("the file has no video stream")
            stream = container.streams.best("video")  # The first may be cover art.
            check_size(stream.codec_context.width, stream.codec_context.height)
            origin = float((stream.start_time or 0) * stream.time_base)
            frames = _decoded(av, container, stream)
            if start > 0:
                container.seek(int((origin + start) / stream.time_base), stream=stream)
                frames = itertools.dropwhile(lambda pair: pair[0] is None or not pair[1].key_frame, frames)
            period, aspect = 1 / float(stream.average_rate or 25), float(stream.sample_aspect_ratio or 1)
            time, taken = -period, _date_recorded(container.metadata)
            for stamp, frame in frames:
                time = time + period if stamp is None else float(stamp * stream.time_base) - origin
                yield round(time, 3), _Frame(frame, aspect, taken)
    except CbirError:
        raise
    except (av.FFmpegError, AttributeError) as error:  # A stream with no decoder has no width.
        raise ImageError(f"damaged or unsupported video: {getattr(error, 'strerror', error)}") from error


def _decoded(av: Any, container: Any, stream: Any) -> Iterator[tuple[int | None, Any]]:
    """Yield (timestamp, frame), passing over damaged packets as a player does."""
    is_avi = container.format.name == "avi"  # It stores no `pts`, and FFmpeg's guesses are out of order.
    for packet in container.demux(stream):
        with contextlib.suppress(av.InvalidDataError):
            for frame in packet.decode():
                yield frame.dts if is_avi else frame.pts, frame


def _is_mirrored(decoded: Any) -> bool:
    matrix = decoded.side_data.get("DISPLAYMATRIX")
    return matrix is not None and np.linalg.det(np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2]) < 0


def _picture(
    frame: _Frame, path: str, time: float, budget: int = PIXEL_BUDGET, box: Box | None = None
) -> Picture:
    decoded = frame.decoded
    width = max(round(decoded.width * frame.pixel_aspect), 1)
    check_size(width, decoded.height)
    pixels = decoded.to_ndarray(width=width, format="rgb24")
    upright = np.rot90(pixels[::-1] if _is_mirrored(decoded) else pixels, round(decoded.rotation / 90))
    return dataclasses.replace(load(upright, budget, box), path=path, time=time, taken=frame.taken)


def _change(first: Array, second: Array) -> float:
    return float(np.abs(first - second).mean()) / 255


def _shots(
    frames: Iterator[tuple[float, _Frame]], keep_going: Callable[[], None]
) -> Iterator[tuple[float, _Frame]]:
    """Yield a frame from the middle of each shot, or from two seconds into a long one."""
    av = import_extra("av", "video", "Video")
    shrink = av.video.reformatter.VideoReformatter()
    began, recent, previous, n_shots = 0.0, 0.0, None, 0
    kept: list[tuple[float, _Frame, Array]] = []  # At doubling distances from the shot's start.
    for time, frame in frames:
        keep_going()
        small = shrink.reformat(frame.decoded, *_SKETCH, "rgb24", interpolation="AREA")
        sketch = small.to_ndarray().astype(np.int16)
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


def _frames_reaching(file: IO[bytes], time: float) -> Iterator[tuple[float, _Frame]]:
    """Return the frames from no later than `time`. MPEG streams have no index, so a seek can overshoot."""
    lead = _FIRST_LEAD
    while lead < time:
        frames = _frames(file, time - lead)
        if (first := next(frames, None)) and first[0] <= time:
            return itertools.chain([first], frames)
        lead *= 4
    return _frames(file)


def video_date(path: bytes) -> datetime | None:
    """Return when a video was recorded."""
    with open_regular(path) as file:
        return next((frame.taken for _, frame in _frames(file)), None)


def picture_at(path: str, time: float | None, budget: int = PIXEL_BUDGET, box: Box | None = None) -> Picture:
    """Load an indexed item again: an image, or the frame of a video at that time."""
    try:
        if time is None:
            return load(path, budget, box)
        with open_regular(path) as file:
            for shown, frame in _frames_reaching(file, time):
                if shown >= time:
                    return _picture(frame, path, time, budget, box)
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from error
    raise ImageError(f"the video ends before {time} s")
