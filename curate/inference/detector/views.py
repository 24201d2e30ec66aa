"""Where in a photo, and how closely, to search. The network finds ears from about 14 to 110 px tall."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from curate.curation.geometry import Box, cut, resize
from curate.curation.heads import Face
from curate.inference.detector.interface import Photo

CLOSE_UP_LONG_SIDE_PIXELS = 96  # at this size, an ear that fills the photo is small enough
SIZE_FACTOR = 2.5  # from one search size to the next
_MIN_SIZE_FACTOR = 1.3  # a next size that is nearer than this is not worth a search
_FIRST_SCALE = 0.42  # at which the smallest ear that the rules usually keep is still seen
_FINEST_SCALE = 0.7  # at which a 20 px ear is just large enough
_TILE_PIXELS = 1024
_TILE_OVERLAP_PIXELS = 128
_FACE_VIEW_PIXELS = 160  # the side of an enlarged view of a face
_FACE_VIEW_REACH_HEIGHTS = 1  # half of that side, in face heights
_INPUT_MULTIPLE_PIXELS = 32  # the network's input height and width are multiples of this


@dataclass(frozen=True)
class SearchStart:
    """The long sides at which a search begins."""

    sizes: tuple[int, ...]
    least: int | None = None  # with this, a small photo is searched at a smaller size, down to this one

    def is_too_coarse_for(self, photo: Photo) -> bool:
        """Return whether the first look at this photo misses the smallest ears that the rules usually keep."""
        return _FIRST_SCALE * max(photo.height, photo.width) > _MIN_SIZE_FACTOR * max(self.sizes)

    def sizes_for(self, photo: Photo) -> tuple[int, ...]:
        """Return the long sides at which the search of this photo begins."""
        if self.least is None:
            return self.sizes
        needed = _FIRST_SCALE * max(photo.height, photo.width)
        enough = _INPUT_MULTIPLE_PIXELS * math.ceil(needed / _INPUT_MULTIPLE_PIXELS)
        return tuple(min(size, max(self.least, enough)) for size in self.sizes)


@dataclass(frozen=True)
class View:
    """A region of a photo, at the scale at which the network sees it."""

    photo: Photo
    region: Box
    scale: float

    @cached_property
    def shape(self) -> tuple[int, int]:
        x, y, x2, y2 = self.region
        return max(1, round((y2 - y) * self.scale)), max(1, round((x2 - x) * self.scale))

    @property
    def padded_shape(self) -> tuple[int, int]:
        height, width = self.shape
        return height + -height % _INPUT_MULTIPLE_PIXELS, width + -width % _INPUT_MULTIPLE_PIXELS

    def pixels(self) -> np.ndarray:
        """Return the scaled region, padded with black to `padded_shape`."""
        height, width = self.shape
        photo = self.photo
        preview_will_do = self.region == (0, 0, photo.width, photo.height) and photo.preview.shape[0] >= height
        small = resize(photo.preview if preview_will_do else cut(photo.pixels, self.region), height, width)
        bottom, right = -height % _INPUT_MULTIPLE_PIXELS, -width % _INPUT_MULTIPLE_PIXELS
        return cv2.copyMakeBorder(small, 0, bottom, 0, right, cv2.BORDER_CONSTANT)

    def in_photo(self, points: np.ndarray) -> np.ndarray:
        """Return points of the view in the photo's pixels. The last axis holds x, y, x, y and so on."""
        x, y, x2, y2 = self.region
        height, width = self.shape
        pairs = points.reshape(-1, 2) * ((x2 - x) / width, (y2 - y) / height) + (x, y)
        return pairs.reshape(points.shape)


def whole(photo: Photo, size: float) -> Iterator[View]:
    """Yield the views that cover the photo when its long side is `size`: one, or overlapping tiles if it is large."""
    scale = size / max(photo.height, photo.width)
    for top, bottom in _spans(photo.height, scale):
        for left, right in _spans(photo.width, scale):
            yield View(photo, (left, top, right, bottom), scale)


def _spans(length: int, scale: float) -> list[tuple[int, int]]:
    """Return the start and end of each tile along one axis, in the photo's pixels."""
    count = max(1, math.ceil((length * scale - _TILE_OVERLAP_PIXELS) / (_TILE_PIXELS - _TILE_OVERLAP_PIXELS)))
    overlap = _TILE_OVERLAP_PIXELS / scale if count > 1 else 0
    stride = (length - overlap) / count
    return [(round(index * stride), round((index + 1) * stride + overlap)) for index in range(count)]


def finer_sizes(photo: Photo, first: int) -> list[float]:
    """Return the long sides to search after `first`, up to the one that shows the smallest ears."""
    finest, sizes = min(_FINEST_SCALE * max(photo.height, photo.width), photo.max_search_size), [float(first)]
    while sizes[-1] * _MIN_SIZE_FACTOR < finest:
        sizes.append(finest if sizes[-1] * SIZE_FACTOR * _MIN_SIZE_FACTOR > finest else sizes[-1] * SIZE_FACTOR)
    return sizes[1:]


def around(photo: Photo, face: Face) -> View:
    """Return an enlarged view of a face and its ears."""
    reach = _FACE_VIEW_REACH_HEIGHTS * face.height
    middle = np.clip([face.x, face.y], 0, [photo.width, photo.height])
    corners = np.concatenate([np.floor(middle - reach), np.ceil(middle + reach)])
    x, y, x2, y2 = corners.clip(0, (photo.width, photo.height) * 2).astype(int).tolist()
    return View(photo, (x, y, x2, y2), _FACE_VIEW_PIXELS / (2 * reach + 2))
