"""A set of ears with all that verification found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from curate.ear_sets.ear_set import EarSet
from curate.evaluation import metrics
from curate.evaluation.pairs import Scores

FIGURES = (*metrics.METRICS, "rank_1", "rank_5", "aucmc")


@dataclass
class Scored:
    ears: EarSet
    table: pd.DataFrame  # the rows that could be read, each with its side
    embeddings: np.ndarray
    scores: Scores
    facts: dict[str, Any]
    groups: list[dict[str, Any]]
