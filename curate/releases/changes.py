"""Compare a release with an earlier one, for `changes.csv`.

People who use a dataset need to know what a new version changes. This module matches the ears of the two releases by
their present ids, and makes a line for each ear that was added, removed or changed. The columns `was` and `now` give
the ear's place and split, such as `final/test`. Its *place* is `final` if it is in the final lists, and otherwise
`automatic`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from curate.curation.columns import ALIGNMENT
from curate.exports.contents import RunPart
from curate.files.names import positions
from curate.releases.reading_lists import FLAGS
from curate.runs.released import Place

FILE = "changes.csv"
ADDED = "added"
REMOVED = "removed"
CHANGED = "changed"
_TEXT_COLUMNS = ["ear_id", "place", "split", "side", "same_as", *FLAGS]
_NUMBER_COLUMNS = ["num_object", "score", "mask_per", "ear_nonear", "side_score", "angle", *ALIGNMENT, "quality"]
_MAX_ROUNDING_ERROR = 6e-5  # the lists round some numbers to four decimals, which is no change
# The reason for an ear whose photo has left the source, that a new detector no longer finds, or that is excluded.
# One word covers all three, and the line has no names, so that readers cannot tell who has asked to be removed.
GONE = "gone"


@dataclass(frozen=True)
class Changes:
    """The differences between a release and an earlier one. `str` gives a summary of them."""

    since: str  # the earlier version
    lines: pd.DataFrame  # of `changes.csv`
    new_subjects: int
    lost_subjects: int

    @classmethod
    def between(cls, since: str, before: pd.DataFrame, now: pd.DataFrame, parts: Sequence[RunPart]) -> Self:
        """Compare the ears of version `since` (`before`) with those of the new release (`now`).

        Both tables have a release's columns and each ear's `place`. `before` also has `ear_id_now`, which differs from
        `ear_id` if the ear's photo has a new name or its box has moved. `parts` are the runs of the new release, which
        know why an ear was dropped.
        """
        before = before.rename(columns={"model_side": "side"})
        earlier_rows = positions(now.ear_id, before.ear_id_now)  # -1 for a new ear
        is_new = earlier_rows < 0
        is_removed = positions(before.ear_id_now, now.ear_id) < 0

        removed_ears, new_ears = before[is_removed], now[is_new]
        reasons = _why_removed(removed_ears.ear_id_now, parts)
        removed = _lines(removed_ears, REMOVED, reasons).assign(was=_place_and_split(removed_ears))
        removed.loc[removed.detail == GONE, ["folder", "file_img"]] = ""
        added = _lines(new_ears, ADDED, "").assign(now=_place_and_split(new_ears))
        return cls(
            since=since,
            lines=pd.concat([removed, _changed_lines(before, now, earlier_rows), added], ignore_index=True),
            new_subjects=_count_subjects_only_in(now, ~is_new, before),
            lost_subjects=_count_subjects_only_in(before, ~is_removed, now),
        )

    def count(self, change: str) -> int:
        """Return the number of ears with this change: `ADDED`, `REMOVED` or `CHANGED`."""
        return int((self.lines.change == change).sum())

    def __str__(self) -> str:
        if self.lines.empty:
            return f"No ear differs from version {self.since}."
        reasons = self.lines.detail[self.lines.change == REMOVED].value_counts().sort_index()
        why = f" ({', '.join(f'{count:,} {reason}' for reason, count in reasons.items())})" if len(reasons) else ""
        was_final, is_final = (self.lines[name].str.startswith(Place.FINAL) for name in ("was", "now"))
        return (
            f"Since version {self.since}, ears added: {self.count(ADDED):,}; removed: {self.count(REMOVED):,}{why}; "
            f"changed: {self.count(CHANGED):,}. "
            f"Subjects added: {self.new_subjects:,}; removed: {self.lost_subjects:,}. "
            f"The final lists gain {(is_final & ~was_final).sum():,} and lose {(was_final & ~is_final).sum():,}."
        )


def _count_subjects_only_in(ears: pd.DataFrame, is_in_both: np.ndarray, other_ears: pd.DataFrame) -> int:
    """Return how many subjects of one release are not in the other release.

    A subject with an ear that `is_in_both` releases does not count, even if the subject's name has changed.
    """
    subjects = _subjects(ears)
    return len(set(subjects.unique()) - set(subjects[is_in_both].unique()) - set(_subjects(other_ears).unique()))


def _subjects(ears: pd.DataFrame) -> pd.Series:
    """Return each ear's subject, which is its `same_as` if it has one, and otherwise its `folder`."""
    return ears.same_as.mask(ears.same_as.fillna("") == "", ears.folder)


def _lines(ears: pd.DataFrame, change: str, detail: str | np.ndarray) -> pd.DataFrame:
    """Return a line of `changes.csv` for each ear. The caller fills in `was` and `now`."""
    lines = {"ear_id": ears.ear_id, "change": change, "detail": detail, "was": "", "now": ""}
    return pd.DataFrame(lines | {"folder": ears.folder, "file_img": ears.file_img, "earlier_ear_id": ""}, dtype="str")


def _place_and_split(ears: pd.DataFrame) -> pd.Series:
    return ears.place.astype("str") + "/" + ears.split


def _changed_lines(before: pd.DataFrame, now: pd.DataFrame, earlier_rows: np.ndarray) -> pd.DataFrame:
    """Return a line for each ear that is in both releases with different values.

    `earlier_rows` gives the row in `before` of each ear of `now`, or -1. A line's `detail` names the columns that
    differ. A number that the earlier release left empty does not count as a difference.
    """
    rows = np.flatnonzero(earlier_rows >= 0)
    differs = {}
    for name in (*_TEXT_COLUMNS, *_NUMBER_COLUMNS):
        old, new = before[name].take(earlier_rows[rows]), now[name].take(rows)
        if name in _NUMBER_COLUMNS:
            differs[name] = np.abs(old.to_numpy(float) - new.to_numpy(float)) > _MAX_ROUNDING_ERROR
        else:
            differs[name] = np.asarray(old.fillna("").array != new.fillna("").array)
    differences = pd.DataFrame(differs, rows).loc[lambda table: table.any(axis=1)]

    # Many ears differ in the same columns, so the text is made once for each such pattern.
    patterns, pattern_of_ear = np.unique(differences.to_numpy(), axis=0, return_inverse=True)
    details = np.array([" ".join(differences.columns[pattern]) for pattern in patterns], object)[pattern_of_ear]
    ears = now.take(differences.index)
    earlier = before.take(earlier_rows[differences.index]).set_axis(ears.index)
    places = {"was": _place_and_split(earlier), "now": _place_and_split(ears)}
    earlier_ids = earlier.ear_id.where(earlier.ear_id != ears.ear_id, "")
    return _lines(ears, CHANGED, details).assign(**places, earlier_ear_id=earlier_ids).astype("str")


def _why_removed(ear_ids: pd.Series, parts: Sequence[RunPart]) -> np.ndarray:
    """Return the reason for which its run dropped each ear, or "gone" if it is excluded or in no run."""
    reasons = np.full(len(ear_ids), GONE, object)
    if ear_ids.empty:
        return reasons
    for part in parts:
        ears = part.table(["ear_id", "reason"], every=True).to_pandas()
        ears.loc[part.left_out.index, "reason"] = part.left_out.reason
        found = positions(ear_ids, ears.ear_id)
        reasons[found >= 0] = ears.reason.take(found[found >= 0])
    return np.where(reasons == "excluded", GONE, reasons)
