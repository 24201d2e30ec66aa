"""Write an export as a few contact sheets of crops, for a paper's figures.

The sheets show people's ears, so they are never part of a release.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from curate.curation.columns import ALIGNMENT
from curate.curation.geometry import resize
from curate.curation.seeded import seeded_hashes
from curate.exports import contents
from curate.exports.contents import RunPart
from curate.files.pixels import to_png
from curate.files.spreadsheet import as_csv
from curate.inference.quality import QUALITY_BANDS
from curate.runs.ear_crops import ear_pixels

_ROWS = 6
_COLUMNS = 14
_CELL_HEIGHT_PIXELS = 160
_CELL_WIDTH_PIXELS = 104
_GAP_PIXELS = 4
_MAX_CANDIDATE_EARS = 50_000
_EAR_COLUMNS = [
    "ear_id",
    "stored_id",
    "run",
    "shard",
    "subject",
    "side",
    "quality",
    "x",
    "y",
    "height",
    "width",
    *ALIGNMENT,
]


def write_sheets(parts: Sequence[RunPart], out: Path, final: bool, aligned: bool) -> pd.Series:
    """Write the sheets as PNG files, and return the ids of the ears on them, each once.

    `sheets.csv` says which ear is where, so that the figures which show a removed person can be found.
    """
    ears = contents.frame(parts, _EAR_COLUMNS, final)
    ears = ears[ears.subject.isin(_sample_subjects(ears))]
    ears = ears.assign(seeded_hash=seeded_hashes(ears.ear_id, parts[0].record.rules.seed)).sort_values("seeded_hash")
    cells = pd.concat([row.assign(column=range(len(row))) for row in _rows(ears)] or [ears], ignore_index=True)
    for name, own in cells.groupby("sheet") if len(cells) else ():
        (out / f"{name}.png").write_bytes(to_png(_sheet(parts, own, aligned)))
    listed = cells.reindex(columns=["sheet", "row", "column", "ear_id", "subject", "side", "quality"])
    (out / "sheets.csv").write_bytes(as_csv(listed))
    return cells.ear_id.drop_duplicates()


def _sample_subjects(ears: pd.DataFrame) -> pd.Index:
    """Return a random sample of the subjects, which ends once they have `_MAX_CANDIDATE_EARS` ears together."""
    counts = ears.subject.value_counts().sort_index()
    counts = counts.iloc[np.argsort(seeded_hashes(counts.index, 0))]
    return counts.index[counts.cumsum() - counts < _MAX_CANDIDATE_EARS]


def _rows(ears: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield the ears of each row of the sheets, with their `sheet` and `row`.

    The sheet "ears" has random ears. The sheet "subjects" has a row for each of a few subjects. The sheet "quality" has
    a row for each band of quality, the best first.
    """
    across_subjects = ears.iloc[np.argsort(ears.groupby("subject").cumcount(), kind="stable")]
    for row in range(_ROWS):
        yield across_subjects[row * _COLUMNS : (row + 1) * _COLUMNS].assign(sheet="ears", row=row)
    sizes = ears.subject.value_counts(sort=False).clip(upper=_COLUMNS)
    for row, subject in enumerate(sizes.sort_values(ascending=False, kind="stable").index[:_ROWS]):
        yield ears[ears.subject == subject][:_COLUMNS].sort_values("side").assign(sheet="subjects", row=row)
    bands = np.digitize(across_subjects.quality, QUALITY_BANDS[1:-1])
    for row, band in enumerate(np.unique(bands[across_subjects.quality.notna()])[::-1]):
        yield across_subjects[bands == band][:_COLUMNS].assign(sheet="quality", row=row)


def _sheet(parts: Sequence[RunPart], cells: pd.DataFrame, aligned: bool) -> np.ndarray:
    """Return the RGB image of one sheet, with each crop centred in its cell."""
    height, width = _CELL_HEIGHT_PIXELS, _CELL_WIDTH_PIXELS
    page = np.full(((cells.row.max() + 1) * height, (cells.column.max() + 1) * width, 3), 255, np.uint8)
    for part in parts:
        for ear, png in part.crops_of(cells[cells.run == part.name]):
            crop = ear_pixels(ear, png, aligned)
            scale = min((height - _GAP_PIXELS) / crop.shape[0], (width - _GAP_PIXELS) / crop.shape[1])
            tile = resize(crop, *(max(1, int(side * scale)) for side in crop.shape[:2]))
            top = ear.row * height + (height - tile.shape[0]) // 2
            left = ear.column * width + (width - tile.shape[1]) // 2
            page[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return page
