"""The compact detector's search: coarse to fine, until a sure face or a sure ear is found in the photo."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from curate.curation.geometry import Box, overlaps
from curate.curation.heads import Face, prominence
from curate.inference.detector import views
from curate.inference.detector.inspection import MIN_USEFUL_WIDTH_PIXELS, Candidate, inspect
from curate.inference.detector.interface import MIN_SCORE, Detection, Photo, PhotoDetections
from curate.inference.detector.views import SearchStart, View
from curate.nets.runtimes.callable_network import Network

_CANDIDATE_SCORE_SHARE = 0.4  # a candidate is inspected if it reaches this share of the detector's `min_score`
# Most weak candidates are specks that the usual rules drop. They are inspected only from this score on.
_MIN_SPECK_SCORE = 0.5
_MAX_SPECK_WIDTH_PIXELS = MIN_USEFUL_WIDTH_PIXELS - 2  # since the inspection may widen a box
_MIN_SURE_EAR_SCORE = 0.75  # to stop searching
_MIN_POSSIBLE_FACE_SCORE = 0.3  # to zoom in on a small face
_MIN_FACE_SCORE = 0.35  # to count as a face
_MIN_SURE_FACE_SCORE = 0.5  # to stop searching
# A large photo has room for a busy background, in which false faces score up to 0.66 and false ears up to 0.83.
_MIN_SURE_FACE_SCORE_IF_LARGE = 0.7  # unless the face has a sure ear
_MIN_LONE_EAR_HEIGHT_SHARE_IF_LARGE = 0.1  # of the photo; a smaller ear without a face does not stop the search
_MIN_CLEAR_FACE_PIXELS = 56  # a face that is less tall in its view has ears too small to trust
_MAX_ZOOMED_FACES = 6  # in a photo, at one size
# The thresholds of non-maximum suppression.
_MAX_CANDIDATE_IOU = 0.35
_MAX_EAR_OVERLAP = 0.5  # the share of the smaller box that the other covers
_MAX_PART_AREA_SHARE = 0.5  # of a sure ear's area: a smaller box inside it is a part, such as the lobe
_MIN_FACE_DISTANCE_HEIGHTS = 0.4  # between two faces' middles, in heights of the larger
_MAX_BATCH_PIXELS = 8_000_000


@dataclass
class _PhotoSearch:
    """What is known of a photo so far."""

    photo: Photo
    is_large: bool  # for a detector that sees faces: whether the first look is too coarse for its smallest ears
    ears: list[Detection] = field(default_factory=list)
    faces: list[Face] = field(default_factory=list)
    small_faces: list[Face] = field(default_factory=list)  # waiting to be zoomed in on
    candidates: list[Candidate] = field(default_factory=list)  # waiting to be inspected

    @property
    def has_sure_face(self) -> bool:
        return any(map(self._is_sure, self.faces))

    @property
    def is_finished(self) -> bool:
        min_height = _MIN_LONE_EAR_HEIGHT_SHARE_IF_LARGE * self.photo.height if self.is_large else 0
        return self.has_sure_face or any(y2 - y >= min_height for _, y, _, y2 in self._sure_ears)

    def credible_faces(self) -> list[Face]:
        """Return the faces. Beside a sure face in a large photo, the unsure ones are taken for its background."""
        faces = _distinct_faces(self.faces)
        return list(filter(self._is_sure, faces)) or faces if self.is_large else faces

    @property
    def _sure_ears(self) -> list[Box]:
        return [ear.box for ear in self.ears if ear.score >= _MIN_SURE_EAR_SCORE]

    def _is_sure(self, face: Face) -> bool:
        if face.score < _MIN_SURE_FACE_SCORE or not self.is_large:
            return face.score >= _MIN_SURE_FACE_SCORE
        return face.score >= _MIN_SURE_FACE_SCORE_IF_LARGE or any(map(face.has_place_for, self._sure_ears))


@dataclass(frozen=True)
class CompactDetector:
    """The shipped kind of detector. One network proposes ears and faces, and a second inspects each proposed ear."""

    search: Network
    inspect: Network
    sees_faces: bool
    start: SearchStart
    min_score: float = MIN_SCORE

    @property
    def preview_size(self) -> int:
        return round(views.SIZE_FACTOR * max(self.start.sizes))

    def __call__(self, photos: Sequence[Photo]) -> list[PhotoDetections]:
        searches = [_PhotoSearch(photo, self.sees_faces and self.start.is_too_coarse_for(photo)) for photo in photos]
        first_sizes = ((search, size) for search in searches for size in self.start.sizes_for(search.photo))
        self._search_views(_whole_views(first_sizes))
        self._zoom_in_on_small_faces(searches)
        close_ups = ((search, views.CLOSE_UP_LONG_SIDE_PIXELS) for search in searches if not search.has_sure_face)
        self._search_views(_whole_views(close_ups))
        self._zoom_in_on_small_faces(searches)
        self._inspect(searches)
        finer = [views.finer_sizes(photo, max(self.start.sizes_for(photo))) for photo in photos]
        for sizes in itertools.zip_longest(*finer):
            next_sizes = zip(searches, sizes, strict=True)
            self._search_views(_whole_views((each, size) for each, size in next_sizes if size and not each.is_finished))
            self._zoom_in_on_small_faces(searches)
            self._inspect(searches)
        return [
            PhotoDetections(_distinct_ears(search.ears), search.credible_faces() if self.sees_faces else None)
            for search in searches
        ]

    def _search_views(self, to_search: Iterable[tuple[_PhotoSearch, View]], is_last_look: bool = False) -> None:
        """Run the search network on each view, and add its candidates and faces to that photo's search."""
        for batch in _batches(to_search):
            outputs = self.search(np.stack([view.pixels() for _, view in batch]))
            for (search, view), scores, boxes, *face_outputs in zip(batch, *outputs, strict=True):
                likely = scores >= self.min_score * _CANDIDATE_SCORE_SHARE
                for score, box in zip(scores[likely].tolist(), view.in_photo(boxes[likely]), strict=True):
                    search.candidates.append(Candidate(search.photo, score, box))
                for face in _faces(view, *face_outputs) if face_outputs else ():
                    if face.height * view.scale < _MIN_CLEAR_FACE_PIXELS and not is_last_look:
                        search.small_faces.append(face)
                    elif face.score >= _MIN_FACE_SCORE:
                        search.faces.append(face)

    def _zoom_in_on_small_faces(self, searches: list[_PhotoSearch]) -> None:
        """Search an enlarged view of each small face. Such a face counts only if it is found again there.

        The first guess of its size may be far too large, and then it is enlarged once more.
        """
        for is_last_look in (False, True):
            to_search = []
            for search in searches:
                waiting, search.small_faces = _distinct_faces(search.small_faces, search.faces), []
                photo = search.photo
                waiting.sort(key=lambda face: -prominence(face.x, face.y, face.height, photo.width, photo.height))
                to_search += [(search, views.around(photo, face)) for face in waiting[:_MAX_ZOOMED_FACES]]
            self._search_views(to_search, is_last_look)

    def _inspect(self, searches: list[_PhotoSearch]) -> None:
        """Inspect the waiting candidates, and add those that are ears to their photos' searches."""
        waiting = []
        for search in searches:
            candidates = filter(_is_worth_inspecting, _distinct_candidates(search.candidates))
            waiting += [(search, candidate) for candidate in candidates]
            search.candidates = []
        found = inspect(self.inspect, [candidate for _, candidate in waiting], self.min_score)
        for (search, _), ear in zip(waiting, found, strict=True):
            if ear:
                search.ears.append(ear)


def _whole_views(sizes: Iterable[tuple[_PhotoSearch, float]]) -> list[tuple[_PhotoSearch, View]]:
    """Return the views that cover each search's photo at its long side."""
    return [(search, view) for search, size in sizes for view in views.whole(search.photo, size)]


def _batches(to_search: Iterable[tuple[_PhotoSearch, View]]) -> Iterator[list[tuple[_PhotoSearch, View]]]:
    """Yield the views in batches of one padded shape."""
    by_shape = defaultdict(list)
    for search, view in to_search:
        by_shape[view.padded_shape].append((search, view))
    for (height, width), same_shape in sorted(by_shape.items()):
        count = max(1, _MAX_BATCH_PIXELS // (height * width))
        yield from (same_shape[start : start + count] for start in range(0, len(same_shape), count))


def _faces(view: View, scores: np.ndarray, faces: np.ndarray) -> Iterator[Face]:
    """Yield the possible faces of a view, in the photo's pixels."""
    for score, face in zip(scores.tolist(), faces, strict=True):
        if score >= _MIN_POSSIBLE_FACE_SCORE:
            x, y = view.in_photo(face[:2]).tolist()
            yield Face(x, y, float(face[2]) / view.scale, view.in_photo(face[3:]).reshape(2, 2), score)


def _non_maximum_suppression(is_same: np.ndarray) -> list[int]:
    """Return the indices of the detections that are not the same as a better one that is kept.

    `is_same` is a square matrix over the detections, which are sorted best first.
    """
    kept: list[int] = []
    for index, row in enumerate(is_same.tolist()):
        if not any(row[better] for better in kept):
            kept.append(index)
    return kept


def _distinct_candidates(candidates: list[Candidate]) -> list[Candidate]:
    """Return the candidates after non-maximum suppression, best first."""
    if len(candidates) < 2:
        return candidates
    best_first = sorted(candidates, key=lambda candidate: -candidate.score)
    boxes = np.array([candidate.box for candidate in best_first])
    return [best_first[index] for index in _non_maximum_suppression(overlaps(boxes, boxes) > _MAX_CANDIDATE_IOU)]


def _is_worth_inspecting(candidate: Candidate) -> bool:
    x, y, x2, y2 = candidate.box.tolist()
    return candidate.score >= _MIN_SPECK_SCORE or min(x2 - x, y2 - y) >= _MAX_SPECK_WIDTH_PIXELS


def _distinct_ears(ears: list[Detection]) -> list[Detection]:
    """Return the ears after non-maximum suppression, best first, without boxes that are parts of a sure ear."""
    if len(ears) < 2:
        return ears
    ears = sorted(ears, key=lambda ear: -ear.score)
    boxes = np.array([ear.box for ear in ears])
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    is_same = overlaps(boxes, boxes, over="smaller") > _MAX_EAR_OVERLAP
    is_sure = np.array([ear.score >= _MIN_SURE_EAR_SCORE for ear in ears])
    is_part = is_same & (areas[:, None] < _MAX_PART_AREA_SHARE * areas) & is_sure  # the row is a part of the column
    wholes = np.flatnonzero(~is_part.any(1))
    return [ears[wholes[index]] for index in _non_maximum_suppression(is_same[wholes][:, wholes])]


def _distinct_faces(faces: list[Face], known: Sequence[Face] = ()) -> list[Face]:
    """Return the faces after non-maximum suppression, best first, without those that are `known` already."""
    kept = list(known)
    for face in sorted(faces, key=lambda face: -face.score):
        if not any(_is_same_face(face, other) for other in kept):
            kept.append(face)
    return kept[len(known) :]


def _is_same_face(one: Face, other: Face) -> bool:
    return math.hypot(one.x - other.x, one.y - other.y) < _MIN_FACE_DISTANCE_HEIGHTS * max(one.height, other.height)
