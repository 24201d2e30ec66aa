"""Crops listed in a CSV file."""

from pathlib import Path

import pandas as pd

from curate.curation.columns import SIDES
from curate.ear_sets.folders import Listed
from curate.ear_sets.pair_lists import is_lfw_style
from curate.errors import InputError
from curate.files.location import Location
from curate.files.spreadsheet import ColumnNames, Sheet
from curate.files.text import read_text
from curate.sources.manifest_columns import read_manifest_columns

_BOX_COLUMNS = ("x", "y", "w", "h")


def read_manifest(path: Path, labelled: bool, columns: ColumnNames) -> Listed:
    """Yield a row for each line of a manifest. If `labelled`, every line must name a subject."""
    if is_lfw_style(read_text(path, str(path))):
        raise InputError(f"{path} lists pairs; give the folder of the images as the dataset, and this file as --pairs")
    sheet, paths, subjects, splits, sessions, attributes = read_manifest_columns(Location(path), columns, labelled)
    table = pd.DataFrame({"subject": subjects, "split": splits, "session": sessions})
    table["side"] = sheet.choice("side", SIDES)
    table["path"] = [str(path.parent / name) for name in paths]
    table["box"] = _boxes(sheet)
    sheet.refuse("path", table.duplicated(["path", "box"]), "is listed twice")
    table["role"] = sheet.choice("role", {"gallery": "gallery", "probe": "probe"})
    if (table.role != "").any():
        sheet.refuse("role", table.role == "", "is empty, though other lines have one")
    for name, by_subject in attributes.items():
        table[name] = subjects.map(by_subject)
    yield from table.replace("", None).to_dict("records")


def _boxes(sheet: Sheet) -> pd.Series:
    """Return each line's box as the text "x,y,x2,y2", or empty text if the manifest has no boxes."""
    if not all(name in sheet for name in _BOX_COLUMNS):
        return pd.Series("", sheet.cells.index, dtype="str")
    x, y, width, height = map(sheet.numbers, _BOX_COLUMNS)
    for name, length in (("w", width), ("h", height)):
        sheet.refuse(name, length <= 1, "is too small; write boxes in pixels, not as shares of the image")
    corners = [values.round().astype(int).astype("str") for values in (x, y, x + width, y + height)]
    return corners[0].str.cat(corners[1:], sep=",")
