"""Match the reviewers' decisions to the ears as they are now.

A new build can move an ear's box and change its id, and a photo can be replaced under the same name. So a decision
stores its box and its photo's perceptual hash, and applies to the ear that it overlaps most in the same picture. When a
photo is renamed or resized, the build moves its lines; see `relocating`.
"""

import pandas as pd

from curate.cleaning.duplicates import hash_search
from curate.curation.columns import BOX
from curate.curation.geometry import MIN_IOU_OF_SAME_EAR, paired_overlaps

_MAX_SAME_PICTURE_DISTANCE = 24  # differing bits of the perceptual hash, as after saving a photo again


def match_decisions(lines: pd.DataFrame, ears: pd.DataFrame, photos: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the decisions that stand, and the lines of the decisions file that fit no ear.

    The first table is indexed by ear row. It has the last `decision` and `side` since the ear's last undo, and in
    `decided` the number of the line that gave the decision.
    """
    pairs = fitting_ears(lines, ears, photos)
    last_undo = pairs.line.where(pairs.decision == "undo").groupby(pairs.row).transform("max")
    is_undone = pairs.line <= last_undo  # false for an ear without an undo
    pairs["decided"] = pairs.line.where(pairs.decision != "")
    standing = pairs[~is_undone].set_index("row")[["decision", "side", "decided"]].replace("", None)
    return standing.groupby(level=0).last(), lines.drop(pairs.line)


def fitting_ears(lines: pd.DataFrame, ears: pd.DataFrame, photos: pd.DataFrame) -> pd.DataFrame:
    """Return the lines that fit an ear, each with its number as `line` and the ear's as `row`."""
    return _best_fits(_candidate_pairs(lines, ears), photos)


def _candidate_pairs(lines: pd.DataFrame, ears: pd.DataFrame) -> pd.DataFrame:
    """Return each `line` paired with the `row` of the ear that has its id, or else of each ear in its photo.

    The columns of the ear's present box end in `_now`.
    """
    numbered = lines.reset_index(names="line")
    with_known_id = ears.loc[ears.ear_id.isin(lines.ear_id.unique()), ["ear_id", "photo", *BOX]]
    by_id = numbered.drop(columns=["folder", "file_img"]).merge(
        with_known_id.reset_index(names="row"), on="ear_id", suffixes=("", "_now")
    )
    of_known_subjects = ears.loc[
        ears.folder.isin(lines.folder.unique()), ["ear_id", "folder", "file_img", "photo", *BOX]
    ]
    by_name = numbered[~numbered.line.isin(by_id.line)].merge(
        of_known_subjects.reset_index(names="row"), on=["folder", "file_img"], suffixes=("", "_now")
    )
    return pd.concat([by_id, by_name], ignore_index=True)


def _best_fits(pairs: pd.DataFrame, photos: pd.DataFrame) -> pd.DataFrame:
    """Return each line's pair with the most overlap, if that is enough and the photo still shows the same picture."""
    overlap = paired_overlaps(pairs[BOX].to_numpy(), pairs[[f"{name}_now" for name in BOX]].to_numpy())
    hashes_then = hash_search.as_words(pairs.perceptual_hash)
    hashes_now = hash_search.as_words(photos.perceptual_hash.take(pairs.photo))
    is_same_picture = hash_search.distance(hashes_then, hashes_now, mirrored=False) <= _MAX_SAME_PICTURE_DISTANCE
    fits = pairs.assign(overlap=overlap)[is_same_picture & (overlap >= MIN_IOU_OF_SAME_EAR)]
    return fits.sort_values(["line", "overlap"]).drop_duplicates("line", keep="last")
