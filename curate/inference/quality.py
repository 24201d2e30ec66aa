"""Each ear's embedding by `shipped-small`, and its quality and yaw, which are predicted from that and the pixels."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from safetensors.numpy import load_file

from curate.curation import vectors
from curate.curation.prepare import to_size
from curate.inference.models import Runtime, load_network
from curate.inference.recogniser import OPEN_GATE_NORM, embeddings_of, features_of_both_views
from curate.nets.folder import SHIPPED_SMALL, WEIGHTS, ModelFolder, packaged
from curate.nets.runtimes.callable_network import Network
from curate.parallel import slices

EMBED_VERSION = 3  # raise it with any change to the code that alters an embedding or a quality; a test compares some
QUALITY_BANDS = (0, 0.2, 0.4, 0.6, 0.8, 1)
PROFILE_YAW_DEGREES = 90
YAW_BANDS = (0, 30, 60, PROFILE_YAW_DEGREES)  # frontal, three-quarter and profile views

_BATCH_SIZE = 256
_QUALITY_DIGITS = 3
_HEAD_KINDS = ("quality", "yaw")
_BLUR_SIGMAS_PIXELS = (1, 2, 4, 8)  # in the recogniser's input
# Weak features mark a poor ear. Features stronger than this mark a person whom the recogniser was taught.
_MAX_FEATURE_NORM = 5.3
# These keep the logarithms finite.
_MIN_FEATURE_NORM = 1
_CONTRAST_OFFSET_GREY_LEVELS = 0.05
# This rim of the input is left out of the contrast, since turning a crop has filled in its corners.
_RIM_ROWS = 12
_RIM_COLUMNS = 8


class QualityFeatures(NamedTuple):
    embeddings: np.ndarray  # of unit length
    features: np.ndarray  # what the quality model is given; the embedding is their last part


class Embedded(NamedTuple):
    embeddings: np.ndarray
    quality: np.ndarray
    yaw: np.ndarray  # degrees


@dataclass(frozen=True)
class QualityFeatureExtractor:
    """Computes the quality model's input from aligned crops, with the embeddings of `EarModel("shipped-small")`."""

    view: Network
    size: tuple[int, int]
    padding: str
    open_gate_norm: float

    def __call__(self, aligned: Sequence[np.ndarray], sides: Sequence[str | None] = ()) -> QualityFeatures:
        """Return the crops' embeddings and features. `sides` has each crop's side if known, which halves the work."""
        parts = [self._batch(aligned[batch], sides[batch]) for batch in slices(len(aligned), _BATCH_SIZE)]
        return QualityFeatures(*map(np.concatenate, zip(*parts, strict=True)))

    def _batch(self, aligned: Sequence[np.ndarray], sides: Sequence[str | None]) -> QualityFeatures:
        pixels = np.stack([to_size(crop, self.size, self.padding) for crop in aligned])
        views = features_of_both_views(self.view, pixels, sides, self.open_gate_norm)
        embeddings = embeddings_of(views)
        log_norms = np.log(np.linalg.norm(views, axis=2).max(1).clip(_MIN_FEATURE_NORM, _MAX_FEATURE_NORM))
        shapes = np.array([crop.shape[:2] for crop in aligned])
        log_sizes = np.log(np.column_stack([np.minimum(shapes, self.size), shapes[:, 1] / shapes[:, 0]]))
        features = np.column_stack([log_norms, log_sizes, [_contrast_features(crop) for crop in pixels], embeddings])
        return QualityFeatures(embeddings, features.astype(np.float32))


def _contrast_features(pixels: np.ndarray) -> list[float]:
    """Return the logarithm of the contrast at each scale, finest first, and then the brightness."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    down, across = _blur_matrices(len(grey), _RIM_ROWS), _blur_matrices(grey.shape[1], _RIM_COLUMNS)
    levels = [grey[_RIM_ROWS:-_RIM_ROWS, _RIM_COLUMNS:-_RIM_COLUMNS], *(down @ (grey @ across.mT))]
    contrasts = [cv2.norm(finer, coarser, cv2.NORM_L1) / finer.size for finer, coarser in itertools.pairwise(levels)]
    return [*(math.log(contrast + _CONTRAST_OFFSET_GREY_LEVELS) for contrast in contrasts), cv2.mean(grey)[0] / 255]


@cache
def _blur_matrices(length: int, rim: int) -> np.ndarray:
    """Return a matrix for each Gaussian blur along one axis, without the rim's rows.

    Multiplying by a matrix is faster than applying a wide filter.
    """
    identity = np.eye(length, dtype=np.float32)
    return np.stack([cv2.GaussianBlur(identity, (1, 0), sigma)[rim:-rim] for sigma in _BLUR_SIGMAS_PIXELS])


@dataclass(frozen=True)
class Embedder:
    """Takes aligned crops, and returns the embedding, the quality and the yaw of each."""

    feature_extractor: QualityFeatureExtractor
    heads: dict[str, dict[str, np.ndarray]]  # by kind, the weights of a `LogisticHead`; it is too small for a runtime
    digest: str

    def __call__(self, aligned: Sequence[np.ndarray], sides: Sequence[str | None] = ()) -> Embedded:
        embeddings, features = self.feature_extractor(aligned, sides)
        quality, yaw_share = (_logistic_regression(self.heads[kind], features) for kind in _HEAD_KINDS)
        return Embedded(embeddings, quality.round(_QUALITY_DIGITS), (PROFILE_YAW_DEGREES * yaw_share).round())


def _logistic_regression(head: dict[str, np.ndarray], features: np.ndarray) -> np.ndarray:
    logits = ((features - head["mean"]) / head["spread"]) @ head["out.weight"][0] + head["out.bias"]
    return vectors.logistic(logits.astype(float))


def _recogniser() -> ModelFolder:
    """Return the folder of the packaged `shipped-small`.

    It is opened by its path, since a user's own folder of this name must not change what `quality` means.
    """
    return ModelFolder.open(packaged("models") / SHIPPED_SMALL, "recogniser")


def load_quality_feature_extractor(runtime: Runtime = "onnx") -> QualityFeatureExtractor:
    folder = _recogniser()
    height, width = folder.config["architecture"]["size"]
    view = load_network(folder, "view", runtime)
    return QualityFeatureExtractor(view, (height, width), folder.config["padding"], folder.config[OPEN_GATE_NORM])


@cache
def load_embedder(runtime: Runtime = "onnx") -> Embedder:
    heads = {kind: load_file(ModelFolder.open(None, kind).path / WEIGHTS) for kind in _HEAD_KINDS}
    return Embedder(load_quality_feature_extractor(runtime), heads, shipped_digest())


@cache
def shipped_digest() -> str:
    """Return a digest of all that an embedding, a quality and a yaw depend on: the models and `EMBED_VERSION`."""
    parts = (EMBED_VERSION, _recogniser().digest(), *(ModelFolder.open(None, kind).digest() for kind in _HEAD_KINDS))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
