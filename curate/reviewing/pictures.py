"""The pixels that a review shows: stored crops, and photos from the source."""

import logging
from collections.abc import Iterator
from pathlib import Path

import cv2
import pandas as pd

from curate.curation.geometry import resize
from curate.errors import InputError
from curate.files import video
from curate.files.pixels import decode, decode_reduced
from curate.files.text import counted
from curate.inference.measure import content_hash
from curate.runs import shards
from curate.runs.run import EARS, IMAGES, Run
from curate.sources.photos import Source

log = logging.getLogger(__name__)

_MAX_PHOTO_SIDE_PIXELS = 1024


class Pictures:
    """The crops and photos of a review, as files in `folder`. FiftyOne's grid needs files; the panel shares them."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run, self._folder = run, folder

    def crop_path(self, ear_id: str) -> Path:
        return self._folder / f"{ear_id}.png"

    def photo_path(self, photo_hash: str) -> Path:
        return self._folder / f"photo-{photo_hash}.jpg"

    @property
    def are_photos_archived(self) -> bool:
        """Whether the source is an archive, which has to be read up to each photo."""
        try:
            return self._source().is_packed
        except InputError:
            return False

    def write_crops(self, ears: pd.DataFrame) -> None:
        for ear, png in shards.crops(self._run, ears):
            if png:  # an erased crop is empty
                self.crop_path(ear.ear_id).write_bytes(png)

    def write_photos(self, photos: pd.DataFrame) -> None:
        """Write these photos from the source, and warn if any are gone or have changed."""
        try:
            written = sum(1 for _ in self._write_each(self._source(), photos))
        except InputError as error:
            log.info(str(error))
            written = 0
        if written < len(photos):
            missing = counted(len(photos) - written, "missing or changed photo")
            log.warning(f"The ears of {missing} are shown as crops only.")

    def write_photo_unless_archived(self, photo: pd.DataFrame) -> None:
        """Write one photo, unless the source is gone or is an archive, which would have to be read up to the photo."""
        try:
            if not (source := self._source()).is_packed:
                list(self._write_each(source, photo))
        except InputError:
            return

    def erase_excluded(self) -> None:
        """Delete the files of the photos and ears that the run has excluded."""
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

    def _write_each(self, source: Source, photos: pd.DataFrame) -> Iterator[Path]:
        """Write a reduced, upright JPEG of each photo that is unchanged in the source, and yield its path.

        The original is not served, because a browser would turn the photo by its EXIF orientation, but not its boxes.
        """
        hashes = dict(zip(photos.path, photos.content_hash, strict=True))
        for name, data in source.fetch(hashes):
            is_frame = video.file_of(name) != name  # which has no file of its own, and is known by its pixels
            if content_hash(decode(data).tobytes() if is_frame else data) == hashes[name]:
                pixels, (height, width) = decode_reduced(data, _MAX_PHOTO_SIDE_PIXELS)
                scale = min(1, _MAX_PHOTO_SIDE_PIXELS / max(height, width))
                pixels = resize(pixels, max(1, round(height * scale)), max(1, round(width * scale)))
                path = self.photo_path(hashes[name])
                path.write_bytes(cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes())
                yield path
