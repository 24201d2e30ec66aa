"""The exclusion list: subjects and photos that must leave a run. It is kept in the run, so it cannot be forgotten."""

import re
from collections.abc import Sequence
from pathlib import Path

from curate.errors import InputError
from curate.files.spreadsheet import read_sheet
from curate.runs.run import Run
from curate.text import read_text

FILE = "exclude.txt"
_SUBJECT_COLUMNS, _PHOTO_COLUMNS = ("folder", "subject"), ("file_img", "photo", "file", "path")


def read(run: Run) -> list[str]:
    return _lines(run.read(FILE), f"{run}/{FILE}") if run.exists(FILE) else []


def read_files(paths: Sequence[Path]) -> list[str]:
    return [line for path in paths for line in _table_lines(path) or _lines(path, str(path))]


def add(run: Run, lines: Sequence[str]) -> None:
    known = set(read(run))
    if new := [line for line in dict.fromkeys(lines) if line not in known]:
        before = read_text(run.read(FILE), FILE).rstrip().splitlines() if run.exists(FILE) else []
        run.write(FILE, "".join(f"{line}\n" for line in [*before, *new]).encode())


def _lines(source: Path | bytes, name: str) -> list[str]:
    lines = [line.strip() for line in read_text(source, name).splitlines()]
    return [line for line in lines if line.strip(" \t,;|") and not re.fullmatch(r"sep=.?", line)]


def _table_lines(path: Path) -> list[str]:
    """A line for each row, if the file is a table whose header says which columns hold the names."""
    try:
        sheet = read_sheet(path, str(path), [(column,) for column in _SUBJECT_COLUMNS])
    except InputError:
        return []
    if len(sheet.cells.columns) == 1:  # then it may as well be a subject called Folder
        return []
    subjects = sheet.text(next(column for column in _SUBJECT_COLUMNS if column in sheet))
    photo_column = next((column for column in _PHOTO_COLUMNS if column in sheet), None)
    if photo_column is None:
        return subjects.tolist()
    photos = sheet.text(photo_column, required=False)
    return (photos if photo_column == "path" else subjects + "/" + photos).where(photos != "", subjects).tolist()
