"""Tell crops of ears from photos of whole heads, which a recogniser would score without complaint."""

from collections.abc import Sequence

import numpy as np

from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.inference.detector.interface import Photo
from curate.inference.measure import Findings, Measurer
from curate.inference.models import shipped_models

MAX_SAMPLE_IMAGES = 16  # enough to tell what most of a set shows
_MIN_PHOTO_HEIGHT_EARS = 4  # a photo that is this many times as tall as an ear in it is no crop of that ear


def are_portraits(images: Sequence[np.ndarray]) -> list[bool]:
    """Return whether each image shows a face or a small ear, and is not a crop of an ear itself.

    That the ear classifier rejects an image is not enough, since it also rejects grey ears that are cut very tightly.
    """
    measurer, photos = Measurer(shipped_models()), list(map(Photo, images))
    return [
        whole.ears[0].ear_score < MIN_PLAUSIBLE_EAR_SCORE and shows_a_head(measurer.ears([photo])[0], photo)
        for photo, whole in zip(photos, measurer.whole_images(photos), strict=True)
    ]


def shows_a_head(findings: Findings, photo: Photo) -> bool:
    """Return whether the detector has found a face in a photo, or an ear that is only a small part of it."""
    plausible = (ear.found.box for ear in findings.ears if ear.ear_score >= MIN_PLAUSIBLE_EAR_SCORE)
    return bool(findings.faces) or any(_MIN_PHOTO_HEIGHT_EARS * (y2 - y) < photo.height for _, y, _, y2 in plausible)
