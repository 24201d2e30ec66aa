"""Tell crops of ears from photos of whole heads, which a recogniser would score without complaint."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum

import numpy as np

from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.inference.detector.interface import Photo
from curate.inference.measure import Findings, Measurer
from curate.inference.models import shipped_models

MAX_SAMPLE_IMAGES = 16  # enough to tell what most of a set shows
_MIN_PHOTO_HEIGHT_EARS = 4  # a photo that is this many times as tall as an ear in it is no crop of that ear


class Shown(StrEnum):
    """What an image seems to show."""

    EAR = "ear"
    HEAD = "head"  # a face, or an ear that is a small part of the image
    UNKNOWN = "unknown"  # this may still be an ear: the classifier rejects grey ones that are cut very tightly


def what_is_shown(images: Sequence[np.ndarray]) -> Counter[Shown]:
    """Return how many of the images show each kind of thing."""
    measurer, photos = Measurer(shipped_models()), list(map(Photo, images))
    counts: Counter[Shown] = Counter()
    for photo, whole in zip(photos, measurer.whole_images(photos), strict=True):
        if whole.ears[0].ear_score >= MIN_PLAUSIBLE_EAR_SCORE:
            counts[Shown.EAR] += 1
        else:
            counts[Shown.HEAD if shows_a_head(measurer.ears([photo])[0], photo) else Shown.UNKNOWN] += 1
    return counts


def shows_a_head(findings: Findings, photo: Photo) -> bool:
    """Return whether the detector has found a face in a photo, or an ear that is only a small part of it."""
    plausible = (ear.found.box for ear in findings.ears if ear.ear_score >= MIN_PLAUSIBLE_EAR_SCORE)
    return bool(findings.faces) or any(_MIN_PHOTO_HEIGHT_EARS * (y2 - y) < photo.height for _, y, _, y2 in plausible)
