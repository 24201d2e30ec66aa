"""The `metadata.csv` of an imagefolder export, which gives its crops the sides, photos and axes of their run."""

from pathlib import Path
from urllib.parse import unquote

import pandas as pd

from curate.curation.columns import ALIGNMENT, SIDES
from curate.files.spreadsheet import read_sheet

FILE = "metadata.csv"
MEASURES = ["x", "y", "height", "width", *ALIGNMENT]
UNKNOWN = "unknown"
SESSION_PREFIX = "session:"  # so that no loader takes a session for a number or a date
_HEADER_BYTES = 4096


def with_metadata(crops: pd.DataFrame) -> pd.DataFrame:
    """Return the crops with the columns that an export's `metadata.csv` adds, if there is one.

    The folders still give each crop's subject, so a crop that a user has moved or deleted counts as they left it.
    """
    folders = {Path(path).parent.parent for path in crops.file}
    files = [folder / FILE for folder in sorted(folders) if _is_ours(folder / FILE)]
    if not files:
        return crops
    known = pd.concat(map(_read, files)).drop_duplicates("ear_id").set_index("ear_id")
    known = known.reindex([Path(path).stem for path in crops.file]).set_axis(crops.index)
    filled = {name: crops[name].fillna(known[name]) for name in ("side", "gender", "ethnicity", "session")}
    return crops.assign(**filled, subject=crops.subject.map(unquote), photo=known.photo.fillna(crops.photo)).join(
        known[[*MEASURES, "aligner", "is_upright"]]
    )


def _is_ours(path: Path) -> bool:
    """Return whether earcurate wrote this file. Other datasets have a file of the same name with other columns."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"aligner" in file.read(_HEADER_BYTES).replace(b"\0", b"").lower()


def _read(path: Path) -> pd.DataFrame:
    sheet = read_sheet(path, str(path), [("ear_id", "side", "photo", "aligner", "aligned", *MEASURES)])
    texts = {name: sheet.text(name) for name in ("ear_id", "photo", "gender", "ethnicity", "session") if name in sheet}
    return (
        pd.DataFrame(texts | {name: sheet.numbers(name) for name in MEASURES})
        .assign(
            side=sheet.choice("side", SIDES).replace("", None),
            aligner=sheet.text("aligner").str.removeprefix("sha256:"),
            is_upright=sheet.text("aligned").str.lower().isin(["true", "1"]),
        )
        .reindex(
            columns=["ear_id", "photo", "gender", "ethnicity", "session", "side", "aligner", "is_upright", *MEASURES]
        )
        .replace({name: {UNKNOWN: None} for name in ("gender", "ethnicity", "session")})
    )
