"""The two classifiers of a crop: ear or not, and left or right."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from curate.curation.geometry import mirror_images, resize
from curate.curation.vectors import logistic
from curate.nets.runtimes.callable_network import Network

# A crop's mirror image is classified too, unless the first pass is this sure.
_MAX_SURE_NON_EAR_SCORE = 0.15
_MIN_SURE_EAR_SCORE = 0.96
_MIN_SURE_SIDE_SCORE = 0.95
MIN_PLAUSIBLE_EAR_SCORE = 0.5  # fixed, so that no threshold of a run changes what is measured here


IsSure = Callable[[np.ndarray], np.ndarray]  # says which logits need no second pass


def both_ways(network: Network, crops: Sequence[np.ndarray], size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return a network's output for the crops stretched to `size`, and its output for their mirror images."""
    stretched = [resize(crop, *size) for crop in crops]
    output = network(np.stack([view for crop in stretched for view in (crop, cv2.flip(crop, 1))]))[0]
    return output[0::2], output[1::2]


def brighter_half_left(crops: Sequence[np.ndarray], size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the crops stretched to `size`, each turned so that its left half is the brighter, and which were mirrored.

    A crop and its mirror image give the same view, so one look at it treats left and right ears alike.
    """
    half = size[1] // 2
    views, is_mirrored = [], []
    for crop in crops:
        view = resize(crop, *size)
        is_mirrored.append(sum(cv2.sumElems(view[:, :half])) < sum(cv2.sumElems(view[:, -half:])))
        views.append(cv2.flip(view, 1) if is_mirrored[-1] else view)
    return np.stack(views), np.array(is_mirrored)


def _mean_logits(
    network: Network, crops: Sequence[np.ndarray], size: tuple[int, int], mirror_sign: int, is_sure: IsSure
) -> np.ndarray:
    """Return the mean logit of each crop and its mirror image. If the first of the two is sure, it is used alone.

    `mirror_sign` is 1 if mirroring leaves the class as it is, and -1 if it swaps the classes.
    """
    first, is_mirrored = brighter_half_left(crops, size)
    logits = network(first)[0].astype(float)
    if (is_unsure := ~is_sure(logits)).any():
        logits[is_unsure] = (logits[is_unsure] + mirror_sign * network(mirror_images(first[is_unsure]))[0]) / 2
    return np.where(is_mirrored, mirror_sign * logits, logits)


@dataclass(frozen=True)
class EarClassifier:
    """Takes crops with their margin, and returns the calibrated probability that each is an ear."""

    network: Network
    size: tuple[int, int]
    slope: float = 1.0
    intercept: float = 0.0

    def logits(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """Return the uncalibrated logit of each crop, averaged with that of its mirror image."""
        return np.mean(both_ways(self.network, crops, self.size), axis=0)

    def __call__(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        def calibrated(logits: np.ndarray) -> np.ndarray:
            return logistic(logits * self.slope + self.intercept)

        def is_sure(logits: np.ndarray) -> np.ndarray:
            return (calibrated(logits) < _MAX_SURE_NON_EAR_SCORE) | (calibrated(logits) > _MIN_SURE_EAR_SCORE)

        return calibrated(_mean_logits(self.network, crops, self.size, mirror_sign=1, is_sure=is_sure))


@dataclass(frozen=True)
class SideClassifier:
    """Tells left ears from right ears in bare crops. Mirroring a crop swaps the side by construction."""

    network: Network
    size: tuple[int, int]

    def __call__(
        self, crops: Sequence[np.ndarray], is_unlikely: np.ndarray | bool = False
    ) -> tuple[list[str], np.ndarray]:
        """Return each crop's side, from the person's own point of view, and its probability, from 0.5 to 1.

        A crop that `is_unlikely` marks, as one that will hardly be kept, gets no second look.
        """

        def is_sure(logits: np.ndarray) -> np.ndarray:
            return (logistic(np.abs(logits)) > _MIN_SURE_SIDE_SCORE) | is_unlikely

        left = _mean_logits(self.network, crops, self.size, mirror_sign=-1, is_sure=is_sure)
        return ["left" if logit > 0 else "right" for logit in left], logistic(np.abs(left))
