"""Count what a build found, dropped and kept.

These counts, the funnel, are made only here and stored in the run's record, so that everything which shows them agrees.
"""

import numpy as np
import pandas as pd

from curate.cleaning import no_ear_causes
from curate.cleaning.ownership import face_box_fit
from curate.curation.columns import HEAD
from curate.runs.reasons import REASONS
from curate.runs.record import Funnel, GenderYield
from curate.runs.released import ReleaseMarks

_MAX_GROUPS_OF_AN_ATTRIBUTE = 20


def count_funnel(ears: pd.DataFrame, photos: pd.DataFrame, released: ReleaseMarks, undecided_pairs: int) -> Funnel:
    """Return the funnel of a run whose tables have their verdicts and selection."""
    is_real = (ears.reason != "ear_score").to_numpy()
    dropped, kept = ears.reason.value_counts(), ears.kept.to_numpy()
    released_but_dropped = ears.reason[released.is_released].value_counts(sort=False)
    kept_per_photo = pd.Series(np.bincount(ears.photo[kept], minlength=len(photos)))[~photos.excluded]
    by_subject = kept_per_photo.groupby([photos.gender, photos.folder]).agg(photos="size", kept="sum")
    return {
        "photos": len(photos),
        "unreadable": {status: int(count) for status, count in photos.status.value_counts().items() if status != "ok"},
        "photos_with_an_ear": int((photos.detections > 0).sum()),
        "photos_with_a_kept_ear": int((kept_per_photo > 0).sum()),
        "unfit_face_boxes": int(face_box_fit(ears.loc[is_real, ["photo", *HEAD]], photos).is_refuted.sum()),
        "ears": len(ears),
        "dropped": {reason: int(dropped.get(reason, 0)) for reason in REASONS},
        "kept": int(kept.sum()),
        "left": int((kept & (ears.side == "left")).sum()),
        "right": int((kept & (ears.side == "right")).sum()),
        "subjects": int(ears.folder[kept].nunique()),
        "selected": int(ears.selected.sum()),
        "reviewed": int(ears.reviewed.sum()),
        "doubtful_owner": int(ears.photo[ears.owner_doubtful].nunique()),
        "copies_elsewhere": int(photos.copy_elsewhere.sum()),
        "by_gender": {gender: ears_per_photo(subjects) for gender, subjects in by_subject.groupby(level=0)},
        "doubtful_identity": int(ears.identity_doubtful.sum()),
        "undecided_pairs": undecided_pairs,
        "unreadable_formats": _unreadable_formats(photos),
        "excluded_photos": int(photos.excluded.sum()),
        "released_but_dropped": {reason: int(count) for reason, count in released_but_dropped.items() if count},
        "without_a_kept_ear": no_ear_causes.count_causes(ears, photos),
    }


def yields_by_attribute(
    ears: pd.DataFrame, photos: pd.DataFrame, attributes: pd.DataFrame
) -> dict[str, dict[str, GenderYield]]:
    """Return the yield of each value of each attribute that divides the subjects into a few groups.

    `attributes` is indexed by subject. The subjects without a value are the group "unknown".
    """
    kept_per_photo = pd.Series(np.bincount(ears.photo[ears.kept], minlength=len(photos)))[~photos.excluded]
    by_subject = kept_per_photo.groupby(photos.folder).agg(photos="size", kept="sum")
    described = attributes.reindex(by_subject.index)
    return {
        name: {value: ears_per_photo(own) for value, own in by_subject.groupby(values.fillna("unknown"))}
        for name, values in described.items()
        if 0 < values.nunique() <= _MAX_GROUPS_OF_AN_ATTRIBUTE
    }


def _unreadable_formats(photos: pd.DataFrame) -> dict[str, dict[str, int]]:
    """Return the number of photos that were not read, by status and then by file extension."""
    unread = photos.loc[photos.status != "ok", ["status", "file_img"]]
    extensions = unread.file_img.str.extract(r"(\.\w{1,5})$")[0].str.lower().fillna("no extension")
    return {status: own.value_counts().to_dict() for status, own in extensions.groupby(unread.status)}


def ears_per_photo(subjects: pd.DataFrame) -> GenderYield:
    """Return the kept ears per photo of these subjects, with the margin of its 95% confidence interval.

    The mean is taken over subjects, since one subject's photos are not independent.
    """
    from scipy.special import stdtrit  # the quantile function of Student's t distribution

    rates = subjects.kept / subjects.photos
    margin = stdtrit(len(rates) - 1, 0.975) * rates.sem()
    return {
        "subjects": len(subjects),
        "photos": int(subjects.photos.sum()),
        "kept": int(subjects.kept.sum()),
        "ears_per_photo": round(float(rates.mean()), 3),
        "margin": round(float(margin), 3) if margin > 0 else None,
    }
