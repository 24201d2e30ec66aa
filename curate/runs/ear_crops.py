"""A run's kept ears with their pixels, a few shards at a time."""

from collections.abc import Iterator

import numpy as np

from curate.curation import crops
from curate.curation.align import Alignment, upright
from curate.curation.columns import ALIGNMENT
from curate.runs import shards
from curate.runs.run import EARS, Run
from curate.runs.schema import StoredEar


def kept_ears(run: Run, final: bool = False) -> Iterator[tuple[StoredEar, bytes]]:
    """Each kept ear, or each selected one, as a named tuple of its columns, with its stored PNG."""
    for batch in run.batches(EARS):
        yield from shards.crops(run, batch.filter(batch["selected" if final else "kept"]).to_pandas())


def ear_pixels(ear: StoredEar, png: bytes, aligned: bool) -> np.ndarray:
    crop = crops.bare(crops.from_png(png), ear.height, ear.width)
    return upright(crop, alignment_of(ear)) if aligned else crop


def alignment_of(ear: StoredEar) -> Alignment:
    """A stored ear's alignment, in the coordinates of its bare crop."""
    return Alignment.from_stored([getattr(ear, name) for name in ALIGNMENT], corner=(ear.x, ear.y))
