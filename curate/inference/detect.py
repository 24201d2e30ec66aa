"""Find ears: search the whole photo at a small size, then inspect each candidate at a fixed ear size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import cv2
import numpy as np

from curate.curation.geometry import Box, overlaps, resize

# uint8 (batch, height, width, 3) RGB in, one array per output out.
Network = Callable[[np.ndarray], Sequence[np.ndarray]]

MIN_SCORE = 0.4  # low and fixed: everything above it is measured and stored
_CANDIDATE_SHARE = 2 / 3  # of the least score, for a candidate to be inspected
WINDOW = (96, 96)
WINDOW_EAR_HEIGHT = 60
BIG_PHOTO, _LARGER = 2000, 7 / 3  # a photo this long may show a small head, and is searched that much larger too
_SAME_EAR = 0.5  # share of the smaller box that the other covers


class Photo:
    """A preview to search in. The full pixels are decoded only if something needs them."""

    def __init__(
        self,
        preview: np.ndarray,
        size: tuple[int, int] | None = None,
        load: Callable[[], np.ndarray] | None = None,
    ) -> None:
        self.preview, self._load = preview, load
        self.height, self.width = size or preview.shape[:2]

    @cached_property
    def pixels(self) -> np.ndarray:
        return self._load() if self._load and self.preview.shape[:2] != (self.height, self.width) else self.preview


@dataclass(frozen=True)
class Detection:
    box: Box
    score: float
    mask: np.ndarray  # bool, over the box


class Detector(Protocol):
    @property
    def preview_size(self) -> int | None:
        """The long side that `Photo.preview` needs; None for full size."""

    def __call__(self, photos: Sequence[Photo]) -> list[list[Detection]]:
        """The ears of each photo, best first."""


@dataclass(frozen=True)
class CompactDetector:
    search: Network
    inspect: Network
    sizes: tuple[int, ...]  # long sides to search at
    min_score: float = MIN_SCORE

    @property
    def preview_size(self) -> int:
        return round(_LARGER * max(self.sizes))

    def __call__(self, photos: Sequence[Photo]) -> list[list[Detection]]:
        candidates = self._candidates(photos)
        found: list[list[Detection]] = [[] for _ in photos]
        if not candidates:
            return found
        windows, regions = zip(*(_window(photos[index].pixels, box) for index, _, box in candidates), strict=True)
        views = np.stack([view for window in windows for view in (window, cv2.flip(window, 1))])
        outputs = [output.reshape(-1, 2, *output.shape[1:]) for output in self.inspect(views)]
        for (index, first_score, _), region, scores, *output in zip(candidates, regions, *outputs, strict=True):
            score = (first_score + float(scores.sum())) / 3
            if score >= self.min_score and (ear := _detection(photos[index], score, region, *output)):
                found[index].append(ear)
        return [
            [
                ears[best]
                for best in _distinct(np.array([ear.box for ear in ears]), np.array([ear.score for ear in ears]))
            ]
            for ears in found
        ]

    def _candidates(self, photos: Sequence[Photo]) -> list[tuple[int, float, np.ndarray]]:
        by_shape = defaultdict(list)
        for index, photo in enumerate(photos):
            is_big = max(photo.height, photo.width) >= max(BIG_PHOTO, self.preview_size)
            for size in (*self.sizes, self.preview_size) if is_big else self.sizes:
                scale = size / max(photo.height, photo.width)
                height, width = (max(1, round(side * scale)) for side in (photo.height, photo.width))
                small = resize(photo.preview, height, width)
                padded = cv2.copyMakeBorder(small, 0, -height % 32, 0, -width % 32, cv2.BORDER_CONSTANT)
                by_shape[padded.shape].append((index, padded, (photo.width / width, photo.height / height) * 2))
        rows = defaultdict(list)
        for shape in sorted(by_shape):
            indices, images, factors = zip(*by_shape[shape], strict=True)
            for index, factor, scores, boxes in zip(indices, factors, *self.search(np.stack(images)), strict=True):
                rows[index].append(
                    np.column_stack([scores, boxes * factor])[scores >= self.min_score * _CANDIDATE_SHARE]
                )
        tables = {index: np.concatenate(rows[index]) for index in sorted(rows)}
        return [
            (index, float(table[best, 0]), table[best, 1:])
            for index, table in tables.items()
            for best in _distinct(table[:, 1:], table[:, 0])
        ]


def _distinct(boxes: np.ndarray, scores: np.ndarray) -> list[int]:
    """Indices, best first, of the boxes that no better box mostly covers or lies within."""
    if len(boxes) < 2:
        return list(range(len(boxes)))
    shared = overlaps(boxes, boxes, over="smaller")
    kept: list[int] = []
    for index in np.argsort(-scores, kind="stable"):
        if not (shared[index, kept] > _SAME_EAR).any():
            kept.append(int(index))
    return kept


def _window(pixels: np.ndarray, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The window around a candidate, black beyond the photo, and the region (x, y, width, height) it shows."""
    scale = max(box[3] - box[1], box[2] - box[0], 4) / WINDOW_EAR_HEIGHT
    width, height = round(WINDOW[1] * scale), round(WINDOW[0] * scale)
    x, y = round((box[0] + box[2] - width) / 2), round((box[1] + box[3] - height) / 2)
    canvas = np.zeros((height, width, 3), np.uint8)
    inside = pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
    top, left = max(-y, 0), max(-x, 0)
    canvas[top : top + inside.shape[0], left : left + inside.shape[1]] = inside
    return resize(canvas, *WINDOW), np.array([x, y, width, height])


def _detection(
    photo: Photo,
    score: float,
    region: np.ndarray,
    boxes: np.ndarray,
    masks: np.ndarray,
    covered: np.ndarray,
) -> Detection | None:
    """Average what the window and its mirror image show. The arrays hold those two views."""

    def in_photo(pair: np.ndarray) -> np.ndarray:
        x, y, x2, y2 = pair[1]
        both = np.array([pair[0], (WINDOW[1] - x2, y, WINDOW[1] - x, y2)], float)
        return both * np.tile(region[2:] / WINDOW[::-1], 2) + np.tile(region[:2], 2)

    limits = (photo.width, photo.height) * 2
    x, y, x2, y2 = in_photo(boxes).mean(0).round().clip(0, limits).astype(int).tolist()
    if x2 <= x or y2 <= y:
        return None
    total = np.zeros((y2 - y, x2 - x), np.float32)
    for mask, (left, top, right, bottom) in zip((masks[0], cv2.flip(masks[1], 1)), in_photo(covered), strict=True):
        step_x, step_y = (right - left) / mask.shape[1], (bottom - top) / mask.shape[0]
        matrix = np.array([[step_x, 0, left - x + (step_x - 1) / 2], [0, step_y, top - y + (step_y - 1) / 2]])
        total += cv2.warpAffine(mask, matrix, total.shape[::-1])
    return Detection((x, y, x2, y2), score, total > 1)
