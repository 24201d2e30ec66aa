"""Folders in which many people's photos lie side by side."""

import itertools
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from curate.errors import InputError
from curate.files.text import read_text
from curate.files.video import is_photo_or_video
from curate.sources.layouts import SPLIT_WORDS, WHOLE_FOLDER, PhotoName, split_named
from curate.sources.tree import Tree

_LABEL_SUFFIXES = (".txt", ".csv", ".tsv")
_MAX_LABEL_FILES = 20  # if there are more, they are notes on single photos
_MAX_LABEL_LINES = 5000
_NOT_PEOPLE = {"left", "right", "l", "r", *SPLIT_WORDS}
Fetch = Callable[[Collection[str]], Iterator[tuple[str, bytes]]]


@dataclass(frozen=True)
class PatternLayout:
    """A layout in which a pattern finds the subject in a photo's name or, if it has a slash, in the photo's path."""

    pattern: re.Pattern[str]

    @classmethod
    def of(cls, pattern: str) -> Self:
        try:
            return cls(re.compile(pattern))
        except re.error as error:
            raise InputError(f"--subject-pattern is not a regular expression: {error}") from error

    def __call__(self, parts: Sequence[str]) -> PhotoName | None:
        path = "/".join(parts)
        if parts[-1] == WHOLE_FOLDER:  # a folder that cannot be listed counts as one subject
            return PhotoName(None, parts[-2], WHOLE_FOLDER)
        subject = self._subject_in(path if self._is_for_paths else parts[-1])
        if not subject or re.search(r"[/\\]", subject):
            if is_photo_or_video(path):
                raise InputError(f"--subject-pattern finds no subject in {path}; mend the pattern, or move that away")
            return None
        split = next(filter(None, map(split_named, parts[:-1])), None)
        return PhotoName(split, subject, path)

    @property
    def _is_for_paths(self) -> bool:
        return "/" in self.pattern.pattern.replace("[^/]", "")  # `[^/]` matches anything but a slash

    def _subject_in(self, text: str) -> str:
        """Return what the group `subject` matches, or else the first group, or else the whole pattern."""
        group: str | int = 1 if self.pattern.groups else 0
        if "subject" in self.pattern.groupindex:
            group = "subject"
        match = self.pattern.search(text)
        return (match[group] or "").strip() if match else ""


def check_is_not_labelled(tree: Tree, top: str, fetch: Fetch) -> None:
    """Refuse a single folder of photos if a text file nearby divides them among people, as CelebA's does."""
    folders = [posixpath.join(top, name) for name in itertools.islice(tree.picture_folders(top), 2)]
    photo_folders = [*folders, top] if tree.loose_photos(top) else folders
    if len(photo_folders) != 1:
        return
    photos = {posixpath.splitext(name)[0].lower() for name in tree.loose_photos(photo_folders[0])}
    nearby = sorted(
        {"", top, *photo_folders, *(posixpath.join(top, name) for name in tree.folders(top)), *tree.folders("")}
    )
    lists = [
        posixpath.join(folder, name)
        for folder in nearby
        for name in tree.files(folder)
        if name.lower().endswith(_LABEL_SUFFIXES) and posixpath.splitext(name)[0].lower() not in photos
    ]
    for path, data in fetch(lists[:_MAX_LABEL_FILES]):
        if _groups_photos(data, photos):
            raise InputError(
                f"all the photos would count as one person's, but {path} seems to label them; give --root a manifest, "
                "a CSV file with the columns path and subject, or move that file away if they are one person's"
            )


def _groups_photos(data: bytes, photos: set[str]) -> bool:
    """Return whether a text file lists these photos with a column that looks like subject labels.

    Such a column has several different values, but fewer than there are photos.
    """
    try:
        lines = read_text(data, "").lower().splitlines()[:_MAX_LABEL_LINES]
    except InputError:
        return False
    rows = [re.split(r"[\s,;|\"]+", line.strip()) for line in lines]
    named = [row for row in rows if any(_names_a_photo(cell, photos) for cell in row)]
    labels = (set(column) - _NOT_PEOPLE - {""} for column in zip(*named, strict=False))
    return any(1 < len(values) < len(named) for values in labels)


def _names_a_photo(cell: str, photos: set[str]) -> bool:
    return posixpath.splitext(re.split(r"[/\\]", cell)[-1])[0] in photos
