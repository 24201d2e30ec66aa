"""Split the copy groups that are only chains of near copies, as the frames of a turning head are.

Each frame resembles the next, so they all fall into one group, from the left profile to the right one. Here the best
photo of a group keeps those that resemble it themselves. The rest are then grouped in the same way.
"""

import numpy as np
import pandas as pd

from curate.cleaning.duplicates import hash_search, shared_ear
from curate.cleaning.duplicates.groups import RANKING_COLUMNS, best_copies, with_merits
from curate.curation import vectors
from curate.files.video import files_of
from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.runs.embeddings import Embeddings
from curate.runs.run import EARS, IMAGES, Run

_MAX_YAW_DIFFERENCE_DEGREES = 25  # between an ear and its copy


def split_chains(run: Run, groups: np.ndarray, embeddings: Embeddings) -> np.ndarray:
    """Return the copy groups, in each of which every photo resembles the best one.

    `groups` and the result have a group number for each photo that has a copy, else -1. A group that spans subjects or
    splits stays whole, so that no leak is lost.
    """
    photos = _possible_chains(run, groups)
    if photos.empty:
        return groups
    ears = run.frame(EARS, ["photo", "ear_nonear", "angle", "height", "model_side", "head_lead"])
    is_usable = (ears.ear_nonear >= MIN_PLAUSIBLE_EAR_SCORE) & ~(ears.head_lead <= 1) & ~np.isnan(embeddings.quality)
    ears = ears[ears.photo.isin(photos.index) & is_usable].reset_index(names="row")
    ears = ears.assign(quality=embeddings.quality[ears.row], yaw=embeddings.yaw[ears.row])
    waiting, result = with_merits(photos, ears[RANKING_COLUMNS]), groups.astype(np.int64)
    while len(waiting):
        best = best_copies(waiting, waiting.group)
        best_of_photo = waiting.group.map(pd.Series(best, waiting.group[best]))
        resembles = _resemble(waiting, waiting.loc[best_of_photo], ears, embeddings) | (best_of_photo == waiting.index)
        result[waiting.index[resembles]] = groups.max() + 1 + best_of_photo[resembles]
        waiting = waiting[~resembles]
    numbers, counts = np.unique(result, return_inverse=True, return_counts=True)[1:]
    return np.where((result >= 0) & (counts[numbers] > 1), numbers, -1)


def _possible_chains(run: Run, groups: np.ndarray) -> pd.DataFrame:
    """Return the photos of those groups of one subject that have over two photos, or a frame of a clip."""
    columns = ["folder", "file_img", "source_split", "width", "height", "perceptual_hash"]
    photos = run.rows(IMAGES, np.flatnonzero(groups >= 0), columns).rename(columns={"source_split": "split"})
    photos = photos.assign(group=groups[photos.index], file=files_of(photos.file_img), split=photos.split.fillna(""))
    by_group = photos.assign(is_frame=photos.file != photos.file_img).groupby("group")
    is_in_one_place = (by_group[["folder", "split"]].transform("nunique") == 1).all(axis=1)
    return photos[is_in_one_place & ((by_group.file.transform("size") > 2) | by_group.is_frame.transform("any"))]


def _resemble(photos: pd.DataFrame, others: pd.DataFrame, ears: pd.DataFrame, embeddings: Embeddings) -> np.ndarray:
    """Return whether each photo resembles the one in the same row of `others`.

    The other must show the photo's best ear in the same view, and either that ear or the whole picture must be nearly
    the same. A photo without an ear is judged by the picture alone. The frames of one clip were chosen to differ.
    """
    words, other_words = (hash_search.as_words(table.perceptual_hash) for table in (photos, others))
    is_near = hash_search.distance(words, other_words) <= hash_search.MAX_SAME_PICTURE_DISTANCE
    is_mirrored = is_near & (hash_search.distance(words, other_words, False) > hash_search.MAX_SAME_PICTURE_DISTANCE)
    pairs = pd.DataFrame({"photo": photos.index, "other": others.index, "is_near": is_near, "is_mirrored": is_mirrored})
    best_ears = ears.sort_values("quality", ascending=False, kind="stable").drop_duplicates("photo")
    pairs = pairs.merge(best_ears).merge(ears.rename(columns={"photo": "other"}), on="other", suffixes=("", "_other"))
    one, other = (vectors.unit(embeddings.packed[rows]) for rows in (pairs.row, pairs.row_other))
    is_same_ear = np.einsum("ij,ij->i", one, other) >= shared_ear.MIN_COSINE
    is_same_side = (pairs.model_side != pairs.model_side_other) == pairs.is_mirrored
    is_same_view = (pairs.yaw - pairs.yaw_other).abs() <= _MAX_YAW_DIFFERENCE_DEGREES
    by_ears = photos.index.isin(pairs.photo[is_same_view & (is_same_ear | (pairs.is_near & is_same_side))])
    has_an_ear = photos.index.isin(pairs.photo)
    return np.where(has_an_ear, by_ears, is_near) & (photos.file.to_numpy() != others.file.to_numpy())
