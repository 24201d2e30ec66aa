"""Hold everything that the rules need to judge some ears, in one object.

A whole run, a batch under review and a single photo all build an `Evidence`, and so are judged by the same rules.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from curate.cleaning.ownership import OWNERSHIP_COLUMNS, Ownership, judge_ownership
from curate.curation.columns import FACE
from curate.runs.record import RunRecord
from curate.runs.released import Released, ReleaseMarks
from curate.runs.settings import Rules

NO_DECISIONS = pd.DataFrame(columns=["decision", "side", "decided"], index=pd.Index([], dtype=int))


@dataclass(frozen=True)
class Evidence:
    """The measurements, settings and decisions on some ears.

    `ears` and `photos` have columns of the run's two tables, and an ear's `photo` is a row number of `photos`.
    """

    rules: Rules
    ears: pd.DataFrame
    photos: pd.DataFrame
    is_held_back: np.ndarray  # for each photo: whether its subject is, or may be, a person of another split
    decisions: pd.DataFrame  # the reviewers' standing decisions, indexed by ear row; see `match_decisions`
    released: ReleaseMarks  # what the run's last release says of each ear
    is_rebuild: bool = False  # whether the ears come from a release, whose filters have been applied already

    @classmethod
    def of_run(
        cls,
        record: RunRecord,
        ears: pd.DataFrame,
        photos: pd.DataFrame,
        released: Released,
        held_back: Collection[str] = (),
        decisions: pd.DataFrame = NO_DECISIONS,
    ) -> Self:
        """Return the evidence on these ears of a run. `held_back` names subjects."""
        marks = released.marks(ears)
        if record.as_released:
            ear_keys = pd.MultiIndex.from_frame(ears[["folder", "file_img", "x", "y"]])
            marks = marks._replace(was_doubtful=ear_keys.isin(record.doubtful_as_released))
        is_held_back = photos.folder.isin(list(held_back)).to_numpy()
        return cls(record.rules, ears, photos, is_held_back, decisions, marks, record.as_released)

    @classmethod
    def of_one_photo(cls, rules: Rules, ears: pd.DataFrame, width: int, height: int) -> Self:
        """Return the evidence on the measured ears of a photo that is in no run, and so has no copies or subject."""
        unknown = dict.fromkeys([*FACE, "faces", "copy_group"], np.nan)
        flags = dict.fromkeys(["excluded", "copy_elsewhere", "released_elsewhere"], False)
        photo = {"width": width, "height": height, "split": "train"} | flags
        return cls(
            rules=rules.model_copy(update={"duplicates": False}),
            ears=ears.assign(photo=0),
            photos=pd.DataFrame([photo | unknown]),
            is_held_back=np.zeros(1, bool),
            decisions=NO_DECISIONS,
            released=ReleaseMarks.never_released(len(ears)),
        )

    def within(self, photo_numbers: np.ndarray) -> Self:
        """Return the evidence on some photos, given in ascending order. Photos and ears are numbered anew."""
        rows = np.flatnonzero(np.isin(self.ears.photo, photo_numbers))
        ears = self.ears.take(rows).reset_index(drop=True)
        decisions = self.decisions[self.decisions.index.isin(rows)]
        return replace(
            self,
            ears=ears.assign(photo=np.searchsorted(photo_numbers, ears.photo)),
            photos=self.photos.take(photo_numbers).reset_index(drop=True),
            is_held_back=self.is_held_back[photo_numbers],
            decisions=decisions.set_axis(np.searchsorted(rows, decisions.index)),
            released=self.released.take(rows),
        )

    def for_each_ear(self, of_photos: pd.Series | np.ndarray) -> np.ndarray:
        """Return, for each ear, the flag that its photo has in `of_photos`."""
        return np.asarray(of_photos, bool)[self.ears.photo.to_numpy()]

    def is_decided(self, decision: str | None = None) -> np.ndarray:
        """Return which ears a reviewer has given this decision; without one, any decision or side."""
        lines = self.decisions if decision is None else self.decisions[self.decisions.decision == decision]
        flags = np.zeros(len(self.ears), bool)
        flags[lines.index] = True
        return flags

    @cached_property
    def is_in_train_split(self) -> np.ndarray:
        return self.for_each_ear(self.photos.split == "train")

    @cached_property
    def ownership(self) -> Ownership:
        """Whose head each ear is on. An ear that is too small to keep takes part, since it shows where a head is."""
        found = Ownership(np.zeros(len(self.ears), bool), np.zeros(len(self.ears), bool))
        if self.rules.ownership and not self.is_rebuild:
            is_real = ~(self.ears.ear_nonear < self.rules.min_ear_score).to_numpy()
            judged = judge_ownership(self.ears.loc[is_real, OWNERSHIP_COLUMNS], self.photos)
            found.is_on_another_head[is_real], found.is_doubtful[is_real] = judged
        return found
