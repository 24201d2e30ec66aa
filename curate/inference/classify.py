"""The two classifiers of a crop: ear or not, and left or right."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from curate.curation.geometry import resize
from curate.curation.vectors import logistic
from curate.inference.detect import Network


def _probability(logits: np.ndarray) -> np.ndarray:
    return logistic(logits.astype(float))


def both_ways(network: Network, crops: Sequence[np.ndarray], size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """A network's output for crops stretched to `size`, and for their mirror images."""
    stretched = [resize(crop, *size) for crop in crops]
    output = network(np.stack([view for crop in stretched for view in (crop, cv2.flip(crop, 1))]))[0]
    return output[0::2], output[1::2]


@dataclass(frozen=True)
class EarClassifier:
    """Takes crops with their margin, and gives the calibrated probability of an ear."""

    network: Network
    size: tuple[int, int]
    slope: float = 1.0
    intercept: float = 0.0

    def logits(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        return np.mean(both_ways(self.network, crops, self.size), axis=0)

    def __call__(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        return _probability(self.logits(crops) * self.slope + self.intercept)


@dataclass(frozen=True)
class SideClassifier:
    """Takes bare crops. Mirroring a crop swaps the side by construction."""

    network: Network
    size: tuple[int, int]

    def __call__(self, crops: Sequence[np.ndarray]) -> tuple[list[str], np.ndarray]:
        """The person's own side for each crop, and its probability, from 0.5 to 1."""
        plain, mirrored = both_ways(self.network, crops, self.size)
        left = (plain - mirrored) / 2
        return ["left" if logit > 0 else "right" for logit in left], _probability(np.abs(left))
