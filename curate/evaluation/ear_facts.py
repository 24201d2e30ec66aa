"""What `verify` finds out about each ear, whichever model is scored. It runs on every core, without PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from curate.curation.align import Alignment, upright
from curate.curation.thumbnails import perceptual_hash, thumbnail
from curate.ear_sets.ear_set import EarBatch
from curate.inference.models import load_aligner, load_side_classifier
from curate.inference.quality import load_embedder


@dataclass(frozen=True)
class EarFacts:
    """The facts of a batch. Each field has an entry for each ear, or is empty if it was not asked for."""

    alignments: dict[str, list[Alignment]]  # by the aligner's digest
    sides: Sequence[str]
    quality: Sequence[float]
    yaw: Sequence[float]
    hashes: Sequence[str]


@dataclass(frozen=True)
class FactFinder:
    """Finds the `EarFacts` of a batch. The fields say which facts are wanted."""

    aligners: Mapping[str, Path]  # model folders, by digest
    stored_aligner: str | None  # the digest of the aligner behind the set's own alignments
    aligner_for_quality: str | None  # one of `aligners`; None to rate no ear
    classifies_sides: bool
    side_classifier: Path | None  # None for the shipped one
    hashes: bool

    def __call__(self, batch: EarBatch) -> EarFacts:
        alignments = {digest: self._alignments(digest, batch) for digest in self.aligners}
        sides = load_side_classifier(self.side_classifier)(batch.crops)[0] if self.classifies_sides else []
        quality: Sequence[float] = ()
        yaw: Sequence[float] = ()
        if self.aligner_for_quality:
            aligned: list[np.ndarray] = list(map(upright, batch.crops, alignments[self.aligner_for_quality]))
            embedded = load_embedder()(aligned, sides)
            quality, yaw = embedded.quality.tolist(), embedded.yaw.tolist()
        hashes = [perceptual_hash(thumbnail(crop)) for crop in batch.crops] if self.hashes else ()
        return EarFacts(alignments, sides, quality, yaw, hashes)

    def _alignments(self, digest: str, batch: EarBatch) -> list[Alignment]:
        """Return the stored alignments if this aligner made them all, and otherwise run it."""
        stored = [alignment for alignment in batch.alignments if alignment]
        if digest == self.stored_aligner and len(stored) == len(batch.crops):
            return stored
        return load_aligner(self.aligners[digest])(batch.crops)
