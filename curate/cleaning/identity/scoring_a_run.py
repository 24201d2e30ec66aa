"""Run the identity step on a run's tables: score each ear against its subject, and find lookalike subjects.

This module only prepares the columns. The methods are in `ear_scores` and `lookalikes`.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from curate.cleaning.duplicates.groups import picture_numbers
from curate.cleaning.identity import ear_scores
from curate.cleaning.identity.ear_scores import Templates
from curate.cleaning.identity.lookalikes import lookalikes_within
from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.parallel import MapTasks
from curate.runs.embeddings import Embeddings
from curate.runs.record import Lookalike


@dataclass(frozen=True)
class IdentityScores:
    """The result of the identity step."""

    quality: np.ndarray  # of each ear; NaN if it is excluded or has no embedding
    scores: np.ndarray  # of each ear: high if it belongs to its subject (a log-likelihood ratio)
    templates: Templates

    @property
    def lookalikes(self) -> list[Lookalike]:
        return lookalikes_within(self.templates)


def score_identities(
    ears: pd.DataFrame, photos: pd.DataFrame, embeddings: Embeddings, map_tasks: MapTasks = map
) -> IdentityScores:
    """Return each ear's quality and identity score, and the subjects' templates. Excluded photos take no part.

    `ears` has `photo` (a row number in `photos`), `ratio` (height / width) and `ear_nonear` (the ear classifier's
    score). `photos` has `folder`, `copy_group`, `excluded`, `gender` and perhaps `session`.
    """
    photo_rows = ears.photo.to_numpy()
    quality = np.where(photos.excluded.to_numpy(bool)[photo_rows], np.nan, embeddings.quality)
    ears_to_score = pd.DataFrame(
        {
            "subject": photos.folder.astype("category").take(photo_rows).array,
            "picture": picture_numbers(photos)[photo_rows],  # copies of a photo share one number
            "gender": photos.gender.astype("category").take(photo_rows).array,
            "quality": quality,
            "ratio": ears.ratio.to_numpy(),
            "is_plausible": (ears.ear_nonear >= MIN_PLAUSIBLE_EAR_SCORE).to_numpy(),
        }
    )
    scores, templates = ear_scores.fit_subjects(ears_to_score, embeddings.packed, map_tasks)
    # A low score may only mean a new camera angle, so such an ear is doubted and not dropped.
    scores = ear_scores.with_unseen_views_spared(scores, ears_to_score)
    if "session" in photos and photos.session.notna().any():
        sessions = photos.groupby(["folder", "session"]).ngroup().to_numpy(float)[photo_rows]
        scores = ear_scores.with_matching_sessions_spared(scores, sessions)
    return IdentityScores(quality, scores, templates)
