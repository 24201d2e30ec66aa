"""The costly pass: from photos' bytes to every measurement and crop."""

import contextlib
import hashlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import cv2
import numpy as np

from curate.curation import crops
from curate.curation.align import Alignment, align, ear_mask, upright
from curate.curation.columns import ALIGNMENT, BOX, HEAD
from curate.curation.geometry import Box, cut
from curate.curation.heads import Face, Head, PlacedEar, heads_of
from curate.curation.thumbnails import perceptual_hash, thumbnail
from curate.files import pixels
from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.inference.detector.inspection import MIN_USEFUL_WIDTH_PIXELS
from curate.inference.detector.interface import Photo
from curate.inference.models import Boxes, CurationModels
from curate.sources.photos import PhotoFile, ReleasedEar

_MAX_BATCH_PIXELS = 24_000_000  # limits the decoded photos held at once
_MIN_CLOSE_UP_HEIGHT_SHARE = 0.45  # a photo is a close-up if an ear fills more of its height
# An ear may be lying on its side if it falls below both of these.
_MIN_UPRIGHT_RATIO = 1.2  # its box's height over its width
_MIN_UPRIGHT_SIDE_SCORE = 0.9
_COARSE_ALIGN_PIXELS = 32  # the short side at which an unlikely or tiny detection is aligned
_THUMBNAIL_JPEG_QUALITY = 90
_CONTENT_HASH_DIGITS = 32
_SCORE_DIGITS = 4
_GEOMETRY_DIGITS = 2


@dataclass(frozen=True)
class FoundEar:
    """What the detector, or a release, says of an ear."""

    box: Box
    number: int  # in its photo, best first
    score: float
    mask_share: float  # of the box
    mask: np.ndarray | None  # bool, over the box; a release has none


@dataclass(frozen=True)
class MeasuredEar:
    """An ear with its crop and all of its measurements."""

    found: FoundEar
    with_margin: np.ndarray
    ear_score: float
    side: str
    side_score: float
    angle: float
    alignment: tuple[float, ...]  # the values of `ALIGNMENT`, in the photo's coordinates
    head: Head | None = None  # None if the detector sees no faces

    def bare_crop(self) -> np.ndarray:
        x, y, x2, y2 = self.found.box
        return crops.bare(self.with_margin, y2 - y, x2 - x)

    def aligned_crop(self) -> np.ndarray:
        return upright(self.bare_crop(), Alignment.from_stored(self.alignment, corner=self.found.box[:2]))

    def columns(self) -> dict[str, str | float | None]:
        """Return the ear's measurements under the column names of the stored tables."""
        x, y, x2, y2 = self.found.box
        return {
            "num_object": self.found.number,
            "score": self.found.score,
            **dict(zip(BOX, self.found.box, strict=True)),
            "height": y2 - y,
            "width": x2 - x,
            "ratio": (y2 - y) / (x2 - x),
            "mask_per": self.found.mask_share,
            "ear_nonear": self.ear_score,
            "model_side": self.side,
            "side_score": self.side_score,
            "angle": self.angle,
            **dict(zip(ALIGNMENT, self.alignment, strict=True)),
            **(self.head._asdict() if self.head else dict.fromkeys(HEAD)),
        }


@dataclass(frozen=True)
class Findings:
    """The ears of one photo, and its number of faces."""

    ears: Sequence[MeasuredEar] = ()  # best first
    faces: int | None = None  # how many; None if nothing looked for them


@dataclass(frozen=True)
class Decoded:
    """What is kept of a photo that could be decoded."""

    height: int
    width: int
    perceptual_hash: str
    thumbnail: bytes  # a small grey JPEG


@dataclass(frozen=True)
class MeasuredPhoto:
    """The result for one photo, even if it could not be read."""

    file: PhotoFile
    status: str
    content_hash: str | None = None  # None if its bytes could not be had
    decoded: Decoded | None = None
    findings: Findings = Findings()


def content_hash(data: bytes) -> str:
    """Return the start of the SHA-256 of a file's bytes, in hex digits."""
    return hashlib.sha256(data).hexdigest()[:_CONTENT_HASH_DIGITS]


@dataclass
class Measurer:
    """Runs the curation models on photos, and adds up the time spent in each stage."""

    models: CurationModels
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by stage

    def photos(self, files: Iterable[tuple[PhotoFile, bytes]]) -> Iterator[MeasuredPhoto]:
        """Yield the measurements of each photo, not necessarily in the order given."""
        waiting: list[MeasuredPhoto] = []
        decoded: list[Photo] = []
        held_pixels = 0
        for file, data in files:
            try:
                photo = self.decode(data)
            except pixels.UnreadableError as error:
                yield MeasuredPhoto(file, error.status, content_hash(data))
                continue
            with self.timed("hash"):
                waiting.append(MeasuredPhoto(file, "ok", content_hash(data), describe(photo)))
            decoded.append(photo)
            held_pixels += photo.height * photo.width
            if held_pixels > _MAX_BATCH_PIXELS:
                yield from self._with_ears(waiting, decoded)
                waiting, decoded, held_pixels = [], [], 0
        yield from self._with_ears(waiting, decoded)

    def decode(self, data: bytes) -> Photo:
        """Return a photo with only its preview decoded, at the size that the detector needs."""
        detector = self.models.detector
        with self.timed("decode"):
            preview, size = pixels.decode_reduced(data, detector.preview_size if detector else None)
        return Photo(preview, size, partial(pixels.decode, data))

    def ears(self, photos: Sequence[Photo]) -> list[Findings]:
        """Detect and measure the ears, and return the findings for each photo."""
        assert self.models.detector is not None
        with self.timed("detect"):
            detections = self.models.detector(photos)
        found = [
            [
                FoundEar(ear.box, number, round(ear.score, _SCORE_DIGITS), _mask_share(ear.mask), ear.mask)
                for number, ear in enumerate(seen.ears)
            ]
            for seen in detections
        ]
        return [
            Findings(ears) if seen.faces is None else _with_heads(ears, seen.faces, photo)
            for photo, seen, ears in zip(photos, detections, self._measure(photos, found), strict=True)
        ]

    def _with_ears(self, waiting: Sequence[MeasuredPhoto], decoded: Sequence[Photo]) -> Iterator[MeasuredPhoto]:
        if self.models.boxes == Boxes.RELEASED:
            yield from map(self.with_released_ears, waiting, decoded)
            return
        yield from (
            replace(photo, findings=found) for photo, found in zip(waiting, self.findings(decoded), strict=True)
        )

    def findings(self, photos: Sequence[Photo]) -> list[Findings]:
        """Return the detected ears of each photo or, if the images are crops, each image as an ear."""
        return self.ears(photos) if self.models.boxes == Boxes.DETECTED else self.whole_images(photos)

    def with_released_ears(self, measured: MeasuredPhoto, photo: Photo) -> MeasuredPhoto:
        released = measured.file.released or ()
        if not all(_fits(ear, photo) for ear in released):
            return replace(measured, status="other_size")
        (ears,) = self._measure([photo], [[_found_in_release(ear) for ear in released]])
        return replace(measured, findings=Findings([_as_released(*pair) for pair in zip(ears, released, strict=True)]))

    def whole_images(self, photos: Sequence[Photo]) -> list[Findings]:
        """Return the findings for images that are each one ear. The aligner gives the masks."""
        if not photos:
            return []
        with self.timed("align"):
            outlines = self.models.aligner.segment([photo.pixels for photo in photos])
        masks = [ear_mask(logits, photo.height, photo.width) for logits, photo in zip(outlines, photos, strict=True)]
        found = [[FoundEar((0, 0, mask.shape[1], mask.shape[0]), 0, 1.0, _mask_share(mask), mask)] for mask in masks]
        # The ear classifier expects a tight box, and a benchmark's crops are often loose.
        measured = self._measure(photos, found, to_classify=list(map(_crop_around_mask, masks, photos)))
        return [_with_heads(ears, [], photo) for photo, ears in zip(photos, measured, strict=True)]

    def _measure(
        self, photos: Sequence[Photo], found: Sequence[Sequence[FoundEar]], to_classify: Sequence[np.ndarray] = ()
    ) -> list[list[MeasuredEar]]:
        """Return the measured ears of each photo. The networks take the ears of all the photos in one batch.

        `to_classify`, if given, replaces the crops that the ear classifier sees.
        """
        all_ears = [(photo, ear) for photo, ears in zip(photos, found, strict=True) for ear in ears]
        if not all_ears:
            return [[] for _ in photos]
        with self.timed("crop"):
            bare = [cut(photo.pixels, ear.box) for photo, ear in all_ears]
            with_margins = [crops.with_margin(photo.pixels, ear.box) for photo, ear in all_ears]
        with self.timed("ear classifier"):
            ear_scores = self.models.ear_classifier(to_classify or with_margins)
        with self.timed("side"):
            sides, side_scores = self.models.side_classifier(bare, _unlikely_to_be_kept(bare, ear_scores))
        if self.models.boxes == Boxes.DETECTED:
            ear_scores = _lower_scores_of_lying_ears(ear_scores, bare, side_scores)
        with self.timed("align"):
            alignments = self._align([ear for _, ear in all_ears], bare, ear_scores)
        measured = (
            MeasuredEar(
                found=ear,
                with_margin=with_margins[index],
                ear_score=round(float(ear_scores[index]), _SCORE_DIGITS),
                side=sides[index],
                side_score=round(float(side_scores[index]), _SCORE_DIGITS),
                angle=round(alignments[index].angle, _GEOMETRY_DIGITS),
                alignment=_in_photo(alignments[index], ear.box),
            )
            for index, (_, ear) in enumerate(all_ears)
        )
        return [[next(measured) for _ in ears] for ears in found]

    def _align(self, ears: Sequence[FoundEar], bare: Sequence[np.ndarray], ear_scores: np.ndarray) -> list[Alignment]:
        """Return the alignment of each ear.

        A detection that hardly any rule would keep is aligned by the detector's mask, which saves running the aligner.
        """
        coarse_masks = [
            ear.mask if self.models.detector and is_unlikely else None
            for ear, is_unlikely in zip(ears, _unlikely_to_be_kept(bare, ear_scores), strict=True)
        ]
        to_segment = [crop for crop, mask in zip(bare, coarse_masks, strict=True) if mask is None]
        by_aligner = iter(self.models.aligner(to_segment) if to_segment else ())
        return [
            next(by_aligner) if mask is None else align(mask - 0.5, len(mask), mask.shape[1], _COARSE_ALIGN_PIXELS)
            for mask in coarse_masks
        ]

    @contextlib.contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        """Add the time spent in the `with` block to this stage's total."""
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start


def _unlikely_to_be_kept(bare: Sequence[np.ndarray], ear_scores: np.ndarray) -> np.ndarray:
    """Return which detections are so small or so unlike an ear that hardly any rules would keep them."""
    short_sides = np.array([min(crop.shape[:2]) for crop in bare])
    return (ear_scores < MIN_PLAUSIBLE_EAR_SCORE) | (short_sides < MIN_USEFUL_WIDTH_PIXELS)


def _mask_share(mask: np.ndarray) -> float:
    return float(np.count_nonzero(mask) / mask.size)


def _lower_scores_of_lying_ears(
    ear_scores: np.ndarray, bare: Sequence[np.ndarray], side_scores: np.ndarray
) -> np.ndarray:
    """Return the ear scores, lowered where the box is flat and the side is unsure.

    Such an ear may be lying on its side, and can then be mistaken for an upright ear of the other side.
    """
    is_flat = np.array([crop.shape[0] < _MIN_UPRIGHT_RATIO * crop.shape[1] for crop in bare])
    return np.where(is_flat & (side_scores < _MIN_UPRIGHT_SIDE_SCORE), ear_scores * (2 * side_scores - 1), ear_scores)


def _with_heads(ears: Sequence[MeasuredEar], faces: Sequence[Face], photo: Photo) -> Findings:
    """Return a photo's findings, with each ear assigned to a head."""
    plausible = [ear.found.box for ear in ears if ear.ear_score >= MIN_PLAUSIBLE_EAR_SCORE]
    if any(y2 - y > _MIN_CLOSE_UP_HEIGHT_SHARE * photo.height for _, y, _, y2 in plausible):
        faces = []  # a close-up of an ear has no room for a face
    placed = [PlacedEar(ear.found.box, ear.side == "left", ear.ear_score >= MIN_PLAUSIBLE_EAR_SCORE) for ear in ears]
    heads = heads_of(placed, faces, photo.width, photo.height)
    return Findings([replace(ear, head=head) for ear, head in zip(ears, heads, strict=True)], len(faces))


def _crop_around_mask(mask: np.ndarray, photo: Photo) -> np.ndarray:
    """Return the crop, with its margin, of the mask's bounding box. An empty mask gives the whole photo."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8)) if mask.any() else (0, 0, photo.width, photo.height)
    return crops.with_margin(photo.pixels, (x, y, x + width, y + height))


def describe(photo: Photo) -> Decoded:
    small = thumbnail(photo.preview)
    jpeg = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, _THUMBNAIL_JPEG_QUALITY])[1].tobytes()
    return Decoded(photo.height, photo.width, perceptual_hash(small), jpeg)


def _in_photo(alignment: Alignment, box: Box) -> tuple[float, ...]:
    """Return the values of `ALIGNMENT`, moved from the crop's coordinates to the photo's."""
    points = np.array([alignment.top, alignment.bottom, alignment.centre]) + np.array(box[:2])
    return tuple(np.append(points, alignment.size).round(_GEOMETRY_DIGITS).tolist())


def _fits(ear: ReleasedEar, photo: Photo) -> bool:
    """Return whether the photo has the size at which this released ear was found."""
    size = (ear.get("photo_width", photo.width), ear.get("photo_height", photo.height))
    return size == (photo.width, photo.height) and ear["x2"] <= photo.width and ear["y2"] <= photo.height


def _found_in_release(ear: ReleasedEar) -> FoundEar:
    return FoundEar((ear["x"], ear["y"], ear["x2"], ear["y2"]), ear["num_object"], ear["score"], ear["mask_per"], None)


def _as_released(measured: MeasuredEar, released: ReleasedEar) -> MeasuredEar:
    """Return the ear with the release's own values. The models only fill in what the release leaves out."""
    return replace(
        measured,
        ear_score=released["ear_nonear"],
        side=released.get("model_side", measured.side),
        side_score=released.get("side_score", measured.side_score),
        angle=released.get("angle", measured.angle),
        alignment=tuple(released.get(name, own) for name, own in zip(ALIGNMENT, measured.alignment, strict=True)),
    )
