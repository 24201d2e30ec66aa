"""What every detector takes and gives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from curate.curation.geometry import Box
from curate.curation.heads import Face

MIN_SCORE = 0.3  # low and fixed: everything above it is measured and stored


class Photo:
    """A photo with a reduced preview to search in. The full pixels are decoded only if something needs them."""

    def __init__(
        self,
        preview: np.ndarray,
        size: tuple[int, int] | None = None,
        load: Callable[[], np.ndarray] | None = None,
        max_search_size: float = math.inf,
    ) -> None:
        """`max_search_size` limits the long side to which the search of the whole photo goes on."""
        self.preview, self._load, self.max_search_size = preview, load, max_search_size
        self.height, self.width = size or preview.shape[:2]

    @cached_property
    def pixels(self) -> np.ndarray:
        return self._load() if self._load and self.preview.shape[:2] != (self.height, self.width) else self.preview


@dataclass(frozen=True)
class Detection:
    box: Box
    score: float
    mask: np.ndarray  # bool, over the box


@dataclass(frozen=True)
class PhotoDetections:
    """What a detector sees in a photo."""

    ears: list[Detection]  # best first
    faces: list[Face] | None = None  # None from a detector that cannot see faces


class Detector(Protocol):
    """Takes photos, and returns the ears and faces in each."""

    @property
    def preview_size(self) -> int | None:
        """The long side that `Photo.preview` needs; None for full size."""

    def __call__(self, photos: Sequence[Photo]) -> list[PhotoDetections]: ...
