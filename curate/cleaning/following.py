"""Enter a build's photos into the catalogue, and carry everything that the run remembers over to their names.

After this step `decisions.csv`, `same_person.csv`, `attributes.csv` and `released.parquet` use today's names and
boxes, so nothing that reads them needs to know of a rename.
"""

import contextlib
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from curate.cleaning.catalogue import loading
from curate.cleaning.catalogue.recognising import nearest_photos, new_subject_names
from curate.cleaning.catalogue.relocating import relocated_places
from curate.cleaning.decisions import decision_file
from curate.cleaning.decisions.relocating import moved_decisions, with_rejections_repeated
from curate.cleaning.duplicates import wide_shots
from curate.cleaning.identity import same_person_file
from curate.curation.components import connected_components
from curate.errors import CurateError
from curate.files.names import positions, renamed
from curate.files.text import counted
from curate.runs import attributes, catalogue, released
from curate.runs.catalogue import FINGERPRINT_COLUMNS, Catalogue, Removed
from curate.runs.run import EARS, IMAGES, Run

log = logging.getLogger(__name__)


def reviewed_in_best_copies(run: Run) -> set[str]:
    """Return the ids of the reviewed ears that are not dropped as copies. Call it before the tables are made anew.

    A reviewer may reject a copy just for being one, which says nothing of the picture's other photos.
    """
    if not run.exists(decision_file.FILE):
        return set()
    try:
        ears = run.frame(EARS, ["ear_id"])
        rows = np.flatnonzero(positions(ears.ear_id, decision_file.read(run).ear_id) >= 0)
        failed = run.rows(EARS, rows, ["failed"]).failed.explode()
    except CurateError:  # the build is about to make a missing or damaged table again
        return set()
    in_copies = failed.index[failed.isin(["duplicate", "conflict"])]
    return set(ears.ear_id[failed.index.difference(in_copies)])


def follow_the_photos(run: Run, of_best_copies: Collection[str] = ()) -> None:
    """Bring the catalogue, and the files that name photos and subjects, up to date with the run's tables.

    `of_best_copies` comes from `reviewed_in_best_copies`. All files are replaced together.
    """
    before = Catalogue.read(run) if run.exists(catalogue.FILE) else Catalogue.empty()
    photos = run.frame(IMAGES, ["folder", "file_img", *FINGERPRINT_COLUMNS, "copy_group"])
    now, new_names = _with_photos(before, photos.assign(is_wide=wide_shots.is_wide_or_earless(run)))
    del photos
    _log_renames(new_names, now)

    files = {} if run.exists(catalogue.FILE) and now.photos.equals(before.photos) else {catalogue.FILE: now.as_bytes()}
    if run.exists(released.FILE):
        earlier = loading.load_released(run, before)
        folds = {new_names.get(name, name): fold for name, fold in earlier.history.folds.items()}
        lines = relocated_places(run, now, earlier.lines, new_names)
        history = earlier.history.model_copy(update={"folds": folds})
        files[released.FILE] = replace(earlier, history=history, lines=lines).as_bytes()
    if new_names and run.exists(same_person_file.FILE):
        files[same_person_file.FILE] = same_person_file.with_new_names(run, before.photos.subject, new_names)
    if new_names and run.exists(attributes.FILE):
        files[attributes.FILE] = attributes.with_new_names(run, new_names)
    with contextlib.ExitStack() as stack:
        if run.exists(decision_file.FILE):
            stack.enter_context(decision_file.lock(run))
            lines = decision_file.read(run)
            new_contents = _new_contents(before, now)
            moved = moved_decisions(run, now, lines, new_contents, of_best_copies)
            moved = with_rejections_repeated(run, now, moved, new_contents)
            if (data := decision_file.as_csv(moved)) != decision_file.as_csv(lines):
                files[decision_file.FILE] = data
        run.write_together(files)


def _with_photos(before: Catalogue, photos: pd.DataFrame) -> tuple[Catalogue, dict[str, str]]:
    """Return the catalogue with a build's photos entered, and the new name of each subject who has been renamed."""
    known = before.photos
    known_rows = positions(loading.photo_keys(photos), loading.photo_keys(known))
    is_present = np.zeros(len(known), bool)
    is_present[known_rows[known_rows >= 0]] = True

    # The build has compared the thumbnails of the photos that have one. The others are recognised by their hashes.
    copied_rows = positions(photos.content_hash, known.content_hash)
    unseen = np.flatnonzero(copied_rows < 0)
    without_thumbnail = np.flatnonzero(~is_present | before.is_removed)
    nearest = nearest_photos(photos.iloc[unseen], known.iloc[without_thumbnail])
    copied_rows[unseen[nearest >= 0]] = without_thumbnail[nearest[nearest >= 0]]
    copied_rows = np.where(known_rows >= 0, known_rows, copied_rows)
    known_pictures, pictures = _picture_numbers(known.picture.to_numpy(), copied_rows, photos)

    known = known.assign(picture=known_pictures, is_present=is_present)
    photos = photos.assign(subject=photos.folder, picture=pictures, is_present=True, removal=Removed.NO.value)
    new_names = new_subject_names(known, photos)
    known["subject"] = renamed(known.subject, new_names).mask(is_present, known.folder)
    added = photos.loc[known_rows < 0, known.columns]
    return Catalogue(pd.concat([known, added], ignore_index=True) if len(added) else known), new_names


def _picture_numbers(
    known_pictures: np.ndarray, copied_rows: np.ndarray, photos: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pictures of the catalogue's photos and of the build's photos, after joining all that are copies.

    `copied_rows` gives the catalogue's photo that each of the build's is a copy of, or -1. A picture keeps its number
    unless it is joined to an older one.
    """
    first_new = known_pictures.max(initial=-1) + 1
    own = loading.numbered_pictures(photos)
    has_copied = copied_rows >= 0
    labels = connected_components(
        first_new + len(photos), first_new + own[has_copied], known_pictures[copied_rows[has_copied]]
    )
    lowest_of_label = np.unique(labels, return_index=True)[1]
    return lowest_of_label[labels[known_pictures]], lowest_of_label[labels[first_new + own]]


def _new_contents(before: Catalogue, now: Catalogue) -> pd.Series:
    """Return the content hashes of the photos that the last build did not find under their present name."""
    was_present = before.photos.is_present.reindex(now.photos.index, fill_value=False)
    return now.photos.content_hash[now.photos.is_present & ~was_present]


def _log_renames(new_names: Mapping[str, str], now: Catalogue) -> None:
    present = set(now.photos.subject[now.photos.is_present].unique())
    if found := [f"{old} is now {new}" for old, new in new_names.items() if new in present]:
        log.info(f"recognised {counted(len(found), 'subject')} under a new name, such as: {found[0]}")
