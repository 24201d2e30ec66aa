"""The columns that a manifest has, whether it lists photos for a build or crops for `train` and `verify`."""

import logging
import posixpath
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import pandas as pd

from curate.errors import InputError
from curate.files.location import Location
from curate.files.names import loose_name
from curate.files.pixels import SUFFIXES
from curate.files.spreadsheet import ColumnNames, Sheet, read_sheet
from curate.files.video import is_photo_or_video
from curate.sources import subject_attributes
from curate.sources.layouts import SPLIT_WORDS

log = logging.getLogger(__name__)


class ManifestColumns(NamedTuple):
    """A manifest's parsed columns. Each series has an entry for each line of `sheet`."""

    sheet: Sheet  # for any other column
    paths: pd.Series  # from the manifest's folder, or absolute; with forward slashes
    subjects: pd.Series
    splits: pd.Series  # train, val, test, or empty text
    sessions: pd.Series  # or empty text
    attributes: pd.DataFrame  # by subject: `gender` and `ethnicity`, if the manifest gives them


class _FolderNames(NamedTuple):
    """What one folder holds."""

    files: set[str]
    photos: dict[str, list[str]]  # by the loose name without the ending
    folders: dict[str, list[str]]  # by the loose name


def read_manifest_columns(file: Location, columns: ColumnNames, needs_subjects: bool = True) -> ManifestColumns:
    """Read a manifest. Unless it `needs_subjects`, a line without a subject is its own subject, named by its path."""
    headers = [("path", "subject") if needs_subjects else ("path",)]
    sheet = read_sheet(file.read(""), str(file), headers, columns=columns)
    paths = sheet.text("path").str.replace("\\", "/")
    subjects = sheet.text("subject", required=needs_subjects) if "subject" in sheet else paths
    subjects = subjects.where(subjects != "", paths)
    sessions = sheet.text("session", required=False) if "session" in sheet else pd.Series("", paths.index, dtype="str")
    attributes = subject_attributes.from_sheet(sheet, subjects, ["gender", "sex", "ethnicity"], any_case=True)
    return ManifestColumns(sheet, _completed(paths, subjects, file), subjects, _splits(sheet), sessions, attributes)


def _completed(paths: pd.Series, subjects: pd.Series, manifest: Location) -> pd.Series:
    """Return the paths, with the subject's folder and the file's ending added where the manifest leaves them out."""
    top = manifest.parent
    names_in = cache(lambda folder: _folder_names(top, folder))

    def completed(path: str, subject: str) -> str:
        parent, name = posixpath.split(path)
        own_folders = names_in("").folders.get(loose_name(subject), [])
        own_folders = [subject] if subject in own_folders else own_folders
        for folders in ([parent], [posixpath.join(folder, parent) for folder in own_folders]):
            fitting = [posixpath.join(folder, file) for folder in folders for file in _fitting(name, names_in(folder))]
            if len(fitting) > 1:
                raise InputError(f"{manifest}: {path} may be {fitting[0]} or {fitting[1]}; write its whole path")
            if fitting:
                return fitting[0]
        return path if is_photo_or_video(path) and not own_folders else posixpath.join(subject, path)  # it is missing

    is_short = ~(paths.str.contains("/", regex=False) & paths.str.lower().str.endswith(tuple(SUFFIXES)))
    whole = pd.Series(map(completed, paths[is_short], subjects[is_short]), paths.index[is_short], dtype="str")
    return paths.mask(is_short, whole)


def _fitting(name: str, names: _FolderNames) -> list[str]:
    """Return the file of this name, or else the photos that have it without their ending."""
    return [name] if name in names.files else names.photos.get(loose_name(name), [])


def _folder_names(top: Location, folder: str) -> _FolderNames:
    names = _FolderNames(set(), defaultdict(list), defaultdict(list))
    try:
        listing = top.listing(folder, stamps=False)
    except OSError:  # its photos will count as missing
        return names
    for name, file in sorted(listing.items()):
        if file is None:
            names.folders[loose_name(name)].append(name)
            continue
        names.files.add(name)
        if is_photo_or_video(name):
            names.photos[loose_name(posixpath.splitext(name)[0])].append(name)
    return names


def _splits(sheet: Sheet) -> pd.Series:
    """Return each line's split, or empty text.

    A column `split` that names no split at all means something else, such as a fold, and is ignored.
    """
    if "split" in sheet:
        words = sheet.text("split", required=False).str.lower()
        if (words != "").any() and not words.isin(list(SPLIT_WORDS)).any():
            log.warning(f"{sheet.name}: the column split is not read, since it holds no train, val or test")
            return pd.Series("", sheet.cells.index, dtype="str")
    return sheet.choice("split", SPLIT_WORDS)
