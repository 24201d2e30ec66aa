"""Labelled ears for a user's own PyTorch training."""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import Dataset

from curate.curation.align import Alignment
from curate.curation.columns import ALIGNMENT
from curate.curation.prepare import to_size, turn_upright
from curate.ear_sets.crop_index import CropIndex
from curate.ear_sets.resolving import Split, open_set
from curate.errors import InputError
from curate.files.pixels import UnreadableError
from curate.files.spreadsheet import ColumnNames
from curate.files.text import counted
from curate.inference.aligner import Aligner
from curate.inference.models import load_aligner
from curate.options import validate
from curate.runs.ear_crops import alignment_of, ear_pixels
from curate.sources.column_option import ColumnOption

log = logging.getLogger(__name__)

_COLUMNS_TO_READ = ["file", "box", "is_upright", "x", "y", "height", "width", *ALIGNMENT]


class EarDataset(Dataset[tuple[Any, int]]):
    """A PyTorch dataset of labelled ears.

    Each item is an ear, as floats from 0 to 1 of shape (3, height, width), and the number of its subject.

    `source` is a run, an imagefolder export, a manifest, or NAME=DIR for a benchmark. `table` has a row for each item,
    `classes` has the subjects by number, and `missing` the listed files that are not there.
    """

    def __init__(
        self,
        source: str | Path,
        split: Split = "train",
        aligned: bool = False,
        size: tuple[int, int] | None = (224, 128),
        transform: Callable[[torch.Tensor], Any] | None = None,
        final: bool = False,
        column: Sequence[str] = (),
    ) -> None:
        """Open one split of `source`.

        An ear is scaled to fit `size` without distortion, and its edge is repeated to fill the rest. With no `size`,
        each ear keeps its own size. `column` is the commands' option `--column`.
        """
        self.aligned, self.size, self.transform = aligned, size, transform
        columns = ColumnNames(validate(ColumnOption, {"column": column}).column)
        ears = open_set(str(source), split, final, columns=columns)
        columns.check_all_were_found()
        listed = ears.table if ears.run else ears.table[ears.table.file.map(os.path.exists)]
        self.missing: list[str] = ears.table.path.drop(listed.index).tolist()
        if self.missing:
            log.warning(f"left out: {counted(len(self.missing), 'missing file')}, such as {self.missing[0]}")
        self.table = listed[["path", "subject", "side", "gender"]].reset_index(drop=True)
        subjects, self.targets = np.unique(self.table.subject.to_numpy(str), return_inverse=True)
        self.classes: list[str] = subjects.tolist()
        self._ears = replace(ears, table=ears.table[:0])
        self._crop_index = CropIndex(ears.run, listed) if ears.run else None
        # A table takes longer to give one row than a crop takes to decode, so the rows are kept as records.
        self._records = listed[listed.columns.intersection(_COLUMNS_TO_READ)].rename_axis("Index").to_records()

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        pixels, alignment = self._read(index)
        if self.aligned:
            (pixels,) = turn_upright([pixels], [alignment], _align)
        pixels = to_size(pixels, self.size, "edge") if self.size else pixels
        image = torch.from_numpy(np.divide(np.stack(cv2.split(pixels)), 255, dtype=np.float32))
        return self.transform(image) if self.transform else image, int(self.targets[index])

    def _read(self, index: int) -> tuple[np.ndarray, Alignment | None]:
        """Return an ear's bare crop, and its alignment if that is stored."""
        ear: Any = SimpleNamespace(**dict(zip(self._records.dtype.names, self._records[index].item(), strict=True)))
        if self._crop_index:
            return ear_pixels(ear, self._crop_index.png(index), aligned=False), alignment_of(ear)
        try:
            crop = self._ears.read_file(ear)
        except UnreadableError as error:
            raise InputError(f"{self.table.path.iloc[index]} cannot be read ({error.status})") from error
        return crop.bare, crop.alignment


@cache
def _shipped_aligner() -> Aligner:
    return load_aligner()


def _align(crops: Sequence[np.ndarray]) -> list[Alignment]:
    """Align crops with the shipped aligner. This is for ears from files, which have no stored alignment."""
    return _shipped_aligner()(crops)
