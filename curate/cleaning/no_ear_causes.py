"""Explain why photos gave no ear, so that a user with a poor result knows what to change.

Each photo without a kept ear gets one cause. When most photos gave no ear, the build names the commonest cause, with
advice.
"""

import numpy as np
import pandas as pd

from curate.runs.record import DecidedRecord

_MAX_USUAL_SHARE_WITHOUT_EAR = 0.6  # of the photos. In ordinary face crops, about half give no ear
# A small, tall image without a face is probably a crop of an ear.
_MAX_CROP_HEIGHT_PIXELS = 320
_MIN_CROP_HEIGHT_PER_WIDTH = 1.4

# The causes for a photo without any real ear, as the record stores them. Other causes are the rules' reasons.
_UNREAD = "not_read"
_HIDDEN = "no_ear_on_the_face"
_CROPS = "like_crops"
_NO_HEAD = "no_head"
_NO_EAR = "no_ear"

_SHORT_WORDS = {
    _UNREAD: "not read",
    _HIDDEN: "a face, but no ear",
    _CROPS: "like ear crops",
    _NO_HEAD: "no head found",
    _NO_EAR: "no ear found",
}
_ADVICE = {
    _UNREAD: "could not be read; images.parquet has each one's status",
    _HIDDEN: "show a face but no clear ear; hair or the view may hide it, or they are on their side or upside down",
    _CROPS: "look like bare ear crops; for those, give --source crops",
    _NO_HEAD: "show no upright head or ear; they may be on their side or upside down, or not be of people",
    _NO_EAR: "show no clear ear",
    "size": "have only ears under --min-size; they may be too small, or all frontal",
    "mask": "have only ears under --min-mask",
    "ratio": "have only ears outside --min-ratio and --max-ratio; they may be stretched, or all frontal",
    "quality": "have only ears under --min-quality",
    "yaw": "have only ears under --min-yaw",
    "owner": "have ears only on another head than the main one; --no-ownership keeps those",
    "duplicate": "are copies of other photos",
    "conflict": "are also under another subject or split",
}


def count_causes(ears: pd.DataFrame, photos: pd.DataFrame) -> dict[str, int]:
    """Return the number of photos without a kept ear by cause, commonest first."""
    counts = causes_of_photos(ears, photos).value_counts(sort=False)
    return counts[counts > 0].sort_values(ascending=False, kind="stable").to_dict()


def in_words(cause: str) -> str:
    """Return a few words for a cause, for the report's table of subjects."""
    return _SHORT_WORDS.get(cause, cause)


def causes_of_photos(ears: pd.DataFrame, photos: pd.DataFrame) -> pd.Series:
    """Return why each photo has no kept ear; null if it has one or is excluded.

    If a photo has real ears, its cause is the reason of the ear that got furthest through the rules.
    """
    photo, reasons = ears.photo.to_numpy(), ears.reason.cat
    kept_ears = np.bincount(photo[ears.kept.to_numpy()], minlength=len(photos))
    has_no_kept_ear = (kept_ears == 0) & ~photos.excluded.to_numpy(bool)
    last_rule_reached = np.full(len(photos), -1)  # -1 for a photo without a real ear
    np.maximum.at(last_rule_reached, photo, np.where(ears.reason == "ear_score", -1, reasons.codes))
    causes = {reason: last_rule_reached == code for code, reason in enumerate(reasons.categories)} | {
        _UNREAD: photos.status != "ok",
        _HIDDEN: photos.faces.fillna(0) > 0,
        _CROPS: photos.height.between(_MIN_CROP_HEIGHT_PER_WIDTH * photos.width, _MAX_CROP_HEIGHT_PIXELS),
        _NO_HEAD: photos.faces.notna(),
        _NO_EAR: np.ones(len(photos), bool),
    }
    first_that_applies = np.select(list(causes.values()), range(len(causes)))
    return pd.Series(pd.Categorical.from_codes(np.where(has_no_kept_ear, first_that_applies, -1), list(causes)))


def explanations(record: DecidedRecord) -> list[str]:
    """Return a warning that names the commonest cause if most photos gave no ear, and otherwise nothing."""
    causes, photos = record.funnel.get("without_a_kept_ear", {}), record.funnel["photos"]
    if sum(causes.values()) <= _MAX_USUAL_SHARE_WITHOUT_EAR * photos:
        return []
    cause = max(causes, key=causes.__getitem__)
    advice = _ADVICE.get(cause, f"have only ears that are dropped as {cause}")
    if record.source == "crops" and cause in (_CROPS, _NO_HEAD):
        advice = "do not look like an ear; for photos of heads, give --source folder"
    return [f"Most photos gave no ear: {sum(causes.values()):,} of {photos:,}. Of them, {causes[cause]:,} {advice}."]
