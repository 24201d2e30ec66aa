"""Read a recipe's sets, split them, and let a detector label the unlabelled ones."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from curate.curation.geometry import overlaps
from curate.errors import InputError
from curate.files.pixels import as_pixels
from curate.inference.detect import Detection, Detector, Photo
from curate.sources import labelled
from curate.sources.labelled import LabelledEar, LabelledPhoto
from curate.training.fit_settings import TrainingSet

DetectorAt = Callable[[tuple[int, ...]], Detector]
SURE_SCORE, DOUBTFUL_SCORE, LURE_SCORE = 0.78, 0.55, 0.3
MODEL_LABEL_TRUST = 0.3


@dataclass
class SplitSet:
    settings: TrainingSet
    train: list[LabelledPhoto]
    validation: list[LabelledPhoto]


def lot(path: Path) -> float:
    """A photo's place in [0, 1), from its name alone, so that every model holds out the same photos."""
    return int.from_bytes(hashlib.sha256(path.stem.encode()).digest()[:4]) / 2**32


def read_labelled(entry: TrainingSet, data: Path, teacher: DetectorAt) -> SplitSet:
    images, labels = data / entry.images, data / (entry.labels or "")
    photos: Iterable[LabelledPhoto]
    if entry.format == "masks":
        photos = labelled.read_masks(images, labels)
    elif entry.format == "celebamask":
        photos = labelled.read_celebamask(images)
    elif entry.format == "coco":
        photos = labelled.read_coco(labels, images)
    else:
        photos = (LabelledPhoto(path, as_pixels(path)) for path in labelled.photo_paths(images))
    reserved = []
    if entry.reserve_last_subjects:
        reserved = sorted({path.parent for path in labelled.photo_paths(images)})[-entry.reserve_last_subjects :]
    split = SplitSet(entry, [], [])
    taken: dict[Path, int] = defaultdict(int)
    for photo in photos:
        taken[photo.path.parent] += 1
        beyond = entry.per_subject is not None and taken[photo.path.parent] > entry.per_subject
        if beyond or photo.path.parent in reserved or lot(photo.path) >= 1 - entry.reserve:
            continue
        if entry.format == "unlabelled":
            _label(photo, teacher(entry.search_sizes))
        _name_sides(photo, entry.side_from)
        held_out = lot(photo.path.parent if entry.format == "unlabelled" else photo.path) < entry.validation
        (split.validation if held_out else split.train).append(photo)
    if not any(ear.trust > 0 for photo in split.train for ear in photo.ears):
        raise InputError(f"no ear to train on in {images}")
    return split


def _name_sides(photo: LabelledPhoto, rule: str) -> None:
    sure = [ear for ear in photo.ears if ear.trust > 0]
    named = {"left", "right"} & set(re.split("[^a-z]+", photo.path.stem.lower()))
    if rule == "name" and len(sure) == len(named) == 1:
        sure[0].side = named.pop()
    for ear in sure if rule == "position" else []:
        offset = (ear.box[0] + ear.box[2]) / 2 / photo.pixels.shape[1] - 0.5
        if 0.1 < abs(offset) < 0.33:  # nearer the middle says little; nearer the edge may be a neighbour
            ear.side = "left" if offset > 0 else "right"


def _label(photo: LabelledPhoto, detector: Detector) -> None:
    """An ear is what the detector finds with confidence in the photo and in its mirror image.

    A head's other ear is level with the first. So a weaker find there is doubtful, and elsewhere it is a lure.
    """
    plain, mirrored = detector([Photo(photo.pixels), Photo(np.ascontiguousarray(photo.pixels[:, ::-1]))])
    width = photo.pixels.shape[1]
    unmirrored = np.array([(width - x2, y, width - x, y2) for x, y, x2, y2 in (ear.box for ear in mirrored)])
    for ear, shared in zip(plain, overlaps(np.array([ear.box for ear in plain]), unmirrored), strict=True):
        again = mirrored[shared.argmax()].score if shared.max(initial=0) > 0.75 else 0
        sure = [known for known in photo.ears if known.trust > 0]
        in_place = not sure or _is_level(ear, sure)
        if not ear.mask.any():
            continue
        if in_place and min(ear.score, again) >= SURE_SCORE:
            photo.ears.append(LabelledEar(ear.box, ear.mask, trust=MODEL_LABEL_TRUST))
        elif ear.score >= (DOUBTFUL_SCORE if in_place else SURE_SCORE + 0.05):
            photo.ears.append(LabelledEar(ear.box, ear.mask, trust=-1))
        elif not _is_level(ear, sure):
            photo.lures.append(ear.box)


def find_lures(photos: list[LabelledPhoto], detector: Detector) -> None:
    """Note the detector's false positives in labelled photos, except level with an ear, where one may be unlabelled."""
    for photo, found in zip(photos, detect_all(photos, detector), strict=True):
        photo.lures = [ear.box for ear in found if not _is_level(ear, photo.ears)]


def _is_level(found: Detection, ears: list[LabelledEar]) -> bool:
    return any(found.box[1] < ear.box[3] and ear.box[1] < found.box[3] for ear in ears)


def detect_all(photos: list[LabelledPhoto], detector: Detector) -> list[list[Detection]]:
    return [
        ears
        for start in range(0, len(photos), 16)
        for ears in detector([Photo(photo.pixels) for photo in photos[start : start + 16]])
    ]
