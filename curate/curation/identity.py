"""How well each ear fits its subject's other ears, and what the subject's ears have in common.

An ear's cosine to its own subject's template is about normal, around a value that rises with its quality. A
stranger's is about normal around a low value. The score is the logarithm of how much likelier the first is than the
second. For a poor ear the two differ little, so its score stays near 0, whoever it belongs to.

The constants were measured on held-out people of the training sets, with `shipped-small`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from curate.curation import vectors

STRANGER_SCORE, DOUBTFUL_SCORE = -2.5, -1.0  # an ear under the first is dropped, and under the second is marked
LEAST_QUALITY = 0.25  # of an ear that is suspected at all
LEAST_PICTURES = 6  # with a plausible ear, of a subject whose ears are scored
PLAUSIBLE_EAR_SCORE = 0.5  # fixed, so that no threshold of a run changes what is measured here

_STRANGERS_COSINE = 0.02
_SPREAD = 0.16  # of either cosine
_FIT_AT_QUALITY_0, _FIT_AT_QUALITY_1 = 0.3, 0.95  # an ear's cosine to a perfect template
_SCORE_OF_HALF_BELIEF = 1.0  # strict, or the template would drift to a blend of two people
_MOST_SEEDS, _ROUNDS = 64, 3
_ALIKE = 0.35  # the cosine of two ears that are probably one person's
_RIVALRY = 0.45  # a second person with this much of the first one's weight may as well be the subject
_LEAST_TEMPLATE_PICTURES = 3
_LIKE_VIEW = 0.2  # the most that two ears differ in log(height / width), which grows as a head turns to the front


@dataclass(frozen=True)
class Templates:
    """An entry for each subject with enough ears."""

    subjects: list[str]
    directions: np.ndarray  # of unit length
    reliability: np.ndarray  # the cosine that each can be expected to have to a perfect one


@dataclass(frozen=True)
class _Fit:
    scores: np.ndarray
    direction: np.ndarray
    reliability: float


def is_stranger(ears: pd.DataFrame) -> np.ndarray:
    return ((ears.identity_score < STRANGER_SCORE) & (ears.quality >= LEAST_QUALITY)).to_numpy()


def is_doubtful(ears: pd.DataFrame) -> np.ndarray:
    """The strangers too."""
    return ((ears.identity_score < DOUBTFUL_SCORE) & (ears.quality >= LEAST_QUALITY)).to_numpy()


def picture_numbers(photos: pd.DataFrame) -> np.ndarray:
    """The same number for copies of one picture."""
    groups = photos.copy_group.to_numpy(np.int64, na_value=-1)
    return np.where(groups < 0, np.arange(len(photos)), len(photos) + groups)


def fit_subjects(ears: pd.DataFrame, packed: np.ndarray) -> tuple[np.ndarray, Templates]:
    """Each ear's score, and the subjects' templates. `packed` holds the embeddings.

    `ears` has `subject`, `picture`, `quality` (NaN without an embedding) and whether it `vouches` for others.
    """
    quality, pictures = ears.quality.to_numpy(float), ears.picture.to_numpy()
    vouches = ears.vouches.to_numpy(bool) & ~np.isnan(quality)
    scores, fits = np.full(len(ears), np.nan), {}
    for subject, every in ears.groupby("subject").indices.items():
        rows = every[~np.isnan(quality[every])]
        count = len(set(pictures[rows[vouches[rows]]]))
        if count >= _LEAST_TEMPLATE_PICTURES:
            fits[subject] = _fit(vectors.unit(packed[rows]), quality[rows], pictures[rows], vouches[rows])
        if count >= LEAST_PICTURES:
            scores[rows] = fits[subject].scores
    directions = np.array([fit.direction for fit in fits.values()], np.float32).reshape(-1, packed.shape[1])
    return scores.round(2), Templates(list(fits), directions, np.array([fit.reliability for fit in fits.values()]))


def with_unseen_views_spared(scores: np.ndarray, ears: pd.DataFrame) -> np.ndarray:
    """An ear from the front is unlike the same ear in profile. So it is a stranger's only if the subject is known from
    a like view, and is otherwise just doubtful. `ears` has `subject`, `ratio` and whether it `vouches` for others."""
    views = pd.DataFrame({"subject": ears.subject.array, "view": np.log(ears.ratio.to_numpy(float))})
    known = views[(scores > _SCORE_OF_HALF_BELIEF) & ears.vouches.to_numpy(bool)].sort_values("view")
    suspects = views[scores < STRANGER_SCORE].sort_values("view")
    nearest = pd.merge_asof(
        suspects, known.assign(is_known=True), on="view", by="subject", direction="nearest", tolerance=_LIKE_VIEW
    )
    spared = scores.copy()
    spared[suspects.index[nearest.is_known.isna()]] = STRANGER_SCORE
    return spared


def _fit(embeddings: np.ndarray, quality: np.ndarray, pictures: np.ndarray, vouches: np.ndarray) -> _Fit:
    """Start from the largest group of like ears, so that a second person in the folder does not blur the template."""
    pictures = np.unique(pictures, return_inverse=True)[1]
    fit = _FIT_AT_QUALITY_0 + (_FIT_AT_QUALITY_1 - _FIT_AT_QUALITY_0) * quality
    # Copies say no more than one of them, and a picture's two ears little more.
    weights = vouches * fit**2 / np.bincount(pictures, vouches).clip(1)[pictures]
    scores, own = _main_person(embeddings, fit, pictures, weights)
    others, enough = weights * (scores < 0), _RIVALRY * own.sum()
    if others.sum() >= enough and _main_person(embeddings, fit, pictures, others)[1].sum() >= enough:
        scores = scores.clip(STRANGER_SCORE)  # a person has to say which of the two is the subject
    return _Fit(scores, vectors.unit(own @ embeddings), _reliability(fit, pictures, own))


def _main_person(
    embeddings: np.ndarray, fit: np.ndarray, pictures: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each ear's score, and the part of its weight that is believed to be this person's."""
    own = weights * _largest_group(embeddings, weights)
    for _ in range(_ROUNDS):
        scores = _scores(embeddings, fit, pictures, own)
        own = weights * vectors.logistic(scores - _SCORE_OF_HALF_BELIEF)
    return scores, own


def _largest_group(embeddings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """How far each ear belongs to it, from 0 to 1."""
    ranked = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    seeds = ranked[:: -(-len(ranked) // _MOST_SEEDS)]
    likeness = vectors.logistic(2 * (embeddings[seeds] @ embeddings.T - _ALIKE) / _SPREAD)
    return likeness[(likeness @ weights).argmax()]


def _scores(embeddings: np.ndarray, fit: np.ndarray, pictures: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each ear meets a template without its own picture. `fit` is its expected cosine to a perfect one."""
    by_picture = np.zeros((pictures.max() + 1, embeddings.shape[1]), np.float32)
    np.add.at(by_picture, pictures, (weights[:, None] * embeddings).astype(np.float32))
    cosines = np.einsum("ij,ij->i", embeddings, vectors.unit(by_picture.sum(0) - by_picture)[pictures])
    # Some subjects' ears agree less than their quality promises, and so less is asked of each.
    cohesion = min(1, (weights @ cosines) / (weights @ fit))
    apart = (cohesion * fit - _STRANGERS_COSINE).clip(0)
    return apart * (cosines - _STRANGERS_COSINE - apart / 2) / _SPREAD**2


def _reliability(fit: np.ndarray, pictures: np.ndarray, weights: np.ndarray) -> float:
    """What the ears share adds up, and what they do not share cancels, except within a picture."""
    shared, own = weights @ fit, np.linalg.norm(np.bincount(pictures, weights * np.sqrt(1 - fit**2)))
    return float(shared / np.hypot(shared, own))
