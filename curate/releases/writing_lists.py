"""Write a release's lists of ears: `automatic/SPLIT.csv` and `final/SPLIT.csv`.

The automatic lists hold every ear that passed the rules, and the final lists repeat those that were selected. An ear's
*place* is `final` if it is in both, and otherwise `automatic`. The ears come from *parts*, one for each run in the
release.

A release is identified by the digest of these files, so the same ears must always give the same bytes. The rows are
therefore sorted. They are written in batches, since a list may have millions.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from curate.curation.columns import BOX
from curate.exports import contents
from curate.exports.contents import RunPart
from curate.files.spreadsheet import guard, unguard
from curate.releases.reading_lists import FLAGS
from curate.runs.released import Place
from curate.runs.run import BATCH_ROWS, IMAGES
from curate.runs.schema import EARS, RELEASE_COLUMNS, VIEW_COLUMNS

# The columns that describe an ear's photo, each with its name in the run's table of photos.
_PHOTO_COLUMNS = {"copy_elsewhere": "copy_elsewhere", "photo_width": "width", "photo_height": "height"}
# The columns whose text comes from the user. `guard` keeps a spreadsheet from running such text as a formula.
_USER_TEXT_COLUMNS = ("folder", "file_img", "same_as", "session")
_SORT_COLUMNS = ["run", "folder", "file_img", "num_object", "split"]


def released_ears(parts: Sequence[RunPart]) -> pd.DataFrame:
    """Return the ears of all parts as one sorted table, with the lists' columns, `run`, `subject` and `place`."""
    table = pa.concat_tables(map(_ears_of_part, parts))
    order = pc.sort_indices(table, [(name, "ascending") for name in _SORT_COLUMNS])
    columns = dict(zip(table.column_names, table.columns, strict=True))
    del table  # so that each column is freed as its sorted copy is made
    ears = pd.DataFrame({name: columns.pop(name).take(order).to_pandas() for name in list(columns)}, copy=False)
    automatic = pd.Series(Place.AUTOMATIC.value, ears.index, dtype="str")
    ears["place"] = automatic.mask(ears.pop("selected"), Place.FINAL.value)
    return ears


def list_columns(parts: Sequence[RunPart]) -> list[str]:
    """Return the columns of the lists of a release of these parts.

    Runs that were built before there was a yaw keep their shorter lists, and so the digests of their versions.
    """
    has_yaws = any(part.table(["yaw"]).drop_null().num_rows for part in parts)
    columns = [name for name in RELEASE_COLUMNS if has_yaws or name not in VIEW_COLUMNS]
    return [*columns, "run"] if len(parts) > 1 else columns


def write_lists(parts: Sequence[RunPart], ears: pd.DataFrame, out: Path) -> list[str]:
    """Write a list for each place and split, and return the paths, inside `out`, of those that are not empty."""
    splits = sorted({split for part in parts for split in part.run.frame(IMAGES, ["split"]).split.unique()})
    columns = list_columns(parts)
    places = [Place.AUTOMATIC, Place.FINAL] if contents.has_final(parts) else [Place.AUTOMATIC]
    paths = []
    for place in places:
        (out / place).mkdir()
        for split in splits:
            is_listed = ears.split == split
            if place == Place.FINAL:
                is_listed &= ears.place == Place.FINAL
            path = f"{place}/{split}.csv"
            _write_csv(ears, np.flatnonzero(is_listed), columns, out / path)
            if is_listed.any():
                paths.append(path)
    return paths


def read_as_written(path: Path) -> pd.DataFrame:
    """Return the ears of a list that is exactly as `write_lists` wrote it.

    Such a list needs none of the checks of `reading_lists.read_list`, which take minutes for millions of ears.
    """
    texts = dict.fromkeys([*_USER_TEXT_COLUMNS, "ear_id", "split", "side", "run"], pa.string())
    numbers = {field.name: pa.float64() for field in EARS if pa.types.is_floating(field.type)}
    integers = dict.fromkeys(["num_object", *BOX], pa.int32())
    options = csv.ConvertOptions(column_types=texts | numbers | integers | dict.fromkeys(FLAGS, pa.bool_()))
    table = csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=options)
    ears = table.to_pandas(self_destruct=True, split_blocks=True).rename(columns={"side": "model_side"})
    ears = ears.assign(session=ears.get("session", ""), yaw=ears.get("yaw", np.nan))
    return ears.assign(run=ears.get("run", ""), **{name: unguard(ears[name]) for name in _USER_TEXT_COLUMNS})


def _ears_of_part(part: RunPart) -> pa.Table:
    """Return one part's ears, with the columns of their photos added."""
    stored = [column for column in RELEASE_COLUMNS if column not in _PHOTO_COLUMNS]
    table = part.table([*stored, "photo", "selected", "subject", "run"])
    photos = part.run.arrow(IMAGES, list(_PHOTO_COLUMNS.values()))
    for name, column in _PHOTO_COLUMNS.items():
        table = table.append_column(name, photos[column].take(table["photo"]))
    return table.drop_columns("photo")


def _write_csv(ears: pd.DataFrame, rows: np.ndarray, columns: list[str], path: Path) -> None:
    """Write these rows and columns of `ears` as a CSV file, a batch at a time."""
    with path.open("wb") as file:
        file.write(",".join(columns).encode() + b"\n")
        for start in range(0, len(rows), BATCH_ROWS):
            batch = ears.take(rows[start : start + BATCH_ROWS])[columns].round({"ratio": 4, "mask_per": 4})
            batch = batch.assign(**{name: guard(batch[name]) for name in _USER_TEXT_COLUMNS if name in columns})
            csv.write_csv(
                pa.Table.from_pandas(batch, preserve_index=False), file, csv.WriteOptions(include_header=False)
            )
