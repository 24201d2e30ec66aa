"""Give one name and one split to a person who is filed as several subjects.

A person in two splits would leak from training into testing. Subjects that a reviewer has joined take the first of
their names. The person stays in one split, and their subjects in other splits are held back.
A model's guess never holds back a test subject.
"""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from curate.cleaning.identity.lookalikes import OVERWHELMING_SCORE
from curate.curation.components import connected_components

SAME = "same"
DIFFERENT = "different"
_SPLITS = ("train", "val", "test")  # a person who is in several stays in the first


class _Priority(NamedTuple):
    """A subject's claim to stay in their split. Of two priorities, the one that sorts first wins."""

    is_unreleased: bool
    split_index: int  # in `_SPLITS`


def home_splits(photos: pd.DataFrame) -> pd.Series:
    """Return each subject's first split of train, val and test; null for one whose photos are all excluded."""
    split_index = pd.Series(pd.Categorical(photos.split, _SPLITS).codes, photos.index)
    first_index = split_index.mask(photos.excluded.to_numpy(bool)).groupby(photos.folder).min()
    return first_index.map(dict(enumerate(_SPLITS))).astype("str")


def subjects_held_back(
    pairs: pd.DataFrame, homes: pd.Series, undecided_too: bool, released: Collection[str] = ()
) -> list[str]:
    """Return the subjects to drop because they are a person who stays in another split.

    `pairs` has `subject`, `other`, `decision` and `score`, and `homes` comes from `home_splits`. Of subjects that a
    reviewer has joined, a `released` one has priority. With `undecided_too`, a pair with an overwhelming score and no
    decision holds back its train subject, unless that one is released.
    """
    first_names, released = joined_names(pairs), set(released)
    split_indices = {subject: _SPLITS.index(split) for subject, split in homes.dropna().to_dict().items()}

    def person_of(subject: str) -> str:
        return first_names.get(subject, subject)

    priorities: dict[str, _Priority] = {}  # by person: the best of their subjects' priorities
    for subject, split_index in split_indices.items():
        person, priority = person_of(subject), _Priority(subject not in released, split_index)
        priorities[person] = min(priority, priorities.get(person, priority))

    suspected_twins = set()
    if undecided_too:
        is_overwhelming = pd.to_numeric(pairs.score, errors="coerce") >= OVERWHELMING_SCORE
        for pair in pairs[(pairs.decision == "") & is_overwhelming].itertuples():
            people = [person_of(pair.subject), person_of(pair.other)]
            if all(person in priorities for person in people):
                twin, tested = sorted(people, key=lambda person: priorities[person].split_index)
                if priorities[twin].split_index < priorities[tested].split_index and priorities[twin].is_unreleased:
                    suspected_twins.add(twin)

    return sorted(
        subject
        for subject, split_index in split_indices.items()
        if person_of(subject) in suspected_twins or split_index != priorities[person_of(subject)].split_index
    )


def held_back_by_answer(
    pairs: pd.DataFrame, homes: pd.Series, undecided_too: bool, released: Collection[str], line: int
) -> dict[str, list[str]]:
    """Return which of the two subjects in this line of `pairs` are held back under each decision, and under none."""
    two = pairs.loc[line, ["subject", "other"]].tolist()
    first_names = joined_names(pairs)
    people = {first_names.get(subject, subject) for subject in two}
    names = [*people, *(name for name, first in first_names.items() if first in people)]
    pairs = pairs[(pairs.decision == SAME) | pairs.subject.isin(names) | pairs.other.isin(names)]  # the rest is moot
    involved = homes[homes.index.isin([*pairs.subject, *pairs.other])]
    answered = {
        answer: pairs.assign(decision=pairs.decision.mask(pairs.index == line, answer))
        for answer in ("", SAME, DIFFERENT)
    }
    return {
        answer: [subject for subject in subjects_held_back(lines, involved, undecided_too, released) if subject in two]
        for answer, lines in answered.items()
    }


def joined_names(pairs: pd.DataFrame, among: Collection[str] | None = None) -> dict[str, str]:
    """Return the name that each joined subject takes: the alphabetically first of that person's names.

    A subject who keeps their own name is left out. With `among`, only those subjects take a name or give one.
    """
    joined = pairs.loc[pairs.decision == SAME, ["subject", "other"]]
    codes, names = pd.factorize(joined.to_numpy().ravel(), sort=True)
    people = pd.Series(connected_components(len(names), codes[0::2], codes[1::2]), names)
    people = people if among is None else people[people.index.isin(among)]
    first_names = people.index.to_series().groupby(people).transform("first")
    return {name: first for name, first in first_names.items() if name != first}
