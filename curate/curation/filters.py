"""From measurements to verdicts: each rule says which ears fail it, and the first failure is the reason."""

import numpy as np
import pandas as pd

from curate.curation import duplicates, ownership
from curate.curation.columns import REASONS
from curate.curation.settings import Rules

DOUBTFUL_SIDE = 0.9
BORDERLINE = 0.15  # of the ear score, either side of its threshold
_DOUBT_REACH = 0.2  # of the ear score from its threshold, at which no doubt is left
_FLAGGED_DOUBT = 0.9
NO_DECISIONS = pd.DataFrame(columns=["decision", "side"], index=pd.Index([], dtype=int))


def verdicts(
    ears: pd.DataFrame, photos: pd.DataFrame, rules: Rules, standing: pd.DataFrame, as_released: bool = False
) -> pd.DataFrame:
    """Every verdict column but `selected`. `standing` holds reviewers' decisions, by ear row.

    With `as_released`, the ears come from a release, whose filters have been applied already.
    """
    photo = ears.photo.to_numpy()
    failures, owner_doubtful = ({}, np.zeros(len(ears), bool)) if as_released else _automatic(ears, photos, rules)
    keep, reject, reviewed = (np.zeros(len(ears), bool) for _ in range(3))
    keep[standing.index[standing.decision == "keep"]] = True
    reject[standing.index[standing.decision == "reject"]] = True
    reviewed[standing.index] = True
    failures = {name: failed & ~keep for name, failed in failures.items()}
    if not as_released:
        failures["conflict"] = _in_conflict(photo, photos, standing)
    failures |= {"excluded": photos.excluded.to_numpy(bool)[photo], "review": reject}
    names = [name for name in REASONS if name in failures]
    codes = np.select([failures[name] for name in names], range(len(names)), -1)
    left = (ears.model_side == "left").to_numpy().copy()
    corrected = standing.side.dropna()
    left[corrected.index] = corrected == "left"

    reasons = pd.Categorical.from_codes(codes, names)
    conflicting = reasons == "conflict"
    doubt = _doubt(ears, rules, failures, kept=codes < 0, flagged=owner_doubtful | conflicting)
    doubt *= ~reviewed | conflicting
    return pd.DataFrame(
        {
            "side": pd.Categorical.from_codes(left.astype(np.int8), ["right", "left"]),
            "kept": codes < 0,
            "reason": reasons,
            "reviewed": reviewed,
            "owner_doubtful": owner_doubtful,
            "doubt": doubt.round(3),
        }
    )


def _doubt(
    ears: pd.DataFrame, rules: Rules, failures: dict[str, np.ndarray], kept: np.ndarray, flagged: np.ndarray
) -> np.ndarray:
    """From 0 to 1: how much a person's look could change."""
    near_threshold = 1 - np.abs(ears.ear_nonear.to_numpy() - rules.min_ear_score) / _DOUBT_REACH
    for name in failures.keys() & {"size", "mask", "ratio"}:  # then the score does not decide
        near_threshold[failures[name]] /= 2
    unsure_side = np.where(kept, 2 * (1 - ears.side_score.to_numpy()), 0)
    return np.maximum.reduce([near_threshold, unsure_side, _FLAGGED_DOUBT * flagged]).clip(0, 1)


def _in_conflict(photo: np.ndarray, photos: pd.DataFrame, standing: pd.DataFrame) -> np.ndarray:
    """The ears of a picture that is filed under two subjects or splits: it has a wrong label, or leaks.

    A reviewer frees an ear by keeping it. If they keep copies in two splits, only the split kept last is freed.
    """
    conflict = photos.copy_elsewhere.to_numpy(bool)[photo]
    kept = standing[(standing.decision == "keep") & conflict[standing.index]]
    if len(kept):
        rows = kept.sort_values("decided").index
        copies = photos[["copy_group", "split"]].take(photo[rows]).set_axis(rows)
        conflict[rows[copies.split == copies.groupby("copy_group").split.transform("last")]] = False
    return conflict


def _automatic(ears: pd.DataFrame, photos: pd.DataFrame, rules: Rules) -> tuple[dict[str, np.ndarray], np.ndarray]:
    failures = {
        "ear_score": (ears.ear_nonear < rules.min_ear_score).to_numpy(),
        "size": (np.minimum(ears.height, ears.width) < rules.min_size).to_numpy(),
        "mask": (ears.mask_per < rules.min_mask).to_numpy(),
        "ratio": ~ears.ratio.between(rules.min_ratio, rules.max_ratio).to_numpy(),
    }
    stranger, doubtful = np.zeros(len(ears), bool), np.zeros(len(ears), bool)
    if rules.ownership:
        real = ~failures["ear_score"]  # an ear too small to keep still shows where the subject is
        columns = ["photo", "x", "y", "x2", "y2", "model_side", "side_score"]
        stranger[real], doubtful[real] = ownership.judge(ears.loc[real, columns], photos)
    failures["owner"] = stranger
    if rules.duplicates:
        usable = np.bincount(ears.photo, ~np.logical_or.reduce(list(failures.values())), len(photos))
        failures["duplicate"] = duplicates.worse_copies(photos, usable)[ears.photo]
    return failures, doubtful
