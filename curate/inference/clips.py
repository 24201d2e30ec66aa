"""Measure a video clip, and keep the frames that show the best ear of each side in each view."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, NamedTuple

from curate.files import video
from curate.files.pixels import UnreadableError
from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.inference.detector.interface import Photo
from curate.inference.measure import Findings, MeasuredPhoto, Measurer, content_hash, describe
from curate.inference.models import Boxes
from curate.inference.quality import PROFILE_YAW_DEGREES, Embedder
from curate.sources.photos import PhotoFile

_DEGREES_PER_VIEW = 15
_MIN_SURE_EAR_SCORE = 0.8  # fixed, so that no rule of a run changes which frames are stored
# The longest side at which a whole frame is searched. A frame without anyone in it would otherwise take far longer.
_MAX_SEARCH_PIXELS = 560


class _View(NamedTuple):
    side: str
    yaw_step: int


class _Merit(NamedTuple):
    """How good an ear is. Merits are compared field by field."""

    is_sure: bool
    quality: float


class _Best(NamedTuple):
    merit: _Merit
    frame: MeasuredPhoto


def measure_clip(
    file: PhotoFile, opened: IO[bytes], per_second: float, measurer: Measurer, embedder: Embedder
) -> list[MeasuredPhoto]:
    """Return the frames of a clip that a run stores, in their order. Those of a rebuild are the release's.

    A clip that cannot be read to its end also gets a photo of its own, with the status that says why.
    """
    best: dict[_View, _Best] = {}
    first: MeasuredPhoto | None = None  # it gives a clip without an ear its row
    try:
        if measurer.models.boxes == Boxes.RELEASED:
            return list(_released_frames(file, opened, measurer))
        for frame in _timed(video.sampled_frames(opened, per_second), measurer):
            photo = Photo(frame.pixels, max_search_size=_MAX_SEARCH_PIXELS)
            (findings,) = measurer.findings([photo])
            with measurer.timed("embed"):
                merits = _merits(findings, embedder)
            better = {view: merit for view, merit in merits.items() if view not in best or merit > best[view].merit}
            if better or first is None:
                measured = replace(_as_photo(file, frame.milliseconds, photo), findings=findings)
                best |= {view: _Best(merit, measured) for view, merit in better.items()}
                first = first or measured
    except UnreadableError as error:
        return [*_in_order(each.frame for each in best.values()), MeasuredPhoto(file, error.status)]
    return _in_order(each.frame for each in best.values()) or [first or MeasuredPhoto(file, "empty")]


def _merits(findings: Findings, embedder: Embedder) -> dict[_View, _Merit]:
    """Return the view and the merit of each plausible ear on a frame's main head."""
    ears = [
        ear
        for ear in findings.ears
        if ear.ear_score >= MIN_PLAUSIBLE_EAR_SCORE and (ear.head is None or ear.head.head_lead > 1)
    ]
    if not ears:
        return {}
    embedded = embedder([ear.aligned_crop() for ear in ears], [ear.side for ear in ears])
    steps = embedded.yaw.clip(max=PROFILE_YAW_DEGREES - 1) // _DEGREES_PER_VIEW
    return {
        _View(ear.side, int(step)): _Merit(ear.ear_score >= _MIN_SURE_EAR_SCORE, quality)
        for ear, step, quality in zip(ears, steps, embedded.quality, strict=True)
    }


def _released_frames(file: PhotoFile, opened: IO[bytes], measurer: Measurer) -> Iterator[MeasuredPhoto]:
    """Yield the frames that a release names, with its ears. If the clip lacks one, it is not the released clip."""
    released = file.released or ()
    missing = {ear["file_img"] for ear in released}
    for name, pixels in video.named_frames(opened, missing.copy()):
        missing.remove(name)
        own = replace(file, released=tuple(ear for ear in released if ear["file_img"] == name))
        photo = Photo(pixels)
        yield measurer.with_released_ears(_as_photo(own, video.milliseconds_of(name), photo), photo)
    if missing:
        yield MeasuredPhoto(file, "other_size")


def _as_photo(clip: PhotoFile, milliseconds: int, photo: Photo) -> MeasuredPhoto:
    """Return a frame as a photo without findings. Its session is the clip, unless the clip has one."""
    place = clip.place._replace(file_img=video.frame_name(clip.place.file_img, milliseconds))
    path, session = video.frame_name(clip.path, milliseconds), clip.session or clip.place.file_img
    file = replace(clip, path=path, place=place, session=session, data=None)
    return MeasuredPhoto(file, "ok", content_hash(photo.pixels.tobytes()), describe(photo))


def _in_order(frames: Iterable[MeasuredPhoto]) -> list[MeasuredPhoto]:
    by_path = {frame.file.path: frame for frame in frames}
    return [by_path[path] for path in sorted(by_path)]


def _timed(frames: Iterator[video.Frame], measurer: Measurer) -> Iterator[video.Frame]:
    """Yield the frames, and count the time that they take as decoding."""
    while True:
        with measurer.timed("decode"):
            frame = next(frames, None)
        if frame is None:
            return
        yield frame
