"""Prepare a set's crops for the ear store. This runs on every core, and never imports PyTorch."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from curate.curation import crops
from curate.curation.align import Alignment
from curate.curation.thumbnails import perceptual_hash, thumbnail
from curate.ear_sets.ear_set import EarBatch, EarSet
from curate.inference.models import load_aligner, load_side_classifier
from curate.nets.folder import ModelFolder
from curate.training.recogniser.canvas import Canvas
from curate.training.train_settings import TrainSettings


@dataclass(frozen=True)
class PreparedEars:
    """A batch of prepared ears. The table and the list have an entry for each ear that could be read."""

    table: pd.DataFrame  # `identity`, `person`, `picture`, `side`, `hash`, and the `width` and `height` once upright
    canvases: list[np.ndarray]


def prepare_ears(settings: TrainSettings, ears: EarSet) -> tuple[list[PreparedEars], dict[int, str]]:
    """Return the prepared batches, and for each row that cannot be read, the reason."""
    return [_prepare_batch(settings, ears, batch) for batch in ears.batches()], ears.failures


def _prepare_batch(settings: TrainSettings, ears: EarSet, batch: EarBatch) -> PreparedEars:
    table = ears.table.loc[batch.rows, ["identity", "person", "picture", "side"]]
    if table.side.isna().any():
        table["side"] = table.side.where(table.side.notna(), load_side_classifier(settings.side)(batch.crops)[0])
    table["hash"] = [perceptual_hash(thumbnail(crop)) for crop in batch.crops]
    alignments = _alignments(settings, ears, batch)
    table[["width", "height"]] = np.round([alignment.size for alignment in alignments]).clip(min=1)
    canvas, sources = Canvas.of(settings), batch.crops
    if canvas.margin_share:
        sources, alignments = batch.with_margins(), list(map(_within_the_margin, alignments, batch.crops))
    return PreparedEars(table, list(map(canvas.cut, sources, alignments, table.side == "left")))


def _alignments(settings: TrainSettings, ears: EarSet, batch: EarBatch) -> list[Alignment]:
    """Return the alignment of each bare crop. A run's stored alignments are reused if this aligner made them."""
    if not settings.aligned:
        return [Alignment.unturned(*crop.shape[:2]) for crop in batch.crops]
    stored = [alignment for alignment in batch.alignments if alignment]
    if len(stored) == len(batch.crops) and ears.aligner == ModelFolder.open(settings.aligner, "aligner").digest():
        return stored
    return load_aligner(settings.aligner)(batch.crops)


def _within_the_margin(alignment: Alignment, bare: np.ndarray) -> Alignment:
    """Return a bare crop's alignment, with its rectangle placed in the crop that has a margin."""
    margin = crops.margin(*bare.shape[:2])
    return replace(alignment, centre=(alignment.centre[0] + margin, alignment.centre[1] + margin))
