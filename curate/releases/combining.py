"""Combine several runs into one export, with each person under one name and in one split, and each picture once.

Runs that were built separately may share people and photos. If they were simply joined, one person could be in both the
train and the test split. This module finds what the runs share, and decides which run's ears stay. It changes no run.
The result is a *part* for each run: a `RunPart`, which says which of the run's ears are left out of the export and
which of its subjects are renamed.

A *subject* is a name in one run, and a *person* is the human behind one or more subjects. In the same way, a *photo* is
a file in one run, and a *picture* is what all copies of that photo show.
"""

import itertools
import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from curate.cleaning import splits
from curate.cleaning.catalogue.loading import load_catalogue, load_released
from curate.cleaning.decisions import decision_file
from curate.cleaning.duplicates.wide_shots import is_wide_or_earless
from curate.cleaning.opening import open_run
from curate.curation.components import connected_components
from curate.ear_sets import resolving
from curate.errors import InputError
from curate.exports.contents import RunPart
from curate.files.names import positions, renamed
from curate.files.text import counted
from curate.releases.shared_pictures import picture_numbers
from curate.runs.catalogue import FINGERPRINT_COLUMNS, MIN_SHARED_PICTURES, Catalogue, Removed
from curate.runs.run import EARS, IMAGES

log = logging.getLogger(__name__)

_SPLIT_ORDER = {"train": 0, "val": 1, "test": 2}  # a person who is in several splits stays in the first
_PHOTO_COLUMNS = [
    *("folder", "file_img", "split", "path", "shard", "faces", "detections"),
    *(*FINGERPRINT_COLUMNS, "excluded", "released_elsewhere"),
]
_REASONS_IN_WORDS = {
    "excluded": "on another run's exclusion list",
    "same_person": "of a person who is in another split",
    "other_split": "in a picture that has been released in another split",
    "duplicate": "in a picture that another run gives",
}


def open_parts(specs: Sequence[str]) -> list[RunPart]:
    """Open the runs that the user named, each as PATH or NAME=PATH, and return a part for each.

    Each part gets a different name, by default that of its run's folder. If there is only one part, its name is empty.
    """
    parts: list[RunPart] = []
    for name, where in map(resolving.name_and_place, specs):
        run = open_run(where)
        if any(run.url == part.run.url for part in parts):
            raise InputError(f"{run} is given twice")
        wanted = name or re.sub(r"[^A-Za-z0-9_.-]+", "-", run.name).strip("_.-") or "run"
        free = _free_name(wanted, {part.name for part in parts})
        parts.append(RunPart(run, run.decided(), free if len(specs) > 1 else ""))
    return parts


def combine(parts: list[RunPart]) -> list[RunPart]:
    """Return the parts with their left-out ears, renamed subjects and clashing ear ids filled in.

    Where runs disagree, what has been released before wins. Next the train split wins, and then the run that is named
    first. But if only a name says that two subjects are one person, the test split wins, since a guess
    removes no test subject.
    """
    if len(parts) == 1:
        return parts
    photos = pd.concat(
        [_photos_to_compare(part).assign(part=number) for number, part in enumerate(parts)], ignore_index=True
    )
    photos["picture"] = picture_numbers(parts, photos)
    by_id = photos.person.mask(photos.identity.str.startswith("name/"), photos.part.astype("str") + photos.person)
    without_names = _people_joined_by_pictures(photos.assign(person=pd.factorize(by_id)[0]))
    photos["person"] = _people_joined_by_pictures(photos.assign(person=pd.factorize(photos.person)[0]))
    photos["is_a_guess"] = pd.Series(without_names).groupby(photos.person).transform("nunique") > 1
    photos["is_removed_person"] = photos.person.isin(photos.person[photos.removal == Removed.PERSON])
    photos["name"] = _export_names(parts, photos[photos.subject != ""])
    left_out = _photos_left_out(parts, photos)

    combined = []
    taken_ids = pd.Series([], dtype="str")
    for number, part in enumerate(parts):
        ears = part.run.frame(EARS, ["ear_id", "photo", "kept"]).query("kept")
        lost = ears.join(left_out[left_out.part == number].set_index("photo"), on="photo", how="inner")
        for reason, count in lost.reason.value_counts().items():
            log.info(f"{part.name}: left out {counted(count, 'ear')} {_REASONS_IN_WORDS[reason]}")

        ear_ids = ears.ear_id.drop(lost.index)
        clashing = tuple(ear_ids[positions(ear_ids, taken_ids) >= 0])
        taken_ids = pd.concat([taken_ids, ear_ids])

        own = photos[(photos.part == number) & (photos.photo >= 0)]
        to_rename = own.drop_duplicates("subject").query("subject != name")
        combined.append(
            replace(
                part,
                left_out=lost[["reason", "instead"]],
                renamed=dict(zip(to_rename.subject, to_rename["name"], strict=True)),
                clashing=clashing,
                removed_elsewhere=tuple(own.folder[own.is_removed_person].unique()),
                copies_elsewhere=_copies_elsewhere(photos, number),
            )
        )
    return combined


def _free_name(wanted: str, taken: set[str]) -> str:
    """Return the first of `wanted`, `wanted-2`, `wanted-3` and so on that is not taken."""
    numbered = (f"{wanted}-{number}" for number in itertools.count(2))
    return next(name for name in itertools.chain([wanted], numbered) if name not in taken)


def _photos_to_compare(part: RunPart) -> pd.DataFrame:
    """Return the run's photos that matter to the other runs, each with its `subject` and `person`.

    They include photos that are gone or erased, whose `photo` is -1. An exclusion, a rejection and a released split
    hold for a picture's copies in other runs, even after its own run has lost it.
    """
    known = load_catalogue(part.run)
    released = load_released(part.run, known)
    released_splits = splits.released_pictures(released, known).drop_duplicates("picture").set_index("picture").split
    ears = part.run.frame(EARS, ["ear_id", "folder", "photo", "kept", "same_as", "reason"])
    joined = ears.dropna(subset="same_as").drop_duplicates("folder").set_index("folder").same_as.to_dict()

    photos = part.run.frame(IMAGES, _PHOTO_COLUMNS).reset_index(names="photo")
    photos = photos.assign(
        subject=photos.folder,
        own_picture=known.pictures_of(photos.content_hash),
        removal=Removed.NO.value,
        is_wide=is_wide_or_earless(part.run),
        has_a_kept_ear=photos.photo.isin(ears.photo[ears.kept]),
        has_a_rejection=photos.photo.isin(ears.photo[ears.reason == "review"]),
        is_listed=photos.photo.isin(ears.photo[ears.kept & released.marks(ears).is_released]),
    )
    is_released = photos.own_picture.isin(released_splits.index) & ~photos.released_elsewhere
    is_joined = photos.folder.isin([*joined, *joined.values()]) & (photos.detections > 0)
    matters = photos.has_a_kept_ear | photos.has_a_rejection | is_released | is_joined
    photos = photos.assign(is_released=is_released)[matters & ~photos.excluded]

    photos = pd.concat([photos, _remembered_photos(part, known, released_splits)], ignore_index=True)
    photos["subject"] = renamed(photos.subject, joined)
    return resolving.with_people(photos, resolving.origin_of(part.record))


def _remembered_photos(part: RunPart, known: Catalogue, released_splits: pd.Series) -> pd.DataFrame:
    """Return the photos of a run's catalogue that are removed, or are gone after a release or a rejection."""
    photos, decisions = known.photos, decision_file.read(part.run)
    last = decisions[decisions.decision != ""].drop_duplicates("ear_id", keep="last")
    has_a_rejection = positions(photos.perceptual_hash, last.perceptual_hash[last.decision == "reject"]) >= 0
    is_released = photos.picture.isin(released_splits.index)
    is_gone = ~photos.picture.isin(photos.picture[photos.is_present])
    photos = photos.assign(
        photo=-1,
        own_picture=photos.picture,
        split=released_splits.reindex(photos.picture).array,
        has_a_kept_ear=False,
        has_a_rejection=has_a_rejection & is_gone,
        is_listed=False,
        is_released=is_released,
    )[known.is_removed | (~photos.is_present & (is_released | has_a_rejection))]
    # Another run may know a removed person by an earlier name, unless that name is now someone else's.
    has_a_free_name = ~photos.folder.isin(known.photos.subject.unique()) & (photos.removal == Removed.PERSON)
    under_earlier_names = photos[has_a_free_name].assign(subject=photos.folder[has_a_free_name])
    return pd.concat([photos, under_earlier_names]).drop(columns=["picture", "is_present"])


def _copies_elsewhere(photos: pd.DataFrame, number: int) -> pd.DataFrame:
    """Return the other parts' copies of the photos of part `number`; see `RunPart.copies_elsewhere`."""
    stored = photos[photos.photo >= 0].dropna(subset="picture")
    own = stored[stored.part == number].drop_duplicates("picture").set_index("picture").content_hash.rename("copy_of")
    return stored[stored.part != number].join(own, on="picture", how="inner")[[*FINGERPRINT_COLUMNS, "copy_of"]]


def _people_joined_by_pictures(photos: pd.DataFrame) -> np.ndarray:
    """Return each photo's person number, after joining the people of different runs who share pictures.

    Two subjects are joined if they share `MIN_SHARED_PICTURES`, or if they have the same name and share one picture.
    The same name alone is not enough, because a name such as 007 means nothing outside its run.
    """
    copies = photos[photos.subject != ""].dropna(subset="picture").drop_duplicates(["picture", "part", "person"])
    pairs = copies.merge(copies, on="picture").query("part_x < part_y")
    shared = pairs.groupby(["person_x", "person_y"]).picture.transform("nunique")
    links = pairs[(shared >= MIN_SHARED_PICTURES) | (pairs.subject_x == pairs.subject_y)]
    people = photos.person.to_numpy()
    joined = connected_components(people.max(initial=0) + 1, links.person_x.to_numpy(), links.person_y.to_numpy())
    return joined[people]


def _export_names(parts: list[RunPart], photos: pd.DataFrame) -> pd.Series:
    """Return the name that each photo's person has in the export.

    A person takes their subject name from the first run that has them. People who have been released before are named
    first, so they keep their names. If another person has the name already, the run's name is added: "Ann (run-2)".
    """
    names: dict[int, str] = {}
    taken: set[str] = set()  # in lower case, as some file systems compare them
    people = photos.assign(is_new=~photos.is_released).sort_values("is_new", kind="stable").drop_duplicates("person")
    for (_, number), first_photos in people.groupby(["is_new", "part"]):
        own = set(first_photos.subject.str.casefold())
        for person, subject in zip(first_photos.person, first_photos.subject, strict=True):
            is_taken = subject.casefold() in taken
            names[person] = _free_name(f"{subject} ({parts[number].name})", taken | own) if is_taken else subject
        taken = {name.casefold() for name in names.values()}
    return photos.person.map(names).astype("str")


def _photos_left_out(parts: list[RunPart], photos: pd.DataFrame) -> pd.DataFrame:
    """Return the photos whose ears are left out of the export.

    The columns are `part`, `photo`, the `reason`, and the subject or photo that the export has `instead`.
    """
    # An exclusion in one run holds for the same person or picture in every run.
    is_removed = photos.is_removed_person | (photos.removal == Removed.PICTURE)
    is_excluded = is_removed | photos.picture.isin(photos.picture[is_removed].dropna())

    # Rank the other photos, so that the first of a person or of a picture is the one that wins.
    prefixes = {number: f"{part.name}: " for number, part in enumerate(parts)}
    split_order = photos.split.map(_SPLIT_ORDER).astype(float)
    ranked = photos.assign(
        is_new=~photos.is_released,
        is_unlisted=~photos.is_listed,
        order=split_order.mask(photos.is_a_guess, -split_order),
        instead=(photos.part.map(prefixes).astype("str") + photos.folder).where(photos.photo >= 0, ""),
    )
    ranked = ranked[~is_excluded].sort_values(["is_new", "is_unlisted", "order", "part"], kind="stable")

    # A person who is in several runs stays only in the split of their first photo.
    by_person = ranked[ranked.has_a_kept_ear | (ranked.is_released & (ranked.subject != ""))].groupby("person")
    first_photo = by_person[["split", "instead"]].transform("first").reindex(ranked.index)
    is_in_several_runs = by_person.part.transform("nunique").reindex(ranked.index) > 1
    is_in_other_split = (ranked.split != first_photo.split) & is_in_several_runs

    # A picture stays in the split in which it has been released.
    copies = ranked.dropna(subset="picture")
    released_split = copies.split.where(copies.is_released).groupby(copies.picture).transform("first")
    has_moved = released_split.notna() & (released_split != copies.split) & ~is_in_other_split[copies.index]

    # One run gives each picture. A copy with a rejected ear wins, so that the ear cannot return through another run.
    copies = copies[copies.has_a_rejection | (copies.has_a_kept_ear & ~has_moved & ~is_in_other_split[copies.index])]
    copies = copies.sort_values("has_a_rejection", ascending=False, kind="stable")
    best_copy = copies.groupby("picture")[["part", "instead", "file_img"]].transform("first")
    replacement = best_copy[best_copy.part != copies.part]
    replacement_names = (replacement.instead + "/" + replacement.file_img).where(replacement.instead != "", "")

    by_reason = [
        photos[is_excluded].assign(reason="excluded", instead=""),
        ranked[is_in_other_split].assign(reason="same_person", instead=first_photo.instead[is_in_other_split]),
        ranked.loc[has_moved.index[has_moved]].assign(reason="other_split", instead=""),
        copies.loc[replacement.index].assign(reason="duplicate", instead=replacement_names),
    ]
    left_out = pd.concat([table[["part", "photo", "reason", "instead"]] for table in by_reason])
    return left_out.drop_duplicates(["part", "photo"])
