"""An ear cut as someone else might have cut it: loosely, too closely, or askew."""

import cv2
import numpy as np

from curate.curation import crops

CLOSE_SHARE = 0.25  # of recuts; the others are loose
DEEPEST_CUT = 0.12  # into the box from each edge, as a share of its height or width
TILT_SPREAD_DEGREES = 12


def recut(with_margin: np.ndarray, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """A new bare crop, out of the crop with its margin of a box of this size."""
    margin = crops.margin(height, width)
    if rng.random() < CLOSE_SHARE:
        outwards = -rng.uniform(0, DEEPEST_CUT, 4) * (width, height, width, height)
    else:
        outwards = rng.uniform(0.2, 1, 4) * margin
    left, top, right, bottom = outwards
    turn = cv2.getRotationMatrix2D((margin + width / 2, margin + height / 2), rng.normal(0, TILT_SPREAD_DEGREES), 1)
    turn[:, 2] -= (margin - left, margin - top)
    size = (max(1, round(width + left + right)), max(1, round(height + top + bottom)))
    return cv2.warpAffine(with_margin, turn, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
