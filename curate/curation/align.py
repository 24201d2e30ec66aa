"""The symmetry paper's alignment: segment a crop, find the ear's long axis, turn it upright, cut it out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

CHORDS = 50
SHORT_SIDE = 80
_LONGEST_SIDE = 640  # bounds the work on a sliver


@dataclass(frozen=True)
class Alignment:
    """Points are (x, y) in the crop, where pixel i spans i to i + 1."""

    top: tuple[float, float]
    bottom: tuple[float, float]
    centre: tuple[float, float]  # of the turned rectangle around the ear
    size: tuple[float, float]  # its width and height

    @classmethod
    def from_stored(cls, values: Sequence[float], corner: Sequence[int]) -> "Alignment":
        """From the values of `columns.ALIGNMENT`, which are in the photo, for the crop that starts at `corner`."""
        pairs = np.array(values).reshape(4, 2)
        pairs[:3] -= corner
        return cls(*map(tuple, pairs.tolist()))

    @classmethod
    def unturned(cls, height: int, width: int) -> "Alignment":
        """The one that leaves a crop of this size as it is."""
        return cls((width / 2, 0), (width / 2, height), (width / 2, height / 2), (width, height))

    @property
    def angle(self) -> float:
        """Degrees from upright, counter-clockwise on screen positive."""
        return math.degrees(math.atan2(self.bottom[0] - self.top[0], self.bottom[1] - self.top[1]))


def align(logits: np.ndarray, height: int, width: int, short_side: int = SHORT_SIDE) -> Alignment:
    """Align a crop of this size by a map, at any size, that is positive on the ear. No ear: no turn."""
    scale = min(short_side / min(height, width), _LONGEST_SIDE / max(height, width))
    columns, rows = max(1, round(width * scale)), max(1, round(height * scale))
    mask = ear_mask(logits, rows, columns)
    if np.count_nonzero(mask) < CHORDS:
        return Alignment.unturned(height, width)
    pixel = np.array([width / columns, height / rows])
    top, bottom = ((end + 0.5) * pixel for end in long_axis(mask))
    down = (bottom - top) / np.linalg.norm(bottom - top)
    frame = np.array([(down[1], -down[0]), down])
    spread = ((_hull(mask) + 0.5) * pixel) @ frame.T
    low, high = spread.min(0), spread.max(0)
    return Alignment(*(tuple(pair.tolist()) for pair in (top, bottom, (low + high) / 2 @ frame, high - low + pixel)))


def ear_mask(logits: np.ndarray, height: int, width: int) -> np.ndarray:
    return _main_parts(cv2.resize(logits.astype(np.float32), (width, height)) > 0)


def long_axis(mask: np.ndarray, chords: int = CHORDS) -> tuple[np.ndarray, np.ndarray]:
    """The mean top and bottom ends, as (x, y), of the longest chords between mask pixels.

    Chords as long as the last one count too, which makes the result mirror with the mask. The answer is
    exact, but only pixels far enough from the middle to end such a chord are ever paired.
    """
    points = cv2.findNonZero(mask.astype(np.uint8)).reshape(-1, 2)
    hull = _hull(mask)
    first, second = hull[list(np.unravel_index(_squared_lengths(hull, hull).argmax(), (len(hull),) * 2))]
    direction = second - first
    x, y = points[:, 0].astype(float), points[:, 1].astype(float)
    if len(points) > 2 * chords:
        # Chords between the two tips give a length that the longest ones reach at least.
        tip = 2 * math.isqrt(chords) + 2
        order = np.argpartition(x * direction[0] + y * direction[1], (tip, -tip))
        floor = np.sort(_squared_lengths(points[order[:tip]], points[order[-tip:]]), axis=None)[-chords]
        middle = (first + second) / 2
        radii = np.sqrt((x - middle[0]) ** 2 + (y - middle[1]) ** 2)
        points = points[radii + radii.max() >= math.sqrt(floor) - 1e-6]
        points = points[_squared_lengths(points, hull).max(1) >= floor]
    lengths = np.triu(_squared_lengths(points, points))
    last = max(1, np.sort(lengths, axis=None)[-min(chords, lengths.size)])
    starts, ends = (points[index] for index in np.nonzero(lengths >= last))
    forward = ((ends - starts) @ direction >= 0)[:, None]
    one, other = np.where(forward, starts, ends).mean(0), np.where(forward, ends, starts).mean(0)
    return (one, other) if one[1] <= other[1] else (other, one)


def upright(crop: np.ndarray, alignment: Alignment) -> np.ndarray:
    """Turn and cut a bare crop. Corners beyond it repeat its edge, for benchmark and curated ears alike."""
    width, height = (max(1, round(side)) for side in alignment.size)
    centre = np.subtract(alignment.centre, 0.5)
    matrix = cv2.getRotationMatrix2D(centre.tolist(), -alignment.angle, 1)
    matrix[:, 2] += np.array([width - 1, height - 1]) / 2 - centre
    return cv2.warpAffine(crop, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def _main_parts(mask: np.ndarray) -> np.ndarray:
    """Without specks, which would pull the longest chords towards them."""
    count, labels = cv2.connectedComponents(mask.astype(np.uint8))
    if count <= 2:
        return mask
    areas = np.bincount(labels.ravel())
    return mask & (areas >= areas[1:].max() / 4)[labels]


def _hull(mask: np.ndarray) -> np.ndarray:
    contours = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return cv2.convexHull(np.concatenate(contours)).reshape(-1, 2)


def _squared_lengths(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return (starts[:, None, 0] - ends[:, 0]) ** 2 + (starts[:, None, 1] - ends[:, 1]) ** 2
