"""Draw the training samples of a recogniser."""

import numpy as np
import pandas as pd

from curate.training.recogniser.ear_store import EarStore


class Samples:
    """Draws one of the training ears, each as often as its weight says."""

    def __init__(self, store: EarStore, taught: pd.DataFrame, weights: np.ndarray) -> None:
        self.store, self.rows, self.cumulative_weights = store, taught.index.to_numpy(), np.cumsum(weights)
        self.columns = {
            "label": taught.label.to_numpy(),
            "height": taught.height.to_numpy(np.float32),
            "aspect_ratio": (taught.height / taught.width).to_numpy(np.float32),
        }

    def __call__(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        index = np.searchsorted(self.cumulative_weights, rng.random() * self.cumulative_weights[-1])
        facts = {name: column[index] for name, column in self.columns.items()}
        return facts | {"canvas": self.store.on_canvas(self.rows[index])}
