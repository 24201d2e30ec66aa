"""The exclusion list: subjects and photos that must leave a run. It is kept in the run, so it cannot be forgotten."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from curate.sources.pixels import has_photo_suffix
from curate.sources.spreadsheet import read_text
from curate.store.run import Run

FILE = "exclude.txt"


def read(run: Run) -> list[str]:
    return _entries(read_text(run.read(FILE), f"{run}/{FILE}")) if run.exists(FILE) else []


def read_files(paths: Sequence[Path]) -> list[str]:
    return [entry for path in paths for entry in _entries(read_text(path, str(path)))]


def add(run: Run, entries: Sequence[str]) -> None:
    known = set(read(run))
    new = [entry for entry in dict.fromkeys(entries) if entry not in known]
    if new:
        before = run.read(FILE).rstrip() + b"\n" if run.exists(FILE) else b""
        run.write(FILE, before + "".join(f"{entry}\n" for entry in new).encode())


def readings(entry: str) -> list[str]:
    """What a line may name, likeliest first: as typed, then as a spreadsheet's row of `folder, file_img, note`."""
    found = [entry]
    for separator in ",;\t":
        cells = [cell.strip() for cell in next(csv.reader([entry[:4096]], delimiter=separator)) if cell.strip()]
        if cells and cells != [entry]:
            is_photo = len(cells) > 1 and (has_photo_suffix(cells[1]) or re.fullmatch(r"\d+_\d+", cells[1]))
            found.append("/".join(cells[:2]) if is_photo else cells[0])
    return [*found, re.split(r"\s+#", entry)[0], entry.removeprefix("'")]


def _entries(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip(" \t,;")]
