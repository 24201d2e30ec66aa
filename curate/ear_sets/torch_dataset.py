"""Labelled ears for a user's own PyTorch training."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from curate.curation.align import Alignment
from curate.curation.prepare import to_size, turn_upright
from curate.ear_sets.resolving import Split, open_set
from curate.errors import InputError
from curate.inference.aligner import Aligner
from curate.inference.models import load_aligner


class EarDataset(Dataset[tuple[Any, int]]):
    """Each item is an ear, as floats from 0 to 1 of shape (3, height, width), and the number of its subject.

    `source` is a run, an imagefolder export, a manifest, or NAME=DIR for a benchmark. `table` has a row for each item,
    and `classes` the subjects by number.
    """

    def __init__(
        self,
        source: str | Path,
        split: Split = "train",
        aligned: bool = False,
        size: tuple[int, int] | None = (224, 128),
        transform: Callable[[torch.Tensor], Any] | None = None,
        final: bool = False,
    ) -> None:
        """An ear keeps its shape within `size`, its edge repeated to fill it; with no `size` it keeps its own."""
        self.aligned, self.size, self.transform = aligned, size, transform
        self._ears = open_set(str(source), split, final)
        listed = self._ears.table
        self._rows = listed.index if self._ears.run else listed.index[listed.file.map(lambda path: Path(path).exists())]
        self.table = listed.loc[self._rows, ["path", "subject", "side", "gender"]].reset_index(drop=True)
        subjects, self.targets = np.unique(self.table.subject.to_numpy(str), return_inverse=True)
        self.classes: list[str] = subjects.tolist()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        one = self._ears.subset([self._rows[index]])
        batch = next(one.batches(), None)
        if batch is None:
            raise InputError(f"{self.table.path.iloc[index]} cannot be read ({one.failures.popitem()[1]})")
        (pixels,) = turn_upright(batch.crops, batch.alignments, _align) if self.aligned else batch.crops
        pixels = to_size(pixels, self.size, "edge") if self.size else pixels
        image = torch.from_numpy(pixels.transpose(2, 0, 1) / np.float32(255))
        return self.transform(image) if self.transform else image, int(self.targets[index])


@cache
def _shipped_aligner() -> Aligner:
    return load_aligner()


def _align(crops: Sequence[np.ndarray]) -> list[Alignment]:
    """For ears from files, which have no stored alignment."""
    return _shipped_aligner()(crops)
