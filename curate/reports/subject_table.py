"""The report's table of subjects."""

import numpy as np
import pandas as pd


def subject_table(ears: pd.DataFrame, photos: pd.DataFrame, causes: pd.Series) -> pd.DataFrame:
    """Return a row for each subject, also for those without an ear. Excluded photos and subjects are left out.

    `causes` says, as categories, why each photo has no kept ear.
    """
    codes, names = pd.factorize(photos.folder, sort=True)
    subject_of_ear, kept = codes[ears.photo], ears.kept.to_numpy()

    def per_subject(values: np.ndarray | pd.Series) -> np.ndarray:
        return np.bincount(subject_of_ear, values, len(names))

    is_rated = kept & ears.quality.notna().to_numpy()
    first_photos = photos.take(np.unique(codes, return_index=True)[1]).set_axis(names)
    table = pd.DataFrame(
        {
            "split": first_photos.split,
            "gender": first_photos.gender.fillna(""),
            "photos": np.bincount(codes, ~photos.excluded, len(names)).astype(int),
            "kept": per_subject(kept).astype(int),
            "quality": per_subject(ears.quality.where(is_rated, 0)) / pd.Series(per_subject(is_rated), names),
            "selected": per_subject(ears.selected).astype(int),
        }
    )
    return table.join(_main_causes(causes, codes, names))[table.photos > 0]


def _main_causes(causes: pd.Series, subject_of_photo: np.ndarray, names: pd.Index) -> pd.DataFrame:
    """Return each subject's most common `cause` of a photo without a kept ear, and how many photos it has `lost`."""
    kinds, is_counted = causes.cat.categories, causes.notna().to_numpy()
    counts = np.zeros((len(names), len(kinds)), int)
    np.add.at(counts, (subject_of_photo[is_counted], causes.cat.codes.to_numpy()[is_counted]), 1)
    return pd.DataFrame({"cause": kinds[counts.argmax(axis=1)], "lost": counts.max(axis=1)}, names)
