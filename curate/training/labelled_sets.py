"""Read a recipe's sets, split them, and let a detector label the unlabelled ones."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from curate.curation.geometry import Box, overlaps
from curate.errors import InputError
from curate.files.pixels import as_pixels
from curate.inference.detector.interface import Detection, Detector, Photo, PhotoDetections
from curate.sources import labelled
from curate.sources.labelled import LabelledEar, LabelledFace, LabelledPhoto
from curate.training.fit_settings import TrainingSet

DetectorAt = Callable[[tuple[int, ...]], Detector]
SURE_SCORE = 0.78  # the lowest score of a detection that is used as a label
DOUBTFUL_SCORE = 0.55  # the lowest score of a detection that may be an ear
HARD_NEGATIVE_SCORE = 0.3  # the lowest score of a false positive that is used as a hard negative
MODEL_LABEL_TRUST = 0.3  # the weight of a model's label, where a person's label has 1
_DOUBTFUL_SCORE_IF_NOT_LEVEL = SURE_SCORE + 0.05
_SURE_FACE_SCORE = 0.6
_MAX_SAME_FACE_GAP_FACE_HEIGHTS = 0.5
_MIN_MIRRORED_IOU = 0.75  # between the detections of one ear in a photo and in its mirror image
# An ear's position tells its side only between these offsets from the centre, in photo widths.
_MIN_SIDE_OFFSET = 0.1  # an ear nearer the centre may be of either side
_MAX_SIDE_OFFSET = 0.33  # an ear nearer the edge may be another person's
_PHOTOS_PER_BATCH = 16


@dataclass
class SplitSet:
    """The photos of one set, divided into a training part and a validation part."""

    settings: TrainingSet
    train: list[LabelledPhoto]
    validation: list[LabelledPhoto]


def hash_of_name(path: Path) -> float:
    """Return a hash in [0, 1) of a photo's or a folder's name.

    It depends on the name alone, so that every model holds out the same photos.
    """
    return int.from_bytes(hashlib.sha256(path.stem.encode()).digest()[:4]) / 2**32


def read_labelled(entry: TrainingSet, data: Path, teacher: DetectorAt) -> SplitSet:
    """Read and split a set, without its reserved photos. The `teacher` labels the photos of an unlabelled set."""
    split = SplitSet(entry, [], [])
    for photo in _photos(entry, data):
        if entry.face:
            x_share, y_share, height_share = entry.face
            height, width = photo.pixels.shape[:2]
            photo.faces = [LabelledFace(x_share * width, y_share * height, height_share * height)]
        if entry.format == "unlabelled":
            _pseudo_label(photo, teacher(entry.search_sizes))
        elif entry.format == "backgrounds":
            photo.hard_negatives = _all_boxes(*teacher(entry.search_sizes)([Photo(photo.pixels)]))
        _assign_sides(photo, entry.side_from)
        held_out = hash_of_name(photo.path.parent if entry.format == "unlabelled" else photo.path) < entry.validation
        (split.validation if held_out else split.train).append(photo)
    if entry.format != "backgrounds" and not any(ear.trust > 0 for photo in split.train for ear in photo.ears):
        raise InputError(f"no ear to train on in {data / entry.images}")
    return split


def _photos(entry: TrainingSet, data: Path) -> Iterable[LabelledPhoto]:
    images, labels = data / entry.images, data / (entry.labels or "")
    is_wanted = _photo_filter(entry, images)
    if not entry.is_labelled:
        return (LabelledPhoto(path, as_pixels(path)) for path in labelled.photo_paths(images) if is_wanted(path))
    if entry.format == "masks":
        photos = labelled.read_masks(images, labels)
    elif entry.format == "celebamask":
        photos = labelled.read_celebamask(images)
    else:
        photos = labelled.read_coco(labels, images)
    return (photo for photo in photos if is_wanted(photo.path))


def _photo_filter(entry: TrainingSet, images: Path) -> Callable[[Path], bool]:
    """Return a function that says whether a photo is neither reserved nor over the limit `per_subject`.

    The function counts the photos of each subject, so call it once for each photo.
    """
    last_subjects = []
    if entry.reserve_last_subjects:
        last_subjects = sorted({path.parent for path in labelled.photo_paths(images)})[-entry.reserve_last_subjects :]
    taken: dict[Path, int] = defaultdict(int)

    def is_wanted(path: Path) -> bool:
        taken[path.parent] += 1
        is_over_limit = entry.per_subject is not None and taken[path.parent] > entry.per_subject
        is_reserved_subject = path.parent in last_subjects or hash_of_name(path.parent) >= 1 - entry.reserve_subjects
        is_reserved_photo = hash_of_name(path) >= 1 - entry.reserve
        return not (is_over_limit or is_reserved_subject or is_reserved_photo)

    return is_wanted


def _assign_sides(photo: LabelledPhoto, rule: str) -> None:
    """Set the sides of a photo's ears from its file name or from their positions, as `side_from` says."""
    sure = [ear for ear in photo.ears if ear.trust > 0]
    named = {"left", "right"} & set(re.split("[^a-z]+", photo.path.stem.lower()))
    if rule == "name" and len(sure) == len(named) == 1:
        sure[0].side = named.pop()
    for ear in sure if rule == "position" else []:
        offset = (ear.box[0] + ear.box[2]) / 2 / photo.pixels.shape[1] - 0.5
        if _MIN_SIDE_OFFSET < abs(offset) < _MAX_SIDE_OFFSET:
            ear.side = "left" if offset > 0 else "right"


def _pseudo_label(photo: LabelledPhoto, detector: Detector) -> None:
    """Label a photo with a detector's ears, faces and hard negatives.

    An ear is a confident detection in both the photo and its mirror image. A head's other ear is level with the
    first. So a weaker detection at that level is doubtful, and one elsewhere is a hard negative.
    """
    detections, mirrored_detections = detector(
        [Photo(photo.pixels), Photo(np.ascontiguousarray(photo.pixels[:, ::-1]))]
    )
    _add_faces(photo, detections)
    plain, mirrored = detections.ears, mirrored_detections.ears
    width = photo.pixels.shape[1]
    unmirrored = np.array([(width - x2, y, width - x, y2) for x, y, x2, y2 in (ear.box for ear in mirrored)])
    for ear, ious in zip(plain, overlaps(np.array([ear.box for ear in plain]), unmirrored), strict=True):
        mirrored_score = mirrored[ious.argmax()].score if ious.max(initial=0) > _MIN_MIRRORED_IOU else 0
        sure = [known for known in photo.ears if known.trust > 0]
        is_plausible = not sure or _is_level(ear, sure)
        min_doubtful_score = DOUBTFUL_SCORE if is_plausible else _DOUBTFUL_SCORE_IF_NOT_LEVEL
        if not ear.mask.any():
            continue
        if is_plausible and min(ear.score, mirrored_score) >= SURE_SCORE:
            photo.ears.append(LabelledEar(ear.box, ear.mask, trust=MODEL_LABEL_TRUST))
        elif ear.score >= min_doubtful_score or _is_on_a_face(ear, detections):
            photo.ears.append(LabelledEar(ear.box, ear.mask, trust=-1))
        elif not _is_level(ear, sure):
            photo.hard_negatives.append(ear.box)


def _all_boxes(detections: PhotoDetections) -> list[Box]:
    """Return the box of each detected ear and face."""
    faces = [_box_around(face.x, face.y, face.height, face.height) for face in detections.faces or ()]
    return [ear.box for ear in detections.ears] + faces


def _box_around(x: float, y: float, width: float, height: float) -> Box:
    return round(x - width / 2), round(y - height / 2), round(x + width / 2), round(y + height / 2)


def add_faces_and_hard_negatives(photos: list[LabelledPhoto], detector: Detector, hard_negatives: bool) -> None:
    """Add the detector's faces, and optionally its false positives, to photos whose ears are labelled.

    A false positive that is level with an ear is not used as a hard negative, since it may be the other ear.
    """
    for photo, detections in zip(photos, detect_all(photos, detector), strict=True):
        _add_faces(photo, detections)
        photo.hard_negatives = [ear.box for ear in detections.ears if hard_negatives and not _is_level(ear, photo.ears)]


def _add_faces(photo: LabelledPhoto, detections: PhotoDetections) -> None:
    """Add the detected faces that the photo has no label for. Those with a low score are doubtful."""
    for face in detections.faces or ():
        is_new = all(
            np.hypot(face.x - known.x, face.y - known.y) > _MAX_SAME_FACE_GAP_FACE_HEIGHTS * known.height
            for known in photo.faces
        )
        if is_new:
            trust = MODEL_LABEL_TRUST if face.score >= _SURE_FACE_SCORE else -1
            photo.faces.append(LabelledFace(face.x, face.y, face.height, trust))


def _is_on_a_face(found: Detection, detections: PhotoDetections) -> bool:
    """Return whether a detection is near a position at which a detected face should have an ear."""
    return any(face.has_place_for(found.box) for face in detections.faces or ())


def _is_level(found: Detection, ears: list[LabelledEar]) -> bool:
    """Return whether a detection overlaps any of the ears vertically."""
    return any(found.box[1] < ear.box[3] and ear.box[1] < found.box[3] for ear in ears)


def detect_all(photos: list[LabelledPhoto], detector: Detector) -> list[PhotoDetections]:
    """Return the detections of each photo, computed in batches."""
    return [
        detections
        for start in range(0, len(photos), _PHOTOS_PER_BATCH)
        for detections in detector([Photo(photo.pixels) for photo in photos[start : start + _PHOTOS_PER_BATCH]])
    ]
