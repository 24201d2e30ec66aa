"""Read a run's catalogue and its released places. For a run of format 1 or 2, work them out from what it stored.

Such a run has no catalogue. Its table of photos gives one, and format 2 also kept the content hashes of excluded
photos, in `excluded_pictures.json`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from curate.cleaning.catalogue.relocating import relocated_places
from curate.cleaning.duplicates.groups import picture_numbers
from curate.cleaning.exclusions.exclusion_lines import Names, understand
from curate.curation.components import connected_components
from curate.errors import CurateError
from curate.files.names import loose_name, positions
from curate.runs import catalogue
from curate.runs.catalogue import FINGERPRINT_COLUMNS, Catalogue, Removed
from curate.runs.record import RunRecord
from curate.runs.released import Released
from curate.runs.removal import Removal
from curate.runs.run import IMAGES, Run

_EXCLUDED_IN_FORMAT_2 = "excluded_pictures.json"


def load_catalogue(run: Run) -> Catalogue:
    """Return the run's catalogue. Nothing is written."""
    if run.exists(catalogue.FILE):
        return Catalogue.read(run)
    record, listed = run.record(), _from_the_table(run)
    if record.understood is None:
        return _with_exclusions_of_format_1(listed, record)
    return _with_exclusions_of_format_2(listed, run, record.understood)


def store_catalogue(run: Run, known: Catalogue) -> None:
    """Write the run's catalogue, and delete the file that it replaces."""
    run.write(catalogue.FILE, known.as_bytes())
    if run.exists(_EXCLUDED_IN_FORMAT_2):
        run.fs.rm_file(run.join(_EXCLUDED_IN_FORMAT_2))


def load_released(run: Run, known: Catalogue) -> Released:
    """Return what the run has released. Lines of format 2 get the content of the first photo that had their name."""
    released = Released.read(run)
    lines = released.lines
    if lines.empty or lines.content_hash.notna().any():
        return released
    rows = positions(lines.folder + "/" + lines.file_img, known.photos.folder + "/" + known.photos.file_img)
    lines = lines.assign(content_hash=known.photos.content_hash.reindex(rows).array)
    return replace(released, lines=relocated_places(run, known, lines, {}))


def photo_keys(photos: pd.DataFrame) -> pd.Series:
    """Return a text for each photo that only photos with the same name and content share."""
    return photos.folder + "/" + photos.file_img + "/" + photos.content_hash.fillna("")


def numbered_pictures(photos: pd.DataFrame) -> np.ndarray:
    """Return a number under `len(photos)` for each photo, which those of one `copy_group` or content share."""
    rows = np.arange(len(photos))
    _, first_of_group, groups = np.unique(picture_numbers(photos), return_index=True, return_inverse=True)
    first_of_content = positions(photos.content_hash, photos.content_hash)
    linked = np.append(first_of_group[groups], np.where(first_of_content < 0, rows, first_of_content))
    is_link = linked != np.tile(rows, 2)
    return connected_components(len(photos), np.tile(rows, 2)[is_link], linked[is_link]).astype(np.int64)


def _from_the_table(run: Run) -> Catalogue:
    """Return a catalogue of the photos in the run's table. Without a readable table it is empty."""
    try:
        photos = run.frame(IMAGES, ["folder", "file_img", *FINGERPRINT_COLUMNS, "copy_group", "excluded"])
    except CurateError:
        return Catalogue.empty()
    is_excluded = photos.excluded.fillna(False).astype(bool)
    is_person = is_excluded.groupby(photos.folder).transform("all")
    removals = np.select([is_person, is_excluded], [Removed.PERSON.value, Removed.PICTURE.value], Removed.NO.value)
    photos = photos.assign(subject=photos.folder, picture=numbered_pictures(photos), is_present=True, removal=removals)
    return Catalogue(photos[Catalogue.empty().photos.columns])


def _with_exclusions_of_format_2(listed: Catalogue, run: Run, understood: Mapping[str, Sequence[Removal]]) -> Catalogue:
    """Return the catalogue with each picture that was excluded entered under the name by which it was excluded."""
    stored = json.loads(run.read(_EXCLUDED_IN_FORMAT_2)) if run.exists(_EXCLUDED_IN_FORMAT_2) else []
    as_typed = {removal.loosely: removal for removals in understood.values() for removal in removals}
    causes = [
        (as_typed[loose], subject, content_hash)
        for names, subject, content_hash in stored
        if (loose := Removal(*map(loose_name, names))) in as_typed
    ]
    return _with_excluded(listed, causes)


def _with_exclusions_of_format_1(listed: Catalogue, record: RunRecord) -> Catalogue:
    """Return the catalogue with each excluded photo that no line names today entered under a line on its subject."""
    names, photos = Names(listed.photos), listed.photos
    removals = [removal for line in record.exclusions for removal in understand(line, names, forgiving=True)]
    unexplained = set(np.flatnonzero(listed.is_removed)) - set(names.rows(removals))
    causes = [
        (removal, photos.folder[row], photos.content_hash[row])
        for removal in (removals if unexplained else ())
        for row in unexplained.intersection(names.rows([Removal(removal.subject)]))
    ]
    return _with_excluded(listed, causes)


def _with_excluded(listed: Catalogue, causes: Sequence[tuple[Removal, str, str]]) -> Catalogue:
    """Return the catalogue with a photo added for each removal, subject and content hash."""
    rows = [
        {
            "folder": subject if loose_name(subject) == loose_name(removal.subject) else removal.subject,
            "file_img": removal.photo,
            "content_hash": content_hash,
            "subject": subject,
            "removal": (Removed.PICTURE if removal.photo else Removed.PERSON).value,
        }
        for removal, subject, content_hash in causes
    ]
    if not rows:
        return listed
    photos = pd.DataFrame(rows)
    return listed.with_absent(photos.assign(picture=listed.pictures_of(photos.content_hash)))
