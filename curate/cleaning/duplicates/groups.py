"""Work with copy groups, the sets of photos that show one picture.

A subject keeps only the best photo of each group. A group that spans two subjects or splits is marked, since it has a
wrong label or leaks.
"""

import numpy as np
import pandas as pd

IndexPairs = tuple[np.ndarray, np.ndarray]  # the two photos of each pair
RANKING_COLUMNS = ["photo", "angle", "quality", "height"]
# What makes a copy the best, in order, each with the difference that is too small to count.
_MERIT_TOLERANCES = {
    "is_released": 0,
    "ears": 0,
    "uprightness": 8,
    "quality": 0.05,
    "log_height": 0.05,
    "log_area": 0.05,
}


def worse_copies(photos: pd.DataFrame, usable_ears: pd.DataFrame, is_released: np.ndarray) -> np.ndarray:
    """Return which photos have a better copy under the same subject. `usable_ears` has `RANKING_COLUMNS`."""
    copies = photos.loc[photos.copy_group.notna(), ["copy_group", "folder", "file_img", "split", "width", "height"]]
    copies = with_merits(copies, usable_ears).assign(is_released=is_released[copies.index])
    worse = photos.copy_group.notna().to_numpy().copy()
    worse[best_copies(copies, copies.groupby(["copy_group", "folder"]).ngroup())] = False
    return worse


def with_merits(photos: pd.DataFrame, ears: pd.DataFrame) -> pd.DataFrame:
    """Return the photos with what `best_copies` ranks them by. `ears` are their usable ones. Higher is better."""
    ears = ears[ears.photo.isin(photos.index)]
    ears = ears.assign(uprightness=-ears.angle.abs(), log_height=np.log(ears.height.astype(float)))
    by_photo = ears.groupby("photo")
    merits = by_photo[["uprightness", "quality", "log_height"]].mean().assign(ears=by_photo.size())
    photos = photos.assign(is_released=False, log_area=np.log(photos.width.astype(float) * photos.height.astype(float)))
    return photos.join(merits).fillna(dict.fromkeys(merits.columns, 0))


def best_copies(copies: pd.DataFrame, groups: pd.Series) -> pd.Index:
    """Return the index of the best photo of each group. `copies` comes from `with_merits`.

    Each merit in turn removes the photos that fall clearly short of their group's best. The shortest name wins among
    the rest, since a copy is often named after its original, and a mirrored copy shows no other sign.
    """
    for merit, tolerance in _MERIT_TOLERANCES.items():
        values = copies[merit].astype(float)
        copies = copies[values >= values.groupby(groups[copies.index]).transform("max") - tolerance]
    by_name = copies.assign(length=copies.file_img.str.len()).sort_values(["length", "file_img", "split"])
    return by_name.index[~groups[by_name.index].duplicated()]


def picture_numbers(photos: pd.DataFrame) -> np.ndarray:
    """Return a number for each photo, which only the copies of one picture share."""
    groups = photos.copy_group.to_numpy(np.int64, na_value=-1)
    # A photo without a copy has its row number. The groups are numbered after the last row.
    return np.where(groups < 0, np.arange(len(photos)), len(photos) + groups)


def copy_columns(groups: np.ndarray, folders: pd.Series, splits: pd.Series) -> dict[str, pd.Series]:
    """Return the photos table's `copy_group`, and `copy_elsewhere`: whether a copy has another subject or split.

    `groups` has a group number for each photo that has a copy, else -1. `splits` are the source's own.
    """
    has_copy = groups >= 0
    # As codes, so that a missing split counts as a value of its own.
    labels = pd.DataFrame({"subject": pd.factorize(folders)[0], "split": pd.factorize(splits)[0]})[has_copy]
    elsewhere = np.zeros(len(groups), bool)
    elsewhere[has_copy] = (labels.groupby(groups[has_copy]).transform("nunique") > 1).any(axis=1)
    return {
        "copy_group": pd.Series(groups, dtype="Int32").where(has_copy),
        "copy_elsewhere": pd.Series(elsewhere),
    }
