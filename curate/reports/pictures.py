"""A run's crops and thumbnails as small pictures inside a page."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curate.curation.columns import BOX
from curate.curation.geometry import resize
from curate.reports.tiles import as_tile
from curate.runs import shards
from curate.runs.ear_crops import ear_pixels
from curate.runs.run import EARS, IMAGES, Run

_THUMBNAIL_SIDE_PIXELS = 96


class Picture(NamedTuple):
    """A crop or a thumbnail in the page."""

    url: str
    name: str
    box: tuple[int, ...]  # x, y, x2, y2: an ear's box in its photo, or the whole of a photo


def crops(run: Run, rows: Iterable[int]) -> dict[int, Picture]:
    """Return the picture of each of these rows of the ears table."""
    ears = run.rows(EARS, rows, ["ear_id", "shard", "folder", "file_img", "height", "width", *BOX])
    return {
        ear.Index: Picture(
            as_tile(ear_pixels(ear, png, aligned=False)), f"{ear.folder}/{ear.file_img}", (ear.x, ear.y, ear.x2, ear.y2)
        )
        for ear, png in shards.crops(run, ears)
    }


def thumbnails(run: Run, numbers: Iterable[int]) -> dict[int, Picture]:
    """Return the picture of each of these rows of the photos table, except the erased ones.

    They are the grey thumbnails that the run stores for finding copies, since the photos themselves may be out of
    reach.
    """
    photos = run.rows(IMAGES, numbers, ["path", "shard", "width", "height"])
    locations = pa.Table.from_pandas(photos[["path", "shard"]], preserve_index=False)
    pictures = {}
    for photo, grey in zip(photos.itertuples(), shards.thumbnails(run, locations), strict=True):
        if grey is not None:
            scale = _THUMBNAIL_SIDE_PIXELS / max(photo.height, photo.width)
            small = resize(
                np.dstack([grey] * 3), *(max(1, round(side * scale)) for side in (photo.height, photo.width))
            )
            pictures[photo.Index] = Picture(as_tile(small), photo.path, (0, 0, int(photo.width), int(photo.height)))
    return pictures
