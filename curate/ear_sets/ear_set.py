"""One view of labelled ear crops, from a run or from files, for training and verification."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from curate.curation import crops
from curate.curation.align import Alignment
from curate.files.pixels import UnreadableError, read_pixels
from curate.parallel import slices
from curate.runs import shards
from curate.runs.ear_crops import alignment_of
from curate.runs.run import Run

_MIN_BOX_SHARE_INSIDE = 0.5
_MAX_BATCH_EARS = 64
_MAX_BATCH_PIXELS = 4_000_000  # each core holds several batches


class Crop(NamedTuple):
    """One ear's pixels, with the alignment and the margin that are stored for it, if any."""

    row: int
    bare: np.ndarray
    alignment: Alignment | None
    with_margin: np.ndarray | None


@dataclass
class EarBatch:
    """A batch of ears. Each list has an entry for each ear."""

    rows: list[int] = field(default_factory=list)  # in the set's table
    crops: list[np.ndarray] = field(default_factory=list)  # without margins
    alignments: list[Alignment | None] = field(default_factory=list)  # as a run stores them
    stored: list[np.ndarray | None] = field(default_factory=list)  # a run's crops with their margins

    @property
    def is_full(self) -> bool:
        return (
            len(self.rows) == _MAX_BATCH_EARS
            or sum(crop.shape[0] * crop.shape[1] for crop in self.crops) > _MAX_BATCH_PIXELS
        )

    def with_margins(self) -> list[np.ndarray]:
        """Return each crop with its margin. An ear from a file has no surroundings, so its edge is repeated."""
        return [
            crops.with_margin(crop, (0, 0, crop.shape[1], crop.shape[0])) if stored is None else stored
            for crop, stored in zip(self.crops, self.stored, strict=True)
        ]


@dataclass
class EarSet:
    """A set of labelled ears, whose crops are read on demand.

    `table` has a row for each ear, with `reading.COLUMNS` and these columns:

    - `identity`: a label for the subject that is the same in any set.
    - `person`: like `identity`, but by name where the name is known.
    - `photo`: equal for the ears of one photo.
    - `picture`: equal for the ears of one photo, even in different sets.
    """

    name: str
    origin: str  # the dataset that these ears come from
    table: pd.DataFrame
    run: Run | None = None
    aligner: str | None = None  # the digest of the aligner behind a run's stored alignments
    test_subjects: list[str] = field(default_factory=list)  # those that are only in the test split
    public_names: list[str] = field(default_factory=list)  # the public face sets that it is named after
    folder: Path | None = None  # of a set of files, or its manifest
    cut: Callable[["EarSet"], Iterator[Crop]] | None = None  # for ears that are neither a run's nor files
    has_stored_quality: bool = False  # in `table`, from today's quality model
    unused_tables: list[str] = field(default_factory=list)  # in its folder, which may label or pair its images
    failures: dict[int, str] = field(default_factory=dict)  # by row, filled in while reading

    @property
    def origins(self) -> list[str]:
        return [self.origin, *self.public_names]

    @property
    def has_model_labelled_sides(self) -> bool:
        """Whether the sides in `table` come from a build, as those of a run, a release and an export do."""
        return self.folder is None or "aligner" in self.table

    @property
    def batch_count(self) -> int:
        """An estimate of the number of batches. Large crops make more batches than this."""
        return math.ceil(len(self.table) / _MAX_BATCH_EARS)

    def batches(self) -> Iterator[EarBatch]:
        """Yield the crops in batches. A file that cannot be read is recorded in `failures`."""
        batch = EarBatch()
        for row, crop, alignment, stored in self._crops():
            batch.rows.append(row)
            batch.crops.append(crop)
            batch.alignments.append(alignment)
            batch.stored.append(stored)
            if batch.is_full:
                yield batch
                batch = EarBatch()
        if batch.rows:
            yield batch

    def subset(self, rows: list[int]) -> "EarSet":
        return replace(self, table=self.table.loc[rows], failures={})

    def parts(self, size: int) -> Iterator["EarSet"]:
        """Yield subsets of `size` ears that can be read independently. A run's ears are ordered by shard."""
        in_order = self.table.sort_values("shard", kind="stable") if self.run else self.table
        for some in slices(len(in_order), size):
            yield replace(self, table=in_order.iloc[some].copy(), test_subjects=[], failures={})

    def _crops(self) -> Iterator[Crop]:
        if self.cut:
            yield from self.cut(self)
        elif self.run:
            for ear, png in shards.crops(self.run, self.table):
                stored = crops.from_png(png)
                yield Crop(ear.Index, crops.bare(stored, ear.height, ear.width), alignment_of(ear), stored)
        else:
            yield from self._from_files()

    def _from_files(self) -> Iterator[Crop]:
        for ear in self.table.itertuples():
            try:
                yield self.read_file(ear)
            except UnreadableError as error:
                self.failures[ear.Index] = error.status

    def read_file(self, ear: Any) -> Crop:
        """Return the crop of a row of `table`, as `itertuples` gives it. It may raise `UnreadableError`."""
        try:
            pixels = read_pixels(ear.file)
        except OSError as error:
            raise UnreadableError("missing" if isinstance(error, FileNotFoundError) else "unreadable") from error
        if isinstance(ear.box, str):
            pixels = _inside(ear.box, pixels)
        return Crop(ear.Index, pixels, _as_exported(ear, pixels) if self.aligner else None, None)


def _inside(box: str, pixels: np.ndarray) -> np.ndarray:
    """Return the part of an image that a manifest's box holds. The box may reach a little beyond the image."""
    x, y, x2, y2 = map(int, box.split(","))
    inside = pixels[max(y, 0) : max(y2, 0), max(x, 0) : max(x2, 0)]
    if inside.shape[0] * inside.shape[1] < _MIN_BOX_SHARE_INSIDE * (x2 - x) * (y2 - y):
        raise UnreadableError("box_outside")
    return inside.copy()


def _as_exported(ear: Any, pixels: np.ndarray) -> Alignment | None:
    """Return an exported crop's stored alignment, or None if the crop has been resized since."""
    if ear.is_upright is True:
        return Alignment.unturned(*pixels.shape[:2])
    return alignment_of(ear) if pixels.shape[:2] == (ear.height, ear.width) else None
