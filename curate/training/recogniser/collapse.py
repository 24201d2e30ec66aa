"""Notice a training that has collapsed: one after which every ear gets nearly the same embedding."""

import numpy as np
import pandas as pd

from curate.nets.recognisers.network import Recogniser
from curate.training.recogniser.ear_store import EarStore
from curate.training.recogniser.validation import embed

_MIN_COLLAPSED_COSINE = 0.99  # a trained recogniser has about 0.2
_MAX_TRAINED_COSINE = 0.9
_MIN_STEPS_TO_SPREAD = 100  # an untrained network also gives all ears nearly one embedding, for its first steps
_MAX_EARS = 32
_MAX_EARS_PER_PERSON = 2


class CollapseCheck:
    """Judges a network by the cosines between strangers among its training ears. Create it before the training."""

    def __init__(self, net: Recogniser, store: EarStore, taught: pd.DataFrame, steps: int) -> None:
        self.net, self.store = net, store
        self.ears = taught.sample(frac=1, random_state=0).groupby("person").head(_MAX_EARS_PER_PERSON)[:_MAX_EARS]
        has_strangers = self.ears.person.nunique() > 1
        self.applies = has_strangers and (steps >= _MIN_STEPS_TO_SPREAD or self.cosine() < _MAX_TRAINED_COSINE)

    def has_collapsed(self) -> bool:
        return self.applies and self.cosine() > _MIN_COLLAPSED_COSINE

    def cosine(self) -> float:
        """Return the median cosine of strangers. It is found from distances, so that embeddings of zeros have 1."""
        embeddings, people = np.nan_to_num(embed(self.net, self.store, self.ears.index)), self.ears.person.to_numpy()
        squared_distances = np.square(embeddings[:, None] - embeddings).sum(2)
        return float(1 - np.median(squared_distances[people[:, None] != people]) / 2)
