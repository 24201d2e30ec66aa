"""Subject-disjoint splits, and the paper's choice of subjects and ears for the final release."""

import hashlib
from typing import Any, NotRequired

import numpy as np
import pandas as pd
from typing_extensions import TypedDict

from curate.curation.settings import Rules


class Selection(TypedDict):
    """The choice of subjects for the final release."""

    problem: str | None  # why there is none
    eligible_train_subjects: NotRequired[int]
    eligible_test_subjects: NotRequired[int]
    train: NotRequired[list[str]]
    test: NotRequired[list[str]]


def lots(names: Any, seed: int) -> np.ndarray:
    """A number in [0, 1) from each name and the seed, whatever the order and the other names."""
    digests = (hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=6).digest() for name in names)
    return np.array([int.from_bytes(digest) / 2**48 for digest in digests], float)


def assign_splits(photos: pd.DataFrame, rules: Rules) -> pd.Series:
    """The source's split; without one, the split that the subject has elsewhere, or one drawn by lot."""
    missing = photos.source_split.isna()
    if not missing.any():
        return photos.source_split
    codes, folders = pd.factorize(photos.folder)
    drawn = pd.Series(np.where(lots(folders, rules.seed) < rules.test_share, "test", "train"), folders, dtype="str")
    drawn.update(photos[~missing].groupby("folder").source_split.min())
    return photos.source_split.fillna(drawn.take(codes).set_axis(photos.index))


def moved_subjects(before: pd.DataFrame, now: pd.DataFrame) -> pd.DataFrame:
    """`folder` and `split` of each subject that is now in a split in which it was not before."""
    old, new = (table[["folder", "split"]].dropna().drop_duplicates() for table in (before, now))
    known = new[new.folder.isin(old.folder)].merge(old, how="left", indicator=True)
    return known[known["_merge"] == "left_only"]


def select(ears: pd.DataFrame, genders: pd.Series, rules: Rules) -> tuple[np.ndarray, Selection]:
    """Which of these usable ears are in the final release, and a record of the choice."""
    shapes = pd.DataFrame({"size": np.log(ears.height.astype(float) * ears.width) / 2, "ratio": np.log(ears.ratio)})
    in_train, in_test = (ears.split == "train").to_numpy(), (ears.split == "test").to_numpy()
    train = shapes[in_train].groupby(ears.folder[in_train])
    spread = train.std(ddof=0).round(9)[train.size() >= rules.min_train_ears]
    trained = spread.rank().sum(axis=1).sort_values(ascending=False, kind="stable").index[: rules.train_subjects]

    counts = ears.folder[in_test].value_counts()
    eligible = counts.index[(counts >= rules.min_test_ears) & ~counts.index.isin(trained)]
    test = pd.DataFrame({"lot": lots(eligible, rules.seed), "gender": genders.reindex(eligible).fillna("")}, eligible)
    test["turn"] = test.groupby("gender").lot.rank()  # the genders take turns
    tested = test.sort_values(["turn", "lot"]).index[: rules.test_subjects]

    problems = [
        f"{found} of the {wanted} {split} subjects needed have {least} or more kept ears "
        f"(change --min-{split}-ears or --{split}-subjects)"
        for split, found, least, wanted in (
            ("train", len(spread), rules.min_train_ears, rules.train_subjects),
            ("test", len(test), rules.min_test_ears, rules.test_subjects),
        )
        if found < wanted
    ]
    record = Selection(
        problem="; ".join(problems) or None, eligible_train_subjects=len(spread), eligible_test_subjects=len(test)
    )
    if problems:
        return np.zeros(len(ears), bool), record
    selected = in_train & ears.folder.isin(trained).to_numpy()
    rows = np.flatnonzero(in_test & ears.folder.isin(tested).to_numpy())
    draw = (
        pd.Series(lots(ears.ear_id.iloc[rows], rules.seed))
        .groupby(ears.folder.iloc[rows].to_numpy())
        .rank(method="first")
    )
    selected[rows[draw <= rules.test_ears]] = True
    record["train"], record["test"] = sorted(trained), sorted(tested)
    return selected, record
