"""Verification metrics from counts of genuine and impostor scores.

A pair is accepted when its score is at or above the threshold. A genuine score that ties with an impostor
score counts as half a win in the AUC, as it does in scikit-learn.
"""

from dataclasses import dataclass

import numpy as np

METRICS = ("auc", "eer", "fnmr_at_fmr_1", "fnmr_at_fmr_0.1", "d_prime")
FMRS = {"fnmr_at_fmr_1": 0.01, "fnmr_at_fmr_0.1": 0.001}
THRESHOLDS = {  # the threshold that goes with each metric
    "eer": "threshold_at_eer",
    "fnmr_at_fmr_1": "threshold_at_fmr_1",
    "fnmr_at_fmr_0.1": "threshold_at_fmr_0.1",
}
THRESHOLD_STEPS_PER_UNIT = 10_000  # of cosine
RATE_TOLERANCE = 1e-12  # allows for rounding where two rates are compared
_PLOTTED_POINTS = 400
_MIN_VARIANCE = 1e-24  # keeps d′ finite


def candidate_thresholds(genuine: np.ndarray, lowest: float = -1) -> np.ndarray:
    """Return the thresholds at which to count scores, in ascending order.

    They are the genuine scores, which make the metrics exact, and even steps from `lowest` to above any cosine.
    """
    steps = np.arange(np.floor(lowest * THRESHOLD_STEPS_PER_UNIT), THRESHOLD_STEPS_PER_UNIT + 2)
    return np.union1d(genuine, (steps / THRESHOLD_STEPS_PER_UNIT).astype(genuine.dtype))


class Tally:
    """Counts of scores below each threshold. The metrics need no more than this, so the scores need not be kept."""

    def __init__(self, thresholds: np.ndarray) -> None:
        self.thresholds = thresholds  # ascending, and including every genuine score
        self.below = np.zeros(len(thresholds), np.int64)  # the number of scores below each threshold
        self.up_to = np.zeros(len(thresholds), np.int64)  # the number at or below it
        self.moments = np.zeros(3)  # count, sum, sum of squares

    def add(self, scores: np.ndarray) -> "Tally":
        ordered = np.sort(scores, axis=None)
        self.below += np.searchsorted(ordered, self.thresholds, "left")
        self.up_to += np.searchsorted(ordered, self.thresholds, "right")
        self.moments += (
            len(ordered),
            ordered.sum(dtype=float),
            np.einsum("i,i", ordered, ordered, dtype=float),
        )
        return self

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally(self.thresholds)
        both.below = self.below + other.below
        both.up_to = self.up_to + other.up_to
        both.moments = self.moments + other.moments
        return both

    def rejected(self) -> np.ndarray:
        """Return the share of scores rejected just below and just above each threshold, and at both extremes."""
        return np.concatenate([[0], np.column_stack([self.below, self.up_to]).ravel() / self.moments[0], [1]])


@dataclass(frozen=True)
class Curve:
    """The points of the ROC curve, in the order of a rising threshold."""

    fmr: np.ndarray
    fnmr: np.ndarray

    def auc(self) -> float:
        return float(1 - np.trapezoid(self.fmr, self.fnmr))

    def eer(self) -> float:
        """Return the equal error rate, interpolated linearly between two points of the curve."""
        return float(np.interp(0, self.fnmr - self.fmr, self.fnmr))

    def fnmr_at(self, fmr: float) -> float:
        """Return the lowest FNMR of a threshold whose FMR is no more than `fmr`."""
        return float(self.fnmr[self.fmr <= fmr + RATE_TOLERANCE].min())

    def thinned(self, impostors: int) -> "Curve":
        """Return a curve for plots: the exact FNMR at logarithmically spaced FMRs, down to one impostor pair."""
        fmr = np.unique(np.geomspace(1, impostors, _PLOTTED_POINTS).round())[::-1] / impostors
        return Curve(fmr, self.fnmr[np.searchsorted(-self.fmr, -fmr - RATE_TOLERANCE)])


def curve_of(genuine: Tally, impostor: Tally) -> Curve:
    return Curve(1 - impostor.rejected(), genuine.rejected())


def of_curve(curve: Curve, genuine_moments: np.ndarray, impostor_moments: np.ndarray) -> dict[str, float]:
    """Return the `METRICS` by name. The moments are the count, the sum and the sum of squares of the scores."""
    counts, sums, squares = np.column_stack([genuine_moments, impostor_moments])
    means = sums / counts
    spread = np.sqrt(max((squares / counts - means**2).mean(), _MIN_VARIANCE))
    values = (
        curve.auc(),
        curve.eer(),
        *map(curve.fnmr_at, FMRS.values()),
        float((means[0] - means[1]) / spread),
    )
    return dict(zip(METRICS, values, strict=True))


def thresholds_of(genuine: Tally, impostor: Tally) -> dict[str, float]:
    """Return the `THRESHOLDS`, by name.

    That at an FMR is the lowest that keeps to it. That at the EER lies midway among those whose two rates are nearest.
    """
    fmr, fnmr = 1 - impostor.below / impostor.moments[0], genuine.below / genuine.moments[0]
    gaps = np.abs(fmr - fnmr)
    nearest = genuine.thresholds[gaps <= gaps.min() + RATE_TOLERANCE]
    found = {"eer": (nearest[0] + nearest[-1]) / 2}
    found |= {name: genuine.thresholds[np.argmax(fmr <= rate + RATE_TOLERANCE)] for name, rate in FMRS.items()}
    return {THRESHOLDS[name]: float(threshold) for name, threshold in found.items()}


def of_scores(genuine: np.ndarray, impostor: np.ndarray) -> dict[str, float]:
    """Return the `METRICS` and the `THRESHOLDS` of these genuine and impostor cosines, by name."""
    thresholds = candidate_thresholds(genuine, impostor.min())
    tallies = Tally(thresholds).add(genuine), Tally(thresholds).add(impostor)
    return of_curve(curve_of(*tallies), *(tally.moments for tally in tallies)) | thresholds_of(*tallies)


def of_histograms(genuine: np.ndarray, impostor: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `METRICS` for each row of counts in equal bins, or NaN for a row without counts.

    Scores are taken to lie evenly within a bin.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = [counts / counts.sum(axis=1, keepdims=True, dtype=float) for counts in (genuine, impostor)]
        fnmr, rejected = (np.pad(np.cumsum(each, axis=1), ((0, 0), (1, 0))) for each in shares)
        centres = np.arange(genuine.shape[1])
        means = [each @ centres for each in shares]
        variances = [each @ centres**2 - mean**2 for each, mean in zip(shares, means, strict=True)]
        values = (
            1 - np.trapezoid(1 - rejected, fnmr, axis=1),
            _where_reached(fnmr + rejected, 1, fnmr),
            *(_where_reached(rejected, 1 - fmr, fnmr) for fmr in FMRS.values()),
            (means[0] - means[1]) / np.sqrt(np.mean(variances, axis=0).clip(_MIN_VARIANCE)),
        )
    return dict(zip(METRICS, values, strict=True))


def _where_reached(rising: np.ndarray, level: float, values: np.ndarray) -> np.ndarray:
    """Return for each row the interpolated value at the point where `rising` first reaches `level`."""
    rows, after = np.arange(len(rising)), (rising >= level - RATE_TOLERANCE).argmax(axis=1)
    part = (level - rising[rows, after - 1]) / (rising[rows, after] - rising[rows, after - 1])
    return values[rows, after - 1] + part * (values[rows, after] - values[rows, after - 1])


def cmc(ranks: np.ndarray, subjects: int) -> np.ndarray:
    """Return the CMC curve: the share of probes whose subject is among the best 1, 2, ... `subjects`."""
    return np.cumsum(np.bincount(ranks - 1, minlength=subjects)) / len(ranks)
