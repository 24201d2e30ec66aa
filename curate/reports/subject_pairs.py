"""What a person needs to see, to say whether two subjects are one person."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from curate.curation import vectors
from curate.curation.columns import ALIGNMENT
from curate.reports import pictures
from curate.reports.tiles import as_tile
from curate.runs import attributes, shards
from curate.runs.ear_crops import ear_pixels
from curate.runs.run import EARS, IMAGES, Run

CANDIDATE_EARS = 24  # of a subject's best, among which the two most alike are sought
SCALE = (
    "Two strangers reach a score of 4 about once in 10,000 pairs, and each further point is ten times rarer. "
    "A listed pair is still a guess."
)
_PHOTOS_SHOWN = 3


class UprightEar(NamedTuple):
    tile: str  # a data URL
    side: str
    embedding: np.ndarray  # of unit length; zeros if there is none


class Portrait(NamedTuple):
    """A subject, as a page shows them."""

    name: str
    facts: str  # their split or dataset, and their attributes
    photos: Sequence[str]  # data URLs
    ears: Sequence[UprightEar]  # the best first


class ShownPair(NamedTuple):
    one: Portrait
    other: Portrait
    score: str  # empty for a pair that a person has added
    outcomes: Mapping[str, str]  # what each answer will do, by the answer

    @property
    def most_alike(self) -> tuple[UprightEar, UprightEar] | None:
        """The two most alike ears of one side, one from each subject; None if they have no side in common."""
        pairs = [(one, other) for one in self.one.ears for other in self.other.ears if one.side == other.side]
        return max(pairs, key=lambda pair: pair[0].embedding @ pair[1].embedding, default=None)


def unrejected(ears: pd.DataFrame) -> pd.DataFrame:
    """Return the ears that are kept, or would be if their subject were not held back."""
    return ears[ears.kept | (ears.reason == "same_person")]


def portraits(run: Run, subjects: Sequence[str], ears: pd.DataFrame) -> dict[str, Portrait]:
    """Return the portraits of these subjects, from their best `ears`.

    `ears` are rows of the ears table, with `folder`, `quality` and `identity_score`.
    """
    if not subjects:
        return {}
    own = ears.loc[ears.folder.isin(subjects), ["folder", "quality", "identity_score"]]
    own = own.assign(fits=~(own.identity_score < 0)).sort_values(["fits", "quality"], ascending=False)
    best_rows = own.groupby("folder").head(CANDIDATE_EARS).index
    columns = ["ear_id", "shard", "folder", "photo", "split", "side", "x", "y", "height", "width", *ALIGNMENT]
    best = run.rows(EARS, best_rows, columns).loc[best_rows]
    upright = _upright_ears(run, best)
    with_photo = best.drop_duplicates("photo").groupby("folder").head(_PHOTOS_SHOWN)
    thumbnails = pictures.thumbnails(run, with_photo.photo)
    stated_of = attributes.with_genders(run, run.frame(IMAGES, ["folder", "gender"]))

    def portrait(subject: str) -> Portrait:
        rows, photos = best[best.folder == subject], with_photo.photo[with_photo.folder == subject]
        stated = stated_of.loc[subject].dropna().to_dict() if subject in stated_of.index else {}
        facts = [*(f"{split} split" for split in rows.split.unique()), *described(stated)]
        return Portrait(
            subject,
            ", ".join(facts),
            [thumbnails[photo].url for photo in photos if photo in thumbnails],
            [upright[row] for row in rows.index if row in upright],
        )

    return {subject: portrait(subject) for subject in subjects}


def described(stated: Mapping[str, object]) -> list[str]:
    """Return a subject's attributes in words."""
    return [f"{name}: {value}" for name, value in stated.items()]


def outcomes(held_back: Mapping[str, Sequence[str]]) -> dict[str, str]:
    """Return in words what each answer about two subjects of a run will do, given whom each holds back."""

    def effect(answer: str) -> str:
        return (
            f"the ears of {' and '.join(held_back[answer])} are dropped"
            if held_back[answer]
            else "both keep their ears"
        )

    same = f"{effect('same')}, so that the person is in one split" if held_back["same"] else "they become one subject"
    return {"Same": same, "Different": effect("different"), "Undecided": effect("")}


def _upright_ears(run: Run, ears: pd.DataFrame) -> dict[int, UprightEar]:
    """Return these rows of the ears table as upright ears, except the erased ones."""
    packed: dict[str, bytes | None] = {}
    for name in ears.shard.unique():
        stored = shards.read(run, name, ["ear_id", "embedding"])
        packed |= zip(stored["ear_id"].to_pylist(), stored["embedding"].to_pylist(), strict=True)
    return {
        ear.Index: UprightEar(
            as_tile(ear_pixels(ear, png, aligned=True)),
            ear.side,
            vectors.unit(np.frombuffer(packed[ear.ear_id] or bytes(vectors.WIDTH), np.int8)),
        )
        for ear, png in shards.crops(run, ears)
        if png
    }
