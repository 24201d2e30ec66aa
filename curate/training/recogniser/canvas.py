"""The canvas: a training ear, upright and facing like a right ear, with the margin that its views are cut from."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from curate.curation.align import Alignment, upright
from curate.curation.geometry import resize
from curate.nets.folder import ModelFolder
from curate.nets.recognisers.architecture import Architecture
from curate.training.train_settings import TrainSettings

_MARGIN_SHARE = 0.175  # of the ear's height above and below it, and of its width on each side


@dataclass(frozen=True)
class Canvas:
    """The shape of a training's canvases. Only the strong augmentation has a margin."""

    view_size: tuple[int, int]  # the ear's height and width on it, which suffice for the network and its teacher
    margin_share: float

    @classmethod
    def of(cls, settings: TrainSettings) -> "Canvas":
        height, width = settings.shape
        if settings.teacher:
            teachers = Architecture.from_config(ModelFolder.open(settings.teacher, "recogniser").config).size
            height, width = max(height, teachers[0]), max(width, teachers[1])
        return cls((height, width), _MARGIN_SHARE if settings.augmentation == "strong" else 0)

    @property
    def scale(self) -> float:
        """The canvas's extent as a multiple of the ear's."""
        return 1 + 2 * self.margin_share

    @property
    def size(self) -> tuple[int, int]:
        return round(self.view_size[0] * self.scale), round(self.view_size[1] * self.scale)

    def cut(self, crop: np.ndarray, alignment: Alignment, is_left: bool) -> np.ndarray:
        """Return the canvas of the ear at `alignment` in the crop. A small ear stays small, which saves storage."""
        width, height = (max(1, round(side)) + 2 * round(side * self.margin_share) for side in alignment.size)
        pixels = upright(crop, replace(alignment, size=(width, height)))
        shrinking = max(self.size[0] / height, self.size[1] / width)
        if shrinking < 1:
            pixels = resize(pixels, round(height * shrinking), round(width * shrinking))
        return cv2.flip(pixels, 1) if is_left else pixels

    def without_margin(self, pixels: np.ndarray) -> np.ndarray:
        """Return the ear in the middle of a canvas of any size."""
        height, width = pixels.shape[:2]
        top, left = (round(side * self.margin_share / self.scale) for side in (height, width))
        return pixels[top : height - top, left : width - left]
