"""The result of scoring a set under one protocol."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from curate.evaluation.scoring.metrics import Curve

BINS = 512  # of the histograms behind intervals and plots
_SPAN_MARGIN_SHARE = 0.02
_MIN_SPAN_MARGIN = 1e-5


class ScoreSpan(NamedTuple):
    """The range of scores that a histogram covers."""

    low: float
    high: float

    @classmethod
    def around(cls, lowest: float, highest: float) -> "ScoreSpan":
        """Return a span that holds these two scores with a margin."""
        margin = max(_SPAN_MARGIN_SHARE * (highest - lowest), _MIN_SPAN_MARGIN)
        return cls(float(lowest - margin), float(highest + margin))

    def bins(self, scores: np.ndarray) -> np.ndarray:
        """Return the histogram bin of each score. A score outside the span goes into the nearest bin."""
        bins_per_score = np.float32(BINS / (self.high - self.low))
        return ((scores - np.float32(self.low)) * bins_per_score).clip(0, BINS - 1).astype(np.int32)

    def histograms(self, scores: np.ndarray, clusters: np.ndarray, cluster_count: int) -> np.ndarray:
        """Return a histogram of the scores of each cluster of subjects. `clusters` has each score's."""
        cells = clusters.astype(np.int64) * BINS + self.bins(scores)
        return np.bincount(cells, minlength=cluster_count * BINS).reshape(-1, BINS).astype(float)


_COSINE_SPAN = ScoreSpan(-1, 1)


@dataclass
class Result:
    """The result of one protocol. `metrics` has only the counts when there is no genuine or no impostor pair."""

    metrics: dict[str, float]
    draws: dict[str, np.ndarray] = field(default_factory=dict)  # each metric, for each resampling of the subjects
    pair_draws: dict[str, np.ndarray] = field(default_factory=dict)  # the same, resampling pairs of subjects
    subjects: int = 0  # the number that have a genuine pair
    probed_subjects: int = 0
    candidates: int = 0  # the number of subjects that the median probe is ranked among
    gallery_subjects: int = 0
    note: str = ""
    curve: Curve | None = None
    cmc: np.ndarray | None = None
    open_set: Curve | None = None  # with FPIR and FNIR in place of FMR and FNMR
    histograms: np.ndarray | None = None  # genuine and impostor counts in BINS bins between `span`
    span: ScoreSpan = _COSINE_SPAN
