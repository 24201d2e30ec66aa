"""A CSV file that lists a source's photos: `path`, `subject` and, optionally, `split` and `gender`."""

import itertools
import posixpath
from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd

from curate.errors import InputError
from curate.files.location import NOT_A_FILE, Location
from curate.files.spreadsheet import ColumnNames
from curate.sources import MANIFEST_SUFFIXES
from curate.sources.layouts import PhotoName
from curate.sources.manifest_columns import read_manifest_columns
from curate.sources.walking import File

_PROSE_FILES = ("readme", "licen", "copying", "citation", "terms", "notes")


def is_manifest(name: str) -> bool:
    return name.lower().endswith(MANIFEST_SUFFIXES)


def may_be_a_table(path: str) -> bool:
    """Return whether a file's name suggests a table of labels or a list of pairs."""
    name = posixpath.basename(path).lower()
    return name.endswith((*MANIFEST_SUFFIXES, ".xls", ".xlsx")) and not name.startswith(_PROSE_FILES)


class Manifest:
    """The photos that a manifest lists. Its paths are relative to its own folder, unless they are absolute."""

    def __init__(self, file: Location, columns: ColumnNames | None = None) -> None:
        self._folder = file.parent
        sheet, written_paths, subjects, splits, sessions, self.genders = read_manifest_columns(
            file, columns or ColumnNames()
        )
        if sheet.cells.empty:
            raise InputError(f"{file} lists no photo")
        sheet.refuse("subject", subjects.str.contains(r"[/\\]|^\.\.?$"), "cannot be a folder's name")
        paths = written_paths.map(self._relative_path)
        sheet.refuse("path", paths.duplicated(), "is listed twice")
        self.sessions = dict(zip(paths[sessions != ""], sessions[sessions != ""], strict=True))  # by path
        names = _photo_names(paths, subjects)
        places = map(PhotoName, (split or None for split in splits), subjects, names)
        self._places = dict(zip(paths, places, strict=True))
        if all(found.size < 0 for found in self.files(stamps=False)):
            raise InputError(
                f"none of the photos in {file} exists, such as {self._folder.join(paths.iloc[0])}; "
                "paths lead from the manifest's own folder"
            )

    def files(self, stamps: bool) -> Iterator[File]:
        """Yield the listed files, sorted by folder and name so that the order of the lines does not matter."""
        for folder, paths in itertools.groupby(sorted(self._places, key=posixpath.split), posixpath.dirname):
            try:
                listing = self._folder.listing(folder, stamps)
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                listing = {}
            for path in paths:
                size, stamp = listing.get(posixpath.basename(path)) or NOT_A_FILE
                yield File(path, size, partial(self._folder.read, path), stamp)

    def place(self, parts: Sequence[str]) -> PhotoName:
        """Return the split, subject and name of the photo with these parts of a path."""
        return self._places["/".join(parts)]

    def _relative_path(self, path: str) -> str:
        """Return a listed path or URL relative to the manifest's folder."""
        if "://" in path:
            return posixpath.relpath(path, self._folder.url) if "://" in self._folder.url else path
        return posixpath.relpath(path, self._folder.path) if posixpath.isabs(path) else posixpath.normpath(path)


def _photo_names(paths: pd.Series, subjects: pd.Series) -> pd.Series:
    """Return each photo's name, which releases carry.

    It is the file's name, with as few of its folders as are needed to tell it from the subject's other photos.
    """
    names = paths.str.replace(r"^.*/", "", regex=True)
    for depth in itertools.count(2):
        clashes = pd.concat([subjects, names], axis=1).duplicated(keep=False)
        if not clashes.any():
            break
        names[clashes] = paths[clashes].str.split("/").str[-depth:].str.join("/")
    return names
