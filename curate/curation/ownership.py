"""Whose ear is it? Decided from position, size and side, and from the face box where there is one.

A person's left ear has their face to its left on screen, about an ear's height away, whichever way the
head is turned. So every ear implies a face. The subject's ear is the one whose face is nearest to where
the subject's should be, and a second ear is theirs only if the two sit as one head holds them.
"""

import numpy as np
import pandas as pd

FACE_REACH = 1.1  # from an ear to the middle of its face, in ear heights
EDGE = 0.15  # of the photo's width or height
STRANGER_OFFSET, DOUBTFUL_OFFSET = 0.24, 0.2  # of the implied face from the photo's middle, in photo widths
SURE_SIDE = 0.7
SQUAT = 1.25  # below this height / width, hair hides the top of an ear, and its width tells its size


def judge(ears: pd.DataFrame, photos: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """For each ear: whether it is someone else's, and whether its photo needs a person's look."""
    photo = ears.photo.to_numpy()

    def of_photo(column: str) -> np.ndarray:
        return photos[column].to_numpy(np.float32, na_value=np.nan)[photo]

    width, height = of_photo("width"), of_photo("height")
    x, y = ((ears[start] + ears[end]).to_numpy(np.float32) / 2 for start, end in (("x", "x2"), ("y", "y2")))
    size, breadth = ((ears[end] - ears[start]).to_numpy(np.float32) for start, end in (("y", "y2"), ("x", "x2")))
    size = np.where(size < SQUAT * breadth, 2 * breadth, size)
    boxed = np.isfinite(of_photo("face_x"))
    face_width, face_height = of_photo("face_width"), of_photo("face_height")
    across = x - np.where(boxed, of_photo("face_x") + face_width / 2, width / 2)
    down = np.abs(y - np.where(boxed, of_photo("face_y") + face_height / 2, height / 2))
    # +1 for a left ear. Where the classifier is unsure, the ear gets the side that suits its place.
    side = np.where(ears.side_score >= SURE_SIDE, np.where(ears.model_side == "left", 1, -1), np.sign(across))
    offset = np.abs(across - side * FACE_REACH * size)

    at_edge = np.minimum(x, width - x) < EDGE * width
    at_rim = np.minimum(y, height - y) < np.minimum(EDGE * height, size)
    off_the_box = (offset > 0.55 * face_width) | (down > 0.6 * face_height) | (size > 0.8 * face_height)
    stranger = np.where(
        boxed, off_the_box, (at_edge & (offset > STRANGER_OFFSET * width)) | (at_rim & (size < height / 5))
    )
    unsure = np.where(boxed, offset > 0.4 * face_width, offset > DOUBTFUL_OFFSET * width)

    # Larger ears are nearer the camera, where the subject usually is.
    misfit = np.hypot(offset, down / 2) / width - 0.5 * size / height
    anchor = _best_of_photo(photo, misfit + 10 * stranger)
    larger = np.maximum(size, size[anchor])
    gap, tilt = (x - x[anchor]) * side, np.abs(y - y[anchor])
    # A head that shows one ear broadside hides the other, so the two widths together are bounded.
    one_head = (gap < 4 * larger) & (breadth + breadth[anchor] < 1.05 * larger) & ~stranger
    # Hair can hide most of both ears; then their straddling the middle evenly is what tells.
    straddling = (np.abs(across + across[anchor]) < 0.15 * width) & ~(boxed & stranger)
    pairs = (side != side[anchor]) & (gap > larger) & (tilt < 0.5 * gap) & (one_head | straddling) & ~stranger[anchor]
    index = np.arange(len(ears))
    partner = pairs & (_best_of_photo(photo, np.where(pairs, misfit, np.inf)) == index)
    own = ((anchor == index) & ~stranger) | partner

    close_rival = ~own & ~stranger & (misfit < misfit[anchor] + 0.08)
    lone_and_off = (anchor == index) & np.where(stranger, offset < (STRANGER_OFFSET + 0.08) * width, unsure)
    doubtful = np.bincount(photo, close_rival | lone_and_off, len(photos)) > 0
    return ~own, doubtful[photo]


def _best_of_photo(photo: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """For each ear, the index of the cheapest ear in its photo. Ears of a photo are adjacent."""
    if not len(photo):
        return np.zeros(0, int)
    first = np.diff(photo, prepend=-1) != 0
    starts, group = np.flatnonzero(first), np.cumsum(first) - 1
    cheapest = cost == np.minimum.reduceat(cost, starts)[group]
    return np.minimum.reduceat(np.where(cheapest, np.arange(len(photo)), len(photo)), starts)[group]
