"""Recognise two differently cropped copies of one picture through an ear that both show.

Similar embeddings propose pairs of ears. The two ears' positions, sizes and angles say how one photo would lie on the
other. The thumbnails then decide whether it does: a studio's next shot has the same ear too, but not exactly the same
face.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from curate.cleaning.duplicates.comparison import blurred, fine_detail, local_agreement, register, warped
from curate.cleaning.duplicates.groups import IndexPairs
from curate.curation import vectors

# Proposing pairs of ears.
MIN_COSINE = 0.85
_PROPOSALS_PER_EAR = 2
_MAX_EARS_PER_BLOCK = 1024  # all ears of a block are compared with each other; a subject with more is split
_RANDOM_SPLITTINGS = 4  # of such a subject, since any one splitting may separate two copies

# Confirming a pair. Pixels are those of a thumbnail.
_MIN_ROUGH_CORRELATION = 0.7  # when aligned by the ears' boxes alone; it spares most pairs the registration
_COARSE_ECC_TOLERANCE = 0.01
_MIN_COARSE_HEAD_CORRELATION = 0.95  # after a coarse registration; VGGFace2's copies reach 0.966 or more
_MIN_RECROP_SHIFT_PIXELS = 8  # shots from a tripod move less
_MIN_AGREEMENT = 0.95  # everywhere, for photos that are cropped alike. The London Set's shots reach 0.93
_MIN_HEAD_AGREEMENT = 0.9  # on the head, for a recropped photo, which may have a new caption, frame or background
_MIN_HEAD_PIXELS = 50
_MIN_AREA_RATIO_TO_BLUR = 1.2
_BLUR_SIGMA_PIXELS = 0.45  # the blur that a thumbnail is taken to have already

# How far the head reaches from the ear's middle, in ear heights.
_HEAD_BEHIND_EAR = 0.6
_HEAD_AHEAD_OF_EAR = 2.5
_HEAD_ABOVE_EAR = 1
_HEAD_BELOW_EAR = 1.6

_THUMBNAIL_SHAPE = (64, 64)
_RIM_PIXELS = 4  # blurring spoils this much of a thumbnail's edge
_INSIDE_RIM = np.pad(np.ones([side - 2 * _RIM_PIXELS for side in _THUMBNAIL_SHAPE], np.uint8), _RIM_PIXELS)
# The homogeneous coordinates of every pixel, as three rows: x, y and 1.
_PIXEL_COORDINATES = np.stack([*np.indices(_THUMBNAIL_SHAPE)[::-1], np.ones(_THUMBNAIL_SHAPE)]).reshape(3, -1)


@dataclass(frozen=True)
class EarInPhoto:
    """An ear's place in its photo, with the photo's thumbnail. Lengths are in pixels of the photo."""

    thumbnail: np.ndarray
    photo_size: tuple[int, int]  # width, height
    box: tuple[int, int, int, int]
    ear_height: float  # once upright
    angle: float  # degrees from upright
    is_left: bool
    is_close_up: bool = False  # its photo shows no face

    @cached_property
    def to_ear_frame(self) -> np.ndarray:
        """The affine map from thumbnail pixels to a frame where the ear is an upright right ear, 1 tall, at (0, 0)."""
        x, y, x2, y2 = self.box
        x_scale, y_scale = (side / len(self.thumbnail) for side in self.photo_size)
        cos, sin = (part(math.radians(self.angle)) / self.ear_height for part in (math.cos, math.sin))
        mirror = -1 if self.is_left else 1
        upright = np.array([[mirror * cos, -mirror * sin, 0], [sin, cos, 0], [0, 0, 1]])
        centred = np.array([[x_scale, 0, (x_scale - x - x2) / 2], [0, y_scale, (y_scale - y - y2) / 2], [0, 0, 1]])
        return upright @ centred

    @property
    def head(self) -> np.ndarray:
        """The mask of the thumbnail's pixels that lie on the ear's head."""
        ahead, down = self.to_ear_frame[:2] @ _PIXEL_COORDINATES
        is_within_width = (ahead > -_HEAD_BEHIND_EAR) & (ahead < _HEAD_AHEAD_OF_EAR)
        is_within_height = (down > -_HEAD_ABOVE_EAR) & (down < _HEAD_BELOW_EAR)
        return (is_within_width & is_within_height).reshape(self.thumbnail.shape)

    @property
    def area_in_ears(self) -> float:
        """The photo's area in squared ear heights. It is larger for a wider shot."""
        return math.prod(self.photo_size) / self.ear_height**2


def are_copies(one: EarInPhoto, other: EarInPhoto) -> bool:
    """Return whether two ears' photos show one picture. The cheap tests come first, since most pairs fail them."""
    if one.is_close_up and other.is_close_up:  # without a face, a crop looks just like a shot with more zoom
        return False
    wide, close = (one, other) if one.area_in_ears >= other.area_in_ears else (other, one)
    first = wide.thumbnail.astype(np.float32)
    second = _blurred_to_match(close.thumbnail, wide.area_in_ears / close.area_in_ears)
    by_boxes = cv2.invertAffineTransform(close.to_ear_frame[:2]) @ wide.to_ear_frame
    if _correlation(first, second, by_boxes, _shared_part(by_boxes)) < _MIN_ROUGH_CORRELATION:
        return False
    coarse, head = register(first, second, by_boxes, _COARSE_ECC_TOLERANCE), wide.head
    if coarse is None:
        return False
    if _correlation(first, second, coarse, _shared_part(coarse) & head) < _MIN_COARSE_HEAD_CORRELATION:
        return False
    matrix = register(first, second, coarse)
    return matrix is not None and _details_agree(first, second, matrix, head)


def _details_agree(first: np.ndarray, second: np.ndarray, matrix: np.ndarray, head: np.ndarray) -> bool:
    """Return whether two thumbnails, registered by `matrix`, agree in their fine detail as copies do."""
    shared = _shared_part(matrix)
    if np.count_nonzero(shared & head) < _MIN_HEAD_PIXELS:
        return False
    details = fine_detail(first, warped(second, matrix), shared)
    agreement = local_agreement(*(np.where(shared, detail, 0) for detail in details))
    shifts = (matrix - np.eye(2, 3)) @ _PIXEL_COORDINATES
    largest_shift = np.abs(shifts).max(0)[shared.ravel()].max()
    if largest_shift >= _MIN_RECROP_SHIFT_PIXELS:
        return bool(agreement[shared & head].min() >= _MIN_HEAD_AGREEMENT)
    return bool(agreement[shared].min() >= _MIN_AGREEMENT)


def _blurred_to_match(thumbnail: np.ndarray, area_ratio: float) -> np.ndarray:
    """Return the thumbnail without the detail that is lost in a thumbnail of `area_ratio` times the area."""
    pixels = thumbnail.astype(np.float32)
    if area_ratio > _MIN_AREA_RATIO_TO_BLUR:
        return blurred(pixels, _BLUR_SIGMA_PIXELS * np.sqrt(area_ratio - 1))
    return pixels


def _shared_part(matrix: np.ndarray) -> np.ndarray:
    """Return the pixels of one thumbnail that `matrix` maps into the other, without the rim of either."""
    moved = cv2.warpAffine(_INSIDE_RIM, matrix, _INSIDE_RIM.shape, flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP)
    return np.logical_and(moved, _INSIDE_RIM)


def _correlation(first: np.ndarray, second: np.ndarray, matrix: np.ndarray, region: np.ndarray) -> float:
    """Return how well two thumbnails correlate within `region`; 0 if that is tiny or blank."""
    if np.count_nonzero(region) < _MIN_HEAD_PIXELS:
        return 0.0
    moved = cv2.warpAffine(second, matrix, second.shape[::-1], flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    correlation = cv2.computeECC(first, moved, region.view(np.uint8))
    return 0.0 if math.isnan(correlation) else correlation


def proposals(packed: np.ndarray, pictures: np.ndarray) -> IndexPairs:
    """Return the pairs of one subject's ears that have very similar embeddings but are in different `pictures`."""
    pairs = [np.zeros((0, 2), np.intp)]
    for seed in range(1 if len(packed) <= _MAX_EARS_PER_BLOCK else _RANDOM_SPLITTINGS):
        for rows in _blocks(packed, np.arange(len(packed)), np.random.default_rng(seed)):
            embeddings = vectors.unit(packed[rows])
            cosines = np.where(pictures[rows, None] == pictures[rows], 0, embeddings @ embeddings.T)
            each = np.arange(len(rows))
            for _ in range(_PROPOSALS_PER_EAR):
                nearest = cosines.argmax(1)
                pairs.append(np.column_stack([rows, rows[nearest]])[cosines[each, nearest] >= MIN_COSINE])
                cosines[each, nearest] = 0
    first, second = np.unique(np.sort(np.concatenate(pairs), axis=1), axis=0).T
    return first, second


def _blocks(packed: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the rows in small blocks of similar embeddings, as the leaves of a random projection tree.

    Each step halves the ears along the line between two random ones.
    """
    if len(rows) <= _MAX_EARS_PER_BLOCK:
        yield rows
        return
    embeddings = vectors.unit(packed[rows])
    one, other = embeddings[rng.choice(len(rows), 2, replace=False)]
    for half in np.array_split(rows[np.argsort(embeddings @ (one - other), kind="stable")], 2):
        yield from _blocks(packed, half, rng)
