"""The aligner: a network that outlines the ear in a bare crop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curate.curation.align import Alignment, align
from curate.curation.geometry import mirror_images
from curate.inference.classifiers import both_ways, brighter_half_left
from curate.nets.runtimes.callable_network import Network

_MIN_ROUND_ASPECT = 0.5  # an upright ear's width over its height; the long axis of a rounder ear is easily tipped


@dataclass(frozen=True)
class Aligner:
    """Segments bare crops, and returns the alignment of each."""

    network: Network
    size: tuple[int, int]
    # Whether every alignment averages over a crop and its mirror image, as for a recogniser's input.
    # A build does that only for a round ear.
    averages_mirror: bool = True

    def segment(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """Return the ear's logits at the network's size. Mirroring a crop mirrors them."""
        plain, mirrored = both_ways(self.network, crops, self.size)
        return (plain + mirrored[..., ::-1]) / 2

    def __call__(self, crops: Sequence[np.ndarray]) -> list[Alignment]:
        if self.averages_mirror:
            return [align(logits, *crop.shape[:2]) for crop, logits in zip(crops, self.segment(crops), strict=True)]
        views, is_mirrored = brighter_half_left(crops, self.size)
        first = self._logits(views, is_mirrored)
        alignments = [align(logits, *crop.shape[:2]) for crop, logits in zip(crops, first, strict=True)]
        round_ears = np.flatnonzero([each.size[0] > _MIN_ROUND_ASPECT * each.size[1] for each in alignments])
        if len(round_ears):
            second = self._logits(mirror_images(views[round_ears]), ~is_mirrored[round_ears])
            for ear, logits in zip(round_ears.tolist(), (first[round_ears] + second) / 2, strict=True):
                alignments[ear] = align(logits, *crops[ear].shape[:2])
        return alignments

    def _logits(self, views: np.ndarray, is_mirrored: np.ndarray) -> np.ndarray:
        """Return the logits of these views, with those of the mirrored ones mirrored back."""
        logits = self.network(views)[0]
        logits[is_mirrored] = logits[is_mirrored, :, ::-1]
        return logits
