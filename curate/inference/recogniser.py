"""An ear's embedding: the normalised sum of a network's features of the crop and of its mirror image."""

from collections.abc import Sequence

import cv2
import numpy as np

from curate.curation import vectors
from curate.nets.runtimes.callable_network import Network

# The key of a one-way model's config that gives the norm from which a view's features have passed the gate.
OPEN_GATE_NORM = "open_gate_norm"


def mirrored_embeddings(network: Network, pixels: np.ndarray) -> np.ndarray:
    """Return a unit embedding for each of uint8 (crops, height, width, 3) RGB. Mirroring a crop does not change it."""
    return embeddings_of(features_of_both_views(network, pixels))


def embeddings_of(views: np.ndarray) -> np.ndarray:
    """Return the unit embeddings for features of the shape (crops, 2, features)."""
    return vectors.unit(views.sum(1))


def features_of_both_views(
    network: Network, pixels: np.ndarray, sides: Sequence[str | None] = (), open_gate_norm: float = 0
) -> np.ndarray:
    """Return the features of each crop and of its mirror image, as (crops, 2, features).

    `sides` is for a one-way network, whose gate silences a view that faces like a left ear. Where the side is known and
    the other view's features reach `open_gate_norm`, the silent one is not computed, and has zeros.
    """
    is_first = np.array([(side != "left", side != "right") for side in sides or [None] * len(pixels)])
    features = _features(network, pixels, is_first)
    views = np.zeros((len(pixels), 2, features.shape[1]), np.float32)
    views[is_first] = features
    is_weak = np.linalg.norm(views.sum(1), axis=1) < open_gate_norm
    if (is_second := ~is_first & is_weak[:, None]).any():
        views[is_second] = _features(network, pixels, is_second)
    return views


def _features(network: Network, pixels: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """Return the features of the views that `is_wanted` marks. Its columns are the crop and its mirror image."""
    shown = [cv2.flip(pixels[crop], 1) if mirrored else pixels[crop] for crop, mirrored in np.argwhere(is_wanted)]
    return network(np.stack(shown))[0]
