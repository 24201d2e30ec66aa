"""Find pairs of subjects who may be one person under two names, by comparing their templates.

A pair's score states a false match rate: two strangers reach a score of s about once in 10^s pairs. It comes from the
cosine of the templates, by symmetric score normalisation (S-norm). The strangers' mean and spread are fixed ones,
measured with `shipped-small` on people whom it held out. So who else is in the run does not matter, unless they are all
more alike than that, as one studio's subjects are. Then the run's own mean and spread are used.
"""

import math
from typing import NamedTuple

import numpy as np

from curate.cleaning.identity.ear_scores import Templates
from curate.curation.neighbours import nearest_neighbours
from curate.runs.record import Lookalike

OVERWHELMING_SCORE = 9.0  # all of VGGFace2 has 10^7.6 pairs of subjects
_MIN_LISTED_SCORE = 4.0
_SUBJECTS_PER_FALSE_MATCH = 25  # the listed score rises with the subjects, so that one in this many is in a wrong pair
_OTHER_GENDER_PENALTY = 3.0  # it allows for one stated gender in a thousand to be wrong
_MAX_PAIRS_PER_SUBJECT = 3
_NEIGHBOURS_SCORED = 10

# The cosines of strangers' templates.
_STRANGERS_MEAN_COSINE = 0.08
_STRANGERS_SPREAD = 0.18  # the standard deviation, over 1 minus the mean
_STANDARD_ERRORS = 2  # a run's own mean counts only as far as it is surely higher
_PRIOR_STRANGERS = 3  # the weight of that spread, in subjects, beside the run's own
_TAIL_WIDENING = 1.2  # beyond the 99th percentile, they lie as those of a normal distribution this much wider
_MAX_COSINE = 0.999


class _Strangers(NamedTuple):
    """The mean and the spread of a subject's cosines to strangers, for each pair."""

    mean: np.ndarray
    spread: np.ndarray


def min_listed_score(subject_count: int) -> float:
    """Return the score from which a pair is listed, when each subject is compared with this many."""
    return max(_MIN_LISTED_SCORE, round(math.log10(max(1, subject_count) * _SUBJECTS_PER_FALSE_MATCH), 1))


def lookalikes_within(templates: Templates) -> list[Lookalike]:
    """Return the pairs of these subjects who may be one person, the highest score first."""
    count = len(templates.subjects)
    if count < 2:
        return []
    neighbours = nearest_neighbours(templates.directions, min(_NEIGHBOURS_SCORED, count - 1)).indices
    found = _best_pairs(templates, templates, neighbours, min_listed_score(count))
    in_order = {Lookalike(min(one, other), max(one, other), score) for one, other, score in found if one != other}
    return sorted(in_order, key=lambda pair: (-pair.score, pair))


def lookalikes_between(templates: Templates, others: Templates, min_score: float | None = None) -> list[Lookalike]:
    """Return the pairs of a subject of `templates` and a subject of `others` who may be one person."""
    if not templates.subjects or not others.subjects:
        return []
    nearest = [np.argsort(-(others.directions @ each))[:_NEIGHBOURS_SCORED].copy() for each in templates.directions]
    if min_score is None:
        min_score = min_listed_score(max(len(templates.subjects), len(others.subjects)))
    return _best_pairs(templates, others, np.array(nearest), min_score)


def _best_pairs(own: Templates, others: Templates, neighbours: np.ndarray, min_score: float) -> list[Lookalike]:
    """Return each subject's best few pairs that reach `min_score`. `neighbours` has a row of `others` for each."""
    first, second = np.repeat(np.arange(len(neighbours)), neighbours.shape[1]), neighbours.ravel()
    scores = _scores(own, others, first, second).reshape(neighbours.shape)
    best = np.argsort(-scores, axis=1, kind="stable")[:, :_MAX_PAIRS_PER_SUBJECT]
    neighbours, scores = np.take_along_axis(neighbours, best, 1), np.take_along_axis(scores, best, 1).round(1)
    return [
        Lookalike(own.subjects[row], others.subjects[neighbours[row, rank]], float(scores[row, rank]))
        for row, rank in np.argwhere(scores >= min_score)
    ]


def _scores(own: Templates, others: Templates, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the score of each pair of subject `first` of `own` and subject `second` of `others`."""
    from scipy.special import log_ndtr  # only here, since it is slow to import and `find_ears` never needs it

    cosines = np.einsum("ij,ij->i", own.directions[first], others.directions[second]).astype(float)
    of_both = (_strangers(own, others, first, cosines), _strangers(others, own, second, cosines))
    mean, spread = np.mean(of_both, axis=0)
    # This is the cosine without what all the subjects have in common. Fisher's transformation makes it about normal.
    centred = ((cosines - mean) / (1 - mean)).clip(-_MAX_COSINE, _MAX_COSINE)
    deviations = np.arctanh(centred) / (_TAIL_WIDENING * spread)
    one, other = own.genders[first], others.genders[second]
    genders_differ = (one != "") & (other != "") & (one != other)
    return -log_ndtr(-deviations) / math.log(10) - np.where(genders_differ, _OTHER_GENDER_PENALTY, 0)


def _strangers(own: Templates, others: Templates, rows: np.ndarray, pair_cosines: np.ndarray) -> _Strangers:
    """Return how the subjects in `rows` of `own` resemble `others`, leaving out each pair's other subject.

    The sums come from the moments of `others`, so no table of all the cosines is made.
    """
    directions, cohort = own.directions.astype(float), others.directions.astype(float)
    count = len(cohort) - 1
    sums = (directions @ cohort.sum(0))[rows] - pair_cosines
    squares = np.einsum("ij,ij->i", directions @ (cohort.T @ cohort), directions)[rows] - pair_cosines**2
    if own is others:  # nor is a subject their own stranger
        count, sums, squares = count - 1, sums - 1, squares - 1
    if count < 1:
        return _Strangers(np.full(len(rows), _STRANGERS_MEAN_COSINE), np.full(len(rows), _STRANGERS_SPREAD))
    own_mean = (sums / count).clip(max=_MAX_COSINE)
    mean = own_mean - _STANDARD_ERRORS * _STRANGERS_SPREAD * (1 - own_mean) / math.sqrt(count)
    scatter = (squares - sums**2 / count) / (1 - mean) ** 2
    variance = (scatter + _PRIOR_STRANGERS * _STRANGERS_SPREAD**2) / (count + _PRIOR_STRANGERS)
    return _Strangers(mean.clip(_STRANGERS_MEAN_COSINE), np.sqrt(variance.clip(_STRANGERS_SPREAD**2)))
