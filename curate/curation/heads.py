"""Put each ear of a photo on a head, and rank the heads: the subject's is the largest near the middle.

The detector says where each face it sees should have its ears. An ear that is near such a place is that face's. Any
other ear stands for a head of its own, whose face is hidden or outside the photo.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from curate.curation.geometry import Box

MAX_GAP_FACE_HEIGHTS = 0.22  # between an ear and its place on a face
FACE_OFFSET_EAR_HEIGHTS = 1.1  # from an ear to the middle of its face
# About half the true ratio, since a head without a visible face is seldom the subject's.
_IMPLIED_FACE_EAR_HEIGHTS = 1.5
# A head this far from the middle, in photo widths and heights, counts for 1/e of its size.
_PROMINENCE_FALLOFF_DISTANCE = 0.45
_MAX_OFF_MIDDLE_DISTANCE = 0.5  # the photo's edge, in the same unit
_NO_FACE_GAP = 9.0  # the gap, in face heights, of an ear with no free place on any face
_MAX_LEAD = 9.0  # also the lead of a head that is alone in its photo


@dataclass(frozen=True, eq=False)
class Face:
    """A detected face, in the photo's pixels."""

    x: float  # its middle
    y: float
    height: float  # from the hairline to the chin
    ear_places: np.ndarray  # (2, 2): where the middles of its ears would be
    score: float

    def has_place_for(self, ear: Box) -> bool:
        """Return whether a box lies where this face should have an ear."""
        gaps = np.linalg.norm(self.ear_places - np.add(ear[:2], ear[2:]) / 2, axis=1)
        return bool(gaps.min() <= MAX_GAP_FACE_HEIGHTS * self.height)


class PlacedEar(NamedTuple):
    """What `heads_of` needs to know of an ear."""

    box: Box
    is_left: bool
    is_plausible: bool  # a detection that is hardly an ear takes no ear's place, and outranks no head


class Head(NamedTuple):
    """The head that an ear is on. The names are those of `columns.HEAD`."""

    head_x: float
    head_y: float
    head_gap: float  # from the ear to the nearest free place on a face, in face heights
    head_lead: float  # its prominence over that of the best other head; above 1 for the subject's


class _HeadPosition(NamedTuple):
    x: float  # its middle
    y: float
    height: float


def heads_of(ears: Sequence[PlacedEar], faces: Sequence[Face], width: int, height: int) -> list[Head]:
    """Return the head that each ear is on, in a photo of this width and height."""
    owners, gaps = _match_ears_to_faces(ears, faces)
    heads = [_HeadPosition(face.x, face.y, face.height) for face in faces]
    can_outrank = [True] * len(faces)
    for index, ear in enumerate(ears):
        if gaps[index] > MAX_GAP_FACE_HEIGHTS:
            owners[index] = len(heads)
            heads.append(_implied_head(ear))
            can_outrank.append(ear.is_plausible)
    prominences = [prominence(*head, width, height) for head in heads]
    found = []
    for owner, gap in zip(owners, gaps, strict=True):
        others = [value for other, value in enumerate(prominences) if can_outrank[other] and other != owner]
        lead = prominences[owner] / max([*others, prominences[owner] / _MAX_LEAD])
        found.append(Head(round(heads[owner].x, 1), round(heads[owner].y, 1), round(gap, 3), round(lead, 3)))
    return found


def _match_ears_to_faces(ears: Sequence[PlacedEar], faces: Sequence[Face]) -> tuple[list[int], list[float]]:
    """Return the index of each ear's nearest face, and each ear's gap to its place on that face.

    A place holds one ear: the nearest plausible one.
    """
    owners, gaps = [0] * len(ears), [_NO_FACE_GAP] * len(ears)
    if not faces or not ears:
        return owners, gaps
    boxes = np.array([ear.box for ear in ears])
    places = np.concatenate([face.ear_places for face in faces])
    distances = np.linalg.norm((boxes[:, None, :2] + boxes[:, None, 2:]) / 2 - places, axis=2)
    distances /= np.repeat([face.height for face in faces], 2)
    for index in sorted(range(len(ears)), key=lambda index: (not ears[index].is_plausible, distances[index].min())):
        place = int(distances[index].argmin())
        owners[index], gaps[index] = place // 2, min(float(distances[index, place]), _NO_FACE_GAP)
        if gaps[index] <= MAX_GAP_FACE_HEIGHTS and ears[index].is_plausible:
            distances[:, place] = _NO_FACE_GAP
    return owners, gaps


def _implied_head(ear: PlacedEar) -> _HeadPosition:
    """Return where the head of an ear without a face would be.

    A person's left ear has their face to its left on screen, whichever way the head is turned.
    """
    x, y, x2, y2 = ear.box
    length = max(x2 - x, y2 - y)
    offset = FACE_OFFSET_EAR_HEIGHTS * length
    face_x = (x + x2) / 2 - offset if ear.is_left else (x + x2) / 2 + offset
    return _HeadPosition(face_x, (y + y2) / 2, _IMPLIED_FACE_EAR_HEIGHTS * length)


def prominence(x: float, y: float, size: float, width: int, height: int) -> float:
    """Return a head's size, weighted by how near it is to the middle of the photo.

    A head that lies mostly beyond the photo, as in a close-up, is judged as if it were at the edge.
    """
    off_middle = min(math.hypot(x / width - 0.5, y / height - 0.5), _MAX_OFF_MIDDLE_DISTANCE)
    return size * math.exp(-((off_middle / _PROMINENCE_FALLOFF_DISTANCE) ** 2))
