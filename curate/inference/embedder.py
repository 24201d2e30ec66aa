"""What a build asks of `shipped-small`: each ear's embedding, and from that and its pixels, its quality."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from safetensors.numpy import load_file

from curate.curation import vectors
from curate.curation.prepare import to_size
from curate.inference.detect import Network
from curate.inference.models import Runtime, load_network
from curate.nets.folder import SHIPPED_SMALL, WEIGHTS, ModelFolder, packaged

EMBED_VERSION = 1  # raise it with any change to the code that alters an embedding or a quality; a test watches that
_BATCH = 256
_QUALITY_DIGITS = 3
_BLURS = (1, 2, 4, 8)  # pixels of the recogniser's input
_MIDDLE = np.s_[12:-12, 8:-8]  # of that input, without the corners that turning has filled in


class Described(NamedTuple):
    embeddings: np.ndarray  # of unit length
    clues: np.ndarray  # what the quality model is given


class Embedded(NamedTuple):
    embeddings: np.ndarray
    quality: np.ndarray


@dataclass(frozen=True)
class Describer:
    """Takes aligned crops. The embeddings are those of `EarModel("shipped-small")`."""

    view: Network
    size: tuple[int, int]
    padding: str

    def __call__(self, aligned: Sequence[np.ndarray]) -> Described:
        parts = [self._batch(aligned[start : start + _BATCH]) for start in range(0, len(aligned), _BATCH)]
        return Described(*map(np.concatenate, zip(*parts, strict=True)))

    def _batch(self, aligned: Sequence[np.ndarray]) -> Described:
        pixels = np.stack([to_size(crop, self.size, self.padding) for crop in aligned])
        views = np.stack([self.view(pixels)[0], self.view(np.ascontiguousarray(pixels[:, :, ::-1]))[0]], axis=1)
        embeddings = vectors.unit(views.sum(1))
        # Of a clear ear, the view that faces the right way is long, and the gate silences the other.
        lengths = np.log(np.sort(np.linalg.norm(views, axis=2), axis=1) + 1e-3)
        shapes = np.array([crop.shape[:2] for crop in aligned])
        sizes = np.log(np.column_stack([np.minimum(shapes, self.size), shapes[:, 1] / shapes[:, 0]]))
        clues = np.column_stack([lengths, sizes, [_detail(crop) for crop in pixels], embeddings])
        return Described(embeddings, clues.astype(np.float32))


def _detail(pixels: np.ndarray) -> list[float]:
    """The contrast at each scale, finest first, and the brightness."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    levels = [grey, *(cv2.GaussianBlur(grey, (0, 0), sigma) for sigma in _BLURS)]
    contrasts = [np.abs(finer - coarser)[_MIDDLE].mean() for finer, coarser in itertools.pairwise(levels)]
    return [*np.log(np.add(contrasts, 0.05)), float(grey.mean()) / 255]


@dataclass(frozen=True)
class Embedder:
    describer: Describer
    head: dict[str, np.ndarray]  # the weights of a `QualityHead`, which is too small to be worth a runtime
    digest: str

    def __call__(self, aligned: Sequence[np.ndarray]) -> Embedded:
        embeddings, clues = self.describer(aligned)
        head = self.head
        hidden = ((clues - head["mean"]) / head["spread"]) @ head["hidden.weight"].T + head["hidden.bias"]
        logits = (hidden.clip(0) @ head["out.weight"].T + head["out.bias"])[:, 0].astype(float)
        return Embedded(embeddings, vectors.logistic(logits).round(_QUALITY_DIGITS))


def _recogniser() -> ModelFolder:
    """By its path, since a user's own folder of this name must not change what `quality` means."""
    return ModelFolder.open(packaged("models") / SHIPPED_SMALL, "recogniser")


def load_describer(runtime: Runtime = "onnx") -> Describer:
    folder = _recogniser()
    height, width = folder.config["architecture"]["size"]
    return Describer(load_network(folder, "view", runtime), (height, width), folder.config["padding"])


@cache
def load_embedder(runtime: Runtime = "onnx") -> Embedder:
    head = load_file(ModelFolder.open(None, "quality").path / WEIGHTS)
    return Embedder(load_describer(runtime), head, shipped_digest())


@cache
def shipped_digest() -> str:
    parts = (EMBED_VERSION, _recogniser().digest(), ModelFolder.open(None, "quality").digest())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
