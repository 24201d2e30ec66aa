"""Work out which people and pictures an exclusion list removes.

The lines are looked up in the run's catalogue, which also has the photos that are gone. So a line goes on removing the
same pictures and people after their files are renamed, saved again or deleted.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from curate.cleaning.exclusions.exclusion_lines import Names
from curate.runs.catalogue import MIN_SHARED_PICTURES, Catalogue, Removed
from curate.runs.removal import Removal


class Cause(NamedTuple):
    """Why a person or a picture is removed."""

    line: str  # of the exclusion list
    why: str  # how the line reaches them, in words


_NAMED = "the line names it"
_COPY = "it is a copy of a removed picture"


@dataclass(frozen=True)
class Removals:
    """The people and pictures that are removed, each with the cause."""

    before: Catalogue  # with the removals that were last applied
    understood: Mapping[str, Sequence[Removal]]  # what each line of the list names
    people: dict[str, Cause]  # by subject
    pictures: dict[int, Cause]  # by picture number; those of the removed people are among them

    @classmethod
    def find(cls, catalogue: Catalogue, understood: Mapping[str, Sequence[Removal]], joined: Mapping[str, str]) -> Self:
        """Return what the lines remove. `joined` maps each subject that a reviewer has joined to another to that one.

        A mere look-alike of a removed person is not removed.
        """
        photos = catalogue.photos
        people: dict[str, Cause] = {}
        pictures: dict[int, Cause] = {}
        for line, removal, rows in _named_rows(catalogue, understood):
            if removal.photo:
                for picture in photos.picture.take(rows):
                    pictures.setdefault(picture, Cause(line, _NAMED))
            else:
                for subject in photos.subject.take(rows).unique():
                    people.setdefault(subject, Cause(line, _NAMED))
        while more := _joined_by_a_reviewer(people, joined) or _with_the_same_pictures(people, photos):
            people |= more
        own = photos.loc[photos.subject.isin(list(people)), ["picture", "subject"]]
        of_people = {picture: people[subject]._replace(why=_COPY) for picture, subject in own.itertuples(index=False)}
        return cls(catalogue, understood, people, of_people | pictures)

    @cached_property
    def catalogue(self) -> Catalogue:
        """The catalogue with these removals entered."""
        photos = self.before.photos
        removals = photos.removal.mask(self.before.is_removed, Removed.LIFTED.value)
        removals = removals.mask(photos.picture.isin(list(self.pictures)), Removed.PICTURE.value)
        removals = removals.mask(photos.subject.isin(list(self.people)), Removed.PERSON.value)
        return Catalogue(photos.assign(removal=removals))

    @property
    def newly_removed(self) -> pd.DataFrame:
        """The rows of the catalogue that were not removed before, each with the `line` and `why` of its cause."""
        photos = self.catalogue.photos[self.catalogue.is_removed & ~self.before.is_removed]
        causes = [
            self.people.get(subject) or self.pictures[picture]
            for subject, picture in zip(photos.subject, photos.picture, strict=True)
        ]
        return photos.join(pd.DataFrame(causes, photos.index, list(Cause._fields), dtype="str"))

    def covers(self, photos: pd.DataFrame) -> np.ndarray:
        """Return which photos are removed. `photos` has `folder`, `file_img` and `content_hash`.

        They need not be in the catalogue, as those in the shards of an unfinished build are not.
        """
        if not self.understood:
            return np.zeros(len(photos), bool)
        subjects = photos.folder.unique()
        is_removed = photos.folder.isin([subject for subject in subjects if subject in self.people]).to_numpy().copy()
        is_removed |= self._removed_contents.get_indexer(photos.content_hash) >= 0
        named = [removal for subject in subjects for removal in self._removals_by_subject.get(subject, ())]
        is_removed[Names(photos).rows(named)] = True
        return is_removed

    @cached_property
    def _removed_contents(self) -> pd.Index:
        contents = self.catalogue.photos.content_hash[self.catalogue.is_removed]
        return pd.Index(contents.dropna().unique(), dtype=object)

    @cached_property
    def _removals_by_subject(self) -> dict[str, list[Removal]]:
        by_subject = defaultdict(list)
        for removal in (removal for removals in self.understood.values() for removal in removals):
            by_subject[removal.subject].append(removal)
        return by_subject


def _named_rows(
    catalogue: Catalogue, understood: Mapping[str, Sequence[Removal]]
) -> Iterator[tuple[str, Removal, np.ndarray]]:
    """Yield each line with each of its removals, and the rows of the catalogue that the removal names.

    A name may have passed from one subject or photo to another. It means whoever has it now, and whoever has been
    removed under it. Only if there is nobody of either kind does it mean those who had it earlier.
    """
    if not understood:
        return
    names = Names(catalogue.photos)
    is_present = catalogue.photos.is_present.to_numpy()
    for_a_photo = is_present | catalogue.is_removed
    for_a_subject = is_present | (catalogue.photos.removal == Removed.PERSON).to_numpy()
    for line, removals in understood.items():
        for removal in removals:
            rows = names.rows([removal])
            is_preferred = (for_a_photo if removal.photo else for_a_subject)[rows]
            yield line, removal, rows[is_preferred] if is_preferred.any() else rows


def _joined_by_a_reviewer(people: Mapping[str, Cause], joined: Mapping[str, str]) -> dict[str, Cause]:
    """Return the other subjects whom a reviewer has found to be one of these people."""
    removed = {joined.get(subject, subject): subject for subject in people}
    return {
        subject: people[removed[person]]._replace(why=f"a reviewer has said that it is {removed[person]}")
        for subject in sorted({*joined, *joined.values()} - people.keys())
        if (person := joined.get(subject, subject)) in removed
    }


def _with_the_same_pictures(people: Mapping[str, Cause], photos: pd.DataFrame) -> dict[str, Cause]:
    """Return the other subjects whose folder is a copy of that of one of these people.

    They share at least `MIN_SHARED_PICTURES`, and those are most of the subject's. A subject who was removed before
    stays removed when they gain photos.
    """
    if not people:
        return {}
    is_own = photos.subject.isin(list(people))
    own = photos.loc[is_own, ["picture", "subject"]].drop_duplicates().rename(columns={"subject": "person"})
    copies = photos.loc[~is_own & photos.picture.isin(own.picture), ["picture", "subject"]].drop_duplicates()
    shared = copies.merge(own).groupby(["subject", "person"]).size()
    shared = shared[shared >= MIN_SHARED_PICTURES]
    candidates = photos[photos.subject.isin(shared.index.unique("subject"))]
    sizes = candidates.groupby("subject").picture.nunique()
    removed_before = set(candidates.subject[candidates.removal == Removed.PERSON])
    return {
        subject: people[person]._replace(why=f"it holds the pictures of {person}")
        for (subject, person), count in shared.items()
        if 2 * count > sizes[subject] or subject in removed_before
    }
