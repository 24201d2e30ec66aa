"""Read exclusion lists, and add to the run's own list, `exclude.txt`.

A user's list is plain text, or a table with a column of subjects. Both become lines of text. The run keeps a copy of
every line, so that a later build cannot forget an exclusion.
"""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from curate.cleaning.exclusions.exclusion_lines import is_comment
from curate.errors import InputError
from curate.files.spreadsheet import Sheet, read_sheet
from curate.files.text import read_text
from curate.runs.run import Run

log = logging.getLogger(__name__)

FILE = "exclude.txt"
_SUBJECT_COLUMNS = ("folder", "subject")
_PHOTO_COLUMN = re.compile(r"file_img|(photo|file|image|picture|img)_?(name)?|path")
_NOTE_COLUMN = re.compile(r"reasons?|notes?|comments?|date|time|asked.*|requested.*")


def read(run: Run) -> list[str]:
    """Return the lines of the run's own list."""
    return _lines(read_text(run.read(FILE), f"{run}/{FILE}")) if run.exists(FILE) else []


def read_files(paths: Sequence[Path]) -> list[str]:
    """Return the lines of these lists of a user's, with each row of a table as one line."""
    lines_by_file = {path: _lines_of_file(path) for path in paths}
    for path, lines in lines_by_file.items():
        if all(is_comment(line) or line.lower() in _SUBJECT_COLUMNS for line in lines):
            log.warning(f"{path} names no subject and no photo, so it removes nothing")
    return [line for lines in lines_by_file.values() for line in lines]


def add(run: Run, lines: Sequence[str]) -> None:
    """Append to the run's list those of the lines that it does not have yet."""
    known = set(read(run))
    if new := [line for line in dict.fromkeys(lines) if line not in known]:
        before = read_text(run.read(FILE), FILE).rstrip().splitlines() if run.exists(FILE) else []
        run.write(FILE, "".join(f"{line}\n" for line in [*before, *new]).encode())


def _lines(text: str) -> list[str]:
    """Return the stripped lines of a text, without empty rows and Excel's `sep=` line."""
    lines = [line.strip() for line in text.splitlines()]
    return [line for line in lines if line.strip(" \t,;|") and not re.fullmatch(r"sep=.?", line)]


def _lines_of_file(path: Path) -> list[str]:
    """Return the lines of one list.

    If a header names a column of subjects, the file is a table. It gives any lines above the header, and one line for
    each row.
    """
    text = read_text(path, str(path))
    try:
        sheet = read_sheet(path, str(path), [(column,) for column in _SUBJECT_COLUMNS])
    except InputError:
        return _lines(text)
    if len(sheet.cells.columns) == 1:  # then it may as well be a subject called Folder
        return _lines(text)
    above_header = "\n".join(text.splitlines()[: sheet.header_line - 1])
    return _lines(above_header) + _rows_as_lines(sheet).tolist()


def _rows_as_lines(sheet: Sheet) -> pd.Series:
    """Return each row of a table as a line of the list: `subject/photo` if it names a photo, else the subject."""
    subject_column = next(column for column in _SUBJECT_COLUMNS if column in sheet)
    subjects = _cells(sheet, subject_column)
    if photo_column := next((column for column in sheet.cells if _PHOTO_COLUMN.fullmatch(column)), None):
        photos = _cells(sheet, photo_column, required=False).str.replace("\\", "/")
        is_whole_path = [f"/{subject}/" in f"/{photo}" for subject, photo in zip(subjects, photos, strict=True)]
        return photos.where(is_whole_path, subjects + "/" + photos).str.removesuffix("/")
    # Any other column may name photos too. Left on the line, it narrows the removal or has the line refused.
    lines = subjects
    for column in sheet.cells:
        if column != subject_column and not _NOTE_COLUMN.fullmatch(column):
            lines = (lines + "|" + _cells(sheet, column, required=False)).str.removesuffix("|")
    return lines


def _cells(sheet: Sheet, column: str, required: bool = True) -> pd.Series:
    """Return a column as text. A cell of several lines is refused, since it may be one name or several."""
    cells = sheet.text(column, required)
    has_line_break = np.array([len(cell.splitlines()) > 1 for cell in cells], bool)
    sheet.refuse(column, has_line_break, "has a line break; give each name a row of its own")
    return cells
