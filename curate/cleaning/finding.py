"""Find the ears in one photo, for use from Python.

`find_ears` runs a build's models and rules in the calling process, and writes nothing.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from curate.cleaning.evidence import Evidence
from curate.cleaning.settings import FindSettings
from curate.cleaning.verdicts import drop_reasons
from curate.curation.geometry import Box
from curate.files.pixels import ImageLike, as_pixels, reading
from curate.inference.detector.interface import Photo
from curate.inference.measure import MeasuredEar, Measurer
from curate.inference.models import CurationModels, ModelChoice, Runtime, runtime_for, shipped_models
from curate.inference.quality import load_embedder
from curate.nets import detectron
from curate.options import validate


@dataclass(frozen=True, eq=False)
class Ear:
    """An ear that was found in a photo.

    Coordinates are pixels of the upright photo. `crop` and `aligned` are uint8 RGB.
    """

    box: Box  # x, y, x2, y2
    side: str  # the person's own: left or right
    angle: float  # degrees from upright, counter-clockwise
    score: float  # the detector's confidence
    ear_score: float  # the ear classifier's probability
    side_score: float  # the side classifier's probability
    quality: float  # from 0 to 1: how useful it is for recognition
    yaw: float  # degrees: 0 for a frontal head, and 90 for a profile that shows this ear
    reason: str | None  # why it is rejected
    mask: np.ndarray = field(repr=False)  # bool, the size of `crop`
    crop: np.ndarray = field(repr=False)
    aligned: np.ndarray = field(repr=False)

    @property
    def kept(self) -> bool:
        return self.reason is None


def find_ears(photo: ImageLike, *, rejected: bool = False, **options: Any) -> list[Ear]:
    """Return the kept ears of a file, a PIL image or a uint8 RGB array, best first; with `rejected`, the others too.

    `options` are a build's rules, such as `min_size` or `ownership`, its `search_size`, `device` and model folders.
    """
    settings = validate(FindSettings, options).whole()
    measurer = Measurer(_models(settings))
    if isinstance(photo, str | os.PathLike):
        with reading(photo) as data:
            decoded = measurer.decode(data)  # a large JPEG is searched without being decoded whole
    else:
        decoded = Photo(as_pixels(photo))
    ears = judged_ears(measurer.ears([decoded])[0].ears, decoded, settings)
    return [ear for ear in ears if ear.kept or rejected]


def judged_ears(measured: Sequence[MeasuredEar], photo: Photo, settings: FindSettings) -> list[Ear]:
    """Return the measured ears of one photo with their quality, and their verdicts in a run of that photo alone."""
    if not measured:
        return []
    embedder = load_embedder(_runtime(settings))
    embedded = embedder([ear.aligned_crop() for ear in measured], [ear.side for ear in measured])
    table = pd.DataFrame([ear.columns() for ear in measured])
    table = table.assign(quality=embedded.quality, yaw=embedded.yaw, identity_score=np.nan)
    reasons = drop_reasons(Evidence.of_one_photo(settings, table, photo.width, photo.height))
    return [
        _public_ear(ear, float(quality), float(yaw), None if pd.isna(reason) else reason)
        for ear, quality, yaw, reason in zip(measured, embedded.quality, embedded.yaw, reasons, strict=True)
    ]


def _runtime(settings: FindSettings) -> Runtime:
    """Return the runtime for the models, which is on the CPU unless the settings need a GPU.

    Starting a GPU takes longer than one photo does, except with detectron2, which takes seconds on a CPU.
    """
    stays_on_cpu = settings.device == "auto" and not detectron.is_detectron2(settings.detector)
    return runtime_for("cpu" if stays_on_cpu else settings.device)


def _models(settings: FindSettings) -> CurationModels:
    """Return the models that the settings name. The shipped ones are loaded only once."""
    choice, sizes = ModelChoice.of(settings), tuple(sorted(set(settings.search_size)))
    runtime = _runtime(settings)
    # A user's own model may be trained again between two calls, so its files are looked at each time.
    return shipped_models(sizes, runtime) if choice == ModelChoice() else choice.load(sizes, runtime)


def _public_ear(measured: MeasuredEar, quality: float, yaw: float, reason: str | None) -> Ear:
    found = measured.found
    assert found.mask is not None
    return Ear(
        box=found.box,
        side=measured.side,
        angle=measured.angle,
        score=found.score,
        ear_score=measured.ear_score,
        side_score=measured.side_score,
        quality=quality,
        yaw=yaw,
        reason=reason,
        mask=found.mask,
        crop=measured.bare_crop().copy(),
        aligned=measured.aligned_crop(),
    )
