"""The pixels that a review shows: stored crops, and photos from the source."""

import logging
from collections.abc import Iterator
from pathlib import Path

import cv2
import pandas as pd

from curate.curation.geometry import resize
from curate.errors import InputError
from curate.files.pixels import decode_reduced
from curate.inference.measure import content_hash
from curate.runs import shards
from curate.runs.run import EARS, IMAGES, Run
from curate.sources.photos import Source

log = logging.getLogger(__name__)

_PHOTO_SIZE = 1024


class Pictures:
    """Files in `folder`, which FiftyOne's grid needs and the panel shares."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run, self._folder = run, folder

    def crop_path(self, ear_id: str) -> Path:
        return self._folder / f"{ear_id}.png"

    def photo_path(self, photo_hash: str) -> Path:
        return self._folder / f"photo-{photo_hash}.jpg"

    def write_crops(self, ears: pd.DataFrame) -> None:
        for ear, png in shards.crops(self._run, ears):
            if png:  # or it has been erased
                self.crop_path(ear.ear_id).write_bytes(png)

    def write_photos(self, photos: pd.DataFrame) -> None:
        try:
            written = sum(1 for _ in self._written(self._source(), photos))
        except InputError as error:
            log.info(str(error))
            written = 0
        if written < len(photos):
            log.warning(
                f"{len(photos) - written:,} photos are gone or have changed; their ears are shown as crops only."
            )

    def write_photo_if_at_hand(self, photo: pd.DataFrame) -> None:
        """Not from an archive, which would have to be read up to it."""
        try:
            if not (source := self._source()).is_packed:
                list(self._written(source, photo))
        except InputError:
            return

    def erase_excluded(self) -> None:
        photos = self._run.frame(IMAGES, ["content_hash", "excluded"]).query("excluded")
        ears = self._run.frame(EARS, ["ear_id", "reason"]).query("reason == 'excluded'")
        for path in (*map(self.crop_path, ears.ear_id), *map(self.photo_path, photos.content_hash)):
            path.unlink(missing_ok=True)

    def _source(self) -> Source:
        record = self._run.record()
        try:
            return Source(record.source, record.root)
        except InputError as error:
            raise InputError(f"The photos are no longer at {record.root}.") from error

    def _written(self, source: Source, photos: pd.DataFrame) -> Iterator[Path]:
        """Photos are written again upright, because a browser would turn a photo by its EXIF and not its boxes."""
        hashes = dict(zip(photos.path, photos.content_hash, strict=True))
        for name, data in source.fetch(hashes):
            if content_hash(data) == hashes[name]:
                pixels, (height, width) = decode_reduced(data, _PHOTO_SIZE)
                scale = min(1, _PHOTO_SIZE / max(height, width))
                pixels = resize(pixels, max(1, round(height * scale)), max(1, round(width * scale)))
                path = self.photo_path(hashes[name])
                path.write_bytes(cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes())
                yield path
