"""Learning from a teacher's embeddings, which needs no labels."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from curate.training.recogniser.objective import RecogniserObjective


def at_width(embeddings: np.ndarray, width: int) -> np.ndarray:
    """Embeddings along their `width` strongest directions, which keep their cosines best."""
    _, directions = np.linalg.eigh(embeddings.T.astype(np.float64) @ embeddings)
    strongest = embeddings @ directions[:, ::-1][:, :width].astype(np.float32)
    return np.pad(strongest, ((0, 0), (0, width - strongest.shape[1])))


def turned_towards(targets: np.ndarray, some_targets: np.ndarray, own: np.ndarray) -> np.ndarray:
    """`targets`, rotated so that some of them best match a student's `own` embeddings. Cosines stay as they are."""
    left, _, right = np.linalg.svd(some_targets.T @ own)
    return targets @ (left @ right)


class DistillationObjective(RecogniserObjective):
    def losses(self, features: Tensor, targets: Tensor, progress: float) -> dict[str, Tensor]:
        return {"distance": 1 - functional.cosine_similarity(features.float(), targets).mean()}
