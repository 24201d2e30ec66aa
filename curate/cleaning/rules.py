"""Define the rules that drop an ear.

Each rule is one function, which takes the `Evidence` and returns whether each ear fails. `RULES`, at the end, gives
their order and says which ones a reviewer can overrule.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from curate.cleaning.duplicates.groups import RANKING_COLUMNS, worse_copies
from curate.cleaning.evidence import Evidence
from curate.cleaning.identity import ear_scores


def is_excluded(evidence: Evidence) -> np.ndarray:
    return evidence.for_each_ear(evidence.photos.excluded)


def is_rejected_by_a_reviewer(evidence: Evidence) -> np.ndarray:
    return evidence.is_decided("reject")


def has_low_ear_score(evidence: Evidence) -> np.ndarray:
    return (evidence.ears.ear_nonear < evidence.rules.min_ear_score).to_numpy()


def is_too_small(evidence: Evidence) -> np.ndarray:
    return (np.minimum(evidence.ears.height, evidence.ears.width) < evidence.rules.min_size).to_numpy()


def has_too_little_mask(evidence: Evidence) -> np.ndarray:
    return (evidence.ears.mask_per < evidence.rules.min_mask).to_numpy()


def has_unlikely_ratio(evidence: Evidence) -> np.ndarray:
    return ~evidence.ears.ratio.between(evidence.rules.min_ratio, evidence.rules.max_ratio).to_numpy()


def has_low_quality(evidence: Evidence) -> np.ndarray:
    return (evidence.ears.quality < evidence.rules.min_quality).to_numpy()


def is_too_frontal(evidence: Evidence) -> np.ndarray:
    return (evidence.ears.yaw < evidence.rules.min_yaw).to_numpy()


def is_on_another_head(evidence: Evidence) -> np.ndarray:
    return evidence.ownership.is_on_another_head


def is_released_in_another_split(evidence: Evidence) -> np.ndarray:
    return evidence.for_each_ear(evidence.photos.released_elsewhere)


def is_in_a_worse_copy(evidence: Evidence) -> np.ndarray:
    """Return which ears are in a photo of which their subject has a better copy.

    A released ear has passed this rule once, and does not fail it for a copy that came later.
    """
    photo, photo_count = evidence.ears.photo.to_numpy(), len(evidence.photos)
    if not evidence.rules.duplicates or evidence.photos.copy_group.isna().all():
        return np.zeros(len(photo), bool)
    earlier = (
        has_low_ear_score,
        is_too_small,
        has_too_little_mask,
        has_unlikely_ratio,
        has_low_quality,
        is_too_frontal,
    )
    is_unusable = np.logical_or.reduce([fails(evidence) for fails in (*earlier, is_on_another_head)])
    has_released_ear = np.bincount(photo[evidence.released.is_released], minlength=photo_count) > 0
    is_worse = worse_copies(evidence.photos, evidence.ears.loc[~is_unusable, RANKING_COLUMNS], has_released_ear)
    return is_worse[photo] & ~evidence.released.passed_duplicates


def is_in_conflict(evidence: Evidence) -> np.ndarray:
    """Return which ears are in a picture that is filed under two subjects or splits. It has a wrong label, or leaks.

    A reviewer frees an ear by keeping it. If they keep copies in two splits, only the split kept last is freed. An ear
    that was released before its copies came counts as kept first.
    """
    in_conflict = evidence.for_each_ear(evidence.photos.copy_elsewhere)
    if not in_conflict.any():
        return in_conflict

    def where_filed(rows: np.ndarray) -> pd.DataFrame:
        photo_numbers = evidence.ears.photo.to_numpy()[rows]
        return evidence.photos[["copy_group", "split", "folder"]].take(photo_numbers).set_axis(rows)

    released = where_filed(np.flatnonzero(in_conflict & evidence.released.is_released))
    was_in_one_place = (released.groupby("copy_group")[["split", "folder"]].transform("nunique") == 1).all(axis=1)
    decisions = evidence.decisions
    can_be_freed = in_conflict & ~is_released_in_another_split(evidence)
    keeps = decisions[(decisions.decision == "keep") & can_be_freed[decisions.index]].sort_values("decided")
    freed = pd.concat([released[was_in_one_place], where_filed(keeps.index.to_numpy())])
    is_in_last_split = freed.split == freed.groupby("copy_group").split.transform("last")
    in_conflict[freed.index[is_in_last_split]] = False
    return in_conflict


def is_unlike_its_subject(evidence: Evidence) -> np.ndarray:
    """Return which train ears score as a stranger's.

    Test ears never fail, since cleaning by a recogniser makes a test unrealistically easy. Nor does a released ear
    that has passed before, since the scores shift with every new photo.
    """
    if not evidence.rules.identity:
        return np.zeros(len(evidence.ears), bool)
    return ear_scores.is_stranger(evidence.ears) & evidence.is_in_train_split & ~evidence.released.passed_identity


def is_of_a_person_in_another_split(evidence: Evidence) -> np.ndarray:
    return evidence.for_each_ear(evidence.is_held_back)


class Rule(NamedTuple):
    reason: str  # as the tables store it; `REASONS` explains each
    fails: Callable[[Evidence], np.ndarray]
    yields_to_a_reviewer: bool = True  # whether keeping an ear in review lifts it
    applies_to_a_rebuild: bool = False  # the others were applied before the release was written


# In the order in which they are applied. A dropped ear's `reason` is that of the first rule that it fails.
RULES = (
    Rule("excluded", is_excluded, yields_to_a_reviewer=False, applies_to_a_rebuild=True),
    Rule("review", is_rejected_by_a_reviewer, yields_to_a_reviewer=False, applies_to_a_rebuild=True),
    Rule("ear_score", has_low_ear_score),
    Rule("size", is_too_small),
    Rule("mask", has_too_little_mask),
    Rule("ratio", has_unlikely_ratio),
    Rule("quality", has_low_quality),
    Rule("yaw", is_too_frontal),
    Rule("owner", is_on_another_head),
    Rule("other_split", is_released_in_another_split, yields_to_a_reviewer=False, applies_to_a_rebuild=True),
    Rule("duplicate", is_in_a_worse_copy),
    Rule("conflict", is_in_conflict, yields_to_a_reviewer=False),  # it weighs the reviewers' decisions itself
    Rule("identity", is_unlike_its_subject),
    Rule("same_person", is_of_a_person_in_another_split, yields_to_a_reviewer=False),
)
