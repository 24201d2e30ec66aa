"""Assign subject-disjoint train and test splits where the source gives none.

A seeded hash of the subject's name decides, so adding or removing subjects moves no other subject. What has been
released stays in its split, whatever its name is now.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from curate.curation.seeded import seeded_hashes
from curate.files.names import renamed
from curate.runs.catalogue import Catalogue
from curate.runs.released import Released
from curate.runs.settings import Rules


def assign_splits(
    photos: pd.DataFrame, rules: Rules, released: Mapping[str, str], first_names: Mapping[str, str] | None = None
) -> pd.Series:
    """Return each photo's split. `released` maps subjects to splits, and `first_names` to the names to draw by.

    The first of these that exists decides: the split in which the subject was released, the source's split for the
    photo, the source's split for the subject's other photos, and the seeded hash. Only where the source has one subject
    in several splits does it win over a release.
    """
    missing = photos.source_split.isna()
    if not missing.any() and not released:
        return photos.source_split
    codes, folders = pd.factorize(photos.folder)
    hashes = seeded_hashes(renamed(folders.to_series(), first_names or {}), rules.seed)
    split_of_subject = pd.Series(np.where(hashes < rules.test_share, "test", "train"), folders, dtype="str")
    # Each update overrides what came before. Of a subject's several splits, `min` takes test, then train, then val.
    in_source = photos.loc[~missing, ["folder", "source_split"]].drop_duplicates().groupby("folder").source_split
    split_of_subject.update(in_source.min())
    split_of_subject.update(pd.Series(released, dtype="str"))
    is_in_several = (in_source.size().reindex(folders) > 1).to_numpy()[codes]
    return photos.source_split.where(is_in_several).fillna(split_of_subject.take(codes).set_axis(photos.index))


def released_pictures(released: Released, catalogue: Catalogue) -> pd.DataFrame:
    """Return each `picture` of the catalogue that was ever released, with each `split` that it was released in."""
    pairs = pd.DataFrame({"picture": catalogue.pictures_of(released.lines.content_hash), "split": released.lines.split})
    return pairs[pairs.picture >= 0].drop_duplicates()


def splits_by_pictures(photos: pd.DataFrame, released: pd.DataFrame) -> dict[str, str]:
    """Return the split of each subject most of whose photos show pictures that were released in one split.

    `photos` has `folder` and `picture`, and `released` comes from `released_pictures`.
    """
    counts = (
        photos[["folder", "picture"]].merge(released).groupby(["folder", "split"]).size().reset_index(name="photos")
    )
    is_most = 2 * counts.photos > counts.folder.map(photos.folder.value_counts()).astype(int)
    return counts[is_most].set_index("folder").split.to_dict()


def is_released_elsewhere(photos: pd.DataFrame, released: pd.DataFrame) -> np.ndarray:
    """Return which photos show a picture that has been released, but never in the photo's own split."""
    is_elsewhere = photos.picture.isin(released.picture)
    for split, own in released.groupby("split"):
        is_elsewhere &= ~((photos.split == split) & photos.picture.isin(own.picture))
    return is_elsewhere.to_numpy()


def moved_subjects(before: pd.DataFrame, now: pd.DataFrame) -> pd.DataFrame:
    """Return the `folder` and `split` of each known subject who is now in a split that they were not in before."""
    old, new = (table[["folder", "split"]].dropna().drop_duplicates() for table in (before, now))
    known = new[new.folder.isin(old.folder)].merge(old, how="left", indicator=True)
    return known.loc[known["_merge"] == "left_only", ["folder", "split"]]
