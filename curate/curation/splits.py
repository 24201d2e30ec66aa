"""Subject-disjoint splits, drawn by lot."""

import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from curate.curation.settings import Rules


def lots(names: Iterable[object], seed: int) -> np.ndarray:
    """A number in [0, 1) from each name and the seed, whatever the order and the other names."""
    digests = (hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=6).digest() for name in names)
    return np.array([int.from_bytes(digest) / 2**48 for digest in digests], float)


def assign_splits(photos: pd.DataFrame, rules: Rules, released: Mapping[str, str]) -> pd.Series:
    """The source's split. Without one, that which the subject has elsewhere or was `released` in, or one by lot."""
    missing = photos.source_split.isna()
    if not missing.any():
        return photos.source_split
    codes, folders = pd.factorize(photos.folder)
    drawn = pd.Series(np.where(lots(folders, rules.seed) < rules.test_share, "test", "train"), folders, dtype="str")
    drawn.update(pd.Series(released, dtype="str"))
    drawn.update(photos[~missing].groupby("folder").source_split.min())
    return photos.source_split.fillna(drawn.take(codes).set_axis(photos.index))


def moved_subjects(before: pd.DataFrame, now: pd.DataFrame) -> pd.DataFrame:
    """`folder` and `split` of each subject that is now in a split in which it was not before."""
    old, new = (table[["folder", "split"]].dropna().drop_duplicates() for table in (before, now))
    known = new[new.folder.isin(old.folder)].merge(old, how="left", indicator=True)
    return known[known["_merge"] == "left_only"]
