"""From a measured photo to its rows in a shard."""

import hashlib
from typing import Any

from curate.curation import crops, masks
from curate.files.location import printable
from curate.inference.measure import MeasuredEar, MeasuredPhoto

Row = dict[str, Any]  # by the names of `schema.SHARD`


def rows_of(photo: MeasuredPhoto) -> list[Row]:
    """A row for each ear, with its photo's columns; one row without an ear if there is none."""
    shared = _photo_columns(photo)
    return [dict(**shared, **_ear_columns(ear, photo)) for ear in photo.ears] or [shared]


def _photo_columns(photo: MeasuredPhoto) -> Row:
    file, decoded = photo.file, photo.decoded
    released_split = file.released[-1].get("split") if file.released and decoded else None
    return {
        "split": released_split or file.place.split,
        "folder": file.place.folder,
        "file_img": file.place.file_img,
        "path": printable(file.path),
        "status": photo.status,
        "detections": len(photo.ears),
        "bytes": max(file.size, 0),
        "content_hash": photo.content_hash,
        "photo_height": decoded and decoded.height,
        "photo_width": decoded and decoded.width,
        "perceptual_hash": decoded and decoded.perceptual_hash,
        "thumbnail": decoded and decoded.thumbnail,
        "erased": False,
    }


def _ear_columns(ear: MeasuredEar, photo: MeasuredPhoto) -> Row:
    found, decoded = ear.found, photo.decoded
    assert decoded is not None
    name = "/".join(map(str, (*photo.file.place, *found.box)))
    return {
        # The letter keeps a spreadsheet from reading the id as a number.
        "ear_id": "e" + hashlib.blake2b(name.encode(), digest_size=8).hexdigest(),
        **ear.columns(),
        "mask": None if found.mask is None else masks.encode(found.mask, found.box, decoded.height, decoded.width),
        "crop": crops.to_png(ear.with_margin),
    }
