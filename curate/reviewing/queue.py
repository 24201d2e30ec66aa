"""Choose a bounded queue of ears to review: the test split's suspects, then an even share for each view, by doubt."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from curate.curation.columns import REASONS
from curate.curation.filters import BORDERLINE, DOUBTFUL_SIDE
from curate.errors import InputError
from curate.runs.run import EARS, IMAGES, Run

PHOTO_VIEWS = ("more than two ears", "doubtful owner", "copied elsewhere")
_COLUMNS = [
    "photo",
    "ear_nonear",
    "side_score",
    "kept",
    "reviewed",
    "owner_doubtful",
    "identity_doubtful",
    "identity_score",
    "doubt",
]
_BEYOND_A_DECISION = ("excluded", "same_person")  # reasons that keeping an ear does not lift


def load_queue(run: Run, limit: int, subjects: Sequence[str] = ()) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The ears, each with the names of its `views`; their photos by row number; and every view's name."""
    table = run.arrow(EARS, [*_COLUMNS, "reason", *(["folder"] if subjects else [])])
    ears = table.to_pandas(categories=["reason"])
    views = _views(ears, run.frame(IMAGES, ["copy_elsewhere"]), run.record().rules.min_ear_score)
    allowed = ~ears.reason.isin(_BEYOND_A_DECISION).to_numpy()
    for subject in subjects:
        if not (ears.folder == subject).any():
            raise InputError(f"{run} has no ear of a subject named {subject!r}")
    if subjects:
        allowed = allowed & ears.folder.isin(subjects).to_numpy()
    if not allowed.any():
        raise InputError(f"{run} has no ear to review")
    priority = ears.doubt.to_numpy() - ears.reviewed.to_numpy() + np.random.default_rng(0).random(len(ears)) * 1e-4
    suspects = np.flatnonzero(allowed & ears.identity_doubtful & (ears.doubt == 1))  # those of the test split
    turns = [pd.Series(-1, suspects[np.argsort(ears.identity_score.to_numpy()[suspects])])]
    for members in views.values():
        rows = np.flatnonzero(members & allowed)
        rows = rows[np.argpartition(-priority[rows], limit)[:limit]] if len(rows) > limit else rows
        rows = rows[np.argsort(-priority[rows])]
        turns.append(pd.Series(np.arange(len(rows)) + limit * ears.reviewed.to_numpy()[rows], rows))
    chosen = pd.concat(turns).sort_values(kind="stable").index.unique()[:limit]
    rows = np.flatnonzero(np.isin(ears.photo, ears.photo[chosen]))
    queue = run.rows(EARS, rows)
    queue["views"] = [[name for name, members in views.items() if members[row]] for row in rows]
    return (
        queue.sort_values("doubt", ascending=False, kind="stable"),
        run.rows(IMAGES, queue.photo),
        list(views),
    )


def _views(ears: pd.DataFrame, photos: pd.DataFrame, min_ear_score: float) -> dict[str, np.ndarray]:
    photo, real = ears.photo.to_numpy(), (ears.ear_nonear >= min_ear_score).to_numpy()
    views = {
        "borderline score": (ears.ear_nonear - min_ear_score).abs() <= BORDERLINE,
        "doubtful side": ears.kept & (ears.side_score < DOUBTFUL_SIDE),
        "doubtful owner": ears.owner_doubtful,
        "doubtful identity": ears.identity_doubtful,
        "more than two ears": np.bincount(photo, real, len(photos))[photo] > 2,
        "copied elsewhere": photos.copy_elsewhere.to_numpy()[photo],
        "by subject": ears.kept,
    } | {f"rejected: {reason}": ears.reason == reason for reason in REASONS if reason not in _BEYOND_A_DECISION}
    return {name: np.asarray(members) for name, members in views.items()}
