"""Split the copy groups in which different wide shots were taken for copies.

The thumbnail of a wide shot shows little but the room, so all photos from one fixed camera look alike. In a group that
has only wide shots, the ears' crops are compared too, and photos stay together only if those agree.
"""

import numpy as np
import pandas as pd

from curate.cleaning.duplicates import shared_ear
from curate.cleaning.duplicates.comparison import agreement
from curate.cleaning.duplicates.groups import IndexPairs
from curate.curation import crops
from curate.curation.components import connected_components
from curate.curation.geometry import resize
from curate.curation.thumbnails import thumbnail
from curate.inference.classifiers import MIN_PLAUSIBLE_EAR_SCORE
from curate.runs import shards
from curate.runs.embeddings import Embeddings
from curate.runs.run import EARS, IMAGES, Run

_MIN_WIDE_SHOT_EAR_HEIGHTS = 16  # along the photo's longer side; an ear then has four pixels of a thumbnail
# Agreement of two crops with their margins. A studio's next shot has the size of the last, and rarely agrees this well.
_MIN_AGREEMENT_AT_SAME_SIZE = 0.85
_MIN_AGREEMENT_IF_RESCALED = 0.7
_MAX_PAIRS_IN_MEMORY = 2000


def is_wide_or_earless(run: Run) -> np.ndarray:
    """Return which of a run's photos are wide shots or have no ear. Their hashes may say little of who is in them."""
    ears, sizes = run.frame(EARS, ["photo", "height"]), run.frame(IMAGES, ["width", "height"])
    tallest = np.zeros(len(sizes), np.int32)
    np.maximum.at(tallest, ears.photo.to_numpy(), ears.height.to_numpy())
    return ~(np.maximum(sizes.width, sizes.height) <= _MIN_WIDE_SHOT_EAR_HEIGHTS * tallest).to_numpy()


def split_false_groups(run: Run, groups: np.ndarray, embeddings: Embeddings) -> np.ndarray:
    """Return the copy groups, in which wide shots stay together only if their ears agree or their bytes are equal.

    `groups` and the result have a group number for each photo that has a copy, else -1.
    """
    ears = _tallest_ears(run, groups, embeddings)
    ears = ears[ears.groupby("group").is_wide.transform("all")]
    if ears.empty:
        return groups
    members = np.flatnonzero(np.isin(groups, ears.group))
    contents = run.rows(IMAGES, members, ["content_hash"]).content_hash
    first_with_same_bytes = contents.index.to_series().groupby(contents).transform("first")
    first, second = _photos_with_agreeing_ears(run, ears, embeddings)
    labels = connected_components(len(groups), np.append(first, members), np.append(second, first_with_same_bytes))[
        members
    ]
    result = groups.copy()
    result[members] = np.where(np.bincount(labels)[labels] > 1, groups.max() + 1 + labels, -1)
    return result


def _tallest_ears(run: Run, groups: np.ndarray, embeddings: Embeddings) -> pd.DataFrame:
    """Return the tallest plausible ear of each photo that has a copy, indexed by its row in the ears table."""
    ears = run.frame(EARS, ["photo", "ear_nonear", "height"])
    ears = ears[
        (groups[ears.photo] >= 0) & (ears.ear_nonear >= MIN_PLAUSIBLE_EAR_SCORE) & ~np.isnan(embeddings.quality)
    ]
    ears = ears.sort_values("height", ascending=False, kind="stable").drop_duplicates("photo")
    lengths = run.frame(IMAGES, ["width", "height"]).take(ears.photo).max(axis=1).to_numpy()
    is_wide = lengths > _MIN_WIDE_SHOT_EAR_HEIGHTS * ears.height
    return ears.assign(group=groups[ears.photo], photo_length=lengths, is_wide=is_wide)


def _photos_with_agreeing_ears(run: Run, ears: pd.DataFrame, embeddings: Embeddings) -> IndexPairs:
    """Return the pairs of photos, within each copy group, whose ears' crops agree as copies do."""
    proposed = [
        own.index.to_numpy()[np.column_stack(shared_ear.proposals(embeddings.packed[own.index], own.photo.to_numpy()))]
        for _, own in ears.groupby("group")
        if len(own) > 1
    ]
    pairs = np.concatenate([np.zeros((0, 2), int), *proposed])
    agrees: list[bool] = []
    for some in np.array_split(pairs, len(pairs) // _MAX_PAIRS_IN_MEMORY + 1):
        stored = run.rows(EARS, some.ravel(), ["ear_id", "shard", "model_side"])
        as_right_ears = {
            ear.Index: _as_right_ear(crops.from_png(png), ear.model_side) for ear, png in shards.crops(run, stored)
        }
        for one, other in some:
            is_same_size = ears.photo_length[one] == ears.photo_length[other]
            min_agreement = _MIN_AGREEMENT_AT_SAME_SIZE if is_same_size else _MIN_AGREEMENT_IF_RESCALED
            agrees.append(_crop_agreement(as_right_ears[one], as_right_ears[other]) >= min_agreement)
    first, second = (ears.photo[rows].to_numpy() for rows in pairs[np.array(agrees, bool)].T)
    return first, second


def _as_right_ear(crop: np.ndarray, side: str) -> np.ndarray:
    return crop[:, ::-1] if side == "left" else crop


def _crop_agreement(one: np.ndarray, other: np.ndarray) -> float:
    """Return the `agreement` of two crops, after both are brought to the size of the smaller."""
    size = min(one.shape[:2], other.shape[:2])
    first, second = (thumbnail(resize(np.ascontiguousarray(crop), *size)) for crop in (one, other))
    return agreement(first, second)
