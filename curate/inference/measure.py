"""The costly pass: from photos' bytes to every measurement and crop."""

import contextlib
import hashlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import cv2
import numpy as np

from curate.curation import crops, masks
from curate.curation.columns import ALIGNMENT
from curate.curation.duplicates import perceptual_hash, thumbnail
from curate.curation.geometry import Box, cut
from curate.files import pixels
from curate.files.location import printable
from curate.inference.aligner import Aligner
from curate.inference.classify import EarClassifier, SideClassifier
from curate.inference.detect import Detector, Photo
from curate.sources.photos import PhotoFile

Row = dict[str, Any]
_BATCH_PIXELS = 24_000_000  # bounds the decoded photos held at once


def photo_row(file: PhotoFile, status: str, data: bytes | None = None) -> Row:
    return file.place._asdict() | {
        "path": printable(file.path),
        "status": status,
        "detections": 0,
        "bytes": max(file.size, 0),
        "content_hash": None if data is None else content_hash(data),
        "erased": False,
    }


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@dataclass
class Measurer:
    detector: Detector | None  # None when the boxes come from a release
    ear_classifier: EarClassifier
    side_classifier: SideClassifier
    aligner: Aligner
    batch_size: int
    seconds: Counter[str] = field(default_factory=Counter)

    def __call__(self, files: Iterator[tuple[PhotoFile, bytes]]) -> Iterator[Row]:
        """A shard's rows for these photos."""
        batch: list[tuple[PhotoFile, Row, Photo]] = []
        for file, data in files:
            with self._timed("decode"):
                try:
                    preview, size = pixels.decode_reduced(data, self.detector.preview_size if self.detector else None)
                except pixels.UnreadableError as error:
                    yield photo_row(file, error.status, data)
                    continue
            with self._timed("hash"):
                row = photo_row(file, "ok", data) | {"photo_height": size[0], "photo_width": size[1]}
                small = thumbnail(preview)
                row["perceptual_hash"] = perceptual_hash(small)
                row["thumbnail"] = cv2.imencode(".jpg", small, [cv2.IMWRITE_JPEG_QUALITY, 90])[1].tobytes()
            batch.append((file, row, Photo(preview, size, partial(pixels.decode, data))))
            if len(batch) >= self.batch_size or sum(photo.height * photo.width for *_, photo in batch) > _BATCH_PIXELS:
                yield from self._batch(batch)
                batch = []
        yield from self._batch(batch)

    def _batch(self, batch: Sequence[tuple[PhotoFile, Row, Photo]]) -> Iterator[Row]:
        with self._timed("detect"):
            found = self._detected(batch) if self.detector else [_released(file, row) for file, row, _ in batch]
        ears, bare, wide = [], [], []
        with self._timed("crop"):
            for (file, row, photo), photo_ears in zip(batch, found, strict=True):
                row["detections"] = len(photo_ears)
                for ear in photo_ears:
                    box = (ear["x"], ear["y"], ear["x2"], ear["y2"])
                    bare.append(cut(photo.pixels, box))
                    wide.append(crops.with_margin(photo.pixels, box))
                    ears.append(ear | row | _shape(file, box) | {"crop": crops.to_png(wide[-1])})
        yield from (row for _, row, _ in batch if not row["detections"])
        if not ears:
            return
        with self._timed("ear classifier"):
            chances = self.ear_classifier(wide)
        with self._timed("side"):
            sides, certainties = self.side_classifier(bare)
        with self._timed("align"):
            alignments = self.aligner(bare)
        for ear, chance, side, certainty, alignment in zip(ears, chances, sides, certainties, alignments, strict=True):
            points = np.array([alignment.top, alignment.bottom, alignment.centre]) + np.array([ear["x"], ear["y"]])
            measured = dict(zip(ALIGNMENT, np.append(points, alignment.size).round(2).tolist(), strict=True))
            measured |= {"ear_nonear": round(float(chance), 4), "angle": round(alignment.angle, 2)}
            # What a release says of an ear stands.
            yield measured | {"model_side": side, "side_score": round(float(certainty), 4)} | ear

    def _detected(self, batch: Sequence[tuple[PhotoFile, Row, Photo]]) -> list[list[Row]]:
        assert self.detector is not None
        photos = [photo for *_, photo in batch]
        return [
            [
                dict(zip(("x", "y", "x2", "y2"), ear.box, strict=True))
                | {"num_object": number, "score": round(ear.score, 4), "mask_per": float(ear.mask.mean())}
                | {"mask": masks.encode(ear.mask, ear.box, photo.height, photo.width)}
                for number, ear in enumerate(ears)
            ]
            for photo, ears in zip(photos, self.detector(photos), strict=True)
        ]

    @contextlib.contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += time.perf_counter() - start  # type: ignore[assignment]


def _shape(file: PhotoFile, box: Box) -> Row:
    height, width = box[3] - box[1], box[2] - box[0]
    name = "/".join(map(str, (*file.place, *box)))
    # The letter keeps a spreadsheet from reading the id as a number.
    ear_id = "e" + hashlib.blake2b(name.encode(), digest_size=8).hexdigest()
    return {"ear_id": ear_id, "height": height, "width": width, "ratio": height / width}


def _released(file: PhotoFile, row: Row) -> list[Row]:
    """A photo's ears in a release. If the photo is not the size that they were found at, it is marked instead."""
    ears = list(file.released or ())
    width, height = row["photo_width"], row["photo_height"]
    for ear in ears:
        row["split"] = ear.get("split", row["split"])
        if (
            (ear.get("photo_width", width), ear.get("photo_height", height)) != (width, height)
            or ear["x2"] > width
            or ear["y2"] > height
        ):
            row["status"] = "other_size"
            return []
    return ears
