"""Work out which subjects and photos a line of the exclusion list names.

People write these lines in many ways: `ann`, `ann/1.jpg`, `ann,1` (photo 1 of ann), `ann, bob # asked in May`, or a
whole path. A line is tried as one name first, and then split at each separator. Erasing the wrong photos and missing a
request are both serious, so a line that is only partly understood is refused.

Names are matched in their loose form (see `loose_name`), since a spreadsheet may have turned `007` into `7`.
"""

import csv
import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from curate.errors import InputError
from curate.files.names import loose_name
from curate.files.video import file_of, is_photo_or_video
from curate.runs.removal import Removal, without_extension
from curate.sources.layouts import split_named

_SEPARATORS = ",;\t|"
_COMMENT = re.compile(r"""(^|[\s,;|])["']?#.*""")
_MAX_LINE_CHARACTERS = 100_000
_NO_ROWS = np.zeros(0, np.intp)


class _Reading(NamedTuple):
    """What a line means if it is split into cells in one way."""

    removals: list[Removal]
    unknown: list[str]  # the cells that name nothing


class Names:
    """An index of subjects and photos by their names, as a person or a spreadsheet may have written them."""

    def __init__(self, photos: pd.DataFrame) -> None:
        """Index `photos`, which has `folder` and `file_img`."""
        self._files = photos.file_img
        self._rows: dict[str, np.ndarray] = photos.groupby("folder").indices
        self._subjects_by_loose_name = defaultdict(list)
        for subject in self._rows:
            self._subjects_by_loose_name[loose_name(subject)].append(subject)
        self._photos_of = cache(self._index_photos)

    def subjects(self, name: str) -> list[str]:
        """Return the subject with exactly this name, or else all whose names match it loosely."""
        return [name] if name in self._rows else self._subjects_by_loose_name.get(loose_name(name), [])

    def rows(self, removals: Iterable[Removal]) -> np.ndarray:
        """Return the row numbers of the photos that these removals name."""
        found = [_NO_ROWS]
        for removal in removals:
            for subject in self.subjects(removal.subject):
                if removal.photo:
                    found.append(np.asarray(self._photos_of(subject).get(loose_name(removal.photo), []), np.intp))
                else:
                    found.append(np.asarray(self._rows[subject], np.intp))
        return np.concatenate(found)

    def has(self, removal: Removal) -> bool:
        """Return whether the removal names any photo."""
        return len(self.rows([removal])) > 0

    def nearest(self, text: str) -> str | None:
        """Return the subject or photo whose name is closest to `text`, as a suggestion; None if none is close."""
        subject, *photo = re.split(r"[/\\,;\t|]", without_comment(text), maxsplit=1)
        if photo and (known := self.subjects(subject)):
            files = self._files.iloc[self._rows[known[0]]]
            found = _closest_name(photo[0], {loose_name(name): name for name in files})
            return found and f"{known[0]}/{found}"
        return _closest_name(subject, {key: subjects[0] for key, subjects in self._subjects_by_loose_name.items()})

    def _index_photos(self, subject: str) -> dict[str, list[int]]:
        """Return the rows of a subject's photos by loose name, with and without the extension; frames also by clip."""
        index = defaultdict(list)
        for row, name in zip(self._rows[subject], self._files.iloc[self._rows[subject]], strict=True):
            for form in {loose_name(name), loose_name(file_of(name)), loose_name(without_extension(name))}:
                index[form].append(row)
        return index


def is_comment(line: str) -> bool:
    """Return whether a line has nothing but a comment and separators."""
    return not without_comment(line).strip(_SEPARATORS + ' "')


def understand(line: str, names: Names, forgiving: bool = False) -> list[Removal]:
    """Return what a line removes; an empty list if it names nothing in `names`.

    Raise `InputError` if the line has two meanings, or if one part of it names something and another does not.
    `forgiving` turns both errors off, for the lines that a run of format 1 has already applied.
    """
    if len(line) > _MAX_LINE_CHARACTERS:
        raise InputError(
            f"a line of the exclusion list is over {_MAX_LINE_CHARACTERS:,} characters; put each name on its own"
        )
    for whole in (line, without_comment(line)):  # a name may hold commas and #
        if removal := _removal_at_path(whole, names):
            return [removal]
    readings = [_read_cells(cells, names, line, forgiving) for cells in _ways_to_split(without_comment(line))]
    # The best reading names something, and has the fewest unknown cells.
    removals, unknown = min(readings, key=lambda reading: (not reading.removals, len(reading.unknown)))
    if removals and unknown and not forgiving:
        nearest = names.nearest(unknown[0])
        advice = f"did you mean {nearest}?" if nearest else "put # before a note, or the name on a line of its own"
        raise InputError(f"in the exclusion {line!r}, {unknown[0]!r} names nothing, so none of it is applied; {advice}")
    return removals


def without_comment(line: str) -> str:
    return _COMMENT.sub("", line).strip()


def _ways_to_split(text: str) -> list[list[str]]:
    """Return the possible lists of a line's cells.

    The line is split at each separator alone, since the others may be part of names, and last at all of them.
    """

    def split(part: str, separator: str) -> list[str]:
        cells = next(csv.reader([part], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in cells if cell.strip()]

    ways = [split(text, separator) for separator in _SEPARATORS]
    finest = [text]
    # A spreadsheet saves the line `ann,bob` as `"ann,bob"`. One round removes the quotes, and a second splits it.
    for separator in 2 * _SEPARATORS:
        finest = [cell for part in finest for cell in split(part, separator)]
    return [*ways, finest]


def _read_cells(cells: list[str], names: Names, line: str, forgiving: bool) -> _Reading:
    """Return what these cells remove, and which of them name nothing.

    Photos that follow a subject narrow the removal to those photos.
    """
    removals: list[Removal] = []
    unknown: list[str] = []
    last_subject = ""
    for cell in cells:
        as_path = _removal_at_path(cell, names)
        as_photo = Removal(last_subject, cell.replace("\\", "/")) if last_subject else None
        if as_path and as_photo and names.has(as_photo) and not forgiving:
            raise InputError(
                f"in the exclusion {line!r}, {cell!r} is a subject and also a photo of {last_subject}; "
                f"write {last_subject}/{cell} for the photo, or put the subject on a line of its own"
            )
        if as_path:
            removals.append(as_path)
            last_subject = "" if as_path.photo else as_path.subject
        elif as_photo and (names.has(as_photo) or is_photo_or_video(cell)):
            if removals and removals[-1] == Removal(last_subject):
                removals.pop()  # the subject was named only to say whose photo this is
            if names.has(as_photo):
                removals.append(as_photo)
            else:
                unknown.append(f"{last_subject}/{cell}")
        else:
            unknown.append(cell)
    return _Reading(removals, unknown)


def _removal_at_path(text: str, names: Names) -> Removal | None:
    """Return the subject or photo at this path, if any.

    The path may start with outer folders and a folder such as `train`. So `data/train/ann` is the subject ann, but
    `stranger/ann` is a photo of an unknown subject, and names nothing.
    """
    for path in (text, text.removeprefix("'")):  # a spreadsheet may put ' before a cell
        parts = [part for part in re.split(r"[/\\]", path) if part]
        for index, part in enumerate(parts):
            is_last_of_several = index > 0 and index == len(parts) - 1
            if is_last_of_several and not split_named(parts[index - 1]):
                break
            if names.has(removal := Removal(part, "/".join(parts[index + 1 :]))):
                return removal
            if not _may_be_an_outer_folder(part, names):
                break
    return None


def _may_be_an_outer_folder(part: str, names: Names) -> bool:
    """Return whether this part of a path may be skipped, as a folder above the subjects.

    A part that holds another name or a comment may not, or only the end of the line would be applied.
    """
    if re.search(f"[{_SEPARATORS}#]", part):
        return False
    return bool(split_named(part)) or not any(names.subjects(word) for word in [part, *part.split()])


def _closest_name(name: str, by_loose_name: dict[str, str]) -> str | None:
    matches = difflib.get_close_matches(loose_name(name), by_loose_name, n=1)
    return by_loose_name[matches[0]] if matches else None
