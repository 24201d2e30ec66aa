"""The aligner: a network that outlines the ear in a bare crop."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curate.curation.align import Alignment, align
from curate.inference.classify import both_ways
from curate.inference.detect import Network


@dataclass(frozen=True)
class Aligner:
    network: Network
    size: tuple[int, int]

    def segment(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """Ear logits at the network's size: the mean over each crop and its mirror image."""
        plain, mirrored = both_ways(self.network, crops, self.size)
        return (plain + mirrored[..., ::-1]) / 2

    def __call__(self, crops: Sequence[np.ndarray]) -> list[Alignment]:
        return [align(logits, *crop.shape[:2]) for crop, logits in zip(crops, self.segment(crops), strict=True)]
