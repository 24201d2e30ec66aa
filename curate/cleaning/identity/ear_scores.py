"""Score how well each ear matches its subject's other ears, to find ears that are filed under the wrong person.

Both steps compare two normal distributions by their log-likelihood ratio: that of the subject's own ears (genuine
comparisons), whose mean rises with an ear's quality, and that of strangers' ears (impostor comparisons).

1. The cosine to a template, a weighted mean of the ears' embeddings, finds the person whom most of a folder shows.
2. The cosine to the nearest few of that person's ears gives the score. It is fair to a rare view, which is far from
   the template.

For an ear of poor quality the distributions differ less, so its score stays nearer 0, whoever it belongs to. The
constants were measured with `shipped-small`, on the people whom it held out and the quality model learned from.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from curate.curation import vectors
from curate.parallel import MapTasks, task_size, whole_groups

STRANGER_LOG_LIKELIHOOD_RATIO = -2.5  # an ear that scores less is taken to be someone else's
DOUBTFUL_LOG_LIKELIHOOD_RATIO = -1.0  # an ear that scores less is marked for review
MIN_QUALITY = 0.15  # an ear of lower quality is never suspected
MIN_PICTURES = 6  # a subject's ears are scored only if this many pictures have a plausible ear
MIN_TEMPLATE_PICTURES = 3  # by default, a subject gets a template only if this many pictures have a plausible ear

# The two normal distributions of an ear's cosine to a template.
_IMPOSTOR_MEAN_COSINE = 0.05
_GENUINE_MEAN_COSINE_AT_QUALITY_0 = 0.3  # to a perfect template
_GENUINE_MEAN_COSINE_AT_QUALITY_1 = 0.78
_COSINE_STANDARD_DEVIATION = 0.14  # of both distributions

# Those of its mean cosine to its nearest mates: the main person's ears in other pictures.
_IMPOSTOR_NEAREST_COSINES = (0.08, 0.19)  # the means at the qualities 0 and 1, among `_FEW_MATES`
_GENUINE_NEAREST_COSINES = (0.29, 0.62)
_NEAREST_STANDARD_DEVIATION = 0.1
_NEAREST_SHARE = 0.05  # of the mates
_MIN_NEAREST_MATES = 2
_FEW_MATES = 5
_RISE_PER_LOG_MATES = 0.045  # of both means, for as long as the nearest few are a shrinking share of the mates
_MAX_MATES = 400

# Fitting a template.
_MAX_CLUSTER_SEEDS = 64  # ears that are tried as the centre of the largest cluster
_SAME_PERSON_COSINE = 0.35  # two ears with this cosine are probably one person's
_REWEIGHTING_ROUNDS = 3
_SCORE_AT_HALF_WEIGHT = 1.0  # strict, or the template would drift to a blend of two people
_MIN_SECOND_PERSON_WEIGHT = 0.45  # relative to the first person's; with this much, either may be the subject

_MAX_VIEW_DIFFERENCE = 0.2  # in log(height / width), which grows as a head turns to the front
_MIN_EARS_PER_TASK = 2_000
_MAX_EARS_PER_TASK = 20_000


@dataclass(frozen=True)
class Templates:
    """The template of each subject who has enough ears. Each field has an entry for each subject."""

    subjects: list[str]
    directions: np.ndarray  # of unit length
    genders: np.ndarray  # as stated; empty text where none is


class _MainPerson(NamedTuple):
    """The person to whom most of a folder's ears belong. Each field has an entry for each ear."""

    scores: np.ndarray  # the log-likelihood ratio that the ear is this person's
    weights: np.ndarray  # the ear's weight in this person's template


def is_stranger(ears: pd.DataFrame) -> np.ndarray:
    """Return which ears score so low that they are taken to be someone else's."""
    return ((ears.identity_score < STRANGER_LOG_LIKELIHOOD_RATIO) & (ears.quality >= MIN_QUALITY)).to_numpy()


def is_doubtful(ears: pd.DataFrame) -> np.ndarray:
    """Return which ears score low enough to need a review. They include the strangers' ears."""
    return ((ears.identity_score < DOUBTFUL_LOG_LIKELIHOOD_RATIO) & (ears.quality >= MIN_QUALITY)).to_numpy()


class _SomeSubjects(NamedTuple):
    """The embedded ears of some whole subjects. Each field has an entry for each ear."""

    subjects: np.ndarray  # as numbers
    packed: np.ndarray  # the embeddings, as `vectors.pack` stores them
    quality: np.ndarray
    pictures: np.ndarray  # the same number for copies of one picture
    is_plausible: np.ndarray


def fit_subjects(
    ears: pd.DataFrame, packed: np.ndarray, map_tasks: MapTasks = map, min_pictures: int = MIN_TEMPLATE_PICTURES
) -> tuple[np.ndarray, Templates]:
    """Return each ear's score (NaN if it has none), and the subjects' templates.

    `packed` holds the embeddings. `ears` has `subject`, `picture`, `quality` (NaN without an embedding),
    `is_plausible`, and perhaps `gender`. Only plausible ears, those that the ear classifier accepts, go into a
    template. A subject needs them in `min_pictures`.
    """
    subjects, names = pd.factorize(ears.subject, sort=True)
    quality = ears.quality.to_numpy(float)
    pictures = ears.picture.to_numpy()
    is_plausible = ears.is_plausible.to_numpy(bool)
    embedded = np.flatnonzero(~np.isnan(quality))
    ears_per_task = task_size(len(embedded), _MIN_EARS_PER_TASK, _MAX_EARS_PER_TASK)
    parts = [embedded[part] for part in whole_groups(subjects[embedded], ears_per_task)]
    tasks = (
        _SomeSubjects(subjects[rows], packed[rows], quality[rows], pictures[rows], is_plausible[rows]) for rows in parts
    )
    scores = np.full(len(ears), np.nan)
    templates: dict[int, np.ndarray] = {}
    for rows, (own_scores, own_templates) in zip(
        parts, map_tasks(partial(_fit_some_subjects, min_pictures), tasks), strict=True
    ):
        scores[rows] = own_scores
        templates |= own_templates
    directions = np.array(list(templates.values()), np.float32).reshape(-1, packed.shape[1])
    first_rows = np.flatnonzero(~pd.Series(subjects).duplicated())
    genders = ears.iloc[first_rows].reindex(columns=["gender"]).gender.set_axis(subjects[first_rows])
    stated = genders[list(templates)].astype("str").fillna("").to_numpy(object)
    return scores.round(2), Templates(list(names[list(templates)]), directions, stated)


def _fit_some_subjects(min_pictures: int, ears: _SomeSubjects) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Return the scores of these subjects' ears, and the templates by subject number. This is one worker's task."""
    scores, templates = np.full(len(ears.subjects), np.nan), {}
    for subject, rows in pd.Series(ears.subjects).groupby(ears.subjects).indices.items():
        pictures, is_plausible = ears.pictures[rows], ears.is_plausible[rows]
        picture_count = len(np.unique(pictures[is_plausible]))
        if picture_count < min_pictures:
            continue
        own_scores, templates[subject] = _fit_one_subject(
            vectors.unit(ears.packed[rows]), ears.quality[rows], pictures, is_plausible
        )
        if picture_count >= MIN_PICTURES:
            scores[rows] = own_scores
    return scores, templates


def with_unseen_views_spared(scores: np.ndarray, ears: pd.DataFrame) -> np.ndarray:
    """Return the scores, with a stranger's score raised to a doubtful one where the view may explain it.

    An ear from the front is unlike the same ear in profile. So an ear counts as a stranger's only if the subject has a
    well-matching ear in a similar view. `ears` has `subject`, `ratio` and `is_plausible`.
    """
    views = pd.DataFrame({"subject": ears.subject.array, "view": np.log(ears.ratio.to_numpy(float))})
    known = views[(scores > _SCORE_AT_HALF_WEIGHT) & ears.is_plausible.to_numpy(bool)].sort_values("view")
    suspects = views[scores < STRANGER_LOG_LIKELIHOOD_RATIO].sort_values("view")
    nearest = pd.merge_asof(
        suspects,
        known.assign(is_known=True),
        on="view",
        by="subject",
        direction="nearest",
        tolerance=_MAX_VIEW_DIFFERENCE,
    )
    spared = scores.copy()
    spared[suspects.index[nearest.is_known.isna()]] = STRANGER_LOG_LIKELIHOOD_RATIO
    return spared


def with_matching_sessions_spared(scores: np.ndarray, sessions: np.ndarray) -> np.ndarray:
    """Return the scores, with a stranger's score raised to a doubtful one in a session that has a well-matching ear.

    A head that turns in a clip shows views that match nothing else. `sessions` has a number for each ear, or NaN.
    """
    is_spared = np.isin(sessions, sessions[scores > _SCORE_AT_HALF_WEIGHT])
    return np.where(is_spared, np.maximum(scores, STRANGER_LOG_LIKELIHOOD_RATIO), scores)


def _fit_one_subject(
    embeddings: np.ndarray, quality: np.ndarray, pictures: np.ndarray, is_plausible: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the score of each of one subject's ears, and the subject's template."""
    pictures = np.unique(pictures, return_inverse=True)[1]
    gain_with_quality = _GENUINE_MEAN_COSINE_AT_QUALITY_1 - _GENUINE_MEAN_COSINE_AT_QUALITY_0
    expected_cosines = _GENUINE_MEAN_COSINE_AT_QUALITY_0 + gain_with_quality * quality
    # The ears of one picture share its weight: copies say no more than one of them, and a pair of ears little more.
    ears_in_picture = np.bincount(pictures, is_plausible).clip(1)[pictures]
    weights = np.where(is_plausible, expected_cosines**2 / ears_in_picture, 0)
    person = _main_person(embeddings, expected_cosines, pictures, weights)

    scores = _nearest_mate_ratios(embeddings, quality, pictures, is_mate=is_plausible & (person.scores > 0))
    remaining_weights = np.where(person.scores < 0, weights, 0)
    needed_weight = _MIN_SECOND_PERSON_WEIGHT * person.weights.sum()
    if remaining_weights.sum() >= needed_weight:
        second_person = _main_person(embeddings, expected_cosines, pictures, remaining_weights)
        if second_person.weights.sum() >= needed_weight:
            # A reviewer has to say which of the two is the subject, so no ear may score as a stranger's.
            scores = scores.clip(STRANGER_LOG_LIKELIHOOD_RATIO)
    return scores, vectors.unit(person.weights @ embeddings)


def _main_person(
    embeddings: np.ndarray, expected_cosines: np.ndarray, pictures: np.ndarray, weights: np.ndarray
) -> _MainPerson:
    """Return the person who has most of `weights`, found by scoring and reweighting the ears a few times.

    It starts from the largest cluster of ears, so that a second person in the folder does not blur the template.
    """
    template_weights = weights * _membership_of_largest_cluster(embeddings, weights)
    for _ in range(_REWEIGHTING_ROUNDS):
        scores = _log_likelihood_ratios(embeddings, expected_cosines, pictures, template_weights)
        template_weights = weights * vectors.logistic(scores - _SCORE_AT_HALF_WEIGHT)
    return _MainPerson(scores, template_weights)


def _membership_of_largest_cluster(embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return how far each ear belongs to the cluster of similar ears that has the most weight, from 0 to 1."""
    heaviest_first = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    seeds = heaviest_first[:: math.ceil(len(heaviest_first) / _MAX_CLUSTER_SEEDS)]
    cosines = embeddings[seeds] @ embeddings.T
    memberships = vectors.logistic(2 * (cosines - _SAME_PERSON_COSINE) / _COSINE_STANDARD_DEVIATION)
    return memberships[(memberships @ weights).argmax()]


def _log_likelihood_ratios(
    embeddings: np.ndarray, expected_cosines: np.ndarray, pictures: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return each ear's log-likelihood ratio of genuine to impostor, against the template that `weights` give.

    The ear's own picture is left out of the template. `expected_cosines` are the genuine means for a perfect template.
    """
    from scipy.sparse import csc_array  # only here, since it is slow to import and `find_ears` never needs it

    weights_by_picture = csc_array((weights.astype(np.float32), pictures, np.arange(len(pictures) + 1)))
    sum_by_picture = weights_by_picture @ embeddings
    template_without_picture = vectors.unit(sum_by_picture.sum(0) - sum_by_picture)
    cosines = np.einsum("ij,ij->i", embeddings, template_without_picture[pictures])
    # Some subjects' ears agree less than their quality predicts, and then the genuine mean is lowered to match.
    observed_over_expected = min(1, (weights @ cosines) / (weights @ expected_cosines))
    genuine_means = observed_over_expected * expected_cosines
    return _normal_ratios(cosines, genuine_means, _IMPOSTOR_MEAN_COSINE, _COSINE_STANDARD_DEVIATION)


def _nearest_mate_ratios(
    embeddings: np.ndarray, quality: np.ndarray, pictures: np.ndarray, is_mate: np.ndarray
) -> np.ndarray:
    """Return each ear's log-likelihood ratio of genuine to impostor, from its cosines to the nearest mates.

    An ear that has too few mates in other pictures scores 0.
    """
    mates = np.flatnonzero(is_mate)
    if len(mates) <= _MIN_NEAREST_MATES:
        return np.zeros(len(embeddings))
    mates = mates[:: math.ceil(len(mates) / _MAX_MATES)]
    count = max(_MIN_NEAREST_MATES, round(_NEAREST_SHARE * len(mates)))
    to_mates = embeddings @ embeddings[mates].T
    to_mates[pictures[:, None] == pictures[mates]] = -np.inf
    to_mates.partition(-count, axis=1)
    cosines = to_mates[:, -count:].mean(1)
    is_known = np.isfinite(cosines)
    if not (is_known & is_mate).any():
        return np.zeros(len(embeddings))

    rise = _RISE_PER_LOG_MATES * math.log(len(mates) / count * _MIN_NEAREST_MATES / _FEW_MATES)
    impostor_means, genuine_means = (
        rise + np.interp(quality, (0, 1), means) for means in (_IMPOSTOR_NEAREST_COSINES, _GENUINE_NEAREST_COSINES)
    )
    genuine_means *= min(1, cosines[is_known & is_mate].sum() / genuine_means[is_known & is_mate].sum())
    ratios = _normal_ratios(np.where(is_known, cosines, 0), genuine_means, impostor_means, _NEAREST_STANDARD_DEVIATION)
    return np.where(is_known, ratios, 0)


def _normal_ratios(
    values: np.ndarray, genuine_means: np.ndarray, impostor_means: np.ndarray | float, standard_deviation: float
) -> np.ndarray:
    """Return the log-likelihood ratios of two normal distributions of equal variance. They are linear."""
    between_means = (genuine_means - impostor_means).clip(0)
    above_midpoint = values - impostor_means - between_means / 2
    return between_means * above_midpoint / standard_deviation**2
