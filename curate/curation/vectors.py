"""Embeddings as a run stores them: a signed byte for each value."""

import numpy as np

WIDTH = 128
_LARGEST = 127
_SHORTEST = 1e-12


def unit(vectors: np.ndarray) -> np.ndarray:
    """Of length 1 along the last axis, in single precision. Zeros stay zeros."""
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(_SHORTEST)


def pack(embeddings: np.ndarray) -> np.ndarray:
    """`unit` gives them back, with cosines that are off by about 0.001."""
    return np.round(_LARGEST * embeddings / np.abs(embeddings).max(1, keepdims=True).clip(_SHORTEST)).astype(np.int8)


def logistic(logits: np.ndarray) -> np.ndarray:
    """By way of tanh, which cannot overflow."""
    return (1 + np.tanh(logits / 2)) / 2
