"""Score photos against the subjects of a gallery, and set the threshold from the gallery's own strangers.

The weights and the cohort were chosen on people whom `shipped` held out of its training.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from curate.curation import vectors
from curate.parallel import whole_groups

_WEIGHT_AT_QUALITY_0 = 0.5  # an ear's weight is this plus its quality
_OTHER_SIDE_WEIGHT = 0.5  # relative to an ear of the same side
_COHORT_SUBJECTS = 5
_COHORT_WEIGHT = 0.5
_SCORES_PER_BLOCK = 2**22
_MAX_COSINE = 0.999999  # keeps Fisher's transformation finite
_RATE_TOLERANCE = 1e-9


class PhotoEars(NamedTuple):
    """The ears of some photos. Each field has an entry for each ear."""

    photos: np.ndarray  # numbered from 0, without gaps
    embeddings: np.ndarray  # of unit length
    is_left: np.ndarray
    quality: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return _WEIGHT_AT_QUALITY_0 + self.quality


class Threshold(NamedTuple):
    score: float  # a photo must score above it
    false_alarms: float  # the share of strangers' photos that is expected to; at least the wanted one


@dataclass(frozen=True)
class Gallery:
    """The templates of subjects who are numbered from 0. Each array has the right side first, and then the left."""

    templates: np.ndarray  # (sides, subjects, values), of unit length
    has_side: np.ndarray  # (sides, subjects)

    @classmethod
    def of(cls, ears: PhotoEars, subjects: np.ndarray) -> Self:
        """Return the gallery of these ears. `subjects` has the subject of each photo.

        A side's template is the weighted mean of all the subject's ears, in which the other side counts for less.
        """
        owners = subjects[ears.photos]
        is_of_side = [~ears.is_left, ears.is_left]
        weights = [ears.weights * np.where(is_own, 1, _OTHER_SIDE_WEIGHT) for is_own in is_of_side]
        templates = [vectors.unit(_sums(owners, own[:, None] * ears.embeddings)) for own in weights]
        return cls(np.array(templates, np.float32), np.array([np.bincount(owners, own) > 0 for own in is_of_side]))

    def scores(self, ears: PhotoEars) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the numbers of some photos, and their scores with a column for each subject, until all are scored."""
        return ((photos, _cohort_normalised(cosines, self._cohort_size)) for photos, cosines in self._cosines(ears))

    @property
    def _cohort_size(self) -> int:
        """The size of the cohort, which a photo of the gallery must also have when its own subject is left out."""
        return min(_COHORT_SUBJECTS, self.has_side.shape[1] - 2)

    def _cosines(self, ears: PhotoEars) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield photos' numbers, and the weighted mean cosine of each one's ears to the templates of their sides."""
        for rows in whole_groups(ears.photos, max(1, _SCORES_PER_BLOCK // self.has_side.shape[1])):
            photos, in_block = np.unique(ears.photos[rows], return_inverse=True)
            to_right, to_left = ears.embeddings[rows] @ self.templates.mT
            cosines = np.where(ears.is_left[rows, None], to_left, to_right)
            has_its_side = self.has_side[ears.is_left[rows].astype(int)]
            weights = ears.weights[rows, None] * np.where(has_its_side, 1, _OTHER_SIDE_WEIGHT)
            yield photos, _sums(in_block, weights * cosines) / _sums(in_block, weights)

    def threshold(self, ears: PhotoEars, subjects: np.ndarray, false_alarms: float) -> Threshold:
        """Return the threshold for a rate of false alarms. The arguments are those that the gallery was made of.

        Each of the gallery's photos is a stranger to all the other subjects. If they are too few to count so
        rare an event, the threshold is also estimated from the spread of their scores, and the stricter one is taken.
        """
        count = self.has_side.shape[1]
        best_scores, moments = np.zeros(len(subjects)), np.zeros(2)
        for photos, cosines in self._cosines(ears):
            to_others = cosines[subjects[photos, None] != np.arange(count)].reshape(len(photos), count - 1)
            scores = _cohort_normalised(to_others, self._cohort_size)
            best_scores[photos] = scores.max(axis=1)
            transformed = np.arctanh(scores.clip(-_MAX_COSINE, _MAX_COSINE))
            moments += transformed.sum(), np.square(transformed).sum()
        counted = _counted_threshold(best_scores, subjects, false_alarms)
        if false_alarms >= lowest_supported_rate(count):
            return Threshold(counted, false_alarms)
        mean, mean_square = moments / (len(subjects) * (count - 1))
        fitted = _fitted_threshold(mean, np.sqrt(max(mean_square - mean**2, 0)), count, false_alarms)
        return Threshold(max(counted, fitted), lowest_supported_rate(count))


def lowest_supported_rate(subject_count: int) -> float:
    """Return the chance that one more stranger is more like someone in the gallery than any two of its subjects are."""
    return 1 / (subject_count + 1)


def _cohort_normalised(cosines: np.ndarray, cohort_size: int) -> np.ndarray:
    """Return each photo's cosines, lowered by how well its runners-up match: a plain ear resembles many subjects."""
    highest = -np.partition(-cosines, cohort_size, axis=1)[:, : cohort_size + 1]
    cohort_means = (highest.sum(axis=1) - highest.max(axis=1)) / cohort_size
    return cosines - _COHORT_WEIGHT * cohort_means[:, None]


def _counted_threshold(best_scores: np.ndarray, subjects: np.ndarray, false_alarms: float) -> float:
    """Return the lowest of the strangers' best scores that few enough of them exceed.

    This is conformal prediction over subjects, since the photos of one subject do not vary independently. Each subject
    has the same share, and one more share is set aside for the stranger to come.
    """
    photo_counts = np.bincount(subjects)
    share = lowest_supported_rate(len(photo_counts))
    highest_first = np.argsort(-best_scores)
    shares_up_to = np.cumsum(share / photo_counts[subjects[highest_first]])
    exceeding = int(np.searchsorted(shares_up_to, false_alarms - share + _RATE_TOLERANCE))
    return float(best_scores[highest_first[min(exceeding, len(subjects) - 1)]])


def _fitted_threshold(mean: float, deviation: float, subject_count: int, false_alarms: float) -> float:
    """Return the threshold from a Student's t fit to all the strangers' scores, after Fisher's transformation.

    It guards a small gallery, in which no two subjects may happen to be alike.
    """
    degrees_of_freedom = max(1, subject_count * (subject_count - 1) // 2 - 1)
    return float(np.tanh(mean + deviation * stdtrit(degrees_of_freedom, 1 - false_alarms / subject_count)))


def _sums(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the sum of the rows of each group. Groups are numbered from 0."""
    return csr_array((np.ones(len(groups), np.float32), (groups, np.arange(len(groups))))) @ rows
