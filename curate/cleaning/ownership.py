"""Decide whether each ear is the subject's or a bystander's, from the head that it is on.

`curation.heads` has put each ear on a head, and ranked each photo's heads by size and nearness to the middle. The
subject's head is the one in the source's face box, if there is a box that fits, and otherwise the leading one.
Ears from a detector that finds no faces go to `ownership_by_position`.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from curate.cleaning import ownership_by_position
from curate.curation.columns import BOX, FACE, HEAD
from curate.curation.heads import MAX_GAP_FACE_HEIGHTS

OWNERSHIP_COLUMNS = ["photo", *BOX, "model_side", "side_score", *HEAD]
CLOSE_CALL_FACTOR = 1.3  # a `head_gap` or `head_lead` within this factor of its limit makes the photo doubtful


class Ownership(NamedTuple):
    """Whose each ear is. Both fields have an entry for each ear."""

    is_on_another_head: np.ndarray  # whether it is on another head than the subject's
    is_doubtful: np.ndarray  # whether its photo was a close call, and needs a person's look


class FaceBoxFit(NamedTuple):
    """How the source's face boxes fit. The first field has an entry for each ear, and the others for each photo."""

    holds_head: np.ndarray  # whether the photo's box holds the middle of the ear's head
    has_box: np.ndarray
    is_unconfirmed: np.ndarray  # the box holds no head that has an ear
    is_refuted: np.ndarray  # nor can it be on any other face, so it is not used


def judge_ownership(ears: pd.DataFrame, photos: pd.DataFrame) -> Ownership:
    """Return whose each ear is. `ears` has `OWNERSHIP_COLUMNS`."""
    stranger, doubtful = _by_heads(ears, photos)
    if (is_headless := ears.head_lead.isna().to_numpy()).any():  # found by a detector that sees no faces
        stranger[is_headless], doubtful[is_headless] = ownership_by_position.judge(ears[is_headless], photos)
    return Ownership(stranger, doubtful)


def _by_heads(ears: pd.DataFrame, photos: pd.DataFrame) -> Ownership:
    """Return whose each ear is, from the stored measures of its head. `curation.heads.Head` explains them."""
    photo = ears.photo.to_numpy()
    gap, lead = (ears[name].to_numpy(np.float32, na_value=np.nan) for name in ("head_gap", "head_lead"))
    is_on_a_face = gap <= np.float32(MAX_GAP_FACE_HEIGHTS)
    is_on_leading_head = lead > 1
    boxes = face_box_fit(ears, photos)
    uses_box = (boxes.has_box & ~boxes.is_refuted)[photo]
    is_subjects = np.where(uses_box, boxes.holds_head & (is_on_a_face | is_on_leading_head), is_on_leading_head)
    is_close_call = _is_near(gap, MAX_GAP_FACE_HEIGHTS) | (_is_near(lead, 1) & ~uses_box)
    is_close_call |= is_on_leading_head & boxes.is_unconfirmed[photo]
    photo_has_close_call = np.bincount(photo, is_close_call, len(photos)) > 0
    return Ownership(~is_subjects, photo_has_close_call[photo])


def face_box_fit(ears: pd.DataFrame, photos: pd.DataFrame) -> FaceBoxFit:
    """Return how the source's face boxes agree with the heads that the detector has found."""
    photo = ears.photo.to_numpy()
    left, top, width, height = (photos[name].to_numpy(np.float32, na_value=np.nan) for name in FACE)
    head_x, head_y = (ears[name].to_numpy(np.float32, na_value=np.nan) for name in ("head_x", "head_y"))
    across, down = (head_x - left[photo]) / width[photo], (head_y - top[photo]) / height[photo]
    holds_head = (across > 0) & (across < 1) & (down > 0) & (down < 1)
    has_box = np.isfinite(width)
    is_unconfirmed = has_box & (np.bincount(photo, holds_head, len(photos)) == 0)

    # The box may still be on a face whose ears are hidden, unless every face has an ear or the box is off the photo.
    on_faces = ears.loc[is_unconfirmed[photo] & (ears.head_gap <= MAX_GAP_FACE_HEIGHTS), ["photo", "head_x", "head_y"]]
    faces_with_an_ear = np.bincount(on_faces.drop_duplicates().photo, minlength=len(photos))
    has_no_other_face = (faces_with_an_ear > 0) & (faces_with_an_ear >= photos.faces.to_numpy(float, na_value=np.inf))
    is_off_photo = (left + width / 2 > photos.width.to_numpy()) | (top + height / 2 > photos.height.to_numpy())
    return FaceBoxFit(holds_head, has_box, is_unconfirmed, is_unconfirmed & (has_no_other_face | is_off_photo))


def _is_near(values: np.ndarray, limit: float) -> np.ndarray:
    return (limit / CLOSE_CALL_FACTOR < values) & (values < limit * CLOSE_CALL_FACTOR)
