"""Write and read a release's `fingerprints.parquet`, by which any run can recognise the release's pictures.

With it, a run that is built from nothing keeps the release's splits and removals, even if files have been renamed or
saved again. It has three kinds of row, and only the first is tied to a name:

- The photo of each listed ear, with the `ear_id`.
- Each photo that an earlier version listed and this one does not, with the `split` that it had.
- Each photo that is removed, with its `removal`. The photos of one removed person share a number, `person`.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from curate.cleaning.catalogue.loading import load_catalogue, load_released
from curate.errors import InputError
from curate.exports.contents import RunPart
from curate.files.names import positions
from curate.runs.catalogue import FINGERPRINT, FINGERPRINT_COLUMNS, Catalogue, Removed
from curate.runs.run import EARS, IMAGES, as_parquet

FILE = "fingerprints.parquet"
_FIELDS = pa.schema(
    [("ear_id", pa.string()), ("split", pa.string()), ("removal", pa.string()), ("person", pa.int32()), *FINGERPRINT]
)


def write(parts: Sequence[RunPart], out: Path) -> None:
    """Write the file of a release of these parts into the folder `out`."""
    listed = pd.concat(map(_listed, parts)).sort_values("ear_id")
    of_parts = []
    for number, part in enumerate(parts):
        known = load_catalogue(part.run)
        of_parts += [_released_earlier(part, known), _removed(part, known).assign(part=number)]
    others = pd.concat(of_parts, ignore_index=True).dropna(subset="content_hash")
    # The rows are ordered by content, so that neither their order nor the people's numbers follow any name.
    others = others[positions(others.content_hash, listed.content_hash) < 0].sort_values("content_hash", kind="stable")
    of_people = others[others.removal == Removed.PERSON]
    others["person"] = of_people.groupby(["part", "subject"], sort=False).ngroup()
    others = others.drop_duplicates(["content_hash", "split", "removal", "person"])
    (out / FILE).write_bytes(as_parquet(pd.concat([listed, others]).reindex(columns=_FIELDS.names), _FIELDS))


def read(release: Path) -> pd.DataFrame:
    """Return the rows of a release's file."""
    try:
        return pq.read_table(release / FILE, columns=_FIELDS.names, page_checksum_verification=True).to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{release / FILE} is missing or damaged; get the whole release again") from error


def _listed(part: RunPart) -> pd.DataFrame:
    ears = part.table(["ear_id", "photo"])
    photos = part.run.arrow(IMAGES, FINGERPRINT_COLUMNS).take(ears["photo"])
    return photos.append_column("ear_id", ears["ear_id"]).to_pandas()


def _released_earlier(part: RunPart, known: Catalogue) -> pd.DataFrame:
    """Return the fingerprint and `split` of each photo that the run has released before, unless it is removed."""
    lines = load_released(part.run, known).lines
    lines = lines[positions(lines.ear_id, part.table(["stored_id"]).to_pandas().stored_id) < 0]
    rows = positions(lines.content_hash, known.photos.content_hash)
    photos = known.photos.take(rows[rows >= 0]).assign(split=lines.split[rows >= 0].array)
    return photos.loc[~known.is_removed[photos.index], [*FINGERPRINT_COLUMNS, "split"]]


def _removed(part: RunPart, known: Catalogue) -> pd.DataFrame:
    """Return the fingerprint, `subject` and `removal` of each photo that this run or another one removes."""
    ears = part.run.rows(EARS, part.left_out.index[part.left_out.reason == "excluded"], ["photo"])
    left_out = known.pictures_of(part.run.rows(IMAGES, ears.photo, ["content_hash"]).content_hash)
    photos = known.photos
    removals = photos.removal.mask(~known.is_removed & photos.picture.isin(left_out), Removed.PICTURE.value)
    removals = removals.mask(photos.subject.isin(part.removed_elsewhere), Removed.PERSON.value)
    is_removed = removals.isin([Removed.PICTURE, Removed.PERSON])
    return photos.assign(removal=removals).loc[is_removed, [*FINGERPRINT_COLUMNS, "subject", "removal"]]
