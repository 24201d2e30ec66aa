"""Read the frames of a video file, through PyAV.

A frame counts as a photo. Its name is its clip's with its time, such as `turn.mp4@0001200ms`.
"""

import contextlib
import math
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from curate.files.pixels import MAX_PIXELS, UnreadableError, has_photo_suffix

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv")
MAX_SECONDS = 7200
# Other formats of FFmpeg's, such as playlists, would make it open further files or URLs.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,asf"
_FORMATS_WITH_EXACT_SEEKING = ("mov", "matroska")
_TIME_IN_A_NAME = r"@([0-9]{7})ms$"
_MAX_MILLISECONDS_WITHOUT_SEEKING = 2000
_MILLISECONDS_PER_SECOND = 1000
_MICROSECONDS_PER_SECOND = 1_000_000


class Frame(NamedTuple):
    milliseconds: int  # from the start of its clip
    pixels: np.ndarray  # upright RGB


def is_video(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def is_photo_or_video(path: str) -> bool:
    return has_photo_suffix(path) or is_video(path)


def frame_name(clip: str, milliseconds: int) -> str:
    return f"{clip}@{milliseconds:07d}ms"


def milliseconds_of(frame: str) -> int:
    """Return the time in a frame's name, or -1 for another name."""
    match = re.search(_TIME_IN_A_NAME, frame)
    return int(match[1]) if match else -1


def file_of(name: str) -> str:
    """Return the name or path of a frame's clip. That of any other photo is returned as it is."""
    return re.sub(_TIME_IN_A_NAME, "", name)


def files_of(names: pd.Series) -> pd.Series:
    """Return `file_of` each name."""
    return names.str.replace(_TIME_IN_A_NAME, "", regex=True) if names.str.endswith("ms").any() else names


def sampled_frames(file: IO[bytes], per_second: float) -> Iterator[Frame]:
    """Yield up to `per_second` frames of each second. It may raise `UnreadableError`, also after some frames."""
    with _opened(file) as clip:
        next_sample = 0
        for milliseconds, frame in clip.decoded():
            sample = math.floor(milliseconds * per_second / _MILLISECONDS_PER_SECOND)
            if sample >= next_sample:
                next_sample = sample + 1
                yield Frame(milliseconds, clip.upright_rgb(frame))


def named_frames(file: IO[bytes], names: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the pixels of each of these frames that the clip has. It may raise `UnreadableError`."""
    by_time = {milliseconds_of(name): name for name in names if file_of(name) != name}
    with _opened(file) as clip:
        frames, reached, frame = clip.decoded(), -1, None
        for wanted in sorted(by_time):
            if clip.seeks_exactly and wanted - reached > _MAX_MILLISECONDS_WITHOUT_SEEKING:
                frames = clip.decoded(wanted)
            if reached < wanted:
                reached, frame = next((each for each in frames if each[0] >= wanted), (reached, frame))
            if reached == wanted:
                yield by_time[wanted], clip.upright_rgb(frame)


class _Clip:
    """The video stream of an open file."""

    def __init__(self, container: Any) -> None:
        self._container, self._stream = container, container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            raise UnreadableError("not_an_image")
        decoder = self._stream.codec_context
        decoder.thread_type = "AUTO"
        self._start = self._stream.start_time or 0
        self.seeks_exactly = container.format.name.startswith(_FORMATS_WITH_EXACT_SEEKING)
        seconds = (container.duration or 0) / _MICROSECONDS_PER_SECOND
        if seconds > MAX_SECONDS or decoder.width * decoder.height > MAX_PIXELS:
            raise UnreadableError("too_large")

    def decoded(self, seek_milliseconds: int | None = None) -> Iterator[tuple[int, Any]]:
        """Yield each frame with its time, from the start or from the key frame before `seek_milliseconds`."""
        stream = self._stream
        if seek_milliseconds is not None:
            offset = int(seek_milliseconds / _MILLISECONDS_PER_SECOND / stream.time_base)
            self._container.seek(self._start + offset, stream=stream)
        for number, frame in enumerate(self._container.decode(stream)):
            # The other formats have no times, or have them in the order of decoding.
            seconds = (
                (frame.pts - self._start) * stream.time_base if self.seeks_exactly else number / stream.guessed_rate
            )
            if seconds > MAX_SECONDS:
                raise UnreadableError("too_large")
            yield round(seconds * _MILLISECONDS_PER_SECOND), frame

    def upright_rgb(self, frame: Any) -> np.ndarray:
        """Return a frame as a player shows it: with square pixels, and turned and mirrored by its display matrix."""
        width = round(frame.width * (self._stream.sample_aspect_ratio or 1))
        if width * frame.height > MAX_PIXELS:
            raise UnreadableError("too_large")
        pixels = frame.to_ndarray(format="rgb24", width=width)
        matrix = frame.side_data.get("DISPLAYMATRIX")
        x_from_x, y_from_x, _, x_from_y, y_from_y = np.frombuffer(matrix, np.int32)[:5] if matrix else (1, 0, 0, 0, 1)
        if abs(y_from_x) > abs(x_from_x):
            pixels, x_from_x, y_from_y = pixels.transpose(1, 0, 2), x_from_y, y_from_x
        return np.ascontiguousarray(pixels[:: -1 if y_from_y < 0 else 1, :: -1 if x_from_x < 0 else 1])


@contextlib.contextmanager
def _opened(file: IO[bytes]) -> Iterator[_Clip]:
    import av  # only here, since most builds have no video

    status = "not_an_image"
    try:
        with av.open(file, "r", container_options={"format_whitelist": _FORMATS}) as container:
            status = "truncated"
            yield _Clip(container)
    except av.FFmpegError as error:
        raise UnreadableError(status) from error
