"""Turn measured photos into the rows of a shard."""

import hashlib
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from curate.curation import masks
from curate.files.location import printable
from curate.files.pixels import to_png
from curate.inference.measure import MeasuredEar, MeasuredPhoto
from curate.runs.schema import SHARD


def as_table(photos: Iterable[MeasuredPhoto]) -> pa.Table:
    """Return a row for each ear, with its photo's columns. A photo without an ear gets one row with only those."""
    rows = []
    for photo in photos:
        shared = _photo_columns(photo)
        rows += [dict(**shared, **_ear_columns(ear, photo)) for ear in photo.findings.ears] or [shared]
    return pa.Table.from_pylist(rows, SHARD)


def _photo_columns(photo: MeasuredPhoto) -> dict[str, Any]:
    file, decoded = photo.file, photo.decoded
    return {
        "split": file.split if decoded else file.place.split,
        "folder": file.place.folder,
        "file_img": file.place.file_img,
        "path": printable(file.path),
        "session": file.session,
        "status": photo.status,
        "detections": len(photo.findings.ears),
        "faces": photo.findings.faces,
        "bytes": max(file.size, 0),
        "content_hash": photo.content_hash,
        "photo_height": decoded and decoded.height,
        "photo_width": decoded and decoded.width,
        "perceptual_hash": decoded and decoded.perceptual_hash,
        "thumbnail": decoded and decoded.thumbnail,
        "erased": False,
    }


def _ear_columns(ear: MeasuredEar, photo: MeasuredPhoto) -> dict[str, Any]:
    found, decoded = ear.found, photo.decoded
    assert decoded is not None
    name = "/".join(map(str, (*photo.file.place, *found.box)))
    return {
        # The letter keeps a spreadsheet from reading the id as a number.
        "ear_id": "e" + hashlib.blake2b(name.encode(), digest_size=8).hexdigest(),
        **ear.columns(),
        "mask": None if found.mask is None else masks.encode(found.mask, found.box, decoded.height, decoded.width),
        "crop": to_png(ear.with_margin),
    }
