"""The stored crop: an ear's box with a margin, as a lossless PNG."""

import cv2
import numpy as np

from curate.curation.geometry import Box

MARGIN = 0.2  # of the box's longer side, all round


def margin(height: int, width: int) -> int:
    """Return the margin, in pixels, around a box of this size."""
    return round(MARGIN * max(height, width))


def with_margin(pixels: np.ndarray, box: Box) -> np.ndarray:
    """Return the crop of a box with its margin. Beyond the photo, the photo's edge is repeated."""
    pad = margin(box[3] - box[1], box[2] - box[0])
    x, y, x2, y2 = box[0] - pad, box[1] - pad, box[2] + pad, box[3] + pad
    inside = pixels[max(y, 0) : y2, max(x, 0) : x2]
    beyond = (-y, y2 - pixels.shape[0], -x, x2 - pixels.shape[1])
    top, bottom, left, right = (max(0, int(amount)) for amount in beyond)
    return cv2.copyMakeBorder(inside, top, bottom, left, right, cv2.BORDER_REPLICATE)


def bare(crop: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return a stored crop without its margin. `height` and `width` are those of the ear's box."""
    pad = margin(height, width)
    return crop[pad : pad + height, pad : pad + width]


def from_png(data: bytes) -> np.ndarray:
    return cv2.cvtColor(np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB)
